//! What each task must remember across a change of leader, in one ConfigMap. It has how far a task has come, and never
//! the work that is waiting.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::lease::Lease;
use crate::status::Subject;
use hyper::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tollgate_cluster::{Api, Served, escape};
use tollgate_engine::CompiledTask;
use tollgate_resources::{Mark, Operations, Owner};

/// The version is that of the format.
const KEY: &str = "tasks-v1";

/// A record has this many kinds, and this many triggers whose visits have not succeeded.
pub(super) const MAX_KINDS: usize = 16;
pub(super) const MAX_OWED: usize = 16;

#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    /// These are the path and the uid of the policy, if it is in the cluster.
    pub policy: Option<(String, String)>,
    pub owner: Owner,
    /// It has generated objects of these kinds, and keeps them.
    pub kinds: BTreeSet<Served>,
    pub deletes_with_policy: bool,
    /// The task began here.
    pub since: Mark,
    /// It has acted on all that happened to each resource up to here, except to the triggers that are `owed`.
    pub handled: BTreeMap<String, Mark>,
    pub owed: BTreeMap<String, Operations>,
    /// This revision of the task has been through all triggers.
    pub passed: Option<u64>,
    /// This revision has been stopped, for this reason.
    pub stopped: Option<(u64, String)>,
    /// In Unix seconds, a task that deletes last ran then, or else began.
    pub last_run: i64,
}

type Records = BTreeMap<String, Record>;

pub(super) struct Store {
    api: Api,
    lease: Arc<Lease>,
    path: String,
    name: String,
    /// In Unix seconds, tasks first ran in this cluster then.
    created: i64,
    wanted: parking_lot::Mutex<Records>,
    /// This is locked for a write.
    written: tokio::sync::Mutex<Records>,
}

fn second(time: &Json) -> Option<i64> {
    tollgate_resources::second(time.as_str()?)
}

impl Store {
    pub async fn load(api: Api, lease: Arc<Lease>, (namespace, name): &(String, String)) -> Result<Self, String> {
        let path = format!("/api/v1/namespaces/{}/configmaps/{}", escape(namespace), escape(name));
        let stored =
            api.get(&path).await.map_err(|error| format!("cannot read the ConfigMap {namespace}/{name}: {error}"))?;
        let stored = stored.unwrap_or_default();
        let records: Records = serde_json::from_str(stored["data"][KEY].as_str().unwrap_or("{}"))
            .map_err(|error| format!("the ConfigMap {namespace}/{name} is damaged, so delete it: {error}"))?;
        let created = second(&stored["metadata"]["creationTimestamp"]).unwrap_or_else(|| Timestamp::now().as_second());
        Ok(Self {
            api,
            lease,
            path,
            name: name.clone(),
            created,
            wanted: records.clone().into(),
            written: records.into(),
        })
    }

    pub fn records(&self) -> Records {
        self.wanted.lock().clone()
    }

    /// Stores or removes a record. Tasks that do so at the same time share a write.
    pub async fn save(&self, id: &str, record: Option<&Record>) -> Result<(), String> {
        match record {
            Some(record) => self.wanted.lock().insert(id.into(), record.clone()),
            None => self.wanted.lock().remove(id),
        };
        let written = &mut *self.written.lock().await;
        if written.get(id) != record {
            let wanted = self.records();
            let metadata = json!({"name": self.name, "labels": {"app.kubernetes.io/managed-by": "tollgate"}});
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {KEY: json!(wanted).to_string()}});
            self.lease.until_fresh().await;
            let result =
                self.api.write(Method::PATCH, &format!("{}?fieldManager=tollgate&force=true", self.path), &map).await;
            result.map_err(|error| format!("cannot write the ConfigMap {}: {error}", self.name))?;
            *written = wanted;
        }
        Ok(())
    }

    /// Gives a task's record, and makes one for a task that is new. `api` may read its policy.
    pub async fn open(&self, task: &CompiledTask, api: &Api, owner: Owner) -> Result<Record, String> {
        let policy =
            task.compiled.policy.adopted.as_ref().map(|it| (Subject::adopted(it).path().to_owned(), it.uid.clone()));
        let old = self.wanted.lock().get(task.id()).cloned();
        let record = match old {
            Some(old) if old.policy == policy => old,
            old => {
                let stored = match &policy {
                    Some((path, _)) => {
                        api.get(path).await.map_err(|error| format!("cannot read the policy: {error}"))?
                    }
                    None => None,
                };
                let (stored, now) = (stored.unwrap_or_default(), Timestamp::now().as_second());
                let since = match Mark::of_policy(&task.task, &stored, self.created) {
                    Some(mark) => mark,
                    None => {
                        Mark { version: self.lease.revision().await.map_err(|error| error.to_string())?, created: now }
                    }
                };
                let times = [&stored["status"]["lastExecutionTime"], &stored["metadata"]["creationTimestamp"]];
                let last_run = times.into_iter().find_map(second).unwrap_or(now);
                let (kinds, deletes_with_policy) = old.map(|it| (it.kinds, it.deletes_with_policy)).unwrap_or_default();
                let (handled, owed, passed, stopped) = Default::default();
                Record { policy, owner, kinds, deletes_with_policy, since, handled, owed, passed, stopped, last_run }
            }
        };
        self.save(task.id(), Some(&record)).await.map(|()| record)
    }
}
