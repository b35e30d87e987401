//! Keeps the ledger true to the cluster.
//!
//! A *term* is the work from taking the ledger over until an error ends it. `epoch` begins one by fencing off every earlier leader and deciding whether the ledger can
//! be trusted. `term` then lists and watches what the quotas count into a `census`, which has a `tally` for each quota,
//! and tells the ledger of every change. An error that lasts ends the term, and the next starts from nothing but the ledger.

mod census;
mod epoch;
mod leader;
mod lookup;
mod meters;
mod overdue;
mod report;
mod tally;
mod term;
mod views;
mod watches;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use metrics::{counter, describe_counter};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tollgate_cluster::Event;
use tollgate_engine::{Engine, Engines};
use tollgate_ledger::Ledger;
use tollgate_policy::definitions::QuotaStatus;

use self::report::{Reporter, State};
pub use self::views::Views;
use crate::lease::LeaseError;

/// How often the ledger is checked, overdue holds are looked for, and usage is reported.
const TICK: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const CONTESTED_BACKOFF: Duration = Duration::from_secs(300);

/// This is what counting needs of kube-apiserver, which tests replace with a simulation. A resource is named as
/// `resource` or `resource.group`.
#[async_trait]
pub trait Cluster: Send + Sync {
    fn watch(&self, resource: &str, whole: bool) -> BoxStream<'static, Event>;

    /// An object's uid and version, past every cache.
    async fn read(
        &self,
        resource: &str,
        namespace: &str,
        name: &str,
    ) -> Result<Option<(String, u64)>, tollgate_cluster::Error>;

    /// The epoch of the ledger in which quotas were last opened. Fails unless this process leads.
    async fn epoch(&self) -> Result<Option<String>, LeaseError>;

    /// Fails unless this process leads.
    async fn publish_epoch(&self, epoch: &str) -> Result<(), LeaseError>;

    fn report(&self, quota: &str, uid: &str, status: QuotaStatus);

    /// Replaces what namespaces are shown of a ClusterQuota.
    fn show(&self, _quota: &str, _views: Views) {}
}

/// A reconciler confirms in the ledger what the cluster has stored, and releases what it has not.
pub struct Reconciler {
    pub cluster: Arc<dyn Cluster>,
    pub ledger: Option<Arc<dyn Ledger>>,
    pub engines: Engines,
    /// How long an admitted write may take to be stored.
    pub horizon: Duration,
    /// Set once no quota is waiting for a count that is under way.
    pub settled: watch::Sender<bool>,
}

/// Why a term ended.
#[derive(Debug, thiserror::Error)]
enum Ended {
    #[error(transparent)]
    Ledger(#[from] tollgate_ledger::Error),
    #[error(transparent)]
    Lease(LeaseError),
    #[error("a controller with another Lease uses this ledger; give each deployment its own --ledger")]
    Contested,
}

impl Reconciler {
    pub async fn run(self) -> Infallible {
        describe_counter!(
            "tollgate_controller_restarts_total",
            "Times that the controller had to count everything again."
        );
        let restarts = counter!("tollgate_controller_restarts_total");
        let mut reporter = Reporter::new(self.cluster.clone());
        let (mut backoff, mut last_error) = (TICK / 4, String::new());
        loop {
            let start = Instant::now();
            let state = match &self.ledger {
                None => State::NoLedger,
                Some(ledger) => {
                    let Err(ended) = self.term(&**ledger, &mut reporter).await;
                    if start.elapsed() > MAX_BACKOFF {
                        (backoff, last_error) = (TICK / 4, String::new());
                    }
                    if ended.to_string() != last_error {
                        tracing::warn!(error = %ended, "stopped reconciling quotas; starting again");
                        restarts.increment(1);
                        last_error = ended.to_string();
                    }
                    match ended {
                        Ended::Ledger(tollgate_ledger::Error::Unavailable(_)) => State::LedgerUnavailable,
                        Ended::Contested => {
                            // Each attempt makes the other controller count again.
                            backoff = CONTESTED_BACKOFF;
                            State::LedgerInUse
                        }
                        _ => State::Unchanged,
                    }
                }
            };
            self.report_all(&mut reporter, &state);
            sleep(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    async fn term(&self, ledger: &dyn Ledger, reporter: &mut Reporter) -> Result<Infallible, Ended> {
        let (mut leader, takeover) = epoch::begin(&*self.cluster, ledger, self.horizon).await?;
        // Lists must be taken after the wait, when every write that the lost ledger admitted has landed.
        while Instant::now() < takeover.opens_at {
            self.report_all(reporter, &State::Rebuilding);
            leader.survey(&[], self.horizon).await?;
            tokio::time::sleep_until(takeover.opens_at.min(Instant::now() + TICK)).await;
        }
        term::Term::new(self, leader, takeover, reporter).run().await
    }

    fn engine(&self) -> Option<Arc<Engine>> {
        self.engines.borrow().clone()
    }

    fn report_all(&self, reporter: &mut Reporter, state: &State<'_>) {
        self.settled.send_replace(true);
        if let Some(engine) = self.engine() {
            reporter.report(&engine, |_| state.clone());
        }
    }
}
