//! An engine with the metrics of its policies.

use std::sync::Arc;

use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use tollgate_engine::{Engine, Outcome, Verdict};
use tollgate_serve::metrics::{Family, Scoped};

pub(crate) struct Snapshot {
    pub engine: Arc<Engine>,
    /// In the order of the engine's policies.
    metrics: Vec<Arc<Scoped<PolicyMetrics>>>,
}

/// Shared by the snapshots that have the policy, and gone with the last.
pub(crate) struct PolicyMetrics {
    verdicts: [Counter; Verdict::ALL.len()],
    duration: Histogram,
    broken: Gauge,
}

impl PolicyMetrics {
    fn new(policy: &str) -> Self {
        let label = || ("policy", policy.to_owned());
        describe_counter!("tollgate_policy_evaluations_total", "Reviews that a policy applied to, by verdict.");
        describe_histogram!("tollgate_policy_duration_seconds", "Time that a policy took for one review.");
        describe_gauge!("tollgate_policy_broken", "1 while the latest version of a policy does not compile.");
        Self {
            verdicts: Verdict::ALL.map(|verdict| {
                counter!("tollgate_policy_evaluations_total", &[label(), ("verdict", verdict.as_str().to_owned())])
            }),
            duration: histogram!("tollgate_policy_duration_seconds", &[label()]),
            broken: gauge!("tollgate_policy_broken", &[label()]),
        }
    }
}

impl Snapshot {
    pub fn new(engine: Arc<Engine>, family: &Family<PolicyMetrics>) -> Self {
        let hold = |key: &String| {
            let metrics = family.hold(key, PolicyMetrics::new);
            metrics.broken.set(u8::from(engine.problems().iter().any(|problem| problem.policy == *key)));
            metrics
        };
        let metrics = engine.policies().iter().map(|policy| hold(&policy.key)).collect();
        Self { engine, metrics }
    }

    pub fn record(&self, outcome: &Outcome) {
        for report in &outcome.reports {
            let metrics = &self.metrics[report.policy];
            metrics.verdicts[report.verdict as usize].increment(1);
            // A policy that was shed had only a moment, which says nothing of its cost.
            if !(outcome.overloaded && report.verdict == Verdict::Timeout) {
                metrics.duration.record(report.elapsed);
            }
        }
    }
}
