//! A plugin's turn: whether it applies, and what becomes of its ruling.

use tollgate_policy::matching::Match;
use tollgate_policy::{Action, Binding, Phase, Reason};
use tollgate_value::text::truncate;
use tollgate_value::{Arena, Value};

use super::call::{Call, Refusal, Stop};
use crate::evaluation::{Turn, contain};
use crate::matching::{Applies, policy_applies};
use crate::mutate::Edit;
use crate::outcome::{Cause, Finding, Report, Verdict};

const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// Gives the changes to make to `object`; `None` if the plugin does not apply.
pub(crate) fn run(
    turn: &Turn<'_>,
    phase: Phase,
    arena: &Arena,
    object: Value<'_>,
    report: &mut Report,
) -> Option<Vec<Edit>> {
    let (policy, review) = (&turn.compiled.policy, turn.review);
    let binding =
        policy.bindings_in(phase).find(|binding| binding.resources.matches_rules(&review.attributes) == Match::Yes)?;
    let applies = match policy_applies(turn, object) {
        Ok(Applies::No) => return None,
        Ok(Applies::Excepted(exception)) => {
            report.except(exception);
            return Some(Vec::new());
        }
        applies => applies,
    };
    let mut call = Call::new(turn, arena, object);
    let ruling = contain(|| {
        applies?;
        let body = match (&turn.compiled.code.body, turn.spec().conditions.is_empty()) {
            (Ok(body), true) => Some(body),
            _ => turn.enter(&mut turn.frame(arena, object, &None))?,
        };
        Ok(match body.and_then(|body| body.plugin.as_ref()) {
            Some(plugin) if phase == Phase::Mutate => plugin.mutate(&mut call),
            Some(plugin) => plugin.validate(&mut call),
            None => Ok(()),
        })
    });
    for finding in call.findings {
        match finding {
            Finding::Warning(_) => report.raise(Verdict::Warn),
            Finding::FailedOpen(cause) => report.raise(cause.into()),
            _ => {}
        }
        report.add(finding);
    }
    match ruling {
        Ok(Ok(())) => return Some(call.edits),
        Ok(Err(Stop::Refused(refusal))) => act(turn, binding, *refusal, report),
        Ok(Err(Stop::Failed(failure))) | Err(failure) if turn.fails_closed(report, &failure) => {
            let reason =
                if failure.cause == Cause::Overloaded { Reason::ServiceUnavailable } else { Reason::InternalError };
            let prefix = format!("{} '{}' denied request: ", policy.kind, policy.name);
            act(turn, binding, Refusal { prefix, text: failure.message, reason, cause: None }, report);
        }
        _ => {}
    }
    Some(Vec::new())
}

fn act(turn: &Turn<'_>, binding: &Binding, refusal: Refusal, report: &mut Report) {
    let (policy, text) = (&turn.compiled.policy, truncate(&refusal.text, MAX_MESSAGE_BYTES));
    for action in &binding.actions {
        let (verdict, finding) = match action {
            Action::Deny => {
                let (message, reason, cause) =
                    (format!("{}{text}", refusal.prefix), refusal.reason, refusal.cause.clone());
                (Verdict::Deny, Finding::Denial { message, reason, code: reason.code(), is_whole: true, cause })
            }
            Action::Warn => (
                Verdict::Warn,
                Finding::Warning(format!("Validation failed for {} '{}': {text}", policy.kind, policy.name)),
            ),
            Action::Audit => {
                let (message, actions) = (text.to_owned(), binding.actions.clone());
                (Verdict::Audit, Finding::Audit { message, binding: None, expression_index: 0, actions })
            }
        };
        report.raise(verdict);
        report.add(finding);
    }
}
