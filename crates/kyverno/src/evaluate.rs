//! Running validations, annotations and mutations where Kyverno differs from kube-apiserver.

use tollgate_engine::native::{COST_BUDGET, CelMutation, CompiledAnnotation, CompiledValidation, Tested};
use tollgate_engine::{Call, Compiler, Evaluator, Failure, Verdict};
use tollgate_policy::{DialectName, FailurePolicy, FieldError, Step};

/// A family is one of Kyverno's two generations of policy kinds, which run CEL differently.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    /// These are ValidatingPolicy and MutatingPolicy.
    CelPolicy,
    ClusterPolicy,
}

impl Family {
    pub fn of(name: DialectName) -> Option<Self> {
        match name {
            DialectName::Kyverno => Some(Self::CelPolicy),
            DialectName::KyvernoClusterPolicy => Some(Self::ClusterPolicy),
            _ => None,
        }
    }
}

pub(crate) fn compile(
    family: Family,
    step: &Step,
    compiler: &mut Compiler<'_>,
) -> Result<Option<Box<dyn Evaluator>>, FieldError> {
    Ok(Some(match step {
        Step::Validations(all) => {
            Box::new(Validations { family, all: CompiledValidation::compile_all(all, compiler)? })
        }
        Step::AuditAnnotations(all) => {
            Box::new(Annotations { family, all: CompiledAnnotation::compile_all(all, compiler)? })
        }
        Step::Mutation(position, mutation) if family == Family::CelPolicy => {
            let mut mutation = CelMutation::new(*position, mutation, compiler)?;
            mutation.stops_at_failure = true;
            // Kyverno's patch fails on a missing map of labels. That is copied only where the failure refuses nothing.
            mutation.creates_maps = compiler.policy.spec.failure_policy == FailurePolicy::Fail;
            Box::new(mutation)
        }
        _ => return Ok(None),
    }))
}

/// Kyverno stops at the first validation that does not pass.
struct Validations {
    family: Family,
    all: Vec<CompiledValidation>,
}

impl Evaluator for Validations {
    fn validate<'f>(&'f self, call: &mut Call<'f>) -> Result<(), Failure> {
        call.frame.set_budget(COST_BUDGET);
        for validation in &self.all {
            let computed = match validation.test(call)? {
                Tested::Holds => continue,
                Tested::Violated(computed) => computed,
                Tested::Failed => break,
            };
            call.violate(match self.family {
                Family::CelPolicy => validation.violation(computed, || {
                    format!("CEL expression validation failed at index {}", validation.position())
                }),
                Family::ClusterPolicy => validation.native_violation(computed),
            });
            break;
        }
        Ok(())
    }

    fn may_quote_values(&self) -> bool {
        self.all.iter().any(CompiledValidation::computes_message)
    }
}

/// An annotation that fails never denies. Those of a ValidatingPolicy describe a violation, and are made only for one.
struct Annotations {
    family: Family,
    all: Vec<CompiledAnnotation>,
}

impl Evaluator for Annotations {
    fn validate<'f>(&'f self, call: &mut Call<'f>) -> Result<(), Failure> {
        if self.family == Family::CelPolicy && !call.has_violation() {
            return Ok(());
        }
        call.frame.set_budget(COST_BUDGET);
        for annotation in &self.all {
            if annotation.add_to(call)?.is_some() && self.family == Family::CelPolicy {
                call.raise(Verdict::Error);
            }
        }
        Ok(())
    }

    fn may_quote_values(&self) -> bool {
        false
    }
}
