//! The command line: flags and wiring, no logic.

mod cli;
mod hint;
mod roles;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use crate::cli::Command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let result = match &cli::Cli::parse().command {
        Command::Serve(flags) => {
            roles::run(&flags.process, flags.process.shutdown_delay, async |drain| roles::serve(flags, drain).await)
        }
        Command::Gateway(flags) => {
            roles::run(&flags.process, flags.process.shutdown_delay, async |drain| roles::gateway(flags, drain).await)
        }
        Command::Worker(flags) => {
            roles::run(&flags.process, flags.process.shutdown_delay, async |drain| roles::worker(flags, drain).await)
        }
        // Nobody calls a controller, and the next one is waiting for its Lease.
        Command::Controller(flags) => {
            roles::run(&flags.process, Duration::ZERO, async |drain| roles::controller(flags, drain).await)
        }
        Command::Crds => print_definitions(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("tollgate: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn print_definitions() -> anyhow::Result<()> {
    let mut text = String::new();
    for kind in &tollgate_policy::OWN_KINDS {
        text.extend(["---\n", &serde_saphyr::to_string(&kind.definition())?]);
    }
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
