//! Seeded histories of the real engine, ledger and reconciler, against a simulated cluster on a simulated clock.
//!
//! Writes race, get lost and land late; watches lag, stall and list again; leaders die or linger; the ledger fails
//! before or after a call, and loses its data.
#![allow(clippy::unwrap_used)]

mod faults;
mod history;
mod world;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tollgate_engine::{Dialects, Engine};
use tollgate_policy::{Document, Origin};
use tollgate_rig::fixtures::quota;
use tollgate_rig::short_or_full;

use crate::history::Summary;

/// No admitted write takes longer to land.
const HORIZON: Duration = Duration::from_secs(3);

/// Each quota's name, what it is partitioned by, and its limits on claims and on storage.
const QUOTAS: [(&str, Option<&str>, u64, u64); 3] = [
    ("all", None, 6, 18),
    ("teams", Some("namespaceObject.metadata.labels.team"), 4, 12),
    ("tiers", Some("object.metadata.labels.tier"), 5, 11),
];

fn engine() -> Arc<Engine> {
    let documents = QUOTAS.map(|(name, partition_by, claims, storage)| {
        let json = quota(
            name,
            json!({"persistentvolumeclaims": claims, "requests.storage": storage}),
            json!({"partitionBy": partition_by}),
        );
        Document { json, origin: Origin::new("the cluster") }
    });
    Arc::new(Engine::new(
        Dialects::default(),
        Dialects::default()
            .loader()
            .merge(Vec::new(), &tollgate_policy::load::Additions { cluster: &documents, ..Default::default() })
            .unwrap(),
        None,
    ))
}

/// `believed` is the horizon that the reconciler is told.
fn run(engine: &Arc<Engine>, seed: u64, believed: Duration) -> Summary {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(history::run(engine.clone(), seed, believed))
}

#[test]
fn stored_objects_never_exceed_a_limit_and_usage_converges_to_the_truth() {
    let (engine, histories) = (engine(), short_or_full(2_000, 20_000));
    let check = |seed| {
        let summary = run(&engine, seed, HORIZON);
        assert_eq!((&summary.overshoot, &summary.drift), (&None, &None), "seed {seed}");
        summary
    };
    let half = |first| (first..histories).step_by(2).map(check).collect::<Vec<_>>();
    let summaries = std::thread::scope(|scope| {
        [0, 1].map(|first| scope.spawn(move || half(first))).map(|thread| thread.join().unwrap())
    });
    let total = |count: fn(&Summary) -> u64| summaries.iter().flatten().map(count).sum::<u64>();
    let [stored, refused, lost, losses, leaders] = [
        total(|it| it.stored),
        total(|it| it.refused),
        total(|it| it.lost),
        total(|it| it.losses),
        total(|it| it.leaders),
    ];
    println!(
        "{histories} histories: {stored} writes stored, {refused} refused by a limit, {lost} lost; {losses} losses of data, {leaders} changes of leader"
    );
    assert!(
        stored > 8 * histories
            && refused > 2 * histories
            && lost > histories
            && losses > histories / 2
            && leaders > histories / 2
    );
}

#[test]
fn the_simulation_finds_the_overshoot_that_too_short_a_horizon_allows() {
    let engine = engine();
    assert!((0..500).any(|seed| run(&engine, seed, HORIZON / 10).overshoot.is_some()));
}

#[test]
fn a_seed_gives_one_history() {
    let engine = engine();
    (0..20).for_each(|seed| assert_eq!(run(&engine, seed, HORIZON), run(&engine, seed, HORIZON)));
}
