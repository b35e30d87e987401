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
/// The machine's speed drifts, so each round of overload is held against a peak taken just before it.
const ROUNDS: usize = 5;
const PEAK_LENGTH: Duration = Duration::from_secs(3);
const OVERLOAD_LENGTH: Duration = Duration::from_secs(10);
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

/// Useful answers a second, when each connection waits for its answer.
async fn closed_rate(service: &Service, body: &Bytes, connections: usize) -> f64 {
    let (tally, start) = (RefCell::default(), Instant::now());
    join_all((0..connections).map(async |_| {
        let mut caller = service.caller();
        while start.elapsed() < PEAK_LENGTH {
            call(&mut caller, body, &tally).await;
        }
    }))
    .await;
    tally.into_inner().useful as f64 / start.elapsed().as_secs_f64()
}

/// Useful answers a second, when `rate` are offered. The second tenant sends one in fifty.
async fn open_rate(
    service: &Service,
    idle: &mut Vec<Caller>,
    tenants: &[(Bytes, RefCell<Tally>); 2],
    rate: f64,
) -> f64 {
    let useful = || tenants.iter().map(|(_, tally)| tally.borrow().useful).sum::<usize>();
    let (before, start, mut calls, mut sent) = (useful(), Instant::now(), FuturesUnordered::new(), 0);
    let mut ticks = tokio::time::interval(Duration::from_millis(2));
    while start.elapsed() < OVERLOAD_LENGTH {
        tokio::select! { Some(caller) = calls.next() => idle.push(caller), _ = ticks.tick() => {} }
        while (sent as f64) < rate * start.elapsed().as_secs_f64() && calls.len() < MAX_IN_FLIGHT {
            let mut caller = idle.pop().unwrap_or_else(|| service.caller());
            let (body, tally) = &tenants[usize::from(sent % 50 == 0)];
            calls.push(async move { (call(&mut caller, body, tally).await, caller).1 });
            sent += 1;
        }
    }
    let served = (useful() - before) as f64 / start.elapsed().as_secs_f64();
    idle.extend(calls.collect::<Vec<_>>().await);
    served
}

pub async fn run() -> bool {
    let site = site();
    site.write_documents(
        "policy.yaml",
        &[policy("expensive", json!({"validations": vec![json!({"expression": busywork(50_000)}); 5]}))],
    );
    let (gateway, workers) = site.start_pools(&["default"], &[]).await;
    let service = Service::new(&gateway);
    let tenants = ["flooder", "quiet"].map(|tenant| {
        (Bytes::from(sent_by(tenant, create(&within(tenant, pod("web")))).to_string()), RefCell::default())
    });

    let mut best = (0.0, 0);
    for connections in [1, 2, 4].map(|factor| factor * std::thread::available_parallelism().unwrap().get()) {
        let rate = closed_rate(&service, &tenants[0].0, connections).await;
        if rate > best.0 {
            best = (rate, connections);
        }
    }

    let (mut idle, mut rounds, mut memory) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let peak = closed_rate(&service, &tenants[0].0, best.1).await;
        rounds.push((open_rate(&service, &mut idle, &tenants, 5.0 * peak).await / peak, peak));
        memory.push((gateway.memory().0 + workers[0].memory().0) >> 20);
    }
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (share, peak) = rounds[ROUNDS / 2];
    let [mut flooding, quiet] = tenants.map(|(_, tally)| tally.into_inner());
    let (slowest, failed) = (flooding.slowest.max(quiet.slowest), flooding.failed + quiet.failed);
    flooding.shed.sort();
    println!(
        "Overload: the median round served {:.0}% of its peak of {peak:.0}/s, and the rounds {:.0} to {:.0}%; {failed} failed; \
         the slowest took {slowest:.2?}, and the median shed {:.1?}; the quiet tenant got {} of {}; MiB after each round: {memory:?}",
        100.0 * share,
        100.0 * rounds[0].0,
        100.0 * rounds[ROUNDS - 1].0,
        flooding.shed[flooding.shed.len() / 2],
        quiet.useful,
        quiet.sent,
    );
    share > 0.8
        && failed == 0
        && slowest < BUDGET
        && quiet.useful * 100 >= quiet.sent * 99
        && memory[ROUNDS - 1] * 10 <= memory[1] * 12
}
