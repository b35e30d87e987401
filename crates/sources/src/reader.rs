//! Reads from the cluster what reviews turn out to need. Schemas and served versions are then kept current.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use metrics::{Counter, counter, describe_counter};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tollgate_cluster::{Api, Error};
use tollgate_engine::{Fact, Live, Reader, Schemas, Want};
use tollgate_serve::logging::Throttle;

const MAX_READS: usize = 64;
/// Of `apiVersion`s and resources together.
const MAX_FOLLOWED: usize = 1024;
/// As often as kube-apiserver looks at its own schemas.
const REFRESH: Duration = Duration::from_secs(5);

struct Shared {
    api: Api,
    live: Arc<Live>,
    places: Semaphore,
    /// Each is true once it has been tried.
    followed: Mutex<HashMap<Want, watch::Receiver<bool>>>,
    /// Those that were answered, and those that failed.
    access_reviews: [Counter; 2],
}

pub(crate) fn reader(api: Api, live: Arc<Live>) -> Reader {
    describe_counter!(
        "tollgate_access_reviews_total",
        "SubjectAccessReviews that were sent for `authorizer`, by result."
    );
    let access_reviews =
        ["success", "failure"].map(|result| counter!("tollgate_access_reviews_total", "result" => result));
    let shared =
        Arc::new(Shared { api, live, places: Semaphore::new(MAX_READS), followed: Mutex::default(), access_reviews });
    Arc::new(move |want| Box::pin(shared.clone().read(want)))
}

impl Shared {
    async fn read(self: Arc<Self>, want: Want) -> Option<Fact> {
        match want {
            // It is not cached: the watch is about to.
            Want::Namespace(name) => {
                let _place = self.places.acquire().await.ok()?;
                Some(Fact::Namespace(Arc::new(self.api.namespace(&name).await.ok()??)))
            }
            Want::Access(question) => {
                let _place = self.places.acquire().await.ok()?;
                let (asked, result) = (Instant::now(), self.api.review_access(&question).await);
                self.access_reviews[usize::from(result.is_err())].increment(1);
                if let Ok(decision) = &result {
                    self.live.decisions.lock().insert(question, decision.clone(), asked);
                }
                Some(Fact::Decision(result.map_err(|error| format!("cannot ask for authorization: {error}"))))
            }
            Want::Schemas(_) | Want::Versions(_) => {
                self.follow(want)?.wait_for(|tried| *tried).await.ok().map(|_| Fact::Stored)
            }
        }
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
async fn keep_current(shared: Weak<Shared>, want: Want, tried: watch::Sender<bool>) {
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
            Want::Namespace(_) | Want::Access(_) => return,
        };
        if let Some(error) = result.err().filter(|_| THROTTLE.allows()) {
            tracing::warn!(of = name, %error, "cannot read schemas or versions; the last known ones stay");
        }
        tried.send_replace(true);
        drop(shared);
        tokio::time::sleep(REFRESH).await;
    }
}
