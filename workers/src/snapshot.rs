//! An engine with the metrics of its policies and exceptions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use tollgate_engine::{Compiled, Engine, Outcome, Verdict};
use tollgate_policy::Phase;
use tollgate_serve::metrics::{Family, Scoped};

pub(crate) struct Snapshot {
    pub engine: Arc<Engine>,
    /// A mutation reads Secrets, so any object may have a copy of one.
    pub may_copy_secrets: bool,
    /// In the order of the engine's policies.
    metrics: Vec<Arc<Scoped<PolicyMetrics>>>,
    exceptions: HashMap<String, Arc<Scoped<ExceptionMetrics>>>,
}

#[derive(Default)]
pub(crate) struct Families {
    policies: Family<PolicyMetrics>,
    exceptions: Family<ExceptionMetrics>,
}

struct ExceptionMetrics {
    uses: Counter,
    expiry: Gauge,
}

impl ExceptionMetrics {
    fn new(exception: &str) -> Self {
        let label = [("exception", exception.to_owned())];
        describe_counter!("tollgate_exception_uses_total", "Times that an exception let a review past a policy.");
        describe_gauge!("tollgate_exception_expiry_timestamp_seconds", "When an exception ends; +Inf if never.");
        Self {
            uses: counter!("tollgate_exception_uses_total", &label),
            expiry: gauge!("tollgate_exception_expiry_timestamp_seconds", &label),
        }
    }
}

/// Shared by the snapshots that have the policy, and gone with the last.
struct PolicyMetrics {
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
    pub fn new(engine: Arc<Engine>, families: &Families) -> Self {
        let hold = |compiled: &Compiled| {
            let metrics = families.policies.hold(compiled.label(), PolicyMetrics::new);
            // A tenant's mistake is in the policy's status, and is no matter for those on call.
            let is_broken = engine.problems().iter().any(|problem| problem.policy == compiled.label());
            metrics.broken.set(u8::from(is_broken));
            metrics
        };
        let metrics = engine.policies().iter().map(hold).collect();
        let is_copying = |it: &Compiled| it.sees_secrets() && it.policy.spec.acts_in(Phase::Mutate);
        let may_copy_secrets = engine.policies().iter().any(is_copying);
        let exceptions = engine.policies().iter().flat_map(|compiled| &compiled.policy.exceptions).map(|exception| {
            let metrics = families.exceptions.hold(&exception.name, ExceptionMetrics::new);
            let end = exception.expires_at.map(|end| end.duration_since(UNIX_EPOCH).unwrap_or_default());
            metrics.expiry.set(end.map_or(f64::INFINITY, |end| end.as_secs_f64()));
            (exception.name.clone(), metrics)
        });
        Self { exceptions: exceptions.collect(), may_copy_secrets, engine, metrics }
    }

    pub fn record(&self, outcome: &Outcome) {
        for report in &outcome.reports {
            let metrics = &self.metrics[report.policy];
            metrics.verdicts[report.verdict as usize].increment(1);
            if let Some(exception) = report.exception().and_then(|name| self.exceptions.get(name)) {
                exception.uses.increment(1);
                continue;
            }
            // A policy that was shed had only a moment, which says nothing of its cost.
            if !(outcome.overloaded && report.verdict == Verdict::Timeout) {
                metrics.duration.record(report.elapsed);
            }
        }
    }
}
