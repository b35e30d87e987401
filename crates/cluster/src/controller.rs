//! The work that one process of a deployment does for all, while it holds the Lease.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use metrics::{describe_gauge, gauge};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tollgate_engine::Engines;
use tollgate_engine::counting::identity;
use tollgate_ledger::{Ledger, Memory};
use tollgate_policy::definitions::QuotaStatus;
use tollgate_serve::Drain;
use tollgate_serve::logging::Throttle;

use crate::api::{CALL_TIMEOUT, found};
use crate::audit::Schedule;
use crate::discovery::Served;
use crate::lease::{self, Lease};
use crate::publish::{Published, Publisher, qualify};
use crate::quota::{self, Reconciler};
use crate::status::Statuses;
use crate::watch::{METADATA, decode};
use crate::{Api, Error, Event, Publishing, Wanted};

pub struct Controller {
    pub api: Api,
    pub engines: Engines,
    pub counters: Counters,
    pub lease_namespace: String,
    pub lease_name: String,
    /// How long an admitted write may take to be stored.
    pub horizon: Duration,
    /// Without it, somebody else registers the webhooks.
    pub publishing: Option<Publishing>,
    /// It needs engines that have the cluster's state.
    pub audits: Option<Schedule>,
}

pub enum Counters {
    Shared(Arc<dyn Ledger>),
    /// They are true only while this process leads, and are forgotten when it stops to.
    Own(Arc<Memory>),
    None,
}

impl Controller {
    /// Runs in the background until `drain` closes. The result turns true once this process has registered and counted what
    /// it started with, or knows that it cannot do so soon.
    pub fn start(self, drain: &Drain) -> watch::Receiver<bool> {
        let (settled, receiver) = watch::channel(false);
        let lease = Arc::new(Lease::new(self.api.clone(), &self.lease_namespace, self.lease_name.clone()));
        let closing = drain.clone();
        drain.spawn(async move {
            let temporary = self.publishing.as_ref().filter(|publishing| publishing.is_temporary);
            // A temporary registration goes first, while its gateway still answers.
            let stop = async { if temporary.is_some() { closing.draining().await } else { closing.closing().await } };
            tokio::select! { () = self.take_turns(&lease, settled) => {}, () = stop => {} }
            // After a restart, the Lease may still be that of the killed process which registered this address.
            if let Some(Publishing { webhooks, .. }) = temporary
                && (lease.is_held().await || webhooks.is_registered_here(&self.api).await)
            {
                webhooks.remove(&self.api).await;
            }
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

    /// Passes the quotas' statuses on, once the registration is known to have their rules.
    async fn forward(&self, quotas: &watch::Sender<Quotas>, published: &watch::Sender<Published>, statuses: &Statuses) {
        let (mut reports, mut published, mut told) = (quotas.subscribe(), published.subscribe(), HashMap::new());
        loop {
            tokio::select! { _ = reports.changed() => {}, _ = published.changed() => {} }
            let Some((engine, (version, obstacle))) = self.engines.borrow().clone().zip(published.borrow().clone())
            else {
                continue;
            };
            if version != engine.version() {
                continue;
            }
            let mut earlier = std::mem::take(&mut told);
            quotas.send_if_modified(|quotas| {
                for compiled in engine.policies() {
                    let Some((uid, mut status)) =
                        compiled.policy.stored.as_ref().and_then(|(uid, _)| Some((uid, quotas.get(uid)?.clone())))
                    else {
                        continue;
                    };
                    status
                        .conditions
                        .iter_mut()
                        .for_each(|condition| qualify(condition, compiled, self.publishing.as_ref(), &obstacle));
                    if earlier.remove(uid).as_ref() != Some(&status) {
                        statuses.push("ClusterQuota", &compiled.policy.name, uid, json!(status));
                    }
                    told.insert(uid.clone(), status);
                }
                quotas.retain(|uid, _| told.contains_key(uid));
                false
            });
        }
    }

    /// Until this process leads, its gateways get the webhook token's keyring from the process that does.
    async fn wait_to_lead(&self, lease: &Lease, settled: &watch::Sender<bool>) {
        tokio::select! {
            () = async {
                // One that does not know the policies yet must not keep another from leading.
                let _ = self.engines.clone().wait_for(Option::is_some).await;
                lease.until(true, || self.follow(settled)).await;
            } => {}
            Some(()) = async {
                let Publishing { token, webhooks, .. } = self.publishing.as_ref()?;
                token.follow(&self.api, webhooks).await;
                Some(())
            } => {}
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
        if let Some(Publishing { token, webhooks, .. }) = &self.publishing {
            token.catch_up(&self.api, webhooks).await;
        }
        loop {
            self.wait_to_lead(lease, &settled).await;
            self.vouch();
            tracing::info!(lease = self.lease_name, "leading");
            leader.set(1);
            let cluster = Arc::new(Real {
                api: self.api.clone(),
                lease: lease.clone(),
                quotas: watch::Sender::default(),
                served: Mutex::default(),
            });
            let (counting, counted) = watch::channel(false);
            let reconciler = Reconciler {
                cluster: cluster.clone(),
                ledger: ledger.clone(),
                engines: self.engines.clone(),
                horizon: self.horizon,
                settled: counting,
            };
            let (statuses, published) = (Statuses::default(), watch::Sender::default());
            let publisher = Publisher {
                api: &self.api,
                publishing: self.publishing.as_ref(),
                engines: self.engines.clone(),
                statuses: &statuses,
                published: &published,
            };
            tokio::select! {
                () = publisher.run() => {}
                () = self.forward(&cluster.quotas, &published, &statuses) => {}
                () = async {
                    let _ = published.subscribe().wait_for(Option::is_some).await;
                    let _ = counted.clone().wait_for(|counted| *counted).await;
                    settled.send_replace(true);
                    std::future::pending().await
                } => {}
                () = lease.until(false, || self.vouch()) => {}
                () = reconciler.run() => {}
                Some(()) = async {
                    self.audits.as_ref()?.run(&self.api, self.engines.clone(), &statuses).await;
                    Some(())
                } => {}
                () = statuses.write_for_ever(&self.api) => {}
            }
            tracing::warn!(lease = self.lease_name, "another controller leads");
            leader.set(0);
            if let Counters::Own(memory) = &self.counters {
                memory.clear();
            }
        }
    }
}

/// What the reconciler last reported, by uid.
type Quotas = HashMap<String, QuotaStatus>;

struct Real {
    api: Api,
    lease: Arc<Lease>,
    quotas: watch::Sender<Quotas>,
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

    fn report(&self, _: &str, uid: &str, status: QuotaStatus) {
        self.quotas.send_modify(|quotas| drop(quotas.insert(uid.to_owned(), status)));
    }
}
