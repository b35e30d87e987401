//! The routes in force: the union of the live workers' tables, and what must outlive a worker.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tokio::time::Instant;
use tollgate_proto::Route;

use crate::routes::Routes;

/// A live worker's routes, with the pool that it serves.
pub(super) type Table<'a> = (&'a str, &'a Arc<Vec<Route>>);

#[derive(Default)]
pub(super) struct Tables {
    /// The distinct tables of the live workers, or of the last that was.
    current: Vec<(String, Arc<Vec<Route>>)>,
    /// Routes of a pool without workers that no other pool's table has. Pools that were given different policies would
    /// otherwise lose them with their last worker, and admit what they should refuse.
    orphans: BTreeMap<String, Vec<Route>>,
    unheld_since: BTreeMap<String, Instant>,
}

impl Tables {
    /// The new routes, if they may have changed.
    pub fn update<'a>(&mut self, live: impl Iterator<Item = Table<'a>>) -> Option<Routes> {
        let mut tables: Vec<(String, Arc<Vec<Route>>)> = Vec::new();
        for (pool, routes) in live {
            if !tables.iter().any(|(known_pool, known)| known_pool == pool && known == routes) {
                tables.push((pool.to_owned(), routes.clone()));
            }
        }
        if tables.is_empty() || tables == self.current {
            return None;
        }
        for (pool, routes) in std::mem::replace(&mut self.current, tables) {
            self.orphans
                .entry(pool.clone())
                .or_default()
                .extend(routes.iter().filter(|route| route.pool == pool).cloned());
        }
        let live_routes = || self.current.iter().flat_map(|(_, routes)| routes.iter());
        let known: HashSet<_> = live_routes().map(|route| &route.policy).collect();
        self.orphans.retain(|pool, routes| {
            routes.retain(|route| !known.contains(&route.policy));
            !routes.is_empty() && self.current.iter().all(|(live, _)| live != pool)
        });
        let since = |policy: &str| self.unheld_since.get(policy).copied().unwrap_or_else(Instant::now);
        self.unheld_since = self.unheld().into_iter().map(|policy| (policy.to_owned(), since(policy))).collect();
        Some(Routes::new(live_routes().chain(self.orphans.values().flatten()), &self.unheld_since))
    }

    pub fn are_equal(&self) -> bool {
        self.current.windows(2).all(|pair| pair[0].1 == pair[1].1)
    }

    /// Policies that one table sends to a pool whose workers all lack them. That is brief while a change spreads; if it
    /// lasts, the pools were given different policies.
    pub fn unheld(&self) -> Vec<&str> {
        let held = self.current.iter().flat_map(|(pool, routes)| routes.iter().map(move |route| (pool, &route.policy)));
        let held: HashSet<_> = held.collect();
        let has_workers = |route: &&Route| self.current.iter().any(|(pool, _)| *pool == route.pool);
        let routes = self.current.iter().flat_map(|(_, routes)| routes.iter()).filter(has_workers);
        let mut unheld: Vec<_> = routes
            .filter(|route| !held.contains(&(&route.pool, &route.policy)))
            .map(|route| route.policy.as_str())
            .collect();
        unheld.sort_unstable();
        unheld.dedup();
        unheld
    }
}

#[cfg(test)]
mod tests {
    use tollgate_policy::Phase;
    use tollgate_policy::matching::{Attributes, Operation, Resource};

    use super::*;
    use crate::answer::Answer;

    fn table(routes: &[(&str, &str)]) -> Arc<Vec<Route>> {
        Arc::new(
            routes
                .iter()
                .map(|(policy, pool)| Route { policy: (*policy).into(), pool: (*pool).into(), ..Route::default() })
                .collect(),
        )
    }

    fn request() -> Attributes<'static> {
        let resource = Resource { group: "", version: "v1", resource: "pods" };
        Attributes {
            operation: Operation::Create,
            resource,
            requested: resource,
            subresource: "",
            name: "",
            namespace: "",
        }
    }

    fn routed(routes: Option<Routes>) -> Vec<String> {
        let routes = routes.unwrap();
        let pool_calls = routes.pool_calls(Phase::Validate, &request());
        pool_calls
            .iter()
            .flat_map(|pool_call| pool_call.routes().map(|route| format!("{}@{}", route.policy, pool_call.pool)))
            .collect()
    }

    #[test]
    fn workers_of_different_versions_give_the_union_and_none_keeps_the_last() {
        let (old, new) = (table(&[("p", "a"), ("q", "a")]), table(&[("p", "a"), ("r", "a")]));
        let mut tables = Tables::default();
        assert_eq!(routed(tables.update([("a", &old), ("a", &new)].into_iter())), ["p@a", "q@a", "r@a"]);
        assert_eq!(routed(tables.update([("a", &new)].into_iter())), ["p@a", "r@a"]);
        assert!(tables.update([].into_iter()).is_none());
    }

    #[test]
    fn a_policy_that_only_a_dead_pool_knew_stays_routed_until_that_pool_returns() {
        let (a, b, empty) = (table(&[("p", "a")]), table(&[("q", "b")]), table(&[]));
        let mut tables = Tables::default();
        tables.update([("a", &a), ("b", &b)].into_iter());
        assert_eq!(routed(tables.update([("a", &a)].into_iter())), ["p@a", "q@b"]);
        assert_eq!(routed(tables.update([("a", &a), ("b", &empty)].into_iter())), ["p@a"]);
    }

    #[test]
    fn a_shared_policy_of_a_dead_pool_can_be_deleted() {
        let (both, one) = (table(&[("p", "a"), ("q", "b")]), table(&[("p", "a")]));
        let mut tables = Tables::default();
        tables.update([("a", &both), ("b", &both)].into_iter());
        assert_eq!(routed(tables.update([("a", &both)].into_iter())), ["p@a", "q@b"]);
        assert_eq!(routed(tables.update([("a", &one)].into_iter())), ["p@a"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_policy_that_its_own_pool_lacks_is_noted_and_in_time_falls_to_its_failure_policy() {
        let (a, b, other) = (table(&[("q", "b")]), table(&[]), table(&[("p", "b")]));
        let mut tables = Tables::default();
        let answer = |routes: Routes| {
            let mut answer = Answer::default();
            let pool_call = &routes.pool_calls(Phase::Validate, &request())[0];
            answer.note_unheld(
                pool_call.pool,
                &pool_call.routes().filter(|_| pool_call.has_unheld()).collect::<Vec<_>>(),
            );
            (answer.fallbacks.iter().filter(|it| it.is_open).count(), answer.is_allowed())
        };
        assert_eq!(answer(tables.update([("a", &a), ("b", &b)].into_iter()).unwrap()), (1, true));
        assert_eq!(tables.unheld(), ["q"]);
        tokio::time::advance(std::time::Duration::from_secs(121)).await;
        assert_eq!(answer(tables.update([("a", &a), ("b", &other)].into_iter()).unwrap()), (0, false));
        assert_eq!(answer(tables.update([("a", &a), ("b", &a)].into_iter()).unwrap()), (0, true));
    }
}
