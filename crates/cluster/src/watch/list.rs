//! Listing a resource, and deciding whether a watch can go on from that list.

use std::collections::HashSet;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep};
use tollgate_serve::logging::Throttle;

use super::history::{Place, Witness};
use super::{BRIEF_PAUSE, Event, Follower, METADATA_LIST, Position, decode};
use crate::Error;
use crate::api::{JSON, escape};
use crate::discovery::Served;

const PAGE: usize = 500;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// While lists stand in for a watch, each is followed by a rest that is this many times as long.
const REST_FACTOR: u32 = 4;
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Page<Item> {
    metadata: PageMetadata,
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

#[derive(Deserialize)]
struct Named {
    metadata: Place,
}

/// A `Cache` has the names of the objects in kube-apiserver's watch cache, at the revision that the cache has reached.
struct Cache {
    revision: Option<u64>,
    places: HashSet<Place>,
}

impl Cache {
    /// A watch would never report the deletion of an object that the cache has missed.
    fn has_missed(&self, object: &Witness) -> bool {
        object.revision.is_some() && object.revision <= self.revision && !self.places.contains(&object.place)
    }
}

impl Follower {
    /// Delivers a list unless etcd contradicts it. It leaves no position if the watch cache cannot be trusted, so that
    /// lists take the place of the watch until kube-apiserver is restarted.
    pub(super) async fn list(&mut self, served: &Served) -> Result<(), Error> {
        static THROTTLE: Throttle = Throttle::new();
        let (start, history) = (Instant::now(), self.api.history.clone());
        let mut suspect = history.suspect(served).map(Witness::of_absence);
        let cache = if suspect.is_some() { Some(self.read_cache(served).await?) } else { None };
        let (mut newest, mut is_cache_wrong) = (None::<Witness>, false);
        let note = |object: Witness| {
            is_cache_wrong |= cache.as_ref().is_some_and(|cache| cache.has_missed(&object));
            if let Some(suspect) = suspect.as_mut().filter(|suspect| suspect.place == object.place) {
                *suspect = object.clone();
            }
            if newest.as_ref().is_none_or(|newest| newest.revision < object.revision) {
                newest = Some(object);
            }
        };
        let version = self.send_pages(served, note).await?;
        let (newest, rest) = (newest.unwrap_or_else(Witness::of_empty_list), start.elapsed() * REST_FACTOR);
        for witness in suspect.iter().chain([&newest]) {
            // With a recent etcd, kube-apiserver answers even a consistent list from its watch cache.
            if self.api.contradicts(served, &version, witness).await? {
                history.add_suspect(served, &witness.place);
                sleep(rest).await;
                return Err(Error::StaleCache);
            }
            is_cache_wrong = is_cache_wrong || self.api.contradicts_cache(served, &witness.place).await?;
        }
        let unbroken_until = Some(Instant::now() + BRIEF_PAUSE);
        self.send(Event::Listed).await;
        if is_cache_wrong {
            history.add_suspect(served, &newest.place);
            if THROTTLE.allows() {
                tracing::warn!(resource = served.plural, "{}; until then, lists replace the watch", Error::StaleCache);
            }
            sleep(rest.max(MIN_POLL_INTERVAL)).await;
        } else {
            history.remove_suspect(served);
            self.position = Some(Position { version, witness: newest, unbroken_until });
        }
        Ok(())
    }

    /// Sends every object, shows each to `note`, and gives the version of the list.
    async fn send_pages(&self, served: &Served, mut note: impl FnMut(Witness)) -> Result<String, Error> {
        let mut rest = String::new();
        loop {
            let path = format!("{}?limit={PAGE}&continue={}", served.collection(), escape(&rest));
            let body = self.api.read(&path, if self.whole { JSON } else { METADATA_LIST }, PAGE_TIMEOUT).await?;
            let Page::<&RawValue> { metadata, items } = serde_json::from_slice(&body).or(Err(Error::Malformed))?;
            if rest.is_empty() {
                self.send(Event::Listing { namespaced: served.namespaced }).await;
            }
            for item in items.unwrap_or_default() {
                let object = decode(served, item.get())?;
                note(Witness::of(object.value(), false));
                self.send(Event::Object(object)).await;
            }
            rest = metadata.r#continue;
            if rest.is_empty() {
                return Ok(metadata.resource_version);
            }
        }
    }

    async fn read_cache(&self, served: &Served) -> Result<Cache, Error> {
        let path = format!("{}?resourceVersion=0", served.collection());
        let body = self.api.read(&path, METADATA_LIST, PAGE_TIMEOUT).await?;
        let Page::<Named> { metadata, items } = serde_json::from_slice(&body).or(Err(Error::Malformed))?;
        let places = items.into_iter().flatten().map(|item| item.metadata).collect();
        Ok(Cache { revision: metadata.resource_version.parse().ok(), places })
    }
}
