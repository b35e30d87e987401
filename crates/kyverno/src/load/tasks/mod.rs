//! The policies and rules that act on stored objects, as tasks: the `rules` of a ClusterPolicy, the kinds `in_cel`, and
//! the `cleanup` policies.

mod cleanup;
mod in_cel;
mod rules;

use serde_json::{Value as Json, json};
use tollgate_foreign::resources::Resources;
use tollgate_policy::load::{Draft, TaskDraft};
use tollgate_policy::{Document, Error, FieldError, KindName, Schedule, Task, Work};

pub(super) use self::in_cel::mutates_stored_objects;
pub(super) use self::rules::{generate_of, is_task};
use super::cel_exception::Exception;
use super::global_entries::GlobalEntries;

/// This is a `matchConditions` entry for kube-apiserver. It holds for each write that could give a policy a task, or
/// change one.
pub(crate) const MAY_BE_A_TASK: &str = "request.resource.group.endsWith('kyverno.io') && has(object.spec) \
    && (oldObject == null || !has(oldObject.spec) || dyn(object).spec != dyn(oldObject).spec) \
    && (request.resource.resource.matches('generating|deleting|cleanup') \
    || dyn(object).spec.?evaluation.?mutateExisting.hasValue() \
    || dyn(object).spec.?rules.orValue([]).exists(r, has(r.generate) || r.?mutate.?targets.hasValue()))";

/// This has what all of a document's tasks are made with.
#[derive(Clone, Copy)]
pub(super) struct Maker<'a> {
    pub document: &'a Document,
    /// This is the namespace of a namespaced policy.
    pub home: Option<&'a str>,
    pub exceptions: &'a [Exception<'a>],
    pub global_entries: &'a GlobalEntries,
    pub resources: Resources<'a>,
}

fn each(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

/// Gives the `matchConstraints` of a mutation whose targets have been chosen already.
fn everything() -> Json {
    json!({"resourceRules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*", "*/*"]}]})
}

fn only_at_admission(field: &str, what: &str) -> FieldError {
    FieldError::new(field, format!("tollgate acts on stored objects, and so does not support {what}"))
}

/// Finds a trigger that no watch can follow.
fn unwatchable(field: &str, triggers: &[KindName], operations: &[&str]) -> Option<FieldError> {
    if triggers.iter().any(KindName::is_wildcard) {
        return Some(FieldError::new(field, "tollgate does not support a wildcard here; name each kind"));
    }
    let subresource = triggers.iter().map(|it| &*it.subresource).find(|name| !matches!(*name, "" | "status"));
    let operation = operations.iter().find(|name| matches!(**name, "DELETE" | "CONNECT"));
    let what = subresource
        .map(|name| format!("the subresource {name}"))
        .or(operation.map(|name| format!("the operation {name}")));
    what.map(|what| only_at_admission(field, &format!("{what} as a trigger")))
}

/// Gives the kinds that a draft has in its `reads`.
fn watched(draft: &Draft) -> impl Iterator<Item = KindName> {
    each(&draft.spec["reads"])
        .filter_map(|it| Some(KindName::in_version(it["apiVersion"].as_str()?, it["kind"].as_str()?)))
}

impl Maker<'_> {
    pub fn tasks(self) -> Result<Vec<TaskDraft>, Error> {
        let mut tasks = match (self.document.group(), self.document.kind().trim_start_matches("Namespaced")) {
            ("kyverno.io", "ClusterPolicy" | "Policy") => self.of_rules()?,
            ("kyverno.io", "ClusterCleanupPolicy" | "CleanupPolicy") => vec![self.cleanup()?],
            ("policies.kyverno.io", "GeneratingPolicy") => vec![self.generating()?],
            ("policies.kyverno.io", "DeletingPolicy") => vec![self.deleting()?],
            ("policies.kyverno.io", "MutatingPolicy") => Vec::from_iter(self.mutating()?),
            _ => Vec::new(),
        };
        for TaskDraft { task, draft, mutations } in &mut tasks {
            task.reads.extend(mutations.iter().chain([&*draft]).flat_map(watched));
            for kinds in [&mut task.triggers, &mut task.reads, &mut task.writes] {
                kinds.sort();
                kinds.dedup();
            }
        }
        Ok(tasks)
    }

    fn spec(&self) -> &Json {
        &self.document.json["spec"]
    }

    fn task(&self, rule: &str, work: Work) -> Task {
        Task::new(self.document, self.home, rule, work)
    }

    fn deletion(&self, schedule: &str, propagation: Option<String>) -> Result<Task, Error> {
        if propagation.as_deref().is_some_and(|it| !matches!(it, "Foreground" | "Background" | "Orphan")) {
            return Err(self
                .document
                .error("spec.deletionPropagationPolicy", "must be Foreground, Background or Orphan"));
        }
        let schedule = Schedule::parse(schedule).map_err(|problem| self.document.error("spec.schedule", problem))?;
        Ok(self.task("", Work::Delete { schedule: schedule.into(), propagation }))
    }
}
