//! Releasing the holds of writes that were never stored.
//!
//! Age alone proves nothing while a watch lags. An overdue hold goes once the object has been read past every cache, and
//! is either absent or already counted in that version.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use tollgate_ledger::{BATCH, Error, Time};

use super::Cluster;
use super::census::{Census, split};
use super::leader::Leader;

const CONCURRENT_READS: usize = 8;
/// For the watch to deliver what a read has shown. Without it, an object that changes all the time is always ahead.
const CATCH_UP: Duration = Duration::from_millis(50);

pub(super) struct Suspect {
    quota: String,
    object: String,
    cutoff: Time,
}

/// A suspect with its object's uid and version, if there is one.
pub(super) struct Proof(Suspect, Result<Option<(String, u64)>, crate::Error>);

/// Finds about a batch of overdue holds, and how many objects of each quota have any hold. It fails if the ledger has lost
/// data, even when there are no quotas.
pub(super) async fn survey(
    leader: &mut Leader<'_>,
    quotas: &[&str],
    horizon: Duration,
) -> Result<(Vec<Suspect>, Vec<u64>), Error> {
    let (mut suspects, mut held) = (Vec::new(), Vec::new());
    for quotas in quotas.chunks(BATCH).chain(quotas.is_empty().then_some(quotas)) {
        let overdue = leader.survey(quotas, horizon).await?;
        let suspect = |(i, object): (usize, String)| {
            Some(Suspect { quota: (*quotas.get(i)?).to_owned(), object, cutoff: overdue.cutoff })
        };
        if suspects.len() < BATCH {
            suspects.extend(overdue.objects.into_iter().filter_map(suspect));
        }
        held.extend(overdue.held);
    }
    Ok((suspects, held))
}

pub(super) fn investigate(
    cluster: Arc<dyn Cluster>,
    census: &Census,
    suspects: Vec<Suspect>,
) -> BoxFuture<'static, Vec<Proof>> {
    let reads = suspects.into_iter().map(|suspect| {
        let cluster = cluster.clone();
        let is_counted =
            census.tallies.get(&suspect.quota).is_some_and(|tally| tally.resources.contains(split(&suspect.object)[1]));
        async move {
            let [namespace, resource, name] = split(&suspect.object);
            let found = if is_counted { cluster.read(resource, namespace, name).await } else { Ok(None) };
            Proof(suspect, found)
        }
        .boxed()
    });
    let reads = stream::iter(reads.collect::<Vec<_>>()).buffered(CONCURRENT_READS).collect::<Vec<_>>();
    Box::pin(async {
        let proofs = reads.await;
        tokio::time::sleep(CATCH_UP).await;
        proofs
    })
}

impl Proof {
    pub fn quota(&self) -> &str {
        &self.0.quota
    }

    /// Tells whether the holds could be released.
    pub fn apply(self, census: &mut Census) -> bool {
        let Self(Suspect { quota, object, cutoff }, found) = self;
        let is_proved = found
            .as_ref()
            .is_ok_and(|found| found.as_ref().is_none_or(|(uid, version)| census.has_seen(&object, uid, *version)));
        let Some(tally) = census.tallies.get_mut(&quota) else { return false };
        if let Err(error) = found {
            tally
                .read_failure
                .get_or_insert_with(|| format!("cannot release the quota of writes that were never stored: {error}"));
        }
        if is_proved {
            tally.expire(&object, cutoff);
        }
        is_proved
    }
}
