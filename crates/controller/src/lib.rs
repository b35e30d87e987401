//! This crate is the controller, which does the work that one process of a deployment does for all. It is the only part of
//! tollgate that keeps objects in the cluster, and admission goes on while it is down.
//!
//! The [`Controller`] waits for a Lease. While it holds the Lease it runs each of its jobs: `publish` has the
//! `certificates` issued and the [`webhooks`] registered with a `token`, `counting` runs [`quota`] to keep the ledger true to
//! the cluster, `audits` judges stored objects, `reports` keeps doing so for auditors, `events` tells of denials,
//! `definitions` makes the kinds that adopted objects define, `resources` generates, changes and deletes objects, `readiness`
//! finds out which objects are in force, and `status` writes what the others report.

mod allowance;
mod audits;
mod certificates;
mod counting;
mod definitions;
mod events;
mod job;
mod keeper;
mod lease;
mod publish;
pub mod quota;
mod quota_views;
mod readiness;
mod registration;
mod reports;
mod resources;
mod secret;
mod status;
mod token;
pub mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use metrics::{describe_gauge, gauge};
use tokio::sync::watch;
use tollgate_cluster::Api;
use tollgate_engine::Engines;
use tollgate_ledger::{Ledger, Memory};
use tollgate_serve::Drain;
use tollgate_serve::logging::Throttle;

pub use self::audits::Schedule;
pub use self::certificates::Issuing;
use self::counting::Counting;
use self::definitions::Definer;
use self::events::Announcer;
use self::job::{Job, Leadership};
use self::lease::Lease;
pub use self::lease::LeaseError;
use self::publish::Publisher;
pub use self::publish::{Publishing, Trust};
use self::readiness::Readiness;
pub use self::reports::Reporting;
pub use self::resources::Managing;
use self::status::StatusWriter;
pub use self::token::{Handover, TokenSettings, TokenStore};

/// A controller waits for the Lease, and runs its jobs for as long as it holds the Lease.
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
    /// So does this.
    pub reports: Option<Reporting>,
    /// And this.
    pub managing: Option<Managing>,
    pub writes_events: bool,
    pub instance: String,
    pub exempt_namespaces: Vec<String>,
    /// Adopted objects get no status and no definition.
    pub is_shadow: bool,
}

/// This says which ledger the controller keeps true to the cluster, if any.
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

    /// Lists what the leader does. A new job is a type that implements [`Job`], and one line here.
    fn jobs(&self) -> Vec<Box<dyn Job>> {
        let ledger: Option<Arc<dyn Ledger>> = match &self.counters {
            Counters::Shared(ledger) => Some(ledger.clone()),
            Counters::Own(memory) => Some(memory.clone()),
            Counters::None => None,
        };
        let mut jobs: Vec<Box<dyn Job>> = vec![
            Box::new(Publisher),
            Box::new(Readiness),
            Box::new(Counting { ledger: ledger.clone(), horizon: self.horizon }),
            Box::new(StatusWriter),
        ];
        if !self.is_shadow {
            jobs.push(Box::new(Definer));
        }
        if let Some(schedule) = &self.audits {
            jobs.push(Box::new(schedule.clone()));
        }
        if let Some(reporting) = &self.reports {
            jobs.push(Box::new(reporting.clone()));
        }
        if let Some(managing) = &self.managing {
            jobs.push(Box::new(managing.clone()));
        }
        if let Some(ledger) = ledger.filter(|_| self.writes_events) {
            jobs.push(Box::new(Announcer(ledger)));
        }
        jobs
    }

    async fn take_turns(&self, lease: &Arc<Lease>, settled: watch::Sender<bool>) {
        describe_gauge!("tollgate_controller_leader", "1 while this process holds the controller's Lease.");
        let leader = gauge!("tollgate_controller_leader");
        let jobs = self.jobs();
        if let Some(Publishing { token, webhooks, .. }) = &self.publishing {
            token.catch_up(&self.api, webhooks).await;
        }
        loop {
            self.wait_to_lead(lease, &settled).await;
            self.vouch();
            tracing::info!(lease = self.lease_name, "leading");
            leader.set(1);
            let leadership = Leadership::new(self, lease.clone());
            tokio::select! {
                _ = select_all(jobs.iter().map(|job| job.run(&leadership))) => {}
                () = leadership.announce(&settled) => {}
                () = lease.until(false, || self.vouch()) => {}
            }
            tracing::warn!(lease = self.lease_name, "another controller leads");
            leader.set(0);
            if let Counters::Own(memory) = &self.counters {
                memory.clear();
            }
        }
    }
}
