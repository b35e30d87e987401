//! `AdmissionPolicy`: a native policy's spec and its binding's, in one object.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::rules::Rules;
use super::{Lowered, check, decode, parts};
use crate::matching::MatchResources;
use crate::schema::anything;
use crate::{
    Action, AuditAnnotation, Binding, CustomStep, DialectName, Document, Error, Expansion, FailurePolicy, Kind,
    Mutation, NamedExpression, ParamKind, ParamRef, Phase, Policy, Provider, Read, Rego, ReinvocationPolicy, Spec,
    Step, Validation, Workloads,
};

/// Validates or mutates requests: a native policy's spec and its binding's, in one object.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct AdmissionPolicySpec {
    /// The requests that the policy is about. It needs a resource rule, unless it narrows a plugin's.
    match_constraints: MatchResources,
    /// Narrows matchConstraints, as a binding does.
    match_resources: MatchResources,
    /// Ways to generate objects from the request's object, and from each other. The conditions and validations then judge each object that the last entry generates.
    expansions: Vec<Expansion>,
    /// CEL conditions that must all hold for the policy to apply.
    match_conditions: Vec<NamedExpression>,
    /// The kind of the object that expressions see as `params`.
    param_kind: Option<ParamKind>,
    /// Which objects of paramKind to use.
    param_ref: Option<ParamRef>,
    /// What expressions see as `params`, and Rego as `input.parameters`, in place of a paramKind.
    #[schemars(schema_with = "anything")]
    parameters: Value,
    /// Kinds whose objects expressions can look up. Workers watch them.
    reads: Vec<Read>,
    /// The one namespace whose objects the policy may read. It then calls no service. It does not limit what the policy matches.
    reads_only_in: Option<String>,
    /// Registries, as `host` or `host:port`, that policies may ask although the operator has not listed them.
    registries: Vec<String>,
    /// Services that Rego's `external_data` and an Assign's `externalData` can ask.
    providers: Vec<Provider>,
    /// Expressions that others can use as `variables.<name>`.
    variables: Vec<NamedExpression>,
    /// What must hold for the request to pass.
    validations: Vec<Validation>,
    /// Rego, each of whose violations is a failed validation.
    rego: Option<Rego>,
    /// A rule of a Kyverno ClusterPolicy, in patterns and JMESPath. It runs before the validations.
    #[schemars(schema_with = "any_object")]
    kyverno: Value,
    /// Parts that run in turn and count as one policy. Each has a name, and its own matchConstraints, validations, actions and so on.
    #[schemars(schema_with = "any_objects")]
    parts: Vec<Value>,
    /// Whether the first part that judges or changes the object is the last to run. False by default.
    stops_at_first_part: bool,
    /// What a failed validation leads to. Deny by default.
    validation_actions: Option<Vec<Action>>,
    /// Values for the audit log.
    audit_annotations: Vec<AuditAnnotation>,
    /// Changes to the object, made in order.
    mutations: Vec<Mutation>,
    /// One of Kubernetes' admission plugins, in place of validations and mutations.
    plugin: Option<PluginSpec>,
    /// Whether the mutations run again after other changes. Never by default.
    reinvocation_policy: ReinvocationPolicy,
    /// What happens when the policy cannot judge. Fail by default.
    failure_policy: FailurePolicy,
    /// The workers that run it. `default` by default.
    pool: Option<String>,
    /// How long it may take for one request, such as `100ms`. The gateway's budget by default.
    timeout: Option<String>,
    /// The engine whose wording and functions it has. Kubernetes by default.
    dialect: DialectName,
    /// The policy that this was converted from. Messages and exceptions use that name.
    part_of: Option<String>,
    /// Whether an update that only removes finalizers is judged, as by a native policy. It passes by default.
    judges_finalizer_removal: bool,
    /// A CEL condition that is asked before params are looked up. The policy passes over a request for which it is false. Audits do not ask it.
    admission_condition: Option<String>,
    /// Whether audits of stored objects run the policy. True by default.
    background: Option<bool>,
    /// What happens to a workload whose pods the policy would refuse. Warn by default.
    workloads: Workloads,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PluginSpec {
    /// As kube-apiserver's --enable-admission-plugins has it, such as `PodSecurity`.
    name: String,
    /// As the plugin's entry in an AdmissionConfiguration has it.
    #[serde(default)]
    #[schemars(schema_with = "any_object")]
    config: Value,
}

fn any_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": any_object(generator)})
}

pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// The plugins' crate checks the name, and gives the policy the plugin's requests and phases.
fn plugin_step(document: &Document, PluginSpec { name, config }: PluginSpec) -> Result<Step, Error> {
    const EXCLUDED: [&str; 12] = [
        "kyverno",
        "parts",
        "expansions",
        "validations",
        "mutations",
        "auditAnnotations",
        "variables",
        "paramKind",
        "reads",
        "rego",
        "parameters",
        "admissionCondition",
    ];
    if let Some(field) = EXCLUDED.into_iter().find(|field| !document.json["spec"][field].is_null()) {
        return Err(document.error(&format!("spec.{field}"), "cannot be used with spec.plugin"));
    }
    Ok(Step::Custom(CustomStep {
        evaluator: CustomStep::PLUGIN,
        config: json!({"name": name, "config": config}).into(),
        field: "spec.plugin.config".into(),
        phases: vec![Phase::Mutate, Phase::Validate],
    }))
}

pub(super) fn lower(document: &Document) -> Result<Lowered, Error> {
    let mut policy = policy(document)?;
    if policy.spec.steps.is_empty() {
        parts::add(document, &mut policy, self::policy)?;
    }
    Ok(Lowered::Policy(policy.into()))
}

/// A policy with parts has no steps yet.
fn policy(document: &Document) -> Result<Policy, Error> {
    let object = decode::<AdmissionPolicySpec>(document)?;
    let written = object.spec;
    if written.param_ref.is_some() && written.param_kind.is_none() {
        return Err(document.error("spec.paramRef", "needs spec.paramKind"));
    }
    if !written.parameters.is_null() && written.param_kind.is_some() {
        return Err(document.error("spec.parameters", "cannot be used with spec.paramKind"));
    }
    if let Some(name) = &written.part_of {
        check::name(document, "spec.partOf", name)?;
    }
    let is_host =
        |text: &String| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c));
    if let Some(i) = written.registries.iter().position(|it| !is_host(it)) {
        return Err(document.error(&format!("spec.registries[{i}]"), "must be a host, with or without a port"));
    }
    if let Some((home, reference)) = written.reads_only_in.as_ref().zip(written.param_ref.as_ref())
        && ![home.as_str(), ""].contains(&&*reference.namespace)
    {
        return Err(document.error("spec.paramRef.namespace", "a namespaced policy can read only in its own namespace"));
    }
    let binding = Binding {
        resources: written.match_resources,
        param_ref: written.param_ref,
        actions: written.validation_actions.unwrap_or_else(|| vec![Action::Deny]),
        ..Binding::built_in()
    };
    let mut spec = Spec {
        constraints: written.match_constraints,
        param_kind: written.param_kind,
        reads: written.reads,
        home: written.reads_only_in,
        registries: written.registries,
        providers: written.providers,
        expansions: written.expansions,
        conditions: written.match_conditions,
        variables: written.variables,

        failure_policy: written.failure_policy,
        reinvocation_policy: written.reinvocation_policy,
        pool: check::pool(document, written.pool)?,
        timeout: written.timeout.map(|text| check::duration(document, "spec.timeout", &text)).transpose()?,

        // Decoding has dropped their nulls.
        parameters: Some(document.json["spec"]["parameters"].clone()).filter(|it| !it.is_null()),
        dialect: written.dialect,
        part_of: written.part_of,
        judges_finalizer_removal: written.judges_finalizer_removal,
        admission_condition: written.admission_condition,
        skips_audits: written.background == Some(false),
        workloads: written.workloads,
        ..Spec::default()
    };
    let kind = Kind::AdmissionPolicy;
    check::binding(document, &binding)?;
    if let Some(plugin) = written.plugin {
        spec.steps = vec![plugin_step(document, plugin)?];
    } else if written.parts.is_empty() {
        if written.stops_at_first_part {
            return Err(document.error("spec.stopsAtFirstPart", "needs spec.parts"));
        }
        let AdmissionPolicySpec { validations, rego, audit_annotations, mutations, .. } = written;
        // In a pattern or a patch, the nulls that decoding has dropped have a meaning.
        let kyverno = (!written.kyverno.is_null()).then(|| document.json["spec"]["kyverno"].clone());
        spec.steps = Rules { kyverno, validations, rego, audit_annotations, mutations }.into_steps(document, kind)?;
        check::spec(document, kind, &spec)?;
    }
    Ok(Policy::new(kind, document, spec, vec![binding]))
}
