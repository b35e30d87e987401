//! What the tasks of a policy add to its status.

use tollgate_engine::CompiledTask;

use super::Standing;
use crate::resources::States;

/// Gives the standing of a policy's tasks unless all are at work, and adds their troubles to `warnings`. Without `states`,
/// the controller runs no task.
pub(super) fn standing(
    tasks: &[&CompiledTask],
    states: Option<&States>,
    warnings: &mut Vec<String>,
) -> Option<Standing> {
    let mut worst = None;
    for task in tasks {
        let named = |text: &str| {
            if task.task.rule.is_empty() { text.to_owned() } else { format!("the rule {}: {text}", task.task.rule) }
        };
        let state = states.and_then(|it| it.get(task.id())).filter(|state| state.revision == task.revision());
        let own = match (task.mistake(), &task.task.refusal, state) {
            (Some(mistake), ..) => Some(Standing::Blocked("Invalid", named(&format!("{mistake}; it does nothing")))),
            (_, Some(refusal), _) => {
                Some(Standing::Blocked("Unsupported", named(&format!("{refusal}; it does nothing"))))
            }
            _ if states.is_none() => Some(Standing::Blocked(
                "NotManaged",
                named(
                    "it acts on stored objects, which needs the controller's --manage-resources (in the chart, manageResources)",
                ),
            )),
            (.., None) => Some(Standing::Spreading),
            (.., Some(state)) => {
                state.obstacle.as_ref().map(|(reason, message)| Standing::Blocked(reason, named(message)))
            }
        };
        let disputes = state
            .iter()
            .flat_map(|it| &it.dispute)
            .map(|(other, subject)| format!("it fights with {other} over {subject}"));
        warnings
            .extend(state.iter().flat_map(|it| &it.warnings).cloned().chain(disputes).map(|warning| named(&warning)));
        worst = if matches!(worst, Some(Standing::Blocked(..))) { worst } else { own.or(worst) };
    }
    worst
}
