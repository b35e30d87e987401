//! The routes of one moment, and the pools that they name.

use std::sync::Arc;

use metrics::{counter, describe_counter};
use tokio::time::Instant;
use tollgate_policy::DEFAULT_POOL;
use tollgate_proto::{ReviewRequest, ReviewResponse};
use tollgate_serve::logging::Throttle;

use super::Failure;
use super::balance::Pool;
use crate::routes::Routes;

pub(crate) struct View {
    pub routes: Routes,
    pub(super) pools: Arc<Pools>,
}

pub(super) struct Pools {
    pub listed: foldhash::HashMap<String, Pool>,
    /// Serves the pools that are not listed.
    pub others: Pool,
}

impl View {
    fn pool(&self, name: &str) -> &Pool {
        self.pools.listed.get(name).unwrap_or(&self.pools.others)
    }

    /// The default pool comes first, since it is the likeliest to have tollgate's own workers.
    pub fn pool_names(&self) -> impl Iterator<Item = &str> {
        [DEFAULT_POOL]
            .into_iter()
            .chain(self.pools.listed.keys().map(String::as_str).filter(|name| *name != DEFAULT_POOL))
    }

    pub async fn call(&self, request: ReviewRequest, deadline: Instant) -> Result<ReviewResponse, Failure> {
        self.pool(&request.pool).call(request, deadline).await
    }

    pub fn record(&self, pool: &str, failure: &Failure) {
        static THROTTLE: Throttle = Throttle::new();
        // Only `--workers` names label values. Policies can name any number of pools.
        let label = &self.pool(pool).name;
        describe_counter!("tollgate_pool_failures_total", "Calls that a pool did not answer, by cause.");
        counter!("tollgate_pool_failures_total", "pool" => label.to_owned(), "cause" => failure.cause()).increment(1);
        if THROTTLE.allows() {
            tracing::warn!(pool, cause = failure.cause(), "a pool {failure}; its policies fall to their failurePolicy");
        }
    }
}
