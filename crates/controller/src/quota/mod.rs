//! Keeps the ledger true to the cluster.
//!
//! A *term* is the work from taking the ledger over until an error ends it. `epoch` begins one by fencing off every earlier leader and deciding whether the ledger can
//! be trusted. `term` then lists and watches what the quotas count into a `census`, which has a `tally` for each quota,
//! and tells the ledger of every change. An error that lasts ends the term, and the next starts from the ledger and
//! the latest `departures`.

mod census;
mod departures;
mod epoch;
mod leader;
mod lookup;
mod meters;
mod overdue;
mod owners;
mod report;
mod tallies;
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
use tollgate_ledger::{Ledger, Muster};
use tollgate_policy::definitions::{Condition, QuotaStatus, UniquenessStatus};

use self::departures::Departures;
use self::report::{Reporter, State};
pub use self::views::Views;
use crate::lease::LeaseError;

/// How often the ledger is checked, overdue holds are looked for, and usage is reported.
const TICK: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// How often the leader looks whether the gateways have put their holds back.
const MUSTER_INTERVAL: Duration = Duration::from_millis(100);
/// Gateways that are alive have done so by then.
const MUSTER_PATIENCE: Duration = Duration::from_secs(3);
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

    fn report(&self, quota: &str, uid: &str, status: Status);

    /// Replaces what namespaces are shown of a ClusterQuota.
    fn show(&self, _quota: &str, _views: Views) {}
}

/// This is the status of a ClusterQuota or of a UniquenessPolicy.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(untagged)]
pub enum Status {
    Quota(QuotaStatus),
    Uniqueness(UniquenessStatus),
}

impl Status {
    pub(crate) fn ready(&mut self) -> Option<&mut Condition> {
        let (Self::Quota(QuotaStatus { conditions, .. }) | Self::Uniqueness(UniquenessStatus { conditions, .. })) =
            self;
        conditions.first_mut()
    }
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
        let (mut reporter, mut departures) = (Reporter::new(self.cluster.clone()), Departures::default());
        let (mut backoff, mut last_error) = (TICK / 4, String::new());
        loop {
            let start = Instant::now();
            let state = match &self.ledger {
                None => State::NoLedger,
                Some(ledger) => {
                    let Err(ended) = self.term(&**ledger, &mut reporter, &mut departures).await;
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

    async fn term(
        &self,
        ledger: &dyn Ledger,
        reporter: &mut Reporter,
        departures: &mut Departures,
    ) -> Result<Infallible, Ended> {
        let (mut leader, mut takeover) = epoch::begin(&*self.cluster, ledger, self.horizon).await?;
        let (mut next_report, mut warns_at) = (Instant::now(), Some(Instant::now() + MUSTER_PATIENCE));
        // Lists must be taken after the wait, when every write that the lost ledger admitted has landed or has a hold again.
        while let Some(opens_at) = takeover.opens_at {
            let missing = match leader.muster(Instant::now() >= opens_at).await? {
                Muster::Waiting { missing } => missing,
                Muster::Over { quotas } => {
                    takeover.quotas = quotas.into_iter().map(|quota| (quota, None)).collect();
                    break;
                }
            };
            if Instant::now() >= next_report {
                self.report_all(reporter, &State::Rebuilding);
                next_report = Instant::now() + TICK;
            }
            if warns_at.take_if(|time| Instant::now() >= *time).is_some() {
                let wait = opens_at.saturating_duration_since(Instant::now());
                tracing::warn!(
                    missing,
                    ?wait,
                    "some holds are lost with their gateways; waiting for those writes to land"
                );
            }
            tokio::time::sleep_until(opens_at.min(Instant::now() + MUSTER_INTERVAL)).await;
        }
        let mut term = term::Term::new(self, leader, takeover, reporter, std::mem::take(departures));
        let ended = term.run().await;
        *departures = term.into_departures();
        ended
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
