//! Holds gateways and workers to their targets under faults, overload and floods.
#![allow(clippy::unwrap_used)]

mod flood;
mod overload;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use tollgate_rig::{Site, faults};

/// Sends bounded load to processes of its own on loopback, and fails if one misses its target. Linux only.
#[derive(Parser)]
#[command(name = "scripts/bench resilience", bin_name = "scripts/bench resilience")]
struct Flags {
    /// What to run [default: all]
    parts: Vec<Part>,
    /// The least reviews of the fault run
    #[arg(long, default_value_t = 400_000)]
    reviews: usize,
    /// Orders and spaces the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Faults,
    Overload,
    Flood,
}

fn site() -> Site {
    Site::new(env!("CARGO_BIN_EXE_tollgate"))
}

async fn run_faults(flags: &Flags) -> bool {
    faults::run(&site(), &faults::Load::default(), flags.reviews, 10, "2s", flags.seed).await.print()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let flags = Flags::parse();
    tollgate_serve::listener::raise_descriptor_limit();
    let skips = |part| !flags.parts.is_empty() && !flags.parts.contains(&part);
    let met = [
        skips(Part::Faults) || run_faults(&flags).await,
        skips(Part::Overload) || overload::run().await,
        skips(Part::Flood) || flood::run().await,
    ];
    ExitCode::from(u8::from(met.contains(&false)))
}
