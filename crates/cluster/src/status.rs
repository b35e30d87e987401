//! Writing the status of ClusterQuotas. Only the latest of each waits, so the queue is no longer than there are quotas.

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::Method;
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tokio::sync::Notify;
use tollgate_policy::definitions::{API_VERSION, QuotaStatus};
use tollgate_serve::logging::Throttle;

use crate::api::escape;
use crate::{Api, Error};

#[derive(Default)]
pub(crate) struct Statuses {
    /// By name, each with the uid that it is about.
    pending: Mutex<BTreeMap<String, (String, QuotaStatus)>>,
    wake: Notify,
}

impl Statuses {
    pub fn push(&self, name: &str, uid: &str, status: QuotaStatus) {
        self.pending.lock().insert(name.to_owned(), (uid.to_owned(), status));
        self.wake.notify_one();
    }

    pub async fn write_for_ever(&self, api: &Api) {
        static THROTTLE: Throttle = Throttle::new();
        loop {
            self.wake.notified().await;
            let (pending, mut failed) = (std::mem::take(&mut *self.pending.lock()), false);
            for (name, (uid, status)) in pending {
                let Err(error) = write(api, &name, &uid, &status).await else { continue };
                if !error.has_code(409) && THROTTLE.allows() {
                    tracing::warn!(quota = name, %error, "cannot write a status; trying again");
                }
                self.pending.lock().entry(name).or_insert((uid, status));
                failed = true;
            }
            if failed {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.wake.notify_one();
            }
        }
    }
}

async fn write(api: &Api, name: &str, uid: &str, status: &QuotaStatus) -> Result<(), Error> {
    let path = format!("/apis/{API_VERSION}/clusterquotas/{}", escape(name));
    let Some(mut object) = api.get(&path).await?.filter(|object| object["metadata"]["uid"] == uid) else {
        return Ok(());
    };
    let mut status = status.clone();
    for condition in &mut status.conditions {
        let is_same = |old: &&Json| old["type"] == *condition.r#type && old["status"] == *condition.status;
        let old = object["status"]["conditions"].as_array().into_iter().flatten().find(is_same);
        let since = old.and_then(|old| old["lastTransitionTime"].as_str());
        condition.last_transition_time = since.map_or_else(|| format!("{:.0}", jiff::Timestamp::now()), str::to_owned);
    }
    let status = json!(status);
    if object["status"] == status {
        return Ok(());
    }
    object["status"] = status;
    api.write(Method::PUT, &format!("{path}/status"), &object).await
}
