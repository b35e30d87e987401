//! The routes and workers of one moment, and a call to one pool.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use metrics::{counter, describe_counter};
use tokio::time::{Instant, timeout_at};
use tollgate_proto::{ReviewRequest, ReviewResponse};
use tollgate_serve::logging::Throttle;

use super::Failure;
use super::link::Link;
use crate::admit::worker_time;
use crate::routes::Routes;

pub(crate) struct View {
    pub routes: Arc<Routes>,
    pub(super) pools: foldhash::HashMap<String, Pool>,
    /// Serves the pools that are not listed.
    pub(super) any_pool: Pool,
}

pub(super) struct Pool {
    links: Vec<Arc<Link>>,
    turn: AtomicUsize,
}

impl Pool {
    pub fn new(links: Vec<Arc<Link>>) -> Self {
        Self { links, turn: AtomicUsize::new(0) }
    }

    pub fn len(&self) -> usize {
        self.links.len()
    }

    /// The worker with the fewest calls in flight. Equals take turns.
    fn pick(&self) -> Option<&Arc<Link>> {
        let first = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(self.links.len())?;
        self.links[first..].iter().chain(&self.links[..first]).min_by_key(|link| link.load())
    }
}

impl View {
    pub async fn call(&self, mut request: ReviewRequest, deadline: Instant) -> Result<ReviewResponse, Failure> {
        let link = self.pools.get(&request.pool).unwrap_or(&self.any_pool).pick().ok_or(Failure::NoWorkers)?;
        request.timeout_micros = worker_time(deadline).as_micros() as u64;
        Ok(timeout_at(deadline, link.review(request)).await.or(Err(Failure::Timeout))??)
    }

    pub fn record(&self, pool: &str, failure: &Failure) {
        static THROTTLE: Throttle = Throttle::new();
        // Only `--workers` names label values. Policies can name any number of pools.
        let label = if self.pools.contains_key(pool) { pool } else { "" };
        describe_counter!("tollgate_pool_failures_total", "Calls that a pool did not answer, by cause.");
        counter!("tollgate_pool_failures_total", "pool" => label.to_owned(), "cause" => failure.cause()).increment(1);
        if THROTTLE.allows() {
            tracing::warn!(pool, cause = failure.cause(), "a pool {failure}; its policies fall to their failurePolicy");
        }
    }
}
