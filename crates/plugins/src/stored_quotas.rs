//! Native ResourceQuotas, for the plugin of that name.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tollgate_policy::load::{Additions, Set, Warning};
use tollgate_policy::matching::MatchResources;
use tollgate_policy::quota::writes::{creation, growth, rules};
use tollgate_policy::quota::{self, Amount, Limit, MAX_AMOUNT, Quota, ScopeName, ScopeRequirement, ScopeSelector};
use tollgate_policy::selector::{NAMESPACE_NAME_LABEL, Operator, Selector};
use tollgate_policy::{Binding, CustomStep, Document, Error, FieldError, Kind, Policy, Spec, Step};

use crate::catalogue::RESOURCE_QUOTA;
use crate::load::{entry_of, name_in};

#[derive(Deserialize)]
struct Object {
    #[serde(default)]
    spec: ResourceQuotaSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ResourceQuotaSpec {
    hard: BTreeMap<String, Value>,
    scopes: Vec<ScopeName>,
    scope_selector: ScopeSelector,
}

fn enforces(policy: &Policy) -> bool {
    entry_of(policy).is_some_and(|entry| entry.name == RESOURCE_QUOTA)
}

/// Tells whether a flag or one of the documents switches the ResourceQuota plugin on, so that the cluster's quotas have to
/// be read.
pub fn enforces_quotas<'a>(built: &[Policy], mut documents: impl Iterator<Item = &'a Document>) -> bool {
    built.iter().any(enforces) || documents.any(|document| name_in(document) == Some(RESOURCE_QUOTA))
}

/// Makes the ResourceQuotas of the cluster and the files the members of each policy that runs their plugin.
pub(crate) fn add_to(set: &mut Set, additions: &Additions<'_>) -> Result<(), Error> {
    if !set.policies.iter().any(enforces) {
        return Ok(());
    }
    let mut quotas = BTreeMap::new();
    for document in additions.cluster.iter().filter(|document| is_one(document)) {
        match lower(document) {
            Ok(quota) => drop(quotas.insert(quota.name.clone(), quota)),
            Err(Error { location, message, .. }) => {
                let message = format!("{message}; this quota of {} is not enforced", document.namespace());
                set.warnings.push(Warning::unused(Error::new(location, message)));
            }
        }
    }
    for document in set.objects.iter().filter(|document| is_one(document)) {
        lower(document).map(|quota| quotas.insert(quota.name.clone(), quota))?;
    }
    let (mut quotas, classes) = (Vec::from_iter(quotas.into_values()), set.device_classes(additions));
    quotas.iter_mut().for_each(|quota| quota.count_devices(&classes));
    for policy in set.policies.iter_mut().filter(|policy| enforces(policy)) {
        widen(policy, &quotas, additions.lacks_quotas);
        policy.members = quotas.clone();
        if additions.lacks_quotas {
            let error = FieldError::new("plugin", "the cluster's ResourceQuotas cannot be read");
            policy.spec.steps = vec![Step::Invalid(error)];
        }
    }
    Ok(())
}

fn is_one(document: &Document) -> bool {
    (document.api_version(), document.kind()) == ("v1", "ResourceQuota")
}

/// As on kube-apiserver, a name that nothing counts towards is passed over.
fn lower(document: &Document) -> Result<Policy, Error> {
    let ResourceQuotaSpec { hard, scopes, scope_selector } = document.decode::<Object>()?.spec;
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
        limits.push(Limit::new(name, (resource, measure), amount));
    }
    let quota = Quota { limits, scopes, ..Quota::default() };
    let namespace_selector = Selector {
        match_labels: [(NAMESPACE_NAME_LABEL.into(), document.namespace().into())].into(),
        ..Selector::default()
    };
    let constraints = MatchResources { namespace_selector, resource_rules: rules(&quota), ..MatchResources::default() };
    let spec = Spec { constraints, steps: vec![Step::Quota(quota)], ..Spec::default() };
    let name = format!("{}/{}", document.namespace(), document.name());
    Ok(Policy { name, ..Policy::new(Kind::Named(RESOURCE_QUOTA), document, spec, vec![Binding::built_in()]) })
}

/// Has the plugin want what the quotas count, and what its `limitedResources` name; or, while the quotas are unknown, all
/// that one could count.
fn widen(policy: &mut Policy, quotas: &[Policy], are_unknown: bool) {
    let Some((plugin, binding)) = policy.spec.custom(CustomStep::PLUGIN).zip(policy.bindings.first_mut()) else {
        return;
    };
    let config = plugin.config.json();
    let limited = config["config"]["limitedResources"].as_array().into_iter().flatten().map(|limited| {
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
