//! Keeping objects in the cluster as a job wants them, without loading etcd.
//!
//! Each object has a hash of its content in an annotation, so it is written only when that changes, even after a change of
//! leader. The keeper holds no object. It asks for the content when it is about to write.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use hyper::Method;
use metrics::{counter, describe_counter};
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tokio::time::{Instant, MissedTickBehavior};
use tollgate_cluster::{Api, Error, Event, Served, Wanted, found};
use tollgate_serve::logging::Throttle;
use tollgate_value::{Arena, Value, json::parse};

use crate::allowance::Allowance;

const INSTANCE: &str = "tollgate.dev/instance";
const CONTENT: &str = "tollgate.dev/content";

/// This allows 50 writes a second.
const TICK: Duration = Duration::from_millis(100);
const WRITES_PER_TICK: usize = 5;
/// Objects that turn out to be unchanged take at most this much of a tick.
const LOOKING_TIME: Duration = Duration::from_millis(20);
/// etcd keeps old versions for up to ten minutes, which this holds to 300 MiB.
const BYTES_PER_SECOND: f64 = (512 << 10) as f64;
/// After a write, an object rests for a second for each of these, within the bounds below.
const BYTES_PER_REST: u64 = 32 << 10;
const REST_SECONDS: [u64; 2] = [1, 6];
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// This is a namespace and a name. The namespace of a cluster-scoped object is empty.
pub(crate) type Place = (String, String);

/// This is what a job wants at one place.
pub(crate) enum Wish {
    /// It does not know yet, and will touch the place when it does.
    Unknown,
    Absent,
    /// The object needs no type and no name. The hash stands for all in it that is worth a write.
    Present {
        hash: u64,
        object: Json,
    },
}

pub(crate) struct Keeper {
    api: Api,
    instance: String,
    /// At most one is namespaced, and at most one is not.
    kinds: Vec<Served>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stored: HashMap<Place, Stored>,
    /// These are the places to look at, each with the earliest time.
    due: HashMap<Place, Instant>,
    queue: BTreeSet<(Instant, Place)>,
}

#[derive(Clone)]
struct Stored {
    uid: String,
    version: String,
    generation: i64,
    /// There is none if somebody else has edited the object.
    hash: Option<u64>,
    rests_until: Instant,
    is_listed: bool,
}

fn text<'a>(object: Value<'a>, field: &str) -> &'a str {
    object.get("metadata").get(field).as_str().unwrap_or_default()
}

fn instance_of(object: Value<'_>) -> Option<&str> {
    object.get("metadata").get("labels").get(INSTANCE).as_str()
}

impl Stored {
    fn of(object: Value<'_>) -> Self {
        let metadata = object.get("metadata");
        Self {
            uid: text(object, "uid").into(),
            version: text(object, "resourceVersion").into(),
            generation: if let Value::Int(generation) = metadata.get("generation") { generation } else { 0 },
            hash: metadata.get("annotations").get(CONTENT).as_str().and_then(|it| u64::from_str_radix(it, 16).ok()),
            rests_until: Instant::now(),
            is_listed: true,
        }
    }
}

impl State {
    fn touch(&mut self, place: Place, delay: Duration) {
        let soonest = Instant::now() + delay;
        let time = self.stored.get(&place).map_or(soonest, |stored| stored.rests_until.max(soonest));
        if self.due.get(&place).is_none_or(|known| time < *known) {
            self.due.insert(place.clone(), time).map(|known| self.queue.remove(&(known, place.clone())));
            self.queue.insert((time, place));
        }
    }

    fn next_due(&mut self) -> Option<(Place, Option<Stored>)> {
        self.queue.first().filter(|(time, _)| *time <= Instant::now())?;
        let (_, place) = self.queue.pop_first()?;
        self.due.remove(&place);
        Some((place.clone(), self.stored.get(&place).cloned()))
    }

    fn see(&mut self, place: Place, mut seen: Stored) {
        match self.stored.get_mut(&place).filter(|known| known.uid == seen.uid) {
            // This is one of the keeper's own writes, or a change of labels.
            Some(known) if seen.generation <= known.generation => {
                known.is_listed = true;
                if seen.generation == known.generation {
                    known.version = seen.version;
                }
                return;
            }
            Some(known) => (seen.hash, seen.rests_until) = (None, known.rests_until),
            None => {}
        }
        self.stored.insert(place.clone(), seen);
        self.touch(place, Duration::ZERO);
    }

    fn forget(&mut self, is_gone: impl Fn(&Place, &Stored) -> bool) {
        let gone = Vec::from_iter(self.stored.extract_if(|place, stored| is_gone(place, stored)));
        gone.into_iter().for_each(|(place, _)| self.touch(place, Duration::ZERO));
    }
}

impl Keeper {
    pub fn new(api: Api, instance: &str, kinds: Vec<Served>) -> Self {
        describe_counter!("tollgate_kept_writes_total", "Writes of reports and quota views, by kind and result.");
        for Served { kind, .. } in &kinds {
            counter!("tollgate_kept_writes_total", "kind" => kind.clone(), "result" => "success").increment(0);
        }
        Self { api, instance: instance.into(), kinds, state: Mutex::default() }
    }

    /// Has the object at a place looked at again, once `delay` has passed.
    pub fn touch(&self, place: Place, delay: Duration) {
        self.state.lock().touch(place, delay);
    }

    pub fn touch_stored(&self, is_meant: impl Fn(&Place) -> bool) {
        let state = &mut *self.state.lock();
        Vec::from_iter(state.stored.keys().filter(|place| is_meant(place)).cloned())
            .into_iter()
            .for_each(|place| state.touch(place, Duration::ZERO));
    }

    /// It ends when the cluster stops serving a kind that it had. `burst` is the number of bytes that need not wait.
    pub async fn run(&self, burst: usize, wish: impl Fn(&Place) -> Wish) {
        let watch = |(position, kind): (usize, &Served)| {
            let wanted = Wanted::Kind { api_version: kind.api_version.clone(), kind: kind.kind.clone() };
            self.api.watch(wanted, false).map(move |event| (position, event))
        };
        let mut events = stream::select_all(self.kinds.iter().enumerate().map(watch));
        let (mut ticks, mut bytes) = (tokio::time::interval(TICK), Allowance::new(burst as f64, BYTES_PER_SECOND));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut are_listed = vec![false; self.kinds.len()];
        loop {
            tokio::select! {
                Some((position, event)) = events.next() => {
                    match event {
                        Event::NotServed if are_listed[position] => return,
                        Event::Listing { .. } | Event::Rewound => are_listed[position] = false,
                        Event::Listed => are_listed[position] = true,
                        _ => {}
                    }
                    self.apply(self.kinds[position].namespaced, event);
                }
                _ = ticks.tick(), if !are_listed.contains(&false) => self.write_due(&mut bytes, &wish).await,
            }
        }
    }

    fn apply(&self, is_namespaced: bool, event: Event) {
        let place = |object: Value<'_>| (text(object, "namespace").to_owned(), text(object, "name").to_owned());
        let (state, is_of_kind) =
            (&mut *self.state.lock(), |(namespace, _): &Place| namespace.is_empty() != is_namespaced);
        match event {
            Event::Listing { .. } => {
                state.stored.iter_mut().filter(|it| is_of_kind(it.0)).for_each(|it| it.1.is_listed = false)
            }
            Event::Listed => state.forget(|place, stored| is_of_kind(place) && !stored.is_listed),
            Event::Rewound => state.forget(|place, _| is_of_kind(place)),
            Event::Object(object) if instance_of(object.value()) == Some(&self.instance) => {
                state.see(place(object.value()), Stored::of(object.value()))
            }
            Event::Deleted(object) => {
                let place = place(object.value());
                if state.stored.get(&place).is_some_and(|stored| stored.uid == text(object.value(), "uid")) {
                    state.stored.remove(&place);
                    state.touch(place, Duration::from_secs(REST_SECONDS[0]));
                }
            }
            _ => {}
        }
    }

    async fn write_due(&self, bytes: &mut Allowance, wish: &impl Fn(&Place) -> Wish) {
        let (start, mut writes) = (Instant::now(), Vec::new());
        while writes.len() < WRITES_PER_TICK && bytes.has_any() && start.elapsed() < LOOKING_TIME {
            let Some((place, stored)) = self.state.lock().next_due() else { break };
            let Some(kind) = self.kinds.iter().find(|kind| kind.namespaced != place.0.is_empty()) else { continue };
            match (wish(&place), &stored) {
                (Wish::Present { hash, object }, _) if stored.as_ref().is_none_or(|it| it.hash != Some(hash)) => {
                    writes.push(self.write(kind, place, stored, Some((hash, object))))
                }
                (Wish::Absent, Some(_)) => writes.push(self.write(kind, place, stored, None)),
                _ => {}
            }
        }
        bytes.spend(join_all(writes).await.into_iter().sum::<usize>() as f64);
    }

    /// Gives the number of bytes that were stored.
    async fn write(&self, kind: &Served, place: Place, stored: Option<Stored>, content: Option<(u64, Json)>) -> usize {
        static THROTTLE: Throttle = Throttle::new();
        let result = match content {
            Some((hash, object)) => self.save(kind, &place, stored, hash, object).await,
            None => {
                let options = json!({"preconditions": {"uid": stored.map(|it| it.uid)}});
                let deleted = found(self.api.write(Method::DELETE, &kind.object(&place.0, &place.1), &options).await);
                deleted.map(|_| self.state.lock().stored.remove(&place)).map(|_| 0)
            }
        };
        let outcome = if result.is_ok() { "success" } else { "failure" };
        counter!("tollgate_kept_writes_total", "kind" => kind.kind.clone(), "result" => outcome).increment(1);
        let error = match result {
            Ok(bytes) => return bytes,
            Err(error) => error,
        };
        let is_resolved = error.has_code(409) && self.read_again(kind, &place).await;
        if !is_resolved && !error.to_string().contains("is being terminated") && THROTTLE.allows() {
            tracing::warn!(kind = kind.kind, namespace = place.0, name = place.1, %error, "cannot write an object; trying again");
        }
        self.touch(place, if is_resolved { Duration::from_secs(REST_SECONDS[0]) } else { RETRY_INTERVAL });
        0
    }

    async fn save(
        &self,
        kind: &Served,
        place: &Place,
        stored: Option<Stored>,
        hash: u64,
        mut object: Json,
    ) -> Result<usize, Error> {
        let (namespace, name) = place;
        (object["apiVersion"], object["kind"]) = (json!(kind.api_version), json!(kind.kind));
        let metadata = &mut object["metadata"];
        (metadata["name"], metadata["resourceVersion"]) = (json!(name), json!(stored.as_ref().map(|it| &it.version)));
        metadata["labels"] = json!({"app.kubernetes.io/managed-by": "tollgate", INSTANCE: self.instance});
        metadata["annotations"][CONTENT] = format!("{hash:016x}").into();
        let (method, path) = match stored {
            Some(_) => (Method::PUT, kind.object(namespace, name)),
            None if kind.namespaced => (Method::POST, kind.collection_in(namespace)),
            None => (Method::POST, kind.collection()),
        };
        let (answer, arena) = (self.api.write_and_read(method, &path, &object).await?, Arena::new());
        let object = str::from_utf8(&answer).ok().and_then(|text| parse(&arena, text).ok()).ok_or(Error::Malformed)?;
        let rest = Duration::from_secs((answer.len() as u64 / BYTES_PER_REST).clamp(REST_SECONDS[0], REST_SECONDS[1]));
        let stored = Stored { hash: Some(hash), rests_until: Instant::now() + rest, ..Stored::of(object) };
        self.state.lock().stored.insert(place.clone(), stored);
        Ok(answer.len())
    }

    /// Tells whether the next write can succeed. An object that has the label of another instance is left alone.
    async fn read_again(&self, kind: &Served, place: &Place) -> bool {
        let Ok(object) = self.api.metadata(kind, &place.0, &place.1).await else { return false };
        let stored = &mut self.state.lock().stored;
        stored.remove(place);
        let Some(object) = object else { return true };
        let is_ours = instance_of(object.value()).is_none_or(|instance| instance == self.instance);
        stored.extend(is_ours.then(|| (place.clone(), Stored { hash: None, ..Stored::of(object.value()) })));
        is_ours
    }
}
