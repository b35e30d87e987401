//! Measures counting: real pod creates, reviews with a Redis charge, and the controller as a cluster grows.
#![allow(clippy::unwrap_used)]

mod charges;
mod creates;
mod scale;
mod synthetic;

use clap::{Parser, ValueEnum};
use tollgate_rig::Site;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures quotas and rate limits against a real kube-apiserver and a real Redis, on loopback. Linux only.
#[derive(Parser)]
#[command(name = "scripts/bench quota", bin_name = "scripts/bench quota")]
struct Flags {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// Measurements of each set-up; they are interleaved, and medians are reported
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Divides every size, for a quick run
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=50))]
    shrink: u8,
    /// Be a controller on this many synthetic pods, with the Redis given next
    #[arg(long, hide = true, num_args = 2)]
    synthetic: Vec<String>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Creates,
    Charges,
    Scale,
    Namespaces,
}

fn site() -> Site {
    Site::new(env!("CARGO_BIN_EXE_tollgate"))
}

fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let flags = Flags::parse();
    let (wants, shrink) = (|part| flags.parts.is_empty() || flags.parts.contains(&part), usize::from(flags.shrink));
    if let [pods, redis] = &flags.synthetic[..] {
        return synthetic::control(pods.parse().unwrap(), scale::NAMESPACES / shrink, redis).await;
    }
    if wants(Part::Creates) {
        creates::measure(flags.rounds, 1000 / shrink).await;
    }
    if wants(Part::Charges) {
        charges::measure(flags.rounds, 20_000 / shrink).await;
    }
    if wants(Part::Scale) {
        scale::measure(shrink).await;
    }
    if wants(Part::Namespaces) {
        scale::measure_native_quotas(shrink).await;
    }
}
