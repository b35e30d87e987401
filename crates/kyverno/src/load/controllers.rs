//! From a policy on pods, those on the workloads that have pod templates. As in Kyverno, the expressions are rewritten.

use tollgate_cel::syntax::{self, Expr, Visit};
use tollgate_policy::Phase;
use tollgate_policy::load::Draft;

use super::selections;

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
                nest(&for_mutation(expression, template, true), template)
            }
            Phase::Mutate => for_mutation(expression, template, false),
        };
    }
}

/// From an expression on a pod, one that gives the same for the pods of a workload. Kyverno only replaces the texts
/// `object.spec` and `object.metadata`, which breaks on a pod's name and on every other way to select a field. Those go
/// through `tollgate.pod` here.
pub(super) fn on_template(expression: &str, template: &str) -> String {
    syntax::rewrite(expression, |syntax, visit| {
        let span = selections::object(syntax, visit)?;
        let root = &expression[span.clone()];
        let replacement = match selected_fields(visit) {
            [Some("spec"), Some("template" | "jobTemplate")] | [Some("metadata"), Some("name" | "namespace")] => {
                return None;
            }
            [Some("spec"), _] if is_plainly_selected(visit) => format!("{root}.{template}"),
            [Some("spec" | "metadata") | None, _] => format!("tollgate.pod({root})"),
            [Some(_), _] => return None,
        };
        Some((span, replacement))
    })
}

/// Gives the first two fields that are selected from a node.
fn selected_fields<'t>(visit: Visit<'_, 't>) -> [Option<&'t str>; 2] {
    let first = visit.selected_field();
    [first, first.and_then(|(parent, _)| parent.selected_field())].map(|found| found.map(|(_, field)| field))
}

/// Tells whether a field is selected from the node as `.a`, and not as `.?a` or `['a']`.
fn is_plainly_selected(visit: Visit<'_, '_>) -> bool {
    visit.parent().is_some_and(|parent| matches!(parent.node().expr, Expr::Select(_)))
}

/// A mutation may be meant for the workload's own metadata, so only what Kyverno rewrites is rewritten. If the expression
/// `is_configuration`, the `Object{...}` at its root is renamed too.
fn for_mutation(expression: &str, template: &str, is_configuration: bool) -> String {
    syntax::rewrite(expression, |syntax, visit| {
        if let Expr::Struct(value) = &visit.node().expr {
            let path = value.type_name.strip_prefix("Object")?;
            let is_in_template = match path.split('.').nth(1) {
                None => is_configuration && path.is_empty(),
                Some(field) => matches!(field, "spec" | "metadata"),
            };
            return Some((syntax.span(visit.node()).filter(|_| is_in_template)?, format!("Object.{template}{path}")));
        }
        let span = selections::object(syntax, visit).filter(|_| is_plainly_selected(visit))?;
        let is_in_template = match selected_fields(visit) {
            [Some("metadata"), Some("labels" | "annotations")] => visit.parent().is_some_and(is_plainly_selected),
            [first, _] => first == Some("spec"),
        };
        is_in_template.then(|| (span.end..span.end, format!(".{template}")))
    })
}

/// Gives the configuration of a template as that of its workload.
fn nest(configuration: &str, template: &str) -> String {
    let steps: Vec<_> = template.split('.').collect();
    (0..steps.len()).rev().fold(format!("({configuration}\n)"), |inner, depth| {
        format!("{}{{{}: {inner}}}", [&["Object"], &steps[..depth]].concat().join("."), steps[depth])
    })
}
