//! A quota's state in words and figures, for its status, the log and metrics.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use tollgate_engine::{Compiled, Engine};
use tollgate_policy::Kind;
use tollgate_policy::definitions::{Condition, PartitionStatus, QuotaStatus, UniquenessStatus};
use tollgate_policy::quota::{self, Limit};

use super::meters::Meters;
use super::tally::{Tally, fullness};
use super::watches::Sight;
use super::{Cluster, Status};
use crate::readiness::invalid;

const MAX_PARTITIONS: usize = 100;
/// Views are made again no sooner than this, or than this many times as long as making them took.
const VIEWS_INTERVAL: Duration = Duration::from_secs(1);
const VIEWS_REST: u32 = 50;
const READY: &str = "Counted";

#[derive(Clone)]
pub(super) enum State<'a> {
    NoLedger,
    LedgerUnavailable,
    LedgerInUse,
    Rebuilding,
    Tallied(&'a Tally, Sight),
    /// What was last reported still stands, as far as is known.
    Unchanged,
}

pub(super) struct Reporter {
    cluster: Arc<dyn Cluster>,
    last: HashMap<String, Told>,
    meters: HashMap<String, Meters>,
    /// These are the changes and the limits that each quota's views were made from, and when they may be made again.
    shown: HashMap<String, ((u64, Vec<Limit>), Instant)>,
}

/// All that a status is made from.
#[derive(PartialEq)]
struct Told {
    reason: &'static str,
    message: String,
    stored: Option<(String, i64)>,
    changes: Option<u64>,
}

impl Reporter {
    pub fn new(cluster: Arc<dyn Cluster>) -> Self {
        Self { cluster, last: HashMap::new(), meters: HashMap::new(), shown: HashMap::new() }
    }

    pub fn meters(&self, quota: &str) -> Option<&Meters> {
        self.meters.get(quota)
    }

    fn show(&mut self, compiled: &Compiled, tally: &Tally, last: Option<((u64, Vec<Limit>), Instant)>) {
        let (name, basis, start) = (&compiled.policy.name, (tally.changes, limits(compiled).to_vec()), Instant::now());
        let shown = last.filter(|(known, rests_until)| *known == basis || start < *rests_until).unwrap_or_else(|| {
            self.cluster.show(name, super::views::of(tally));
            (basis, Instant::now() + VIEWS_INTERVAL.max(VIEWS_REST * start.elapsed()))
        });
        self.shown.insert(name.clone(), shown);
    }

    pub fn report<'a>(&mut self, engine: &Engine, state: impl Fn(&str) -> State<'a>) {
        let mut shown = std::mem::take(&mut self.shown);
        let (mut earlier, mut meters) = (std::mem::take(&mut self.last), std::mem::take(&mut self.meters));
        for compiled in engine.policies().iter().filter(|compiled| compiled.policy.kind.is_tallied()) {
            let (name, stored) = (&compiled.ledger_name().into_owned(), &compiled.policy.stored);
            let (state, last) = (state(name), earlier.remove(name));
            let tally = if let State::Tallied(tally, _) = state { Some(tally) } else { None };
            let tally = tally.filter(|tally| tally.is_counted());
            if let Some(tally) = tally.filter(|_| compiled.policy.kind == Kind::ClusterQuota) {
                self.show(compiled, tally, shown.remove(name));
            }
            let kept = meters.remove(name).unwrap_or_else(|| Meters::new(name));
            let meters = self.meters.entry(name.clone()).insert_entry(kept).into_mut();
            meters.set_figures(limits(compiled), tally);
            let Some((reason, message)) = invalid(engine, compiled).or_else(|| condition(&state)) else {
                // The next tally counts its changes from nothing.
                self.last.extend(last.map(|last| (name.clone(), Told { changes: None, ..last })));
                continue;
            };
            meters.set_ready(reason == READY);
            if compiled.counting().is_none() {
                // There is nothing to follow.
                meters.surveyed(0, true);
            }
            let told = Told { reason, message, stored: stored.clone(), changes: tally.map(|tally| tally.changes) };
            match &last {
                Some(last) if (last.reason, &last.message) == (reason, &told.message) => {}
                _ if matches!(reason, READY | "Counting") => tracing::info!(quota = name, reason, "{}", told.message),
                _ => tracing::warn!(quota = name, reason, "{}", told.message),
            }
            if let Some((uid, generation)) = stored.as_ref().filter(|_| last.as_ref() != Some(&told)) {
                self.cluster.report(name, uid, status(compiled, tally, &told, *generation));
            }
            self.last.insert(name.clone(), told);
        }
        // Tenants make native quotas, so they have no series. Their status is kube-controller-manager's.
        for name in engine.quotas().filter(|it| !it.policy.kind.is_tallied()).map(|it| &it.policy.name) {
            let trouble =
                condition(&state(name)).filter(|(reason, _)| !matches!(*reason, READY | "Counting" | "NotNamespaced"));
            let Some((reason, message)) = trouble else { continue };
            if earlier.get(name).is_none_or(|last| last.message != message) {
                tracing::warn!(quota = name, reason, "{message}");
            }
            self.last.insert(name.clone(), Told { reason, message, stored: None, changes: None });
        }
    }
}

fn condition(state: &State<'_>) -> Option<(&'static str, String)> {
    let (tally, Sight { failure, not_served, cluster_scoped, .. }) = match state {
        State::NoLedger => {
            return Some(("NoLedger", "the controller was started without --redis, so nothing is counted".into()));
        }
        State::LedgerUnavailable => {
            return Some(("LedgerUnavailable", "the controller cannot use Redis; its log says why".into()));
        }
        State::LedgerInUse => {
            return Some(("LedgerInUse", "another deployment uses this ledger; give each its own --ledger".into()));
        }
        State::Rebuilding => {
            return Some((
                "Rebuilding",
                "the ledger has lost data; waiting for the gateways to put their holds back, or for those writes to land".into(),
            ));
        }
        State::Unchanged => return None,
        State::Tallied(tally, sight) => (tally, sight),
    };
    let has_keys = tally.counting.quota.keys.is_some();
    let enforced = if has_keys { "the policy is enforced" } else { "the quota is enforced" };
    let in_force = tally.opening.iter().filter(|_| !has_keys && !tally.is_open()).flat_map(|opening| &opening.limits);
    let meanwhile = match Vec::from_iter(in_force.map(String::as_str)).join(", ") {
        limits if limits.is_empty() => limits,
        limits => format!("; these limits are enforced meanwhile: {limits}"),
    };
    Some(match (failure.as_ref().or(tally.read_failure.as_ref()), tally.totals.get(&None)) {
        (Some(failure), _) => ("Unreadable", format!("{failure}{meanwhile}")),
        _ if !tally.is_open() => ("Counting", format!("counting the objects that exist{meanwhile}")),
        _ if !tally.is_counted() => return None,
        _ if !cluster_scoped.is_empty() => (
            "NotNamespaced",
            format!("only objects in namespaces count, and {} are in none", cluster_scoped.join(", ")),
        ),
        (_, Some(_)) if has_keys => (
            "KeysFailed",
            format!("keys or owner fails for some objects, such as {}, so they claim nothing", tally.first_failure()),
        ),
        (_, Some(_)) => (
            "PartitionFailed",
            format!("partitionBy fails for some objects, such as {}, so they are not counted", tally.first_failure()),
        ),
        _ if !not_served.is_empty() => {
            (READY, format!("{enforced}; the cluster does not serve {}", not_served.join(", ")))
        }
        _ => (READY, enforced.into()),
    })
}

fn limits(compiled: &Compiled) -> &[Limit] {
    compiled.policy.spec.quota().filter(|quota| quota.keys.is_none()).map_or(&[], |quota| &quota.limits)
}

fn status(compiled: &Compiled, tally: Option<&Tally>, told: &Told, observed_generation: i64) -> Status {
    let conditions =
        vec![Condition::ready(told.reason == READY, told.reason, told.message.clone(), observed_generation)];
    if compiled.policy.kind == Kind::UniquenessPolicy {
        let (keys, conflict_count) = tally.map(|tally| tally.owners.counts()).unzip();
        let conflicts = tally.map(|tally| tally.owners.conflicts()).unwrap_or_default();
        return Status::Uniqueness(UniquenessStatus {
            observed_generation,
            keys,
            conflict_count,
            conflicts,
            conditions,
        });
    }
    let limits = limits(compiled);
    let hard = figures(limits, |i| tally.map_or(limits[i].amount, |tally| tally.fullest(i).1).into());
    let mut status = QuotaStatus { hard, conditions, observed_generation, ..QuotaStatus::default() };
    if let Some(tally) = tally {
        status.used = figures(limits, |i| tally.fullest(i).0);
        if tally.counting.quota.partition_by.is_some() {
            let highest = |key| (0..limits.len()).map(|i| fullness(tally.figures(key, i))).fold(0.0, f64::max);
            let mut partitions = Vec::from_iter(tally.totals.keys().flatten().map(|key| (highest(key), key)));
            partitions.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
            let shown = partitions.iter().take(MAX_PARTITIONS).map(|(_, key)| partition_status(tally, key));
            (status.partitions, status.partition_count) = (shown.collect(), Some(partitions.len()));
        }
    }
    status.summary = summary(&status.hard, &status.used);
    Status::Quota(status)
}

pub(super) fn partition_status(tally: &Tally, key: &Arc<str>) -> PartitionStatus {
    let quota = &tally.counting.quota;
    PartitionStatus {
        key: key.to_string(),
        used: figures(&quota.limits, |i| tally.figures(key, i).0),
        hard: figures(if quota.overrides.is_empty() { &[] } else { &quota.limits }, |i| quota.hard(key, i).into()),
    }
}

/// `figure` gives an amount for the position of a limit.
pub(super) fn figures(limits: &[Limit], figure: impl Fn(usize) -> u128) -> BTreeMap<String, String> {
    limits.iter().enumerate().map(|(i, limit)| (limit.name.clone(), quota::format(&limit.name, figure(i)))).collect()
}

pub(super) fn summary(hard: &BTreeMap<String, String>, used: &BTreeMap<String, String>) -> String {
    let entries =
        hard.iter().map(|(name, hard)| format!("{name}: {}/{hard}", used.get(name).map_or("?", String::as_str)));
    entries.collect::<Vec<_>>().join(", ")
}
