//! Listing and watching one resource, for as long as anyone listens.
//!
//! kube's own watcher decodes a page into typed objects, so that one odd object fails them all, and takes five minutes
//! to notice a silent connection.

use std::time::Duration;

use futures_util::stream::BoxStream;
use http_body_util::BodyExt;
use hyper::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;
use tollgate_cel::{Arena, Document, Map, Value, json};

use crate::api::{CALL_TIMEOUT, JSON, escape, within};
use crate::discovery::Served;
use crate::{Api, Error, Wanted};

const PAGE: usize = 500;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_EVENT_BYTES: usize = 64 << 20;
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(4);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);
pub(crate) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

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
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

#[derive(Deserialize)]
struct Change<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

struct Follower {
    api: Api,
    whole: bool,
    events: mpsc::Sender<Event>,
    /// Where the next watch starts. `None` calls for a list.
    version: Option<String>,
    backoff: Duration,
}

impl Api {
    /// Unless `whole`, objects may have their metadata only. Dropping the stream ends the watch.
    pub fn watch(&self, wanted: Wanted, whole: bool) -> BoxStream<'static, Event> {
        let (events, receiver) = mpsc::channel(128);
        let follower =
            Follower { api: self.clone(), whole, events: events.clone(), version: None, backoff: MIN_BACKOFF };
        tokio::spawn(async move {
            tokio::select! { () = follower.follow(wanted) => {}, () = events.closed() => {} }
        });
        Box::pin(ReceiverStream::new(receiver))
    }

    /// Reads a Namespace past every cache.
    pub async fn namespace(&self, name: &str) -> Result<Option<Document>, Error> {
        self.object(&tollgate_policy::plugins::Stored::new("v1", "Namespace", "namespaces"), "", name).await
    }
}

impl Follower {
    async fn follow(mut self, wanted: Wanted) {
        let (mut served, mut last_problem) = (None, None);
        loop {
            let problem = match &served {
                Some(served) => self.step(served).await.err().map(Some),
                None => match self.api.discover(&wanted).await {
                    Ok(Some(found)) => {
                        served = Some(found);
                        continue;
                    }
                    result => Some(result.err()),
                },
            };
            match &problem {
                None => {}
                Some(None) => {
                    self.version = None;
                    self.send(Event::NotServed).await;
                    sleep(DISCOVERY_INTERVAL).await;
                }
                Some(Some(error)) => {
                    // 410: the version is too old. 504: it is newer than any that kube-apiserver has.
                    self.version.take_if(|_| [404, 410, 504].iter().any(|code| error.has_code(*code)));
                    served.take_if(|_| error.has_code(404));
                    if error.has_code(410) {
                        sleep(MIN_BACKOFF).await;
                        continue;
                    }
                    self.send(Event::Failed(error.to_string())).await;
                    sleep(self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                    self.backoff = MAX_BACKOFF.min(self.backoff * 2);
                }
            }
            match &problem {
                _ if problem == last_problem => {}
                None => tracing::info!(resource = %wanted, "watching again"),
                Some(None) => {
                    tracing::warn!(resource = %wanted, "the cluster does not serve this resource, so it has no such objects")
                }
                Some(Some(error)) => tracing::warn!(resource = %wanted, %error, "cannot watch; trying again"),
            }
            last_problem = problem;
        }
    }

    async fn send(&self, event: Event) {
        // Without a listener this task is about to be dropped.
        let _ = self.events.send(event).await;
    }

    async fn step(&mut self, served: &Served) -> Result<(), Error> {
        match self.version.clone() {
            Some(version) => self.watch(served, &version).await,
            None => self.list(served).await,
        }
    }

    async fn list(&mut self, served: &Served) -> Result<(), Error> {
        let mut rest = String::new();
        loop {
            let path = format!("{}?limit={PAGE}&continue={}", served.collection(), escape(&rest));
            let body = self.api.read(&path, if self.whole { JSON } else { METADATA_LIST }, PAGE_TIMEOUT).await?;
            let Page { metadata, items } = serde_json::from_slice(&body).or(Err(Error::Malformed))?;
            if rest.is_empty() {
                self.send(Event::Listing { namespaced: served.namespaced }).await;
            }
            for item in items.unwrap_or_default() {
                self.send(Event::Object(decode(served, item.get())?)).await;
            }
            rest = metadata.r#continue;
            if rest.is_empty() {
                self.version = Some(metadata.resource_version);
                self.send(Event::Listed).await;
                return Ok(());
            }
        }
    }

    /// Watches are short, so that a dead connection is soon told from a quiet one.
    async fn watch(&mut self, served: &Served, version: &str) -> Result<(), Error> {
        let seconds = fastrand::u64(10..=15);
        let path = format!(
            "{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            served.collection(),
            escape(version)
        );
        let pause = sleep(MIN_BACKOFF);
        let mut body = within(
            CALL_TIMEOUT,
            self.api.open(Method::GET, &path, if self.whole { JSON } else { METADATA }, Vec::new()),
        )
        .await?;
        self.send(Event::Alive).await;
        let mut line = Vec::new();
        let patience = Duration::from_secs(seconds) + CALL_TIMEOUT;
        while let Some(frame) =
            within(patience, async { body.frame().await.transpose().map_err(Error::transport) }).await?
        {
            let chunk = frame.into_data().unwrap_or_default();
            let mut rest = &chunk[..];
            while let Some(end) = memchr::memchr(b'\n', rest) {
                line.extend_from_slice(&rest[..end]);
                self.apply(served, &std::mem::take(&mut line)).await?;
                rest = &rest[end + 1..];
            }
            line.extend_from_slice(rest);
            if line.len() > MAX_EVENT_BYTES {
                return Err(Error::Malformed);
            }
        }
        self.backoff = MIN_BACKOFF;
        pause.await;
        Ok(())
    }

    async fn apply(&mut self, served: &Served, line: &[u8]) -> Result<(), Error> {
        let Change { r#type, object } = serde_json::from_slice(line).or(Err(Error::Malformed))?;
        if r#type == "ERROR" {
            return Err(Error::from_status(500, object.get().as_bytes()));
        }
        let object = decode(served, object.get())?;
        self.version = object.value().get("metadata").get("resourceVersion").as_str().map(str::to_owned);
        let event = match r#type {
            "ADDED" | "MODIFIED" => Event::Object(object),
            "DELETED" => Event::Deleted(object),
            _ => Event::Alive,
        };
        self.send(event).await;
        Ok(())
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
