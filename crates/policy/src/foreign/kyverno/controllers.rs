//! From a policy on pods, those on the workloads that have pod templates. As in Kyverno, the expressions are rewritten.

use std::convert::Infallible;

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

/// Points what the expressions say of a pod at the template. The namespace is the workload's; to a mutation, so is the name.
pub(super) fn retarget(draft: &mut Draft, template: &str, phase: Phase) {
    for (field, expression) in draft.expressions() {
        // The paths of a patch cannot be rewritten, so it is left to tell a workload from a pod itself.
        if phase == Phase::Mutate && (field.contains("jsonPatch") || field.starts_with("spec.variables")) {
            continue;
        }
        let Ok(rewritten) = rewrite::<Infallible>(expression, |rest| {
            let roots = ["object.", "oldObject.", "Object.", "request.object.", "request.oldObject."];
            let Some((root, after)) = roots.iter().find_map(|root| Some((root, rest.strip_prefix(root)?))) else {
                return Ok(None);
            };
            let is_in_template = match after.strip_prefix("metadata") {
                Some(inner) if phase == Phase::Mutate && *root != "Object." => {
                    inner.starts_with(".labels") || inner.starts_with(".annotations")
                }
                Some(inner) => !inner.starts_with(".namespace"),
                None => after.starts_with("spec"),
            };
            Ok(is_in_template.then(|| (format!("{root}{template}."), after)))
        });
        *expression = if field.contains("applyConfiguration") { nest(&rewritten, template) } else { rewritten };
    }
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
