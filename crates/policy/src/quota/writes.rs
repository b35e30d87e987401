//! The writes that a quota has to see.

use std::collections::BTreeSet;

use crate::matching::{Operation, Rule, Scope};
use crate::quota::{self, Limit, Quota};

/// The writes that can raise usage.
pub fn rules(quota: &Quota) -> Vec<Rule> {
    let may_move =
        !quota.scopes.is_empty() || quota.partition_by.as_ref().is_some_and(|source| source.contains("object"));
    let resources: BTreeSet<_> = quota.limits.iter().map(|limit| limit.resource.as_str()).collect();
    let rules = resources.into_iter().map(|resource| {
        let grows =
            |limit: &Limit| limit.resource == resource && limit.measure.as_deref().is_some_and(|it| it != quota::PODS);
        if may_move || quota.limits.iter().any(grows) { growth(resource) } else { creation(resource) }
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
