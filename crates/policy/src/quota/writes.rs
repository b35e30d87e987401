//! The writes that a quota has to see.

use std::collections::BTreeSet;

use crate::matching::{Operation, Rule, Scope};
use crate::quota::{self, Limit, Quota};

/// kube-apiserver lets a write to the status of a built-in kind change the labels and annotations too.
pub const CHANGES_METADATA: &str = "!has(request.subResource) || request.subResource != 'status' \
    || request.resource.resource == 'persistentvolumeclaims' \
    || ['labels', 'annotations'].exists(f, dyn(object.metadata)[?f].orValue({}) != dyn(oldObject.metadata)[?f].orValue({}))";

/// Gives the expressions that read the object. `namespaceObject` does not have that word in lower case.
fn readers(quota: &Quota) -> impl Iterator<Item = &String> {
    quota.partition_by.iter().chain(quota.keys.iter().map(|keys| &keys.expression)).filter(|it| it.contains("object"))
}

/// Such a quota needs [`CHANGES_METADATA`] as a condition.
pub fn reads_metadata(quota: &Quota) -> bool {
    readers(quota).any(|source| source.contains("labels") || source.contains("annotations"))
}

/// The writes that can raise usage.
pub fn rules(quota: &Quota) -> Vec<Rule> {
    let may_move = !quota.scopes.is_empty() || readers(quota).next().is_some();
    let sources = || quota.limits.iter().flat_map(Limit::sources);
    let refused = quota.refuses_claims.then_some(quota::RESOURCE_CLAIMS);
    let resources: BTreeSet<_> = sources().map(|(resource, _)| resource).chain(refused).collect();
    let rules = resources.into_iter().map(|resource| {
        let grows =
            |(own, measure): (&str, Option<&str>)| own == resource && measure.is_some_and(|it| it != quota::PODS);
        let mut rule = if may_move || sources().any(grows) { growth(resource) } else { creation(resource) };
        let status = format!("{}/status", rule.resources[0]);
        if reads_metadata(quota) && !rule.resources.contains(&status) {
            rule.resources.push(status);
        }
        rule
    });
    rules.collect()
}

pub fn creation(resource: &str) -> Rule {
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    Rule {
        api_groups: vec![group.into()],
        api_versions: vec!["*".into()],
        operations: vec![Operation::Create],
        resources: vec![resource.into()],
        resource_names: Vec::new(),
        scope: Scope::Namespaced,
    }
}

/// Every write that can make an object take more.
pub fn growth(resource: &str) -> Rule {
    let mut rule = creation(resource);
    rule.operations.push(Operation::Update);
    rule.resources.extend(match resource {
        quota::PODS => Some("pods/resize".into()),
        quota::VOLUME_CLAIMS => Some("persistentvolumeclaims/status".into()),
        _ => None,
    });
    rule
}
