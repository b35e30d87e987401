//! Idle connections and huge bodies, beside small reviews.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use serde_json::json;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Protocol, Service};

use crate::site;

/// As documented.
const BOUND_MIB: u64 = 512;

pub async fn run() -> bool {
    let site = site();
    site.write_documents("policy.yaml", &[validating("named", "object.metadata.name != ''", json!({}))]);
    let (gateway, workers) = site.start_pools(&["default"], &[]).await;
    let (service, small) = (Service::new(&gateway), create(&pod("web")));
    let mut idle = Vec::new();
    for _ in 0..2000 {
        let mut client = gateway.client(Protocol::Http1).await;
        client.review("/validate", &small).await;
        idle.push(client);
    }
    let when_idle = gateway.memory().0 >> 20;

    let huge = Bytes::from(
        create(&with(pod("huge"), json!({"metadata": {"annotations": {"a": "x".repeat(30 << 20)}}}))).to_string(),
    );
    let (start, is_done) = (Instant::now(), Cell::new(false));
    let floods = join_all((0..50).map(async |_| {
        let (mut caller, mut statuses) = (service.caller(), Vec::new());
        while start.elapsed() < Duration::from_secs(20) {
            let reply = caller.post("/validate", huge.clone()).await;
            statuses.push(reply.map_or("cut".into(), |reply| {
                if reply.text().contains("\"allowed\":true") {
                    "allowed".into()
                } else {
                    format!("HTTP {}", reply.status)
                }
            }));
        }
        statuses
    }));
    let others = async {
        let (mut caller, mut times, mut failed) = (service.caller(), Vec::new(), 0);
        while !is_done.get() {
            let start = Instant::now();
            failed += usize::from(
                !caller
                    .post("/validate", small.to_string())
                    .await
                    .is_ok_and(|reply| reply.text().contains("\"allowed\":true")),
            );
            times.push(start.elapsed());
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        times.sort();
        (times, failed)
    };
    let (statuses, (times, failed)) = tokio::join!(async { (floods.await, is_done.set(true)).0 }, others);
    let mut counts = BTreeMap::<String, usize>::new();
    statuses.into_iter().flatten().for_each(|status| *counts.entry(status).or_default() += 1);
    let peak = gateway.memory().1 >> 20;
    println!(
        "Flood: the gateway has {when_idle} MiB with 2,000 idle connections, and peaks at {peak} MiB (the worker at {}); huge bodies: {counts:?}; \
         small reviews: {} with {failed} failed, p50 {:.1?}, slowest {:.0?}",
        workers[0].memory().1 >> 20,
        times.len(),
        times[times.len() / 2],
        times[times.len() - 1],
    );
    peak < BOUND_MIB && failed == 0
}
