//! Quotas and rate limits. This file says how a quota places objects, which admission and the controller must agree on.
//! `charge` has the evaluators, which work out what a request would take.

mod charge;

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tollgate_cel::{Frame, Program};
use tollgate_policy::Spec;
use tollgate_policy::quota::Quota;
use tollgate_policy::selector::Selector;
use tollgate_value::{Arena, Limits, Map, Value};
use twox_hash::XxHash3_64;

use crate::evaluator::{Code, Compiled, NAMESPACE_OBJECT, OBJECT};
use crate::failure::Failure;
use crate::state::label;

pub use self::charge::{Charge, charge_member};
pub(crate) use self::charge::{QuotaCharger, RateCharger};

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

impl Compiled {
    pub fn counting(&self) -> Option<Counting> {
        let quota = self.policy.spec.quota().filter(|_| !self.is_broken())?;
        let selector = self.policy.spec.constraints.namespace_selector.clone();
        Some(Counting { quota: quota.clone(), selector, code: self.code.clone() })
    }
}

/// Names what a quota counts, apart from how much it allows. It is stored, so it must not change between releases.
pub(crate) fn definition(spec: &Spec) -> String {
    let Some(Quota { limits, scopes, partition_by }) = spec.quota() else { return String::new() };
    let names: Vec<_> = limits.iter().map(|limit| &limit.name).collect();
    let mut counted = json!([names, scopes, partition_by, spec.constraints.namespace_selector]);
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

pub(crate) fn partition_name(value: Value<'_>) -> Result<String, Failure> {
    match value {
        Value::String(text) if text.len() > MAX_PARTITION_BYTES => {
            Err(Failure::error(format!("partitionBy gave more than {MAX_PARTITION_BYTES} bytes")))
        }
        Value::String(text) => Ok(text.to_owned()),
        Value::Int(number) => Ok(number.to_string()),
        Value::Bool(flag) => Ok(flag.to_string()),
        other => Err(Failure::error(format!(
            "partitionBy must give a string, an int or a bool, and gave {}",
            other.type_name()
        ))),
    }
}

impl Counting {
    pub fn definition(&self) -> &str {
        &self.code.definition
    }

    pub fn selects(&self, namespace: Value<'_>) -> bool {
        self.selector.matches(label(namespace))
    }

    fn key(&self) -> Option<&Program> {
        let step: &dyn Any = &**self.code.steps.as_ref().ok()?.first()?;
        step.downcast_ref::<QuotaCharger>()?.partition_by.as_ref()
    }

    pub fn reads_object(&self) -> bool {
        self.key().is_some_and(|key| key.reads(OBJECT))
    }

    pub fn reads_namespace(&self) -> bool {
        self.key().is_some_and(|key| key.reads(NAMESPACE_OBJECT))
    }

    /// `None` if `partitionBy` fails. A quota without it has one partition, whose name is empty.
    pub fn partition(&self, resource: &str, object: Value<'_>, namespace: Value<'_>) -> Option<String> {
        let Some(key) = self.key() else { return Some(String::new()) };
        let (arena, limits) =
            (Arena::new(), Limits { deadline: Some(Instant::now() + Duration::from_secs(30)), cancelled: None });
        let inputs = [visible(&arena, resource, object), Value::Null, Value::Null, namespace];
        partition_name(Frame::new(&self.code.environment, &arena, &inputs, limits).eval(key).ok()?).ok()
    }
}
