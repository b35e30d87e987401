//! Saving how far the task has come, and telling its policy's status what is in its way.

use tokio::time::Instant;
use tollgate_resources::Operations;

use super::{Follower, Role};
use crate::resources::RETRY_INTERVAL;
use crate::resources::board::summary;
use crate::resources::feeds::Health;
use crate::resources::store::MAX_OWED;

impl Follower<'_> {
    pub(super) async fn report(&mut self) {
        (self.next_report, self.last_report) = (None, Instant::now());
        let owed = self.agenda.entries().filter(|(_, it)| it.owed != Operations::NONE).take(MAX_OWED + 1);
        let owed = std::collections::BTreeMap::from_iter(owed.map(|(uid, it)| (uid.to_string(), it.owed)));
        // The marks stay where they are while more is owed than a record has room for.
        if self.has_listed
            && self.listing.is_none()
            && owed.len() <= MAX_OWED
            && (self.has_history_to_save || owed != self.record.owed)
        {
            let marks = self
                .sources
                .iter()
                .zip(&self.histories)
                .map(|(source, history)| (source.served.resource(), history.end));
            (self.record.handled, self.record.owed) = (marks.collect(), owed);
            (self.record.passed, self.has_history_to_save) = (Some(self.task.revision()), false);
        }
        let unsaved = self.shared.store.save(self.task.id(), Some(&self.record)).await.err();
        if unsaved.is_some() {
            self.next_report = Some(Instant::now() + RETRY_INTERVAL);
        }
        let (mut obstacle, mut troubles) = (self.list_failure.clone(), Vec::from_iter(unsaved));
        for (role, feed) in self.feeds.iter() {
            let is_needed = matches!(role, Role::Triggers(_))
                || self.record.kinds.iter().any(|it| it.resource() == feed.served.resource());
            match feed.health() {
                Health::Failed(cause) if is_needed => obstacle = Some(cause),
                Health::Failed(cause) => {
                    troubles.push(format!("{cause}; until then, a change to those is noticed within an hour"))
                }
                _ => {}
            }
        }
        if self.has_listed || obstacle.is_some() {
            let troubles = troubles.iter().chain(self.agenda.entries().flat_map(|(_, it)| &it.troubles));
            self.shared.board.tell(self.task, obstacle.map(|cause| ("Unreadable", cause)), summary(troubles));
        }
    }
}
