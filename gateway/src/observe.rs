//! Metrics and log lines about requests. A policy's message may quote the object, so none is logged.

use std::time::Duration;

use hyper::StatusCode;
use metrics::{Counter, Histogram, counter, describe_counter, describe_histogram, histogram};
use tollgate_policy::Phase;
use tollgate_policy::text::truncate;
use tracing::Level;

use crate::Envelope;
use crate::answer::Answer;

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Allowed,
    Mutated,
    Denied,
    FailedOpen,
    FailedClosed,
}

const OUTCOMES: [&str; 5] = ["allowed", "mutated", "denied", "failed_open", "failed_closed"];

pub(crate) struct Observer {
    /// By phase, then outcome.
    requests: [[(Counter, Histogram); OUTCOMES.len()]; 2],
}

impl Observer {
    pub fn new() -> Self {
        describe_counter!("tollgate_requests_total", "Reviews answered, by phase and outcome.");
        describe_histogram!("tollgate_request_duration_seconds", "Time from a review's headers to its answer.");
        describe_counter!("tollgate_refused_requests_total", "Requests that got an HTTP error, by status code.");
        let requests = [Phase::Mutate, Phase::Validate].map(|phase| {
            OUTCOMES.map(|outcome| {
                let labels = [("phase", phase.as_str()), ("outcome", outcome)];
                (counter!("tollgate_requests_total", &labels), histogram!("tollgate_request_duration_seconds", &labels))
            })
        });
        Self { requests }
    }

    pub fn refused(&self, status: StatusCode) {
        counter!("tollgate_refused_requests_total", "code" => status.as_str().to_owned()).increment(1);
        tracing::debug!(code = status.as_u16(), "refused a request");
    }

    pub fn answered(&self, phase: Phase, envelope: &Envelope<'_>, answer: &Answer, elapsed: Duration) {
        let outcome = match answer.is_allowed() {
            false if answer.failed_closed => Outcome::FailedClosed,
            false => Outcome::Denied,
            true if !answer.failed_open.is_empty() => Outcome::FailedOpen,
            true if answer.patch.is_some() => Outcome::Mutated,
            true => Outcome::Allowed,
        };
        let (count, duration) = &self.requests[phase as usize][outcome as usize];
        count.increment(1);
        duration.record(elapsed);

        macro_rules! log {
            ($level:expr) => {
                if tracing::enabled!($level) {
                    let (request, short) = (envelope.attributes(), |text| truncate(text, 253));
                    let name = envelope.display_name();
                    tracing::event!(
                        $level,
                        phase = phase.as_str(),
                        outcome = OUTCOMES[outcome as usize],
                        uid = short(&envelope.request.uid),
                        user = short(envelope.user()),
                        operation = request.operation.as_str(),
                        group = short(request.resource.group),
                        resource = short(request.resource.resource),
                        subresource = short(request.subresource),
                        namespace = short(request.namespace),
                        name = short(&name),
                        policies = policies(answer),
                        micros = elapsed.as_micros() as u64,
                        "review"
                    );
                }
            };
        }
        if matches!(outcome, Outcome::Allowed | Outcome::Mutated) { log!(Level::DEBUG) } else { log!(Level::INFO) }
    }
}

/// The first few policies that denied or failed open.
fn policies(answer: &Answer) -> String {
    let denied = answer.denials.iter().map(|denial| denial.policy.as_str());
    let mut names: Vec<_> = denied.chain(answer.failed_open.iter().map(|failed| failed.policy.as_str())).collect();
    names.dedup();
    names.truncate(10);
    names.join(",")
}
