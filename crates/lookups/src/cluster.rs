//! Reads what reviews turn out to need. Schemas and served versions are then kept current.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use lru::LruCache;
use metrics::{Counter, counter, describe_counter};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Semaphore, watch};
use tollgate_cluster::{Api, Error};
use tollgate_engine::{Fact, Failure, Found, Live, Reader, Schemas, Want};
use tollgate_policy::built_in::BuiltInKind;
use tollgate_serve::logging::Throttle;
use tollgate_value::Document;

use crate::MAX_READS;
use crate::authorization::review_access;

/// Of `apiVersion`s and resources together.
const MAX_FOLLOWED: usize = 1024;
/// As often as kube-apiserver looks at its own schemas.
const REFRESH: Duration = Duration::from_secs(5);

/// As many as kube-apiserver checks against a namespace's new Pod Security level.
const MAX_PODS: usize = 3000;
/// How long the resource of a kind is remembered.
const MAPPING_LIFETIME: Duration = Duration::from_secs(30);

const MAX_MAPPINGS: NonZeroUsize = NonZeroUsize::new(1024).expect("it is not zero");

/// A mapping has the time at which it was read.
type Mapping = (Arc<Document>, Instant);

struct ClusterReader {
    /// By `apiVersion` and kind.
    mappings: Mutex<LruCache<[String; 2], Mapping>>,
    /// A list of pods takes much memory.
    listing: Semaphore,
    api: Api,
    live: Arc<Live>,
    places: Semaphore,
    /// Each is true once it has been tried.
    followed: Mutex<HashMap<Want, watch::Receiver<bool>>>,
    /// Those that were answered, and those that failed.
    access_reviews: [Counter; 2],
}

fn found(result: Result<Option<Document>, impl ToString>) -> Fact {
    Fact::Objects(result.map(|object| Found::all(object.map(Arc::new))).map_err(Failure::error))
}

/// Gives a reader that asks kube-apiserver, and keeps in `live` what many reviews need.
pub fn of_cluster(api: Api, live: Arc<Live>) -> Reader {
    describe_counter!(
        "tollgate_access_reviews_total",
        "SubjectAccessReviews that were sent for `authorizer`, by result."
    );
    let access_reviews =
        ["success", "failure"].map(|result| counter!("tollgate_access_reviews_total", "result" => result));
    let shared = Arc::new(ClusterReader {
        api,
        live,
        mappings: Mutex::new(LruCache::new(MAX_MAPPINGS)),
        listing: Semaphore::new(2),
        places: Semaphore::new(MAX_READS),
        followed: Mutex::default(),
        access_reviews,
    });
    Arc::new(move |want| Box::pin(shared.clone().read(want)))
}

impl ClusterReader {
    async fn read(self: Arc<Self>, want: Want) -> Option<Fact> {
        match want {
            // Neither is cached: a watch is about to.
            Want::Namespace(ref name) | Want::Provision(ref name) => {
                let _place = self.places.acquire().await.ok()?;
                let created =
                    if matches!(want, Want::Provision(_)) { self.api.create_namespace(name).await } else { Ok(()) };
                Some(
                    match async {
                        created?;
                        self.api.namespace(name).await
                    }
                    .await
                    {
                        Ok(Some(namespace)) => Fact::Namespace(Arc::new(namespace)),
                        other => found(other),
                    },
                )
            }
            Want::Object { kind, namespace, name } => {
                // A new namespace gets its default account a moment later.
                for _ in 0..if kind == BuiltInKind::SERVICE_ACCOUNT && name == "default" { 5 } else { 1 } {
                    let place = self.places.acquire().await.ok()?;
                    match self.api.object(kind, &namespace, &name).await {
                        Ok(None) if name == "default" => drop(place),
                        result => return Some(found(result)),
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                Some(found(Ok::<_, Error>(None)))
            }
            Want::Pods(namespace) => {
                let _place = self.listing.acquire().await.ok()?;
                let listed = self.api.pods(&namespace, MAX_PODS).await.map_err(Failure::error);
                Some(Fact::Objects(
                    listed.map(|(pods, more)| Found { more, ..Found::all(pods.into_iter().map(Arc::new)) }),
                ))
            }
            Want::Objects { kind, namespace, name } => {
                let _place = self.places.acquire().await.ok()?;
                let objects = self.api.objects(&kind, namespace.as_deref(), name.as_deref()).await;
                Some(Fact::Objects(objects.map(Found::all).map_err(Failure::error)))
            }
            Want::Mapping(kind) => self.mapping(kind).await,
            Want::Images { .. } | Want::Outside(_) => None,
            Want::Access(question) => {
                let _place = self.places.acquire().await.ok()?;
                let (asked, result) = (Instant::now(), review_access(&self.api, &question).await);
                self.access_reviews[usize::from(result.is_err())].increment(1);
                if let Ok(decision) = &result {
                    self.live.decisions.lock().insert(question, decision.clone(), asked);
                }
                Some(Fact::Decision(
                    result.map_err(|error| Failure::error(format!("cannot ask for authorization: {error}"))),
                ))
            }
            Want::Schemas(_) | Want::Versions(_) => {
                self.follow(want)?.wait_for(|tried| *tried).await.ok().map(|_| Fact::Stored)
            }
        }
    }

    async fn mapping(&self, kind: [String; 2]) -> Option<Fact> {
        let fact = |mapping| Some(Fact::Objects(Ok(Found::all([mapping]))));
        if let Some((known, _)) =
            self.mappings.lock().get(&kind).filter(|(_, since)| since.elapsed() < MAPPING_LIFETIME)
        {
            return fact(known.clone());
        }
        let _place = self.places.acquire().await.ok()?;
        let mapping = match self.api.resource_of(&kind[0], &kind[1]).await {
            Ok(Some((resource, namespaced))) => {
                Arc::new(Document::from_json(&json!({"resource": resource, "namespaced": namespaced})))
            }
            other => return Some(found(other.map(|_| None))),
        };
        self.mappings.lock().put(kind, (mapping.clone(), Instant::now()));
        fact(mapping)
    }

    fn follow(self: &Arc<Self>, want: Want) -> Option<watch::Receiver<bool>> {
        let mut followed = self.followed.lock();
        if !followed.contains_key(&want) && followed.len() < MAX_FOLLOWED {
            let (tried, receiver) = watch::channel(false);
            followed.insert(want.clone(), receiver);
            tokio::spawn(keep_current(Arc::downgrade(self), want.clone(), tried));
        }
        followed.get(&want).cloned()
    }

    /// `known` is the path of the document that was last read.
    async fn refresh_schemas(&self, api_version: &str, known: &mut Option<String>) -> Result<(), Error> {
        let path = self.api.openapi_index().await?.remove(api_version);
        let Some(path) = path.filter(|path| Some(path) != known.as_ref()) else { return Ok(()) };
        let text = self.api.openapi_document(&path).await?;
        let parsed = tokio::task::spawn_blocking(move || {
            let mut schemas = Schemas::default();
            serde_json::from_slice(text.as_ref()).map(|document| schemas.add_document(&document)).map(|()| schemas)
        });
        let schemas = parsed.await.ok().and_then(Result::ok).ok_or(Error::Malformed)?;
        self.live.schemas.write().insert(api_version.to_owned(), schemas.into());
        *known = Some(path);
        Ok(())
    }
}

/// What was once read stays through any failure.
async fn keep_current(shared: Weak<ClusterReader>, want: Want, tried: watch::Sender<bool>) {
    static THROTTLE: Throttle = Throttle::new();
    let mut path = None;
    while let Some(shared) = shared.upgrade() {
        let (name, result) = match &want {
            Want::Schemas(api_version) => {
                let result = shared.refresh_schemas(api_version, &mut path).await;
                shared.live.schemas.write().entry(api_version.clone()).or_default();
                (api_version, result)
            }
            Want::Versions(name) => {
                let result = shared.api.served_versions(name).await;
                let mut versions = shared.live.versions.write();
                let known = versions.entry(name.clone()).or_default();
                // Discovery lags behind a new definition, and the request shows that some version is served.
                (name, result.map(|served| *known = (!served.is_empty()).then(|| served.into())))
            }
            _ => return,
        };
        if let Some(error) = result.err().filter(|_| THROTTLE.allows()) {
            tracing::warn!(of = name, %error, "cannot read schemas or versions; the last known ones stay");
        }
        tried.send_replace(true);
        drop(shared);
        tokio::time::sleep(REFRESH).await;
    }
}
