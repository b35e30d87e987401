//! Quotas and rate limits. This file says how a quota places objects, which admission and the controller must agree on.
//! `charge` and `keys` have the evaluators, which work out what a request would take.

mod charge;
mod keys;

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tollgate_cel::{Frame, Program};
use tollgate_policy::quota::Quota;
use tollgate_policy::selector::Selector;
use tollgate_policy::{Kind, Spec};
use tollgate_value::{Arena, Limits, Map, Value};
use twox_hash::XxHash3_64;

use crate::evaluator::{Code, Compiled, NAMESPACE_OBJECT, OBJECT};
use crate::failure::Failure;
use crate::state::label;

pub use self::charge::{Charge, charge_member};
pub(crate) use self::charge::{QuotaCharger, RateCharger};
pub(crate) use self::keys::KeyCharger;

const MAX_PARTITION_BYTES: usize = 253;
/// The longest DNS subdomain. It bounds namespaces, and the names of every core resource except events.
const MAX_CORE_NAME_BYTES: usize = 253;
/// Some resources, such as roles, take any name that fits in the largest request that kube-apiserver reads.
const MAX_NAME_BYTES: usize = 3 << 20;

/// This is a quota that compiled. It tells in which partition an object is counted, and what the object uses there.
#[derive(Clone)]
pub struct Counting {
    pub quota: Quota,
    selector: Selector,
    code: Arc<Code>,
}

/// A placement says where one object is counted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// With keys, this is their owner.
    pub partition: Arc<str>,
    pub keys: Box<[Arc<str>]>,
}

impl Compiled {
    /// Gives the name that a quota has in the ledger. Only that of a namespaced quota has a slash, after its namespace.
    pub fn ledger_name(&self) -> Cow<'_, str> {
        match self.policy.kind {
            Kind::UniquenessPolicy => format!("unique:{}", self.policy.name).into(),
            _ => Cow::Borrowed(&self.policy.name),
        }
    }
    pub fn counting(&self) -> Option<Counting> {
        let quota = self.policy.spec.quota().filter(|_| !self.is_broken())?;
        let selector = self.policy.spec.constraints.namespace_selector.clone();
        Some(Counting { quota: quota.clone(), selector, code: self.code.clone() })
    }
}

/// Names what a quota counts, apart from how much it allows. It is stored, so it must not change between releases.
pub(crate) fn definition(spec: &Spec) -> String {
    let Some(Quota { limits, scopes, partition_by, keys, .. }) = spec.quota() else { return String::new() };
    let names = limits.iter().map(|it| if it.also.is_empty() { json!(it.name) } else { json!([it.name, it.also]) });
    let names = Vec::from_iter(names);
    let keys = keys.iter().map(|keys| json!(keys.expression));
    let parts = [json!(names), json!(scopes), json!(partition_by), json!(spec.constraints.namespace_selector)];
    hash(parts.into_iter().chain(keys).collect())
}

/// Names how a quota chooses and partitions objects. Limits that it has counted stay in force while this stays the same.
/// Keys have none, since a key is free only once every resource has been counted.
pub(crate) fn basis(spec: &Spec) -> String {
    let Some(Quota { scopes, partition_by, keys: None, .. }) = spec.quota() else { return String::new() };
    hash(json!([scopes, partition_by, spec.constraints.namespace_selector]))
}

fn hash(mut counted: serde_json::Value) -> String {
    counted.sort_all_objects();
    format!("{:016x}", XxHash3_64::oneshot(counted.to_string().as_bytes()))
}

/// An object's name in the ledger. `resource` is `resource` or `resource.group`.
pub fn entry_name(namespace: &str, resource: &str, name: &str) -> String {
    [namespace, "/", resource, "/", name].concat()
}

/// An `ImpossibleName` says why kube-apiserver would never store an object under a namespace and name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ImpossibleName {
    #[error("the object's {0} may not be empty, '.' or '..', and may not contain '/' or '%'")]
    NotAPathSegment(&'static str),
    #[error("the object's {0} is longer than {1} bytes")]
    TooLong(&'static str, usize),
}

/// Checks that an object of a namespaced resource could be stored under this name. It refuses only what kube-apiserver
/// is sure to refuse, so some names that pass are still invalid for their resource.
pub fn check_name(namespace: &str, resource: &str, name: &str) -> Result<(), ImpossibleName> {
    let longest = if resource.contains('.') || resource == "events" { MAX_NAME_BYTES } else { MAX_CORE_NAME_BYTES };
    for (field, text, longest) in [("namespace", namespace, MAX_CORE_NAME_BYTES), ("name", name, longest)] {
        if text.len() > longest {
            return Err(ImpossibleName::TooLong(field, longest));
        }
        if matches!(text, "" | "." | "..") || text.contains(['/', '%']) {
            return Err(ImpossibleName::NotAPathSegment(field));
        }
    }
    Ok(())
}

/// An object's uid and resource version. A version that is not a number, as an aggregated API may have, is 1.
pub fn identity(object: Value<'_>) -> (&str, u64) {
    let text = |field| object.get("metadata").get(field).as_str().unwrap_or_default();
    (text("uid"), text("resourceVersion").parse().ok().filter(|version| (1..1 << 53).contains(version)).unwrap_or(1))
}

/// What `partitionBy` sees of an object. Partitions are shown in status, so of a Secret that is names and labels only.
pub(crate) fn visible<'a>(arena: &'a Arena, resource: &str, object: Value<'a>) -> Value<'a> {
    if resource != "secrets" {
        return object;
    }
    let kept = object.get("metadata").fields().filter(|(field, _)| matches!(*field, "name" | "namespace" | "labels"));
    let kept: Vec<_> = kept.map(|(field, value)| (Value::String(field), value)).collect();
    let metadata = Value::Map(Map::new(arena.alloc_slice_copy(&kept)));
    Value::Map(Map::new(arena.alloc([(Value::String("metadata"), metadata)])))
}

pub(crate) fn partition_name(field: &str, value: Value<'_>) -> Result<String, Failure> {
    match value {
        Value::String(text) if text.len() > MAX_PARTITION_BYTES => {
            Err(Failure::error(format!("{field} gave more than {MAX_PARTITION_BYTES} bytes")))
        }
        Value::String(text) => Ok(text.to_owned()),
        Value::Int(number) => Ok(number.to_string()),
        Value::Bool(flag) => Ok(flag.to_string()),
        other => {
            Err(Failure::error(format!("{field} must give a string, an int or a bool, and gave {}", other.type_name())))
        }
    }
}

impl Counting {
    pub fn definition(&self) -> &str {
        &self.code.definition
    }

    pub fn selects(&self, namespace: Value<'_>) -> bool {
        self.selector.matches(label(namespace))
    }

    pub fn basis(&self) -> &str {
        &self.code.basis
    }

    /// Gives the programs for the partition and for the keys.
    fn programs(&self) -> [Option<&Program>; 2] {
        let Some(step) = self.code.steps.as_ref().ok().and_then(|steps| steps.first()) else { return [None; 2] };
        let step: &dyn Any = &**step;
        match step.downcast_ref::<KeyCharger>() {
            Some(charger) => [charger.owner.as_ref(), Some(&charger.keys)],
            None => [step.downcast_ref::<QuotaCharger>().and_then(|charger| charger.partition_by.as_ref()), None],
        }
    }

    /// Tells whether objects of one namespace can have different placements.
    pub fn reads_object(&self) -> bool {
        self.quota.keys.is_some() || self.programs().into_iter().flatten().any(|program| program.reads(OBJECT))
    }

    pub fn reads_namespace(&self) -> bool {
        self.programs().into_iter().flatten().any(|program| program.reads(NAMESPACE_OBJECT))
    }

    /// `None` if an expression fails. A quota without `partitionBy` has one partition, whose name is empty.
    pub fn place(&self, resource: &str, object: Value<'_>, namespace: Value<'_>) -> Option<Placement> {
        let [partition, keys] = self.programs();
        if partition.or(keys).is_none() {
            return Some(Placement::default());
        }
        let (arena, limits) =
            (Arena::new(), Limits { deadline: Some(Instant::now() + Duration::from_secs(30)), cancelled: None });
        let inputs = [visible(&arena, resource, object), Value::Null, Value::Null, namespace];
        let evaluate = |program| Frame::new(&self.code.environment, &arena, &inputs, limits).eval(program).ok();
        let claimed = match keys {
            Some(keys) => keys::keys_in(evaluate(keys)?).ok()?,
            None => Default::default(),
        };
        let text = |field| object.get("metadata").get(field).as_str().unwrap_or_default();
        let partition = match partition {
            _ if keys.is_some() && claimed.is_empty() => String::new(),
            Some(partition) => partition_name("", evaluate(partition)?).ok()?,
            None => entry_name(text("namespace"), resource, text("name")),
        };
        let keys = claimed.into_iter().filter(|key| key.len() <= keys::MAX_KEY_BYTES).map(Into::into).collect();
        Some(Placement { partition: partition.into(), keys })
    }
}
