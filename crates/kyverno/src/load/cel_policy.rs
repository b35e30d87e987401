//! `ValidatingPolicy`, `ImageValidatingPolicy` and `MutatingPolicy`, and their namespaced forms.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tollgate_foreign::resources::Resources;
use tollgate_policy::load::Draft;
use tollgate_policy::matching::MatchResources;
use tollgate_policy::{Document, Error, Phase, built_in, decode};

use super::cel_exception::{self, Exception};
use super::controllers::{FAMILIES, retarget};
use super::global_entries::GlobalEntries;
use super::tasks::mutates_stored_objects;
use super::{calls, confine, home, image_policy, schedule, selections};

/// The fields that an AdmissionPolicy has alike.
const SHARED: [&str; 8] = [
    "matchConstraints",
    "matchConditions",
    "variables",
    "validations",
    "auditAnnotations",
    "mutations",
    "failurePolicy",
    "reinvocationPolicy",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CelPolicySpec {
    match_constraints: MatchResources,
    validation_actions: Vec<String>,
    evaluation: Evaluation,
    autogen: Autogen,
    webhook_configuration: Webhook,
    #[serde(flatten)]
    others: std::collections::BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Evaluation {
    mode: Option<String>,
    admission: Switch,
    mutate_existing: Switch,
    use_server_side_apply: bool,
    background: Switch,
    #[serde(rename = "skipBackgroundRequests")]
    _skips: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Switch {
    pub enabled: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Autogen {
    pod_controllers: PodControllers,
    #[serde(rename = "validatingAdmissionPolicy", alias = "mutatingAdmissionPolicy")]
    _native: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct PodControllers {
    controllers: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Webhook {
    timeout_seconds: Option<u32>,
}

fn is_for_images(document: &Document) -> bool {
    document.kind().contains("Image")
}

/// Lists the fields that a draft takes over as they are.
fn fields(document: &Document) -> impl Iterator<Item = &'static str> {
    SHARED.into_iter().chain(image_policy::FIELDS.into_iter().filter(|_| is_for_images(document)))
}

fn has_targets(document: &Document) -> bool {
    let targets = &document.json["spec"]["targetMatchConstraints"];
    !targets["resourceRules"][0].is_null() || targets["expression"].as_str().is_some_and(|it| !it.is_empty())
}

fn check(document: &Document, written: &CelPolicySpec, phase: Phase) -> Result<(), Error> {
    let has_task = written.evaluation.mutate_existing.enabled == Some(true);
    let is_idle =
        has_targets(document) || (phase == Phase::Mutate && written.evaluation.admission.enabled == Some(false));
    if is_idle && !has_task {
        return Err(document.error("spec.evaluation.mutateExisting", "must be enabled, or the policy would never act"));
    } else if has_task && phase != Phase::Mutate {
        return Err(document.error("spec.evaluation.mutateExisting", "unknown field"));
    }
    let refusals = [
        (written.evaluation.use_server_side_apply, "evaluation.useServerSideApply", "this way of merging"),
        (
            written.evaluation.mode.as_ref().is_some_and(|mode| mode != "Kubernetes"),
            "evaluation.mode",
            "payloads that are no Kubernetes objects",
        ),
    ];
    if let Some((_, field, what)) = refusals.iter().find(|(applies, ..)| *applies) {
        return Err(document.unsupported(&format!("spec.{field}"), what));
    }
    let of_other_kind = if phase == Phase::Mutate { "validations" } else { "mutations" };
    let is_of_targets = |name: &&String| {
        phase == Phase::Mutate && matches!(&***name, "targetMatchConstraints" | "targetMatchConditions")
    };
    let unknown = written
        .others
        .keys()
        .filter(|name| !is_of_targets(name))
        .find(|name| !fields(document).any(|own| own == *name) || *name == of_other_kind);
    unknown.map_or(Ok(()), |name| Err(document.error(&format!("spec.{name}"), "unknown field")))
}

/// Only a policy on all pods, and on nothing else, gets others for their controllers.
fn is_on_pods(resources: &MatchResources) -> bool {
    let is_plain = resources.object_selector.is_empty() && resources.exclude_resource_rules.is_empty();
    matches!(&resources.resource_rules[..], [rule] if is_plain
        && rule.api_groups == [""] && rule.api_versions == ["v1"] && rule.resources == ["pods"] && rule.resource_names.is_empty())
}

/// Gives no draft for a policy that only mutates stored objects.
pub(super) fn translate(
    document: &Document,
    exceptions: &[Exception<'_>],
    global_entries: &GlobalEntries,
    resources: Resources<'_>,
) -> Result<Vec<Draft>, Error> {
    let (mut written, home) = (decode::<CelPolicySpec>(document)?.spec, home(document)?);
    let phase = if document.kind().contains("Mutating") { Phase::Mutate } else { Phase::Validate };
    check(document, &written, phase)?;
    if mutates_stored_objects(document)
        && (has_targets(document) || written.evaluation.admission.enabled == Some(false))
    {
        return Ok(Vec::new());
    }
    if is_for_images(document) {
        image_policy::check(document)?;
    }
    let mut spec: Json = fields(document).map(|field| (field, document.json["spec"][field].clone())).collect();
    if written.validation_actions.iter().any(|it| it == "Deny") {
        written.validation_actions.retain(|it| it != "Warn");
    }
    let is_only_audited = written.evaluation.admission.enabled == Some(false);
    spec["validationActions"] = if is_only_audited { json!(["Audit"]) } else { json!(written.validation_actions) };
    spec["timeout"] = json!(written.webhook_configuration.timeout_seconds.map(|seconds| format!("{seconds}s")));
    spec["dialect"] = json!("Kyverno");
    let mut own = Draft::new(document, spec)?;
    calls::resolve(document, &mut own, home, global_entries, resources)?;
    home.into_iter().for_each(|namespace| confine(&mut own, namespace));
    schedule(&mut own, written.evaluation.admission.enabled, written.evaluation.background.enabled);
    for (_, expression) in own.expressions() {
        *expression = selections::with_absent_objects_as_empty(expression);
    }
    let mut drafts = vec![(own.clone(), None)];
    for (suffix, template, kinds) in FAMILIES.into_iter().filter(|_| is_on_pods(&written.match_constraints)) {
        let chosen = written.autogen.pod_controllers.controllers.as_ref();
        let all =
            kinds.iter().filter(|(group, _)| !group.is_empty()).map(|(group, kind)| (group, built_in::plural(kind)));
        let operations = &own.spec["matchConstraints"]["resourceRules"][0]["operations"];
        let rule = |(group, resource)| json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": operations, "resources": [resource]});
        let rules: Vec<_> =
            all.filter(|(_, resource)| chosen.is_none_or(|names| names.contains(resource))).map(rule).collect();
        if rules.is_empty() {
            continue;
        }
        let mut draft = own.clone();
        (draft.name, draft.spec["matchConstraints"]["resourceRules"]) =
            (format!("{}.{suffix}", own.name), rules.into());
        retarget(&mut draft, template, phase);
        // A mutation that does not suit a workload must not block it. Its pods are still mutated, or refused.
        if phase == Phase::Mutate {
            draft.spec["failurePolicy"] = json!("Ignore");
        }
        drafts.push((draft, Some(template)));
    }
    let exceptions: Vec<_> = exceptions.iter().filter(|exception| exception.names(document)).collect();
    let finish = |(mut draft, template)| {
        cel_exception::apply(&exceptions, document, phase, template, &mut draft)?;
        calls::resolve(document, &mut draft, home, global_entries, resources)?;
        if is_for_images(document) { image_policy::finish(document, draft, home) } else { Ok((draft, None)) }
    };
    let (drafts, pins): (Vec<_>, Vec<_>) = drafts.into_iter().map(finish).collect::<Result<_, Error>>()?;
    Ok(drafts.into_iter().chain(pins.into_iter().flatten()).collect())
}
