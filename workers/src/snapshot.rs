//! An engine with the metrics of its policies.

use std::collections::HashMap;
use std::sync::Arc;

use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use tollgate_engine::{Engine, Outcome, Verdict};
use tollgate_policy::Set;
use tollgate_serve::metrics::Scope;

pub(crate) struct Snapshot {
    pub engine: Engine,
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
    pub fn new(mut set: Set, previous: Option<&Snapshot>) -> Self {
        for warning in std::mem::take(&mut set.warnings) {
            tracing::warn!("{warning}");
        }
        let engine = Engine::new(set, previous.map(|previous| &previous.engine));
        let earlier =
            previous.into_iter().flat_map(|previous| previous.engine.policies().iter().zip(&previous.metrics));
        let earlier: HashMap<_, _> = earlier.map(|(policy, metrics)| (&policy.key, metrics)).collect();
        let carry_over = |key: &String| {
            let metrics = earlier.get(key).map_or_else(|| Arc::new(PolicyMetrics::new(key)), |kept| Arc::clone(kept));
            metrics.broken.set(u8::from(engine.problems().iter().any(|problem| problem.policy == *key)));
            metrics
        };
        let metrics = engine.policies().iter().map(|policy| carry_over(&policy.key)).collect();
        announce(&engine, previous.map(|previous| &previous.engine));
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

fn announce(engine: &Engine, previous: Option<&Engine>) {
    describe_gauge!("tollgate_policies", "Policies loaded, of all pools.");
    describe_counter!("tollgate_policy_load_errors_total", "Policy versions that did not compile.");
    gauge!("tollgate_policies").set(engine.policies().len() as f64);
    let errors = counter!("tollgate_policy_load_errors_total");
    for problem in engine.problems().iter().filter(|new| previous.is_none_or(|old| !old.problems().contains(new))) {
        errors.increment(1);
        let in_force =
            if problem.kept_previous { "its last good version stays in force" } else { "its failurePolicy applies" };
        tracing::error!(
            policy = problem.policy,
            location = problem.location,
            field = problem.field,
            error = problem.message,
            "a policy does not compile; {in_force}"
        );
    }
    if engine.policies().is_empty() {
        tracing::warn!("there are no policies, so every request is allowed");
    }
    tracing::info!(policies = engine.policies().len(), version = engine.version(), "loaded policies");
}
