//! A policy's `auditAnnotations`.

use tollgate_cel::{Expect, Program};
use tollgate_policy::{AuditAnnotation, FieldError};
use tollgate_value::Value;
use tollgate_value::text::truncate;

use super::COST_BUDGET;
use crate::evaluator::{Call, Compiler, Evaluator, NAMESPACE_OBJECT};
use crate::failure::Failure;
use crate::findings::Finding;

const MAX_VALUE_BYTES: usize = 10 << 10;

/// This is one entry of `auditAnnotations`, compiled.
pub struct CompiledAnnotation {
    source: AuditAnnotation,
    value: Program,
}

impl CompiledAnnotation {
    pub fn compile_all(annotations: &[AuditAnnotation], compiler: &mut Compiler<'_>) -> Result<Vec<Self>, FieldError> {
        let compile = |(i, source): (usize, &AuditAnnotation)| {
            let field = format!("spec.auditAnnotations[{i}].valueExpression");
            let value = compiler.side_expression(&field, &source.value_expression, Expect::StringOrNull)?;
            compiler.uses.loads_namespace |= value.reads(NAMESPACE_OBJECT);
            Ok(Self { source: source.clone(), value })
        };
        annotations.iter().enumerate().map(compile).collect()
    }

    /// Adds the annotation to the call, or gives its failure. `Err` means that later annotations cannot run either.
    pub fn add_to<'f>(&'f self, call: &mut Call<'f>) -> Result<Option<Failure>, Failure> {
        let AuditAnnotation { key, value_expression: source } = &self.source;
        match call.frame.eval(&self.value) {
            Ok(Value::Null) => Ok(None),
            Ok(Value::String(value)) => {
                let value = truncate(value.trim(), MAX_VALUE_BYTES);
                if !value.is_empty() {
                    call.add(Finding::Annotation { key: key.clone(), value: value.to_owned() });
                }
                Ok(None)
            }
            Ok(other) => Ok(Some(Failure::error(format!(
                "valueExpression '{source}' resulted in unsupported return type: {}. \
                 Return type must be either string or null.",
                other.type_name()
            )))),
            Err(error) => call.turn.expression_failure(source, error).map(Some),
        }
    }
}

/// kube-apiserver takes the failure of an annotation for a mistake in the policy's configuration.
pub(crate) struct AuditAnnotations(Vec<CompiledAnnotation>);

impl AuditAnnotations {
    pub fn new(annotations: &[AuditAnnotation], compiler: &mut Compiler<'_>) -> Result<Self, FieldError> {
        CompiledAnnotation::compile_all(annotations, compiler).map(Self)
    }
}

impl Evaluator for AuditAnnotations {
    fn validate<'f>(&'f self, call: &mut Call<'f>) -> Result<(), Failure> {
        call.frame.set_budget(COST_BUDGET);
        for annotation in &self.0 {
            if let Some(failure) = annotation.add_to(call)? {
                call.fail_configuration(failure);
            }
        }
        Ok(())
    }

    fn may_quote_values(&self) -> bool {
        false
    }
}
