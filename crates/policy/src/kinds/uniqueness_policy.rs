//! `UniquenessPolicy`: keys, such as host names, that have one owner at a time. It is counted as a quota is.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::cluster_quota::spec;
use super::{Lowered, check, decode};
use crate::matching::{MatchResources, Operation, Rule};
use crate::quota::writes::creation;
use crate::quota::{self, Keys, Limit, MAX_AMOUNT, Quota};
use crate::selector::Selector;
use crate::{Action, Binding, Document, Error, FailurePolicy, Kind, Policy};

const MAX_RESOURCES: usize = 32;
const MAX_MESSAGE_BYTES: usize = 1024;

/// Gives each key that objects claim to one owner at a time.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct UniquenessPolicySpec {
    /// The namespaced resources whose objects claim keys, each as `resource` or `resource.group`.
    resources: Vec<String>,
    /// The namespaces whose objects claim keys. All by default.
    #[serde(default)]
    namespace_selector: Selector,
    /// CEL over `object` and `namespaceObject`. It gives the list of strings that the object claims.
    keys: String,
    /// CEL over the same. Objects with the same value may share a key. By default no two objects may.
    owner: Option<String>,
    /// What is said of a key that is taken. The key follows it.
    message: Option<String>,
    /// What a key that is taken leads to. Deny by default.
    validation_actions: Option<Vec<Action>>,
    /// What happens when the owner of a key cannot be found out. Fail by default.
    #[serde(default)]
    failure_policy: FailurePolicy,
    /// The workers that work out the keys. `default` by default.
    pool: Option<String>,
}

pub(super) fn lower(document: &Document) -> Result<Lowered, Error> {
    let written = decode::<UniquenessPolicySpec>(document)?.spec;
    if !(1..=MAX_RESOURCES).contains(&written.resources.len()) {
        return Err(document.error("spec.resources", format!("must have 1 to {MAX_RESOURCES} resources")));
    }
    if let Some(i) = written.resources.iter().position(|resource| limit(resource).is_none()) {
        let problem =
            "must be a plural in lower case, with its group if it has one, such as ingresses.networking.k8s.io";
        return Err(document.error(&format!("spec.resources[{i}]"), problem));
    }
    written.namespace_selector.check().map_err(|error| document.error_under("spec.namespaceSelector", error))?;
    let message = written.message.unwrap_or_else(|| "another owner has the key".into());
    if message.trim().is_empty() || message.len() > MAX_MESSAGE_BYTES {
        return Err(document.error("spec.message", format!("must have 1 to {MAX_MESSAGE_BYTES} bytes")));
    }
    let quota = Quota {
        limits: BTreeSet::from_iter(&written.resources).into_iter().filter_map(|resource| limit(resource)).collect(),
        partition_by: written.owner,
        keys: Some(Keys { expression: written.keys, message: message.trim().into() }),
        ..Quota::default()
    };
    let spec = spec(quota, written.namespace_selector, written.failure_policy, check::pool(document, written.pool)?);
    let binding = Binding { actions: written.validation_actions.unwrap_or(vec![Action::Deny]), ..Binding::built_in() };
    check::binding(document, &binding)?;
    Ok(Lowered::Policy(Box::new(Policy::new(Kind::UniquenessPolicy, document, spec, vec![binding]))))
}

/// The controller watches the resources that limits name. This one allows any number of objects.
fn limit(resource: &str) -> Option<Limit> {
    let name = format!("count/{resource}");
    quota::classify(&name).filter(|_| name.len() <= 400)?;
    Some(Limit::new(&name, (resource, None), MAX_AMOUNT))
}

/// The requests that an invalid policy is about, as far as that can be told.
pub(super) fn salvage(spec: &Value) -> MatchResources {
    let resources = spec["resources"].as_array().into_iter().flatten().filter_map(|it| limit(it.as_str()?));
    let rule =
        |limit: Limit| Rule { operations: vec![Operation::Create, Operation::Update], ..creation(&limit.resource) };
    MatchResources {
        resource_rules: resources.map(rule).collect(),
        namespace_selector: Selector::deserialize(&spec["namespaceSelector"]).unwrap_or_default(),
        ..MatchResources::default()
    }
}
