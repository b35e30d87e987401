//! The snapshot of the policies in force.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hasher;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tollgate_policy::load::adoption::Adopted;
use tollgate_policy::load::{Other, Set};
use tollgate_policy::matching::Index;
use tollgate_policy::{ParamKind, Phase, Policy, mark_of};
use tollgate_value::{Arena, map_on_parser_stacks, memory};
use twox_hash::XxHash3_64;

use super::run::Run;
use super::tasks::CompiledTask;
use crate::dialect::Dialects;
use crate::evaluator::{Compiled, Problem, Wording};
use crate::failure::Cause;
use crate::findings::Outcome;
use crate::label_index::LabelIndex;
use crate::outside::Outside;
use crate::review::{AdmissionReview, InvalidReview, KEPT_ARENA_BYTES, Notes, Review, Sending};
use crate::state::{Fact, Facts, Live, Read, Reader, State, Want};
use tollgate_policy::shapes::Place;

/// This gives the engine in force, and each that follows it. There is none until the policies are known.
pub type Engines = tokio::sync::watch::Receiver<Option<Arc<Engine>>>;

/// An engine is a set of compiled policies with the state that they read. It never changes while it is in use.
pub struct Engine {
    policies: Vec<Compiled>,
    tasks: Vec<CompiledTask>,
    /// These are the policies that change generated objects. It is empty if no policy generates any.
    pub(super) mutators: Vec<Compiled>,
    pub(super) index: Index,
    pub(super) labels: LabelIndex,
    pub(super) state: State,
    reader: Option<Reader>,
    problems: Vec<Problem>,
    others: Vec<Other>,
    adopted: Vec<Arc<Adopted>>,
    version: String,
    pub(super) closed_selection: OnceLock<u64>,
}

/// A request tells the engine which policies to run on a review, and by when.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub phase: Phase,
    pub review: &'a AdmissionReview,
    /// Only this pool's policies run, and those with an id in `also`.
    pub pool: &'a str,
    pub also: &'a [u64],
    /// These never run.
    pub skip: &'a [u64],
    /// Run only the mutations with `reinvocationPolicy: IfNeeded`, once.
    pub reinvocation: bool,
    pub sending: Sending,
    pub deadline: Instant,
    pub cancelled: Option<&'a AtomicBool>,
    /// What was read for an earlier evaluation's [`Outcome::wanted`].
    pub facts: Option<&'a Facts>,
}

impl<'a> Request<'a> {
    /// Makes a request for which no policy runs until `pool` or `also` is set.
    pub fn new(phase: Phase, review: &'a AdmissionReview, deadline: Instant) -> Self {
        Self {
            phase,
            review,
            pool: "",
            also: &[],
            skip: &[],
            reinvocation: false,
            sending: Sending::Once,
            deadline,
            cancelled: None,
            facts: None,
        }
    }
}

impl Engine {
    /// Compiles `set`. Where a policy does not compile, its version in `previous` stays in force if there is one.
    pub fn new(dialects: Dialects, set: Set, previous: Option<&Engine>) -> Self {
        let earlier = previous.into_iter().flat_map(Engine::policies);
        let earlier = HashMap::<_, _>::from_iter(earlier.map(|it| (it.policy.identity(), it)));
        let by_object = HashMap::<_, _>::from_iter(
            earlier
                .values()
                .filter(|it| it.policy.spec.expansions.is_empty())
                .filter_map(|it| Some((&it.policy.adopted.as_ref()?.uid, *it))),
        );
        let compile = |policy: Policy| {
            // An adopted object that does not load at all cannot tell which name its policy had.
            let unnamed = || by_object.get(&policy.adopted.as_ref().filter(|_| policy.bindings.is_empty())?.uid);
            let previous = earlier.get(&policy.identity()).or_else(unnamed).copied();
            dialects.compile(policy, previous)
        };
        let (policies, problems): (Vec<Compiled>, Vec<Option<Problem>>) =
            map_on_parser_stacks(set.policies, compile).into_iter().unzip();
        let earlier_tasks =
            HashMap::<_, _>::from_iter(previous.into_iter().flat_map(Engine::tasks).map(|it| (it.id(), it)));
        let tasks = map_on_parser_stacks(set.tasks, |policy: Policy| {
            let previous = earlier_tasks.get(&*policy.name).copied();
            CompiledTask::new(dialects, policy, previous)
        });
        let mut hasher = XxHash3_64::new();
        policies.iter().for_each(|compiled| hasher.write_u64(compiled.revision()));
        let expands = policies.iter().any(|it| !it.policy.spec.expansions.is_empty());
        let is_mutator = |it: &&Compiled| it.conventions().repeats_mutations && it.policy.spec.acts_in(Phase::Mutate);
        Self {
            mutators: policies.iter().filter(|it| expands && is_mutator(it)).cloned().collect(),
            index: Index::new(policies.iter().map(|compiled| &compiled.policy.spec.constraints)),
            labels: LabelIndex::new(policies.iter().map(|compiled| &compiled.policy)),
            policies,
            tasks: tasks.into_iter().flatten().collect(),
            state: State::new(set.objects),
            reader: None,
            others: set.others,
            adopted: set.adopted,
            problems: problems.into_iter().flatten().collect(),
            version: format!("{:016x}", hasher.finish()),
            closed_selection: OnceLock::new(),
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

    /// Without this, no question to a registry or a service has an answer.
    pub fn with_outside(mut self, outside: Arc<dyn Outside>) -> Self {
        self.state.outside = Some(outside);
        self
    }

    /// Gives the hosts of the registries that the policies spell out.
    pub fn registries(&self) -> BTreeSet<&str> {
        self.policies.iter().chain(self.tasks.iter().map(|it| &it.compiled)).flat_map(Compiled::registries).collect()
    }

    /// Adds an object to the state that came from files, or replaces the one of its name.
    pub fn store(&mut self, object: serde_json::Value) {
        self.state.add(object);
    }

    /// The schema of a kind, from the definitions in files or else built in.
    pub fn schema(&self, api_version: &str, kind: &str) -> Option<Place<'_>> {
        self.state.schemas.place(api_version, kind).or_else(|| Place::built_in(api_version, kind))
    }

    /// Reads one thing that an outcome wants, and gives up after `patience`.
    pub fn read(&self, want: Want, patience: Duration) -> Read {
        match (want, &self.state.outside, &self.reader) {
            (Want::Outside(question), Some(outside), _) => {
                outside.ask(question, patience).map(|answer| answer.map(Fact::Answer)).boxed()
            }
            (Want::Outside(_), None, _) | (_, _, None) => std::future::ready(None).boxed(),
            (want, _, Some(reader)) => tokio::time::timeout(patience, reader(want)).map(|fact| fact.ok()?).boxed(),
        }
    }

    /// Words the denials of an outcome that this engine gave.
    pub fn denials<'a>(&'a self, outcome: &'a Outcome) -> impl Iterator<Item = Wording> + 'a {
        outcome
            .reports
            .iter()
            .flat_map(|report| report.denials().map(|denial| self.policies[report.policy].word(denial)))
    }

    /// Gives the policies in force. Those in kube-apiserver's own chain come first in its order, and then the others by name.
    pub fn policies(&self) -> &[Compiled] {
        &self.policies
    }

    /// Gives the tasks in the order of their ids.
    pub fn tasks(&self) -> &[CompiledTask] {
        &self.tasks
    }

    pub fn has_quotas(&self) -> bool {
        self.quotas().next().is_some()
    }

    /// Gives the ClusterQuotas and UniquenessPolicies, and then the members of other policies that limit anything.
    pub fn quotas(&self) -> impl Iterator<Item = &Compiled> {
        let members = self.policies.iter().flat_map(|compiled| &compiled.members);
        let limiting = members.filter(|member| !member.policy.spec.constraints.resource_rules.is_empty());
        // Two policies may enforce the same member.
        let by_name: BTreeMap<_, _> = limiting.map(|member| (&member.policy.name, member)).collect();
        self.policies.iter().filter(|compiled| compiled.policy.kind.is_tallied()).chain(by_name.into_values())
    }

    pub fn others(&self) -> &[Other] {
        &self.others
    }

    pub fn adopted(&self) -> &[Arc<Adopted>] {
        &self.adopted
    }

    /// Gives the [marks](mark_of) of the cluster's objects that went into the engine, in order.
    pub fn marks(&self) -> Vec<u64> {
        let own = self.policies.iter().filter_map(|it| it.policy.stored.as_ref());
        let own = own.chain(self.others.iter().map(|it| &it.stored)).map(mark_of);
        Vec::from_iter(BTreeSet::from_iter(own.chain(self.adopted.iter().map(|it| it.mark))))
    }

    /// Gives the kinds that policies name and that cannot be watched. One that the cluster does not serve has no cause.
    pub fn unread_kinds(&self) -> BTreeMap<ParamKind, Option<String>> {
        let Some(live) = &self.state.live else { return BTreeMap::new() };
        let mut unread = live.unread.read().clone();
        unread.retain(|kind, cause| cause.is_some() || self.state.check(kind, "").is_err());
        unread
    }

    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// Equal on two workers of one release if they enforce the same policies.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Gives `job` the parsed review. The job also tells whether the request will be evaluated again.
    pub(super) fn with_review<T>(
        &self,
        request: &Request<'_>,
        notes: Option<Notes>,
        job: impl FnOnce(&mut Run<'_>) -> (T, bool),
    ) -> Result<T, InvalidReview> {
        thread_local!(static ARENAS: RefCell<[Arena; 2]> = RefCell::default());
        ARENAS.with_borrow_mut(|arenas| {
            let [drafts, scratch] = arenas;
            let _freed_last = memory::Scope::enter(request.deadline);
            let parsed = request.review.open()?;
            let mut review = Review::new(parsed.value(), request.review.text(), &self.state, request.facts)?;
            (review.notes, review.sending) = (notes.map(RefCell::new), request.sending);
            drafts.reset();
            let (deadline, on_pause) = (request.deadline, Cause::Timeout);
            let (result, comes_back) =
                job(&mut Run { engine: self, request, review: &review, drafts, scratch, deadline, on_pause });
            drop(review);
            if comes_back {
                request.review.keep(parsed)
            } else {
                parsed.recycle()
            }
            for arena in arenas.iter_mut().filter(|arena| arena.allocated_bytes() > KEPT_ARENA_BYTES) {
                *arena = Arena::new();
            }
            Ok(result)
        })
    }
}
