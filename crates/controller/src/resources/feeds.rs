//! One watch for each resource, whatever the number of tasks that follow it. A feed has only changes: a task lists for
//! itself what it needs, and does so again whenever it has missed any.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio_stream::wrappers::BroadcastStream;
use tokio_util::task::AbortOnDropHandle;
use tollgate_cluster::rights::is_forbidden;
use tollgate_cluster::{Api, Event, Served, Wanted};
use tollgate_resources::rights::advice;
use tollgate_value::Document;

/// A task may fall this many changes behind.
const BACKLOG: usize = 1024;

#[derive(Clone)]
pub(super) enum Change {
    Object(Arc<Document>),
    Deleted(Arc<Document>),
    /// Changes may have been missed, or the feed's health is another.
    Gap,
}

#[derive(Clone, PartialEq)]
pub(super) enum Health {
    Starting,
    /// Every later change will be told, if only as a gap.
    Live,
    Failed(String),
}

pub(super) struct Feeds {
    api: Api,
    /// A feed has whole objects, or only their metadata.
    open: Mutex<HashMap<(Served, bool), Weak<Feed>>>,
}

struct Feed {
    changes: broadcast::Sender<Change>,
    health: Arc<Mutex<Health>>,
    _watch: AbortOnDropHandle<()>,
}

/// A subscription starts with a gap. The feed ends with its last subscription.
pub(super) struct Subscription {
    pub served: Arc<Served>,
    feed: Arc<Feed>,
    changes: Mutex<BoxStream<'static, Change>>,
}

impl Subscription {
    pub fn health(&self) -> Health {
        self.feed.health.lock().clone()
    }
}

impl Stream for Subscription {
    type Item = Change;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Change>> {
        self.changes.get_mut().poll_next_unpin(context)
    }
}

impl Feeds {
    pub fn new(api: Api) -> Self {
        Self { api, open: Mutex::default() }
    }

    pub fn subscribe(&self, served: &Arc<Served>, is_whole: bool) -> Subscription {
        let (open, key) = (&mut *self.open.lock(), ((**served).clone(), is_whole));
        open.retain(|_, feed| feed.strong_count() > 0);
        let feed = open.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (changes, health) = (broadcast::Sender::new(BACKLOG), Arc::new(Mutex::new(Health::Starting)));
            let events = self
                .api
                .watch(Wanted::Kind { api_version: served.api_version.clone(), kind: served.kind.clone() }, is_whole);
            let watch = tokio::spawn(pass_on(served.clone(), events, changes.clone(), health.clone()));
            Arc::new(Feed { changes, health, _watch: AbortOnDropHandle::new(watch) })
        });
        open.insert(key, Arc::downgrade(&feed));
        let changes = BroadcastStream::new(feed.changes.subscribe()).map(|change| change.unwrap_or(Change::Gap));
        Subscription {
            served: served.clone(),
            feed,
            changes: stream::iter([Change::Gap]).chain(changes).boxed().into(),
        }
    }
}

async fn pass_on(
    served: Arc<Served>,
    mut events: BoxStream<'static, Event>,
    changes: broadcast::Sender<Change>,
    health: Arc<Mutex<Health>>,
) {
    let mut is_listing = false;
    while let Some(event) = events.next().await {
        let becomes =
            |next: Health| (std::mem::replace(&mut *health.lock(), next.clone()) != next).then_some(Change::Gap);
        let unwatched = |cause: &str| becomes(Health::Failed(format!("cannot watch {}: {cause}", served.resource())));
        let is_live = *health.lock() == Health::Live;
        let change = match event {
            Event::Listing { .. } | Event::Rewound => {
                is_listing = true;
                None
            }
            Event::Listed => {
                is_listing = false;
                becomes(Health::Live);
                Some(Change::Gap)
            }
            Event::Object(_) | Event::Deleted(_) if is_listing => None,
            Event::Object(object) => Some(Change::Object(object.into())),
            Event::Deleted(object) => Some(Change::Deleted(object.into())),
            Event::Alive => becomes(Health::Live),
            Event::NotServed => unwatched("the cluster does not serve it"),
            Event::Failed(cause) if is_forbidden(&cause) => unwatched(&advice(&served)),
            // The watch goes on where it was.
            Event::Failed(_) if is_live => None,
            Event::Failed(cause) => unwatched(&cause),
        };
        change.map(|change| changes.send(change));
    }
}
