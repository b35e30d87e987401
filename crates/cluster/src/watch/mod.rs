//! Listing and watching one resource, for as long as anyone listens.
//!
//! kube's own watcher decodes a page into typed objects, so that one odd object fails them all, and takes five minutes
//! to notice a silent connection. It also misses a restore of etcd, which [`history`] explains.

mod changes;
pub(crate) mod history;
mod list;

use std::time::Duration;

use futures_util::stream::BoxStream;
use serde::Deserialize;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_stream::wrappers::ReceiverStream;
use tollgate_value::{Arena, Document, Map, Value, json};

use self::history::Witness;
use crate::discovery::Served;
use crate::{Api, Error, Wanted};

const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(4);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);
/// A pause between two calls that is too short to restore etcd and restart kube-apiserver in.
const BRIEF_PAUSE: Duration = Duration::from_secs(2);
pub(crate) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub(crate) const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// An event is one thing that a watch has learnt about its resource, or about its own connection.
pub enum Event {
    /// A consistent list begins. Whatever it has not named by the next `Listed` is gone.
    Listing {
        namespaced: bool,
    },
    /// As it is now, without `managedFields`.
    Object(Document),
    Deleted(Document),
    Listed,
    /// kube-apiserver has accepted a watch from where the last one ended.
    Alive,
    /// It will be tried again.
    Failed(String),
    /// The cluster has no such resource, and so no such objects.
    NotServed,
    /// The cluster has gone back in time, so what was delivered may be untrue. A list follows.
    Rewound,
}

/// This is how the latest step of a watch went.
#[derive(PartialEq)]
enum Health {
    Watching,
    NotServed,
    Failed(Error),
}

struct Follower {
    api: Api,
    /// Tells this watch from the others of the process.
    id: u64,
    whole: bool,
    events: mpsc::Sender<Event>,
    /// `None` calls for a list.
    position: Option<Position>,
    /// The count of rewinds that this watch has acted on.
    rewinds: u64,
    backoff: Duration,
}

/// A `Position` says where the next watch starts, and how to tell that the cluster's history still leads there.
struct Position {
    version: String,
    witness: Witness,
    /// A watch that starts before this time follows the last call without a break.
    unbroken_until: Option<Instant>,
}

impl Api {
    /// Unless `whole`, objects may have their metadata only. Dropping the stream ends the watch.
    pub fn watch(&self, wanted: Wanted, whole: bool) -> BoxStream<'static, Event> {
        let (events, receiver) = mpsc::channel(128);
        let mut rewinds = self.history.rewinds();
        let follower = Follower {
            api: self.clone(),
            id: fastrand::u64(1..),
            whole,
            events: events.clone(),
            position: None,
            rewinds: *rewinds.borrow_and_update(),
            backoff: MIN_BACKOFF,
        };
        tokio::spawn(async move {
            // A follower that is dropped because of a rewind still leaves its suspect for the next.
            tokio::select! { biased; () = follower.run(wanted, rewinds) => {}, () = events.closed() => {} }
        });
        Box::pin(ReceiverStream::new(receiver))
    }

    /// Reads a Namespace past every cache.
    pub async fn namespace(&self, name: &str) -> Result<Option<Document>, Error> {
        self.object(tollgate_policy::built_in::BuiltInKind::NAMESPACE, "", name).await
    }
}

impl Follower {
    /// Follows the resource, and starts afresh whenever any part of the process finds that the cluster has gone back.
    async fn run(mut self, wanted: Wanted, mut rewinds: watch::Receiver<u64>) {
        let mut served = None;
        loop {
            tokio::select! { biased; _ = rewinds.changed() => {}, () = self.follow(&wanted, &mut served) => {} }
            (self.rewinds, self.backoff) = (*rewinds.borrow_and_update(), MIN_BACKOFF);
            if let Some((position, served)) = self.position.take().zip(served.as_ref()) {
                self.api.history.add_suspect(served, &position.witness.place);
            }
            self.send(Event::Rewound).await;
        }
    }

    async fn follow(&mut self, wanted: &Wanted, served: &mut Option<Served>) {
        let mut last_health = Health::Watching;
        loop {
            let health = match &*served {
                Some(served) => self.step(served).await.map_or_else(Health::Failed, |()| Health::Watching),
                None => match self.api.discover(wanted).await {
                    Ok(Some(found)) => {
                        *served = Some(found);
                        continue;
                    }
                    Ok(None) => Health::NotServed,
                    Err(error) => Health::Failed(error),
                },
            };
            match &health {
                Health::Watching => {}
                Health::NotServed => {
                    self.position = None;
                    self.send(Event::NotServed).await;
                    sleep(DISCOVERY_INTERVAL).await;
                }
                Health::Failed(error) => {
                    // 410: the version is too old. 504: it is newer than any that kube-apiserver has.
                    self.position.take_if(|_| [404, 410, 504].iter().any(|code| error.has_code(*code)));
                    served.take_if(|_| error.has_code(404));
                    if error.has_code(410) {
                        sleep(MIN_BACKOFF).await;
                        continue;
                    }
                    // A kube-apiserver that is only busy has not gone away.
                    if let Some(position) = self.position.as_mut().filter(|_| !error.has_code(429)) {
                        position.unbroken_until = None;
                    }
                    self.send(Event::Failed(error.to_string())).await;
                    self.back_off().await;
                }
            }
            match &health {
                _ if health == last_health => {}
                Health::Watching => tracing::info!(resource = %wanted, "watching again"),
                Health::NotServed => {
                    tracing::warn!(resource = %wanted, "the cluster does not serve this resource, so it has no such objects")
                }
                Health::Failed(error) => tracing::warn!(resource = %wanted, %error, "cannot watch; trying again"),
            }
            last_health = health;
        }
    }

    async fn back_off(&mut self) {
        sleep(self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.backoff = MAX_BACKOFF.min(self.backoff * 2);
    }

    async fn send(&self, event: Event) {
        // Without a listener this task is about to be dropped.
        let _ = self.events.send(event).await;
    }

    async fn step(&mut self, served: &Served) -> Result<(), Error> {
        if self.position.is_some() { self.watch(served).await } else { self.list(served).await }
    }
}

/// An object that nests too deep keeps its metadata, so that it is counted and does not hold up the others.
pub(crate) fn decode(served: &Served, text: &str) -> Result<Document, Error> {
    #[derive(Deserialize)]
    struct Shallow {
        metadata: Metadata,
    }
    #[derive(Deserialize, serde::Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        name: String,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        labels: Option<std::collections::BTreeMap<String, String>>,
    }
    let arena = Arena::new();
    let object = json::parse(&arena, text).or_else(|_| {
        let Shallow { metadata } = serde_json::from_str(text).or(Err(Error::Malformed))?;
        json::parse(&arena, arena.alloc_str(&serde_json::json!({"metadata": metadata}).to_string()))
            .or(Err(Error::Malformed))
    })?;
    let map = |fields: Vec<_>| {
        Value::Map(Map::new(
            arena.alloc_slice_fill_iter(fields.into_iter().map(|(name, value)| (Value::String(name), value))),
        ))
    };
    let metadata = map(object.get("metadata").fields().filter(|(name, _)| *name != "managedFields").collect());
    // The items of a list have no type of their own.
    let own = [
        ("apiVersion", Value::String(&served.api_version)),
        ("kind", Value::String(&served.kind)),
        ("metadata", metadata),
    ];
    let others = object.fields().filter(|(name, _)| own.iter().all(|(taken, _)| taken != name));
    Ok(Document::new(map(own.into_iter().chain(others).collect())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn decoded(text: &str) -> serde_json::Value {
        let served = Served {
            api_version: "v1".into(),
            kind: "Namespace".into(),
            plural: "namespaces".into(),
            namespaced: false,
        };
        json::write(decode(&served, text).unwrap().value(), &mut { usize::MAX }).unwrap()
    }

    #[test]
    fn an_object_gains_its_type_and_loses_its_managed_fields() {
        assert_eq!(
            decoded(r#"{"metadata": {"name": "a", "managedFields": [{}]}, "spec": {"n": 9007199254740993}}"#),
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}, "spec": {"n": 9007199254740993u64}})
        );
    }

    #[test]
    fn an_object_that_nests_too_deep_keeps_its_metadata() {
        let text =
            format!(r#"{{"spec": {}{}, "metadata": {{"name": "a", "uid": "u"}}}}"#, "[".repeat(9000), "]".repeat(9000));
        let object =
            std::thread::Builder::new().stack_size(16 << 20).spawn(move || decoded(&text)).unwrap().join().unwrap();
        assert_eq!((&object["metadata"]["uid"], object.get("spec")), (&json!("u"), None));
    }
}
