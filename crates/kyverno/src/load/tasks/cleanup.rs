//! `CleanupPolicy` and `ClusterCleanupPolicy`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tollgate_policy::load::TaskDraft;
use tollgate_policy::{Error, decode};

use super::Maker;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct CleanupSpec {
    schedule: String,
    deletion_propagation_policy: Option<String>,
    /// The rest is read as a rule is.
    #[serde(rename = "match")]
    _match: IgnoredAny,
    #[serde(default, rename = "exclude")]
    _exclude: IgnoredAny,
    #[serde(default, rename = "context")]
    _context: IgnoredAny,
    #[serde(default, rename = "conditions")]
    _conditions: IgnoredAny,
}

impl Maker<'_> {
    pub(super) fn cleanup(&self) -> Result<TaskDraft, Error> {
        let (written, spec) = (decode::<CleanupSpec>(self.document)?.spec, self.spec());
        let mut task = self.deletion(&written.schedule, written.deletion_propagation_policy)?;
        let step = json!({"name": task.name, "context": spec["context"], "preconditions": spec["conditions"], "seesTarget": true});
        let mut draft = self.with_step("spec", step, &mut task).map_err(|error| match error.field {
            Some(cause) => {
                self.document.error(&cause.field.replace("spec.preconditions", "spec.conditions"), cause.message)
            }
            None => error,
        })?;
        self.select("spec", spec, &mut draft, &mut task)?;
        Ok(TaskDraft { task, draft, mutations: Vec::new() })
    }
}
