//! Finding the rights that a new policy needs and that tollgate's processes lack.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use tollgate_cluster::rights::Need;
use tollgate_cluster::{Api, Wanted};
use tollgate_engine::Engine;
use tollgate_policy::matching::{Operation, Rule};
use tollgate_policy::{ParamKind, built_in};

/// One check asks about this many resources at most.
const MAX_RESOURCES: usize = 32;

/// This says as whom the controller reads the cluster.
#[derive(Clone)]
pub struct ControllerAccount {
    /// Without a user, the controller is in this process.
    pub user: Option<String>,
    pub audits: bool,
    pub reports: bool,
}

/// Gives each stored resource that a rule spells out, as `plural[.group]`.
fn resources(rule: &Rule) -> Vec<String> {
    let mut found = Vec::new();
    for plural in rule.resources.iter().filter(|name| !name.contains(['*', '/'])) {
        let homes =
            Vec::from_iter(built_in::kinds().filter(|(_, kind)| built_in::plural(kind) == *plural).map(|it| it.0));
        let named = rule.api_groups.iter().map(String::as_str);
        let groups = named.flat_map(|group| if group == "*" { homes.clone() } else { vec![group] });
        let groups = groups.filter(|group| !built_in::has_group(group) || homes.contains(group));
        found.extend(groups.map(|group| format!("{plural}.{group}").trim_end_matches('.').to_owned()));
    }
    found
}

/// A question that the cluster does not answer gives no warning.
pub(super) async fn lacking(api: &Api, engine: &Engine, controller: Option<&ControllerAccount>) -> Vec<String> {
    let (mut warnings, mut needs) = (Vec::new(), BTreeSet::new());
    let policies = || engine.policies().iter().map(|compiled| &compiled.policy);
    let kinds = BTreeSet::from_iter(policies().flat_map(|policy| policy.spec.kinds()));
    let find = async |wanted: ParamKind| {
        let ParamKind { api_version, kind } = wanted.clone();
        (api.discover(&Wanted::Kind { api_version, kind }).await, wanted)
    };
    for (served, wanted) in join_all(kinds.into_iter().take(MAX_RESOURCES).map(find)).await {
        match served {
            Ok(Some(served)) => _ = needs.insert((Need::Params, served.resource())),
            Ok(None) if policies().any(|policy| policy.spec.param_kind.as_ref() == Some(&wanted)) => {
                warnings
                    .push(format!("spec.paramKind: the cluster does not serve {} {}", wanted.api_version, wanted.kind));
            }
            _ => {}
        }
    }
    for policy in policies() {
        let need = match controller {
            Some(_) if policy.spec.quota().is_some() => Need::Count,
            Some(controller) if controller.reports && policy.is_audited() => Need::Report,
            Some(controller) if controller.audits && policy.is_audited() => Need::Audit,
            _ => continue,
        };
        let is_of_writes =
            |rule: &&Rule| rule.operations.iter().any(|it| !matches!(it, Operation::Delete | Operation::Connect));
        let rules = policy.spec.constraints.resource_rules.iter().filter(is_of_writes);
        needs.extend(rules.flat_map(resources).map(|resource| (need, resource)));
    }
    let check = async |(need, resource): (Need, String)| {
        let user = controller.and_then(|it| it.user.as_deref()).filter(|_| need != Need::Params);
        let answers = join_all(need.verbs().iter().map(|verb| api.allows(user, verb, &resource))).await;
        answers.contains(&Ok(false)).then(|| need.unmet(&resource))
    };
    warnings.extend(join_all(needs.into_iter().take(MAX_RESOURCES).map(check)).await.into_iter().flatten());
    warnings
}
