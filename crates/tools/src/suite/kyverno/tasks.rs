//! The results of a `Test` that are about generating, changing or deleting stored objects.

use serde_json::{Value as Json, json};
use tollgate_cluster::Served;
use tollgate_engine::{Acted, CompiledTask, Effect, Engine};
use tollgate_policy::{Document, Error, Targets, Work, built_in};
use tollgate_resources::{selects, with_target};
use tollgate_value::{Arena, diff, json::borrow, secrets};

use super::format::Expected;
use super::{Run, placed, skipped, tidied};
use crate::effects::Trial;
use crate::report::{Row, shown_path};
use crate::suite::{outcome, verbatim};

/// Kyverno compares generated objects without the labels that it adds.
fn without_marks(object: &Json) -> Json {
    let mut labels = object["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    labels.retain(|key, _| !key.starts_with("generate.kyverno.io/"));
    labels.entry("app.kubernetes.io/managed-by").or_insert("kyverno".into());
    let mut object = object.clone();
    json_patch::merge(&mut object, &json!({"metadata": {"labels": null}}));
    json_patch::merge(&mut object, &json!({"metadata": {"labels": labels}}));
    tidied(&object)
}

/// Says how an object differs from the one of its name among `wanted`.
fn differences(object: &Json, wanted: &[Document], is_private: bool) -> Vec<String> {
    let identity = |it: &Json| {
        [&it["kind"], &it["metadata"]["namespace"], &it["metadata"]["name"]]
            .map(|it| it.as_str().unwrap_or_default().to_owned())
    };
    let [kind, _, name] = identity(object);
    match wanted.iter().find(|it| identity(&it.json) == identity(object)) {
        Some(wanted) => {
            let operations = diff::diff_trees(&without_marks(object), &without_marks(&wanted.json));
            operations.iter().map(|it| format!("the {kind} {name} differs at {}", shown_path(it, is_private))).collect()
        }
        None => vec![format!("the {kind} {name} is not among the expected objects")],
    }
}

impl Run<'_> {
    fn expected_objects(&self, field: &str, paths: &[&String]) -> Result<Vec<Document>, Error> {
        Ok(verbatim::read(self.document, field, paths)?.into_iter().map(placed).collect())
    }

    pub(super) async fn judge_task(
        &self,
        engine: &Engine,
        task: &CompiledTask,
        field: &str,
        expected: &Expected,
        resource: &Document,
    ) -> Result<Row, Error> {
        let trial = Trial { engine, namespace: None, budget: self.budget };
        let write = self.request(&task.task.name, expected, resource)?;
        let is_target = self.targets.iter().any(|it| it.json == resource.json);
        let acted = if is_target { Acted::Wants(Vec::new()) } else { trial.act(&task.compiled, write.review()).await };
        let (result, mut found) = match (&task.task.work, acted) {
            (_, Acted::Failed(cause)) => ("error", vec![cause]),
            (Work::Delete { .. }, Acted::Wants(_)) => ("pass", Vec::new()),
            (Work::Delete { .. }, _) => (if expected.result == "skip" { "skip" } else { "fail" }, Vec::new()),
            (Work::Generate(_), Acted::Wants(effects)) => match trial.generated(task, &write, &effects) {
                Ok(objects) => {
                    let paths = Vec::from_iter(expected.generated_resource.iter().chain(&expected.generated_resources));
                    if objects.is_empty() && !paths.is_empty() && expected.result == "pass" {
                        return Ok(skipped("nothing was generated".into()));
                    }
                    let wanted = self.expected_objects(&format!("{field}.generatedResource"), &paths)?;
                    let compared = objects.iter().filter(|_| !paths.is_empty());
                    ("pass", compared.flat_map(|it| differences(&it.object, &wanted, it.is_private)).collect())
                }
                Err(cause) => ("error", vec![cause]),
            },
            (Work::Mutate { targets, .. }, Acted::Wants(_)) if is_target => {
                match self.mutated(trial, task, *targets, expected, resource).await? {
                    Ok(object) => {
                        let paths = Vec::from_iter(&expected.patched_resources);
                        let wanted = self.expected_objects(&format!("{field}.patchedResources"), &paths)?;
                        let is_private = task.compiled.sees_secrets()
                            || secrets::is_in(&object)
                            || self.triggers.iter().any(|it| secrets::is_in(&it.json));
                        let found = if paths.is_empty() || object == resource.json {
                            Vec::new()
                        } else {
                            differences(&object, &wanted, is_private)
                        };
                        (if object == resource.json { "skip" } else { "pass" }, found)
                    }
                    Err(cause) => ("error", vec![cause]),
                }
            }
            (_, Acted::Wants(_)) => ("pass", Vec::new()),
            (_, Acted::NoMatch | Acted::Spared) => ("skip", Vec::new()),
        };
        match (&*expected.result, result) {
            // As of a mutation, `fail` says that an object does not come out as in the file.
            ("fail", "pass" | "error") if !found.is_empty() => found.clear(),
            ("error", "error") => found.clear(),
            ("pass", "skip") if !is_target && !matches!(task.task.work, Work::Delete { .. }) => {}
            (wanted, result) => {
                found.extend((wanted != result).then(|| format!("the result is {result}, not {wanted}")))
            }
        }
        Ok(outcome(String::new(), String::new(), found, []))
    }

    /// Gives a target as the first of the suite's resources that leads to a change of it leaves it.
    async fn mutated(
        &self,
        trial: Trial<'_>,
        task: &CompiledTask,
        targets: Targets,
        expected: &Expected,
        target: &Document,
    ) -> Result<Result<Json, String>, Error> {
        let (api_version, kind, arena) = (target.api_version().into(), target.kind().into(), Arena::new());
        let served = Served {
            plural: built_in::plural(target.kind()),
            api_version,
            kind,
            namespaced: !target.namespace().is_empty(),
        };
        let value = borrow(&arena, &target.json);
        for trigger in if targets == Targets::Trigger { std::slice::from_ref(target) } else { &self.triggers } {
            let review = self.request(&task.task.name, expected, trigger)?.review();
            let request = serde_json::from_slice::<Json>(&review).unwrap_or_default()["request"].take();
            let positions = match trial.act(&task.compiled, review).await {
                Acted::Failed(cause) => return Ok(Err(cause)),
                Acted::Wants(_) if targets != Targets::Named => vec![0],
                Acted::Wants(effects) => {
                    let queries = effects
                        .into_iter()
                        .filter_map(|it| if let Effect::Targets(query) = it { Some(query) } else { None });
                    let own = queries.filter(|it| {
                        it.kind.covers(target.group(), &served.kind, &served.plural) && selects(it, value)
                    });
                    own.map(|query| query.mutation).collect()
                }
                Acted::NoMatch | Acted::Spared => continue,
            };
            for position in positions {
                let review = with_target(&request, &served, value, "").to_string().into();
                match trial.act(&task.compiled.members[position], review).await {
                    Acted::Failed(cause) => return Ok(Err(cause)),
                    Acted::Wants(effects) => {
                        let Some(Effect::Patch(patch)) = effects.last() else { continue };
                        let (mut object, patch) = (
                            target.json.clone(),
                            serde_json::from_slice::<json_patch::Patch>(patch).unwrap_or_default(),
                        );
                        return Ok(json_patch::patch(&mut object, &patch)
                            .map(|()| object)
                            .or(Err("the patch does not apply".into())));
                    }
                    _ => {}
                }
            }
        }
        Ok(Ok(target.json.clone()))
    }
}
