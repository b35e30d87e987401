//! A constraint: its parameters, and what its violations lead to.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tollgate_cel::syntax;
use tollgate_foreign::cel::IS_NAMESPACE;
use tollgate_foreign::resources::{Resources, read};
use tollgate_policy::load::{Draft, part_name};
use tollgate_policy::{Document, Error, decode, schema};

use super::config::Config;
use super::expansion::Route;
use super::matching::{Match, empty_as_default};
use super::template::Template;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ConstraintSpec {
    r#match: Match,
    #[serde(rename = "parameters")]
    _parameters: IgnoredAny,
    #[serde(deserialize_with = "empty_as_default")]
    enforcement_action: Action,
    scoped_enforcement_actions: Vec<Scoped>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    #[default]
    Deny,
    Warn,
    Dryrun,
    Scoped,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Scoped {
    action: Action,
    enforcement_points: Vec<Point>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Point {
    name: PointName,
}

#[derive(PartialEq, Deserialize)]
enum PointName {
    /// The native policy that Gatekeeper would generate goes when Gatekeeper does.
    #[serde(rename = "validation.gatekeeper.sh", alias = "vap.k8s.io", alias = "*")]
    Admission,
    #[serde(rename = "audit.gatekeeper.sh", alias = "gator.gatekeeper.sh")]
    Elsewhere,
}

/// One that is not enforced at admission is still audited.
fn action(document: &Document, written: &ConstraintSpec) -> Result<&'static str, Error> {
    let scoped = &written.scoped_enforcement_actions;
    let at_admission =
        scoped.iter().filter(|it| it.enforcement_points.iter().any(|point| point.name == PointName::Admission));
    let actions = match written.enforcement_action {
        Action::Scoped if scoped.is_empty() || scoped.iter().any(|it| it.action == Action::Scoped) => {
            return Err(document.error("spec.scopedEnforcementActions", "needs actions, each deny, warn or dryrun"));
        }
        Action::Scoped => at_admission.map(|it| it.action).collect(),
        only => vec![only],
    };
    Ok([(Action::Deny, "Deny"), (Action::Warn, "Warn")]
        .iter()
        .find(|(it, _)| actions.contains(it))
        .map_or("Audit", |it| it.1))
}

/// kube-apiserver gives a Namespace's name as the request's `namespace`, and Gatekeeper removes it. This makes an
/// expression that reads the field find none there.
fn without_own_namespace(expression: &str) -> String {
    // Parsing is slow, and most expressions never look at the request.
    if !expression.contains("request") {
        return expression.to_owned();
    }
    syntax::rewrite(expression, |syntax, visit| {
        let reads_it = visit.free_name() == Some("request") && visit.selected_field()?.1 == "namespace";
        Some((syntax.span(visit.node()).filter(|_| reads_it)?, format!("({IS_NAMESPACE} ? dyn({{}}) : dyn(request))")))
    })
}

/// Gives the constraint's policy for the objects in requests, and one for each route to objects that it matches.
pub(super) fn translate(
    document: &Document,
    template: &Template<'_>,
    routes: &[Route<'_>],
    config: &Config,
    resources: Resources<'_>,
) -> Result<Vec<Draft>, Error> {
    let written = decode::<Option<ConstraintSpec>>(document)?.spec.unwrap_or_default();
    let draft = |route| draft(document, &written, template, route, config, resources);
    // A constraint is checked even if it has no policy.
    let original = Some(draft(None)?).filter(|_| written.r#match.takes_originals());
    let takes_writes = template.operations(&Json::Null).names.iter().any(is_write);
    let routes =
        routes.iter().filter(|route| takes_writes && written.r#match.takes_generated(&route.last.expansion.generated));
    original.into_iter().map(Ok).chain(routes.map(|route| draft(Some(route)))).collect()
}

/// Only the object of a creation or an update is expanded.
fn is_write(operation: &&str) -> bool {
    matches!(*operation, "CREATE" | "UPDATE")
}

fn draft(
    document: &Document,
    written: &ConstraintSpec,
    template: &Template<'_>,
    route: Option<&Route<'_>>,
    config: &Config,
    resources: Resources<'_>,
) -> Result<Draft, Error> {
    let mut spec = Some(document.json["spec"].clone()).filter(Json::is_object).unwrap_or(json!({}));
    schema::apply_defaults(&mut spec, &json!({"properties": {"parameters": template.schema}}));
    if let Some(parameters) = spec.get("parameters") {
        schema::check(parameters, template.schema, "spec.parameters", template.is_legacy)
            .map_err(|error| document.error(&error.field, error.message))?;
    }
    let mut draft = Draft::new(document, template.code.clone())?;
    draft.configure(template.document).and_then(|()| draft.configure(document))?;
    draft.origin = template.origin.clone();
    let (mut matching, mut action) = (written.r#match.clone(), action(document, written)?);
    let mut operations = template.operations(&spec["parameters"]);
    if let Some(route) = route {
        draft.name = part_name(&draft.name, &route.last.expansion.name);
        (draft.spec["expansions"], matching.applies_to) = (json!(route.expansions), route.sources());
        operations.names.retain(is_write);
        operations.is_exhaustive = true;
        // An action that is scoped to other enforcement points gives no result to override.
        if action != "Audit" || written.enforcement_action != Action::Scoped {
            action = route.last.action.unwrap_or(action);
        }
    }
    (draft.spec["dialect"], draft.spec["validationActions"]) = (json!("Gatekeeper"), json!([action]));
    if matching.has_kind("", "Namespace") {
        draft.expressions().into_iter().for_each(|(_, expression)| *expression = without_own_namespace(expression));
    }
    let own_conditions = draft.spec["matchConditions"].take();
    matching.exclude(config.excluded("webhook"));
    matching.exclude_from_audits(config.excluded("audit"));
    matching.apply(document, &mut draft, &operations, resources)?;
    own_conditions
        .as_array()
        .into_iter()
        .flatten()
        .for_each(|condition| draft.push("matchConditions", condition.clone()));
    if draft.spec.get("rego").is_some() {
        template.inventory(config)?.iter().for_each(|(api_version, kind)| draft.push("reads", read(api_version, kind)));
        let unsynced: Vec<_> = config.excluded("sync").collect();
        if template.reads_inventory() && !unsynced.is_empty() {
            draft.spec["rego"]["inventoryExcludedNamespaces"] = json!(unsynced);
        }
        draft.spec["parameters"] = spec["parameters"].take();
        return Ok(draft);
    }
    // To CEL, `params` is the whole constraint.
    let parameters = if spec.get("parameters").is_some() { "params.spec.parameters" } else { "dyn(null)" };
    let given = [("anyObject", "object == null ? oldObject : object"), ("params", parameters)];
    let own = draft.spec["variables"].as_array().cloned().unwrap_or_default();
    draft.spec["variables"] =
        given.map(|(name, it)| json!({"name": name, "expression": it})).into_iter().chain(own).collect();
    draft.spec["parameters"] = json!({"kind": document.kind(), "metadata": {"name": document.name()}, "spec": spec});
    Ok(draft)
}
