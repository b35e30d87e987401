//! ResourceQuota: the native objects, counted in the ledger as a ClusterQuota is.

use std::collections::BTreeSet;
use std::slice::from_ref;

use serde::Deserialize;
use tollgate_engine::counting::{Charge, charge_member};
use tollgate_engine::usage::Usage;
use tollgate_engine::{Compiled, Finding};
use tollgate_policy::matching::{Match, MatchResources};
use tollgate_policy::quota::{Amount, Quota, ScopeRequirement, classify};
use tollgate_policy::{FieldError, Reason};

use super::Plugin;
use crate::call::{Admission, Call, Rejection};
use crate::config::Config;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ResourceQuota {
    #[serde(default)]
    limited_resources: Vec<Limited>,
}

/// What may be used only where a quota covers it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Limited {
    #[serde(default)]
    api_group: String,
    resource: String,
    #[serde(default)]
    match_contains: Vec<String>,
    #[serde(default)]
    match_scopes: Vec<ScopeRequirement>,
}

pub(super) fn new(config: &Config<'_>) -> Result<Box<dyn Plugin>, FieldError> {
    let groups = "apiserver.config.k8s.io resourcequota.admission.k8s.io";
    Ok(Box::new(config.decode::<ResourceQuota>(groups, &["ResourceQuotaConfiguration", "Configuration"])?))
}

/// Every name in a quota's `hard` that this usage would count towards.
fn names(usage: &Usage, resource: &str) -> BTreeSet<String> {
    let measured =
        usage.amounts().flat_map(|(name, _)| [Some(name), name.strip_prefix("requests.")]).flatten().map(str::to_owned);
    let counted = [format!("count/{resource}"), resource.to_owned()];
    measured.chain(counted).filter(|name| classify(name).is_some_and(|(of, _)| of == resource)).collect()
}

impl ResourceQuota {
    fn check_covered(&self, call: &Call<'_>, quotas: &[Compiled]) -> Admission {
        let (target, resource) = (call.request.resource, &call.request.resource.to_string());
        let limited: Vec<_> = self
            .limited_resources
            .iter()
            .filter(|it| (&*it.api_group, &*it.resource) == (target.group, target.resource))
            .collect();
        let [new, old] = call.turn.review.usage(resource);
        let had = |name| old.amounts().find(|(other, _)| *other == name).map_or(Amount::ZERO, |(_, amount)| amount);
        if limited.is_empty() || !(call.is_create() || new.amounts().any(|(name, amount)| amount > had(name))) {
            return Ok(());
        }
        let quotas: Vec<&Quota> = quotas.iter().filter_map(|it| it.policy.spec.quota()).collect();
        let is_covered = |name: &String| {
            quotas.iter().any(|quota| new.is_in(&quota.scopes) && quota.limits.iter().any(|limit| limit.name == *name))
        };
        let is_limited =
            |name: &String| limited.iter().flat_map(|it| &it.match_contains).any(|part| name.contains(part));
        let uncovered: Vec<_> =
            names(new, resource).into_iter().filter(|name| is_limited(name) && !is_covered(name)).collect();
        if !uncovered.is_empty() {
            return call.forbid(format_args!("insufficient quota to consume: {}", uncovered.join(",")));
        }
        let holds = |scope: &&ScopeRequirement| scope.scope_name.resource() == resource && new.is_in(from_ref(scope));
        let covered: Vec<_> =
            quotas.iter().flat_map(|quota| &quota.scopes).filter(holds).map(|scope| scope.scope_name).collect();
        let uncovered = limited
            .iter()
            .flat_map(|it| &it.match_scopes)
            .filter(holds)
            .filter(|scope| !covered.contains(&scope.scope_name));
        let uncovered: Vec<_> = uncovered
            .map(|it| format!("{{{:?} {:?} [{}]}}", it.scope_name, it.operator, it.values.join(" ")))
            .collect();
        if uncovered.is_empty() {
            return Ok(());
        }
        Err(Rejection::refused(
            Reason::InternalError,
            format_args!("insufficient quota to match these scopes: [{}]", uncovered.join(" ")),
        ))
    }
}

impl Plugin for ResourceQuota {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        let (all, prefix) = (&call.turn.compiled.members, format!("{}/", call.request.namespace));
        let first = all.partition_point(|quota| quota.policy.name < prefix);
        let own = &all[first..][..all[first..].partition_point(|quota| quota.policy.name.starts_with(&prefix))];
        let mut reservations = Vec::new();
        // One that limits nothing has no rules, and only covers its scopes.
        let counts = |it: &MatchResources| !it.resource_rules.is_empty() && it.matches_rules(call.request) != Match::No;
        for (position, _) in (first..).zip(own).filter(|(_, it)| counts(&it.policy.spec.constraints)) {
            match charge_member(call.turn, position)? {
                Charge::Nothing => {}
                Charge::Refused(message) => return call.forbid(message),
                Charge::Reserved(reservation) => reservations.push(Finding::Reservation(reservation)),
            }
        }
        if !self.limited_resources.is_empty() {
            self.check_covered(call, own)?;
        }
        call.findings.extend(reservations);
        Ok(())
    }
}
