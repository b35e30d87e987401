//! This crate is the `tollgate` program. It reads the flags and connects the other crates, and has no logic of its own.

mod cli;
mod hint;
mod roles;
mod runtime;
mod tools;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use tollgate_sources::{AdoptionSettings, OtherEngine};

use crate::cli::Command;
use crate::runtime::run;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let result = match cli::Cli::parse().command {
        Command::Serve(ref flags) => {
            run("serve", &flags.process, flags.process.shutdown_delay, async |reactor, drain, logs| {
                roles::serve(flags, reactor, drain, logs).await
            })
        }
        Command::Gateway(ref flags) => {
            run("gateway", &flags.process, flags.process.shutdown_delay, async |reactor, drain, logs| {
                roles::gateway(flags, reactor, drain, logs).await
            })
        }
        Command::Worker(ref flags) => {
            run("worker", &flags.process, flags.process.shutdown_delay, async |reactor, drain, _| {
                roles::worker(flags, reactor, drain).await
            })
        }
        // Nobody calls a controller, and the next one is waiting for its Lease.
        Command::Controller(ref flags) => {
            run("controller", &flags.process, Duration::ZERO, async |_, drain, _| roles::controller(flags, drain).await)
        }
        Command::Crds { adopt } => print_definitions(adopt),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut cli::Cli::command(), "tollgate", &mut script);
            print(&script)
        }
        Command::Tool(tool) => match tools::run(tool) {
            Ok(grade) => return ExitCode::from(grade as u8),
            Err(error) => Err(anyhow::Error::msg(error.to_string())),
        },
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "tollgate: {}", tollgate_tools::printable(&format!("{error:#}")));
            ExitCode::from(2)
        }
    }
}

fn print_definitions(engines: Vec<OtherEngine>) -> anyhow::Result<()> {
    let (adoption, mut text) = (AdoptionSettings { engines, ..AdoptionSettings::default() }.adoption(), String::new());
    let adopted = adoption.adopters.iter().flat_map(|adopter| adopter.kinds()).map(|kind| kind.definition());
    for definition in tollgate_policy::definitions::all().chain(adopted) {
        text.extend(["---\n", &serde_saphyr::to_string(&definition)?]);
    }
    print(text.as_bytes())
}

fn print(text: &[u8]) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
