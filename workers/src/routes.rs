//! The routing table that tells gateways which requests the policies want.

use tollgate_engine::{Compiled, Engine, Spared};
use tollgate_policy::matching::{MatchPolicy, MatchResources, Rule, Scope};
use tollgate_policy::{Action, Binding, FailurePolicy, ParamKind, Phase, Policy};
use tollgate_proto::{self as proto, Filter, Holdings, OnFailure, Route, UnreadKind};

pub(crate) fn routes(engine: &Engine) -> Vec<Route> {
    let mut routes = Vec::new();
    for compiled @ Compiled { policy, key, id, .. } in engine.policies() {
        for (phase, wire_phase) in [(Phase::Mutate, proto::Phase::Mutate), (Phase::Validate, proto::Phase::Validate)] {
            for unit in compiled.units() {
                let spared = unit.spared_in_outages();
                routes.extend(unit.policy.bindings_in(phase).map(|binding| {
                    Route {
                        policy: key.clone(),
                        policy_id: *id,
                        pool: policy.spec.pool.clone(),
                        phase: wire_phase.into(),
                        filters: [&unit.policy.spec.constraints, &binding.resources]
                            .into_iter()
                            .map(filter)
                            .filter(narrows)
                            .collect(),
                        on_failure: on_failure(&unit.policy, phase, binding).into(),
                        spares_finalizer_removal: spared == Spared::Anyone,
                        spares_kubernetes: spared == Spared::Kubernetes,
                        spares_status: unit.spares_status_in_outages(),
                        closed_selection: if unit.policy.spec.home.is_none() { engine.closed_selection() } else { 0 },
                        never_charges: !policy.counts(),
                        plugin_order: policy.spec.chain_position.unwrap_or(0),
                    }
                }));
            }
        }
    }
    routes
}

pub(crate) fn holdings(engine: &Engine) -> Holdings {
    Holdings { marks: engine.marks(), unread_kinds: unread_kinds(engine) }
}

pub(crate) fn unread_kinds(engine: &Engine) -> Vec<UnreadKind> {
    let unread = |(ParamKind { api_version, kind }, problem): (_, Option<_>)| UnreadKind {
        api_version,
        kind,
        problem: problem.unwrap_or_default(),
    };
    engine.unread_kinds().into_iter().map(unread).collect()
}

fn on_failure(policy: &Policy, phase: Phase, binding: &Binding) -> OnFailure {
    match policy.spec.failure_policy {
        _ if policy.fails_closed(phase, binding) => OnFailure::Deny,
        FailurePolicy::Fail if !binding.ignores_failures && binding.actions.contains(&Action::Warn) => OnFailure::Warn,
        _ => OnFailure::Allow,
    }
}

fn narrows(filter: &Filter) -> bool {
    *filter != Filter::default()
}

fn filter(resources: &MatchResources) -> Filter {
    let (namespaces, exclude_namespaces) = resources.namespace_selector.namespace_names();
    Filter {
        rules: resources.resource_rules.iter().map(rule).collect(),
        exclude_rules: resources.exclude_resource_rules.iter().map(rule).collect(),
        exact: resources.match_policy == MatchPolicy::Exact,
        namespaces,
        exclude_namespaces,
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
