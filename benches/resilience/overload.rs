//! An expensive policy, offered five times what it can serve by one tenant, and a little by another.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use serde_json::json;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Caller, Service};

use crate::site;

const BUDGET: Duration = Duration::from_secs(2);
const LENGTH: Duration = Duration::from_secs(30);
const MAX_IN_FLIGHT: usize = 3000;

#[derive(Default)]
struct Tally {
    sent: usize,
    useful: usize,
    failed: usize,
    slowest: Duration,
    shed: Vec<Duration>,
}

async fn call(caller: &mut Caller, body: &Bytes, tally: &RefCell<Tally>) {
    let start = Instant::now();
    let reply = caller.post("/validate", body.clone()).await;
    let tally = &mut *tally.borrow_mut();
    (tally.sent, tally.slowest) = (tally.sent + 1, tally.slowest.max(start.elapsed()));
    match reply.as_ref().ok().filter(|reply| reply.status == 200).map(|reply| reply.text()) {
        Some(text) if text.contains("\"allowed\":true") => tally.useful += 1,
        Some(_) => tally.shed.push(start.elapsed()),
        None => tally.failed += 1,
    }
}

pub async fn run() -> bool {
    let site = site();
    site.write_documents(
        "policy.yaml",
        &[policy("expensive", json!({"validations": vec![json!({"expression": busywork(50_000)}); 5]}))],
    );
    let (gateway, workers) = site.start_pools(&["default"], &[]).await;
    let service = Service::new(&gateway);
    let [flooding, quiet] = ["flooder", "quiet"]
        .map(|tenant| Bytes::from(sent_by(tenant, create(&within(tenant, pod("web")))).to_string()));

    let mut peak: f64 = 0.0;
    for connections in [2, 4, 8].map(|factor| factor * std::thread::available_parallelism().unwrap().get() / 2) {
        let (tally, start) = (RefCell::default(), Instant::now());
        join_all((0..connections).map(async |_| {
            let mut caller = service.caller();
            while start.elapsed() < LENGTH / 6 {
                call(&mut caller, &flooding, &tally).await;
            }
        }))
        .await;
        peak = peak.max(tally.into_inner().useful as f64 / start.elapsed().as_secs_f64());
    }

    let (tallies, start) = ([(); 2].map(|()| RefCell::<Tally>::default()), Instant::now());
    let (mut idle, mut calls, mut sent, mut memory) = (Vec::new(), FuturesUnordered::new(), 0, Vec::new());
    let mut ticks = tokio::time::interval(Duration::from_millis(2));
    while start.elapsed() < LENGTH {
        tokio::select! { Some(caller) = calls.next() => idle.push(caller), _ = ticks.tick() => {} }
        while (sent as f64) < 5.0 * peak * start.elapsed().as_secs_f64() && calls.len() < MAX_IN_FLIGHT {
            let (mut caller, tenant) = (idle.pop().unwrap_or_else(|| service.caller()), usize::from(sent % 50 == 0));
            let (body, tally) = ([&flooding, &quiet][tenant], &tallies[tenant]);
            calls.push(async move { (call(&mut caller, body, tally).await, caller).1 });
            sent += 1;
        }
        if start.elapsed() > LENGTH / 6 * (memory.len() as u32 + 1) - Duration::from_millis(100) {
            memory.push((gateway.memory().0 + workers[0].memory().0) >> 20);
        }
    }
    let useful =
        tallies.iter().map(|tally| tally.borrow().useful).sum::<usize>() as f64 / start.elapsed().as_secs_f64();
    calls.count().await;
    let [mut flooding, quiet] = tallies.map(RefCell::into_inner);
    let (slowest, failed) = (flooding.slowest.max(quiet.slowest), flooding.failed + quiet.failed);
    flooding.shed.sort();
    println!(
        "Overload: peak {peak:.0}/s; offered {:.0}/s, useful {useful:.0}/s ({:.0}% of the peak); {failed} failed; the slowest took {slowest:.0?}, and the median shed {:.1?}; \
         the quiet tenant got {} of {}; MiB every 5 s: {memory:?}",
        sent as f64 / LENGTH.as_secs_f64(),
        100.0 * useful / peak,
        flooding.shed[flooding.shed.len() / 2],
        quiet.useful,
        quiet.sent,
    );
    useful > 0.8 * peak
        && failed == 0
        && slowest < BUDGET
        && quiet.useful * 100 >= quiet.sent * 99
        && memory[memory.len() - 1] * 10 <= memory[1] * 12
}
