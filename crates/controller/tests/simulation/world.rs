//! The simulated cluster: its objects, its log of changes, and one controller's view of them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;
use tollgate_cluster::{Error, Event};
use tollgate_controller::LeaseError;
use tollgate_controller::quota::{Cluster, Status};
use tollgate_policy::definitions::QuotaStatus;
use tollgate_value::Document;

use crate::HORIZON;

pub const NAMESPACES: &str = "namespaces";
pub const CLAIMS: &str = "persistentvolumeclaims";

/// A PersistentVolumeClaim, or a Namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: u64,
    /// A claim's tier, or a Namespace's team.
    pub label: &'static str,
    pub size: u64,
}

impl Object {
    pub fn key(&self) -> (String, String) {
        (self.namespace.clone(), self.name.clone())
    }

    fn resource(&self) -> &'static str {
        if self.namespace.is_empty() { NAMESPACES } else { CLAIMS }
    }

    pub fn json(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": {"resources": {"requests": {"storage": self.size.to_string()}}},
            "metadata": {"namespace": self.namespace, "name": self.name, "uid": self.uid, "resourceVersion": self.version.to_string(),
                "labels": {"tier": self.label, "team": self.label}}})
    }

    pub fn document(&self) -> Document {
        Document::from_json(&self.json())
    }
}

pub struct World {
    pub state: Mutex<State>,
    changed: watch::Sender<()>,
}

pub struct State {
    pub random: fastrand::Rng,
    /// Nothing fails or lags any more.
    pub calm: bool,
    pub objects: BTreeMap<(String, String), Object>,
    /// Each change, and whether it is a deletion.
    log: Vec<(Object, bool)>,
    pub lease_holder: u64,
    epoch: Option<String>,
    pub statuses: BTreeMap<String, QuotaStatus>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (objects, log, statuses) = Default::default();
        let state = State {
            random: fastrand::Rng::with_seed(seed),
            calm: false,
            objects,
            log,
            lease_holder: 0,
            epoch: None,
            statuses,
        };
        Self { state: state.into(), changed: watch::Sender::new(()) }
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.state.lock().random.u64(..bound)
    }

    /// True once in `times`, until the calm.
    pub fn mishap(&self, times: u64) -> bool {
        self.below(times) == 0 && !self.state.lock().calm
    }

    pub async fn up_to(&self, longest: Duration) {
        sleep(Duration::from_millis(self.below(longest.as_millis() as u64))).await;
    }

    /// Usually none, and once in `times` longer than the horizon.
    pub async fn lag(&self, times: u64) {
        if self.mishap(times) {
            self.up_to(3 * HORIZON).await;
        } else if self.mishap(4) {
            self.up_to(Duration::from_millis(100)).await;
        }
    }

    pub fn get(&self, key: &(String, String)) -> Option<Object> {
        self.state.lock().objects.get(key).cloned()
    }

    pub fn store(&self, mut object: Object, is_deleted: bool) {
        let state = &mut *self.state.lock();
        object.version = state.log.len() as u64 + 1;
        state.log.push((object.clone(), is_deleted));
        if is_deleted {
            state.objects.remove(&object.key())
        } else {
            state.objects.insert(object.key(), object)
        };
        self.changed.send_replace(());
    }
}

pub struct View {
    pub world: Arc<World>,
    pub controller: u64,
}

struct Watcher {
    world: Arc<World>,
    resource: String,
    listed: VecDeque<Event>,
    position: Option<usize>,
}

impl Watcher {
    async fn next(&mut self) -> Event {
        let mut changed = self.world.changed.subscribe();
        loop {
            self.world.lag(40).await;
            if self.world.mishap(60) {
                (self.listed, self.position) = Default::default();
                return Event::Failed("the connection broke".into());
            }
            if let Some(event) = self.listed.pop_front() {
                return event;
            }
            changed.mark_unchanged();
            {
                let state = self.world.state.lock();
                let Some(position) = &mut self.position else {
                    let objects = state.objects.values().filter(|object| object.resource() == self.resource);
                    self.listed =
                        objects.map(|object| Event::Object(object.document())).chain([Event::Listed]).collect();
                    self.position = Some(state.log.len());
                    return Event::Listing { namespaced: self.resource == CLAIMS };
                };
                for (object, is_deleted) in &state.log[*position..] {
                    *position += 1;
                    if object.resource() == self.resource {
                        return if *is_deleted {
                            Event::Deleted(object.document())
                        } else {
                            Event::Object(object.document())
                        };
                    }
                }
            }
            changed.changed().await.unwrap();
        }
    }
}

impl View {
    async fn with_lease<T>(&self, job: impl FnOnce(&mut Option<String>) -> T) -> Result<T, LeaseError> {
        self.world.lag(60).await;
        let result = {
            let state = &mut *self.world.state.lock();
            (state.lease_holder == self.controller).then(|| job(&mut state.epoch))
        };
        self.world.lag(60).await;
        result.filter(|_| !self.world.mishap(30)).ok_or(LeaseError::HeldByAnother)
    }
}

#[async_trait]
impl Cluster for View {
    fn watch(&self, resource: &str, _: bool) -> BoxStream<'static, Event> {
        let watcher = Watcher {
            world: self.world.clone(),
            resource: resource.to_owned(),
            listed: VecDeque::new(),
            position: None,
        };
        stream::unfold(watcher, async |mut watcher| Some((watcher.next().await, watcher))).boxed()
    }

    async fn read(&self, _: &str, namespace: &str, name: &str) -> Result<Option<(String, u64)>, Error> {
        self.world.lag(60).await;
        let found = self.world.get(&(namespace.to_owned(), name.to_owned())).map(|object| (object.uid, object.version));
        self.world.lag(60).await;
        if self.world.mishap(20) { Err(Error::Malformed) } else { Ok(found) }
    }

    async fn epoch(&self) -> Result<Option<String>, LeaseError> {
        self.with_lease(|epoch| epoch.clone()).await
    }

    async fn publish_epoch(&self, new: &str) -> Result<(), LeaseError> {
        self.with_lease(|epoch| *epoch = Some(new.to_owned())).await
    }

    fn report(&self, quota: &str, _: &str, status: Status) {
        let Status::Quota(status) = status else { panic!("{status:?}") };
        let state = &mut *self.world.state.lock();
        if state.lease_holder == self.controller {
            state.statuses.insert(quota.to_owned(), status);
        }
    }
}
