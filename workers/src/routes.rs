//! The routing table that tells gateways which requests the policies want.

use tollgate_engine::{Compiled, Engine};
use tollgate_policy::matching::{MatchPolicy, MatchResources, Rule, Scope};
use tollgate_policy::selector::{NAMESPACE_NAME_LABEL, Operator};
use tollgate_policy::{Action, Binding, FailurePolicy, Phase};
use tollgate_proto::{self as proto, Filter, OnFailure, Route};

pub(crate) fn routes(engine: &Engine) -> Vec<Route> {
    let mut routes = Vec::new();
    for Compiled { policy, key, id, .. } in engine.policies() {
        for (phase, wire_phase) in [(Phase::Mutate, proto::Phase::Mutate), (Phase::Validate, proto::Phase::Validate)] {
            routes.extend(policy.bindings.iter().filter(|_| policy.spec.acts_in(phase)).map(|binding| Route {
                policy: key.clone(),
                policy_id: *id,
                pool: policy.spec.pool.clone(),
                phase: wire_phase.into(),
                filters:
                    [&policy.spec.constraints, &binding.resources].into_iter().map(filter).filter(narrows).collect(),
                on_failure: on_failure(policy.spec.failure_policy, phase, binding).into(),
                spares_finalizer_removal: policy.kind.counts(),
            }));
        }
    }
    routes
}

/// A missing pool is an evaluation error like any other, and under `Fail` those follow the binding's actions. So a
/// policy that only warns or audits does not start to deny when its workers are down.
fn on_failure(policy: FailurePolicy, phase: Phase, binding: &Binding) -> OnFailure {
    match policy {
        FailurePolicy::Fail if phase == Phase::Mutate || binding.actions.contains(&Action::Deny) => OnFailure::Deny,
        FailurePolicy::Fail if binding.actions.contains(&Action::Warn) => OnFailure::Warn,
        _ => OnFailure::Allow,
    }
}

fn narrows(filter: &Filter) -> bool {
    *filter != Filter::default()
}

fn filter(resources: &MatchResources) -> Filter {
    let selector = &resources.namespace_selector;
    let names = |operator| {
        let by_name =
            selector.match_expressions.iter().filter(move |r| r.key == NAMESPACE_NAME_LABEL && r.operator == operator);
        by_name.flat_map(|requirement| &requirement.values)
    };
    Filter {
        rules: resources.resource_rules.iter().map(rule).collect(),
        exclude_rules: resources.exclude_resource_rules.iter().map(rule).collect(),
        exact: resources.match_policy == MatchPolicy::Exact,
        namespaces: names(Operator::In).chain(selector.match_labels.get(NAMESPACE_NAME_LABEL)).cloned().collect(),
        exclude_namespaces: names(Operator::NotIn).cloned().collect(),
    }
}

fn rule(rule: &Rule) -> proto::Rule {
    let scope = match rule.scope {
        Scope::Cluster => "Cluster",
        Scope::Namespaced => "Namespaced",
        Scope::All => "",
    };
    proto::Rule {
        api_groups: rule.api_groups.clone(),
        api_versions: rule.api_versions.clone(),
        operations: rule.operations.iter().map(|operation| operation.as_str().to_owned()).collect(),
        resources: rule.resources.clone(),
        resource_names: rule.resource_names.clone(),
        scope: scope.to_owned(),
    }
}
