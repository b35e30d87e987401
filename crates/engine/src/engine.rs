//! The snapshot, and how the time of a request is shared between its policies.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tollgate_policy::matching::Index;
use tollgate_policy::plugins::RESOURCE_QUOTA;
use tollgate_policy::{Kind, Other, Phase, Set};
use tollgate_value::{Arena, memory};
use twox_hash::XxHash3_64;

use crate::compile::{Compiled, Problem};
use crate::outcome::{Cause, Outcome, Report};
use crate::review::{InvalidReview, Notes, Review};
use crate::run::Run;
use crate::schema::Place;
use crate::sieve::Sieve;
use crate::state::{Facts, Live, Reader, State};

/// How long each validating policy may run before the others have had a turn, at least.
pub(crate) const FIRST_TURN: Duration = Duration::from_millis(2);
/// What a policy gets before a pause if it is known to be slow, or if others have used up the time. It is enough for
/// most policies, and for a slow one's match conditions.
const GLANCE: Duration = Duration::from_micros(100);
/// A policy that takes longer is known to be slow, until it is seen to take less on a thread of its own.
const SLOW: Duration = Duration::from_millis(1);
/// An arena that grew past this is freed after the review.
const KEPT_ARENA_BYTES: usize = 256 << 10;

pub struct Engine {
    policies: Vec<Compiled>,
    pub(crate) index: Index,
    pub(crate) sieve: Sieve,
    state: State,
    reader: Option<Reader>,
    problems: Vec<Problem>,
    others: Vec<Other>,
    version: String,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub phase: Phase,
    /// An AdmissionReview as JSON.
    pub review: &'a [u8],
    /// Only this pool's policies run, and those with an id in `also`.
    pub pool: &'a str,
    pub also: &'a [u64],
    /// These never run.
    pub skip: &'a [u64],
    /// Run only the mutations with `reinvocationPolicy: IfNeeded`, once.
    pub reinvocation: bool,
    pub deadline: Instant,
    pub cancelled: Option<&'a AtomicBool>,
    /// What was read for an earlier evaluation's [`Outcome::wanted`].
    pub facts: Option<&'a Facts>,
}

pub enum Progress {
    Done(Outcome),
    Paused(Paused),
}

/// An evaluation to be finished by [`Engine::finish`] of the same engine, with the same request.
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
    /// Compiles `set`. Where a policy does not compile, its version in `previous` stays in force if there is one.
    pub fn new(set: Set, previous: Option<&Engine>) -> Self {
        let earlier = previous.into_iter().flat_map(|engine| engine.policies.iter().chain(&engine.state.quotas));
        let earlier: HashMap<_, _> = earlier.map(|c| ((c.policy.kind, c.policy.name.clone()), c)).collect();
        let compile = |policy: tollgate_policy::Policy| {
            let previous = earlier.get(&(policy.kind, policy.name.clone())).copied();
            Compiled::new(policy, previous)
        };
        let (policies, problems): (Vec<Compiled>, Vec<Option<Problem>>) =
            tollgate_value::with_parser_stack(|| set.policies.into_iter().map(compile).unzip());
        let mut state = State::new(set.objects);
        // The last good version of the ResourceQuota plugin keeps the quotas that its rules were made for.
        let keeps_quotas = policies.iter().zip(&problems).any(|(compiled, problem)| {
            problem.as_ref().is_some_and(|it| it.kept_previous)
                && compiled.policy.plugin().is_some_and(|entry| entry.name == RESOURCE_QUOTA)
        });
        let quotas = match previous.filter(|_| keeps_quotas) {
            Some(previous) => previous.state.quotas.iter().map(|quota| quota.policy.clone()).collect(),
            None => set.quotas,
        };
        state.quotas = quotas.into_iter().map(|quota| compile(quota).0).collect();
        let mut hasher = XxHash3_64::new();
        for Compiled { key, policy, .. } in &policies {
            hasher.write(format!("{key}{:?}{:?}{:?}", policy.spec, policy.bindings, policy.exceptions).as_bytes());
        }
        Self {
            index: Index::new(policies.iter().map(|compiled| &compiled.policy.spec.constraints)),
            sieve: Sieve::new(policies.iter().map(|compiled| &compiled.policy)),
            policies,
            state,
            reader: None,
            others: set.others,
            problems: problems.into_iter().flatten().collect(),
            version: format!("{:016x}", hasher.finish()),
        }
    }

    /// Takes its state from a cluster.
    pub fn attach(mut self, live: Arc<Live>) -> Self {
        self.state.live = Some(live);
        self
    }

    pub fn with_reader(self, reader: Reader) -> Self {
        Self { reader: Some(reader), ..self }
    }

    /// Adds an object to the state that came from files, or replaces the one of its name.
    pub fn store(&mut self, object: serde_json::Value) {
        self.state.add(object);
    }

    /// The schema of a kind, from the definitions in files or else built in.
    pub fn schema(&self, api_version: &str, kind: &str) -> Option<Place<'_>> {
        self.state.schemas.place(api_version, kind).or_else(|| Place::built_in(api_version, kind))
    }

    /// Reads what an outcome wants.
    pub fn reader(&self) -> Option<&Reader> {
        self.reader.as_ref()
    }

    /// The policies in force: plugins in their order, and then the others by name.
    pub fn policies(&self) -> &[Compiled] {
        &self.policies
    }

    pub fn has_quotas(&self) -> bool {
        self.quotas().next().is_some()
    }

    /// The ResourceQuotas that their plugin enforces, by name.
    pub fn native_quotas(&self) -> &[Compiled] {
        &self.state.quotas
    }

    /// Of both kinds.
    pub fn quotas(&self) -> impl Iterator<Item = &Compiled> {
        let native = self.native_quotas().iter().filter(|it| !it.policy.spec.constraints.resource_rules.is_empty());
        self.policies.iter().filter(|compiled| compiled.policy.kind == Kind::ClusterQuota).chain(native)
    }

    pub fn others(&self) -> &[Other] {
        &self.others
    }

    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// Equal on two workers of one release if they enforce the same policies.
    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn evaluate(&self, request: &Request<'_>) -> Result<Outcome, InvalidReview> {
        self.finish(request, Paused::default())
    }

    /// Evaluates until `pause_at`, so that a caller can move the rare slow review to another thread.
    pub fn begin(&self, request: &Request<'_>, pause_at: Instant) -> Result<Progress, InvalidReview> {
        self.with_review(request, |run| {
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
                Some([]) => Progress::Done(outcome),
                _ => Progress::Paused(Paused { outcome, pending, untried }),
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
            self.with_review(request, |run| {
                run.on_pause = Cause::Overloaded;
                if request.phase == Phase::Mutate {
                    return outcome = run.mutate(None).unwrap_or_default();
                }
                let untried = if pending.is_some() { untried } else { run.candidates() };
                let (slow, _) = self.first_turns(run, &untried, &mut outcome, Instant::now(), |_, _| false);
                outcome.reports.extend(slow);
                outcome.wanted.extend(run.review.take_wanted());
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
        self.with_review(request, |run| self.complete(run, paused))
    }

    /// Like [`Engine::evaluate`], and gives the reasons for which policies passed the request over.
    pub(crate) fn evaluate_noting(&self, request: &Request<'_>) -> Result<(Outcome, Notes), InvalidReview> {
        self.with_noted_review(request, Some(Notes::new()), |run| {
            (self.complete(run, Paused::default()), run.review.notes.as_ref().map(RefCell::take).unwrap_or_default())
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
        self.policies[report.policy].code.is_slow.store(report.elapsed > SLOW, Ordering::Relaxed);
    }

    fn with_review<T>(&self, request: &Request<'_>, job: impl FnOnce(&mut Run<'_>) -> T) -> Result<T, InvalidReview> {
        self.with_noted_review(request, None, job)
    }

    fn with_noted_review<T>(
        &self,
        request: &Request<'_>,
        notes: Option<Notes>,
        job: impl FnOnce(&mut Run<'_>) -> T,
    ) -> Result<T, InvalidReview> {
        thread_local!(static ARENAS: RefCell<[Arena; 2]> = RefCell::default());
        ARENAS.with_borrow_mut(|arenas| {
            let [document, scratch] = arenas;
            document.reset();
            let _freed_last = memory::Scope::enter(request.deadline);
            let result = Review::parse(document, request.review, &self.state, request.facts).map(|mut review| {
                review.notes = notes.map(RefCell::new);
                job(&mut Run {
                    engine: self,
                    request,
                    review: &review,
                    scratch,
                    deadline: request.deadline,
                    on_pause: Cause::Timeout,
                })
            });
            for arena in arenas.iter_mut().filter(|arena| arena.allocated_bytes() > KEPT_ARENA_BYTES) {
                *arena = Arena::new();
            }
            result
        })
    }
}

fn positions(reports: &[Report]) -> Vec<usize> {
    reports.iter().map(|report| report.policy).collect()
}
