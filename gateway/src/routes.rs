//! Which pools want a request, according to the workers' routing tables.

use std::collections::BTreeMap;

use tokio::time::Instant;
use tollgate_policy::Phase;
use tollgate_policy::matching::{Attributes, Index, Match, MatchPolicy, MatchResources, Operation, Rule, Scope};
use tollgate_proto::{self as proto, OnFailure};

pub(crate) struct Route {
    pub policy: String,
    pub policy_id: u64,
    pub on_failure: OnFailure,
    pub spares_finalizer_removal: bool,
    /// It is a quota or a rate limit.
    pub counts: bool,
    plugin_order: u32,
    /// Since when the pool's workers have lacked the policy, if they do.
    pub unheld_since: Option<Instant>,
    pool: String,
    phase: Option<Phase>,
    filters: Vec<Filter>,
}

struct Filter {
    resources: MatchResources,
    namespaces: Vec<String>,
    exclude_namespaces: Vec<String>,
}

/// Sorted by pool, then policy.
pub(crate) struct Routes {
    routes: Vec<Route>,
    index: Index,
}

/// A pool to call, and the routes that fall to their failure mode if it does not answer.
pub(crate) struct Stop<'a> {
    pub pool: &'a str,
    pub routes: Vec<&'a Route>,
}

impl Routes {
    pub fn new<'a>(written: impl Iterator<Item = &'a proto::Route>, unheld_since: &BTreeMap<String, Instant>) -> Self {
        let mut written: Vec<_> = written.collect();
        written.sort_by_key(|route| (&route.pool, &route.policy));
        let mut routes = Vec::new();
        for versions in written.chunk_by(|a, b| (&a.pool, &a.policy) == (&b.pool, &b.policy)) {
            let distinct = versions.iter().enumerate().filter(|(i, route)| !versions[..*i].contains(route));
            routes.extend(distinct.map(|(_, route)| Route::new(route, unheld_since.get(&route.policy).copied())));
        }
        let everything = MatchResources::default();
        let index =
            Index::new(routes.iter().map(|route| route.filters.first().map_or(&everything, |first| &first.resources)));
        Self { routes, index }
    }

    /// The quotas and rate limits.
    pub fn counting_policies(&self) -> impl Iterator<Item = &str> {
        self.routes.iter().filter(|route| route.counts).map(|route| &*route.policy)
    }

    /// The pools that want the request, by name. To mutate, the plugins' pools come before those, so one may come twice.
    pub fn stops(&self, phase: Phase, request: &Attributes<'_>) -> Vec<Stop<'_>> {
        let mut stops: Vec<Stop<'_>> = Vec::new();
        let candidates = self.index.candidates(request).iter().map(|position| &self.routes[*position]);
        let mut wanting: Vec<_> = candidates.filter(|route| route.matches(phase, request)).collect();
        if phase == Phase::Mutate {
            wanting.sort_by_key(|route| route.plugin_order.wrapping_sub(1));
        }
        for route in wanting {
            match stops.last_mut() {
                Some(stop) if stop.pool == route.pool => stop.routes.push(route),
                _ => stops.push(Stop { pool: &route.pool, routes: vec![route] }),
            }
        }
        stops
    }
}

impl Route {
    fn new(route: &proto::Route, unheld_since: Option<Instant>) -> Self {
        Self {
            unheld_since,
            policy: route.policy.clone(),
            policy_id: route.policy_id,
            on_failure: route.on_failure(),
            spares_finalizer_removal: route.spares_finalizer_removal,
            counts: route.spares_finalizer_removal && !route.never_charges,
            plugin_order: route.plugin_order,
            pool: route.pool.clone(),
            phase: match route.phase() {
                proto::Phase::Mutate => Some(Phase::Mutate),
                proto::Phase::Validate => Some(Phase::Validate),
                proto::Phase::Unspecified | proto::Phase::Check => None,
            },
            filters: route.filters.iter().map(Filter::new).collect(),
        }
    }

    fn matches(&self, phase: Phase, request: &Attributes<'_>) -> bool {
        self.phase.is_none_or(|own| own == phase) && self.filters.iter().all(|filter| filter.matches(request))
    }
}

impl Filter {
    fn new(filter: &proto::Filter) -> Self {
        let resources = MatchResources {
            resource_rules: filter.rules.iter().map(rule).collect(),
            exclude_resource_rules: filter.exclude_rules.iter().map(rule).collect(),
            match_policy: if filter.exact { MatchPolicy::Exact } else { MatchPolicy::Equivalent },
            ..MatchResources::default()
        };
        Self { resources, namespaces: filter.namespaces.clone(), exclude_namespaces: filter.exclude_namespaces.clone() }
    }

    fn matches(&self, request: &Attributes<'_>) -> bool {
        let lists = |names: &[String]| names.iter().any(|name| name == request.namespace);
        let in_scope = (self.namespaces.is_empty() || lists(&self.namespaces)) && !lists(&self.exclude_namespaces);
        (in_scope || !request.is_namespaced()) && self.resources.matches_rules(request) != Match::No
    }
}

fn rule(rule: &proto::Rule) -> Rule {
    Rule {
        api_groups: rule.api_groups.clone(),
        api_versions: rule.api_versions.clone(),
        operations: rule.operations.iter().map(|name| Operation::from_name(name).unwrap_or(Operation::All)).collect(),
        resources: rule.resources.clone(),
        resource_names: rule.resource_names.clone(),
        scope: match rule.scope.as_str() {
            "Cluster" => Scope::Cluster,
            "Namespaced" => Scope::Namespaced,
            _ => Scope::All,
        },
    }
}
