//! The fields that each of a policy's expressions selects.

use tollgate_cel::{Selection, Tracer};
use tollgate_policy::{Policy, Step};

/// This is an expression's field in the policy, and what it selects.
pub type Traced = (String, Vec<Selection>);

/// The conditions that a dialect has written for a policy are left out.
pub fn trace(policy: &Policy) -> Vec<Traced> {
    let (spec, mut tracer, mut traced) = (&policy.spec, Tracer::default(), Vec::new());
    let mut add = |field: String, source: &str, variable| {
        if !source.is_empty() {
            traced.push((format!("spec.{field}"), tracer.trace(source, variable)));
        }
    };
    for (i, condition) in spec.conditions.iter().enumerate().filter(|(_, it)| !it.name.starts_with("tollgate.dev/")) {
        add(format!("matchConditions[{i}].expression"), &condition.expression, None);
    }
    for (i, variable) in spec.variables.iter().enumerate() {
        add(format!("variables[{i}].expression"), &variable.expression, Some(&variable.name));
    }
    for step in &spec.steps {
        match step {
            Step::Validations(validations) => {
                for (i, validation) in validations.iter().enumerate() {
                    add(format!("validations[{i}].expression"), &validation.expression, None);
                    add(format!("validations[{i}].messageExpression"), &validation.message_expression, None);
                }
            }
            Step::AuditAnnotations(annotations) => {
                for (i, annotation) in annotations.iter().enumerate() {
                    add(format!("auditAnnotations[{i}].valueExpression"), &annotation.value_expression, None);
                }
            }
            Step::Mutation(i, mutation) => {
                let form = if mutation.json_patch.is_some() { "jsonPatch" } else { "applyConfiguration" };
                add(format!("mutations[{i}].{form}.expression"), mutation.expression(), None);
            }
            Step::Quota(quota) => {
                let field = if quota.keys.is_some() { "owner" } else { "partitionBy" };
                add(field.into(), quota.partition_by.as_deref().unwrap_or_default(), None);
                quota.keys.iter().for_each(|keys| add("keys".into(), &keys.expression, None));
            }
            Step::Rate(rate) => add("key".into(), rate.key.as_deref().unwrap_or_default(), None),
            Step::Custom(_) | Step::Parts(_) | Step::Invalid(_) => {}
        }
    }
    traced
}
