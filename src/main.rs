//! The command line: flags and wiring, no logic.

mod cli;
mod hint;
mod roles;
mod runtime;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use crate::cli::Command;
use crate::runtime::run;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let result = match &cli::Cli::parse().command {
        Command::Serve(flags) => run("serve", &flags.process, flags.process.shutdown_delay, async |drain, logs| {
            roles::serve(flags, drain, logs).await
        }),
        Command::Gateway(flags) => run("gateway", &flags.process, flags.process.shutdown_delay, async |drain, logs| {
            roles::gateway(flags, drain, logs).await
        }),
        Command::Worker(flags) => run("worker", &flags.process, flags.process.shutdown_delay, async |drain, _| {
            roles::worker(flags, drain).await
        }),
        // Nobody calls a controller, and the next one is waiting for its Lease.
        Command::Controller(flags) => {
            run("controller", &flags.process, Duration::ZERO, async |drain, _| roles::controller(flags, drain).await)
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
