//! What is told of each request: `meters` count it, `decision` logs it, and its span describes it. A policy's message may
//! quote the object, so none of them has one. Only the `recorder`, if it is switched on, keeps objects, and only
//! `notices`, which become Events in the object's own namespace, have messages.

mod decision;
mod meters;
mod notices;
mod recorder;
mod stages;

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use tollgate_ledger::Ledger;
use tollgate_policy::Phase;
use tollgate_serve::trace::Span;
use tollgate_value::text::truncate;

use self::meters::{InFlight, Meters};
use self::notices::Notices;
use crate::answer::Answer;
use crate::{Envelope, Settings};

pub use self::decision::DecisionLog;
pub use self::recorder::Recorder;
pub(crate) use self::stages::{Stage, Stages};

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Allowed,
    Mutated,
    Denied,
    FailedOpen,
    FailedClosed,
}

impl Outcome {
    const ALL: [Self; 5] = [Self::Allowed, Self::Mutated, Self::Denied, Self::FailedOpen, Self::FailedClosed];

    fn of(answer: &Answer) -> Self {
        let is_outage = |policy: &str| answer.fallbacks.iter().any(|it| it.policy == policy && it.is_outage());
        match answer.is_allowed() {
            false if answer.denials.iter().all(|denial| is_outage(&denial.policy)) => Self::FailedClosed,
            false => Self::Denied,
            true if answer.fallbacks.iter().any(|fallback| fallback.is_open) => Self::FailedOpen,
            true if !answer.patched_paths.is_empty() => Self::Mutated,
            true => Self::Allowed,
        }
    }

    fn as_str(self) -> &'static str {
        ["allowed", "mutated", "denied", "failed_open", "failed_closed"][self as usize]
    }
}

/// A request that has been answered.
struct Decision<'a> {
    phase: Phase,
    envelope: &'a Envelope<'a>,
    answer: &'a Answer,
    outcome: Outcome,
    stages: Stages,
    span: &'a Span,
}

/// No text of a request is told at greater length than a Kubernetes name has.
fn short(text: &str) -> &str {
    truncate(text, 253)
}

pub(crate) struct Observer {
    meters: Meters,
    log: Option<DecisionLog>,
    notices: Option<Notices>,
}

impl Observer {
    pub fn new(settings: &Settings, ledger: Option<Arc<dyn Ledger>>) -> Self {
        let notices = ledger.filter(|_| settings.has_events).map(Notices::start);
        Self { meters: Meters::new(settings), log: settings.decision_log.clone(), notices }
    }

    pub fn announce(&self, envelope: &Envelope<'_>, answer: &Answer) {
        if let Some(notices) = &self.notices {
            notices.note(envelope, answer);
        }
    }

    pub fn arrived(&self) -> InFlight<'_> {
        self.meters.arrived()
    }

    /// A request without a phase was no webhook call, and is only counted.
    pub fn refused(&self, phase: Option<Phase>, status: StatusCode, elapsed: Duration, span: &Span) {
        self.meters.refused(status);
        span.set("http.response.status_code", || i64::from(status.as_u16()));
        span.fail("refused");
        match phase.zip(self.log.as_ref()) {
            Some((phase, log)) => log.refused(phase, status, elapsed, span),
            None => tracing::debug!(code = status.as_u16(), "refused a request"),
        }
    }

    pub fn answered(&self, phase: Phase, envelope: &Envelope<'_>, answer: &Answer, elapsed: Duration, span: &Span) {
        let (outcome, stages) = (Outcome::of(answer), answer.stages.completed(elapsed));
        let decision = Decision { phase, envelope, answer, outcome, stages, span };
        self.meters.answered(&decision);
        if let Some(log) = &self.log {
            log.answered(&decision);
        }
        if span.is_recording() {
            describe(&decision);
        }
    }
}

fn describe(Decision { envelope, outcome, span, .. }: &Decision<'_>) {
    let request = envelope.attributes();
    for (key, text) in [
        ("tollgate.uid", &*envelope.request.uid),
        ("tollgate.operation", request.operation.as_str()),
        ("tollgate.group", request.resource.group),
        ("tollgate.resource", request.resource.resource),
        ("tollgate.subresource", request.subresource),
        ("tollgate.namespace", request.namespace),
        ("tollgate.name", request.name),
        ("tollgate.outcome", outcome.as_str()),
    ] {
        span.set(key, || short(text).to_owned());
    }
    if matches!(outcome, Outcome::FailedOpen | Outcome::FailedClosed) {
        span.fail(outcome.as_str());
    }
}
