//! Running one policy's mutating steps, for each binding and param that applies.

use std::sync::Arc;
use std::time::Instant;

use tollgate_policy::matching::Match;
use tollgate_policy::{FailurePolicy, Phase, Reason};
use tollgate_value::{Arena, Document};

use super::matching::{self, Applies};
use super::turn::{contain, recycle};
use super::{Call, Collector, Turn, parts};
use crate::draft::Draft;
use crate::failure::Failure;
use crate::findings::{Report, Verdict};

/// An invocation is the position of a binding, and a param with which the policy's match conditions held.
pub(crate) type Invocation = (usize, Option<Arc<Document>>);

/// Runs a policy and gives what it was invoked with, or `None` if it did not apply to the review. With `only`, this is a
/// second run, for those invocations alone.
pub(crate) fn mutate(
    turn: &Turn<'_>,
    arena: &mut Arena,
    draft: &mut Draft<'_>,
    report: &mut Report,
    only: Option<&[Invocation]>,
) -> Option<Vec<Invocation>> {
    if !turn.compiled.parts.is_empty() {
        return mutate_parts(turn, arena, draft, report, only);
    } else if turn.spec().task.is_none() && (turn.compiled.conventions().skips_mutations)(turn) {
        return None;
    }
    let policy = &turn.compiled.policy;
    let mut bindings = matching::bindings_in(turn, Phase::Mutate).peekable();
    let first = *bindings.peek()?;
    if turn.is_filtered_out(arena) {
        return None;
    }
    // kube-apiserver applies native policies' selectors before it runs any of them.
    let selected = if policy.kind.is_native() && only.is_none() { draft.sent() } else { draft.current() };
    let found = match matching::policy_applies(turn, selected) {
        Ok(Applies::No) => return None,
        Ok(Applies::Excepted(exception)) => {
            report.except(exception);
            return Some(Vec::new());
        }
        Ok(Applies::Yes(found)) => found,
        Err(failure) => {
            let binding = (!policy.kind.is_native()).then_some(first);
            Collector { turn, binding, report }.fail_mutation(Reason::Forbidden, failure);
            return Some(Vec::new());
        }
    };
    let undoes_failure =
        turn.compiled.conventions().undoes_failed_mutations && policy.spec.failure_policy == FailurePolicy::Ignore;
    let mut invocations = None;
    for position in bindings {
        let binding = Some(position);
        let (bound, params) = matching::bind(turn, &policy.bindings[position], selected).unwrap_or_else(|failure| {
            Collector { turn, binding, report }.fail_mutation(Reason::Forbidden, failure);
            invocations.get_or_insert_with(Vec::new);
            (Match::No, Vec::new())
        });
        for param in params {
            let address = |param: &Option<Arc<Document>>| param.as_ref().map(Arc::as_ptr);
            if only.is_some_and(|only| {
                !only.iter().any(|(own, other)| *own == position && address(other) == address(&param))
            }) {
                continue;
            }
            let checkpoint = draft.checkpoint();
            let result = matching::in_named_version(found.min(bound), turn)
                .and_then(|()| contain(|| run_steps(turn, binding, param.as_deref(), arena, draft, report)));
            let has_run = result.unwrap_or_else(|failure| {
                Collector { turn, binding, report }.fail_mutation(Reason::Invalid, failure);
                false
            });
            if undoes_failure && report.verdict >= Verdict::Error {
                draft.restore(checkpoint);
            }
            // kube-apiserver runs the whole of its own chain again, whatever each part did the first time.
            let runs_again = has_run || policy.spec.chain_position.is_some();
            invocations.get_or_insert_with(Vec::new).extend(runs_again.then_some((position, param)));
        }
    }
    invocations
}

/// An invocation here has the position of a part.
fn mutate_parts(
    turn: &Turn<'_>,
    arena: &mut Arena,
    draft: &mut Draft<'_>,
    report: &mut Report,
    only: Option<&[Invocation]>,
) -> Option<Vec<Invocation>> {
    let (checkpoint, mut invocations) = (draft.checkpoint(), Vec::new());
    let has_applied = parts::run(turn, Phase::Mutate, arena, report, |position, turn, arena, report| {
        let is_due = only.is_none_or(|only| only.iter().any(|(own, _)| *own == position));
        let Some(Some(own)) = is_due.then(|| mutate(turn, arena, draft, report, None)) else { return false };
        invocations.extend((!own.is_empty()).then_some((position, None)));
        report.has_judged = report.verdict == Verdict::Mutate;
        true
    });
    if turn.compiled.conventions().undoes_failed_mutations && report.verdict >= Verdict::Error {
        draft.restore(checkpoint);
    }
    has_applied.then_some(invocations)
}

/// Tells whether the match conditions held.
fn run_steps(
    turn: &Turn<'_>,
    binding: Option<usize>,
    param: Option<&Document>,
    arena: &mut Arena,
    draft: &mut Draft<'_>,
    report: &mut Report,
) -> Result<bool, Failure> {
    turn.check_clock(Instant::now())?;
    recycle(arena);
    if !turn.conditions_hold(&mut turn.frame(arena, draft.current(), param))? {
        return Ok(false);
    }
    for (i, evaluator) in turn.compiled.evaluators(Phase::Mutate).enumerate() {
        if i > 0 {
            turn.check_clock(Instant::now())?;
        }
        recycle(arena);
        let mut call = Call::new(Collector { turn, binding, report }, arena, draft.current(), param);
        if let Some(edit) = evaluator.mutate(&mut call, draft)?
            && draft.commit(edit, arena)?
        {
            call.raise(Verdict::Mutate);
        }
        if call.is_last_step {
            break;
        }
    }
    Ok(true)
}
