//! Puts the parts of each command together.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket};
use tollgate_gateway::{Fleet, Gateway, Settings};
use tollgate_serve::logging::{self, Format};
use tollgate_serve::{Drain, metrics, ops, tls};
use tollgate_workers::{Files, Worker};

use crate::cli::{self, Command, LogFormat, Process};
use crate::hint;

/// Room for the deepest review and the deepest expression that are accepted.
const STACK_BYTES: usize = 16 << 20;

pub fn run(command: Command) -> Result<()> {
    let process = match &command {
        Command::Serve(flags) => &flags.process,
        Command::Gateway(flags) => &flags.process,
        Command::Worker(flags) => &flags.process,
    };
    let format = match process.log_format {
        Some(LogFormat::Text) => Format::Text,
        None if std::io::stderr().is_terminal() => Format::Text,
        _ => Format::Json,
    };
    let _logs = logging::start(process.log_level, format);
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let result = runtime.block_on(async {
        metrics::start(env!("CARGO_PKG_VERSION"));
        let drain = Drain::default();
        let stopped = drain.on_signal(process.shutdown_delay, process.budget + Duration::from_secs(1))?;
        match &command {
            Command::Serve(flags) => serve(flags, &drain).await?,
            Command::Gateway(flags) => gateway(flags, &drain)?,
            Command::Worker(flags) => worker(flags, &drain).await?,
        }
        stopped.await;
        Ok(())
    });
    runtime.shutdown_background();
    result
}

async fn serve(flags: &cli::Serve, drain: &Drain) -> Result<()> {
    let worker = load(&flags.sources, None, &flags.process, drain)?;
    let fleet = Fleet::local(Arc::new(worker)).await.map_err(anyhow::Error::msg)?;
    let tls_dir = tls_dir(&flags.process)?;
    let address = front(&flags.front, &flags.process, &tls_dir, fleet, drain)?;
    hint::print(address, &tls_dir);
    Ok(())
}

fn gateway(flags: &cli::Gateway, drain: &Drain) -> Result<()> {
    let tls_dir = tls_dir(&flags.process)?;
    let fleet = Fleet::remote(flags.workers.clone(), tls::Connector::new(&tls_dir)?);
    front(&flags.front, &flags.process, &tls_dir, fleet, drain).map(drop)
}

async fn worker(flags: &cli::Worker, drain: &Drain) -> Result<()> {
    let worker = load(&flags.sources, Some(flags.pool.clone()), &flags.process, drain)?;
    let tls_dir = tls_dir(&flags.process)?;
    let tls = tls::Acceptor::new(&tls_dir, Some(&tls_dir.join(tls::AUTHORITY)))?;
    tollgate_workers::serve(worker, bind("--listen", flags.listen)?, tls, drain.clone()).await;
    ops::serve(bind("--ops-listen", flags.ops_listen)?, drain.clone(), || Ok(()));
    Ok(())
}

fn load(sources: &cli::Sources, pool: Option<String>, process: &Process, drain: &Drain) -> Result<Worker> {
    let (files, set) = Files::load(sources.policies.clone())?;
    let worker = Worker::new(pool, set, process.budget, drain.clone());
    files.watch(worker.clone())?;
    Ok(worker)
}

fn front(
    flags: &cli::Front,
    process: &Process,
    tls_dir: &std::path::Path,
    fleet: Fleet,
    drain: &Drain,
) -> Result<SocketAddr> {
    let tls = tls::Acceptor::new(tls_dir, None)?;
    let socket = bind("--listen", flags.listen)?;
    let address = socket.local_addr()?;
    let settings = Settings { budget: process.budget, max_connection_age: flags.max_connection_age };
    Gateway::new(settings, fleet.clone()).serve(socket, tls, drain.clone());
    ops::serve(bind("--ops-listen", flags.ops_listen)?, drain.clone(), move || fleet.ready().map_err(str::to_owned));
    Ok(address)
}

fn tls_dir(process: &Process) -> Result<PathBuf> {
    let state = || {
        std::env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
    };
    let dir = process.tls_dir.clone().or_else(|| Some(state()?.join("tollgate/tls")));
    let dir = dir.context("there is no home folder to keep certificates in; pass --tls-dir")?;
    if tls::generate_if_empty(&dir)? {
        tracing::info!(dir = ?dir, "made certificates for localhost");
    }
    Ok(dir)
}

fn bind(flag: &str, address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    let socket = listen().with_context(|| format!("cannot listen on {address} ({flag})"))?;
    tracing::info!(flag, address = %socket.local_addr()?, "listening");
    Ok(socket)
}
