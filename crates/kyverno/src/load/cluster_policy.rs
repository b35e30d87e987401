//! `ClusterPolicy` and `Policy`. Each rule becomes a part, and so does each that is generated for pod controllers.

use std::collections::HashSet;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tollgate_foreign::cel::not;
use tollgate_foreign::resources::{Resources, read};
use tollgate_policy::load::{Draft, part_name};

use tollgate_policy::{Document, Error, NamedExpression, Phase, decode};
use twox_hash::XxHash3_64;

use super::actions::{Action, Override, enforced};
use super::controllers::{FAMILIES, retarget};
use super::filters::{Filters, roles_of_requester};
use super::global_entries::GlobalEntries;
use super::tasks::{generate_of, is_task};
use super::{autogen, confine, holds, home, ignores_failures, operations, parts, refused, schedule};
use crate::outside::api;
use crate::rule::{self, Field};

/// Kyverno cuts the name of a rule that it generates to this length.
const MAX_GENERATED_NAME: usize = 63;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ClusterPolicySpec {
    rules: Vec<Rule>,
    validation_failure_action: Action,
    validation_failure_action_overrides: Vec<Override>,
    failure_policy: Option<String>,
    admission: Option<bool>,
    apply_rules: ApplyRules,
    emit_warning: bool,
    webhook_timeout_seconds: Option<u32>,
    webhook_configuration: Webhook,
    background: Option<bool>,
    #[serde(rename = "schemaValidation")]
    _schema_validation: IgnoredAny,
    #[serde(rename = "useServerSideApply")]
    _applies: IgnoredAny,
    /// These two are read with the rules that are tasks, as `useServerSideApply` is.
    #[serde(rename = "generateExisting", alias = "generateExistingOnPolicyUpdate")]
    _generates: IgnoredAny,
    #[serde(rename = "mutateExistingOnPolicyUpdate")]
    _mutates: IgnoredAny,
}

#[derive(Default, PartialEq, Deserialize)]
enum ApplyRules {
    #[default]
    All,
    One,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Webhook {
    failure_policy: Option<String>,
    timeout_seconds: Option<u32>,
    match_conditions: Vec<NamedExpression>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    name: String,
    r#match: Filters,
    #[serde(default)]
    exclude: Filters,
    #[serde(default)]
    cel_preconditions: Vec<Json>,
    #[serde(default)]
    validate: Validate,
    #[serde(default, rename = "generate")]
    _generate: IgnoredAny,
    /// The rule's step has these three.
    #[serde(default, rename = "context")]
    _context: IgnoredAny,
    #[serde(default, rename = "preconditions")]
    _preconditions: IgnoredAny,
    #[serde(default, rename = "mutate")]
    _mutate: IgnoredAny,
    /// The step has these two as well, and of each verification the action is also read here.
    #[serde(default)]
    verify_images: Vec<Verification>,
    #[serde(default, rename = "imageExtractors")]
    _extractors: IgnoredAny,
    #[serde(default, rename = "skipBackgroundRequests")]
    _skips: IgnoredAny,
    #[serde(default, rename = "reportProperties")]
    _properties: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Verification {
    failure_action: Option<Action>,
}

/// The rule's step has the other fields, and refuses those that it does not know.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Validate {
    cel: Code,
    message: Option<String>,
    failure_action: Option<Action>,
    failure_action_overrides: Vec<Override>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Code {
    expressions: Vec<serde_json::Map<String, Json>>,
    variables: Json,
    audit_annotations: Json,
    param_kind: Json,
    param_ref: Json,
    #[serde(rename = "generate")]
    _generate: IgnoredAny,
}

fn check(document: &Document) -> Result<(), Error> {
    let rules = document.json["spec"]["rules"].as_array().map_or(&[][..], Vec::as_slice);
    let mut names = HashSet::new();
    for (i, rule) in rules.iter().enumerate() {
        let field = |name: &str| format!("spec.rules[{i}]{name}");
        if !names.insert(rule["name"].as_str()) {
            return Err(document.error(&field(".name"), "is used twice"));
        }
        if let Some(name) = ["match", "exclude"].into_iter().find(|name| rule[name].to_string().contains("{{")) {
            return Err(document.error(&field(&format!(".{name}")), "cannot have variables"));
        }
        if is_task(rule) {
            continue;
        }
        check_labels(&rule["validate"]).map_err(|problem| document.error(&field(".validate"), problem))?;
        let step = step(rule, home(document)?);
        rule::check(&Field { json: &step, name: field("") }).map_err(|refusal| refused(document, refusal))?;
        if ["validate", "mutate", "verifyImages"].iter().filter(|it| !step[it].is_null()).count()
            + usize::from(!rule["validate"]["cel"].is_null())
            != 1
        {
            return Err(document.error(&field(""), "must have exactly one validation or mutation, or verifyImages"));
        }
    }
    Ok(())
}

/// A pattern passes over a label or an annotation that is no string, so Kyverno refuses one in the places that it checks.
fn check_labels(validate: &Json) -> Result<(), String> {
    let alternatives = validate["anyPattern"].as_array().into_iter().flatten();
    let patterns = [&validate["pattern"], &validate["foreach"][0]["pattern"]].into_iter().chain(alternatives);
    let maps = patterns.flat_map(|it| [&it["metadata"], &it["spec"]["template"]["metadata"]]);
    let mut entries = maps.flat_map(|it| [&it["labels"], &it["annotations"]]).filter_map(Json::as_object).flatten();
    match entries.find(|(_, value)| !value.is_string()) {
        Some((key, _)) => {
            Err(format!("the pattern for the label or annotation {key:?} must be a string; put it in quotes"))
        }
        None => Ok(()),
    }
}

/// Gives the fields of a rule that are in patterns and JMESPath. `home` is the namespace of a namespaced policy.
fn step(rule: &Json, home: Option<&str>) -> Json {
    let mut step = json!({"namespace": home});
    ["name", "context", "preconditions", "validate", "mutate"]
        .into_iter()
        .for_each(|field| step[field] = rule[field].clone());
    // Kyverno reads the extractors only for signatures.
    if rule["verifyImages"].as_array().is_some_and(|all| !all.is_empty()) {
        ["verifyImages", "imageExtractors"].into_iter().for_each(|field| step[field] = rule[field].clone());
    }
    if let Json::Object(validate) = &mut step["validate"] {
        validate.retain(|name, _| !matches!(&**name, "cel" | "failureAction" | "failureActionOverrides"));
        // Kyverno does not read `allowExistingViolations` for CEL.
        if validate
            .iter()
            .all(|(name, value)| value.is_null() || matches!(&**name, "message" | "allowExistingViolations"))
        {
            validate.clear();
        }
    }
    step.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !it.is_null() && *it != json!({})));
    step
}

/// Gives a rule's part without its `kyverno` step, its requests and its actions.
fn draft(document: &Document, written: &ClusterPolicySpec, rule: &Rule) -> Result<Draft, Error> {
    let (code, webhook) = (&rule.validate.cel, &written.webhook_configuration);
    let validations = code.expressions.iter().cloned().map(|mut validation| {
        rule.validate.message.iter().for_each(|message| _ = validation.entry("message").or_insert(json!(message)));
        validation
    });
    let spec = json!({
        "dialect": "KyvernoClusterPolicy", "validations": validations.collect::<Vec<_>>(), "variables": code.variables,
        "auditAnnotations": code.audit_annotations, "paramKind": code.param_kind, "paramRef": code.param_ref,
        "matchConditions": rule.cel_preconditions, "failurePolicy": webhook.failure_policy.as_ref().or(written.failure_policy.as_ref()),
        "timeout": webhook.timeout_seconds.or(written.webhook_timeout_seconds).map(|seconds| format!("{seconds}s")),
    });
    let mut draft = Draft::new(document, spec)?;
    draft.name = rule_name(document.name(), &rule.name);
    // Kyverno lets a selector find nothing unless it is told otherwise.
    if code.param_ref["selector"].is_object() && code.param_ref["parameterNotFoundAction"].is_null() {
        draft.spec["paramRef"]["parameterNotFoundAction"] = json!("Allow");
    }
    schedule(&mut draft, written.admission, written.background);
    home(document)?.into_iter().for_each(|namespace| confine(&mut draft, namespace));
    Ok(draft)
}

/// Kyverno decides this for all rules together. Some filter must name a pod or a controller by its kind alone.
fn generates_for_controllers(rules: &[Rule]) -> bool {
    let filters = || rules.iter().flat_map(|rule| [&rule.r#match, &rule.exclude]);
    let is_controller = |kind| FAMILIES.iter().flat_map(|(.., kinds)| *kinds).any(|(_, own)| *own == kind);
    filters().all(Filters::suits_controllers)
        && filters().flat_map(Filters::kinds).any(|kind| kind == "Pod" || is_controller(kind))
}

/// A variant is a rule as it is written, or one that is generated from it.
struct Variant {
    draft: Draft,
    step: Json,
    wanted: Filters,
    excluded: Filters,
    is_generated: bool,
}

impl Variant {
    /// Gives the variants for those of the pod controllers that `is_chosen`.
    fn for_controllers(&self, is_chosen: impl Fn(&str) -> bool) -> impl Iterator<Item = Self> {
        let is_on_pods = self.wanted.names_pods() && (self.excluded.names_pods() || self.excluded.kinds().count() == 0);
        FAMILIES.into_iter().filter(move |_| is_on_pods).filter_map(move |(suffix, template, kinds)| {
            let kinds = Vec::from_iter(
                kinds.iter().filter(|(_, kind)| is_chosen(kind)).map(|(group, kind)| format!("{group}/*/{kind}")),
            );
            kinds.first()?;
            let (mut draft, mut step) = (self.draft.clone(), self.step.clone());
            draft.name = format!("{}.{suffix}", draft.name);
            retarget(&mut draft, template, Phase::Validate);
            autogen::retarget(&mut step, template);
            let prefix = if suffix == "cronjobs" { "autogen-cronjob-" } else { "autogen-" };
            step["name"] =
                String::from_iter(prefix.chars().chain(step["name"].as_str()?.chars()).take(MAX_GENERATED_NAME)).into();
            let (wanted, excluded) =
                (self.wanted.only_on_pods().with_pods_as(&kinds), self.excluded.with_pods_as(&kinds));
            Some(Self { draft, step, wanted, excluded, is_generated: true })
        })
    }

    /// Gives the draft its step, with what that reads, and its requests. An error has the rule's field.
    fn finish(
        self,
        written: &ClusterPolicySpec,
        global_entries: &GlobalEntries,
        resources: Resources<'_>,
    ) -> Result<Draft, (&'static str, String)> {
        let Self { mut draft, step, wanted, excluded, is_generated } = self;
        add_step(&mut draft, step, global_entries, resources).map_err(|problem| ("context", problem))?;
        wanted
            .apply(&excluded, operations::usual(&mut draft), &mut draft, resources)
            .map_err(|problem| ("match", problem.into()))?;
        for NamedExpression { name, expression } in &written.webhook_configuration.match_conditions {
            // Unlike a precondition, it follows the `failurePolicy`. It is not rewritten for controllers, so there one
            // that reads a pod's fields would err on every workload.
            let expression =
                if ignores_failures(&draft) || is_generated { holds(expression) } else { expression.clone() };
            draft.push("matchConditions", json!({"name": name, "expression": expression}));
        }
        Ok(draft)
    }
}

/// Gives a draft its step, and the kinds that the step reads.
pub(super) fn add_step(
    draft: &mut Draft,
    mut step: Json,
    global_entries: &GlobalEntries,
    resources: Resources<'_>,
) -> Result<(), String> {
    let text = step.to_string();
    for field in ["roles", "clusterRoles"].into_iter().filter(|field| text.contains(&format!("request.{field}"))) {
        step["request"][field] = roles_of_requester(draft, field).into();
    }
    let (mut entries, mut globals) = (Vec::new(), serde_json::Map::new());
    context_entries(&step, &mut entries);
    for entry in entries {
        let (call, global) = (&entry["apiCall"], entry["globalReference"]["name"].as_str());
        let path = call["urlPath"].as_str().filter(|_| call["method"] != "POST");
        let mut reads = Vec::from_iter(path.and_then(|path| api::watch_for(path, resources)));
        reads.extend((!entry["configMap"].is_null()).then(|| read("v1", "ConfigMap")));
        if let Some(name) = global {
            let name = name.split('.').next().filter(|it| !it.contains("{{"));
            let (specs, watched) = global_entries.select(name, resources)?;
            globals.extend(specs);
            reads.extend(watched);
        }
        reads.into_iter().for_each(|it| draft.push("reads", it));
    }
    if !globals.is_empty() {
        step["globalContext"] = globals.into();
    }
    draft.spec["kyverno"] = step;
    Ok(())
}

/// Lists the entries of a rule's `context`, and those of each `foreach` in it.
pub(super) fn context_entries<'j>(part: &'j Json, found: &mut Vec<&'j Json>) {
    let each = |field: &str| part[field].as_array().into_iter().flatten();
    found.extend(each("context"));
    let inner = each("foreach").chain(["validate", "mutate", "generate"].iter().filter_map(|field| part.get(field)));
    inner.for_each(|part| context_entries(part, found));
}

/// Gives the part that pins the images which an enforced part verifies. A part that only audits changes nothing, and so
/// must not ask for the digests either.
fn pinning(draft: &mut Draft) -> Option<Draft> {
    let is_enforced = draft.spec["validationActions"] == json!(["Deny"]);
    let entries = draft.spec["kyverno"].get_mut("verifyImages")?.as_array_mut()?;
    let mut pinning = entries.iter_mut().filter(|entry| entry["mutateDigest"] != false).peekable();
    pinning.peek()?;
    if !is_enforced {
        pinning.for_each(|entry| (entry["mutateDigest"], entry["verifyDigest"]) = (false.into(), false.into()));
        return None;
    }
    let mut pin = draft.clone();
    (pin.name, pin.spec["kyverno"]["mutate"]) = (format!("{}.pin", pin.name), json!({"pinDigests": true}));
    Some(pin)
}

/// Gives the part that denies and the part that audits, as far as each can apply. A mutation has no actions.
fn by_action(draft: Draft, enforced: &str, emits_warning: bool) -> Vec<Draft> {
    if !draft.spec["kyverno"]["mutate"].is_null() {
        return vec![draft];
    }
    let audited = if emits_warning { json!(["Audit", "Warn"]) } else { json!(["Audit"]) };
    let both = [(enforced.to_owned(), json!(["Deny"]), ""), (not(enforced), audited, ".audited")];
    let with_actions = |(condition, actions, suffix): (String, Json, &str)| {
        let mut draft = draft.clone();
        draft.name += if condition == "true" { "" } else { suffix };
        draft.spec["validationActions"] = actions;
        draft.require("failureActionOverrides", condition);
        draft
    };
    both.into_iter().filter(|(condition, ..)| condition != "false").map(with_actions).collect()
}

/// Gives `None` if all rules are tasks.
pub(super) fn translate(
    document: &Document,
    global_entries: &GlobalEntries,
    resources: Resources<'_>,
) -> Result<Option<Draft>, Error> {
    check(document)?;
    let (written, home) = (decode::<ClusterPolicySpec>(document)?.spec, home(document)?);
    if written.rules.is_empty() {
        return Err(document.error("spec.rules", "must have at least one rule"));
    }
    let as_written = document.json["spec"]["rules"].as_array().map_or(&[][..], Vec::as_slice);
    if as_written.iter().all(is_task) {
        return Ok(None);
    }
    let chosen = document.json["metadata"]["annotations"]["pod-policies.kyverno.io/autogen-controllers"].as_str();
    let has_controllers = generates_for_controllers(&written.rules)
        && !as_written.iter().any(|it| autogen::has_json_patch(&it["mutate"]) || !generate_of(it).is_null());
    let is_chosen = |kind: &str| {
        has_controllers && chosen.is_none_or(|names| names == "all" || names.split(',').any(|name| name.trim() == kind))
    };
    // Old releases of Kyverno stored the rules that they generated, and later ones generate them anew.
    let is_stored = |rule: &Rule| {
        rule.name.strip_prefix("autogen-").is_some_and(|_| has_controllers && chosen != Some("none"))
            && written.rules.iter().any(|other| !other.name.starts_with("autogen-") && other.r#match.names_pods())
    };
    let (mut own, mut generated) = (Vec::new(), Vec::new());
    for (i, rule) in written.rules.iter().enumerate().filter(|(i, rule)| !is_stored(rule) && !is_task(&as_written[*i]))
    {
        let Validate { failure_action, failure_action_overrides: overrides, .. } = &rule.validate;
        let of_images = rule.verify_images.first().and_then(|it| it.failure_action);
        let action = failure_action.or(of_images).unwrap_or(written.validation_failure_action);
        let overrides = if overrides.is_empty() { &written.validation_failure_action_overrides } else { overrides };
        let enforced = if written.admission == Some(false) { "false".into() } else { enforced(action, overrides) };
        let mut step = step(&as_written[i], home);
        // Kyverno excuses no update under `Audit`, and asks about the stored object without a user.
        if let Some(validate) =
            step.get_mut("validate").filter(|_| action == Action::Audit || rule.r#match.needs_user())
        {
            validate["allowExistingViolations"] = false.into();
        }
        let (wanted, excluded) = (rule.r#match.clone(), rule.exclude.clone());
        let variant = Variant { draft: draft(document, &written, rule)?, step, wanted, excluded, is_generated: false };
        for variant in Vec::from_iter(variant.for_controllers(is_chosen)).into_iter().chain([variant]) {
            let (name, list) = (
                variant.step["name"].as_str().unwrap_or_default().to_owned(),
                if variant.is_generated { &mut generated } else { &mut own },
            );
            let draft = variant
                .finish(&written, global_entries, resources)
                .map_err(|(field, problem)| document.error(&format!("spec.rules[{i}].{field}"), problem))?;
            list.extend(
                by_action(draft, &enforced, written.emit_warning).into_iter().map(|draft| (draft, name.clone())),
            );
        }
    }
    let mut whole = Draft::new(document, json!({}))?;
    home.into_iter().for_each(|namespace| confine(&mut whole, namespace));
    own.extend(generated);
    let mutates = own.iter().any(|(draft, _)| !draft.spec["kyverno"]["mutate"].is_null());
    let pins = Vec::from_iter(own.iter_mut().filter_map(|(draft, rule)| Some((pinning(draft)?, rule.clone()))));
    // The images that later mutations add must be pinned too. A rule of the author's may not bear running twice.
    let reinvocation = (!mutates && !pins.is_empty()).then_some("IfNeeded");
    own.extend(pins);
    let mut whole = parts::join(whole, own);
    whole.spec["reinvocationPolicy"] = reinvocation.into();
    whole.spec["stopsAtFirstPart"] = (written.apply_rules == ApplyRules::One).then_some(true).into();
    Ok(Some(whole))
}

/// Gives the name of the part that a rule becomes. If the rule's name had to be changed, a hash keeps it unique.
fn rule_name(policy: &str, rule: &str) -> String {
    let name = part_name(policy, rule);
    if name == format!("{policy}.{rule}") {
        name
    } else {
        format!("{name}-{:04x}", XxHash3_64::oneshot(rule.as_bytes()) as u16).replace(".-", ".")
    }
}
