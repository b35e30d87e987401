//! Measures `tollgate serve`, and a gateway with a worker, on a policy folder and on one trivial policy; and what metrics
//! and the decision log cost.
#![allow(clippy::unwrap_used)]

mod load;
mod plugins;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use futures_util::future::join_all;
use serde_json::json;
use tollgate_rig::fixtures::validating;
use tollgate_rig::{Site, Tollgate};

use crate::load::{Run, Sample};
use crate::workload::Workload;

/// Set-ups take turns this often, since the speed of a shared machine drifts within seconds.
const SLICE: Duration = Duration::from_millis(100);

/// Sends pod reviews to /validate over HTTP/1.1 and TLS on loopback, and checks every verdict. Linux only.
#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
struct Flags {
    /// The policies to measure, with their bindings and params
    #[arg(long, value_name = "PATH", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/policies"))]
    policies: PathBuf,
    /// The length of one measurement
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    /// Measurements of each set-up; they are interleaved, and medians are reported
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Connections, each with one request in flight
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    connections: u16,
    /// Another tollgate binary to compare with, on the same policies
    #[arg(long, value_name = "PATH")]
    against: Option<PathBuf>,
    /// Measure instead what PodSecurity and LimitRanger cost, in the engine alone
    #[arg(long, conflicts_with_all = ["policies", "against", "connections"])]
    plugins: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

struct Subject {
    layout: &'static str,
    /// With metrics and the default decision log.
    is_observed: bool,
    workload: Workload,
    /// The first takes the requests.
    processes: Vec<Tollgate>,
    samples: Vec<Sample>,
}

impl Subject {
    fn median(&self, figure: impl Fn(&Sample) -> f64) -> f64 {
        median(self.samples.iter().map(figure).collect())
    }
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let flags = Flags::parse();
    let site = Site::new(env!("CARGO_BIN_EXE_tollgate"));
    let length = Duration::from_secs_f64(flags.seconds);
    if flags.plugins {
        plugins::measure(&site, length * flags.rounds.into());
        return ExitCode::SUCCESS;
    }
    site.write_documents("trivial.yaml", &[validating("trivial", "object.metadata.name != ''", json!({}))]);

    let mut subjects = Vec::new();
    let other = flags.against.as_ref().map(Site::new);
    let setups =
        [(&site, site.policies(), true), (&site, flags.policies.clone(), true), (&site, flags.policies.clone(), false)];
    for (site, path, is_observed) in
        setups.into_iter().chain(other.iter().map(|other| (other, flags.policies.clone(), true)))
    {
        let Ok(workload) = Workload::new(&path).inspect_err(|error| eprintln!("{error}")) else {
            return ExitCode::from(2);
        };
        let policies = format!("--policies={}", path.display());
        let start = async |role, flags: &[&str]| {
            let mut command = site.command(role, flags);
            command.env("TOLLGATE_MAX_CONNECTION_AGE", "1h");
            if !is_observed {
                command.env("TOLLGATE_DISABLE_METRICS", "true").env("TOLLGATE_DECISION_LOG", "off");
            }
            let process = site.spawn_command(&mut command).await;
            process.wait_until_ready().await;
            process
        };
        let (mut split, mut targets) = (Vec::new(), Vec::new());
        for pool in &workload.pools {
            let worker = start("worker", &[&policies, "--pool", pool]).await;
            targets.push(format!("--workers={pool}={}", worker.address));
            split.push(worker);
        }
        split.insert(0, start("gateway", &targets.iter().map(String::as_str).collect::<Vec<_>>()).await);
        for (layout, processes) in [("serve", vec![start("serve", &[&policies]).await]), ("gateway + worker", split)] {
            subjects.push(Subject { layout, is_observed, workload: workload.clone(), processes, samples: Vec::new() });
        }
    }

    for round in 0..=flags.rounds {
        let mut runs =
            join_all(subjects.iter().map(|it| Run::new(&it.processes, &it.workload, flags.connections))).await;
        // Round 0 warms up.
        for _ in 0..(length.div_duration_f64(SLICE) / if round == 0 { 4.0 } else { 1.0 }).ceil() as usize {
            for run in &mut runs {
                run.slice(SLICE).await;
            }
        }
        let samples = join_all(runs.into_iter().map(Run::finish)).await;
        subjects
            .iter_mut()
            .zip(samples)
            .filter(|_| round > 0)
            .for_each(|(subject, sample)| subject.samples.push(sample));
    }
    report(&subjects);
    // Returning drops the subjects, which ends their processes.
    u8::from(subjects.iter().flat_map(|subject| &subject.samples).any(|sample| sample.wrong > 0)).into()
}

fn report(subjects: &[Subject]) {
    println!(
        "| Layout | Policies | Metrics and log | Denied | Reviews/s | p50 (ms) | p99 (ms) | CPU (us/review) | Peak memory (MiB) | Wrong |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- | --- | --- |");
    for subject in subjects {
        let memory: Vec<_> = subject.processes.iter().map(|process| (process.memory().1 >> 20).to_string()).collect();
        println!(
            "| {} | {} | {} | {:.0}% | {:.0} | {:.2} | {:.2} | {:.0} | {} | {} |",
            subject.layout,
            subject.workload.policies,
            if subject.is_observed { "on" } else { "off" },
            100.0 * subject.workload.share_denied(),
            subject.median(|sample| sample.rate),
            subject.median(|sample| sample.p50.as_secs_f64() * 1e3),
            subject.median(|sample| sample.p99.as_secs_f64() * 1e3),
            subject.median(|sample| sample.cpu_per_review.as_secs_f64() * 1e6),
            memory.join(" + "),
            subject.samples.iter().map(|sample| sample.wrong).sum::<usize>(),
        );
    }
    println!();
    for [trivial, given, unobserved] in [0, 1].map(|layout| [0, 2, 4].map(|first| &subjects[first + layout])) {
        let rate = given.median(|sample| sample.rate) / trivial.median(|sample| sample.rate);
        let [with, without] = [given, unobserved].map(|it| it.median(|sample| sample.cpu_per_review.as_secs_f64()));
        println!(
            "{}: {:.0}% of the rate with one trivial policy; metrics and the log add {:.1}% to CPU per review",
            given.layout,
            100.0 * rate,
            100.0 * (with / without - 1.0)
        );
    }
    for (given, other) in subjects[2..4].iter().zip(&subjects[6..]) {
        let [own, others] = [given, other].map(|it| it.median(|sample| sample.cpu_per_review.as_secs_f64()));
        println!(
            "{}: {:.1}% of the other binary's CPU per review, whose rows come last",
            given.layout,
            100.0 * own / others
        );
    }
}
