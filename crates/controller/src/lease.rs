//! Electing one controller, and keeping the ledger's epoch where Redis cannot lose it.
//!
//! The Lease only keeps controllers from taking turns. It is the ledger's fencing that makes a late one harmless, so a
//! leader that cannot reach kube-apiserver carries on until it sees another.
//!
//! The Lease is written every few seconds and read past every cache, so it also shows when etcd has been restored.

use std::time::Duration;

use hyper::Method;
use serde_json::{Value as Json, json};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};
use tollgate_cluster::{Api, CALL_TIMEOUT, Error, escape};
use tollgate_serve::logging::Throttle;

pub(crate) const DURATION: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(2);
/// The version is that of the ledger's key layout.
const EPOCH: &str = "tollgate.dev/ledger-v1-epoch";

/// This error says why this process cannot act as the leader.
#[derive(Debug, thiserror::Error)]
pub enum LeaseError {
    #[error("another controller holds the Lease")]
    HeldByAnother,
    #[error(transparent)]
    Api(#[from] Error),
}

pub(crate) struct Lease {
    api: Api,
    collection: String,
    name: String,
    identity: String,
    /// Locked for each read and write, so that this process never conflicts with itself.
    seen: Mutex<Seen>,
    /// The last write that has named this process as the holder was sent then.
    renewed: watch::Sender<Option<Instant>>,
}

#[derive(Default)]
struct Seen {
    /// The last spec, and when it expires by this process's clock.
    spec: Option<(Json, Instant)>,
    /// Put back if it is removed, or the Lease is.
    epoch: Option<String>,
    /// The last resource version, with the count of rewinds at the time.
    revision: Option<(u64, u64)>,
    /// The version of a Lease that came back from a backup. What it says is older than what this process remembers.
    restored: Option<u64>,
    is_holder: bool,
}

impl Lease {
    pub fn new(api: Api, namespace: &str, name: String) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "tollgate".into());
        let collection = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", escape(namespace));
        Self {
            api,
            collection,
            name,
            identity: format!("{host}_{:016x}", fastrand::u64(..)),
            seen: Mutex::default(),
            renewed: watch::Sender::default(),
        }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, escape(&self.name))
    }

    /// Takes or renews the Lease until that is known to have gone as `holding` says.
    pub async fn until(&self, holding: bool, otherwise: impl Fn()) {
        static THROTTLE: Throttle = Throttle::new();
        loop {
            match self.try_hold().await {
                Ok(held) if held == holding => return,
                Ok(_) => otherwise(),
                Err(error) if error.has_code(409) || !THROTTLE.allows() => {}
                Err(error) => {
                    tracing::error!(lease = self.path(), %error, "cannot take or renew the controller's Lease")
                }
            }
            sleep(if holding { INTERVAL / 2 } else { INTERVAL }).await;
        }
    }

    async fn try_hold(&self) -> Result<bool, Error> {
        let (seen, now) = (&mut *self.seen.lock().await, jiff::Timestamp::now());
        let stamp = format!("{now:.6}");
        let mut spec = json!({"holderIdentity": self.identity, "leaseDurationSeconds": DURATION.as_secs(), "acquireTime": stamp, "renewTime": stamp});
        let Some(mut lease) = self.read(seen).await? else {
            let annotations: Json = seen.epoch.iter().map(|epoch| (EPOCH, epoch.as_str())).collect();
            let lease = json!({"metadata": {"name": self.name, "annotations": annotations}, "spec": spec});
            return self.write(seen, Method::POST, &self.collection, &lease).await.map(|()| true);
        };
        let (old, transitions) = (&lease["spec"], lease["spec"]["leaseTransitions"].as_i64().unwrap_or(0));
        let holder = old["holderIdentity"].as_str().unwrap_or_default();
        if holder == self.identity {
            (spec["acquireTime"], spec["leaseTransitions"]) = (old["acquireTime"].clone(), transitions.into());
        } else if holder.is_empty() || (seen.is_holder && seen.restored.is_some()) || seen.has_expired(old, now) {
            spec["leaseTransitions"] = (transitions + 1).min(i32::MAX.into()).into();
        } else {
            seen.is_holder = false;
            self.renewed.send_replace(None);
            return Ok(false);
        }
        lease["spec"] = spec;
        if let Some(epoch) = &seen.epoch {
            lease["metadata"]["annotations"][EPOCH] = epoch.as_str().into();
        }
        self.write(seen, Method::PUT, &self.path(), &lease).await.map(|()| true)
    }

    async fn read(&self, seen: &mut Seen) -> Result<Option<Json>, Error> {
        let lease = self.api.get(&self.path()).await?;
        lease.iter().for_each(|lease| self.take_note(seen, lease));
        Ok(lease)
    }

    /// Stores a Lease that names this process as its holder.
    async fn write(&self, seen: &mut Seen, method: Method, path: &str, lease: &Json) -> Result<(), Error> {
        let (sent, stored) = (Instant::now(), self.api.write_and_read(method, path, lease).await?);
        self.renewed.send_replace(Some(sent));
        seen.is_holder = true;
        self.take_note(seen, &serde_json::from_slice(&stored).or(Err(Error::Malformed))?);
        Ok(())
    }

    fn take_note(&self, seen: &mut Seen, lease: &Json) {
        let revision = lease["metadata"]["resourceVersion"].as_str().and_then(|version| version.parse().ok());
        if let Some((now, (before, rewinds))) = revision.zip(seen.revision)
            && now < before
        {
            self.api.report_rewind(rewinds, "the controller's Lease is older than it was");
            seen.restored = revision;
        }
        seen.restored.take_if(|restored| Some(*restored) != revision);
        seen.revision = revision.map(|revision| (revision, *self.api.rewinds().borrow()));
        if seen.restored.is_none() || seen.epoch.is_none() {
            seen.epoch = epoch(lease).or(seen.epoch.take());
        }
    }

    async fn held(&self, seen: &mut Seen) -> Result<Json, LeaseError> {
        let lease = self.read(seen).await?;
        lease.filter(|lease| lease["spec"]["holderIdentity"] == *self.identity).ok_or(LeaseError::HeldByAnother)
    }

    /// Waits until no other process can take the Lease before a write that is sent now has been answered. Nothing fences
    /// the writes of tasks, as the ledger does those of quotas.
    pub async fn until_fresh(&self) {
        let is_fresh = |sent: &Option<Instant>| sent.is_some_and(|sent| sent.elapsed() + CALL_TIMEOUT < DURATION);
        let _ = self.renewed.subscribe().wait_for(is_fresh).await;
    }

    /// Renews the Lease, and gives its resource version. Whatever is written later has a higher one.
    pub async fn revision(&self) -> Result<u64, LeaseError> {
        let is_held = self.try_hold().await?;
        self.seen
            .lock()
            .await
            .revision
            .filter(|_| is_held)
            .map(|(revision, _)| revision)
            .ok_or(LeaseError::HeldByAnother)
    }

    pub async fn is_held(&self) -> bool {
        self.held(&mut *self.seen.lock().await).await.is_ok()
    }

    pub async fn epoch(&self) -> Result<Option<String>, LeaseError> {
        let seen = &mut *self.seen.lock().await;
        self.held(seen).await?;
        Ok(seen.epoch.clone())
    }

    pub async fn publish_epoch(&self, epoch: &str) -> Result<(), LeaseError> {
        let seen = &mut *self.seen.lock().await;
        let mut lease = self.held(seen).await?;
        lease["metadata"]["annotations"][EPOCH] = epoch.into();
        Ok(self.write(seen, Method::PUT, &self.path(), &lease).await?)
    }

    /// Lets the next controller lead at once. If that fails, the Lease expires.
    pub async fn release(&self) {
        if let Ok(mut lease) = self.held(&mut *self.seen.lock().await).await {
            lease["spec"]["holderIdentity"] = "".into();
            let _ = self.api.write(Method::PUT, &self.path(), &lease).await;
        }
    }
}

fn epoch(lease: &Json) -> Option<String> {
    lease["metadata"]["annotations"][EPOCH].as_str().map(str::to_owned)
}

impl Seen {
    /// The holder's clock is believed at first sight only, so skew costs one change of leader at most.
    fn has_expired(&mut self, spec: &Json, now: jiff::Timestamp) -> bool {
        if self.spec.as_ref().is_none_or(|(known, _)| known != spec) {
            let renewed = spec["renewTime"].as_str().and_then(|time| time.parse().ok()).filter(|_| self.spec.is_none());
            let age = renewed.and_then(|renewed| now.duration_since(renewed).try_into().ok()).unwrap_or_default();
            self.spec = Some((spec.clone(), Instant::now() + DURATION.saturating_sub(age)));
        }
        self.spec.as_ref().is_some_and(|(_, expires)| *expires <= Instant::now())
    }
}
