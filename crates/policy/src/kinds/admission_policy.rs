//! `AdmissionPolicy`: a native policy's spec and its binding's, in one object.

use serde::Deserialize;

use super::{Lowered, check, decode};
use crate::matching::MatchResources;
use crate::{
    Action, AuditAnnotation, Binding, DEFAULT_POOL, Document, Error, FailurePolicy, Kind, Mutation, NamedExpression,
    ParamKind, ParamRef, Policy, ReinvocationPolicy, Spec, Validation,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct AdmissionPolicySpec {
    match_constraints: MatchResources,
    match_resources: MatchResources,
    match_conditions: Vec<NamedExpression>,
    param_kind: Option<ParamKind>,
    param_ref: Option<ParamRef>,
    variables: Vec<NamedExpression>,
    validations: Vec<Validation>,
    validation_actions: Option<Vec<Action>>,
    audit_annotations: Vec<AuditAnnotation>,
    mutations: Vec<Mutation>,
    reinvocation_policy: ReinvocationPolicy,
    failure_policy: FailurePolicy,
    pool: Option<String>,
    timeout: Option<String>,
}

pub(super) fn lower(document: &Document) -> Result<Lowered, Error> {
    let object = decode::<AdmissionPolicySpec>(document)?;
    let written = object.spec;
    if written.param_ref.is_some() && written.param_kind.is_none() {
        return Err(document.error("spec.paramRef", "needs spec.paramKind"));
    }
    let binding = Binding {
        name: None,
        resources: written.match_resources,
        param_ref: written.param_ref,
        actions: written.validation_actions.unwrap_or_else(|| vec![Action::Deny]),
    };
    let spec = Spec {
        constraints: written.match_constraints,
        param_kind: written.param_kind,
        conditions: written.match_conditions,
        variables: written.variables,
        validations: written.validations,
        audit_annotations: written.audit_annotations,
        mutations: written.mutations,
        failure_policy: written.failure_policy,
        reinvocation_policy: written.reinvocation_policy,
        pool: written.pool.unwrap_or_else(|| DEFAULT_POOL.to_owned()),
        timeout: written.timeout.map(|text| check::duration(document, "spec.timeout", &text)).transpose()?,
    };
    let kind = Kind::AdmissionPolicy;
    check::name(document, "spec.pool", &spec.pool)?;
    check::spec(document, kind, &spec)?;
    check::binding(document, &binding)?;
    let origin = document.origin.clone();
    Ok(Lowered::Policy(Box::new(Policy { kind, name: object.metadata.name, origin, spec, bindings: vec![binding] })))
}
