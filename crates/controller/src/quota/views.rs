//! What each namespace may know of a quota that binds it.

use std::collections::HashMap;

use tollgate_policy::definitions::QuotaUsageStatus;

use super::report::{figures, partition_status, summary};
use super::tally::{Tally, fullest};

const MAX_PARTITIONS: usize = 20;

/// These are by namespace.
pub type Views = HashMap<String, QuotaUsageStatus>;

pub(super) fn of(tally: &Tally) -> Views {
    let limits = &tally.counting.quota.limits;
    let views = tally.shares().into_iter().map(|(namespace, share)| {
        let nearest = |i: usize| {
            fullest(share.partitions.iter().map(|key| tally.figures(key, i))).unwrap_or((0, limits[i].amount))
        };
        let (used, hard) = (figures(limits, |i| nearest(i).0), figures(limits, |i| nearest(i).1.into()));
        let named = share.partitions.iter().filter(|key| !key.is_empty()).take(MAX_PARTITIONS);
        let view = QuotaUsageStatus {
            summary: summary(&hard, &used),
            hard,
            used,
            used_here: figures(limits, |i| share.used[i]),
            partitions: named.map(|key| partition_status(tally, key)).collect(),
        };
        (namespace.to_owned(), view)
    });
    views.collect()
}
