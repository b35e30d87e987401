//! Commands and flags.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use tollgate_gateway::Target;
use tollgate_policy::{DEFAULT_POOL, duration};

/// A Kubernetes admission gateway.
#[derive(Parser)]
#[command(
    name = "tollgate",
    version,
    propagate_version = true,
    max_term_width = 110,
    after_help = "\
Examples:
  tollgate serve --policies ./policies
  tollgate worker --policies ./policies
  tollgate gateway --workers 127.0.0.1:9443"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the gateway and every pool's worker in one process
    #[command(after_help = "\
Examples:
  tollgate serve --policies ./policies
  tollgate serve --policies a.yaml --policies ./more --listen 0.0.0.0:8443 --tls-dir /etc/tollgate/tls")]
    Serve(Serve),
    /// Take kube-apiserver's webhook calls and pass them to worker pools
    #[command(after_help = "\
Examples:
  tollgate gateway --workers 127.0.0.1:9443
  tollgate gateway --workers workers.tollgate.svc:9443 --workers images=image-workers.tollgate.svc:9443")]
    Gateway(Gateway),
    /// Evaluate one pool's policies for gateways
    #[command(after_help = "\
Examples:
  tollgate worker --policies ./policies
  tollgate worker --policies ./policies --pool images --listen 127.0.0.1:9444 --ops-listen 127.0.0.1:9082")]
    Worker(Worker),
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub front: Front,
    #[command(flatten)]
    pub process: Process,
}

#[derive(Args)]
pub struct Gateway {
    /// A pool's workers; repeatable. A name stands for all its addresses and is resolved again and again
    #[arg(
        long,
        env = "TOLLGATE_WORKERS",
        value_name = "[POOL=]HOST:PORT[,...]",
        value_delimiter = ';',
        required = true
    )]
    pub workers: Vec<Target>,
    #[command(flatten)]
    pub front: Front,
    #[command(flatten)]
    pub process: Process,
}

#[derive(Args)]
pub struct Worker {
    #[command(flatten)]
    pub sources: Sources,
    /// The pool whose policies this worker runs
    #[arg(long, env = "TOLLGATE_POOL", value_name = "NAME", default_value = DEFAULT_POOL)]
    pub pool: String,
    /// Where to serve gRPC
    #[arg(long, env = "TOLLGATE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9443", value_parser = address)]
    pub listen: SocketAddr,
    /// Where to serve /livez, /readyz and /metrics over plain HTTP
    #[arg(long, env = "TOLLGATE_OPS_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9081", value_parser = address)]
    pub ops_listen: SocketAddr,
    #[command(flatten)]
    pub process: Process,
}

#[derive(Args)]
pub struct Sources {
    /// A file or folder of policies, reloaded on change; repeatable
    #[arg(long, env = "TOLLGATE_POLICIES", value_name = "PATH", value_delimiter = ';')]
    pub policies: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Front {
    /// Where to serve /mutate and /validate over HTTPS
    #[arg(long, env = "TOLLGATE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8443", value_parser = address)]
    pub listen: SocketAddr,
    /// Where to serve /livez, /readyz and /metrics over plain HTTP
    #[arg(long, env = "TOLLGATE_OPS_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9080", value_parser = address)]
    pub ops_listen: SocketAddr,
    /// After about this long a client is asked to reconnect, so that new gateways get their share
    #[arg(long, env = "TOLLGATE_MAX_CONNECTION_AGE", value_name = "DURATION", default_value = "1m", value_parser = duration::parse_positive)]
    pub max_connection_age: Duration,
}

#[derive(Args)]
pub struct Process {
    /// The folder with tls.crt, tls.key and ca.crt. If it has none, a set for localhost is made [default:
    /// ~/.local/state/tollgate/tls]
    #[arg(long, env = "TOLLGATE_TLS_DIR", value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,
    /// The hard deadline of a request, and the default timeout of a policy
    #[arg(long, env = "TOLLGATE_BUDGET", value_name = "DURATION", default_value = "2s", value_parser = budget)]
    pub budget: Duration,
    /// How long to keep answering after SIGTERM, while unready
    #[arg(long, env = "TOLLGATE_SHUTDOWN_DELAY", value_name = "DURATION", default_value = "10s", value_parser = delay)]
    pub shutdown_delay: Duration,
    /// The least severe lines to log: error, warn, info, debug or trace
    #[arg(long, env = "TOLLGATE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// How to write log lines [default: text on a terminal, else json]
    #[arg(long, env = "TOLLGATE_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

/// `HOST:PORT`, or `:PORT` for every IPv4 interface.
fn address(text: &str) -> Result<SocketAddr, String> {
    let full = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
    let found = full.to_socket_addrs().map_err(|error| format!("expected HOST:PORT: {error}"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
}

fn budget(text: &str) -> Result<Duration, String> {
    let budget = duration::parse_positive(text).map_err(|error| error.to_string())?;
    if budget > Duration::from_secs(30) { Err("kube-apiserver waits 30s at most".into()) } else { Ok(budget) }
}

fn delay(text: &str) -> Result<Duration, duration::Error> {
    if duration::parse_nanos(text) == Some(0) { Ok(Duration::ZERO) } else { duration::parse_positive(text) }
}
