//! One figure to scale a pool by: the reviews that are being evaluated or waiting to be, for each core.
//!
//! Unlike CPU use it goes on rising past 1, so an autoscaler can tell by how much a pool is too small.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use metrics::{describe_gauge, gauge};
use tokio::time::{Instant, sleep};

use crate::slow::SlowLane;

const INTERVAL: Duration = Duration::from_millis(500);
/// The weight of each interval, for a mean over about ten seconds.
const WEIGHT: f64 = 0.05;

pub(crate) struct Saturation {
    busy_nanos: Arc<AtomicU64>,
}

impl Saturation {
    pub fn export(pool: String, lane: SlowLane, cores: Option<f64>) -> Self {
        describe_gauge!(
            "tollgate_worker_saturation",
            "Reviews being evaluated or waiting for each core, over about ten seconds."
        );
        let (gauge, busy_nanos) = (gauge!("tollgate_worker_saturation", "pool" => pool), Arc::<AtomicU64>::default());
        let cores = cores.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from) as f64);
        let busy = busy_nanos.clone();
        tokio::spawn(async move {
            let mut mean = 0.0;
            loop {
                let start = Instant::now();
                sleep(INTERVAL).await;
                let evaluating = busy.swap(0, Ordering::Relaxed) as f64 / start.elapsed().as_nanos() as f64;
                mean += WEIGHT * ((evaluating + lane.waiting() as f64) / cores - mean);
                gauge.set(mean);
            }
        });
        Self { busy_nanos }
    }

    pub fn add(&self, time: Duration) {
        self.busy_nanos.fetch_add(time.as_nanos() as u64, Ordering::Relaxed);
    }
}
