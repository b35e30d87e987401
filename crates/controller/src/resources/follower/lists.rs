//! Listing the generated objects and the triggers, to learn of what no feed has told.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use tokio::time::Instant;
use tollgate_cluster::Error;
use tollgate_resources::{Inventory, Source, metadata};
use tollgate_value::Document;

use super::{Follower, PASS_INTERVAL, Role};
use crate::resources::RETRY_INTERVAL;
use crate::resources::feeds::Health;
use crate::resources::history::History;
use crate::resources::writer::Chain;

/// Each item has the position of its source.
type Items = BoxStream<'static, (usize, Result<Document, Error>)>;

/// This is a list of all triggers that is under way.
pub(super) struct Listing {
    pub items: Mutex<Items>,
    /// These had objects or an entry when it began. Those that it does not have are gone.
    suspects: HashSet<String>,
    /// These have been deleted since it began.
    pub deleted: HashSet<String>,
}

impl Follower<'_> {
    /// The generated objects are listed before the triggers, so a trigger that one of them names is in the list or gone.
    pub(super) async fn begin_list(&mut self) {
        self.plan_report();
        let (now, kinds) = (Instant::now(), Vec::from_iter(self.record.kinds.iter().cloned().map(Arc::new)));
        let is_pass = self.next_pass <= now;
        // A feed that becomes live has a gap, which leads here again.
        (self.next_list, self.next_pass) =
            (now + RETRY_INTERVAL, if is_pass { now + PASS_INTERVAL } else { self.next_pass });
        self.is_passing |=
            is_pass && (!self.task.task.is_unpredictable || self.record.passed != Some(self.task.revision()));
        let lacks_triggers = (0..self.sources.len()).any(|i| self.health(&Role::Triggers(i)) != Some(Health::Live));
        if lacks_triggers || kinds.iter().any(|it| self.health(&Role::Others(it.resource())) == Some(Health::Starting))
        {
            return;
        }
        // An object of a kind that is not on record could not be found after its policy is gone.
        self.list_failure = self.shared.store.save(self.task.id(), Some(&self.record)).await.err();
        if self.list_failure.is_some() {
            return;
        }
        let rewinds = *self.shared.api.rewinds().borrow();
        if std::mem::replace(&mut self.rewinds, rewinds) != rewinds {
            self.histories.iter_mut().for_each(History::go_back);
            *self.inventory = Inventory::new(self.inventory.owner.clone());
        }
        for served in kinds
            .iter()
            .filter(|it| self.health(&Role::Others(it.resource())) == Some(Health::Live))
            .collect::<Vec<_>>()
        {
            match self.inventory.list(&self.shared.site.api, served).await {
                Ok(changed) => changed.iter().for_each(|uid| self.agenda.touch(uid, false, &Chain::default())),
                Err(error) => return self.list_failure = Some(format!("cannot list {}: {error}", served.resource())),
            }
        }
        let (api, home) = (self.shared.site.api.clone(), self.task.task.home().map(str::to_owned));
        let list = move |(i, source): (usize, Source)| {
            api.list((*source.served).clone(), home.as_deref()).map(move |item| (i, item))
        };
        let items = stream::iter(self.sources.clone().into_iter().enumerate()).flat_map(list).boxed();
        let suspects =
            self.inventory.triggers().cloned().chain(self.agenda.entries().map(|(uid, _)| uid.to_string())).collect();
        self.histories.iter_mut().for_each(History::begin_list);
        (self.listing, self.next_list) =
            (Some(Listing { items: items.into(), suspects, deleted: HashSet::new() }), now + PASS_INTERVAL);
    }

    pub(super) async fn take_listed(&mut self, item: Option<(usize, Result<Document, Error>)>) {
        self.plan_report();
        match item {
            Some((source, Ok(object))) => {
                if self.listing.as_ref().is_some_and(|it| !it.deleted.contains(metadata(object.value(), "uid"))) {
                    self.see_trigger(source, object.into(), true).await;
                }
            }
            Some((source, Err(error))) => {
                self.list_failure = Some(format!("cannot list {}: {error}", self.sources[source].served.resource()));
                (self.listing, self.next_list) = (None, Instant::now() + RETRY_INTERVAL);
            }
            None => {
                self.histories.iter_mut().for_each(History::end_list);
                for uid in self.listing.take().into_iter().flat_map(|it| it.suspects) {
                    if !self.histories.iter().any(|it| it.has(&uid)) {
                        self.bury(&uid, false);
                    }
                }
                (self.has_listed, self.is_passing, self.has_history_to_save) = (true, false, true);
            }
        }
    }
}
