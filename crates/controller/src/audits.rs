//! The leader's audits, whose results go to each policy's status and to metrics.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use metrics::{counter, describe_counter, describe_gauge, gauge};
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tollgate_audit::{Audit, Counts, Judged, Progress};
use tollgate_cluster::Error;
use tollgate_engine::{Compiled, Engine, Verdict};
use tollgate_policy::Kind;
use tollgate_policy::definitions::{AuditSample, AuditStatus};
use tollgate_policy::load::adoption::Adopted;
use tollgate_serve::metrics::Scoped;
use tollgate_value::text::truncate;

use crate::job::{Job, Leadership, Troubles};
use crate::status::{Part, Subject};

const MAX_SAMPLE: usize = 20;
const MAX_MESSAGE_BYTES: usize = 512;
/// A change of the policies brings the next audit forward, but it never follows sooner than this many times as long as the
/// last one took.
const REST: u32 = 4;
const MIN_REST: Duration = Duration::from_secs(1);

/// A schedule says how often the leader audits the cluster, and within which limits.
#[derive(Clone)]
pub struct Schedule {
    /// From the end of one audit to the start of the next.
    pub interval: Duration,

    pub budget: Duration,
}

/// By policy.
type Results = Vec<(Option<Counts>, Vec<AuditSample>)>;

#[async_trait]
impl Job for Schedule {
    async fn run(&self, leadership: &Leadership) -> Infallible {
        let mut engines = leadership.engines.clone();
        describe_counter!("tollgate_audits_total", "Scheduled audits, by result.");
        let [complete, partial, failed] =
            ["complete", "partial", "failed"].map(|result| counter!("tollgate_audits_total", "result" => result));
        let mut _series = None;
        loop {
            let (engine, start) = (engines.borrow_and_update().clone(), Instant::now());
            let Some(engine) = engine else { return std::future::pending().await };
            let mut wait = self.interval;
            match self.audit(leadership, engine.clone()).await {
                Ok(results) => {
                    let unlisted =
                        results.iter().flat_map(|(counts, _)| counts).flat_map(|counts| &counts.unlisted).next();
                    unlisted.inspect(|problem| tracing::warn!(problem, "the audit could not list everything"));
                    if unlisted.is_some() { &partial } else { &complete }.increment(1);
                    // The old series must be gone before the new ones are there.
                    _series = None;
                    _series = Some(Scoped::new(|| export(&engine, &results, start.elapsed())));
                    report(&engine, results, leadership);
                }
                Err(error) => {
                    tracing::error!(%error, "cannot audit; trying again");
                    failed.increment(1);
                    wait = wait.min(Duration::from_secs(30));
                }
            }
            let rest = (REST * start.elapsed()).max(MIN_REST).min(wait);
            sleep(rest).await;
            if let Ok(Err(_)) = timeout(wait - rest, engines.changed()).await {
                sleep(wait - rest).await;
            }
        }
    }
}

impl Schedule {
    /// The audit has a thread of its own, so that no policy can hold up the Lease or a review. It stops when it is dropped.
    async fn audit(&self, leadership: &Leadership, engine: Arc<Engine>) -> Result<Results, Error> {
        let (api, exempt_namespaces) = (leadership.api.clone(), leadership.exempt_namespaces.clone());
        let (budget, (done, result)) = (self.budget, oneshot::channel());
        tokio::task::spawn_blocking(move || {
            let audit = Audit {
                api: &api,
                engine: &engine,
                policies: &[],
                namespace: None,
                exempt_namespaces: &exempt_namespaces,
                budget,
            };
            let mut samples = vec![Vec::new(); engine.policies().len()];
            let counts = tokio::runtime::Handle::current().block_on(audit.run(&mut |progress| {
                if let Progress::Object(judged) = progress {
                    sample(judged, &mut samples);
                }
                !done.is_closed()
            }));
            let _ = done.send(counts.map(|counts| counts.into_iter().zip(samples).collect()));
        });
        result.await.unwrap_or_else(|_| Err(Error::Transport("the audit's thread ended".into())))
    }
}

fn sample(
    Judged { api_version, kind, namespace, name, verdicts, remarks, .. }: &Judged,
    samples: &mut [Vec<AuditSample>],
) {
    for (policy, _) in verdicts.iter().filter(|(_, verdict)| *verdict >= Verdict::Audit) {
        if samples[*policy].len() < MAX_SAMPLE {
            let messages: Vec<_> = remarks.iter().filter(|it| it.policy == *policy).map(|it| &*it.message).collect();
            let [kind, namespace, name, message] =
                [kind, namespace, name, &messages.join("; ")].map(|text| truncate(text, MAX_MESSAGE_BYTES).to_owned());
            let messages =
                messages.iter().take(MAX_SAMPLE).map(|text| truncate(text, MAX_MESSAGE_BYTES).to_owned()).collect();
            samples[*policy].push(AuditSample {
                api_version: api_version.clone(),
                messages,
                kind,
                namespace,
                name,
                message,
            });
        }
    }
}

fn export(engine: &Engine, results: &Results, elapsed: Duration) {
    describe_gauge!("tollgate_audit_objects", "Stored objects that a policy applied to in the last audit, by result.");
    describe_gauge!("tollgate_audit_timestamp_seconds", "When the last audit ended.");
    describe_gauge!("tollgate_audit_duration_seconds", "How long the last audit took.");
    gauge!("tollgate_audit_timestamp_seconds").set(jiff::Timestamp::now().as_second() as f64);
    gauge!("tollgate_audit_duration_seconds").set(elapsed);
    for (compiled, (counts, _)) in engine.policies().iter().zip(results) {
        let Some(Counts { objects, violations, errors, excepted, .. }) = *counts else { continue };
        let passed = objects - violations - errors - excepted;
        for (result, count) in [("pass", passed), ("violation", violations), ("error", errors), ("excepted", excepted)]
        {
            gauge!("tollgate_audit_objects", "policy" => compiled.label().to_owned(), "result" => result)
                .increment(count as f64);
        }
    }
}

fn report(engine: &Engine, results: Results, leadership: &Leadership) {
    let (time, mut troubles) = (format!("{:.0}", jiff::Timestamp::now()), Troubles::new());
    let clean = || AuditStatus { time: time.clone(), violations: Some(0), ..AuditStatus::default() };
    // An adopted object may have several policies.
    let mut of_adopted = HashMap::<_, AuditStatus>::new();
    for (Compiled { policy, key, .. }, (counts, sample)) in engine.policies().iter().zip(results) {
        let status = counts.map(|Counts { objects, violations, messages, errors, excepted, mut unlisted }| {
            unlisted.truncate(MAX_SAMPLE);
            troubles.extend(unlisted.first().map(|_| (key.clone(), unlisted[..unlisted.len().min(5)].join("; "))));
            let violations = Some(violations).filter(|count| *count > 0 || unlisted.is_empty());
            let (time, observed_generation) =
                (time.clone(), policy.stored.as_ref().map_or(0, |(_, generation)| *generation));
            AuditStatus { observed_generation, time, objects, violations, messages, errors, excepted, sample, unlisted }
        });
        if let Some((object, status)) = policy.adopted.as_ref().zip(status.as_ref()) {
            let whole = of_adopted.entry(&object.uid).or_insert_with(clean);
            (whole.violations, whole.messages) =
                (whole.violations.and(status.violations), whole.messages + status.messages);
            whole.sample.extend(status.sample.iter().cloned());
        }
        let Some((uid, _)) =
            policy.stored.as_ref().filter(|_| matches!(policy.kind, Kind::AdmissionPolicy | Kind::NamespacePolicy))
        else {
            continue;
        };
        let subject = Subject::own(&policy.kind.to_string(), &policy.name, uid);
        subject
            .into_iter()
            .for_each(|subject| leadership.statuses.push(subject, Part::Audit, json!({"audit": status})));
    }
    leadership.of_audits.send_if_modified(|told| std::mem::replace(told, troubles.clone()) != troubles);
    let adopted = engine.adopted().iter().filter(|it| !leadership.is_shadow && it.has_policies());
    for Adopted { object, adopter, .. } in adopted.map(Arc::as_ref) {
        if let Some(status) = adopter.audit_status(object, &of_adopted.remove(&object.uid).unwrap_or_else(clean)) {
            leadership.statuses.push(Subject::adopted(object), Part::Audit, status);
        }
    }
}
