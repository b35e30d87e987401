//! One policy's turn at one review: its time, its conditions, and the wording of its errors.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use tollgate_cel::{Error, Frame, Program};
use tollgate_policy::{AUDIT_UID, Spec};
use tollgate_value::text::truncate;
use tollgate_value::{Arena, Document, Halt, Limits, Value};

use super::compiler::PARAMS;
use super::{Compiled, NAMESPACE_OBJECT};
use crate::failure::{Cause, Failure};
use crate::review::{Note, Review};

/// kube-apiserver gives a policy's match conditions this cost to share.
const CONDITIONS_BUDGET: u64 = 2_500_000;
/// A message quotes at most this much of an expression.
const MAX_QUOTED: usize = 8 << 10;
pub(crate) const WITHHELD_CAUSE: &str = "the cause is withheld, since it may quote a Secret";

/// A turn is the time that one policy gets for one review.
pub struct Turn<'a> {
    pub compiled: &'a Compiled,
    pub review: &'a Review<'a>,
    pub deadline: Instant,
    /// These change the objects that the policy generates, before it judges them.
    pub(crate) mutators: &'a [Compiled],
    pub(crate) cancelled: Option<&'a AtomicBool>,
    pub(crate) start: Instant,
    /// Missing the deadline counts as a failure of this cause.
    pub(crate) late: Cause,
}

impl<'a> Turn<'a> {
    pub fn spec(&self) -> &'a Spec {
        &self.compiled.policy.spec
    }

    /// Says why the policy, or one of its bindings, passes the request over, if anyone has asked.
    pub fn note(&self, reason: impl FnOnce() -> String) {
        self.add_note(|| Note::Skipped(reason()));
    }

    pub(super) fn add_note(&self, note: impl FnOnce() -> Note) {
        if let Some(notes) = &self.review.notes {
            notes.borrow_mut().insert((self.compiled.id, note()));
        }
    }

    /// Gives the deadline and the cancellation, for a language's [`Budget`](tollgate_value::Budget).
    pub fn limits(&self) -> Limits<'a> {
        Limits { deadline: Some(self.deadline), cancelled: self.cancelled }
    }

    pub(super) fn frame<'f>(&'f self, arena: &'f Arena, object: Value<'f>, param: Option<&'f Document>) -> Frame<'f> {
        let param = param.or(self.compiled.code.parameters.as_deref()).map(Document::value);
        let inputs = [object, self.review.old_object, self.review.request, Value::Null, param.unwrap_or(Value::Null)];
        let declared = if param.is_some() { &inputs[..] } else { &inputs[..4] };
        Frame::new(&self.compiled.code.environment, arena, declared, self.limits()).with_host(self)
    }

    /// Fails if the turn is over. CEL looks at the clock only after some work, so a long run of short evaluations must
    /// call this in between.
    pub fn check_clock(&self, now: Instant) -> Result<(), Failure> {
        self.limits().check(now).map_err(|_| self.timeout())
    }

    pub fn timeout(&self) -> Failure {
        if self.late == Cause::Overloaded {
            return Failure { cause: self.late, ..Failure::error("the worker is too overloaded to evaluate it") };
        }
        let allowed = Duration::from_micros(self.deadline.saturating_duration_since(self.start).as_micros() as u64);
        Failure { cause: Cause::Timeout, ..Failure::error(format!("evaluation timed out after {allowed:.0?}")) }
    }

    /// Tells whether the policy's `admissionCondition` is false. If that cannot be evaluated, the policy applies.
    pub(super) fn is_filtered_out(&self, arena: &mut Arena) -> bool {
        let Some(condition) = &self.compiled.code.admission_condition else { return false };
        if self.review.request.get("uid").as_str() == Some(AUDIT_UID) {
            return false;
        }
        let holds = self.shared_value(condition, arena).or_else(|| {
            recycle(arena);
            let mut frame = self.frame(arena, self.review.object, None);
            frame.set_budget(CONDITIONS_BUDGET);
            if self.compiled.conventions().conditions_see_namespace && condition.reads(NAMESPACE_OBJECT) {
                frame.set_input(NAMESPACE_OBJECT, self.review.namespace().unwrap_or(Value::Null));
            }
            frame.test(condition).ok()
        });
        let is_false = holds == Some(false);
        if is_false {
            self.review.note_spared();
            self.note(|| self.compiled.conventions().filtered_out.into());
        }
        is_false
    }

    /// Gives the value of a condition that needs nothing but the request. All of an engine's policies have the same filters,
    /// so one evaluation serves them all. It runs without a host, so anything that depends on the policy is an error.
    fn shared_value(&self, condition: &Program, arena: &mut Arena) -> Option<bool> {
        let Review { object, old_object, request, last_filter, .. } = self.review;
        if let Some((_, value)) = last_filter.get().filter(|(identity, _)| *identity == condition.identity()) {
            return Some(value);
        } else if condition.reads(NAMESPACE_OBJECT) || condition.reads(PARAMS) || !self.spec().reads.is_empty() {
            return None;
        }
        recycle(arena);
        let inputs = [*object, *old_object, *request, Value::Null];
        let mut frame = Frame::new(&self.compiled.code.environment, arena, &inputs, self.limits());
        frame.set_budget(CONDITIONS_BUDGET);
        frame.test(condition).ok().inspect(|value| last_filter.set(Some((condition.identity(), *value))))
    }

    /// Tells whether the match conditions hold. A false condition outranks another's error, and the policy's own.
    pub(super) fn conditions_hold<'f>(&self, frame: &mut Frame<'f>) -> Result<bool, Failure>
    where
        'a: 'f,
    {
        let code = &*self.compiled.code;
        let mut errors = Vec::new();
        frame.set_budget(CONDITIONS_BUDGET);
        for (program, condition) in code.conditions.iter().zip(&self.spec().conditions) {
            if code.conventions.conditions_see_namespace && program.reads(NAMESPACE_OBJECT) {
                frame.set_input(NAMESPACE_OBJECT, self.review.namespace()?);
            }
            match frame.test(program) {
                Ok(true) => {}
                Ok(false) => {
                    if condition.name.starts_with("tollgate.dev/exception.") {
                        self.review.note_spared();
                    }
                    self.note(|| match self.compiled.policy.spec.part_of {
                        Some(_) => format!(
                            "the match condition {:?} of {} is false",
                            condition.name, self.compiled.policy.name
                        ),
                        None => format!("the match condition {:?} is false", condition.name),
                    });
                    return Ok(false);
                }
                Err(error) => errors.push(self.expression_failure(&condition.expression, error)?),
            }
        }
        if let Err(error) = &code.steps {
            return Err(Failure::error(format!("compilation error: {error}")));
        }
        if errors.len() > 1 {
            let is_withheld = errors.iter().any(|error| error.is_withheld);
            let is_outage = errors.iter().all(|error| error.cause == Cause::Outage);
            let cause = if is_outage { Cause::Outage } else { Cause::Error };
            let messages: Vec<_> = errors.into_iter().map(|error| error.message).collect();
            return Err(Failure { is_withheld, cause, message: format!("[{}]", messages.join(", ")) });
        }
        errors.pop().map_or(Ok(true), Err)
    }

    /// Words an expression's error. `Err` means that the expressions after it cannot run either.
    pub fn expression_failure(&self, source: &str, error: Error<'_>) -> Result<Failure, Failure> {
        let failure = match error.halt() {
            Some(Halt::Deadline | Halt::Cancelled) => return Err(self.timeout()),
            Some(Halt::Budget) => return Err(Failure::error(error)),
            Some(Halt::Cost | Halt::Memory) => Failure::error(error),
            None if error.is_outage() => {
                return Ok(Failure { cause: Cause::Outage, ..self.discreet_failure(error) });
            }
            None => self.discreet_failure(error),
        };
        Ok(failure.after(format_args!("expression '{}' resulted in error: ", truncate(source, MAX_QUOTED))))
    }

    /// Makes a failure of an error that may quote values. It withholds the error if those may come from a Secret.
    pub fn discreet_failure(&self, error: impl fmt::Display) -> Failure {
        if self.review.is_secret() || self.compiled.sees_secrets() {
            return Failure { is_withheld: true, ..Failure::error(WITHHELD_CAUSE) };
        }
        Failure::error(truncate(&error.to_string(), 1024))
    }
}

/// Turns a panic into a failure of the one policy.
pub(crate) fn contain<T>(job: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(job))
        .unwrap_or_else(|_| Err(Failure::error("internal error: the evaluation panicked")))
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
