//! Timed measurements, taken in slices so that subjects can take turns: the speed of a shared machine drifts within
//! seconds.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tollgate_rig::{Client, Protocol};

use crate::subject::{Peer, Subject};

pub const SLICE: Duration = Duration::from_millis(100);
const PACED_SLICE: Duration = Duration::from_secs(1);
/// A subject that has waited for its turn has cold caches, and has given memory back. Its first requests would be the p99.
const LEAD_IN: Duration = Duration::from_millis(100);

pub struct Sample {
    /// Right answers a second.
    pub rate: f64,
    /// In milliseconds.
    pub p50: f64,
    pub p99: f64,
    /// This leaves out the time by which the load itself was late.
    pub p99_from_sending: f64,
    /// Of the servers alone, in microseconds for each right answer.
    pub cpu: f64,
    /// Failed calls, wrong verdicts, and verdicts that came from a failure policy.
    pub wrong: usize,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub rounds: u8,
    pub length: Duration,
    pub slice: Duration,
    pub connections: u16,
}

impl Plan {
    /// Each connection sends its next request when it has an answer.
    pub async fn find_peaks(self, subjects: &mut [Subject]) {
        Self { length: self.length / 4, ..self }.round(subjects, false).await;
        for _ in 0..self.rounds {
            let samples = self.round(subjects, false).await;
            subjects.iter_mut().zip(samples).for_each(|(subject, sample)| subject.peak.push(sample));
        }
    }

    /// Requests are due at half of the subject's peak rate, and each is timed from when it was due. Gives the share of the
    /// cores' time that a hypervisor took meanwhile; from about 1%, that is what p99 shows.
    pub async fn find_latencies(self, subjects: &mut [Subject]) -> f64 {
        let (before, plan) = (machine_ticks(), Self { slice: PACED_SLICE, ..self });
        for _ in 0..self.rounds {
            let samples = plan.round(subjects, true).await;
            subjects.iter_mut().zip(samples).for_each(|(subject, sample)| subject.paced.push(sample));
        }
        let [stolen, all] = [0, 1].map(|i| machine_ticks()[i] - before[i]);
        stolen / all
    }

    pub async fn round(self, subjects: &[Subject], is_paced: bool) -> Vec<Sample> {
        let mut runs = join_all(subjects.iter().map(|subject| Run::new(subject, self.connections))).await;
        for _ in 0..self.length.div_duration_f64(self.slice).ceil() as usize {
            for run in &mut runs {
                let interval = is_paced.then(|| Duration::from_secs_f64(2.0 / run.subject.rate().max(1.0)));
                if is_paced {
                    run.lead_in(interval).await;
                }
                run.slice(self.slice, interval).await;
            }
        }
        runs.into_iter().map(Run::finish).collect()
    }
}

/// Those that were stolen, and all.
fn machine_ticks() -> [f64; 2] {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).take(8).map(|field| field.parse().unwrap()).collect();
    [ticks[7], ticks.iter().sum()]
}

/// tokio's own timers round up to a millisecond, which would be counted as latency.
struct Ticker(Receiver);

impl Ticker {
    fn new(interval: Duration) -> Self {
        let (timer, every) =
            (timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK).unwrap(), interval.try_into().unwrap());
        timerfd_settime(&timer, TimerfdTimerFlags::empty(), &Itimerspec { it_interval: every, it_value: every })
            .unwrap();
        Self(Receiver::from_owned_fd_unchecked(timer).unwrap())
    }

    /// How many intervals have ended since it last said.
    async fn ticks(&mut self) -> u32 {
        let mut count = [0; 8];
        self.0.read_exact(&mut count).await.unwrap();
        u64::from_ne_bytes(count) as u32
    }
}

struct Run<'a> {
    subject: &'a Subject,
    idle: Vec<Client>,
    cpu: Duration,
    elapsed: Duration,
    /// Each is from when its request was due, and from when it was sent.
    latencies: Vec<[Duration; 2]>,
    wrong: usize,
}

impl<'a> Run<'a> {
    async fn new(subject: &'a Subject, connections: u16) -> Self {
        let connect = async |_| Client::tls(subject.address, &subject.trust, Protocol::Http1).await.unwrap();
        let idle = join_all((0..connections).map(connect)).await;
        Self { subject, idle, cpu: Duration::ZERO, elapsed: Duration::ZERO, latencies: Vec::new(), wrong: 0 }
    }

    /// Only its wrong answers count.
    async fn lead_in(&mut self, interval: Option<Duration>) {
        let (answers, cpu, elapsed) = (self.latencies.len(), self.cpu, self.elapsed);
        self.slice(LEAD_IN, interval).await;
        self.latencies.truncate(answers);
        (self.cpu, self.elapsed) = (cpu, elapsed);
    }

    async fn slice(&mut self, length: Duration, interval: Option<Duration>) {
        let (subject, first) = (self.subject, self.latencies.len());
        let headers = [("content-type", "application/json"), ("authorization", "Bearer admin")];
        let headers = &headers[..if matches!(subject.peer, Peer::Apiserver(_)) { 2 } else { 1 }];
        let call = async |mut client: Client, number: u32, since: Instant| {
            let case = &subject.cases[(first + number as usize) % subject.cases.len()];
            let sent = Instant::now();
            let reply = client.send("POST", case.path.unwrap_or(&subject.path), headers, case.body.clone()).await;
            (client, [since.elapsed(), sent.elapsed()], reply.is_ok_and(|reply| case.is_answered_by(&reply)))
        };
        let cpu_before = subject.cpu_time();
        let (start, mut ticker) = (Instant::now(), Ticker::new(interval.unwrap_or(length)));
        // How many requests there will be, and how many are due so far. Without an interval, all are until the one tick.
        let mut total = interval.map_or(u32::MAX, |interval| length.div_duration_f64(interval).ceil() as u32);
        let (mut due, mut sent, mut calls) = (if interval.is_some() { 0 } else { total }, 0, FuturesUnordered::new());
        while sent < total || !calls.is_empty() {
            while sent < due.min(total)
                && let Some(client) = self.idle.pop()
            {
                sent += 1;
                calls.push(call(client, sent, interval.map_or_else(Instant::now, |interval| start + interval * sent)));
            }
            tokio::select! {
                Some((client, latency, is_right)) = calls.next() => {
                    self.idle.push(client);
                    if is_right { self.latencies.push(latency) } else { self.wrong += 1 }
                }
                ticks = ticker.ticks(), if sent < total => if interval.is_some() { due += ticks } else { total = sent },
            }
        }
        self.elapsed += start.elapsed();
        self.cpu += subject.cpu_time() - cpu_before;
    }

    fn finish(self) -> Sample {
        let Self { cpu, elapsed, latencies, wrong, .. } = self;
        let cpu = cpu.as_secs_f64() * 1e6 / latencies.len().max(1) as f64;
        let percentile = |clock: usize, percent: usize| {
            let mut latencies = Vec::from_iter(latencies.iter().map(|it| it[clock]));
            latencies.sort();
            latencies.get(latencies.len() * percent / 100).map_or(f64::INFINITY, |it| it.as_secs_f64() * 1e3)
        };
        let rate = latencies.len() as f64 / elapsed.as_secs_f64();
        Sample { rate, p50: percentile(0, 50), p99: percentile(0, 99), p99_from_sending: percentile(1, 99), cpu, wrong }
    }
}
