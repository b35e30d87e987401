//! What a process keeps of a cluster: tollgate's own kinds, Namespaces, and the kinds that policies name.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use metrics::{describe_gauge, gauge};
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout_at};
use tollgate_cluster::{Api, Event, Wanted};
use tollgate_engine::{Engine, Live, Reader, Table, Unavailable};
use tollgate_policy::definitions::API_VERSION;
use tollgate_policy::{Document, OWN_KINDS, Origin, ParamKind};
use tollgate_value::json;

/// How long a new policy set waits for its params, before their policies fail for want of them.
const PARAMS_PATIENCE: Duration = Duration::from_secs(3);

const RESOURCE_QUOTA: &str = "ResourceQuota";

/// Objects by kind, and then namespace and name. A kind is absent until it has been listed.
type Own = BTreeMap<&'static str, BTreeMap<String, Json>>;

pub(crate) struct Mirror {
    api: Api,
    own: watch::Receiver<Own>,
    sender: watch::Sender<Own>,
    /// The watch on ResourceQuotas.
    quotas: Option<AbortHandle>,
    state: Option<ClusterState>,
    freshness: Freshness,
}

struct ClusterState {
    live: Arc<Live>,
    reader: Reader,
    namespaces_listed: watch::Receiver<bool>,
    version_asked: watch::Receiver<bool>,
    params: HashMap<ParamKind, AbortHandle>,
}

/// When each watch last showed that it was current.
#[derive(Clone)]
struct Freshness {
    times: Arc<Mutex<HashMap<String, Instant>>>,
    waiting_for: watch::Sender<String>,
}

impl Freshness {
    fn watch(&self, api: &Api, wanted: Wanted) -> BoxStream<'static, Event> {
        let (freshness, name) = (self.clone(), wanted.to_string());
        freshness.times.lock().insert(name.clone(), Instant::now());
        let mut is_listing = false;
        let note = move |event: &Event| {
            match event {
                Event::Failed(cause) => {
                    return drop(freshness.waiting_for.send_replace(format!("cannot read {name}: {cause}")));
                }
                Event::Listing { .. } | Event::Rewound => is_listing = true,
                Event::Listed | Event::NotServed => is_listing = false,
                _ => {}
            }
            if let Some(time) = freshness.times.lock().get_mut(&name).filter(|_| !is_listing) {
                *time = Instant::now();
            }
        };
        api.watch(wanted, true).inspect(note).boxed()
    }

    async fn export_age(self) {
        describe_gauge!(
            "tollgate_cluster_state_age_seconds",
            "Time since every watch last showed that it was current."
        );
        let age = gauge!("tollgate_cluster_state_age_seconds");
        loop {
            age.set(self.times.lock().values().map(Instant::elapsed).max().unwrap_or_default());
            sleep(Duration::from_millis(500)).await;
        }
    }
}

fn wanted(ParamKind { api_version, kind }: &ParamKind) -> Wanted {
    Wanted::Kind { api_version: api_version.clone(), kind: kind.clone() }
}

impl Mirror {
    /// With `needs_kinds`, a cluster that lacks the definitions is not taken for one that has no policies.
    pub fn start(api: Api, with_state: bool, needs_kinds: bool, waiting_for: watch::Sender<String>) -> Self {
        let freshness = Freshness { times: Arc::default(), waiting_for };
        tokio::spawn(freshness.clone().export_age());
        let (sender, own) = watch::channel(Own::new());
        for kind in &OWN_KINDS {
            let events =
                freshness.watch(&api, Wanted::Kind { api_version: API_VERSION.into(), kind: kind.kind.into() });
            let waiting_for = freshness.waiting_for.clone();
            let is_early = move |event: &Event| {
                if needs_kinds && matches!(event, Event::NotServed) {
                    waiting_for.send_replace(format!(
                        "the cluster has no kind {}; run `tollgate crds | kubectl apply -f -`",
                        kind.kind
                    ));
                }
                std::future::ready(needs_kinds && matches!(event, Event::NotServed | Event::Failed(_) | Event::Rewound))
            };
            tokio::spawn(follow_own(kind.kind, events.skip_while(is_early).boxed(), sender.clone()));
        }
        let state = with_state.then(|| {
            let (live, (listed, namespaces_listed)) = (Arc::<Live>::default(), watch::channel(false));
            tokio::spawn(follow_namespaces(
                freshness.watch(&api, Wanted::Resource("namespaces".into())),
                live.clone(),
                listed,
            ));
            ClusterState {
                reader: tollgate_lookups::of_cluster(api.clone(), live.clone()),
                version_asked: crate::version::follow(api.clone(), live.clone()),
                live,
                namespaces_listed,
                params: HashMap::new(),
            }
        });
        Self { api, own, sender, quotas: None, state, freshness }
    }

    pub fn reader(&self) -> Option<Reader> {
        self.state.as_ref().map(|state| state.reader.clone())
    }

    /// Starts or ends the watch on ResourceQuotas, and tells whether they are known.
    pub async fn follow_quotas(&mut self, is_wanted: bool) -> bool {
        let kind = Wanted::Kind { api_version: "v1".into(), kind: RESOURCE_QUOTA.into() };
        if is_wanted && self.quotas.is_none() {
            let follow = follow_own(RESOURCE_QUOTA, self.freshness.watch(&self.api, kind), self.sender.clone());
            self.quotas = Some(tokio::spawn(follow).abort_handle());
            let _ =
                tokio::time::timeout(PARAMS_PATIENCE, self.own.wait_for(|own| own.contains_key(RESOURCE_QUOTA))).await;
        } else if let Some(task) = self.quotas.take_if(|_| !is_wanted) {
            task.abort();
            self.sender.send_modify(|own| drop(own.remove(RESOURCE_QUOTA)));
            self.freshness.times.lock().remove(&kind.to_string());
        }
        self.own.borrow().contains_key(RESOURCE_QUOTA)
    }

    pub async fn synced(&mut self) {
        let _ = self.own.wait_for(|own| own.len() == OWN_KINDS.len()).await;
        if let Some(state) = &mut self.state {
            let _ = state.namespaces_listed.wait_for(|listed| *listed).await;
            let _ = state.version_asked.wait_for(|asked| *asked).await;
        }
    }

    pub async fn changed(&mut self) -> Option<()> {
        self.own.changed().await.ok()
    }

    pub fn documents(&mut self) -> Vec<Document> {
        let origin = Origin::new("the cluster");
        let own = self.own.borrow_and_update();
        own.values()
            .flat_map(BTreeMap::values)
            .map(|json| Document { json: json.clone(), origin: origin.clone() })
            .collect()
    }

    /// Watches the kinds that the policies of `engine` name. Those of `previous`, which is still judging, stay until the next change.
    pub async fn attach(&mut self, engine: Engine, previous: Option<&Engine>) -> Engine {
        let Some(ClusterState { live, params, .. }) = &mut self.state else { return engine };
        let policies = engine.policies().iter().chain(previous.into_iter().flat_map(Engine::policies));
        let bound = policies.filter(|compiled| !compiled.policy.bindings.is_empty());
        let kinds: BTreeSet<_> = bound.flat_map(|compiled| compiled.policy.spec.kinds()).collect();
        for (kind, task) in params.extract_if(|kind, _| !kinds.contains(kind)) {
            task.abort();
            live.params.write().remove(&kind);
            self.freshness.times.lock().remove(&wanted(&kind).to_string());
        }
        let mut attempts = Vec::new();
        for kind in kinds.into_iter().filter(|kind| !params.contains_key(kind)).collect::<Vec<_>>() {
            let (tried, attempt) = oneshot::channel();
            let events = self.freshness.watch(&self.api, wanted(&kind));
            params.insert(kind.clone(), tokio::spawn(follow_params(kind, events, live.clone(), tried)).abort_handle());
            attempts.push(attempt);
        }
        self.freshness.waiting_for.send_replace("reading params".into());
        let patience = if previous.is_some() { PARAMS_PATIENCE } else { 10 * PARAMS_PATIENCE };
        let _ = timeout_at(Instant::now() + patience, futures_util::future::join_all(attempts)).await;
        engine.attach(live.clone())
    }
}

/// Only what a policy is made from is kept, so that a status that is written changes nothing.
fn essentials(object: &tollgate_value::Document) -> (String, Json) {
    let (object, write) = (object.value(), |value| json::write(value, &mut { usize::MAX }).unwrap_or_default());
    let metadata =
        ["namespace", "name", "uid", "generation"].map(|field| (field, write(object.get("metadata").get(field))));
    let name = format!("{}/{}", metadata[0].1.as_str().unwrap_or_default(), metadata[1].1.as_str().unwrap_or_default());
    let metadata: Json = metadata.into_iter().collect();
    let fields = ["apiVersion", "kind", "spec"].map(|field| (field, write(object.get(field))));
    (name, fields.into_iter().chain([("metadata", metadata)]).collect())
}

async fn follow_own(kind: &'static str, mut events: BoxStream<'static, Event>, own: watch::Sender<Own>) {
    let mut listing = None::<BTreeMap<_, _>>;
    while let Some(event) = events.next().await {
        own.send_if_modified(|own| {
            let objects = match (event, &mut listing) {
                (Event::Listing { .. }, _) => {
                    listing = Some(BTreeMap::new());
                    return false;
                }
                (Event::Object(object), Some(listed)) => {
                    listed.extend([essentials(&object)]);
                    return false;
                }
                (Event::Object(object), None) => {
                    let (name, json) = essentials(&object);
                    return own.entry(kind).or_default().insert(name, json.clone()) != Some(json);
                }
                (Event::Deleted(object), _) => {
                    return own.entry(kind).or_default().remove(&essentials(&object).0).is_some();
                }
                (Event::Listed, _) => listing.take().unwrap_or_default(),
                (Event::NotServed, _) => BTreeMap::new(),
                (Event::Alive | Event::Failed(_) | Event::Rewound, _) => return false,
            };
            own.insert(kind, objects).as_ref() != own.get(kind)
        });
    }
}

/// Applies an event to `table`, or to a list that is under way. A list is given back when it is whole.
fn apply(event: Event, listing: &mut Option<Table>, table: Option<&mut Table>) -> Option<Table> {
    match (event, listing.as_mut().or(table)) {
        (Event::Listing { namespaced }, _) => listing.insert(Table::default()).namespaced = Some(namespaced),
        (Event::Object(object), Some(table)) => table.insert(object),
        (Event::Deleted(object), Some(table)) => table.remove(&object),
        (Event::Listed, _) => return listing.take(),
        _ => {}
    }
    None
}

async fn follow_namespaces(mut events: BoxStream<'static, Event>, live: Arc<Live>, listed: watch::Sender<bool>) {
    let mut listing = None;
    while let Some(event) = events.next().await {
        let whole = apply(event, &mut listing, Some(&mut live.namespaces.write()));
        if let Some(table) = whole {
            // The old table is freed after the lock is.
            let _old = std::mem::replace(&mut *live.namespaces.write(), table);
            listed.send_replace(true);
        }
    }
}

/// Params that were once read stay through any failure but the end of their kind.
async fn follow_params(
    kind: ParamKind,
    mut events: BoxStream<'static, Event>,
    live: Arc<Live>,
    tried: oneshot::Sender<()>,
) {
    let (mut listing, mut tried) = (None, Some(tried));
    while let Some(event) = events.next().await {
        let _old = {
            let params = &mut *live.params.write();
            let next = match (event, params.get_mut(&kind).and_then(|known| known.as_mut().ok())) {
                (Event::NotServed, _) => Err(Unavailable::NotServed),
                (Event::Failed(cause), None) => Err(Unavailable::Unreadable(cause)),
                (event, table) => match apply(event, &mut listing, table) {
                    Some(table) => Ok(table),
                    None => continue,
                },
            };
            params.insert(kind.clone(), next)
        };
        tried.take();
    }
}
