//! A quota's state as metrics. Partitions are named by objects, so only the status lists them.

use std::sync::Arc;

use metrics::{Gauge, describe_gauge, gauge};
use parking_lot::Mutex;
use tokio::time::Instant;
use tollgate_policy::quota::{Limit, in_base_units};
use tollgate_serve::metrics::{Scope, Scoped, on_scrape};

use super::tally::Tally;

pub(super) struct Meters {
    quota: String,
    state: Arc<Scoped<State>>,
    /// The limits that `figures` has series for.
    limits: Vec<String>,
    figures: Scope,
}

struct State {
    ready: Gauge,
    holds: Gauge,
    lag: Gauge,
    in_step: Mutex<Instant>,
}

impl Meters {
    pub fn new(quota: &str) -> Self {
        let state = Arc::new(Scoped::new(|| {
            describe_gauge!("tollgate_quota_ready", "1 while a quota's Ready condition is true.");
            describe_gauge!(
                "tollgate_quota_holds",
                "Objects with a write that was admitted and has not been seen yet."
            );
            describe_gauge!(
                "tollgate_quota_reconciler_lag_seconds",
                "Time since the ledger was last known to have all that the watches delivered."
            );
            let label = [("quota", quota.to_owned())];
            State {
                ready: gauge!("tollgate_quota_ready", &label),
                holds: gauge!("tollgate_quota_holds", &label),
                lag: gauge!("tollgate_quota_reconciler_lag_seconds", &label),
                in_step: Instant::now().into(),
            }
        }));
        on_scrape(&state, |state| state.lag.set(state.in_step.lock().elapsed()));
        Self { quota: quota.to_owned(), state, limits: Vec::new(), figures: Scope::default() }
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.state.ready.set(u8::from(is_ready));
    }

    pub fn surveyed(&self, holds: u64, is_in_step: bool) {
        self.state.holds.set(holds as f64);
        if is_in_step {
            *self.state.in_step.lock() = Instant::now();
        }
    }

    /// Without a tally, the last usage stands. There is none before the first count.
    pub fn set_figures(&mut self, limits: &[Limit], tally: Option<&Tally>) {
        let names = || limits.iter().map(|limit| &limit.name);
        if !self.limits.iter().eq(names()) {
            (self.limits, self.figures) = (names().cloned().collect(), Scope::default());
        }
        self.figures.register(|| {
            describe_gauge!(
                "tollgate_quota_hard",
                "A quota's limit in the fullest partition, in cores, bytes or objects."
            );
            describe_gauge!("tollgate_quota_used", "What stored objects use of a limit, in the fullest partition.");
            for (i, Limit { name, amount, .. }) in limits.iter().enumerate() {
                let labels = [("quota", self.quota.clone()), ("resource", name.clone())];
                let (used, hard) = tally.map(|tally| tally.fullest(i)).unzip();
                gauge!("tollgate_quota_hard", &labels).set(in_base_units(name, hard.unwrap_or(*amount).into()));
                if let Some(used) = used {
                    gauge!("tollgate_quota_used", &labels).set(in_base_units(name, used));
                }
            }
        });
    }
}
