//! The `parts` of an AdmissionPolicy. Each is lowered as a policy of its own, and the whole is summed up from them.

use serde_json::{Value as Json, json};

use super::check;
use crate::matching::{MatchResources, Scope};
use crate::{Binding, Document, Error, FailurePolicy, Parts, Phase, Policy, Step};

/// A policy may have this many parts.
const MAX_PARTS: usize = 1_000;
/// These fields are set for the whole policy, and hold for each part.
pub const SHARED: [&str; 9] = [
    "workloads",
    "readsOnlyIn",
    "dialect",
    "pool",
    "timeout",
    "background",
    "reinvocationPolicy",
    "judgesFinalizerRemoval",
    "matchResources",
];
/// These fields belong to the whole policy alone.
const OF_THE_WHOLE: [&str; 5] = ["parts", "registries", "partOf", "stopsAtFirstPart", "admissionCondition"];

/// Gives `whole` its parts, its rules and its bindings. `lower` makes a policy of one part.
pub(super) fn add(
    document: &Document,
    whole: &mut Policy,
    lower: fn(&Document) -> Result<Policy, Error>,
) -> Result<(), Error> {
    let spec = &document.json["spec"];
    let mut given =
        spec.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()).map(|(name, _)| &**name);
    if let Some(name) =
        given.find(|name| ![&SHARED[..], &OF_THE_WHOLE, &["reads", "failurePolicy"]].concat().contains(name))
    {
        return Err(document.error(&format!("spec.{name}"), "cannot be used with spec.parts; put it in each part"));
    }
    let written = spec["parts"].as_array().map_or(&[][..], Vec::as_slice);
    if written.len() > MAX_PARTS {
        return Err(document.error("spec.parts", format!("must have at most {MAX_PARTS} parts")));
    }
    whole.bindings.clear();
    for (i, written) in written.iter().enumerate() {
        let field = format!("spec.parts[{i}]");
        let part = lower(&as_document(document, whole, &field, written)?).map_err(|error| {
            let error = error.into_field_error();
            document.error(&error.field.replacen("spec", &field, 1), error.message)
        })?;
        if part.spec.acts_in(Phase::Mutate) && part.spec.acts_in(Phase::Validate) {
            return Err(document.error(&field, "must either validate or mutate"));
        }
        whole.bindings.push(binding(&part, written["rule"].as_str().or(written["name"].as_str())));
        whole.parts.push(part);
    }
    check::unique(document, "parts", "name", whole.parts.iter().map(|part| &part.name))?;
    whole.sum_up_parts(spec["stopsAtFirstPart"] == true);
    Ok(())
}

fn as_document(document: &Document, whole: &Policy, field: &str, written: &Json) -> Result<Document, Error> {
    let Json::Object(mut spec) = written.clone() else { return Err(document.error(field, "must be a map")) };
    if let Some(name) = SHARED.iter().chain(&OF_THE_WHOLE).chain(&["plugin"]).find(|name| !written[name].is_null()) {
        return Err(document.error(&format!("{field}.{name}"), "cannot be used in a part"));
    }
    let name = written["name"].as_str().unwrap_or_default();
    check::name(document, &format!("{field}.name"), name)?;
    spec.retain(|name, value| !matches!(&**name, "name" | "rule") && !value.is_null());
    for name in SHARED.into_iter().chain(["failurePolicy"]) {
        spec.entry(name).or_insert_with(|| document.json["spec"][name].clone());
    }
    spec.insert("partOf".into(), whole.family().into());
    let metadata = json!({"name": format!("{}.{name}", whole.name)});
    let json =
        json!({"apiVersion": document.api_version(), "kind": document.kind(), "metadata": metadata, "spec": spec});
    Ok(Document { json, origin: document.origin.under(field) })
}

/// Gives the binding that stands for a part. It covers at least the requests that the part is about.
fn binding(part: &Policy, rule: Option<&str>) -> Binding {
    let (own, mut resources) = (&part.bindings[0], part.spec.constraints.clone());
    let MatchResources { namespace_selector, resource_rules, .. } = &own.resources;
    resources.namespace_selector.match_labels.extend(namespace_selector.match_labels.clone());
    resources.namespace_selector.match_expressions.extend(namespace_selector.match_expressions.clone());
    if !resource_rules.is_empty() && resource_rules.iter().all(|rule| rule.scope == Scope::Namespaced) {
        resources.resource_rules.iter_mut().for_each(|rule| rule.scope = Scope::Namespaced);
    }
    let mutates = part.spec.acts_in(Phase::Mutate);
    Binding {
        name: rule.map(str::to_owned),
        phase: Some(if mutates { Phase::Mutate } else { Phase::Validate }),
        resources,
        // A mutation that fails denies, whatever the actions.
        actions: if mutates { Binding::built_in().actions } else { own.actions.clone() },
        ignores_failures: part.spec.failure_policy == FailurePolicy::Ignore,
        param_ref: None,
    }
}

impl Policy {
    /// Gives a policy the requests, the phases and the kinds of its parts. Call it again after changing them.
    pub fn sum_up_parts(&mut self, stops_at_first: bool) {
        let (specs, mut rules) = (|| self.parts.iter().map(|part| &part.spec), Vec::new());
        for rule in specs().flat_map(|spec| &spec.constraints.resource_rules) {
            rules.extend((!rules.contains(rule)).then(|| rule.clone()));
        }
        let phases =
            [Phase::Mutate, Phase::Validate].into_iter().filter(|phase| specs().any(|spec| spec.acts_in(*phase)));
        let kinds = Vec::from_iter(std::collections::BTreeSet::from_iter(specs().flat_map(|spec| spec.kinds())));
        let fails = specs().any(|spec| spec.failure_policy == FailurePolicy::Fail);
        self.spec.steps = vec![Step::Parts(Parts { phases: phases.collect(), kinds, stops_at_first })];
        self.spec.failure_policy = if fails { FailurePolicy::Fail } else { FailurePolicy::Ignore };
        self.spec.constraints.resource_rules = rules;
    }
}
