//! The metrics of requests. Every series exists from the start, since `rate` misses the first count of one that does not.

use std::time::Duration;

use hyper::StatusCode;
use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use tollgate_policy::Phase;

use super::{Decision, Outcome, Stage};
use crate::Settings;
use crate::answer::CAUSES;

pub(super) struct Meters {
    objective: Duration,
    phases: [PhaseMeters; 2],
    /// In the order of [`CAUSES`], each closed and then open.
    fallbacks: [[Counter; 2]; CAUSES.len()],
    in_flight: Gauge,
    abandoned: Counter,
}

struct PhaseMeters {
    outcomes: [(Counter, Histogram); Outcome::ALL.len()],
    stages: [Histogram; Stage::ALL.len()],
    /// By the stage that took longest.
    over_objective: [Counter; Stage::ALL.len()],
    cut: Counter,
}

/// A request under way. If it is dropped unfinished, its caller has gone.
pub(crate) struct InFlight<'a> {
    meters: &'a Meters,
    is_finished: bool,
}

impl InFlight<'_> {
    pub fn finish(mut self) {
        self.is_finished = true;
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.meters.in_flight.decrement(1);
        if !self.is_finished {
            self.meters.abandoned.increment(1);
        }
    }
}

impl PhaseMeters {
    fn new(phase: Phase) -> Self {
        describe_counter!("tollgate_requests_total", "Reviews answered, by phase and outcome.");
        describe_histogram!("tollgate_request_duration_seconds", "Time from a review's headers to its answer.");
        describe_histogram!(
            "tollgate_request_stage_duration_seconds",
            "Time in each stage that a review went through."
        );
        describe_counter!(
            "tollgate_requests_over_objective_total",
            "Reviews that took longer than the latency objective, by their longest stage."
        );
        describe_counter!(
            "tollgate_requests_cut_total",
            "Reviews in which the budget stopped a policy, pool or ledger."
        );
        let phase = ("phase", phase.as_str());
        let stages = Stage::ALL.map(|stage| [phase, ("stage", stage.as_str())]);
        Self {
            outcomes: Outcome::ALL.map(|outcome| {
                let labels = [phase, ("outcome", outcome.as_str())];
                (counter!("tollgate_requests_total", &labels), histogram!("tollgate_request_duration_seconds", &labels))
            }),
            stages: stages.map(|labels| histogram!("tollgate_request_stage_duration_seconds", &labels)),
            over_objective: stages.map(|labels| counter!("tollgate_requests_over_objective_total", &labels)),
            cut: counter!("tollgate_requests_cut_total", &[phase]),
        }
    }
}

impl Meters {
    pub fn new(settings: &Settings) -> Self {
        describe_gauge!("tollgate_latency_objective_seconds", "What requests should stay under.");
        gauge!("tollgate_latency_objective_seconds").set(settings.latency_objective);
        describe_gauge!("tollgate_budget_seconds", "The hard deadline of a request.");
        gauge!("tollgate_budget_seconds").set(settings.budget);
        describe_counter!("tollgate_refused_requests_total", "Requests that got an HTTP error, by status code.");
        for code in ["400", "403", "404", "405", "408", "413", "415", "503"] {
            counter!("tollgate_refused_requests_total", "code" => code).increment(0);
        }
        describe_counter!("tollgate_fallbacks_total", "Reviews in which a failurePolicy decided, by cause.");
        describe_gauge!("tollgate_requests_in_flight", "Requests that are being answered.");
        describe_counter!("tollgate_abandoned_requests_total", "Requests whose caller left before the answer.");
        Self {
            objective: settings.latency_objective,
            phases: [Phase::Mutate, Phase::Validate].map(PhaseMeters::new),
            fallbacks: CAUSES.map(|(source, cause)| {
                ["closed", "open"].map(|decision| {
                    let labels = [("source", source.as_str()), ("cause", cause), ("decision", decision)];
                    counter!("tollgate_fallbacks_total", &labels)
                })
            }),
            in_flight: gauge!("tollgate_requests_in_flight"),
            abandoned: counter!("tollgate_abandoned_requests_total"),
        }
    }

    pub fn arrived(&self) -> InFlight<'_> {
        self.in_flight.increment(1);
        InFlight { meters: self, is_finished: false }
    }

    pub fn refused(&self, status: StatusCode) {
        counter!("tollgate_refused_requests_total", "code" => status.as_str().to_owned()).increment(1);
    }

    pub fn answered(&self, Decision { phase, answer, outcome, stages, .. }: &Decision<'_>) {
        let (meters, elapsed) = (&self.phases[*phase as usize], stages.total());
        let (count, duration) = &meters.outcomes[*outcome as usize];
        count.increment(1);
        duration.record(elapsed);
        for stage in Stage::ALL.into_iter().filter(|stage| !stages[*stage].is_zero()) {
            meters.stages[stage as usize].record(stages[stage]);
        }
        if elapsed > self.objective {
            meters.over_objective[stages.longest() as usize].increment(1);
        }
        if answer.was_cut {
            meters.cut.increment(1);
        }
        let mut counted = [[false; 2]; CAUSES.len()];
        for fallback in &answer.fallbacks {
            let (cause, decision) = (fallback.position(), usize::from(fallback.is_open));
            if !std::mem::replace(&mut counted[cause][decision], true) {
                self.fallbacks[cause][decision].increment(1);
            }
        }
    }
}
