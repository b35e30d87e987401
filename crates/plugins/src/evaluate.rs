//! Running a plugin as a step of its policy.

use tollgate_engine::{self as engine, Draft, Edit, Evaluator, Failure, Violation};
use tollgate_policy::Action;
use tollgate_value::text::truncate;

use crate::call::{Admission, Call, Refusal, Rejection};
use crate::controllers::Plugin;
use crate::edit::Change;

const MAX_MESSAGE_BYTES: usize = 16 << 10;

pub(crate) struct PluginEvaluator(pub Box<dyn Plugin>);

/// Lets the plugin `decide`, reports what it finds, and gives its changes unless it refused.
fn run<'f>(
    outer: &mut engine::Call<'f>,
    decide: impl FnOnce(&mut Call<'f>) -> Admission,
) -> Result<Vec<Change<'f>>, Failure> {
    let mut call = Call::new(outer.turn, outer.arena, outer.object);
    let admission = decide(&mut call);
    call.findings.into_iter().for_each(|finding| outer.add(finding));
    match admission {
        Ok(()) => Ok(call.edits),
        Err(Rejection::Failed(failure)) => Err(failure),
        Err(Rejection::Refused(refusal)) => {
            let Refusal { prefix, text, reason, cause } = *refusal;
            outer.violate_each(|action| {
                let prefix = if action == Action::Deny { prefix.as_str() } else { "" };
                let message = format!("{prefix}{}", truncate(&text, MAX_MESSAGE_BYTES));
                Violation { status_cause: cause.clone(), ..Violation::new(reason, message) }
            });
            Ok(Vec::new())
        }
    }
}

impl Evaluator for PluginEvaluator {
    fn validate<'f>(&'f self, call: &mut engine::Call<'f>) -> Result<(), Failure> {
        run(call, |call| self.0.validate(call)).map(drop)
    }

    fn mutate<'k: 'f, 'f>(
        &'f self,
        call: &mut engine::Call<'f>,
        draft: &Draft<'k>,
    ) -> Result<Option<Edit<'k, 'f>>, Failure> {
        let changes = run(call, |call| self.0.mutate(call))?;
        if changes.is_empty() {
            return Ok(None);
        }
        let mut edit = draft.edit()?;
        let applied = changes.iter().try_for_each(|change| change.apply(&mut edit.object));
        applied.map(|()| Some(edit)).ok_or_else(|| Failure::error("the object does not have the shape of its kind"))
    }

    fn may_quote_values(&self) -> bool {
        false
    }
}
