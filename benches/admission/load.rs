//! One timed measurement, taken in slices so that several can take turns.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tollgate_rig::{Client, Protocol, Tollgate};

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

pub struct Run<'a> {
    processes: &'a [Tollgate],
    workload: &'a Workload,
    clients: Vec<Client>,
    cpu_before: Duration,
    elapsed: Duration,
    latencies: Vec<Duration>,
    wrong: usize,
}

fn cpu(processes: &[Tollgate]) -> Duration {
    processes.iter().map(|process| process.cpu_time()).sum()
}

impl<'a> Run<'a> {
    pub async fn new(processes: &'a [Tollgate], workload: &'a Workload, connections: u16) -> Self {
        let clients = join_all((0..connections).map(|_| processes[0].client(Protocol::Http1))).await;
        Self {
            processes,
            workload,
            clients,
            cpu_before: cpu(processes),
            elapsed: Duration::ZERO,
            latencies: Vec::new(),
            wrong: 0,
        }
    }

    pub async fn slice(&mut self, length: Duration) {
        let (start, cases, sent_before) = (Instant::now(), &self.workload.cases, self.latencies.len());
        let senders = self.clients.iter_mut().enumerate().map(async |(first, client)| {
            let (mut latencies, mut wrong) = (Vec::new(), 0);
            for case in
                cases.iter().cycle().skip((first + sent_before) % cases.len()).take_while(|_| start.elapsed() < length)
            {
                let sent = Instant::now();
                match client.post("/validate?timeout=10s", case.review.clone()).await {
                    Ok(reply) if case.is_answered_by(&reply) => latencies.push(sent.elapsed()),
                    _ => wrong += 1,
                }
            }
            (latencies, wrong)
        });
        for (latencies, wrong) in join_all(senders).await {
            self.latencies.extend(latencies);
            self.wrong += wrong;
        }
        self.elapsed += start.elapsed();
    }

    pub async fn finish(self) -> Sample {
        let Self { processes, cpu_before, elapsed, mut latencies, wrong, .. } = self;
        // A scrape is part of the cost, and it does the work that was put off.
        join_all(processes.iter().map(|process| process.get("/metrics"))).await;
        latencies.sort();
        let percentile = |percent| latencies.get(latencies.len() * percent / 100).copied().unwrap_or(Duration::MAX);
        Sample {
            rate: latencies.len() as f64 / elapsed.as_secs_f64(),
            p50: percentile(50),
            p99: percentile(99),
            cpu_per_review: (cpu(processes) - cpu_before) / latencies.len().max(1) as u32,
            wrong,
        }
    }
}
