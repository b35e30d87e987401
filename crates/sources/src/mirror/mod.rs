//! What a process keeps of a cluster: tollgate's own kinds, the `adopted` ones, Namespaces, and the kinds that policies
//! name.

mod adopted;
mod definitions;
mod own;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use metrics::{describe_gauge, gauge};
use parking_lot::Mutex;

use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tollgate_cluster::rights::{Need, is_forbidden};
use tollgate_cluster::{Api, Event, Wanted};
use tollgate_engine::{Engine, Live, Reader, Table, Unavailable};

use self::own::Own;
pub(crate) use self::own::essentials;
use crate::StateWanted;
use tollgate_policy::load::adoption::{Adoption, Definition};
use tollgate_policy::{Document, OWN_KINDS, Origin, ParamKind, Stored};

/// How long a new policy set waits for its params, before their policies fail for want of them.
const PARAMS_PATIENCE: Duration = Duration::from_secs(3);

/// Tenants' changes lead to a new engine at most this often, since each costs all workers time.
const TENANTS_INTERVAL: Duration = Duration::from_secs(1);

/// These are the objects of one kind, by namespace and name.
type Objects<T> = BTreeMap<String, T>;
pub(crate) struct Mirror {
    api: Api,
    own: watch::Receiver<Own>,
    sender: watch::Sender<Own>,
    tenants: watch::Receiver<Own>,
    tenants_turn: Instant,
    adopted: watch::Receiver<adopted::Snapshot>,
    /// These are the watches on the kinds that only some policies need.
    on_demand: HashMap<&'static str, AbortHandle>,
    state: Option<ClusterState>,
    freshness: Freshness,
}

struct ClusterState {
    live: Arc<Live>,
    reader: Reader,
    namespaces_listed: watch::Receiver<bool>,
    version_asked: watch::Receiver<bool>,
    /// A process that evaluates no review has none.
    params: Option<HashMap<ParamKind, AbortHandle>>,
}

/// When each watch last showed that it was current.
#[derive(Clone)]
struct Freshness {
    times: Arc<Mutex<HashMap<String, Instant>>>,
    waiting_for: watch::Sender<String>,
}

impl Freshness {
    fn watch(&self, api: &Api, wanted: Wanted) -> BoxStream<'static, Event> {
        self.observe(wanted.to_string(), api.watch(wanted, true))
    }

    fn watch_metadata(&self, api: &Api, wanted: Wanted) -> BoxStream<'static, Event> {
        self.observe(wanted.to_string(), api.watch(wanted, false))
    }

    fn forget(&self, name: &str) {
        self.times.lock().remove(name);
    }

    fn observe(&self, name: String, events: BoxStream<'static, Event>) -> BoxStream<'static, Event> {
        let freshness = self.clone();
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
        events.inspect(note).boxed()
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
    pub fn start(
        api: Api,
        adoption: &Adoption,
        wanted: StateWanted,
        needs_kinds: bool,
        waiting_for: watch::Sender<String>,
    ) -> Self {
        let freshness = Freshness { times: Arc::default(), waiting_for };
        tokio::spawn(freshness.clone().export_age());
        let (sender, own) = watch::channel(Own::new());
        let (of_tenants, tenants) = watch::channel(Own::new());
        for kind in &OWN_KINDS {
            let sender = if kind.is_namespaced { &of_tenants } else { &sender };
            tokio::spawn(own::follow(kind.kind, own::events(&api, kind, needs_kinds, &freshness), sender.clone()));
        }
        let state = (wanted != StateWanted::Nothing).then(|| {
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
                params: (wanted == StateWanted::All).then(HashMap::new),
            }
        });
        Self {
            adopted: adopted::follow(&api, adoption, &freshness),
            api,
            own,
            sender,
            tenants,
            tenants_turn: Instant::now(),
            on_demand: HashMap::new(),
            state,
            freshness,
        }
    }

    pub fn reader(&self) -> Option<Reader> {
        self.state.as_ref().map(|state| state.reader.clone())
    }

    /// Starts or ends the watch on a kind whose objects join the [documents](Mirror::documents), and tells whether they are
    /// known.
    pub async fn follow_if(&mut self, is_wanted: bool, kind: &'static str, wanted: Wanted) -> bool {
        if is_wanted && !self.on_demand.contains_key(kind) {
            let follow = own::follow(kind, self.freshness.watch(&self.api, wanted), self.sender.clone());
            self.on_demand.insert(kind, tokio::spawn(follow).abort_handle());
            let _ = tokio::time::timeout(PARAMS_PATIENCE, self.own.wait_for(|own| own.contains_key(kind))).await;
        } else if !is_wanted && let Some(task) = self.on_demand.remove(kind) {
            task.abort();
            self.sender.send_modify(|own| drop(own.remove(kind)));
            self.freshness.forget(&wanted.to_string());
        }
        self.own.borrow().contains_key(kind)
    }

    pub async fn synced(&mut self) {
        for (objects, is_namespaced) in [(&mut self.own, false), (&mut self.tenants, true)] {
            let kinds = || OWN_KINDS.iter().filter(|kind| kind.is_namespaced == is_namespaced);
            let _ = objects.wait_for(|own| kinds().all(|it| own.contains_key(it.kind))).await;
        }
        let _ = self.adopted.wait_for(adopted::Snapshot::is_whole).await;
        if let Some(state) = &mut self.state {
            let _ = state.namespaces_listed.wait_for(|listed| *listed).await;
            let _ = state.version_asked.wait_for(|asked| *asked).await;
        }
    }

    pub async fn changed(&mut self) -> Option<()> {
        let of_tenants = async {
            sleep_until(self.tenants_turn).await;
            self.tenants.changed().await.map(|()| self.tenants_turn = Instant::now() + TENANTS_INTERVAL)
        };
        tokio::select! {
            changed = self.own.changed() => changed.ok(),
            Ok(()) = self.adopted.changed() => Some(()),
            Ok(()) = of_tenants => Some(()),
        }
    }

    /// Gives the objects of the adopted kinds, and the cluster's custom kinds.
    pub fn adopted(&mut self) -> (Vec<Arc<Stored>>, Arc<[Definition]>) {
        let snapshot = self.adopted.borrow_and_update();
        let objects = snapshot.objects.values().flatten().flat_map(Objects::values).cloned().collect();
        (objects, snapshot.definitions.clone().unwrap_or_default())
    }

    pub fn documents(&mut self) -> Vec<Document> {
        let origin = Origin::new("the cluster");
        let (own, tenants) = (self.own.borrow_and_update(), self.tenants.borrow_and_update());
        own.values()
            .chain(tenants.values())
            .flat_map(BTreeMap::values)
            .map(|json| Document { json: json.clone(), origin: origin.clone() })
            .collect()
    }

    /// Watches the kinds that the policies of `engine` name. Those of `previous`, which is still judging, stay until the next change.
    pub async fn attach(&mut self, engine: Engine, previous: Option<&Engine>) -> Engine {
        let Some(ClusterState { live, params, .. }) = &mut self.state else { return engine };
        let Some(params) = params else { return engine.attach(live.clone()) };
        let policies = engine.policies().iter().chain(previous.into_iter().flat_map(Engine::policies));
        let bound = policies.filter(|compiled| !compiled.policy.bindings.is_empty());
        let kinds: BTreeSet<_> = bound.flat_map(|compiled| compiled.policy.spec.kinds()).collect();
        for (kind, task) in params.extract_if(|kind, _| !kinds.contains(kind)) {
            task.abort();
            live.params.write().remove(&kind);
            live.unread.write().remove(&kind);
            self.freshness.forget(&wanted(&kind).to_string());
        }
        let mut attempts = Vec::new();
        for kind in kinds.into_iter().filter(|kind| !params.contains_key(kind)).collect::<Vec<_>>() {
            let (tried, attempt) = oneshot::channel();
            let events = self.freshness.watch(&self.api, wanted(&kind));
            params.insert(
                kind.clone(),
                tokio::spawn(follow_params(self.api.clone(), kind, events, live.clone(), tried)).abort_handle(),
            );
            attempts.push(attempt);
        }
        self.freshness.waiting_for.send_replace("reading params".into());
        let patience = if previous.is_some() { PARAMS_PATIENCE } else { 10 * PARAMS_PATIENCE };
        let _ = timeout_at(Instant::now() + patience, futures_util::future::join_all(attempts)).await;
        engine.attach(live.clone())
    }
}

/// A change is given the objects of a kind, if those have been listed, and tells whether it has made them different.
type Change<'a, T> = Box<dyn FnOnce(&mut Option<Objects<T>>) -> bool + Send + 'a>;

/// Hands each change of a kind's objects to `update`. `read` makes what is kept of an object. A namespace that has
/// `limit` objects gets no more.
async fn follow_objects<T: PartialEq + Send>(
    mut events: BoxStream<'static, Event>,
    limit: Option<usize>,
    read: impl Fn(&tollgate_value::Document) -> T,
    update: impl Fn(Change<'_, T>),
) {
    let name = |object: &tollgate_value::Document| {
        ["namespace", "name"].map(|it| object.value().get("metadata").get(it).as_str().unwrap_or_default()).join("/")
    };
    let replace = |new: Objects<T>| {
        update(Box::new(|old| {
            let is_new = old.as_ref() != Some(&new);
            if is_new {
                *old = Some(new);
            }
            is_new
        }));
    };
    let has_room = move |objects: &Objects<T>, name: &str| {
        let namespace = name.split_inclusive('/').next().unwrap_or_default();
        let others = || objects.range(namespace.to_owned()..).take_while(|(other, _)| other.starts_with(namespace));
        limit.is_none_or(|limit| objects.contains_key(name) || others().count() < limit)
    };
    let mut listing = None::<Objects<T>>;
    while let Some(event) = events.next().await {
        match (event, &mut listing) {
            (Event::Listing { .. }, _) => listing = Some(Objects::new()),
            (Event::Object(object), Some(listed)) => {
                let name = name(&object);
                if has_room(listed, &name) {
                    listed.insert(name, read(&object));
                }
            }
            (Event::Object(object), None) => {
                let (name, new) = (name(&object), read(&object));
                update(Box::new(|objects| {
                    let objects = objects.get_or_insert_default();
                    let is_new = objects.get(&name) != Some(&new) && has_room(objects, &name);
                    objects.extend(is_new.then_some((name, new)));
                    is_new
                }));
            }
            (Event::Deleted(object), _) => {
                let name = name(&object);
                update(Box::new(move |objects| objects.as_mut().is_some_and(|it| it.remove(&name).is_some())));
            }
            (Event::Listed, _) => replace(listing.take().unwrap_or_default()),
            (Event::NotServed, _) => replace(Objects::new()),
            (Event::Alive | Event::Failed(_) | Event::Rewound, _) => {}
        }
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
    api: Api,
    kind: ParamKind,
    mut events: BoxStream<'static, Event>,
    live: Arc<Live>,
    tried: oneshot::Sender<()>,
) {
    let (mut listing, mut tried) = (None, Some(tried));
    while let Some(event) = events.next().await {
        note_trouble(&api, &kind, &event, &live).await;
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

/// Keeps `live.unread` current. A right that is taken away leaves the params as they were, so it must be told.
async fn note_trouble(api: &Api, kind: &ParamKind, event: &Event, live: &Live) {
    let was_read = || live.params.read().get(kind).is_some_and(Result::is_ok);
    let problem = match event {
        Event::Failed(cause) if is_forbidden(cause) => match api.discover(&wanted(kind)).await {
            Ok(Some(served)) => Some(Need::Params.unmet(&served.resource())),
            _ => Some(cause.clone()),
        },
        Event::Failed(cause) if !was_read() => Some(format!("workers cannot read {}: {cause}", wanted(kind))),
        Event::NotServed => None,
        // The right to list is not enough, so a list mends only the kinds that were never read.
        Event::Listed if was_read() => return,
        Event::Listed | Event::Alive => return drop(live.unread.write().remove(kind)),
        _ => return,
    };
    live.unread.write().insert(kind.clone(), problem);
}
