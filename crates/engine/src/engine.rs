//! The snapshot, and how the time of a request is shared between its policies.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tollgate_cel::{Arena, Value};
use tollgate_policy::matching::{Index, Operation};
use tollgate_policy::plugins::RESOURCE_QUOTA;
use tollgate_policy::{Dialect, Kind, Other, Phase, Reason, ReinvocationPolicy, Set};
use twox_hash::XxHash3_64;

use crate::compile::{Compiled, Problem};
use crate::evaluation::Turn;
use crate::mutate::{Draft, Rounds, fail, mutate};
use crate::outcome::{Cause, Outcome, Report, Verdict};
use crate::review::{InvalidReview, Notes, Review};
use crate::schema::Place;
use crate::state::{Facts, Live, Reader, State};
use crate::validate::validate;

/// How long each validating policy may run before the others have had a turn.
const FIRST_TURN: Duration = Duration::from_millis(2);
/// What a policy gets before a pause if it is known to be slow, or if others have used up the time. It is enough for
/// most policies, and for a slow one's match conditions.
const GLANCE: Duration = Duration::from_micros(100);
/// A policy that takes longer is known to be slow, until it is seen to take less on a thread of its own.
const SLOW: Duration = Duration::from_micros(500);
/// An arena that grew past this is freed after the review.
const KEPT_ARENA_BYTES: usize = 256 << 10;

pub struct Engine {
    policies: Vec<Compiled>,
    index: Index,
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
}

impl Paused {
    /// The position of the policy that took too long, if that is known.
    pub fn culprit(&self) -> Option<usize> {
        Some(self.pending.as_ref()?.first()?.policy)
    }

    /// Gives up on the policies that are still to run, and lets each one's `failurePolicy` decide. What the others
    /// found stands.
    pub fn shed(self) -> Option<Outcome> {
        let Self { mut outcome, pending } = self;
        outcome.reports.extend(pending?);
        outcome.reports.sort_by_key(|report| report.policy);
        Some(outcome)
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
            tollgate_cel::with_parser_stack(|| set.policies.into_iter().map(compile).unzip());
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
            let pending = match request.phase {
                Phase::Validate => {
                    let limit = |now: Instant, compiled: &Compiled, _| {
                        let glance = now + if now < pause_at + FIRST_TURN { GLANCE } else { GLANCE / 10 };
                        Some(if compiled.code.is_slow.load(Ordering::Relaxed) { glance } else { glance.max(pause_at) })
                    };
                    run.on_pause = Cause::Overloaded;
                    let paused = run.validate(&run.candidates(), &mut outcome, limit);
                    paused.iter().filter(|report| report.elapsed > SLOW).for_each(|report| self.note_time(report));
                    Some(paused)
                }
                Phase::Mutate => run.mutate(Some(pause_at)).map(|done| outcome = done).map(|()| Vec::new()),
            };
            outcome.wanted = run.review.take_wanted();
            match pending.as_deref() {
                Some([]) => Progress::Done(outcome),
                _ => Progress::Paused(Paused { outcome, pending }),
            }
        })
    }

    /// For a chain of mutations that cannot be finished: each step gets a moment, and a slow one fails as overloaded.
    pub fn mutate_briefly(&self, request: &Request<'_>) -> Result<Outcome, InvalidReview> {
        self.with_review(request, |run| {
            run.on_pause = Cause::Overloaded;
            run.mutate(None).unwrap_or_default()
        })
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

    fn complete(&self, run: &mut Run<'_>, Paused { mut outcome, pending }: Paused) -> Outcome {
        let request = run.request;
        if request.phase == Phase::Mutate {
            let outcome = run.mutate(None).unwrap_or(outcome);
            return Outcome { wanted: run.review.take_wanted(), ..outcome };
        }
        let first_new = outcome.reports.len();
        let mut pending = pending.as_deref().map_or_else(|| run.candidates(), positions);
        let share = |now: Instant, left: usize| request.deadline.saturating_duration_since(now) / left as u32;
        let (mut length, mut stopped) = (FIRST_TURN, Vec::new());
        while pending.len() > 1 {
            // The last round shares out all the time that is left.
            let is_last = length > FIRST_TURN && 4 * length > share(Instant::now(), pending.len());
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

/// One parsed review on its way through the policies.
struct Run<'a> {
    engine: &'a Engine,
    request: &'a Request<'a>,
    review: &'a Review<'a>,
    scratch: &'a mut Arena,
    /// When the next policy times out, unless its own timeout is shorter.
    deadline: Instant,
    /// What a policy reports if it is paused and never resumed.
    on_pause: Cause,
}

impl<'a> Run<'a> {
    fn candidates(&self) -> Vec<usize> {
        let Request { phase, pool, also, skip, reinvocation, .. } = *self.request;
        let wanted = |position: &usize| {
            let Compiled { policy, id, .. } = &self.engine.policies[*position];
            policy.spec.acts_in(phase)
                && !policy.bindings.is_empty()
                && (policy.spec.pool == pool || also.contains(id))
                && !skip.contains(id)
                && (!reinvocation || policy.spec.reinvocation_policy == ReinvocationPolicy::IfNeeded)
        };
        self.engine.index.candidates(&self.review.attributes).iter().copied().filter(wanted).collect()
    }

    fn is_plugin(&self, position: usize) -> bool {
        self.engine.policies[position].policy.spec.plugin.is_some()
    }

    /// A policy's turn, and whether running out of time in it is only a pause.
    fn turn(&self, position: usize, start: Instant, pause_at: Option<Instant>) -> (Turn<'a>, bool) {
        let compiled = &self.engine.policies[position];
        let own = compiled.policy.spec.timeout.and_then(|timeout| start.checked_add(timeout));
        let timeout = own.map_or(self.deadline, |own| own.min(self.deadline));
        let deadline = pause_at.map_or(timeout, |pause_at| pause_at.min(timeout));
        // A policy with a very short timeout gets a second try, in case the thread was only descheduled.
        let may_pause = pause_at.is_some_and(|pause_at| pause_at < timeout || pause_at <= start + FIRST_TURN);
        let late = if deadline < timeout { self.on_pause } else { Cause::Timeout };
        (Turn { compiled, review: self.review, cancelled: self.request.cancelled, start, deadline, late }, may_pause)
    }

    /// Returns the reports of the policies that were paused. `pause_at` is given the time, the policy and how many are left.
    fn validate(
        &mut self,
        policies: &[usize],
        outcome: &mut Outcome,
        pause_at: impl Fn(Instant, &Compiled, usize) -> Option<Instant>,
    ) -> Vec<Report> {
        let (mut paused, mut now) = (Vec::new(), Instant::now());
        outcome.reports.reserve(policies.len());
        for (i, &position) in policies.iter().enumerate() {
            // Plugins stop at their first denial.
            let has_denied = |report: &Report| report.policy < position && !report.allows();
            if self.is_plugin(position) && outcome.reports.iter().any(has_denied) {
                continue;
            }
            let (turn, may_pause) =
                self.turn(position, now, pause_at(now, &self.engine.policies[position], policies.len() - i));
            let mut report = Report::new(position);
            if !validate(&turn, self.scratch, &mut report) {
                continue;
            }
            now = Instant::now();
            report.elapsed = now - turn.start;
            if may_pause && report.verdict == Verdict::Timeout {
                paused.push(report)
            } else {
                outcome.reports.push(report)
            }
        }
        paused
    }

    /// `None` if it was paused. Each step depends on the last, so a paused chain starts over.
    fn mutate(&mut self, pause_at: Option<Instant>) -> Option<Outcome> {
        let mut outcome = Outcome::default();
        if self.review.attributes.operation == Operation::Delete || matches!(self.review.object, Value::Null) {
            return Some(outcome);
        }
        let mut draft = Draft::new(self.review.object);
        let mut queue: Vec<_> = self.candidates().into_iter().map(|position| (position, None)).collect();
        // A caller that stands in for all pools takes them in the gateway's order.
        if self.request.pool.is_empty() {
            let pool = |position: usize| &self.engine.policies[position].policy.spec.pool;
            queue.sort_by_key(|(position, _)| (!self.is_plugin(*position)).then(|| pool(*position)));
        }
        let is_mutator = |position: &usize| self.engine.policies[*position].policy.spec.dialect == Dialect::Gatekeeper;
        let mut rounds = Rounds::new(queue.iter().map(|(position, _)| *position).filter(is_mutator).collect());
        let mut next = 0;
        while let Some((position, only)) = queue.get_mut(next).map(|(position, only)| (*position, only.take())) {
            next += 1;
            // As on kube-apiserver, `IfNeeded` policies run once more after all others, if anything changed.
            if only.is_some() && !(outcome.allowed() && draft.is_changed()) {
                break;
            }
            // Plugins run again only for what other policies did.
            let is_foreign_change = |report: &Report| report.verdict > Verdict::Allow && !self.is_plugin(report.policy);
            if only.is_some() && self.is_plugin(position) && !outcome.reports.iter().any(is_foreign_change) {
                continue;
            }
            let now = Instant::now();
            let left = self.request.deadline.saturating_duration_since(now);
            self.deadline = now + if next < queue.len() { left / 2 } else { left };
            let (turn, may_pause) = self.turn(
                position,
                now,
                if self.on_pause == Cause::Overloaded { Some(now + FIRST_TURN) } else { pause_at },
            );
            let mut report = Report::new(position);
            let mut invocations = mutate(&turn, self.scratch, &mut draft, &mut report, only.as_deref());
            match rounds.is_due(position, &mut draft) {
                Ok(false) => {}
                Ok(true) => drop(queue.splice(next..next, rounds.members.iter().map(|member| (*member, None)))),
                Err(cause) => {
                    fail(&turn, None, &mut report, Reason::Invalid, cause.into());
                    invocations.get_or_insert_default();
                }
            }
            let Some(invocations) = invocations else { continue };
            if may_pause && pause_at.is_some() && report.verdict == Verdict::Timeout {
                return None;
            }
            let reinvocable = turn.spec().reinvocation_policy == ReinvocationPolicy::IfNeeded;
            if reinvocable && only.is_none() && !self.request.reinvocation && !invocations.is_empty() {
                outcome.reinvocable = true;
                queue.push((position, Some(invocations)));
            }
            report.elapsed = now.elapsed();
            let ends_the_chain = self.is_plugin(position) && !report.allows();
            match outcome.reports.iter_mut().find(|it| it.policy == position && rounds.members.contains(&position)) {
                Some(earlier) => earlier.absorb(report),
                None => outcome.reports.push(report),
            }
            if ends_the_chain {
                break;
            }
        }
        outcome.patch = draft.into_patch().filter(|_| outcome.allowed());
        Some(outcome)
    }
}
