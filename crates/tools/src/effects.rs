//! What the tasks would do once a manifest is stored, as far as that can be told without looking at the cluster's objects.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Json;
use tollgate_engine::{Acted, CompiledTask, Effect, Engine, Occasion};
use tollgate_manifest::Write;
use tollgate_policy::{Targets, Work, built_in};
use tollgate_resources::{Desired, Owner};
use tollgate_value::{Arena, Document, json, secrets};

use crate::report::Note;

const PATIENCE: Duration = Duration::from_secs(10);

/// This is an object that a task would generate.
pub(crate) struct Generated {
    pub object: Json,
    /// It may have the contents of a Secret.
    pub is_private: bool,
}

/// This runs tasks on requests as they are given.
#[derive(Clone, Copy)]
pub(crate) struct Trial<'a> {
    pub engine: &'a Engine,
    pub namespace: Option<&'a Arc<Document>>,
    pub budget: Duration,
}

impl Generated {
    pub fn subject(&self) -> String {
        let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
        let names = ["namespace", "name"].map(|field| text(&self.object["metadata"][field])).join("/");
        format!("{} {}", text(&self.object["kind"]), names.trim_start_matches('/'))
    }
}

impl Trial<'_> {
    pub async fn act(&self, compiled: &tollgate_engine::Compiled, review: Vec<u8>) -> Acted {
        let occasion = Occasion { compiled, review, namespace: self.namespace.cloned(), budget: self.budget };
        self.engine.act(occasion, |want| self.engine.read(want, PATIENCE)).await
    }

    /// Gives the objects among the effects that a task has had for a write.
    pub fn generated(&self, task: &CompiledTask, write: &Write, effects: &[Effect]) -> Result<Vec<Generated>, String> {
        let (owner, arena) = (Owner::new(&task.task, self.engine), Arena::new());
        let all = effects.iter().filter_map(|effect| Desired::new(effect, &owner, json::borrow(&arena, &write.object)));
        all.map(|desired| {
            let mut desired = desired?;
            let kind = desired.kind();
            if built_in::is_namespaced(&kind.group, &kind.name) == Some(false) {
                desired.leave_namespace();
            }
            if task.task.home().is_some_and(|home| home != desired.names()[0]) {
                return Err("a namespaced policy acts only in its own namespace".into());
            }
            let is_private =
                task.compiled.sees_secrets() || write.has_private_parts() || secrets::is_in(&desired.object);
            Ok(Generated { object: desired.object, is_private })
        })
        .collect()
    }

    /// Adds a note for each thing that a task would do.
    pub async fn follow_up(&self, write: &Write, notes: &mut Vec<Note>) -> Vec<Generated> {
        let mut generated = Vec::new();
        for task in self.engine.tasks().iter().filter(|it| it.task.refusal.is_none()) {
            let mut note = |level, message: String| notes.push(Note::new(level, task.id(), message));
            let effects = match self.act(&task.compiled, write.review()).await {
                Acted::Wants(effects) => effects,
                Acted::Failed(cause) => {
                    note(
                        "warning",
                        if write.has_private_parts() {
                            "it would fail".into()
                        } else {
                            format!("it would fail: {cause}")
                        },
                    );
                    continue;
                }
                Acted::NoMatch | Acted::Spared => continue,
            };
            match &task.task.work {
                Work::Generate(_) => match self.generated(task, write, &effects) {
                    Ok(objects) => generated.extend(objects.into_iter().inspect(|it| note("generate", it.subject()))),
                    Err(cause) => note("warning", format!("it would fail: {cause}")),
                },
                Work::Mutate { targets: Targets::Trigger, .. } => {}
                Work::Mutate { .. } => {
                    note("change", "it would change stored objects; `tollgate plan` lists them".into())
                }
                Work::Delete { schedule, .. } => {
                    note("delete", format!("it would delete this object, by the schedule {schedule:?}"))
                }
            }
            for effect in &effects {
                if let Effect::NoCopies { missing_source: Some(source), .. } = effect {
                    note(
                        "warning",
                        format!("the source {source} is not known; add it to the files, or pass --kubeconfig"),
                    );
                }
            }
        }
        generated
    }
}
