//! Sharing the time of a request between its policies, so that a slow one holds up neither the others nor the thread.

use std::cell::RefCell;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tollgate_policy::Phase;

use super::run::{FIRST_TURN, Run};
use super::{Engine, Request};
use crate::evaluator::Compiled;
use crate::failure::Cause;
use crate::findings::{Outcome, Report};
use crate::review::{InvalidReview, Notes};

/// What a policy gets before a pause if it is known to be slow, or if others have used up the time. It is enough for
/// most policies, and for a slow one's match conditions.
const GLANCE: Duration = Duration::from_micros(100);
/// A policy that takes longer is known to be slow, until it is seen to take less on a thread of its own.
const SLOW: Duration = Duration::from_millis(1);
/// This tells whether an evaluation has ended, or has paused to give up its thread.
pub enum Progress {
    Done(Outcome),
    Paused(Paused),
}

/// This is an evaluation that has paused. Finish it with [`Engine::finish`] of the same engine and the same request.
#[derive(Default)]
pub struct Paused {
    outcome: Outcome,
    /// The policies that are still to run, each with its verdict if it never does; `None` for all.
    pending: Option<Vec<Report>>,
    /// The validating policies after those, which have had no turn yet.
    untried: Vec<usize>,
}

impl Paused {
    /// The position of the policy that took too long, if that is known.
    pub fn culprit(&self) -> Option<usize> {
        Some(self.pending.as_ref()?.first()?.policy)
    }

    /// Whether every policy has had a turn, so that [`Engine::shed`] evaluates nothing.
    pub fn has_tried_all(&self) -> bool {
        self.pending.is_some() && self.untried.is_empty()
    }
}

impl Engine {
    pub fn evaluate(&self, request: &Request<'_>) -> Result<Outcome, InvalidReview> {
        self.finish(request, Paused::default())
    }

    /// Evaluates until `pause_at`, so that a caller can move the rare slow review to another thread.
    pub fn begin(&self, request: &Request<'_>, pause_at: Instant) -> Result<Progress, InvalidReview> {
        self.with_review(request, None, |run| {
            let mut outcome = Outcome::default();
            let (pending, untried) = match request.phase {
                Phase::Validate => {
                    // One pause is a slow policy among quick ones. After a second, more turns would mostly be lost work.
                    let stop = |now, paused| paused > 1 && now >= pause_at;
                    let (paused, untried) = self.first_turns(run, &run.candidates(), &mut outcome, pause_at, stop);
                    (Some(paused), untried)
                }
                Phase::Mutate => {
                    (run.mutate(Some(pause_at)).map(|done| outcome = done).map(|()| Vec::new()), Vec::new())
                }
            };
            outcome.wanted = run.review.take_wanted();
            match pending.as_deref() {
                Some([]) => {
                    let comes_back = !outcome.wanted.is_empty();
                    (Progress::Done(outcome), comes_back)
                }
                _ => (Progress::Paused(Paused { outcome, pending, untried }), true),
            }
        })
    }

    /// Returns the reports of the policies that were paused, and those that were left untried.
    fn first_turns(
        &self,
        run: &mut Run<'_>,
        policies: &[usize],
        outcome: &mut Outcome,
        pause_at: Instant,
        stop: impl Fn(Instant, usize) -> bool,
    ) -> (Vec<Report>, Vec<usize>) {
        let limit = |now: Instant, compiled: &Compiled, _| {
            let glance = now + if now < pause_at + FIRST_TURN { GLANCE } else { GLANCE / 10 };
            Some(if compiled.code.is_slow.load(Ordering::Relaxed) { glance } else { glance.max(pause_at) })
        };
        run.on_pause = Cause::Overloaded;
        let (paused, untried) = run.validate_until(policies, outcome, limit, stop);
        paused.iter().filter(|report| report.elapsed > SLOW).for_each(|report| self.note_time(report));
        (paused, untried.to_vec())
    }

    /// Ends an evaluation that cannot be finished. Each policy that has had no turn, and each step of a chain of
    /// mutations, gets a moment. What they find stands, and the `failurePolicy` of the slow ones decides.
    pub fn shed(&self, request: &Request<'_>, paused: Paused) -> Result<Outcome, InvalidReview> {
        let has_tried_all = paused.has_tried_all();
        let Paused { mut outcome, pending, untried } = paused;
        if !has_tried_all {
            self.with_review(request, None, |run| {
                run.on_pause = Cause::Overloaded;
                if request.phase == Phase::Mutate {
                    outcome = run.mutate(None).unwrap_or_default();
                    return ((), false);
                }
                let untried = if pending.is_some() { untried } else { run.candidates() };
                let (slow, _) = self.first_turns(run, &untried, &mut outcome, Instant::now(), |_, _| false);
                outcome.reports.extend(slow);
                outcome.wanted.extend(run.review.take_wanted());
                ((), !outcome.wanted.is_empty())
            })?;
        }
        if let Some(pending) = pending {
            outcome.reports.extend(pending);
            outcome.reports.sort_by_key(|report| report.policy);
        }
        Ok(outcome)
    }

    /// Validating policies take turns that grow, so that a slow one cannot use up the time of a quicker one. A policy
    /// starts over in each turn.
    pub fn finish(&self, request: &Request<'_>, paused: Paused) -> Result<Outcome, InvalidReview> {
        self.with_review(request, None, |run| {
            let outcome = self.complete(run, paused);
            let comes_back = !outcome.wanted.is_empty();
            (outcome, comes_back)
        })
    }

    /// Like [`Engine::evaluate`], and gives the reasons for which policies passed the request over.
    pub(crate) fn evaluate_noting(&self, request: &Request<'_>) -> Result<(Outcome, Notes), InvalidReview> {
        self.with_review(request, Some(Notes::new()), |run| {
            let outcome = self.complete(run, Paused::default());
            let comes_back = !outcome.wanted.is_empty();
            ((outcome, run.review.notes.as_ref().map(RefCell::take).unwrap_or_default()), comes_back)
        })
    }

    fn complete(&self, run: &mut Run<'_>, Paused { mut outcome, pending, untried }: Paused) -> Outcome {
        let request = run.request;
        if request.phase == Phase::Mutate {
            let outcome = run.mutate(None).unwrap_or(outcome);
            return Outcome { wanted: run.review.take_wanted(), ..outcome };
        }
        let first_new = outcome.reports.len();
        let mut pending = pending.as_deref().map_or_else(|| run.candidates(), positions);
        pending.extend(untried);
        let share = |now: Instant, left: usize| request.deadline.saturating_duration_since(now) / left as u32;
        let first = FIRST_TURN.max(share(Instant::now(), pending.len().max(1)) / 32);
        let (mut length, mut stopped) = (first, Vec::new());
        while pending.len() > 1 {
            // The last round shares out all the time that is left.
            let is_last = length > first && 4 * length > share(Instant::now(), pending.len());
            stopped = run.validate(&pending, &mut outcome, |now, _, left| {
                Some(now + if is_last { share(now, left) } else { length.min(share(now, left + 1)) })
            });
            (pending, length) =
                (if is_last { Vec::new() } else { positions(&std::mem::take(&mut stopped)) }, 4 * length);
        }
        run.validate(&pending, &mut outcome, |_, _, _| None);
        for report in stopped {
            if share(Instant::now(), 1) > report.elapsed {
                run.validate(&[report.policy], &mut outcome, |_, _, _| None);
            } else {
                outcome.reports.push(report);
            }
        }
        outcome.reports[first_new..].iter().for_each(|report| self.note_time(report));
        outcome.reports.sort_by_key(|report| report.policy);
        outcome.wanted.extend(run.review.take_wanted());
        outcome
    }

    fn note_time(&self, report: &Report) {
        self.policies()[report.policy].code.is_slow.store(report.elapsed > SLOW, Ordering::Relaxed);
    }
}

fn positions(reports: &[Report]) -> Vec<usize> {
    reports.iter().map(|report| report.policy).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tollgate_policy::load::Loader;
    use tollgate_policy::{Document, Origin};
    use tollgate_rig::fixtures::{busywork, create, pod, validating};

    use super::*;
    use crate::dialect::Dialects;
    use crate::review::AdmissionReview;

    #[test]
    fn a_review_stays_parsed_while_it_waits_for_a_thread_or_a_lookup_and_no_longer() {
        let engine = |expression: &str| {
            let policy = Document { json: validating("p", expression, json!({})), origin: Origin::new("test") };
            Engine::new(Dialects::default(), Loader::default().load(vec![policy]).unwrap(), None)
        };
        let review = &AdmissionReview::new(create(&pod("web")).to_string());
        let deadline = Instant::now() + Duration::from_secs(60);
        let request = Request { pool: "default", ..Request::new(Phase::Validate, review, deadline) };

        let slow = engine(&busywork(50_000));
        let Progress::Paused(paused) = slow.begin(&request, Instant::now()).unwrap() else { panic!("it ended") };
        let parsed = review.kept_at().unwrap();
        assert_eq!(engine("namespaceObject != null").evaluate(&request).unwrap().wanted.len(), 1);
        assert_eq!(review.kept_at(), Some(parsed));
        assert!(slow.finish(&request, paused).unwrap().allowed());
        assert_eq!(review.kept_at(), None);
    }
}
