//! Making a policy of a [`Task`].

use std::sync::Arc;

use super::{Draft, Loader};
use crate::kinds::Lowered;
use crate::{Error, FailurePolicy, Kind, Policy, Task};

/// This is a task in the making.
pub struct TaskDraft {
    pub task: Task,
    /// The task acts for the triggers that this passes.
    pub draft: Draft,
    /// These become the policy's members.
    pub mutations: Vec<Draft>,
}

impl Loader {
    pub(super) fn lower_task(&self, TaskDraft { task, draft, mutations }: TaskDraft) -> Result<Policy, Error> {
        let task = Arc::new(task);
        let lower = |mut draft: Draft, name: String| {
            draft.name = task.name.clone();
            let document = draft.finish(false);
            let Some(Lowered::Policy(mut policy)) = self.lower(&document).map_err(|error| {
                let message = format!("{} {:?}: {}", task.kind, task.name, error.clone().into_field_error());
                Error { message, ..error }
            })?
            else {
                return Err(document.error("kind", "is no policy"));
            };
            (policy.kind, policy.name) = (Kind::Named("Task"), name);
            let spec = &mut *policy.spec;
            (spec.task, spec.part_of) = (Some(task.clone()), Some(task.name.clone()));
            spec.failure_policy = FailurePolicy::Fail;
            Ok(*policy)
        };
        let members = mutations.into_iter().enumerate().map(|(position, draft)| lower(draft, position.to_string()));
        Ok(Policy { members: members.collect::<Result<_, _>>()?, ..lower(draft, task.to_string())? })
    }
}
