//! The shape that all of the leader's jobs have.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;
use tollgate_cluster::Api;
use tollgate_engine::Engines;

use crate::Controller;
use crate::lease::Lease;
use crate::publish::{Published, Publishing};
use crate::readiness::Delivery;
use crate::resources::States;
use crate::status::Statuses;

/// These are messages that one job has for the status of some objects.
pub(crate) type Troubles = HashMap<String, String>;

/// A job is work that only the leader does. It starts when this process wins the Lease, and is dropped when it loses it.
#[async_trait]
pub(crate) trait Job: Send + Sync {
    /// A job never ends, so it must log its own errors and try again. It starts from what is stored, because another
    /// process may have led in between.
    async fn run(&self, leadership: &Leadership) -> Infallible;
}

/// A leadership is what the jobs share from winning the Lease until losing it.
pub(crate) struct Leadership {
    pub api: Api,
    pub engines: Engines,
    /// Without this, somebody else registers the webhooks.
    pub publishing: Option<Publishing>,
    pub lease: Arc<Lease>,
    /// This marks the objects that the jobs keep.
    pub instance: String,
    /// No policy applies in these.
    pub exempt_namespaces: Vec<String>,
    /// Jobs put the statuses of objects here, to be written.
    pub statuses: Arc<Statuses>,
    pub published: watch::Sender<Option<Published>>,
    pub delivery: watch::Sender<Option<Arc<Delivery>>>,
    /// This says what the last audit could not list, by the policy's key.
    pub of_audits: watch::Sender<Troubles>,
    /// This says what the reports cannot watch, by the policy's key.
    pub of_reports: watch::Sender<Troubles>,
    /// This says what is wrong with the definition that an adopted object needs, by the object's uid.
    pub of_definitions: watch::Sender<Troubles>,
    /// This says how each task is doing.
    pub of_tasks: watch::Sender<States>,
    pub runs_tasks: bool,
    /// Adopted objects are left alone.
    pub is_shadow: bool,
    /// This turns true once no quota is waiting for a count that is under way.
    pub counted: watch::Sender<bool>,
}

impl Leadership {
    pub fn new(controller: &Controller, lease: Arc<Lease>) -> Self {
        let (statuses, published, delivery, of_audits, of_reports, of_definitions, of_tasks, counted) =
            Default::default();
        Self {
            api: controller.api.clone(),
            engines: controller.engines.clone(),
            publishing: controller.publishing.clone(),
            lease,
            instance: controller.instance.clone(),
            exempt_namespaces: controller.exempt_namespaces.clone(),
            is_shadow: controller.is_shadow,
            statuses,
            published,
            delivery,
            of_audits,
            of_reports,
            of_definitions,
            of_tasks,
            runs_tasks: controller.managing.is_some(),
            counted,
        }
    }

    /// Sets `settled` once the webhooks have been registered and the quotas counted. It never ends.
    pub async fn announce(&self, settled: &watch::Sender<bool>) {
        let _ = self.published.subscribe().wait_for(Option::is_some).await;
        let _ = self.counted.subscribe().wait_for(|counted| *counted).await;
        settled.send_replace(true);
        std::future::pending().await
    }
}
