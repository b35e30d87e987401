//! Which pools want a request, according to the workers' routing tables.

use std::collections::BTreeMap;
use std::sync::Arc;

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
    /// The routes of one pool share it.
    pool: Arc<str>,
    phase: Option<Phase>,
    filters: Vec<Filter>,
}

struct Filter {
    /// A position in [`Routes::rules`].
    rules: usize,
    namespaces: Vec<String>,
    exclude_namespaces: Vec<String>,
}

/// Sorted by pool, then policy.
pub(crate) struct Routes {
    routes: Vec<Route>,
    /// The rules of the filters, each once, since most policies have the same as another.
    rules: Vec<MatchResources>,
    index: Index,
}

/// Positions in [`Routes::rules`], by their text.
#[derive(Default)]
struct Distinct(Vec<MatchResources>, foldhash::HashMap<String, usize>);

/// A pool to call, and the routes that fall to their failure mode if it does not answer.
pub(crate) struct Stop<'a> {
    pub pool: &'a str,
    pub routes: Vec<&'a Route>,
}

impl Routes {
    pub fn new<'a>(written: impl Iterator<Item = &'a proto::Route>, unheld_since: &BTreeMap<String, Instant>) -> Self {
        let mut written: Vec<_> = written.collect();
        written.sort_by_key(|route| (&route.pool, &route.policy));
        let (mut routes, mut rules) = (Vec::<Route>::new(), Distinct::default());
        for versions in written.chunk_by(|a, b| (&a.pool, &a.policy) == (&b.pool, &b.policy)) {
            let distinct = versions.iter().enumerate().filter(|(i, route)| !versions[..*i].contains(route));
            let earlier = routes.last().map(|route| route.pool.clone()).filter(|pool| **pool == versions[0].pool);
            let pool = earlier.unwrap_or_else(|| versions[0].pool.as_str().into());
            routes.extend(distinct.map(|(_, route)| {
                Route::new(route, pool.clone(), unheld_since.get(&route.policy).copied(), &mut rules)
            }));
        }
        let (rules, everything) = (rules.0, MatchResources::default());
        let index = Index::new(
            routes.iter().map(|route| route.filters.first().map_or(&everything, |first| &rules[first.rules])),
        );
        Self { routes, rules, index }
    }

    /// The quotas and rate limits.
    pub fn counting_policies(&self) -> impl Iterator<Item = &str> {
        self.routes.iter().filter(|route| route.counts).map(|route| &*route.policy)
    }

    /// The pools that want the request, by name. To mutate, the plugins' pools come before those, so one may come twice.
    pub fn stops(&self, phase: Phase, request: &Attributes<'_>) -> Vec<Stop<'_>> {
        let mut verdicts = vec![None; self.rules.len()];
        let mut passes = |filter: &Filter| {
            *verdicts[filter.rules].get_or_insert_with(|| self.rules[filter.rules].matches_rules(request) != Match::No)
                && filter.has_in_scope(request)
        };
        let candidates = self.index.candidates(request);
        let mut wanting = Vec::with_capacity(candidates.len());
        wanting.extend(
            candidates
                .iter()
                .map(|position| &self.routes[*position])
                .filter(|route| route.phase.is_none_or(|own| own == phase) && route.filters.iter().all(&mut passes)),
        );
        if phase == Phase::Mutate {
            wanting.sort_by_key(|route| route.plugin_order.wrapping_sub(1));
        }
        let calls = wanting.chunk_by(|a, b| Arc::ptr_eq(&a.pool, &b.pool));
        calls.map(|routes| Stop { pool: &routes[0].pool, routes: routes.to_vec() }).collect()
    }
}

impl Route {
    fn new(route: &proto::Route, pool: Arc<str>, unheld_since: Option<Instant>, rules: &mut Distinct) -> Self {
        Self {
            unheld_since,
            policy: route.policy.clone(),
            policy_id: route.policy_id,
            on_failure: route.on_failure(),
            spares_finalizer_removal: route.spares_finalizer_removal,
            counts: route.spares_finalizer_removal && !route.never_charges,
            plugin_order: route.plugin_order,
            pool,
            phase: match route.phase() {
                proto::Phase::Mutate => Some(Phase::Mutate),
                proto::Phase::Validate => Some(Phase::Validate),
                proto::Phase::Unspecified | proto::Phase::Check => None,
            },
            filters: route.filters.iter().map(|filter| Filter::new(filter, rules)).collect(),
        }
    }
}

impl Filter {
    fn new(filter: &proto::Filter, Distinct(all, positions): &mut Distinct) -> Self {
        let resources = MatchResources {
            resource_rules: filter.rules.iter().map(rule).collect(),
            exclude_resource_rules: filter.exclude_rules.iter().map(rule).collect(),
            match_policy: if filter.exact { MatchPolicy::Exact } else { MatchPolicy::Equivalent },
            ..MatchResources::default()
        };
        let rules = *positions.entry(format!("{resources:?}")).or_insert_with(|| {
            all.push(resources);
            all.len() - 1
        });
        Self { rules, namespaces: filter.namespaces.clone(), exclude_namespaces: filter.exclude_namespaces.clone() }
    }

    fn has_in_scope(&self, request: &Attributes<'_>) -> bool {
        let lists = |names: &[String]| names.iter().any(|name| name == request.namespace);
        let in_scope = (self.namespaces.is_empty() || lists(&self.namespaces)) && !lists(&self.exclude_namespaces);
        in_scope || !request.is_namespaced()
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
