//! Taking over the ledger, and telling a first start from a loss of data.

use std::collections::BTreeMap;
use std::time::Duration;

use metrics::{counter, describe_counter};
use tokio::time::Instant;
use tollgate_ledger::{Error, Found, Ledger, Opening};

use super::leader::{Leader, random};
use super::{Cluster, Ended};

/// How long a controller that is alive takes to notice that it was deposed, and to lead again.
const COMEBACK: Duration = Duration::from_secs(3);

pub(super) struct Takeover {
    /// No quota may open sooner, unless every gateway has put its holds back.
    pub opens_at: Option<Instant>,
    /// The ledger's quotas, each with its opening unless it is closed.
    pub quotas: BTreeMap<String, Option<Opening>>,
    /// An epoch that the cluster must have before any quota opens. A deployment that never had a quota has nothing to
    /// lose, and so never waits.
    pub unpublished: Option<String>,
}

pub(super) async fn begin<'a>(
    cluster: &dyn Cluster,
    ledger: &'a dyn Ledger,
    horizon: Duration,
) -> Result<(Leader<'a>, Takeover), Ended> {
    describe_counter!("tollgate_ledger_rebuilds_total", "Times that the ledger was found to have lost data.");
    let rebuilds = counter!("tollgate_ledger_rebuilds_total");
    // A controller that has lost the Lease must not depose its successor.
    cluster.epoch().await.map_err(Ended::Lease)?;
    let token = random();
    let found = ledger.lead(&token).await?;
    let published = cluster.epoch().await.map_err(Ended::Lease)?;
    let is_in_use = matches!(&found, Found::Intact { quotas, .. } if quotas.iter().any(|(_, open)| open.is_some()));
    let (epoch, wait, quotas) = match (found, &published) {
        (Found::Intact { epoch, wait, quotas }, _)
            if published.as_ref().map_or(!is_in_use, |published| *published == epoch) =>
        {
            (epoch, wait, quotas)
        }
        (found, _) => {
            if is_in_use {
                // These may be another cluster's quotas. If so, its controller takes them back.
                tokio::time::sleep(COMEBACK).await;
                ledger
                    .survey(&token, &[], horizon)
                    .await
                    .map_err(|error| if error == Error::Deposed { Ended::Contested } else { error.into() })?;
            }
            let is_first_start = found == Found::Empty && published.is_none();
            let (epoch, wait) = (random(), if is_first_start { Duration::ZERO } else { horizon });
            ledger.reset(&token, &epoch, wait).await?;
            if !is_first_start {
                tracing::error!("the ledger has lost data; quotas fall to their failurePolicy until it is rebuilt");
                rebuilds.increment(1);
            }
            (epoch, wait, Vec::new())
        }
    };
    let mut unpublished = Some(epoch).filter(|epoch| published.as_ref() != Some(epoch));
    if let Some(epoch) = unpublished.take_if(|_| published.is_some()) {
        cluster.publish_epoch(&epoch).await.map_err(Ended::Lease)?;
    }
    Ok((
        Leader { ledger, token },
        Takeover {
            opens_at: (!wait.is_zero()).then(|| Instant::now() + wait),
            quotas: quotas.into_iter().collect(),
            unpublished,
        },
    ))
}
