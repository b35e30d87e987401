//! Running one policy's validating steps, for each binding and param that applies.

use std::time::Instant;

use tollgate_policy::Phase;
use tollgate_policy::matching::Match;
use tollgate_value::{Arena, Document};

use super::expansion::for_each_generated;
use super::matching::{self, Applies};
use super::turn::{contain, recycle};
use super::{Call, Collector, NAMESPACE_OBJECT, Turn, parts};
use crate::failure::Failure;
use crate::findings::{Report, Verdict};

/// Tells whether the policy applied to the review.
pub(crate) fn validate(turn: &Turn<'_>, arena: &mut Arena, report: &mut Report) -> bool {
    if !turn.compiled.parts.is_empty() {
        return parts::run(turn, Phase::Validate, arena, report, |_, turn, arena, report| {
            validate(turn, arena, report)
        });
    }
    validate_unit(turn, arena, report)
        && (turn.spec().task.is_some() || !(turn.compiled.conventions().excuses)(turn, arena, report))
}

/// This is for a policy without parts, and for each part.
fn validate_unit(turn: &Turn<'_>, arena: &mut Arena, report: &mut Report) -> bool {
    let (policy, object) = (&turn.compiled.policy, turn.review.object);
    let mut bindings = matching::bindings_in(turn, Phase::Validate).peekable();
    let Some(&first) = bindings.peek() else { return false };
    let found = match matching::policy_applies(turn, object) {
        Ok(Applies::No) => return false,
        _ if turn.is_filtered_out(arena) => return false,
        Ok(Applies::Excepted(exception)) => {
            report.except(exception);
            return true;
        }
        Ok(Applies::Yes(found)) => found,
        Err(failure) => {
            Collector { turn, binding: (!policy.kind.is_native()).then_some(first), report }
                .fail_configuration(failure);
            return true;
        }
    };
    let mut has_applied = false;
    for position in bindings {
        let binding = Some(position);
        let (bound, params) = matching::bind(turn, &policy.bindings[position], object).unwrap_or_else(|failure| {
            Collector { turn, binding, report }.fail_configuration(failure);
            has_applied = true;
            (Match::No, Vec::new())
        });
        for param in &params {
            let now = if has_applied { Instant::now() } else { turn.start };
            has_applied = true;
            if let Err(failure) =
                turn.check_clock(now).and_then(|()| matching::in_named_version(found.min(bound), turn))
            {
                Collector { turn, binding, report }.fail(0, failure, false);
                break;
            }
            let mut errors_are_violations = false;
            let mut judge = |turn: &Turn<'_>, arena: &mut Arena| {
                recycle(arena);
                run_steps(Collector { turn, binding, report }, arena, param.as_deref(), &mut errors_are_violations)
            };
            let run = || match policy.spec.expansions[..] {
                [] => judge(turn, arena),
                _ => for_each_generated(turn, arena, judge),
            };
            if let Err(failure) = contain(run) {
                Collector { turn, binding, report }.fail(0, failure, errors_are_violations);
            }
        }
    }
    has_applied
}

/// Sets `errors_are_violations` while a failure would count as a violation whatever the `failurePolicy`.
fn run_steps<'f>(
    collector: Collector<'f>,
    arena: &'f Arena,
    param: Option<&'f Document>,
    errors_are_violations: &mut bool,
) -> Result<(), Failure> {
    let turn = collector.turn;
    let (code, mut call) = (&turn.compiled.code, Call::new(collector, arena, turn.review.object, param));
    let holds =
        turn.conditions_hold(&mut call.frame).inspect_err(|_| *errors_are_violations = enforces_condition_errors(turn));
    if !holds? {
        return Ok(());
    }
    if code.uses.loads_namespace {
        call.frame.set_input(NAMESPACE_OBJECT, turn.review.namespace()?);
    }
    *errors_are_violations = code.conventions.step_errors_are_violations;
    call.collector.report.has_judged = true;
    for evaluator in turn.compiled.evaluators(Phase::Validate) {
        evaluator.validate(&mut call)?;
        if call.is_last_step {
            break;
        }
    }
    Ok(())
}

/// A policy that is broken, or that lacks its Namespace, has no error of a condition to enforce.
fn enforces_condition_errors(turn: &Turn<'_>) -> bool {
    let code = &turn.compiled.code;
    let lacks_namespace =
        || code.conditions.iter().any(|it| it.reads(NAMESPACE_OBJECT)) && turn.review.namespace().is_err();
    code.conventions.condition_errors_are_violations && code.steps.is_ok() && !lacks_namespace()
}

impl Turn<'_> {
    /// Gives the policy's report on creating the stored object as it is. It is `None` if the policy lacked time, or
    /// something that is still to be read.
    pub fn validate_stored_object(&self, scratch: &mut Arena) -> Option<Report> {
        let arena = Arena::new();
        let (review, mut report) = (self.review.of_stored_object(&arena), Report::new(0));
        validate_unit(&Turn { review: &review, ..*self }, scratch, &mut report);
        let wanted = review.take_wanted();
        let is_settled = wanted.is_empty() && report.verdict != Verdict::Timeout;
        wanted.into_iter().for_each(|(want, patience)| self.review.want(want, Some(patience)));
        is_settled.then_some(report)
    }
}
