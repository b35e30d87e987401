//! What each namespace may know of a quota that binds it.

use std::collections::HashMap;

use tollgate_policy::definitions::{PartitionStatus, QuotaUsageStatus};
use tollgate_policy::quota::Limit;

use super::report::{figures, summary};
use super::tally::Tally;

const MAX_PARTITIONS: usize = 20;

/// These are by namespace.
pub type Views = HashMap<String, QuotaUsageStatus>;

pub(super) fn of(tally: &Tally, limits: &[Limit]) -> Views {
    let hard = figures(limits, |i| limits[i].amount.into());
    let views = tally.shares().into_iter().map(|(namespace, share)| {
        let total =
            |key: &_, i: usize| tally.totals.get(&Some(std::sync::Arc::clone(key))).map_or(0, |total| total.used[i]);
        let used = figures(limits, |i| share.partitions.iter().map(|key| total(key, i)).max().unwrap_or(0));
        let named = share.partitions.iter().filter(|key| !key.is_empty()).take(MAX_PARTITIONS);
        let partitions =
            named.map(|key| PartitionStatus { key: key.to_string(), used: figures(limits, |i| total(key, i)) });
        let view = QuotaUsageStatus {
            summary: summary(&hard, &used),
            hard: hard.clone(),
            used,
            used_here: figures(limits, |i| share.used[i]),
            partitions: partitions.collect(),
        };
        (namespace.to_owned(), view)
    });
    views.collect()
}
