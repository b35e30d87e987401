//! An engine with the metrics of its policies.

use std::collections::HashMap;
use std::sync::Arc;

use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use tollgate_engine::{Engine, Outcome, Verdict};
use tollgate_serve::metrics::Scope;

pub(crate) struct Snapshot {
    pub engine: Arc<Engine>,
    /// In the order of the engine's policies.
    metrics: Vec<Arc<PolicyMetrics>>,
}

/// Carried over from one snapshot to the next, and gone with its policy.
struct PolicyMetrics {
    _scope: Scope,
    verdicts: [Counter; Verdict::ALL.len()],
    duration: Histogram,
    broken: Gauge,
}

impl PolicyMetrics {
    fn new(policy: &str) -> Self {
        let scope = Scope::default();
        let label = || ("policy", policy.to_owned());
        scope.clone().register(|| {
            describe_counter!("tollgate_policy_evaluations_total", "Reviews that a policy applied to, by verdict.");
            describe_histogram!("tollgate_policy_duration_seconds", "Time that a policy took for one review.");
            describe_gauge!("tollgate_policy_broken", "1 while the latest version of a policy does not compile.");
            Self {
                _scope: scope,
                verdicts: Verdict::ALL.map(|verdict| {
                    counter!("tollgate_policy_evaluations_total", &[label(), ("verdict", verdict.as_str().to_owned())])
                }),
                duration: histogram!("tollgate_policy_duration_seconds", &[label()]),
                broken: gauge!("tollgate_policy_broken", &[label()]),
            }
        })
    }
}

impl Snapshot {
    pub fn new(engine: Arc<Engine>, previous: Option<&Snapshot>) -> Self {
        let earlier =
            previous.into_iter().flat_map(|previous| previous.engine.policies().iter().zip(&previous.metrics));
        let earlier: HashMap<_, _> = earlier.map(|(policy, metrics)| (&policy.key, metrics)).collect();
        let carry_over = |key: &String| {
            let metrics = earlier.get(key).map_or_else(|| Arc::new(PolicyMetrics::new(key)), |kept| Arc::clone(kept));
            metrics.broken.set(u8::from(engine.problems().iter().any(|problem| problem.policy == *key)));
            metrics
        };
        let metrics = engine.policies().iter().map(|policy| carry_over(&policy.key)).collect();

        Self { engine, metrics }
    }

    pub fn record(&self, outcome: &Outcome) {
        for report in &outcome.reports {
            let metrics = &self.metrics[report.policy];
            metrics.verdicts[report.verdict as usize].increment(1);
            metrics.duration.record(report.elapsed);
        }
    }
}
