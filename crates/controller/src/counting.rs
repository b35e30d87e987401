//! The job that keeps the ledger true to the cluster, and reports each quota's usage in its status and in the namespaces
//! that it binds.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tollgate_cluster::{Api, Error, Event, Served, Wanted};
use tollgate_engine::counting::identity;
use tollgate_ledger::Ledger;
use tollgate_policy::definitions::Condition;
use tollgate_policy::mark_of;

use crate::job::{Job, Leadership};
use crate::lease::{Lease, LeaseError};
use crate::quota::{self, Reconciler, Status};
use crate::quota_views::QuotaViews;
use crate::readiness::Standing;
use crate::status::{Part, Subject};

pub(crate) struct Counting {
    pub ledger: Option<Arc<dyn Ledger>>,
    /// An admitted write may take this long to be stored.
    pub horizon: Duration,
}

#[async_trait]
impl Job for Counting {
    async fn run(&self, leadership: &Leadership) -> Infallible {
        let (api, lease) = (leadership.api.clone(), leadership.lease.clone());
        let cluster = Arc::new(RealCluster {
            api,
            lease,
            quotas: watch::Sender::default(),
            served: Mutex::default(),
            views: QuotaViews::new(leadership),
        });
        let reconciler = Reconciler {
            cluster: cluster.clone(),
            ledger: self.ledger.clone(),
            engines: leadership.engines.clone(),
            horizon: self.horizon,
            settled: leadership.counted.clone(),
        };
        tokio::select! {
            never = forward(leadership, &cluster.quotas) => never,
            never = cluster.views.run() => never,
            never = reconciler.run() => never,
        }
    }
}

/// Passes the quotas' statuses on, once the webhooks and the workers are known to have them.
async fn forward(leadership: &Leadership, quotas: &watch::Sender<Quotas>) -> Infallible {
    let (mut reports, mut deliveries, mut told) = (quotas.subscribe(), leadership.delivery.subscribe(), HashMap::new());
    loop {
        tokio::select! { _ = reports.changed() => {}, _ = deliveries.changed() => {} }
        let Some((engine, delivery)) = leadership.engines.borrow().clone().zip(deliveries.borrow().clone()) else {
            continue;
        };
        if delivery.engine.marks() != engine.marks() {
            continue;
        }
        let mut earlier = std::mem::take(&mut told);
        quotas.send_if_modified(|quotas| {
            for compiled in engine.policies() {
                let Some(stored @ (uid, generation)) = &compiled.policy.stored else { continue };
                let Some(mut status) = quotas.get(uid).cloned() else { continue };
                let last = earlier.remove(uid).flatten();
                if let Some(ready) = status.ready().filter(|it| it.status == "True") {
                    match delivery.of_policy(compiled, mark_of(stored), leadership.publishing.as_ref()) {
                        Standing::Spreading => {
                            told.insert(uid.clone(), last);
                            continue;
                        }
                        Standing::Blocked(reason, message) => {
                            *ready = Condition::ready(false, reason, message, *generation)
                        }
                        Standing::InForce(caveat) => ready.message.extend(caveat.map(|it| format!(", but {it}"))),
                    }
                }
                let subject = Subject::own(&compiled.policy.kind.to_string(), &compiled.policy.name, uid);
                if let Some(subject) = subject.filter(|_| last.as_ref() != Some(&status)) {
                    leadership.statuses.push(subject, Part::Main, json!(status));
                }
                told.insert(uid.clone(), Some(status));
            }
            quotas.retain(|uid, _| told.contains_key(uid));
            false
        });
    }
}

/// What the reconciler last reported, by uid.
type Quotas = HashMap<String, Status>;

struct RealCluster {
    api: Api,
    lease: Arc<Lease>,
    quotas: watch::Sender<Quotas>,
    views: QuotaViews,
    served: Mutex<HashMap<String, (Served, tokio::time::Instant)>>,
}

impl RealCluster {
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
impl quota::Cluster for RealCluster {
    fn watch(&self, resource: &str, whole: bool) -> BoxStream<'static, Event> {
        self.api.watch(Wanted::Resource(resource.to_owned()), whole)
    }

    async fn read(&self, resource: &str, namespace: &str, name: &str) -> Result<Option<(String, u64)>, Error> {
        let Some(served) = self.served(resource).await? else { return Ok(None) };
        let Some(object) = self.api.metadata(&served, namespace, name).await? else { return Ok(None) };
        let (uid, version) = identity(object.value());
        Ok(Some((uid.to_owned(), version)))
    }

    async fn epoch(&self) -> Result<Option<String>, LeaseError> {
        self.lease.epoch().await
    }

    async fn publish_epoch(&self, epoch: &str) -> Result<(), LeaseError> {
        self.lease.publish_epoch(epoch).await
    }

    fn report(&self, _: &str, uid: &str, status: Status) {
        self.quotas.send_modify(|quotas| drop(quotas.insert(uid.to_owned(), status)));
    }

    fn show(&self, quota: &str, views: quota::Views) {
        self.views.show(quota, views);
    }
}
