//! Evaluating a [`Task`] for one stored object.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tollgate_policy::{Error, FieldError, Phase, Policy, Task, Work};
use tollgate_value::{Arena, Document, Value, memory};

use super::Engine;
use crate::dialect::Dialects;
use crate::draft::Draft;
use crate::evaluator::{Compiled, Turn, mutate, validate};
use crate::failure::Cause;
use crate::findings::{Report, Verdict};
use crate::review::{AdmissionReview, Effect, InvalidReview, Review};
use crate::state::{Facts, Lookups, Read, Want};

/// This is a task with its policy.
#[derive(Clone)]
pub struct CompiledTask {
    pub task: Arc<Task>,
    pub compiled: Compiled,
}

/// An occasion is what one evaluation of a task is about.
pub struct Occasion<'a> {
    /// This is the task's policy, or one of its members.
    pub compiled: &'a Compiled,
    /// This is an AdmissionReview about the trigger. For a member it also has a `target`, which is a request about that.
    pub review: Vec<u8>,
    /// This stands in for the request's Namespace.
    pub namespace: Option<Arc<Document>>,
    /// This is for each evaluation, apart from reading.
    pub budget: Duration,
}

/// This is what a task has made of a trigger or a target.
pub enum Acted {
    NoMatch,
    /// A filter, an exception or something that the task has looked up keeps the task from it.
    Spared,
    Wants(Vec<Effect>),
    /// The message quotes no Secret.
    Failed(String),
}

impl CompiledTask {
    /// Unlike a policy, a task that does not compile has no last good version: it does nothing.
    pub(super) fn new(dialects: Dialects, policy: Policy, previous: Option<&Self>) -> Option<Self> {
        let is_same = |old: &&Compiled| {
            let members = old.members.iter().map(|it| &it.policy.spec);
            old.policy.spec == policy.spec && members.eq(policy.members.iter().map(|it| &it.spec))
        };
        let (task, previous) = (policy.spec.task.clone()?, previous.map(|it| &it.compiled).filter(is_same));
        Some(Self { task, compiled: dialects.compile(policy, previous).0 })
    }

    /// Gives the text of the task, which no other has.
    pub fn id(&self) -> &str {
        &self.compiled.policy.name
    }

    /// This changes with anything that could change what the task does.
    pub fn revision(&self) -> u64 {
        let members = self.compiled.members.iter();
        members.fold(self.compiled.revision(), |hash, member| hash.rotate_left(7) ^ member.revision())
    }

    /// Gives the first mistake in its code.
    pub fn mistake(&self) -> Option<FieldError> {
        let mut all = [&self.compiled].into_iter().chain(&self.compiled.members);
        let FieldError { field, message } = all.find_map(|it| it.code.steps.as_ref().err())?;
        let field = match self.task.work {
            Work::Generate(_) => field.replace("spec.validations", "spec.generate"),
            Work::Delete { .. } => field.replace("spec.matchConditions", "spec.conditions"),
            Work::Mutate { .. } => field.replace("spec.validations[0]", "spec.targetMatchConstraints"),
        };
        Some(FieldError::new(field, message))
    }

    /// Says why it cannot run in a cluster.
    pub fn obstacle(&self) -> Option<FieldError> {
        self.mistake().or_else(|| self.task.refusal.clone())
    }

    pub fn error(&self, cause: FieldError) -> Error {
        let Task { kind, name, .. } = &*self.task;
        Error::new(self.compiled.policy.origin.locate(&cause.field), format!("{kind} {name:?}: {cause}"))
    }
}

impl Engine {
    /// Gives the error of each task in the files that cannot run.
    pub fn task_errors(&self) -> impl Iterator<Item = Error> {
        let in_files = self.tasks().iter().filter(|it| it.compiled.policy.adopted.is_none());
        in_files.filter_map(|it| Some(it.error(it.obstacle()?)))
    }

    /// With a cluster, no watch answers for a task. `read` gets all that it looks up.
    pub async fn act(&self, occasion: Occasion<'_>, read: impl Fn(Want) -> Read) -> Acted {
        let Occasion { compiled, review, namespace, budget } = occasion;
        let (review, mut lookups) = (AdmissionReview::new(review), Lookups::with_namespace(namespace));
        loop {
            let (acted, wanted) = match self.act_once(compiled, &review, lookups.facts().map(Arc::as_ref), budget) {
                Ok(result) => result,
                Err(error) => return Acted::Failed(error.to_string()),
            };
            if !lookups.fetch(&wanted, |want, _| read(want)).await {
                return acted;
            }
        }
    }

    fn act_once(
        &self,
        compiled: &Compiled,
        text: &AdmissionReview,
        facts: Option<&Facts>,
        budget: Duration,
    ) -> Result<(Acted, Vec<(Want, Duration)>), InvalidReview> {
        let start = Instant::now();
        let deadline = start + budget;
        let _freed_last = memory::Scope::enter(deadline);
        let (parsed, arena, mut scratch) = (text.open()?, Arena::new(), Arena::new());
        let (whole, target) = (parsed.value(), parsed.value().get("target"));
        let own = if target.is_null() { whole } else { Value::record(&arena, [("request", target)]) };
        let mut review = Review::new(own, text.text(), &self.state, facts)?;
        review.enter_background((!target.is_null()).then(|| whole.get("request")));
        memory::begin_turn(deadline, || ());

        let turn =
            Turn { compiled, review: &review, deadline, mutators: &[], cancelled: None, start, late: Cause::Timeout };
        let (mut report, mut draft) = (Report::new(0), Draft::new(&arena, review.object, review.is_tiny()));
        let has_matched = match compiled.policy.spec.acts_in(Phase::Mutate) {
            true => mutate(&turn, &mut scratch, &mut draft, &mut report, None).is_some_and(|it| !it.is_empty()),
            false => validate(&turn, &mut scratch, &mut report) && report.has_judged,
        };
        let (background, wanted) = (review.background.as_ref(), review.take_wanted());
        let is_unsure = !wanted.is_empty() || background.is_some_and(|it| it.has_failed.get());
        let acted = match report.verdict {
            Verdict::Excepted | Verdict::Allow | Verdict::Mutate if is_unsure => {
                Acted::Failed("something that it looks up cannot be read".into())
            }
            Verdict::Excepted => Acted::Spared,

            Verdict::Allow | Verdict::Mutate if has_matched => {
                let effects = background.into_iter().flat_map(|it| it.effects.take());
                Acted::Wants(effects.chain(draft.into_patch().map(Effect::Patch)).collect())
            }
            Verdict::Allow if background.is_some_and(|it| it.is_spared.get()) => Acted::Spared,
            Verdict::Allow | Verdict::Mutate => Acted::NoMatch,
            _ => Acted::Failed(report.denials().next().map_or_else(|| "it failed".into(), |it| it.message.clone())),
        };
        Ok((acted, wanted))
    }
}
