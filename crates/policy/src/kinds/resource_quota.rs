//! Native ResourceQuotas, for the plugin of that name.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::cluster_quota::{ScopeSelector, creation, growth, rules};
use crate::matching::MatchResources;
use crate::quota::{self, Amount, Limit, MAX_AMOUNT, Quota, ScopeName, ScopeRequirement};
use crate::selector::{NAMESPACE_NAME_LABEL, Operator, Selector};
use crate::{Binding, Counter, Document, Error, Kind, Policy, Spec};

#[derive(Deserialize)]
struct Object {
    #[serde(default)]
    spec: Written,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Written {
    hard: BTreeMap<String, Value>,
    scopes: Vec<ScopeName>,
    scope_selector: ScopeSelector,
}

pub(crate) fn is_one(document: &Document) -> bool {
    (document.api_version(), document.kind()) == ("v1", "ResourceQuota")
}

/// As on kube-apiserver, a name that nothing counts towards is passed over.
pub(crate) fn lower(document: &Document) -> Result<Policy, Error> {
    let Written { hard, scopes, scope_selector } = document.decode::<Object>()?.spec;
    if document.namespace().is_empty() {
        return Err(document.error("metadata.namespace", "is missing"));
    }
    let scopes = scopes.into_iter().map(|scope_name| ScopeRequirement {
        scope_name,
        operator: Operator::Exists,
        values: Vec::new(),
    });
    let (scopes, mut limits): (Vec<_>, _) = (scopes.chain(scope_selector.match_expressions).collect(), Vec::new());
    for (name, value) in &hard {
        let counted = quota::classify(name)
            .filter(|(resource, _)| scopes.iter().all(|scope| scope.scope_name.resource() == *resource));
        let Some((resource, measure)) = counted else { continue };
        let amount = match Amount::parse(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)) {
            Amount::Negative | Amount::Malformed => {
                return Err(document.error(&format!("spec.hard.{name}"), "must be a quantity, and not negative"));
            }
            amount => amount.counted(name).unwrap_or(MAX_AMOUNT),
        };
        limits.push(Limit { name: name.clone(), resource: resource.to_owned(), measure, amount });
    }
    let quota = Quota { limits, scopes, partition_by: None };
    let namespace_selector = Selector {
        match_labels: [(NAMESPACE_NAME_LABEL.into(), document.namespace().into())].into(),
        ..Selector::default()
    };
    let constraints = MatchResources { namespace_selector, resource_rules: rules(&quota), ..MatchResources::default() };
    let spec = Spec { constraints, counter: Some(Counter::Quota(quota)), ..Spec::default() };
    let name = format!("{}/{}", document.namespace(), document.name());
    Ok(Policy { name, ..Policy::new(Kind::ResourceQuota, document, spec, vec![Binding::built_in()]) })
}

/// Has the plugin want what the quotas count, and what its `limitedResources` name; or, while the quotas are unknown, all
/// that one could count.
pub(crate) fn widen(policy: &mut Policy, quotas: &[Policy], are_unknown: bool) {
    let Some((plugin, binding)) = policy.spec.plugin.as_ref().zip(policy.bindings.first_mut()) else { return };
    let limited = plugin.config["limitedResources"].as_array().into_iter().flatten().map(|limited| {
        let [resource, group] = ["resource", "apiGroup"].map(|field| limited[field].as_str().unwrap_or_default());
        growth(format!("{resource}.{group}").trim_end_matches('.'))
    });
    let possible = [creation("*.*"), growth(quota::PODS), growth(quota::VOLUME_CLAIMS), growth("services")];
    let limited = limited.chain(possible.into_iter().filter(|_| are_unknown));
    let rules = &mut binding.resources.resource_rules;
    let is_narrowed = policy.spec.constraints.resource_rules != *rules;
    for rule in quotas.iter().flat_map(|quota| quota.spec.constraints.resource_rules.iter().cloned()).chain(limited) {
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }
    if !is_narrowed {
        policy.spec.constraints.resource_rules = rules.clone();
    }
}
