//! Releasing the holds of writes that were never stored.
//!
//! Age alone proves nothing while a watch lags. An overdue hold goes once its object has been looked up past every cache,
//! and is either absent or already counted in that version.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tollgate_ledger::{BATCH, Error, Time, stored_name};

use super::Cluster;
use super::census::{Census, split};
use super::leader::Leader;
use super::lookup::{Found, look_up};
use super::watches::Watches;

/// For the watch to deliver what a read has shown. Without it, an object that changes all the time is always ahead.
const CATCH_UP: Duration = Duration::from_millis(50);

pub(super) struct Suspect {
    quota: String,
    object: String,
    cutoff: Time,
}

/// A suspect, with what the cluster has under its name.
pub(super) struct Proof(Suspect, Found);

/// Chooses the overdue holds to look up next.
///
/// The ledger gives the oldest first, so holds that cannot be released gather at the front. Rounds therefore alternate:
/// one skips those and takes the holds behind them, and the next tries a batch of them again.
#[derive(Default)]
pub(super) struct Rounds {
    /// For each quota, how many holds at the front could not be released.
    stuck: HashMap<String, usize>,
    /// How many of those have failed again in the current pass over them.
    retried: HashMap<String, usize>,
    is_retry: bool,
    /// The ledger had more overdue holds than the current round took.
    has_more: bool,
}

impl Rounds {
    /// Finds about a batch of overdue holds, and how many objects of each quota have any hold. It fails if the ledger has
    /// lost data, even when there are no quotas. Unless `begins_round`, it only counts.
    pub async fn survey(
        &mut self,
        leader: &mut Leader<'_>,
        quotas: &[&str],
        horizon: Duration,
        begins_round: bool,
    ) -> Result<(Vec<Suspect>, Vec<u64>), Error> {
        if begins_round {
            (self.is_retry, self.has_more) = (!self.is_retry && !self.stuck.is_empty(), false);
        }
        let skips = if self.is_retry { &self.retried } else { &self.stuck };
        let skip = |quota| if begins_round { skips.get(quota).copied().unwrap_or(0) } else { u32::MAX as usize };
        let quotas: Vec<_> = quotas.iter().map(|quota| (*quota, skip(*quota))).collect();
        let (mut suspects, mut held) = (Vec::new(), Vec::new());
        for quotas in quotas.chunks(BATCH).chain(quotas.is_empty().then_some(&[][..])) {
            let overdue = leader.survey(quotas, horizon).await?;
            let suspect = |(i, object): (usize, String)| {
                Some(Suspect { quota: quotas.get(i)?.0.to_owned(), object, cutoff: overdue.cutoff })
            };
            self.has_more |= overdue.more || (suspects.len() >= BATCH && !overdue.objects.is_empty());
            if suspects.len() < BATCH {
                suspects.extend(overdue.objects.into_iter().filter_map(suspect));
            }
            held.extend(overdue.held);
        }
        Ok((suspects, held))
    }

    /// Ends a round, given the quota of each hold that it could not release. Tells whether the next should begin at once.
    pub fn end(&mut self, unreleased: Vec<String>) -> bool {
        // Holds that fail again and again are tried at the pace of the ticks only.
        let hurries = self.has_more && (!self.is_retry || unreleased.len() < BATCH / 2);
        let counts = if self.is_retry { &mut self.retried } else { &mut self.stuck };
        unreleased.into_iter().for_each(|quota| *counts.entry(quota).or_default() += 1);
        if self.is_retry && !self.has_more {
            self.stuck = std::mem::take(&mut self.retried);
        }
        hurries
    }

    pub fn has_stuck_holds(&self, quota: &str) -> bool {
        self.stuck.contains_key(quota) || self.retried.contains_key(quota)
    }
}

pub(super) fn investigate(
    cluster: Arc<dyn Cluster>,
    census: &Census,
    watches: &Watches,
    suspects: Vec<Suspect>,
) -> BoxFuture<'static, Vec<Proof>> {
    // Whatever the cluster has under a name that the quota does not count, it uses none of the quota.
    let (counted, uncounted): (Vec<_>, Vec<_>) = suspects.into_iter().partition(|Suspect { quota, object, .. }| {
        let resource = split(object)[1];
        watches.is_namespaced(resource)
            && census.tallies.get(quota).is_some_and(|tally| tally.resources.contains(resource))
    });
    Box::pin(async move {
        let entries: Vec<_> = counted.iter().map(|suspect| suspect.object.as_str()).collect();
        let found = look_up(&*cluster, &entries).await;
        tokio::time::sleep(CATCH_UP).await;
        let proofs = counted.into_iter().zip(found).map(|(suspect, found)| Proof(suspect, found));
        proofs.chain(uncounted.into_iter().map(|suspect| Proof(suspect, Ok(None)))).collect()
    })
}

impl Proof {
    pub fn quota(&self) -> &str {
        &self.0.quota
    }

    /// Tells whether the holds could be released.
    pub fn apply(&self, census: &mut Census) -> bool {
        let Self(Suspect { quota, object, cutoff }, found) = self;
        // An earlier release holds a long name whole, and the census has it shortened.
        let is_counted = |(uid, version): &(String, u64)| {
            census.has_seen(object, uid, *version) || census.has_seen(&stored_name(object), uid, *version)
        };
        let is_proved = found.as_ref().is_ok_and(|found| found.as_ref().is_none_or(is_counted));
        let Some(tally) = census.tallies.get_mut(quota) else { return false };
        let resource = split(object)[1];
        let is_proved = is_proved && (tally.counted.contains(resource) || !tally.resources.contains(resource));
        if let Err(error) = found {
            tally
                .read_failure
                .get_or_insert_with(|| format!("cannot release the quota of writes that were never stored: {error}"));
        }
        if is_proved {
            tally.expire(object, *cutoff);
            census.tallies.activate(quota.clone());
        }
        is_proved
    }
}
