//! From a policy on pods, those on the workloads that have pod templates. As in Kyverno, the expressions are rewritten.

use std::convert::Infallible;

use super::selections;
use crate::Phase;
use crate::foreign::cel::rewrite;
use crate::foreign::draft::Draft;

/// The group and the kind of each.
pub(super) type Controllers = &'static [(&'static str, &'static str)];

/// The suffix of the policy's name, where the template is, and in which kinds.
pub(super) const FAMILIES: [(&str, &str, Controllers); 2] = [
    (
        "controllers",
        "spec.template",
        &[
            ("apps", "DaemonSet"),
            ("apps", "Deployment"),
            ("apps", "ReplicaSet"),
            ("apps", "StatefulSet"),
            ("batch", "Job"),
            ("", "ReplicationController"),
        ],
    ),
    ("cronjobs", "spec.jobTemplate.spec.template", &[("batch", "CronJob")]),
];

/// Points what the expressions say of a pod at the template.
pub(super) fn retarget(draft: &mut Draft, template: &str, phase: Phase) {
    for (field, expression) in draft.expressions() {
        *expression = match phase {
            Phase::Validate => on_template(expression, template),
            // The paths of a patch cannot be rewritten, so it is left to tell a workload from a pod itself.
            Phase::Mutate if field.contains("jsonPatch") || field.starts_with("spec.variables") => continue,
            Phase::Mutate if field.contains("applyConfiguration") => {
                nest(&for_mutation(expression, template), template)
            }
            Phase::Mutate => for_mutation(expression, template),
        };
    }
}

/// From an expression on a pod, one that gives the same for the pods of a workload. Kyverno only replaces the texts
/// `object.spec` and `object.metadata`, which breaks on a pod's name and on every other way to select a field. Those go
/// through `tollgate.pod` here.
pub(super) fn on_template(expression: &str, template: &str) -> String {
    let has_own_variable = expression.replace(char::is_whitespace, "").contains("(object,");
    let Ok(rewritten) = rewrite::<Infallible>(expression, |rest| {
        let Some((root, after)) = selections::object(rest) else { return Ok(None) };
        let first = selections::field(after);
        let second = first.and_then(|(_, after)| selections::field(after));
        let replacement = match (first.map(|(name, _)| name), second.map(|(name, _)| name)) {
            (Some("spec"), Some("template" | "jobTemplate")) | (Some("metadata"), Some("name" | "namespace")) => None,
            (Some("spec"), _) if after.starts_with(".spec") => Some(format!("{root}.{template}")),
            (None, _) if has_own_variable => None,
            (Some("spec" | "metadata") | None, _) => Some(format!("tollgate.pod({root})")),
            (Some(_), _) => None,
        };
        Ok(replacement.map(|replacement| (replacement, after)))
    });
    rewritten
}

/// A mutation may be meant for the workload's own metadata, so only what Kyverno rewrites is rewritten.
fn for_mutation(expression: &str, template: &str) -> String {
    let Ok(rewritten) = rewrite::<Infallible>(expression, |rest| {
        let roots = ["object.", "oldObject.", "Object.", "request.object.", "request.oldObject."];
        let Some((root, after)) = roots.iter().find_map(|root| Some((root, rest.strip_prefix(root)?))) else {
            return Ok(None);
        };
        let is_in_template = match after.strip_prefix("metadata") {
            Some(inner) if *root != "Object." => inner.starts_with(".labels") || inner.starts_with(".annotations"),
            Some(_) => true,
            None => after.starts_with("spec"),
        };
        Ok(is_in_template.then(|| (format!("{root}{template}."), after)))
    });
    rewritten
}

/// Gives the configuration of a pod as that of the template.
fn nest(expression: &str, template: &str) -> String {
    let Ok(renamed) = rewrite::<Infallible>(expression, |rest| {
        Ok(rest
            .strip_prefix("Object")
            .filter(|after| after.trim_start().starts_with('{'))
            .map(|after| (format!("Object.{template}"), after)))
    });
    let steps: Vec<_> = template.split('.').collect();
    (0..steps.len()).rev().fold(format!("({renamed}\n)"), |inner, depth| {
        format!("{}{{{}: {inner}}}", [&["Object"], &steps[..depth]].concat().join("."), steps[depth])
    })
}
