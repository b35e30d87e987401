//! Taking over the ledger, and telling a first start from a loss of data.

use std::collections::BTreeMap;
use std::time::Duration;

use metrics::{counter, describe_counter};
use tokio::time::Instant;
use tollgate_ledger::{Found, Ledger};

use super::{Cluster, Ended};

pub(super) struct Leader {
    pub token: String,
    /// No quota may open sooner.
    pub opens_at: Instant,
    /// The ledger's quotas, each with the definition under which it is open.
    pub quotas: BTreeMap<String, Option<String>>,
    /// An epoch that the cluster must have before any quota opens. A deployment that never had a quota has nothing to
    /// lose, and so never waits.
    pub unpublished: Option<String>,
}

fn random() -> String {
    format!("{:032x}", fastrand::u128(..))
}

pub(super) async fn begin(cluster: &dyn Cluster, ledger: &dyn Ledger, horizon: Duration) -> Result<Leader, Ended> {
    describe_counter!("tollgate_ledger_rebuilds_total", "Times that the ledger was found to have lost data.");
    let rebuilds = counter!("tollgate_ledger_rebuilds_total");
    // A controller that has lost the Lease must not depose its successor.
    cluster.epoch().await.map_err(Ended::Lease)?;
    let token = random();
    let found = ledger.lead(&token).await?;
    let published = cluster.epoch().await.map_err(Ended::Lease)?;
    let (epoch, wait, quotas) = match (found, &published) {
        (Found::Intact { epoch, wait, quotas }, _)
            if published.as_ref().is_none_or(|published| *published == epoch) =>
        {
            (epoch, wait, quotas)
        }
        (found, _) => {
            let is_first_start = found == Found::Empty && published.is_none();
            let (epoch, wait) = (random(), if is_first_start { Duration::ZERO } else { horizon });
            ledger.reset(&token, &epoch, wait).await?;
            if !is_first_start {
                tracing::error!(
                    ?wait,
                    "the ledger has lost data; quotas fall to their failurePolicy until it is rebuilt"
                );
                rebuilds.increment(1);
            }
            (epoch, wait, Vec::new())
        }
    };
    let mut unpublished = Some(epoch).filter(|epoch| published.as_ref() != Some(epoch));
    if let Some(epoch) = unpublished.take_if(|_| published.is_some() || !quotas.is_empty()) {
        cluster.publish_epoch(&epoch).await.map_err(Ended::Lease)?;
    }
    Ok(Leader { token, opens_at: Instant::now() + wait, quotas: quotas.into_iter().collect(), unpublished })
}
