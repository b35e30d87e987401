//! What validation and mutation share: one policy's turn at one review, its match conditions, and its failures.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tollgate_cel::{Error, Frame};
use tollgate_policy::{AUDIT_UID, Dialect, FailurePolicy, Spec};
use tollgate_value::text::truncate;
use tollgate_value::{Arena, Document, Halt, Limits, Value};

use crate::compile::{Body, Broken, Compiled, NAMESPACE_OBJECT};
use crate::outcome::{Cause, Finding, Report};
use crate::remarks::FAILED_OPEN;
use crate::review::Review;

/// kube-apiserver's cost budgets, for the match conditions together and for each other group of expressions.
const CONDITIONS_BUDGET: u64 = 2_500_000;
pub(crate) const BUDGET: u64 = 10_000_000;
/// How much of an expression a message quotes.
const MAX_QUOTED: usize = 8 << 10;

pub(crate) struct Failure {
    pub message: String,
    pub cause: Cause,
}

impl Failure {
    pub fn is_timeout(&self) -> bool {
        self.cause != Cause::Error
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, cause: Cause::Error }
    }
}

pub(crate) struct Turn<'a> {
    pub compiled: &'a Compiled,
    pub review: &'a Review<'a>,
    pub cancelled: Option<&'a AtomicBool>,
    pub start: Instant,
    pub deadline: Instant,
    /// What missing the deadline counts as.
    pub late: Cause,
}

impl<'a> Turn<'a> {
    pub fn spec(&self) -> &'a Spec {
        &self.compiled.policy.spec
    }

    /// Says why the policy, or one of its bindings, passes the request over, if anyone has asked.
    pub fn note(&self, reason: impl FnOnce() -> String) {
        if let Some(notes) = &self.review.notes {
            notes.borrow_mut().insert((self.compiled.id, reason()));
        }
    }

    pub fn frame<'f>(&'f self, arena: &'f Arena, object: Value<'f>, param: &'f Option<Arc<Document>>) -> Frame<'f>
    where
        'a: 'f,
    {
        let param = param.as_ref().or(self.compiled.code.parameters.as_ref()).map(|param| param.value());
        let inputs = [object, self.review.old_object, self.review.request, Value::Null, param.unwrap_or(Value::Null)];
        let declared = if param.is_some() { &inputs[..] } else { &inputs[..4] };
        let limits = Limits { deadline: Some(self.deadline), cancelled: self.cancelled };
        Frame::new(&self.compiled.code.environment, arena, declared, limits).with_host(self)
    }

    /// Frames look at the clock only after some work, so a long run of short ones must look in between.
    pub fn check_clock(&self, now: Instant) -> Result<(), Failure> {
        let cancelled = self.cancelled.is_some_and(|cancelled| cancelled.load(Ordering::Relaxed));
        if cancelled || now >= self.deadline { Err(self.timeout()) } else { Ok(()) }
    }

    pub fn timeout(&self) -> Failure {
        if self.late == Cause::Overloaded {
            return Failure { message: "the worker is too overloaded to evaluate it".into(), cause: self.late };
        }
        let allowed = Duration::from_micros(self.deadline.saturating_duration_since(self.start).as_micros() as u64);
        Failure { message: format!("evaluation timed out after {allowed:.0?}"), cause: Cause::Timeout }
    }

    /// Whether the policy's `admissionCondition` is false. If that cannot be evaluated, the policy applies.
    pub fn is_filtered_out(&self, arena: &mut Arena) -> bool {
        let Some(condition) = &self.compiled.code.admission_condition else { return false };
        if self.review.request.get("uid").as_str() == Some(AUDIT_UID) {
            return false;
        }
        recycle(arena);
        let mut frame = self.frame(arena, self.review.object, &None);
        frame.set_budget(CONDITIONS_BUDGET);
        let is_false = matches!(frame.test(condition), Ok(false));
        if is_false {
            self.note(|| match self.spec().dialect.is_kyverno() {
                true => "Kyverno's filters leave the request out, or the policy is switched off at admission".into(),
                false => "its admissionCondition is false".into(),
            });
        }
        is_false
    }

    /// The policy's body, if its match conditions hold. A false condition outranks another's error.
    pub fn enter<'f>(&self, frame: &mut Frame<'f>) -> Result<Option<&'a Body>, Failure>
    where
        'a: 'f,
    {
        let code = &*self.compiled.code;
        let mut errors = Vec::new();
        frame.set_budget(CONDITIONS_BUDGET);
        for (program, condition) in code.conditions.iter().zip(&self.spec().conditions) {
            if self.spec().dialect != Dialect::Kubernetes && program.reads(NAMESPACE_OBJECT) {
                frame.set_input(NAMESPACE_OBJECT, self.review.namespace()?);
            }
            match frame.test(program) {
                Ok(true) => {}
                Ok(false) => {
                    self.note(|| format!("the match condition {:?} is false", condition.name));
                    return Ok(None);
                }
                Err(error) => errors.push(self.expression_error(&condition.expression, error)?),
            }
        }
        match (errors.len(), &code.body) {
            (_, Err(Broken { field, message })) => Err(format!("compilation error: {field}: {message}").into()),
            (0, Ok(body)) => Ok(Some(body)),
            (1, _) => Err(errors.concat().into()),
            _ => Err(format!("[{}]", errors.join(", ")).into()),
        }
    }

    /// Words an expression's error. `Err` means that the expressions after it cannot run either.
    pub fn expression_error(&self, source: &str, error: Error<'_>) -> Result<String, Failure> {
        let quoted = truncate(source, MAX_QUOTED);
        match error.halt() {
            Some(Halt::Deadline | Halt::Cancelled) => Err(self.timeout()),
            Some(Halt::Budget) => Err(error.to_string().into()),
            Some(Halt::Cost | Halt::Memory) => Ok(format!("expression '{quoted}' resulted in error: {error}")),
            None => Ok(format!("expression '{quoted}' resulted in error: {}", self.discreet(error))),
        }
    }

    /// An error may quote the values that caused it, and those may come from a Secret.
    pub fn discreet(&self, error: impl fmt::Display) -> String {
        if self.review.is_secret() || self.compiled.sees_secrets() {
            return "the cause is withheld, since it may quote a Secret".into();
        }
        truncate(&error.to_string(), 1024).to_owned()
    }

    /// Records a failure. Whether it is still to be acted on depends on the `failurePolicy`.
    pub fn fails_closed(&self, report: &mut Report, failure: &Failure) -> bool {
        report.raise(failure.cause.into());
        let closed = self.spec().failure_policy == FailurePolicy::Fail;
        if !closed {
            self.note(|| format!("{FAILED_OPEN}: {}", failure.message));
            report.add(Finding::FailedOpen(failure.cause));
        }
        closed
    }
}

/// Turns a panic into a failure of the one policy.
pub(crate) fn contain<T>(job: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(job))
        .unwrap_or_else(|_| Err("internal error: the evaluation panicked".to_owned().into()))
}

/// Empties an arena. A reset keeps its largest chunk, on top of which the next frame could take its whole limit again.
pub(crate) fn recycle(arena: &mut Arena) {
    if arena.allocated_bytes() > 4 << 20 { *arena = Arena::new() } else { arena.reset() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_a_failure_that_does_not_quote_it() {
        let failure = contain::<()>(|| panic!("a Secret")).err().unwrap();
        assert_eq!((&*failure.message, failure.cause), ("internal error: the evaluation panicked", Cause::Error));
    }
}
