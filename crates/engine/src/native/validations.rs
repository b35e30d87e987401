//! A policy's `validations`.

use tollgate_cel::{Expect, Program};
use tollgate_policy::{FieldError, Validation};
use tollgate_value::Halt;

use super::COST_BUDGET;
use crate::evaluator::{Call, Compiler, Evaluator, NAMESPACE_OBJECT, OBJECT};
use crate::failure::Failure;
use crate::findings::{MessageOrigin, Verdict, Violation};

/// kube-apiserver does not use a computed message that is longer than this.
pub const MAX_MESSAGE_BYTES: usize = 5 << 10;

/// This is one entry of `validations`, compiled.
pub struct CompiledValidation {
    position: usize,
    source: Validation,
    test: Program,
    message: Option<Program>,
}

/// This is what a validation made of a request.
pub enum Tested<'f> {
    Holds,
    /// The text is what `messageExpression` gave, if that can be used as a message.
    Violated(Option<&'f str>),
    /// The validation failed, and the call has been told.
    Failed,
}

impl CompiledValidation {
    pub fn compile_all(validations: &[Validation], compiler: &mut Compiler<'_>) -> Result<Vec<Self>, FieldError> {
        let compile = |(position, source): (usize, &Validation)| {
            let field = |name| format!("spec.validations[{position}].{name}");
            let test = compiler.expression(&field("expression"), &source.expression, Expect::Bool)?;
            let message = match &*source.message_expression {
                "" => None,
                text => Some(compiler.side_expression(&field("messageExpression"), text, Expect::String)?),
            };
            compiler.uses.object |= test.reads(OBJECT);
            compiler.uses.namespace |= test.reads(NAMESPACE_OBJECT);
            compiler.uses.loads_namespace |=
                message.iter().chain([&test]).any(|program| program.reads(NAMESPACE_OBJECT));
            Ok(Self { position, source: source.clone(), test, message })
        };
        validations.iter().enumerate().map(compile).collect()
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn computes_message(&self) -> bool {
        self.message.is_some()
    }

    /// `Err` means that later validations cannot run either.
    #[inline]
    pub fn test<'f>(&'f self, call: &mut Call<'f>) -> Result<Tested<'f>, Failure> {
        match call.frame.test(&self.test) {
            Ok(true) => Ok(Tested::Holds),
            Ok(false) => Ok(Tested::Violated(self.computed_message(call))),
            Err(error) => {
                let failure = call.turn.expression_failure(&self.source.expression, error)?;
                call.fail_rule(self.position, failure);
                Ok(Tested::Failed)
            }
        }
    }

    fn computed_message<'f>(&'f self, call: &mut Call<'f>) -> Option<&'f str> {
        let result = call.frame.eval(self.message.as_ref()?);
        // The denial stands, and gets its message if there is time for another turn.
        if result.is_err_and(|error| error.halt() == Some(Halt::Deadline)) {
            call.raise(Verdict::Timeout);
        }
        Some(result.ok()?.as_str()?.trim()).filter(|text| (1..=MAX_MESSAGE_BYTES).contains(&text.len()))
    }

    /// Gives the violation with the message that kube-apiserver would choose.
    pub fn native_violation(&self, computed: Option<&str>) -> Violation {
        let fallback = || format!("failed expression: {}", self.source.expression.trim());
        self.violation(computed.filter(|text| !text.contains('\n')), fallback)
    }

    /// Gives the violation with the `computed` message, or else the written one, or else what `fallback` makes.
    pub fn violation(&self, computed: Option<&str>, fallback: impl FnOnce() -> String) -> Violation {
        let written = self.source.message.trim();
        let message = computed.or(Some(written).filter(|text| !text.is_empty())).map_or_else(fallback, str::to_owned);
        let origin = if message == written { MessageOrigin::Literal } else { MessageOrigin::Evaluated };
        Violation { rule: self.position, origin, ..Violation::new(self.source.reason, message) }
    }
}

/// Every validation runs, whatever the earlier ones found.
pub(crate) struct Validations(Vec<CompiledValidation>);

impl Validations {
    pub fn new(validations: &[Validation], compiler: &mut Compiler<'_>) -> Result<Self, FieldError> {
        CompiledValidation::compile_all(validations, compiler).map(Self)
    }
}

impl Evaluator for Validations {
    fn validate<'f>(&'f self, call: &mut Call<'f>) -> Result<(), Failure> {
        call.frame.set_budget(COST_BUDGET);
        for validation in &self.0 {
            if let Tested::Violated(computed) = validation.test(call)? {
                call.violate(validation.native_violation(computed));
            }
        }
        Ok(())
    }

    fn may_quote_values(&self) -> bool {
        self.0.iter().any(CompiledValidation::computes_message)
    }
}
