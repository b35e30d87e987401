//! Measures tollgate beside its peers, kube-apiserver's native policies and OPA, on folders of policies.
#![allow(clippy::unwrap_used)]

mod apiserver;
mod case;
mod chart;
mod direct;
mod inventory;
mod kyverno;
mod load;
mod mutations;
mod opa;
mod plugins;
mod pods;
mod policies;
mod realistic;
mod report;
mod scaling;
mod signatures;
mod soak;
mod subject;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use tollgate_rig::{Cluster, Site};

use crate::load::{Plan, SLICE};
use crate::policies::Policies;
use crate::realistic::Trial;
use crate::subject::{Layout, Subject};

const LIBRARY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/library");
const CONSTRAINTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/admission/constraints");

/// Sends pod creates over HTTP/1.1 and TLS on loopback, and fails if any answer is wrong. Linux only.
#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
struct Flags {
    /// Policies with their bindings and params; repeat it to measure several sets. kube-apiserver is given those that it
    /// can run, and OPA a set of Gatekeeper constraints
    #[arg(long, value_name = "PATH", default_values = [LIBRARY, CONSTRAINTS])]
    policies: Vec<PathBuf>,
    /// The parts to run
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "reviews,mutations,inventory,kyverno,signatures,creates,scaling"
    )]
    only: Vec<Part>,
    /// The length of one measurement
    #[arg(long, default_value = "3", value_parser = positive)]
    seconds: f64,
    /// Measurements of each set-up; they are interleaved, and medians are reported
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Connections, each with one request in flight at most
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    connections: u16,
    /// Another tollgate binary to compare with, on the same policies
    #[arg(long, value_name = "PATH")]
    against: Option<PathBuf>,
    /// Draw the comparisons with the peers in this SVG file
    #[arg(long, value_name = "PATH")]
    chart: Option<PathBuf>,
    /// Measure instead how memory develops in this many minutes of full load
    #[arg(long, value_name = "MINUTES", value_parser = positive, conflicts_with_all = ["only", "against", "chart"])]
    soak: Option<f64>,
    /// Measure instead these policies with five mutations, a signature check and a quota, through kube-apiserver and directly
    #[arg(long, value_name = "PATH", conflicts_with_all = ["policies", "only", "against", "chart", "plugins"])]
    realistic: Option<PathBuf>,

    /// Send the realistic set this many reviews while workers are killed, frozen and drained, and gateways are replaced
    #[arg(long, value_name = "REVIEWS", requires = "realistic", conflicts_with = "soak")]
    faults: Option<usize>,

    /// Measure instead what PodSecurity and LimitRanger cost, in the engine alone
    #[arg(long, conflicts_with_all = ["policies", "only", "against", "chart", "soak", "connections"])]
    plugins: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, PartialEq, ValueEnum)]
enum Part {
    /// tollgate and OPA, called directly
    Reviews,
    /// Policies that add a label, beside policies that check one
    Mutations,
    /// Policies that read other objects
    Inventory,
    /// The first set of Kyverno's policies beside the other ones, and `check` beside `kyverno apply`
    Kyverno,
    /// A verification of an image that is cached
    Signatures,
    /// tollgate and native policies, through kube-apiserver
    Creates,
    /// More policies, and larger objects
    Scaling,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (1e-3..1e6).contains(number)).ok_or("it must be from 0.001 to a million")
}

#[derive(Default)]
struct Results {
    wrong: usize,
    panels: Vec<chart::Panel>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let (flags, site) = (Flags::parse(), Site::new(env!("CARGO_BIN_EXE_tollgate")));
    let length = Duration::from_secs_f64(flags.seconds);
    if flags.plugins {
        plugins::measure(&site, length * flags.rounds.into());
        return ExitCode::SUCCESS;
    }
    let paths = if flags.realistic.is_some() { flags.realistic.as_slice() } else { &flags.policies };
    let sets = paths.iter().map(|path| Policies::read(path)).collect::<Result<Vec<_>, _>>();
    let Ok(sets) = sets.inspect_err(|error| eprintln!("{error}")) else { return ExitCode::from(2) };
    let plan = Plan { rounds: flags.rounds, length, slice: SLICE, connections: flags.connections };
    let runs = |part| flags.soak.is_none() && flags.realistic.is_none() && flags.only.contains(&part);
    let (soak, mut results) = (flags.soak.map(|minutes| Duration::from_secs_f64(60.0 * minutes)), Results::default());
    Cluster::certify(&site);
    if flags.realistic.is_some() {
        let trial = soak.map(Trial::Soak).or(flags.faults.map(Trial::Faults)).unwrap_or(Trial::Speed);
        realistic::measure(&site, &sets[0], trial, plan, &mut results).await;
    } else if let Some(length) = soak {
        let mut subjects = Vec::new();
        for policies in &sets {
            subjects.push(Subject::tollgate(&site, policies, Layout::Split).await);
        }
        soak::measure(&subjects, length, plan, &mut results).await;
    }
    for policies in sets.iter().filter(|_| runs(Part::Creates)) {
        apiserver::measure(&site, policies, plan, &mut results).await;
    }
    let other = flags.against.as_ref().map(Site::new);
    if runs(Part::Reviews) {
        direct::measure(&site, other.as_ref(), &sets, plan, &mut results).await;
    }
    if runs(Part::Mutations) {
        mutations::measure(&site, other.as_ref(), plan, &mut results).await;
    }
    if runs(Part::Inventory) {
        inventory::measure(&site, plan, &mut results).await;
    }
    if runs(Part::Kyverno) {
        kyverno::measure(&site, &sets, plan, &mut results).await;
    }
    if runs(Part::Signatures) {
        signatures::measure(&site, plan, &mut results).await;
    }
    for policies in [&Policies::trivial()].into_iter().chain(&sets).filter(|_| runs(Part::Scaling)) {
        scaling::measure(&site, policies, plan, &mut results).await;
    }
    if let Some(path) = &flags.chart
        && let Err(error) = std::fs::write(path, chart::svg(&results.panels))
    {
        eprintln!("{}: {error}", path.display());
        return ExitCode::from(2);
    }
    u8::from(results.wrong > 0).into()
}
