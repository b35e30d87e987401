//! One watch for Namespaces, and one for each resource that some quota counts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::time::Instant;
use tollgate_cluster::Event;
use tollgate_cluster::rights::{Need, is_forbidden};
use tollgate_engine::usage::needs_whole_object;
use tollgate_ledger::BATCH;

use super::Cluster;
use super::census::Census;
use super::tally::Tally;

const NAMESPACES: &str = "namespaces";
/// The least time after a list before `partitionBy` gets another. A long list is followed by as long a rest.
const RELIST_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Watches {
    namespaces: Option<Watch>,
    resources: BTreeMap<String, Watch>,
}

struct Watch {
    events: BoxStream<'static, Event>,
    whole: bool,
    started: Instant,
    rested: Instant,
    /// It has delivered a whole list.
    complete: bool,
    served: bool,
    namespaced: bool,
    failure: Option<String>,
    is_rewound: bool,
}

pub(super) struct Taken {
    /// Some events were about Namespaces.
    pub namespaces: bool,
    /// A watch has finished its first list.
    pub listed: bool,
    /// A watch gave all that it was asked for, and may have more.
    pub more: bool,
}

/// What stands between a quota and its objects.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Sight {
    pub failure: Option<String>,
    pub not_served: Vec<String>,
    pub cluster_scoped: Vec<String>,
}

impl Watch {
    fn new(cluster: &Arc<dyn Cluster>, resource: &str, whole: bool) -> Self {
        Self {
            events: cluster.watch(resource, whole),
            whole,
            started: Instant::now(),
            rested: Instant::now(),
            complete: false,
            served: true,
            namespaced: true,
            failure: None,
            is_rewound: false,
        }
    }

    /// Applies up to `most` events, and tells how many there were.
    fn poll(&mut self, context: &mut Context<'_>, most: usize, mut apply: impl FnMut(Event)) -> usize {
        for count in 0..most {
            let Poll::Ready(Some(event)) = self.events.poll_next_unpin(context) else { return count };
            self.failure = None;
            match &event {
                Event::Listing { namespaced } => (self.served, self.namespaced) = (true, *namespaced),
                Event::Listed if self.complete => {}
                Event::Listed => {
                    (self.complete, self.rested) = (true, Instant::now() + RELIST_INTERVAL.max(self.started.elapsed()))
                }
                Event::NotServed if !self.served => continue,
                Event::NotServed => (self.served, self.complete) = (false, true),
                Event::Failed(cause) => self.failure = Some(cause.clone()),
                Event::Rewound => self.is_rewound = true,
                Event::Object(_) | Event::Deleted(_) | Event::Alive => {}
            }
            apply(event);
        }
        most
    }
}

impl Watches {
    /// Starts and stops watches to suit the quotas. Objects are listed after Namespaces, so that each is placed once.
    pub fn align(&mut self, cluster: &Arc<dyn Cluster>, census: &mut Census) {
        if census.tallies.is_empty() {
            (*self, *census) = Default::default();
            return;
        }
        if !self.namespaces.get_or_insert_with(|| Watch::new(cluster, NAMESPACES, true)).complete {
            return;
        }
        let mut wanted = BTreeMap::<String, bool>::new();
        for tally in census.tallies.values() {
            for resource in &tally.resources {
                let whole = needs_whole_object(resource) || (tally.counting.reads_object() && resource != "secrets");
                *wanted.entry(resource.clone()).or_default() |= whole;
            }
        }
        let mut relisted = BTreeSet::new();
        for tally in
            census.tallies.values().filter(|tally| tally.wants_objects || (tally.is_stale && !tally.counted.is_empty()))
        {
            let is_listing = |watch: &Watch| !watch.complete && watch.failure.is_none();
            let is_busy = |watch: &Watch| is_listing(watch) || (!tally.wants_objects && Instant::now() < watch.rested);
            if !tally.resources.iter().filter_map(|resource| self.resources.get(resource)).any(is_busy) {
                relisted.extend(tally.resources.iter().cloned());
            }
        }
        if !relisted.is_empty() {
            self.resources.retain(|resource, _| !relisted.contains(resource));
            for (_, tally) in census.tallies.iter_mut().filter(|(_, tally)| tally.resources.is_subset(&relisted)) {
                (tally.wants_objects, tally.is_stale) = (false, false);
            }
        }
        for (resource, _) in self.resources.extract_if(.., |resource, _| !wanted.contains_key(resource)) {
            census.apply(&resource, Event::NotServed);
        }
        for (resource, whole) in wanted {
            if self.resources.get(&resource).is_none_or(|watch| whole && !watch.whole) {
                self.resources.insert(resource.clone(), Watch::new(cluster, &resource, whole));
            }
        }
    }

    /// Applies about a batch of events, from all watches alike.
    pub fn poll(&mut self, context: &mut Context<'_>, census: &mut Census) -> Poll<Taken> {
        let (most, complete) = (BATCH.div_ceil(self.resources.len().max(1)), self.complete());
        let namespaces = self
            .namespaces
            .as_mut()
            .map_or(0, |watch| watch.poll(context, most, |event| census.apply_to_namespaces(event)));
        let counts = self
            .resources
            .iter_mut()
            .map(|(resource, watch)| watch.poll(context, most, |event| census.apply(resource, event)));
        match counts.fold(namespaces, usize::max) {
            0 => Poll::Pending,
            count => Poll::Ready(Taken {
                namespaces: namespaces > 0,
                listed: self.complete() > complete,
                more: count == most,
            }),
        }
    }

    fn complete(&self) -> usize {
        self.resources.values().chain(&self.namespaces).filter(|watch| watch.complete).count()
    }

    /// Gives the watches that have only changes left to deliver, each with its resource.
    pub fn into_streams(self) -> Vec<(String, BoxStream<'static, Event>)> {
        self.resources
            .into_iter()
            .filter(|(_, watch)| watch.complete)
            .map(|(name, watch)| (name, watch.events))
            .collect()
    }

    /// Gives the resources that the tally has seen in full, and has yet to count.
    pub fn uncounted(&self, tally: &Tally) -> BTreeSet<String> {
        let is_listed = |resource: &&String| self.resources.get(*resource).is_some_and(|watch| watch.complete);
        tally.resources.difference(&tally.counted).filter(|it| !tally.wants_objects && is_listed(it)).cloned().collect()
    }

    /// Tells whether the tally has all that the watches of its counted resources have delivered, and they still deliver.
    pub fn is_current(&self, tally: &Tally) -> bool {
        let mut watches =
            tally.counted.iter().map(|resource| self.resources.get(resource)).chain([self.namespaces.as_ref()]);
        !(tally.counted.is_empty() || tally.is_stale || tally.wants_objects)
            && watches.all(|watch| watch.is_some_and(|watch| watch.complete && watch.failure.is_none()))
    }

    /// Whether some watch has said that the cluster went back in time.
    pub fn is_rewound(&self) -> bool {
        self.resources.values().chain(&self.namespaces).any(|watch| watch.is_rewound)
    }

    pub fn is_namespaced(&self, resource: &str) -> bool {
        self.resources.get(resource).is_none_or(|watch| watch.namespaced)
    }

    pub fn sight(&self, tally: &Tally) -> Sight {
        let counted = || tally.resources.iter().map(|resource| (resource.as_str(), self.resources.get(resource)));
        let mut all = counted().chain([(NAMESPACES, self.namespaces.as_ref())]);
        let named = |test: fn(&Watch) -> bool| {
            counted().filter(|(_, watch)| watch.is_some_and(test)).map(|(name, _)| name.to_owned()).collect()
        };
        Sight {
            failure: all.find_map(|(resource, watch)| match watch?.failure.as_ref()? {
                cause if is_forbidden(cause) => Some(Need::Count.unmet(resource)),
                cause => Some(format!("cannot watch {resource}: {cause}")),
            }),
            not_served: named(|watch| !watch.served),
            cluster_scoped: named(|watch| !watch.namespaced),
        }
    }
}
