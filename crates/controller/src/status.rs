//! Writing the status of objects. Only the latest of each waits, so the queue is no longer than their number.
//!
//! Callers push a status only when it changes. A restore of etcd brings back older ones, so all are then written again.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use hyper::Method;
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::sync::Notify;
use tollgate_cluster::{Api, Error, Served};
use tollgate_policy::definitions::API_VERSION;
use tollgate_policy::{OWN_KINDS, Stored};
use tollgate_serve::logging::Throttle;

use crate::job::{Job, Leadership};

/// The number of written statuses at which those of deleted objects are first looked for.
const FIRST_SWEEP: usize = 1024;
/// The latest statuses go first, this many at a time, so that one change does not wait behind thousands.
const BATCH: usize = 64;
const CONCURRENT_WRITES: usize = 8;

/// A subject is an object that has a status.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subject {
    path: String,
    uid: String,
    /// Its status may have fields of its own engine's, which stay.
    is_adopted: bool,
}

impl Subject {
    /// A tenant's object is named `namespace/name`.
    pub fn own(kind: &str, name: &str, uid: &str) -> Option<Self> {
        let own = OWN_KINDS.iter().find(|own| own.kind == kind)?;
        let served = Served {
            api_version: API_VERSION.into(),
            kind: kind.into(),
            plural: own.plural.into(),
            namespaced: own.is_namespaced,
        };
        let (namespace, name) = name.split_once('/').unwrap_or(("", name));
        Some(Self { path: served.object(namespace, name), uid: uid.into(), is_adopted: false })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn adopted(Stored { api_version, kind, plural, namespace, name, uid, .. }: &Stored) -> Self {
        let [api_version, kind, plural] = [api_version, kind, plural].map(String::clone);
        let served = Served { api_version, kind, plural, namespaced: !namespace.is_empty() };
        Self { path: served.object(namespace, name), uid: uid.clone(), is_adopted: true }
    }
}

/// Writing one part leaves the other as it is. An audit's fields are merged in, and a null removes one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Main,
    Audit,
}

type ByPart<T> = BTreeMap<(Subject, Part), T>;

#[derive(Default)]
pub(crate) struct Statuses {
    /// Each status has the number of its push.
    pending: Mutex<(u64, ByPart<(u64, Json)>)>,
    wake: Notify,
}

/// This job writes the statuses that the other jobs report.
pub(crate) struct StatusWriter;

#[async_trait]
impl Job for StatusWriter {
    async fn run(&self, leadership: &Leadership) -> Infallible {
        leadership.statuses.write_for_ever(&leadership.api).await
    }
}

impl Statuses {
    pub fn push(&self, subject: Subject, part: Part, status: Json) {
        let (count, pending) = &mut *self.pending.lock();
        *count += 1;
        pending.insert((subject, part), (*count, status));
        self.wake.notify_one();
    }

    /// Puts a status at the end of the queue, unless a newer one waits.
    fn put_back(&self, key: (Subject, Part), status: Json) {
        self.pending.lock().1.entry(key).or_insert((0, status));
    }

    fn take_batch(&self) -> Vec<((Subject, Part), Json)> {
        let pending = &mut self.pending.lock().1;
        let mut numbers = Vec::from_iter(pending.values().map(|(number, _)| *number));
        let oldest = numbers.len().checked_sub(BATCH).map_or(0, |position| *numbers.select_nth_unstable(position).1);
        let mut batch = Vec::from_iter(pending.extract_if(.., |_, (number, _)| *number > oldest));
        batch.extend(pending.extract_if(.., |_, (number, _)| *number == oldest).take(BATCH - batch.len()));
        batch.into_iter().map(|(key, (_, status))| (key, status)).collect()
    }

    async fn write_for_ever(&self, api: &Api) -> Infallible {
        let (mut rewinds, mut written, mut next_sweep) = (api.rewinds(), BTreeMap::new(), FIRST_SWEEP);
        loop {
            let is_rewound = tokio::select! { () = self.wake.notified() => false, Ok(()) = rewinds.changed() => true };
            // Writing again costs a read for each status, and drops those whose object is gone.
            let writes_all = is_rewound || written.len() >= next_sweep;
            if writes_all {
                std::mem::take(&mut written).into_iter().for_each(|(key, status)| self.put_back(key, status));
            }
            let failed = self.write_pending(api, &mut written).await;
            if writes_all {
                next_sweep = FIRST_SWEEP.max(2 * written.len());
            }
            if !failed.is_empty() {
                failed.into_iter().for_each(|(key, status)| self.put_back(key, status));
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.wake.notify_one();
            }
        }
    }

    /// Gives the statuses that could not be written.
    async fn write_pending(&self, api: &Api, written: &mut ByPart<Json>) -> ByPart<Json> {
        static THROTTLE: Throttle = Throttle::new();
        let mut failed = BTreeMap::new();
        while let Some(batch) = Some(self.take_batch()).filter(|batch| !batch.is_empty()) {
            let attempt = |(key, status): ((Subject, Part), Json)| async move {
                (write(api, &key.0, key.1, &status).await, key, status)
            };
            let mut results = stream::iter(batch).map(attempt).buffer_unordered(CONCURRENT_WRITES);
            while let Some((result, key, status)) = results.next().await {
                written.remove(&key);
                failed.remove(&key);
                match result {
                    Ok(exists) => written.extend(exists.then_some((key, status))),
                    Err(error) => {
                        if !error.has_code(409) && THROTTLE.allows() {
                            tracing::warn!(path = key.0.path, %error, "cannot write a status; trying again");
                        }
                        failed.insert(key, status);
                    }
                }
            }
        }
        failed
    }
}

/// Gives each condition the time since which it has had its status.
fn stamp(status: &mut Json, old: &Json) {
    for place in ["/conditions", "/conditionStatus/conditions"] {
        for condition in status.pointer_mut(place).and_then(Json::as_array_mut).into_iter().flatten() {
            let is_same = |old: &&Json| ["type", "status"].iter().all(|field| old[field] == condition[field]);
            let since = old.pointer(place).and_then(Json::as_array).into_iter().flatten().find(is_same);
            let since = since.map(|old| old["lastTransitionTime"].clone());
            condition["lastTransitionTime"] = since.unwrap_or_else(|| format!("{:.0}", jiff::Timestamp::now()).into());
        }
    }
}

/// Tells whether the object still exists. Both parts of one object may be written at once, so a conflict gets another try.
async fn write(api: &Api, subject: &Subject, part: Part, new: &Json) -> Result<bool, Error> {
    match try_write(api, subject, part, new).await {
        Err(error) if error.has_code(409) => try_write(api, subject, part, new).await,
        result => result,
    }
}

async fn try_write(api: &Api, subject: &Subject, part: Part, new: &Json) -> Result<bool, Error> {
    let Some(mut object) = api.get(&subject.path).await?.filter(|it| it["metadata"]["uid"] == *subject.uid) else {
        return Ok(false);
    };
    let mut fields = object["status"].as_object().cloned().unwrap_or_default();
    fields.retain(|name, _| subject.is_adopted || part == Part::Audit || name == "audit");
    fields.extend(new.as_object().cloned().unwrap_or_default());
    fields.retain(|_, value| !value.is_null());
    let mut status = Json::Object(fields);
    stamp(&mut status, &object["status"]);
    if object["status"] == status || (object["status"].is_null() && status.as_object().is_some_and(|it| it.is_empty()))
    {
        return Ok(true);
    }
    object["status"] = status;
    api.write(Method::PUT, &format!("{}/status", subject.path), &object).await.map(|()| true)
}
