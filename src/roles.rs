//! Puts the parts of each command together.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket};
use tollgate_cluster::{Api, Controller, Counters};
use tollgate_engine::Engines;
use tollgate_gateway::{Fleet, Gateway, Settings};
use tollgate_ledger::{Ledger, Memory, Redis};
use tollgate_serve::logging::{self, Format};
use tollgate_serve::{Drain, metrics, ops, tls};
use tollgate_sources::{Readiness, Sources, namespace_reader};
use tollgate_workers::Worker;

use crate::cli::{self, LogFormat, Process};
use crate::hint;

/// How long a new `serve` stays unready for its quotas to be counted.
const COUNTING_PATIENCE: Duration = Duration::from_secs(5);
/// Room for the deepest review and the deepest expression that are accepted.
const STACK_BYTES: usize = 16 << 20;

/// Runs the servers that `start` starts, until a signal has drained them. They keep answering for `delay`.
pub fn run(process: &Process, delay: Duration, start: impl AsyncFnOnce(&Drain) -> Result<()>) -> Result<()> {
    let format = match process.log_format {
        Some(LogFormat::Text) => Format::Text,
        None if std::io::stderr().is_terminal() => Format::Text,
        _ => Format::Json,
    };
    let _logs = logging::start(process.log_level, format);
    tollgate_serve::listener::raise_descriptor_limit();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let result = runtime.block_on(async {
        metrics::start(env!("CARGO_PKG_VERSION"));
        let drain = Drain::default();
        let stopped = drain.on_signal(delay, process.budget + Duration::from_secs(1))?;
        start(&drain).await?;
        stopped.await;
        Ok(())
    });
    runtime.shutdown_background();
    result
}

pub async fn serve(flags: &cli::Serve, drain: &Drain) -> Result<()> {
    let (api, engines, policies) = load(&flags.sources, true).await?;
    let redis = redis(&flags.counters).await?;
    let memory = Arc::new(if api.is_some() { Memory::default() } else { Memory::unattended() });
    let worker =
        Worker::new(None, engines.clone(), api.clone().map(namespace_reader), flags.process.budget, drain.clone());
    let (fleet, joined) = Fleet::local(Arc::new(worker));
    let tls_dir = tls_dir(&flags.process)?;
    let address = front(
        &flags.front,
        &flags.process,
        &tls_dir,
        fleet.clone(),
        Some(redis.clone().unwrap_or(memory.clone())),
        drain,
    )?;
    let ops = bind("--ops-listen", flags.front.ops_listen)?;
    let started = Arc::new(OnceLock::new());
    if let Some(api) = api {
        let counters = redis.map_or(Counters::Own(memory), Counters::Shared);
        let mut counted = controlling(api, engines.clone(), counters, &flags.counters, &flags.leading).start(drain);
        let started = started.clone();
        tokio::spawn(async move {
            let _ = joined.await;
            if engines.borrow().as_ref().is_some_and(|engine| engine.has_quotas()) {
                let _ = tokio::time::timeout(COUNTING_PATIENCE, counted.wait_for(|counted| *counted)).await;
            }
            started.get_or_init(|| hint::print(address, &tls_dir));
        });
    } else {
        joined.await.map_err(anyhow::Error::msg)?;
        match (engines.borrow().as_ref().is_some_and(|engine| engine.has_quotas()), redis) {
            (true, None) => {
                tracing::warn!("without a cluster to watch, quotas start at zero and never release anything")
            }
            (true, Some(_)) => tracing::warn!(
                "quotas in Redis open only once a controller has counted them; run one, or pass --kubeconfig"
            ),
            (false, _) => {}
        }
        started.get_or_init(|| hint::print(address, &tls_dir));
    }
    ops::serve(ops, drain.clone(), move || {
        policies.check()?;
        fleet.ready()?;
        started.get().copied().ok_or_else(|| "counting quotas".into())
    });
    Ok(())
}

pub async fn gateway(flags: &cli::Gateway, drain: &Drain) -> Result<()> {
    let tls_dir = tls_dir(&flags.process)?;
    let ledger = redis(&flags.counters).await?;
    let fleet = Fleet::remote(
        flags.workers.clone(),
        tls::Connector::new(&tls_dir, tls::Peers::of(&tls_dir, flags.peer_name.clone()))?,
    );
    front(&flags.front, &flags.process, &tls_dir, fleet.clone(), ledger, drain)?;
    ops::serve(bind("--ops-listen", flags.front.ops_listen)?, drain.clone(), move || Ok(fleet.ready()?));
    Ok(())
}

pub async fn worker(flags: &cli::Worker, drain: &Drain) -> Result<()> {
    let (api, engines, policies) = load(&flags.sources, true).await?;
    let worker =
        Worker::new(Some(flags.pool.clone()), engines, api.map(namespace_reader), flags.process.budget, drain.clone());
    let tls_dir = tls_dir(&flags.process)?;
    let tls = tls::Acceptor::new(&tls_dir, Some(tls::Peers::of(&tls_dir, flags.peer_name.clone())))?;
    tollgate_workers::serve(worker, bind("--listen", flags.listen)?, tls, drain.clone()).await;
    ops::serve(bind("--ops-listen", flags.ops_listen)?, drain.clone(), move || policies.check());
    Ok(())
}

pub async fn controller(flags: &cli::Controller, drain: &Drain) -> Result<()> {
    let (api, engines, policies) = load(&flags.sources, false).await?;
    let api = api.context("the controller needs --kubeconfig or --in-cluster")?;
    let counters = redis(&flags.counters).await?.map_or(Counters::None, Counters::Shared);
    ops::serve(bind("--ops-listen", flags.ops_listen)?, drain.clone(), move || policies.check());
    controlling(api, engines, counters, &flags.counters, &flags.leading).start(drain);
    Ok(())
}

async fn load(flags: &cli::Sources, with_state: bool) -> Result<(Option<Api>, Engines, Readiness)> {
    let api = match &flags.kubeconfig {
        Some(path) => Some(Api::from_kubeconfig(path).await),
        None => flags.in_cluster.then(Api::in_cluster),
    };
    let api = api.transpose().map_err(anyhow::Error::msg)?;
    let (engines, readiness) =
        Sources { paths: flags.policies.clone(), cluster: api.clone(), with_state }.start().await?;
    Ok((api, engines, readiness))
}

async fn redis(flags: &cli::Counters) -> Result<Option<Arc<dyn Ledger>>> {
    let Some(url) = flags.redis.clone() else { return Ok(None) };
    let settings = tollgate_ledger::Settings {
        url,
        password_file: flags.redis_password_file.clone(),
        tls_dir: flags.redis_tls_dir.clone(),
        name: flags.ledger.clone(),
        timeout: flags.redis_timeout,
    };
    Ok(Some(Arc::new(Redis::connect(&settings).await.map_err(anyhow::Error::msg)?)))
}

fn controlling(
    api: Api,
    engines: Engines,
    counters: Counters,
    ledger: &cli::Counters,
    flags: &cli::Leading,
) -> Controller {
    let lease_namespace = flags.lease_namespace.clone().unwrap_or_else(|| api.own_namespace().to_owned());
    Controller {
        api,
        engines,
        counters,
        lease_namespace,
        lease_name: format!("tollgate-{}", ledger.ledger),
        horizon: flags.quota_horizon,
    }
}

fn front(
    flags: &cli::Front,
    process: &Process,
    tls_dir: &Path,
    fleet: Fleet,
    ledger: Option<Arc<dyn Ledger>>,
    drain: &Drain,
) -> Result<SocketAddr> {
    let clients = flags.client_ca.clone().map(|authority| tls::Peers { authority, names: flags.client_name.clone() });
    let tls = tls::Acceptor::new(tls_dir, clients)?;
    let socket = bind("--listen", flags.listen)?;
    let address = socket.local_addr()?;
    let settings = Settings { budget: process.budget, max_connection_age: flags.max_connection_age };
    Gateway::new(settings, fleet, ledger).serve(socket, tls, drain.clone());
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
