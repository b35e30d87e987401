//! The metrics of one pool. Only `--workers` names label values, since policies can name any number of pools.

use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

pub(super) struct Meters {
    pub duration: Histogram,
    pub in_flight: Gauge,
    pub queued: Gauge,
    pub ejected: Gauge,
    pub failures: ByCause<4>,
    pub retries: ByCause<3>,
    pub shed: ByCause<2>,
}

pub(super) struct ByCause<const N: usize>([(&'static str, Counter); N]);

impl<const N: usize> ByCause<N> {
    pub fn new(name: &'static str, pool: &str, causes: [&'static str; N]) -> Self {
        Self(causes.map(|cause| (cause, counter!(name, "pool" => pool.to_owned(), "cause" => cause))))
    }

    pub fn count(&self, cause: &str) {
        let found = self.0.iter().find(|(known, _)| *known == cause);
        debug_assert!(found.is_some(), "{cause} has no series");
        found.into_iter().for_each(|(_, counter)| counter.increment(1));
    }
}

pub(super) fn ejections(pool: &str) -> ByCause<2> {
    ByCause::new("tollgate_pool_ejections_total", pool, ["failing", "frozen"])
}

impl Meters {
    pub fn new(pool: &str) -> Self {
        describe_histogram!(
            "tollgate_pool_call_duration_seconds",
            "Time of a call to a pool, with queueing and retries."
        );
        describe_gauge!("tollgate_pool_calls_in_flight", "Calls that a pool's workers have from this gateway.");
        describe_gauge!("tollgate_pool_calls_queued", "Calls that wait in this gateway for a pool.");
        describe_gauge!("tollgate_pool_ejected_workers", "Workers that are connected, and out of use.");
        describe_counter!("tollgate_pool_failures_total", "Calls that a pool did not answer, by cause.");
        describe_counter!("tollgate_pool_retries_total", "Calls that were sent to another worker, by cause.");
        describe_counter!("tollgate_pool_shed_total", "Calls that the gateway did not make, by cause.");
        describe_counter!("tollgate_pool_ejections_total", "Times that a worker was taken out of use, by cause.");
        ejections(pool);
        let label = [("pool", pool.to_owned())];
        Self {
            duration: histogram!("tollgate_pool_call_duration_seconds", &label),
            in_flight: gauge!("tollgate_pool_calls_in_flight", &label),
            queued: gauge!("tollgate_pool_calls_queued", &label),
            ejected: gauge!("tollgate_pool_ejected_workers", &label),
            failures: ByCause::new(
                "tollgate_pool_failures_total",
                pool,
                ["no_workers", "timeout", "overloaded", "error"],
            ),
            retries: ByCause::new("tollgate_pool_retries_total", pool, ["error", "frozen", "overloaded"]),
            shed: ByCause::new("tollgate_pool_shed_total", pool, ["queue", "tenant_bytes"]),
        }
    }
}
