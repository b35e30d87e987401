//! The work that one process of a deployment does for all, while it holds the Lease.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use metrics::{describe_gauge, gauge};
use parking_lot::Mutex;
use tokio::sync::watch;
use tollgate_engine::Engines;
use tollgate_engine::counting::identity;
use tollgate_ledger::{Ledger, Memory};
use tollgate_policy::definitions::QuotaStatus;
use tollgate_serve::Drain;
use tollgate_serve::logging::Throttle;

use crate::api::{CALL_TIMEOUT, found};
use crate::discovery::Served;
use crate::lease::{self, Lease};
use crate::quota::{self, Reconciler};
use crate::status::Statuses;
use crate::watch::{METADATA, decode};
use crate::{Api, Error, Event, Wanted};

pub struct Controller {
    pub api: Api,
    pub engines: Engines,
    pub counters: Counters,
    pub lease_namespace: String,
    pub lease_name: String,
    /// How long an admitted write may take to be stored.
    pub horizon: Duration,
}

pub enum Counters {
    Shared(Arc<dyn Ledger>),
    /// They are true only while this process leads, and are forgotten when it stops to.
    Own(Arc<Memory>),
    None,
}

impl Controller {
    /// Runs in the background until `drain` closes. The result turns true once this process has counted the quotas that
    /// it started with, or knows that it cannot do so soon.
    pub fn start(self, drain: &Drain) -> watch::Receiver<bool> {
        let (settled, receiver) = watch::channel(false);
        let lease = Arc::new(Lease::new(self.api.clone(), &self.lease_namespace, self.lease_name.clone()));
        let closing = drain.clone();
        drain.spawn(async move {
            tokio::select! { () = self.take_turns(&lease, settled) => {}, () = closing.closing() => {} }
            lease.release().await;
        });
        receiver
    }

    fn follow(&self, settled: &watch::Sender<bool>) {
        static THROTTLE: Throttle = Throttle::new();
        settled.send_replace(true);
        if matches!(self.counters, Counters::Own(_))
            && self.engines.borrow().as_ref().is_some_and(|engine| engine.has_quotas())
            && THROTTLE.allows()
        {
            tracing::error!(
                lease = self.lease_name,
                "another process holds the Lease, so this one cannot count quotas; replicas need --redis"
            );
        }
    }

    /// No fencing reaches into another process's memory, so that is good only for as long as the Lease is.
    fn vouch(&self) {
        if let Counters::Own(memory) = &self.counters {
            memory.close_after(lease::DURATION);
        }
    }

    async fn take_turns(&self, lease: &Arc<Lease>, settled: watch::Sender<bool>) {
        describe_gauge!("tollgate_controller_leader", "1 while this process holds the controller's Lease.");
        let leader = gauge!("tollgate_controller_leader");
        let ledger: Option<Arc<dyn Ledger>> = match &self.counters {
            Counters::Shared(ledger) => Some(ledger.clone()),
            Counters::Own(memory) => Some(memory.clone()),
            Counters::None => None,
        };
        // One that does not know the policies yet must not keep another from leading.
        let _ = self.engines.clone().wait_for(Option::is_some).await;
        loop {
            lease.until(true, || self.follow(&settled)).await;
            self.vouch();
            tracing::info!(lease = self.lease_name, "leading");
            leader.set(1);
            let cluster = Arc::new(Real {
                api: self.api.clone(),
                lease: lease.clone(),
                statuses: Statuses::default(),
                served: Mutex::default(),
            });
            let reconciler = Reconciler {
                cluster: cluster.clone(),
                ledger: ledger.clone(),
                engines: self.engines.clone(),
                horizon: self.horizon,
                settled: settled.clone(),
            };
            tokio::select! {
                () = lease.until(false, || self.vouch()) => {}
                () = reconciler.run() => {}
                () = cluster.statuses.write_for_ever(&self.api) => {}
            }
            tracing::warn!(lease = self.lease_name, "another controller leads");
            leader.set(0);
            if let Counters::Own(memory) = &self.counters {
                memory.clear();
            }
        }
    }
}

struct Real {
    api: Api,
    lease: Arc<Lease>,
    statuses: Statuses,
    served: Mutex<HashMap<String, (Served, tokio::time::Instant)>>,
}

impl Real {
    /// Discovery is kept only briefly, since a version that is no longer served would make every object seem absent.
    async fn served(&self, resource: &str) -> Result<Option<Served>, Error> {
        self.served.lock().retain(|_, (_, since)| since.elapsed() < Duration::from_secs(1));
        if let Some((served, _)) = self.served.lock().get(resource) {
            return Ok(Some(served.clone()));
        }
        let served = self.api.discover(&Wanted::Resource(resource.to_owned())).await?;
        self.served
            .lock()
            .extend(served.clone().map(|served| (resource.to_owned(), (served, tokio::time::Instant::now()))));
        Ok(served)
    }
}

#[async_trait]
impl quota::Cluster for Real {
    fn watch(&self, resource: &str, whole: bool) -> BoxStream<'static, Event> {
        self.api.watch(Wanted::Resource(resource.to_owned()), whole)
    }

    async fn read(&self, resource: &str, namespace: &str, name: &str) -> Result<Option<(String, u64)>, Error> {
        let Some(served) = self.served(resource).await? else { return Ok(None) };
        let Some(body) = found(self.api.read(&served.object(namespace, name), METADATA, CALL_TIMEOUT).await)? else {
            return Ok(None);
        };
        let object = decode(&served, str::from_utf8(&body).or(Err(Error::Malformed))?)?;
        let (uid, version) = identity(object.value());
        Ok(Some((uid.to_owned(), version)))
    }

    async fn epoch(&self) -> Result<Option<String>, String> {
        self.lease.epoch().await
    }

    async fn publish_epoch(&self, epoch: &str) -> Result<(), String> {
        self.lease.publish_epoch(epoch).await
    }

    fn report(&self, quota: &str, uid: &str, status: QuotaStatus) {
        self.statuses.push(quota, uid, status);
    }
}
