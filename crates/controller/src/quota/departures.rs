//! The objects that were deleted lately, which no new count can show.
//!
//! After a loss of data, gateways put back the holds of writes that may have been stored and deleted since. Those would take
//! up quota for a whole horizon. So the deletions outlive a term, and its watches go on until the next has its own.

use std::collections::{HashMap, VecDeque};
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tollgate_cluster::Event;
use tollgate_engine::counting::identity;
use tollgate_ledger::{BATCH, stored_name};
use tollgate_value::Value;

use super::census::{Name, entry_of};

/// Gateways forget a released hold within a second, so only the latest deletions matter.
const MAX_DEPARTURES: usize = 20_000;
/// A name that is used again and again keeps the uids of this many objects.
const MAX_UIDS: usize = 64;

#[derive(Default)]
pub(super) struct Departures {
    uids: HashMap<Name, VecDeque<Box<str>>>,
    /// The oldest comes first.
    order: VecDeque<(Name, Box<str>)>,
    /// These are the watches of an earlier term, each with its resource.
    pub watches: Vec<(String, BoxStream<'static, Event>)>,
}

impl Departures {
    /// Gives the name of the object's entry.
    pub fn note(&mut self, resource: &str, object: Value<'_>) -> Name {
        let (name, uid) = (Name::from(&*stored_name(&entry_of(resource, object))), identity(object).0);
        let uids = self.uids.entry(name.clone()).or_default();
        uids.truncate(MAX_UIDS - 1);
        uids.push_front(uid.into());
        self.order.push_back((name.clone(), uid.into()));
        if self.order.len() > MAX_DEPARTURES
            && let Some((oldest, uid)) = self.order.pop_front()
            && let Some(uids) = self.uids.get_mut(&oldest)
        {
            uids.retain(|other| *other != uid);
            if uids.is_empty() {
                self.uids.remove(&oldest);
            }
        }
        name
    }

    pub fn of(&self, name: &str) -> impl Iterator<Item = &str> {
        self.uids.get(name).into_iter().flatten().map(|uid| &**uid)
    }

    /// Takes about a batch of events from each earlier watch, and gives the entries of the objects that were deleted.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Vec<Name>> {
        let mut events = Vec::new();
        for (resource, watch) in &mut self.watches {
            let next = || if let Poll::Ready(event) = watch.poll_next_unpin(context) { event } else { None };
            events.extend(std::iter::from_fn(next).take(BATCH).map(|event| (resource.clone(), event)));
        }
        if events.iter().any(|(_, event)| matches!(event, Event::Rewound)) {
            // A restore of etcd brings objects back under their old uids.
            *self = Self::default();
            return Poll::Ready(Vec::new());
        }
        let deleted = events.iter().filter_map(|(resource, event)| match event {
            Event::Deleted(object) => Some(self.note(resource, object.value())),
            _ => None,
        });
        if events.is_empty() { Poll::Pending } else { Poll::Ready(deleted.collect()) }
    }
}
