//! `ClusterPolicy` and `Policy`, whose rules must all use `validate.cel`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tollgate_foreign::cel::{self, IS_NAMESPACE, SUBJECT, all, any, fits_one, not, selects};
use tollgate_foreign::resources::Resources;
use tollgate_policy::load::{Draft, part_name};
use tollgate_policy::selector::Selector;
use tollgate_policy::{Document, Error, NamedExpression, Phase, decode};
use twox_hash::XxHash3_64;

use super::controllers::{FAMILIES, retarget};
use super::exception::Exception;
use super::filters::Filters;
use super::{confine, holds, home, ignores_failures, schedule};

/// Kyverno cuts the name of a rule that it generates to this length.
const MAX_GENERATED_NAME: usize = 63;
const JMESPATH: &str = "rules in JMESPath or patterns; only validate.cel carries over";
const REFUSED: [(&str, &str); 13] = [
    ("generate", "the generation of resources"),
    ("verifyImages", "image signatures"),
    ("validate.manifests", "the signatures of manifests"),
    ("validate.podSecurity", "this form of Pod Security; use the plugin PodSecurity"),
    ("mutate", "the mutations of a ClusterPolicy; write a MutatingPolicy"),
    ("validate.pattern", JMESPATH),
    ("validate.anyPattern", JMESPATH),
    ("validate.deny", JMESPATH),
    ("validate.foreach", JMESPATH),
    ("validate.assert", JMESPATH),
    ("preconditions", JMESPATH),
    ("context", JMESPATH),
    ("imageExtractors", "image signatures"),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ClusterPolicySpec {
    rules: Vec<Rule>,
    validation_failure_action: Action,
    validation_failure_action_overrides: Vec<Override>,
    failure_policy: Option<String>,
    admission: Option<bool>,
    apply_rules: Option<String>,
    emit_warning: bool,
    webhook_timeout_seconds: Option<u32>,
    webhook_configuration: Webhook,
    background: Option<bool>,
    #[serde(rename = "schemaValidation")]
    _schema_validation: IgnoredAny,
    #[serde(rename = "useServerSideApply")]
    _applies: IgnoredAny,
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
    validate: Validate,
    #[serde(default, rename = "skipBackgroundRequests")]
    _skips: IgnoredAny,
    #[serde(default, rename = "reportProperties")]
    _properties: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Validate {
    cel: Code,
    message: Option<String>,
    failure_action: Option<Action>,
    #[serde(default)]
    failure_action_overrides: Vec<Override>,
    /// Kyverno reads it for patterns, `deny`, assertions and Pod Security, and never for `validate.cel`.
    #[serde(default, rename = "allowExistingViolations")]
    _allows: IgnoredAny,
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

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum Action {
    #[default]
    #[serde(alias = "audit")]
    Audit,
    #[serde(alias = "enforce")]
    Enforce,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Override {
    action: Action,
    namespaces: Vec<String>,
    namespace_selector: Option<Selector>,
}

impl Override {
    /// It never applies to an object outside namespaces. If it has both names and a selector, Kyverno enforces only where
    /// both match, and audits where either does.
    fn condition(&self) -> String {
        let namespace = cel::namespace_name(false);
        let by_name = (!self.namespaces.is_empty()).then(|| fits_one(&namespace, &self.namespaces));
        let labelled = format!("({IS_NAMESPACE} ? {SUBJECT} : dyn(namespaceObject))");
        let tests: Vec<_> =
            by_name.into_iter().chain(self.namespace_selector.iter().map(|it| selects(&labelled, it))).collect();
        let matches = if self.action == Action::Enforce && !tests.is_empty() { all(tests) } else { any(tests) };
        all([format!("{namespace} != ''"), matches])
    }
}

fn check(document: &Document) -> Result<(), Error> {
    for (i, rule) in document.json["spec"]["rules"].as_array().into_iter().flatten().enumerate() {
        let is_given = |field: &str| !field.split('.').fold(rule, |it, name| &it[name]).is_null();
        if let Some((field, what)) = REFUSED.iter().find(|(field, _)| is_given(field)) {
            return Err(document.unsupported(&format!("spec.rules[{i}].{field}"), what));
        }
        if let Some(field) = ["match", "exclude"].into_iter().find(|field| rule[field].to_string().contains("{{")) {
            return Err(document.unsupported(&format!("spec.rules[{i}].{field}"), JMESPATH));
        }
    }
    Ok(())
}

/// The condition under which a failure is enforced. The first override that matches decides.
fn enforced(written: &ClusterPolicySpec, validate: &Validate) -> String {
    let usual = validate.failure_action.unwrap_or(written.validation_failure_action) == Action::Enforce;
    let own = &validate.failure_action_overrides;
    let overrides = if own.is_empty() { &written.validation_failure_action_overrides } else { own };
    overrides.iter().rev().fold(usual.to_string(), |otherwise, it| {
        let applies = it.condition();
        if it.action == Action::Enforce { any([applies, otherwise]) } else { all([not(&applies), otherwise]) }
    })
}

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

pub(super) fn translate(
    document: &Document,
    exceptions: &[Exception<'_>],
    resources: Resources<'_>,
) -> Result<Vec<Draft>, Error> {
    check(document)?;
    let written = decode::<ClusterPolicySpec>(document)?.spec;
    if written.rules.is_empty() {
        return Err(document.error("spec.rules", "must have at least one rule"));
    }
    if written.rules.len() > 1 && written.apply_rules.as_deref() == Some("One") {
        return Err(document.unsupported("spec.applyRules", "stopping at the first rule that matches"));
    }
    let chosen = document.json["metadata"]["annotations"]["pod-policies.kyverno.io/autogen-controllers"].as_str();
    let is_chosen =
        |kind: &str| chosen.is_none_or(|names| names == "all" || names.split(',').any(|name| name.trim() == kind));
    let has_controllers = generates_for_controllers(&written.rules);
    let mut drafts = Vec::new();
    for (i, rule) in written.rules.iter().enumerate() {
        let mut own = draft(document, &written, rule)?;
        own.origin = document.origin.under(&format!("spec.rules[{i}]"));
        let mut variants = vec![(own.clone(), "", rule.r#match.clone(), rule.exclude.clone())];
        let is_on_pods = rule.r#match.names_pods() && (rule.exclude.names_pods() || rule.exclude.kinds().count() == 0);
        for (suffix, template, kinds) in FAMILIES.into_iter().filter(|_| has_controllers && is_on_pods) {
            let kinds: Vec<_> = kinds
                .iter()
                .filter(|(_, kind)| is_chosen(kind))
                .map(|(group, kind)| format!("{group}/v1/{kind}"))
                .collect();
            let mut draft = own.clone();
            draft.name = format!("{}.{suffix}", own.name);
            retarget(&mut draft, template, Phase::Validate);
            let prefix = if suffix == "cronjobs" { "autogen-cronjob-" } else { "autogen-" };
            variants.extend((!kinds.is_empty()).then(|| {
                (draft, prefix, rule.r#match.only_on_pods().with_pods_as(&kinds), rule.exclude.with_pods_as(&kinds))
            }));
        }
        let enforced =
            if written.admission == Some(false) { "false".into() } else { enforced(&written, &rule.validate) };
        for (mut draft, prefix, wanted, excluded) in variants {
            wanted
                .apply(&excluded, &mut draft, resources)
                .map_err(|problem| document.error(&format!("spec.rules[{i}].match"), problem))?;
            for NamedExpression { name, expression } in &written.webhook_configuration.match_conditions {
                // Unlike a precondition, it follows the `failurePolicy`. It is not rewritten for controllers, so there one
                // that reads a pod's fields would err on every workload.
                let may_err = ignores_failures(&draft) || !prefix.is_empty();
                let expression = if may_err { holds(expression) } else { expression.clone() };
                draft.push("matchConditions", json!({"name": name, "expression": expression}));
            }
            let length = if prefix.is_empty() { usize::MAX } else { MAX_GENERATED_NAME };
            let name: String = prefix.chars().chain(rule.name.chars()).take(length).collect();
            exceptions.iter().for_each(|it| it.apply_to_rule(document, &name, &mut draft));
            let audited = if written.emit_warning { json!(["Audit", "Warn"]) } else { json!(["Audit"]) };
            for (condition, actions, suffix) in
                [(enforced.clone(), json!(["Deny"]), ""), (not(&enforced), audited, ".audited")]
            {
                let mut draft = draft.clone();
                draft.name += if condition == "true" { "" } else { suffix };
                draft.spec["validationActions"] = actions;
                draft.require("failureActionOverrides", condition.clone());
                drafts.extend((condition != "false").then_some(draft));
            }
        }
    }
    Ok(drafts)
}

/// Gives the name of the policy that a rule becomes. If the rule's name had to be changed, a hash keeps it unique.
pub fn rule_name(policy: &str, rule: &str) -> String {
    let name = part_name(policy, rule);
    if name == format!("{policy}.{rule}") {
        name
    } else {
        format!("{name}-{:04x}", XxHash3_64::oneshot(rule.as_bytes()) as u16).replace(".-", ".")
    }
}
