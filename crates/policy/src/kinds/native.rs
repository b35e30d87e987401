//! ValidatingAdmissionPolicy, MutatingAdmissionPolicy and their bindings.

use serde::Deserialize;

use super::rules::Rules;
use super::{Lowered, Metadata, check, decode};
use crate::matching::MatchResources;
use crate::{
    Action, AuditAnnotation, Binding, DEFAULT_POOL, Document, Error, FailurePolicy, Kind, Mutation, NamedExpression,
    ParamKind, ParamRef, Policy, ReinvocationPolicy, Spec, Validation,
};

const POOL_ANNOTATION: &str = "tollgate.dev/pool";
const TIMEOUT_ANNOTATION: &str = "tollgate.dev/timeout";
const WORKLOADS_ANNOTATION: &str = "tollgate.dev/workloads";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ValidatingSpec {
    match_constraints: MatchResources,
    param_kind: Option<ParamKind>,
    match_conditions: Vec<NamedExpression>,
    variables: Vec<NamedExpression>,
    validations: Vec<Validation>,
    audit_annotations: Vec<AuditAnnotation>,
    failure_policy: FailurePolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct MutatingSpec {
    match_constraints: MatchResources,
    param_kind: Option<ParamKind>,
    match_conditions: Vec<NamedExpression>,
    variables: Vec<NamedExpression>,
    mutations: Vec<Mutation>,
    failure_policy: FailurePolicy,
    reinvocation_policy: ReinvocationPolicy,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct BindingSpec {
    policy_name: String,
    #[serde(default)]
    match_resources: MatchResources,
    param_ref: Option<ParamRef>,
    validation_actions: Option<Vec<Action>>,
}

pub(super) fn validating_policy(document: &Document) -> Result<Lowered, Error> {
    let object = decode::<ValidatingSpec>(document)?;
    let rules = Rules {
        validations: object.spec.validations,
        audit_annotations: object.spec.audit_annotations,
        ..Rules::default()
    };
    let spec = Spec {
        constraints: object.spec.match_constraints,
        param_kind: object.spec.param_kind,
        conditions: object.spec.match_conditions,
        variables: object.spec.variables,
        steps: rules.into_steps(document, Kind::ValidatingAdmissionPolicy)?,
        failure_policy: object.spec.failure_policy,
        ..Spec::default()
    };
    policy(document, Kind::ValidatingAdmissionPolicy, object.metadata, spec)
}

pub(super) fn mutating_policy(document: &Document) -> Result<Lowered, Error> {
    let object = decode::<MutatingSpec>(document)?;
    let rules = Rules { mutations: object.spec.mutations, ..Rules::default() };
    let spec = Spec {
        constraints: object.spec.match_constraints,
        param_kind: object.spec.param_kind,
        conditions: object.spec.match_conditions,
        variables: object.spec.variables,
        steps: rules.into_steps(document, Kind::MutatingAdmissionPolicy)?,
        failure_policy: object.spec.failure_policy,
        reinvocation_policy: object.spec.reinvocation_policy,
        ..Spec::default()
    };
    policy(document, Kind::MutatingAdmissionPolicy, object.metadata, spec)
}

fn policy(document: &Document, kind: Kind, metadata: Metadata, mut spec: Spec) -> Result<Lowered, Error> {
    const FIELD: &str = "metadata.annotations";
    spec.pool = DEFAULT_POOL.to_owned();
    for (key, value) in metadata.annotations {
        match key.as_str() {
            POOL_ANNOTATION => spec.pool = check::name(document, FIELD, &value).map(|()| value)?,
            TIMEOUT_ANNOTATION => spec.timeout = Some(check::duration(document, FIELD, &value)?),
            WORKLOADS_ANNOTATION => {
                spec.workloads = serde_json::from_value(value.into()).map_err(|error| document.error(FIELD, error))?
            }
            _ if key.starts_with("tollgate.dev/") => {
                let problem = format!(
                    "unknown key {key:?}; expected {POOL_ANNOTATION} or {TIMEOUT_ANNOTATION} or {WORKLOADS_ANNOTATION}"
                );
                return Err(document.error(FIELD, problem));
            }
            _ => {}
        }
    }
    check::spec(document, kind, &spec)?;
    Ok(Lowered::Policy(Box::new(Policy::new(kind, document, spec, Vec::new()))))
}

pub(super) fn validating_binding(document: &Document) -> Result<Lowered, Error> {
    binding(document, Kind::ValidatingAdmissionPolicy)
}

pub(super) fn mutating_binding(document: &Document) -> Result<Lowered, Error> {
    binding(document, Kind::MutatingAdmissionPolicy)
}

fn binding(document: &Document, kind: Kind) -> Result<Lowered, Error> {
    let object = decode::<BindingSpec>(document)?;
    let actions = match (kind, object.spec.validation_actions) {
        (Kind::MutatingAdmissionPolicy, Some(_)) => {
            return Err(document.error("spec.validationActions", "unknown field"));
        }
        (Kind::MutatingAdmissionPolicy, None) => vec![Action::Deny],
        (_, actions) => actions.unwrap_or_default(),
    };
    let binding = Binding {
        ignores_failures: false,
        name: Some(object.metadata.name),
        phase: None,
        resources: object.spec.match_resources,
        param_ref: object.spec.param_ref,
        actions,
    };
    check::binding(document, &binding)?;
    Ok(Lowered::Binding { kind, policy: object.spec.policy_name, binding: Box::new(binding) })
}
