//! Noticing that the cluster has gone back in time, as it does when etcd is restored from a backup.
//!
//! kube-apiserver does not say so. It accepts a watch from a revision that etcd no longer has and sends nothing, and
//! unless it is restarted its watch cache keeps the changes that were undone. So each watch keeps a [`Witness`], and asks
//! etcd whether that is still true. Whoever finds that it is not tells the rest of the process through [`History`].

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value as Json;
use tokio::sync::watch;
use tollgate_value::{Document, Value};

use super::METADATA_LIST;
use crate::api::{CALL_TIMEOUT, escape};
use crate::discovery::Served;
use crate::{Api, Error};

/// Names that are longer might not fit in a URL.
const MAX_PROBED_NAME_BYTES: usize = 1024;

/// A `History` is what the users of one [`Api`] tell each other about restores.
#[derive(Default)]
pub(crate) struct History {
    /// Counts the times that the cluster was found to have gone back.
    rewinds: watch::Sender<u64>,
    /// By the path of a collection: an object on which kube-apiserver's watch cache may disagree with etcd.
    suspects: Mutex<HashMap<String, Place>>,
    /// The watch that delivered the latest change, which is the first that a restore would undo.
    latest: AtomicU64,
}

impl History {
    pub fn rewinds(&self) -> watch::Receiver<u64> {
        self.rewinds.subscribe()
    }

    /// `known` is the count of rewinds from when the finder's evidence was last true, so that one restore counts once
    /// however many find it.
    pub fn went_back(&self, known: u64, evidence: &dyn std::fmt::Display) {
        self.rewinds.send_if_modified(|count| {
            let is_news = *count == known;
            if is_news {
                *count += 1;
                tracing::warn!(%evidence, "the cluster has gone back in time, as after a restore of etcd; reading it again");
            }
            is_news
        });
    }

    pub fn suspect(&self, served: &Served) -> Option<Place> {
        self.suspects.lock().get(&served.collection()).cloned()
    }

    /// An earlier suspect stays.
    pub fn add_suspect(&self, served: &Served, place: &Place) {
        self.suspects.lock().entry(served.collection()).or_insert_with(|| place.clone());
    }

    pub fn remove_suspect(&self, served: &Served) {
        self.suspects.lock().remove(&served.collection());
    }

    pub fn note_change(&self, watch: u64) {
        self.latest.store(watch, Ordering::Relaxed);
    }

    pub fn has_latest_change(&self, watch: u64) -> bool {
        self.latest.load(Ordering::Relaxed) == watch
    }
}

/// A `Place` is the namespace and name of an object.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct Place {
    #[serde(default)]
    pub namespace: String,
    pub name: String,
}

/// A `Witness` is the latest change that a watch knows of. If that change was not undone, no earlier one was.
#[derive(Clone, PartialEq)]
pub(crate) struct Witness {
    pub place: Place,
    /// The object's uid, or `None` if the change left no object.
    uid: Option<String>,
    /// `None` if no change is known, or its version is not a number, as an aggregated API's need not be.
    pub revision: Option<u64>,
}

fn metadata<'a>(object: Value<'a>, field: &str) -> &'a str {
    object.get("metadata").get(field).as_str().unwrap_or_default()
}

impl Witness {
    pub fn of(object: Value<'_>, is_deleted: bool) -> Self {
        let [namespace, name, uid] = ["namespace", "name", "uid"].map(|field| metadata(object, field).to_owned());
        let revision = metadata(object, "resourceVersion").parse().ok();
        Self { place: Place { namespace, name }, uid: (!is_deleted).then_some(uid), revision }
    }

    pub fn of_absence(place: Place) -> Self {
        Self { place, uid: None, revision: None }
    }

    /// For a resource without objects, any name will do.
    pub fn of_empty_list() -> Self {
        Self::of_absence(Place { namespace: "default".into(), name: "any".into() })
    }

    fn agrees_with(&self, other: &Self) -> bool {
        self.uid == other.uid && (self.uid.is_none() || self.revision == other.revision)
    }
}

impl Api {
    /// Tells whether etcd lacks the revision `version`, or had something else than `witness` at it. An answer that shows
    /// neither, as for a revision that has been compacted, counts as no.
    pub(crate) async fn contradicts(&self, served: &Served, version: &str, witness: &Witness) -> Result<bool, Error> {
        // An aggregated API need not keep its objects in etcd.
        if !version.parse::<u64>().is_ok_and(|revision| revision > 0) {
            return Ok(false);
        }
        // kube-apiserver passes this to etcd as the read of one key, whatever its watch cache holds.
        let query = format!("resourceVersionMatch=Exact&resourceVersion={}", escape(version));
        match self.list_one(served, &witness.place, &query).await {
            Ok(Some((answered, found))) => Ok(answered == version && !found.agrees_with(witness)),
            Ok(None) => Ok(false),
            Err(Error::Status { code: 504, message }) => Ok(message.contains("Too large resource version")),
            Err(Error::Status { .. } | Error::Malformed) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Tells whether etcd contradicts what kube-apiserver's watch cache has at `place`.
    pub(crate) async fn contradicts_cache(&self, served: &Served, place: &Place) -> Result<bool, Error> {
        match self.list_one(served, place, "resourceVersion=0").await {
            Ok(Some((version, cached))) => self.contradicts(served, &version, &cached).await,
            Ok(None) | Err(Error::Status { .. } | Error::Malformed) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Gives the version of the list, and what it has at `place`. A list needs no more permissions than a watch has.
    async fn list_one(&self, served: &Served, place: &Place, query: &str) -> Result<Option<(String, Witness)>, Error> {
        if place.name.len() > MAX_PROBED_NAME_BYTES {
            return Ok(None);
        }
        let collection = if served.namespaced { served.collection_in(&place.namespace) } else { served.collection() };
        let name = place.name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let path = format!("{collection}?{query}&fieldSelector={}", escape(&format!("metadata.name={name}")));
        let list = self.read(&path, METADATA_LIST, CALL_TIMEOUT).await?;
        let list: Json = serde_json::from_slice(&list).or(Err(Error::Malformed))?;
        let item = list["items"].as_array().into_iter().flatten().find(|item| item["metadata"]["name"] == place.name);
        let found = match item {
            Some(item) => Witness::of(Document::from_json(item).value(), false),
            None => Witness::of_absence(place.clone()),
        };
        Ok(list["metadata"]["resourceVersion"].as_str().map(|version| (version.to_owned(), found)))
    }
}
