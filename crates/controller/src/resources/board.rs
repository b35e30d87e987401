//! How each task is doing, for its policy's status, the log and the metrics.

use std::collections::HashMap;

use metrics::{describe_gauge, gauge};
use tokio::sync::watch;
use tollgate_engine::CompiledTask;

use crate::publish::Obstacle;

/// This is what is known of one task.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct State {
    pub revision: u64,
    pub obstacle: Obstacle,
    pub warnings: Vec<String>,
    /// This names another task that it has been at odds with, and says over what.
    pub dispute: Option<(String, String)>,
}

/// These are by the task's id.
pub(crate) type States = HashMap<String, State>;

pub(crate) struct Board(watch::Sender<States>);

impl Board {
    pub fn new(states: watch::Sender<States>) -> Self {
        describe_gauge!("tollgate_tasks", "Rules that generate, change or delete stored objects, by state.");
        Self(states)
    }

    fn change(&self, change: impl FnOnce(&mut States) -> bool) {
        if self.0.send_if_modified(change) {
            let word = |it: &State| match it {
                State { obstacle: Some(_), .. } => "stopped",
                _ if it.warnings.is_empty() && it.dispute.is_none() => "working",
                _ => "troubled",
            };
            let states = self.0.borrow();
            for state in ["working", "troubled", "stopped"] {
                gauge!("tollgate_tasks", "state" => state)
                    .set(states.values().filter(|it| word(it) == state).count() as f64);
            }
        }
    }

    pub fn tell(&self, task: &CompiledTask, obstacle: Obstacle, warnings: Vec<String>) {
        self.change(|states| {
            let old = states.get(task.id());
            if let Some((reason, message)) =
                obstacle.as_ref().filter(|_| old.is_none_or(|old| old.obstacle != obstacle))
            {
                tracing::error!(policy = task.id(), reason, "a rule for stored objects is not at work: {message}");
            }
            if let Some(warning) = warnings.first().filter(|it| old.is_none_or(|old| !old.warnings.contains(it))) {
                tracing::warn!(policy = task.id(), "{warning}");
            }
            let state =
                State { revision: task.revision(), obstacle, warnings, dispute: old.and_then(|it| it.dispute.clone()) };
            states.insert(task.id().into(), state.clone()) != Some(state)
        });
    }

    /// Names each of two tasks in the other's state, until one of them changes.
    pub fn dispute(&self, tasks: [&str; 2], subject: &str) {
        self.change(|states| {
            let mut is_new = false;
            for [own, other] in [tasks, [tasks[1], tasks[0]]] {
                if let Some(state) = states.get_mut(own).filter(|it| it.dispute.is_none()) {
                    tracing::warn!(policy = own, other, "two rules undo each other's changes to {subject}");
                    (state.dispute, is_new) = (Some((other.into(), subject.into())), true);
                }
            }
            is_new
        });
    }

    pub fn end_disputes(&self, id: &str) {
        self.change(|states| {
            states.iter_mut().filter_map(|(own, it)| it.dispute.take_if(|(other, _)| own == id || other == id)).count()
                > 0
        });
    }

    pub fn keep_only(&self, is_kept: impl Fn(&str) -> bool) {
        let gone = Vec::from_iter(self.0.borrow().keys().filter(|id| !is_kept(id)).cloned());
        for id in gone {
            self.end_disputes(&id);
            self.change(|states| states.remove(&id).is_some());
        }
    }
}

/// Gives the first few of some troubles, and the number of the others.
pub(super) fn summary<'a>(troubles: impl Iterator<Item = &'a String>) -> Vec<String> {
    const SHOWN: usize = 3;
    let all = std::collections::BTreeSet::from_iter(troubles);
    let more = all.len().checked_sub(SHOWN).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    all.into_iter().take(SHOWN).map(|it| tollgate_value::text::truncate(it, 600).to_owned()).chain(more).collect()
}
