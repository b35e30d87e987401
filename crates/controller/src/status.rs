//! Writing the status of tollgate's own objects. Only the latest of each waits, so the queue is no longer than their number.
//!
//! Callers push a status only when it changes. A restore of etcd brings back older ones, so all are then written again.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use hyper::Method;
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::sync::Notify;
use tollgate_cluster::{Api, Error, escape};
use tollgate_policy::OWN_KINDS;
use tollgate_policy::definitions::API_VERSION;
use tollgate_serve::logging::Throttle;

use crate::job::{Job, Leadership};

/// The number of written statuses at which those of deleted objects are first looked for.
const FIRST_SWEEP: usize = 1024;

/// Writing one part leaves the other as it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Main,
    Audit,
}

#[derive(Default)]
pub(crate) struct Statuses {
    /// By path and part, each with the uid that it is about.
    pending: Mutex<BTreeMap<(String, Part), (String, Json)>>,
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
    pub fn push(&self, kind: &str, name: &str, uid: &str, status: Json) {
        self.push_part(kind, name, uid, Part::Main, status);
    }

    /// Null removes an AdmissionPolicy's `audit`.
    pub fn push_audit(&self, name: &str, uid: &str, audit: Json) {
        self.push_part("AdmissionPolicy", name, uid, Part::Audit, audit);
    }

    fn push_part(&self, kind: &str, name: &str, uid: &str, part: Part, status: Json) {
        let Some(kind) = OWN_KINDS.iter().find(|own| own.kind == kind) else { return };
        self.pending
            .lock()
            .insert((format!("/apis/{API_VERSION}/{}/{}", kind.plural, escape(name)), part), (uid.to_owned(), status));
        self.wake.notify_one();
    }

    async fn write_for_ever(&self, api: &Api) -> Infallible {
        static THROTTLE: Throttle = Throttle::new();
        let (mut rewinds, mut written, mut next_sweep) = (api.rewinds(), BTreeMap::new(), FIRST_SWEEP);
        loop {
            let is_rewound = tokio::select! { () = self.wake.notified() => false, Ok(()) = rewinds.changed() => true };
            // Writing again costs a read for each status, and drops those whose object is gone.
            let writes_all = is_rewound || written.len() >= next_sweep;
            if writes_all {
                let pending = &mut *self.pending.lock();
                written.append(pending);
                *pending = std::mem::take(&mut written);
            }
            let (pending, mut failed) = (std::mem::take(&mut *self.pending.lock()), false);
            for ((path, part), (uid, status)) in pending {
                written.remove(&(path.clone(), part));
                let error = match write(api, &path, &uid, part, &status).await {
                    Ok(exists) => {
                        written.extend(exists.then_some(((path, part), (uid, status))));
                        continue;
                    }
                    Err(error) => error,
                };
                if !error.has_code(409) && THROTTLE.allows() {
                    tracing::warn!(path, %error, "cannot write a status; trying again");
                }
                self.pending.lock().entry((path, part)).or_insert((uid, status));
                failed = true;
            }
            if writes_all {
                next_sweep = FIRST_SWEEP.max(2 * written.len());
            }
            if failed {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.wake.notify_one();
            }
        }
    }
}

/// Tells whether the object still exists.
async fn write(api: &Api, path: &str, uid: &str, part: Part, new: &Json) -> Result<bool, Error> {
    let Some(mut object) = api.get(path).await?.filter(|object| object["metadata"]["uid"] == uid) else {
        return Ok(false);
    };
    let (mut status, audit) = match part {
        Part::Main => (new.clone(), &object["status"]["audit"]),
        Part::Audit => (object["status"].clone(), new),
    };
    match audit {
        Json::Null => drop(status.as_object_mut().and_then(|fields| fields.remove("audit"))),
        audit => status["audit"] = audit.clone(),
    }
    for condition in status.get_mut("conditions").and_then(Json::as_array_mut).into_iter().flatten() {
        let is_same = |old: &&Json| ["type", "status"].iter().all(|field| old[field] == condition[field]);
        let since = object["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .find(is_same)
            .map(|old| old["lastTransitionTime"].clone());
        condition["lastTransitionTime"] = since.unwrap_or_else(|| format!("{:.0}", jiff::Timestamp::now()).into());
    }
    if object["status"] == status {
        return Ok(true);
    }
    object["status"] = status;
    api.write(Method::PUT, &format!("{path}/status"), &object).await.map(|()| true)
}
