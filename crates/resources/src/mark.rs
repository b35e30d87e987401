//! Moments in the history of a resource, by which a task tells the triggers that are newer than it is.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tollgate_engine::counting::identity;
use tollgate_policy::Task;
use tollgate_value::{Arena, Value, json::borrow};

use crate::labels::OWN_MANAGER;
use crate::place::metadata;
use crate::run::Operations;

/// A mark is a moment in the history of a resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Mark {
    /// This is a resource version.
    pub version: u64,
    /// This is in Unix seconds. Whatever has a later `creationTimestamp` came after the mark.
    pub created: i64,
}

/// Reads a time in an object as Unix seconds.
pub fn second(time: &str) -> Option<i64> {
    time.parse().ok().map(jiff::Timestamp::as_second)
}

impl Mark {
    pub fn of(object: Value<'_>) -> Self {
        Self { version: identity(object).1, created: second(metadata(object, "creationTimestamp")).unwrap_or_default() }
    }

    /// Gives the moment at which a policy in the cluster got its task, or `None` if the task is to begin now. Tollgate has
    /// run tasks there since `first_run`.
    pub fn of_policy(task: &Task, policy: &Json, first_run: i64) -> Option<Self> {
        let (metadata, status) = (&policy["metadata"], &policy["status"]);
        let mark = Some(Self::of(borrow(&Arena::new(), policy))).filter(|mark| mark.created > 0)?;
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let is_ready = status["conditionStatus"]["ready"] == true
            || conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
        // Kyverno has acted for the triggers so far. To do that again would bring back what people have deleted since.
        if is_ready && mark.created <= first_run && !task.synchronizes() {
            return None;
        } else if metadata["generation"] == 1 {
            return Some(mark);
        }
        let writes =
            metadata["managedFields"].as_array().into_iter().flatten().filter(|it| it["subresource"].is_null());
        Some(Self { created: writes.filter_map(|it| second(it["time"].as_str()?)).max()?, ..mark })
    }

    /// Tells whether an older object has been changed since this mark by tasks and by nobody else, as far as its
    /// `managedFields` show.
    pub(crate) fn precedes_only_own_writes(self, object: &Json) -> bool {
        let is_later = |entry: &&Json| entry["time"].as_str().and_then(second) >= Some(self.created);
        let mut later =
            object["metadata"]["managedFields"].as_array().into_iter().flatten().filter(is_later).peekable();
        later.peek().is_some() && later.all(|entry| entry["manager"] == OWN_MANAGER)
    }

    /// Gives what has happened to an object since this mark. Within the mark's own second, that cannot be told.
    pub fn changes(self, object: Self) -> Operations {
        match object.created.cmp(&self.created) {
            std::cmp::Ordering::Greater => Operations::CREATE,
            _ if object.version <= self.version => Operations::NONE,
            std::cmp::Ordering::Equal => Operations::BOTH,
            std::cmp::Ordering::Less => Operations::UPDATE,
        }
    }
}
