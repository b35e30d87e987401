//! One timed measurement.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tollgate_rig::{Protocol, Tollgate};

use crate::workload::Workload;

pub struct Sample {
    /// Right answers a second.
    pub rate: f64,
    pub p50: Duration,
    pub p99: Duration,
    /// Of the servers alone.
    pub cpu_per_review: Duration,
    /// Failed calls, wrong verdicts, and verdicts that came from a failure policy.
    pub wrong: usize,
}

pub async fn run(processes: &[Tollgate], workload: &Workload, connections: u16, length: Duration) -> Sample {
    let cpu = || processes.iter().map(|process| process.cpu_time()).sum::<Duration>();
    let clients = join_all((0..connections).map(|_| processes[0].client(Protocol::Http1))).await;
    let (start, cpu_before) = (Instant::now(), cpu());
    let senders = clients.into_iter().enumerate().map(async |(first, mut client)| {
        let (mut latencies, mut wrong) = (Vec::new(), 0);
        for case in workload.cases.iter().cycle().skip(first).take_while(|_| start.elapsed() < length) {
            let sent = Instant::now();
            match client.post("/validate?timeout=10s", case.review.clone()).await {
                Ok(reply) if case.is_answered_by(&reply) => latencies.push(sent.elapsed()),
                _ => wrong += 1,
            }
        }
        (latencies, wrong)
    });
    let (latencies, wrong): (Vec<_>, Vec<usize>) = join_all(senders).await.into_iter().unzip();
    let elapsed = start.elapsed();
    // A scrape is part of the cost, and it does the work that was put off.
    join_all(processes.iter().map(|process| process.get("/metrics"))).await;
    let (cpu, mut latencies) = (cpu() - cpu_before, latencies.concat());
    latencies.sort();
    let percentile = |percent| latencies.get(latencies.len() * percent / 100).copied().unwrap_or(Duration::MAX);
    Sample {
        rate: latencies.len() as f64 / elapsed.as_secs_f64(),
        p50: percentile(50),
        p99: percentile(99),
        cpu_per_review: cpu / latencies.len().max(1) as u32,
        wrong: wrong.iter().sum(),
    }
}
