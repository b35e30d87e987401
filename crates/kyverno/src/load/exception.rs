//! The `PolicyException` of the group `kyverno.io`. It becomes a PolicyException of tollgate's own, which is handed to the
//! rules that it names once all policies are known.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tollgate_cel::{Environment, Expect};
use tollgate_foreign::cel::{all, not, quote};
use tollgate_foreign::resources::Resources;
use tollgate_jmespath::Heap;
use tollgate_policy::definitions::API_VERSION;
use tollgate_policy::load::Draft;
use tollgate_policy::{AUDIT_UID, CustomStep, Document, Error, NamedExpression, Policy, Read, Step, decode};
use tollgate_value::{Arena, Limits};

use super::filters::Filters;
use super::{holds, refused};
use crate::rule::{self, Field};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ExceptionSpec {
    exceptions: Vec<Rules>,
    r#match: Filters,
    background: Option<bool>,
    #[serde(default, rename = "conditions")]
    _conditions: IgnoredAny,
    #[serde(default, rename = "podSecurity")]
    _controls: IgnoredAny,
}

/// The name of a namespaced policy is `<namespace>/<name>`. Those of the rules may have wildcards.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rules {
    policy_name: String,
    rule_names: Vec<String>,
}

/// This is the `spec.kyverno` of tollgate's PolicyException.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Translated {
    exceptions: Vec<Rules>,
    /// This is Kyverno's `match` as CEL, which may use the kinds in `reads`.
    matches: String,
    #[serde(default)]
    reads: Vec<Read>,
    #[serde(default)]
    conditions: Json,
    #[serde(default)]
    pod_security: Json,
}

pub(super) fn translate(document: &Document) -> Result<Document, Error> {
    let (written, spec) = (decode::<ExceptionSpec>(document)?.spec, &document.json["spec"]);
    rule::check_exception(&Field { json: spec, name: "spec".into() }).map_err(|refusal| refused(document, refusal))?;
    if written.exceptions.is_empty() {
        return Err(document.error("spec.exceptions", "must name at least one policy"));
    }
    let mut draft = Draft::new(document, json!({}))?;
    let is_no_audit =
        (written.background == Some(false)).then(|| format!("request.?uid.orValue('') != {}", quote(AUDIT_UID)));
    let matches = all(is_no_audit.into_iter().chain([written.r#match.condition(&mut draft, Resources(&[]))]));
    let mut kyverno = json!({"matches": matches, "reads": draft.spec["reads"]});
    ["exceptions", "conditions", "podSecurity"].into_iter().for_each(|field| kyverno[field] = spec[field].clone());
    kyverno.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    let mut policies = Vec::from_iter(written.exceptions.iter().filter_map(|it| it.policy_name.rsplit('/').next()));
    policies.sort_unstable();
    policies.dedup();
    let name = format!("{}.{}", document.namespace(), document.name());
    let metadata = draft.metadata(name.trim_start_matches('.'));
    let json = json!({"apiVersion": API_VERSION, "kind": "PolicyException", "metadata": metadata, "spec": {"policies": policies, "kyverno": kyverno}});
    Ok(Document { json, origin: document.origin.clone() })
}

/// An exception that does not compile would break the policies that it names.
pub(super) fn check(document: &Document, json: &Json) -> Result<(), Error> {
    let Translated { matches, reads, .. } =
        Translated::deserialize(json).map_err(|error| document.error("spec.kyverno", error))?;
    let mut environment = Environment::new(&["object", "oldObject", "request", "namespaceObject"]);
    reads.iter().for_each(|read| environment.add_collection(&read.name));
    environment.compile(&matches, Expect::Bool).map_err(|error| document.error("spec.kyverno.matches", error))?;
    rule::check_exception(&Field { json, name: "spec.kyverno".into() }).map_err(|refusal| refused(document, refusal))
}

/// Adds each of a policy's exceptions to the steps of the rules that it names.
pub(super) fn hand_to_rules(whole: &mut Policy) {
    if whole.units().iter().all(|part| part.exceptions.is_empty()) {
        return;
    }
    let arena = Arena::new();
    let (mut heap, mut is_changed) = (Heap::new(&arena, Limits::default()), false);
    let is_task = whole.spec.task.is_some();
    for part in if is_task { std::slice::from_mut(whole) } else { &mut whole.parts } {
        let Some(mut config) = part.spec.custom(CustomStep::KYVERNO).map(|step| step.config.json()) else { continue };
        let policy =
            config["namespace"].as_str().map_or(String::new(), |namespace| format!("{namespace}/")) + part.family();
        let (rule, mut added) = (config["name"].as_str().unwrap_or_default().to_owned(), Vec::new());
        for (name, json) in part.exceptions.iter().filter_map(|it| Some((&it.name, it.foreign.as_ref()?))) {
            let Ok(Translated { exceptions, matches, reads, conditions, pod_security }) = Translated::deserialize(json)
            else {
                continue;
            };
            let mut patterns = exceptions.iter().filter(|it| it.policy_name == policy).flat_map(|it| &it.rule_names);
            if !patterns.any(|pattern| heap.fits(pattern, &rule) == Ok(true)) {
                continue;
            }
            let new = Vec::from_iter(reads.into_iter().filter(|read| !part.spec.reads.contains(read)));
            part.spec.reads.extend(new);
            // A rule's `celPreconditions` run before its steps, and must not fail on a request that is excepted.
            if conditions.is_null() && part.spec.conditions.iter().any(|it| !it.name.starts_with("tollgate.dev/")) {
                let (name, expression) = (format!("tollgate.dev/exception.{name}"), not(&holds(&matches)));
                part.spec.conditions.push(NamedExpression { name, expression });
            }
            added
                .push(json!({"name": name, "matches": matches, "conditions": conditions, "podSecurity": pod_security}));
        }
        if !added.is_empty()
            && let Some(Step::Custom(step)) = part.spec.steps.first_mut()
        {
            config["exceptions"] = added.into();
            (step.config, is_changed) = (config.into(), true);
        }
    }
    if is_changed && !is_task {
        whole.sum_up_parts(matches!(&whole.spec.steps[..], [Step::Parts(parts)] if parts.stops_at_first));
    }
}
