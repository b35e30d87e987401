//! Which pools want a request, according to the workers' routing tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;
use tollgate_policy::matching::{Attributes, Index, Match, MatchPolicy, MatchResources, Operation, Rule, Scope};
use tollgate_policy::{Phase, mutation_order};
use tollgate_proto as proto;
use tollgate_proto::{Message, OnFailure};

pub(crate) struct Route {
    pub policy: String,
    pub policy_id: u64,
    pub on_failure: OnFailure,
    pub spares_finalizer_removal: bool,
    pub spares_kubernetes: bool,
    pub spares_status: bool,
    pub closed_selection: u64,
    /// It is a quota or a rate limit.
    counts: bool,
    /// Since when the pool's workers have lacked the policy, if they do.
    pub unheld_since: Option<Instant>,
}

/// Routes that a request takes together or not at all.
#[derive(Default)]
struct Bundle {
    routes: Vec<Arc<Route>>,
    counts: bool,
    has_unheld: bool,
}

/// Routes that want the same requests, but for the namespaces that they are limited to. Most policies have the rules of
/// another, so a request costs as much as there are groups, however many routes they have.
struct Group {
    pool: String,
    phase: Option<Phase>,
    plugin_order: u32,
    filters: Vec<MatchResources>,
    exclude_namespaces: Vec<String>,
    unlimited: Bundle,
    /// A cluster-scoped object takes all of these.
    limited: Bundle,
    by_namespace: HashMap<String, Bundle>,
}

pub(crate) struct Routes {
    /// Sorted by pool.
    groups: Vec<Group>,
    index: Index,
}

/// A pool to call, and the routes that fall to their failure mode if it does not answer.
pub(crate) struct PoolCall<'a> {
    pub pool: &'a str,
    bundles: Vec<&'a Bundle>,
}

impl Routes {
    pub fn new<'a>(written: impl Iterator<Item = &'a proto::Route>, unheld_since: &BTreeMap<String, Instant>) -> Self {
        let mut written: Vec<_> = written.collect();
        written.sort_by_key(|route| (&route.pool, &route.policy));
        let (mut groups, mut positions, mut seen) = (Vec::new(), HashMap::default(), HashSet::default());
        for route in written.into_iter().filter(|route| seen.insert(route.encode_to_vec())) {
            let position = *positions.entry(Group::key(route)).or_insert_with(|| {
                groups.push(Group::new(route));
                groups.len() - 1
            });
            groups[position].add(route, unheld_since.get(&route.policy).copied());
        }
        let everything = MatchResources::default();
        Self { index: Index::new(groups.iter().map(|group| group.filters.first().unwrap_or(&everything))), groups }
    }

    /// The quotas and rate limits.
    pub fn counting_policies(&self) -> impl Iterator<Item = &str> {
        let routes = self.groups.iter().flat_map(|group| group.unlimited.routes.iter().chain(&group.limited.routes));
        routes.filter(|route| route.counts).map(|route| &*route.policy)
    }

    /// The pools that want the request, by name. To mutate, the plugins' pools come before those, so one may come twice.
    pub fn pool_calls(&self, phase: Phase, request: &Attributes<'_>) -> Vec<PoolCall<'_>> {
        let candidates = self.index.candidates(request).iter().map(|position| &self.groups[*position]);
        let mut wanting: Vec<_> = candidates
            .filter(|group| group.wants(phase, request))
            .flat_map(|group| group.bundles(request).map(move |bundle| (group, bundle)))
            .collect();
        if phase == Phase::Mutate {
            wanting.sort_by_key(|(group, _)| {
                mutation_order(Some(group.plugin_order).filter(|order| *order > 0), &group.pool)
            });
        }
        let calls = wanting.chunk_by(|(a, _), (b, _)| a.pool == b.pool);
        calls.map(|all| PoolCall { pool: &all[0].0.pool, bundles: all.iter().map(|it| it.1).collect() }).collect()
    }
}

impl<'a> PoolCall<'a> {
    pub fn routes(&self) -> impl Iterator<Item = &'a Route> {
        self.bundles.iter().flat_map(|bundle| &bundle.routes).map(|route| &**route)
    }

    pub fn counts(&self) -> bool {
        self.bundles.iter().any(|bundle| bundle.counts)
    }

    pub fn has_unheld(&self) -> bool {
        self.bundles.iter().any(|bundle| bundle.has_unheld)
    }
}

impl Bundle {
    fn add(&mut self, route: &Arc<Route>) {
        if !self.routes.last().is_some_and(|last| Arc::ptr_eq(last, route)) {
            self.routes.push(route.clone());
        }
        self.counts |= route.counts;
        self.has_unheld |= route.unheld_since.is_some();
    }
}

impl Group {
    /// All that [`Group::new`] reads.
    fn key(route: &proto::Route) -> Vec<u8> {
        let filters = route.filters.iter().map(|filter| proto::Filter { namespaces: Vec::new(), ..filter.clone() });
        let shared = proto::Route {
            pool: route.pool.clone(),
            phase: route.phase,
            plugin_order: route.plugin_order,
            filters: filters.filter(|filter| *filter != proto::Filter::default()).collect(),
            ..proto::Route::default()
        };
        shared.encode_to_vec()
    }

    fn new(route: &proto::Route) -> Self {
        let resources = |filter: &proto::Filter| MatchResources {
            resource_rules: filter.rules.iter().map(rule).collect(),
            exclude_resource_rules: filter.exclude_rules.iter().map(rule).collect(),
            match_policy: if filter.exact { MatchPolicy::Exact } else { MatchPolicy::Equivalent },
            ..MatchResources::default()
        };
        Self {
            pool: route.pool.clone(),
            phase: match route.phase() {
                proto::Phase::Mutate => Some(Phase::Mutate),
                proto::Phase::Validate => Some(Phase::Validate),
                proto::Phase::Unspecified | proto::Phase::Check => None,
            },
            plugin_order: route.plugin_order,
            filters: route.filters.iter().map(resources).collect(),
            exclude_namespaces: route.filters.iter().flat_map(|filter| filter.exclude_namespaces.clone()).collect(),
            unlimited: Bundle::default(),
            limited: Bundle::default(),
            by_namespace: HashMap::default(),
        }
    }

    fn add(&mut self, written: &proto::Route, unheld_since: Option<Instant>) {
        let route = Arc::new(Route {
            policy: written.policy.clone(),
            policy_id: written.policy_id,
            on_failure: written.on_failure(),
            spares_finalizer_removal: written.spares_finalizer_removal,
            spares_kubernetes: written.spares_kubernetes,
            spares_status: written.spares_status,
            closed_selection: written.closed_selection,
            counts: written.spares_finalizer_removal && !written.never_charges,
            unheld_since,
        });
        let mut lists = written.filters.iter().map(|filter| &filter.namespaces).filter(|names| !names.is_empty());
        let Some(first) = lists.next() else { return self.unlimited.add(&route) };
        self.limited.add(&route);
        for name in first.iter().filter(|name| lists.clone().all(|others| others.contains(name))) {
            self.by_namespace.entry(name.clone()).or_default().add(&route);
        }
    }

    fn wants(&self, phase: Phase, request: &Attributes<'_>) -> bool {
        self.phase.is_none_or(|own| own == phase)
            && !(request.is_namespaced() && self.exclude_namespaces.iter().any(|name| name == request.namespace))
            && self.filters.iter().all(|filter| filter.matches_rules(request) != Match::No)
    }

    fn bundles(&self, request: &Attributes<'_>) -> impl Iterator<Item = &Bundle> + use<'_> {
        let limited =
            if request.is_namespaced() { self.by_namespace.get(request.namespace) } else { Some(&self.limited) };
        [&self.unlimited].into_iter().chain(limited).filter(|bundle| !bundle.routes.is_empty())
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

#[cfg(test)]
mod tests {
    use tollgate_policy::matching::Resource;

    use super::*;

    /// What the .proto says of one filter.
    fn passes(filter: &proto::Filter, request: &Attributes<'_>) -> bool {
        let lists = |names: &[String]| names.iter().any(|name| name == request.namespace);
        let in_scope =
            (filter.namespaces.is_empty() || lists(&filter.namespaces)) && !lists(&filter.exclude_namespaces);
        (in_scope || request.namespace.is_empty())
            && filter.rules.iter().all(|rule| rule.resources == [request.resource.resource])
    }

    #[test]
    fn groups_give_each_route_once_to_exactly_the_requests_that_pass_its_filters() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut names = |from: &[&str], most| -> Vec<String> {
            (0..random.usize(..=most)).map(|_| from[random.usize(..from.len())].to_owned()).collect()
        };
        let rule = |resource| proto::Rule {
            api_groups: vec!["*".into()],
            api_versions: vec!["*".into()],
            operations: vec!["*".into()],
            resources: vec![resource],
            ..proto::Rule::default()
        };
        let mut filter = |_| proto::Filter {
            rules: names(&["pods", "nodes"], 1).into_iter().map(rule).collect(),
            namespaces: names(&["a", "b", "c"], 2),
            exclude_namespaces: names(&["a", "b"], 1),
            ..proto::Filter::default()
        };
        let route = |i: u64| proto::Route {
            policy: i.to_string(),
            policy_id: i,
            pool: format!("pool-{}", i % 2),
            filters: (0..i % 3).map(&mut filter).collect(),
            ..proto::Route::default()
        };
        let written: Vec<_> = (0..600).map(route).collect();
        let routes = Routes::new(written.iter().chain(&written), &BTreeMap::new());
        for (resource, namespace) in [("pods", "a"), ("pods", "b"), ("pods", "c"), ("pods", "d"), ("nodes", "")] {
            let (operation, resource) = (Operation::Create, Resource { group: "", version: "v1", resource });
            let request = Attributes { operation, resource, requested: resource, subresource: "", name: "", namespace };
            let stops = routes.pool_calls(Phase::Validate, &request);
            assert_eq!(stops.iter().map(|stop| stop.pool).collect::<Vec<_>>(), ["pool-0", "pool-1"]);
            for stop in stops {
                let mut found: Vec<_> = stop.routes().map(|route| route.policy_id).collect();
                found.sort_unstable();
                let wanting = written.iter().filter(|route| route.filters.iter().all(|it| passes(it, &request)));
                let expected = wanting.filter(|route| route.pool == stop.pool).map(|route| route.policy_id);
                assert_eq!(found, expected.collect::<Vec<_>>(), "{request:?}");
            }
        }
    }
}
