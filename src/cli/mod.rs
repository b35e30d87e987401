//! Commands and flags.

pub mod adoption;
mod lookups;
pub mod tools;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use tollgate_controller::webhooks::{Address, Exemption};
use tollgate_gateway::Target;
use tollgate_policy::DEFAULT_POOL;
use tollgate_sources::OtherEngine;
use tollgate_value::duration;
use tollgate_value::quantity::Quantity;

/// A Kubernetes admission gateway.
#[derive(Parser)]
#[command(
    name = "tollgate",
    version,
    propagate_version = true,
    args_override_self = true,
    max_term_width = 110,
    after_help = "\
Examples:
  tollgate check --policies ./policies ./manifests
  tollgate serve --policies ./policies
  tollgate worker --policies ./policies
  tollgate gateway --workers 127.0.0.1:9443
  tollgate crds | kubectl apply -f -"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

/// This is the command to run.
#[derive(Subcommand)]
pub enum Command {
    /// Run the gateway, every pool's worker and, if attached to a cluster, the controller in one process
    #[command(after_help = "\
Examples:
  tollgate serve --policies ./policies
  tollgate serve --kubeconfig ~/.kube/config --webhook-url https://127.0.0.1:8443
  tollgate serve --kubeconfig ~/.kube/config --enable-admission-plugins AlwaysPullImages,PodNodeSelector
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
  tollgate worker --policies ./policies --pool images --listen 127.0.0.1:9444 --ops-listen 127.0.0.1:9083")]
    Worker(Worker),
    /// Issue certificates, register the webhooks, keep the quota ledger true and write status
    #[command(after_help = "\
Examples:
  tollgate controller --in-cluster --webhook-service tollgate/tollgate --issue-certificates
  tollgate controller --kubeconfig ~/.kube/config --policies ./policies --redis redis://127.0.0.1")]
    Controller(Controller),
    /// Print the definitions of tollgate's own kinds
    #[command(after_help = "\
Examples:
  tollgate crds | kubectl apply -f -
  tollgate crds --adopt gatekeeper,kyverno | kubectl apply -f -")]
    Crds {
        /// Also print definitions of these engines' kinds, for a cluster that lacks them: gatekeeper, kyverno
        #[arg(long, env = "TOLLGATE_ADOPT", value_name = "A,B", value_delimiter = ',')]
        adopt: Vec<OtherEngine>,
    },
    #[command(flatten)]
    Tool(tools::Tool),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "\
Examples:
  tollgate completions bash >~/.local/share/bash-completion/completions/tollgate
  tollgate completions zsh >~/.zfunc/_tollgate")]
    Completions { shell: clap_complete::Shell },
}

/// These are the flags of `tollgate serve`.
#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub front: Front,
    #[command(flatten)]
    pub counters: Counters,
    #[command(flatten)]
    pub leading: Leading,
    #[command(flatten)]
    pub process: Process,
}

/// These are the flags of `tollgate gateway`.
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
    /// Accept only workers whose certificate has this common or DNS name; repeatable [default: any that chain to ca.crt]
    #[arg(long, env = "TOLLGATE_PEER_NAME", value_name = "NAME", value_delimiter = ';')]
    pub peer_name: Vec<String>,
    #[command(flatten)]
    pub counters: Counters,
    #[command(flatten)]
    pub front: Front,
    #[command(flatten)]
    pub process: Process,
}

/// These are the flags of `tollgate worker`.
#[derive(Args)]
pub struct Worker {
    #[command(flatten)]
    pub sources: Sources,
    /// The pool whose policies this worker runs
    #[arg(long, env = "TOLLGATE_POOL", value_name = "NAME", default_value = DEFAULT_POOL)]
    pub pool: String,
    /// Accept only gateways whose certificate has this common or DNS name; repeatable [default: any that chain to ca.crt]
    #[arg(long, env = "TOLLGATE_PEER_NAME", value_name = "NAME", value_delimiter = ';')]
    pub peer_name: Vec<String>,
    /// The CPU that this worker is meant to use, such as 250m. Saturation is measured against it [default: all it may use]
    #[arg(long, env = "TOLLGATE_CORES", value_name = "QUANTITY", value_parser = cores)]
    pub cores: Option<f64>,
    /// The user as which the controller runs. A policy that is applied gets a warning if that user lacks a right for it
    #[arg(long, env = "TOLLGATE_CONTROLLER_USER", value_name = "NAME")]
    pub controller_user: Option<String>,
    /// The controller audits, so that warning also covers the right to list what a policy matches
    #[arg(long, env = "TOLLGATE_CONTROLLER_AUDITS", requires = "controller_user")]
    pub controller_audits: bool,
    /// The controller writes reports, so that warning also covers the right to watch what a policy matches
    #[arg(long, env = "TOLLGATE_CONTROLLER_REPORTS", requires = "controller_user")]
    pub controller_reports: bool,
    /// Where to serve gRPC
    #[arg(long, env = "TOLLGATE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9443", value_parser = address)]
    pub listen: SocketAddr,
    /// Where to serve /livez, /readyz and /metrics over plain HTTP
    #[arg(long, env = "TOLLGATE_OPS_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9081", value_parser = address)]
    pub ops_listen: SocketAddr,
    #[command(flatten)]
    pub process: Process,
}

/// These are the flags of `tollgate controller`.
#[derive(Args)]
#[command(group(ArgGroup::new("cluster").args(["kubeconfig", "in_cluster"]).required(true)))]
pub struct Controller {
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub counters: Counters,
    #[command(flatten)]
    pub leading: Leading,
    /// The pools that have workers. A policy in any other is not Ready [default: any]
    #[arg(long, env = "TOLLGATE_POOLS", value_name = "A,B", value_delimiter = ',')]
    pub pools: Vec<String>,
    /// Issue and renew the certificates, in Secrets beside the Service. Otherwise caBundle is the ca.crt of --tls-dir
    #[arg(long, env = "TOLLGATE_ISSUE_CERTIFICATES", requires = "webhook_service")]
    pub issue_certificates: bool,
    /// How long an issued authority and its certificates last. Renewal begins with a third left
    #[arg(long, env = "TOLLGATE_CERTIFICATE_VALIDITY", value_name = "DURATION", default_value = "8760h", value_parser = duration::parse_positive)]
    pub certificate_validity: Duration,
    /// How long each step of a renewal, or a new key for the webhook token, has to reach every pod
    #[arg(long, env = "TOLLGATE_CERTIFICATE_OVERLAP", value_name = "DURATION", default_value = "10m", value_parser = duration::parse_positive)]
    pub certificate_overlap: Duration,
    /// Keep the webhook token's keyring in this Secret beside the Service, for gateways to mount [default: with
    /// --issue-certificates, the gateways' own]
    #[arg(long, env = "TOLLGATE_WEBHOOK_TOKEN_SECRET", value_name = "NAME", requires = "webhook_service")]
    pub webhook_token_secret: Option<String>,
    /// Without such a Secret, write the keyring to this file for gateways to read [default: webhook-token.json in --tls-dir]
    #[arg(long, env = "TOLLGATE_WEBHOOK_TOKEN_FILE", value_name = "FILE")]
    pub webhook_token_file: Option<PathBuf>,
    /// Where to serve /livez, /readyz and /metrics over plain HTTP
    #[arg(long, env = "TOLLGATE_OPS_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9082", value_parser = address)]
    pub ops_listen: SocketAddr,
    #[command(flatten)]
    pub process: Process,
}

/// These flags say where quotas and rate limits are counted.
#[derive(Args)]
pub struct Counters {
    /// The shared ledger: redis://HOST, redis+sentinel://HOST,.../MASTER or redis+cluster://HOST,...; rediss for TLS
    #[arg(long, env = "TOLLGATE_REDIS", value_name = "URL", hide_env_values = true)]
    pub redis: Option<String>,
    /// A file with the password for Redis
    #[arg(long, env = "TOLLGATE_REDIS_PASSWORD_FILE", value_name = "FILE", requires = "redis")]
    pub redis_password_file: Option<PathBuf>,
    /// The folder with Redis's ca.crt and, if it wants them, a client's tls.crt and tls.key [default: the system's authorities]
    #[arg(long, env = "TOLLGATE_REDIS_TLS_DIR", value_name = "DIR", requires = "redis")]
    pub redis_tls_dir: Option<PathBuf>,
    /// How long one call to Redis may take. Three in a row that take longer open the breaker
    #[arg(long, env = "TOLLGATE_REDIS_TIMEOUT", value_name = "DURATION", default_value = "500ms", value_parser = duration::parse_positive)]
    pub redis_timeout: Duration,
    /// Names the ledger's keys and the controller's Lease. Deployments that share a Redis or a namespace need their own
    #[arg(long, env = "TOLLGATE_LEDGER", value_name = "NAME", default_value = "default", value_parser = ledger_name)]
    pub ledger: String,
    /// Write no Events for denials and Audit findings. They pass from the gateways to the controller through the ledger
    #[arg(long, env = "TOLLGATE_DISABLE_EVENTS")]
    pub disable_events: bool,
}

/// These flags are for the process that holds the Lease.
#[derive(Args)]
pub struct Leading {
    /// How long an admitted write may take to be stored. Quota is held this long, and a lost ledger waits this long
    #[arg(long, env = "TOLLGATE_QUOTA_HORIZON", value_name = "DURATION", default_value = "60s", value_parser = horizon)]
    pub quota_horizon: Duration,
    /// Where the controller keeps its Lease [default: the pod's namespace, or the kubeconfig context's]
    #[arg(long, env = "TOLLGATE_LEASE_NAMESPACE", value_name = "NAME")]
    pub lease_namespace: Option<String>,
    /// Register the webhooks at this https://HOST[:PORT]. `serve` removes them when it stops
    #[arg(long, env = "TOLLGATE_WEBHOOK_URL", value_name = "URL", value_parser = Address::url, conflicts_with = "webhook_service")]
    pub webhook_url: Option<Address>,
    /// Register the webhooks at this Service
    #[arg(long, env = "TOLLGATE_WEBHOOK_SERVICE", value_name = "NAMESPACE/NAME[:PORT]", value_parser = Address::service)]
    pub webhook_service: Option<Address>,
    /// How often to replace the secret token in the webhooks' paths. It is also replaced after a gateway has had trouble
    #[arg(long, env = "TOLLGATE_WEBHOOK_TOKEN_INTERVAL", value_name = "DURATION", default_value = "1h", value_parser = duration::parse_positive)]
    pub webhook_token_interval: Duration,
    /// Names the webhook configurations, the Secrets, the reports, and the roles that are exempt
    #[arg(long, env = "TOLLGATE_INSTANCE", value_name = "NAME", default_value = "tollgate", value_parser = ledger_name)]
    pub instance: String,
    /// Judge these too: own-namespace, kube-system, apiserver, leases, nodes, reviews, own-objects
    #[arg(long, env = "TOLLGATE_DISABLE_EXEMPTIONS", value_name = "A,B", value_delimiter = ',')]
    pub disable_exemptions: Vec<Exemption>,
    /// More namespaces whose requests never reach tollgate
    #[arg(long, env = "TOLLGATE_EXEMPT_NAMESPACES", value_name = "A,B", value_delimiter = ',')]
    pub exempt_namespaces: Vec<String>,
    /// Audit the stored objects this often, and when policies change. Results go to status and metrics [default: 60s
    /// while Gatekeeper's objects are enforced, else never]
    #[arg(long, env = "TOLLGATE_AUDIT_INTERVAL", value_name = "DURATION", value_parser = duration::parse_positive)]
    pub audit_interval: Option<Duration>,
    /// Keep Reports and ClusterReports of what the policies make of the stored objects
    #[arg(long, env = "TOLLGATE_REPORTS")]
    pub reports: bool,
    /// The most that all reports together may list, 1Mi or more. Further results are only counted
    #[arg(long, env = "TOLLGATE_REPORTS_MAX_BYTES", value_name = "QUANTITY", default_value = "64Mi", value_parser = size::<1>)]
    pub reports_max_bytes: u64,
    /// Run the policies that generate, change and delete stored objects
    #[arg(long, env = "TOLLGATE_MANAGE_RESOURCES")]
    pub manage_resources: bool,

    /// Impersonate this user for those policies, so that they have its rights and not the controller's
    #[arg(long, env = "TOLLGATE_MANAGE_RESOURCES_AS", value_name = "USER", requires = "manage_resources")]
    pub manage_resources_as: Option<String>,

    /// Run adopted policies of that sort without registering the webhook that checks their authors' rights
    #[arg(long, env = "TOLLGATE_TRUST_POLICY_AUTHORS", requires = "manage_resources")]
    pub trust_policy_authors: bool,

    /// Do not warn whoever applies a workload that its pods would be refused
    #[arg(long, env = "TOLLGATE_DISABLE_WORKLOAD_WARNINGS")]
    pub disable_workload_warnings: bool,
}

/// These flags say where a server takes its policies from.
#[derive(Args)]
pub struct Sources {
    /// A file or folder of policies, reloaded on change; repeatable
    #[arg(long, env = "TOLLGATE_POLICIES", value_name = "PATH", value_delimiter = ';')]
    pub policies: Vec<PathBuf>,
    /// Do not start if a policy in the files does not compile, or a file has no documents
    #[arg(long, env = "TOLLGATE_STRICT_POLICIES")]
    pub strict_policies: bool,
    #[command(flatten)]
    pub plugins: Plugins,
    /// Attach to the cluster of this file's current context
    #[arg(long, env = "TOLLGATE_KUBECONFIG", value_name = "FILE", conflicts_with = "in_cluster")]
    pub kubeconfig: Option<PathBuf>,
    /// Attach to the cluster that this pod runs in
    #[arg(long, env = "TOLLGATE_IN_CLUSTER")]
    pub in_cluster: bool,
    #[command(flatten)]
    pub adoption: adoption::Adoption,
    /// Run the adopted policies beside their engine: deny nothing, mutate nothing and write no status on them
    #[arg(long, env = "TOLLGATE_SHADOW", requires = "adopt")]
    pub shadow: bool,
    #[command(flatten)]
    pub lookups: lookups::Lookups,
}

/// These flags switch admission plugins on and configure them.
#[derive(Args)]
pub struct Plugins {
    /// Kubernetes' admission plugins to run. None is on by default
    #[arg(long, env = "TOLLGATE_ENABLE_ADMISSION_PLUGINS", value_name = "A,B", value_delimiter = ',')]
    pub enable_admission_plugins: Vec<String>,
    /// Plugins that must stay off
    #[arg(long, env = "TOLLGATE_DISABLE_ADMISSION_PLUGINS", value_name = "A,B", value_delimiter = ',')]
    pub disable_admission_plugins: Vec<String>,
    /// The plugins' AdmissionConfiguration, as kube-apiserver takes it. It is read at start
    #[arg(long, env = "TOLLGATE_ADMISSION_CONTROL_CONFIG_FILE", value_name = "FILE")]
    pub admission_control_config_file: Option<PathBuf>,
    /// For DefaultTolerationSeconds: how long pods stay on a node that is not ready [default: 300]
    #[arg(long, env = "TOLLGATE_DEFAULT_NOT_READY_TOLERATION_SECONDS", value_name = "SECONDS")]
    pub default_not_ready_toleration_seconds: Option<i64>,
    /// For DefaultTolerationSeconds: how long pods stay on a node that is unreachable [default: 300]
    #[arg(long, env = "TOLLGATE_DEFAULT_UNREACHABLE_TOLERATION_SECONDS", value_name = "SECONDS")]
    pub default_unreachable_toleration_seconds: Option<i64>,
}

/// These flags are for the process that kube-apiserver calls.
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
    /// Answer only calls whose path has a token of the controller's keyring in this file [default: webhook-token.json in
    /// --tls-dir, if it exists]
    #[arg(long, env = "TOLLGATE_WEBHOOK_TOKEN_FILE", value_name = "FILE")]
    pub webhook_token_file: Option<PathBuf>,
    /// Require kube-apiserver to present a client certificate that chains to this file
    #[arg(long, env = "TOLLGATE_CLIENT_CA", value_name = "FILE")]
    pub client_ca: Option<PathBuf>,
    /// Accept only a client certificate with this common or DNS name; repeatable
    #[arg(long, env = "TOLLGATE_CLIENT_NAME", value_name = "NAME", value_delimiter = ';', requires = "client_ca")]
    pub client_name: Vec<String>,
    /// Where to write a line of JSON for each denial and error
    #[arg(long, env = "TOLLGATE_DECISION_LOG", value_name = "STREAM", default_value = "stderr")]
    pub decision_log: DecisionStream,
    /// The share of allowed requests to log too, from 0 to 1 [default: 0; 1 at the log levels debug and trace]
    #[arg(long, env = "TOLLGATE_DECISION_LOG_SAMPLE", value_name = "SHARE", value_parser = share)]
    pub decision_log_sample: Option<f64>,
    /// Record reviews in this folder, for `tollgate replay`. They have whole objects, but no Secret's contents
    #[arg(long, env = "TOLLGATE_RECORD", value_name = "DIR")]
    pub record: Option<PathBuf>,
    /// The share of reviews to record, from 0 to 1
    #[arg(long, env = "TOLLGATE_RECORD_SAMPLE", value_name = "SHARE", default_value = "1", value_parser = share)]
    pub record_sample: f64,
    /// The most that the recording may take, 16Mi or more. The oldest reviews make room
    #[arg(long, env = "TOLLGATE_RECORD_MAX_BYTES", value_name = "QUANTITY", default_value = "256Mi", value_parser = size::<16>)]
    pub record_max_bytes: u64,
}

/// This says where the decision log goes.
#[derive(Clone, Copy, ValueEnum)]
pub enum DecisionStream {
    Stderr,
    Stdout,
    Off,
}

/// These flags are the same for every server.
#[derive(Args)]
pub struct Process {
    /// The folder with tls.crt, tls.key and ca.crt. If it has none, a set for localhost is made [default:
    /// ~/.local/state/tollgate/tls]
    #[arg(long, env = "TOLLGATE_TLS_DIR", value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,
    /// The hard deadline of a request, and the default timeout of a policy
    #[arg(long, env = "TOLLGATE_BUDGET", value_name = "DURATION", default_value = "2s", value_parser = budget)]
    pub budget: Duration,
    /// Threads that receive and send reviews. One costs least, and moves over ten thousand a second; policies use every core
    #[arg(long, env = "TOLLGATE_IO_THREADS", value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    pub io_threads: u8,
    /// How long to keep answering after SIGTERM, while unready
    #[arg(long, env = "TOLLGATE_SHUTDOWN_DELAY", value_name = "DURATION", default_value = "10s", value_parser = delay)]
    pub shutdown_delay: Duration,
    /// The least severe lines to log: error, warn, info, debug or trace
    #[arg(long, env = "TOLLGATE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// How to write log lines [default: text on a terminal, else json]
    #[arg(long, env = "TOLLGATE_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
    /// What requests should stay under. Slower ones are counted, and every histogram has an edge here
    #[arg(long, env = "TOLLGATE_LATENCY_OBJECTIVE", value_name = "DURATION", default_value = "10ms", value_parser = duration::parse_positive)]
    pub latency_objective: Duration,
    /// Record no metrics, and answer /metrics with 404
    #[arg(long, env = "TOLLGATE_DISABLE_METRICS")]
    pub disable_metrics: bool,
    /// Export traces to this http[s]://HOST:PORT, by OTLP over gRPC
    #[arg(long, env = "TOLLGATE_OTLP_ENDPOINT", value_name = "URL", hide_env_values = true)]
    pub otlp_endpoint: Option<String>,
    /// The share to trace of the requests that come without a trace, from 0 to 1. Others follow their caller's choice
    #[arg(long, env = "TOLLGATE_TRACE_SAMPLE", value_name = "SHARE", default_value = "0.01", value_parser = share)]
    pub trace_sample: f64,
}

/// This is the form in which log lines are written.
#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

/// `HOST:PORT`, or `:PORT` for every interface.
fn address(text: &str) -> Result<SocketAddr, String> {
    // Where there is IPv6, its wildcard takes IPv4 too.
    let any = || if std::net::UdpSocket::bind("[::]:0").is_ok() { "[::]" } else { "0.0.0.0" };
    let full = if text.starts_with(':') { format!("{}{text}", any()) } else { text.to_owned() };
    let found = full.to_socket_addrs().map_err(|error| format!("expected HOST:PORT: {error}"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
}

fn budget(text: &str) -> Result<Duration, String> {
    let budget = duration::parse_positive(text).map_err(|error| error.to_string())?;
    if budget > Duration::from_secs(30) { Err("kube-apiserver waits 30s at most".into()) } else { Ok(budget) }
}

fn cores(text: &str) -> Result<f64, &'static str> {
    let cores = text.parse::<Quantity>().ok().map(|cores| cores.as_approximate_float());
    cores.filter(|cores| *cores > 0.0).ok_or("expected a quantity above zero, such as 250m or 2")
}

fn size<const LEAST_MEBIBYTES: u64>(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<Quantity>().ok().map(|bytes| bytes.as_approximate_float() as u64);
    bytes
        .filter(|bytes| *bytes >= LEAST_MEBIBYTES << 20)
        .ok_or_else(|| format!("expected a quantity of {LEAST_MEBIBYTES}Mi or more"))
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("expected a number from 0 to 1")
}

fn delay(text: &str) -> Result<Duration, duration::Error> {
    if duration::parse_nanos(text) == Some(0) { Ok(Duration::ZERO) } else { duration::parse_positive(text) }
}

fn horizon(text: &str) -> Result<Duration, String> {
    let horizon = duration::parse_positive(text).map_err(|error| error.to_string())?;
    if horizon > Duration::from_secs(3600) { Err("must be 1h at most".into()) } else { Ok(horizon) }
}

fn ledger_name(text: &str) -> Result<String, tollgate_ledger::InvalidName> {
    tollgate_ledger::check_name(text).map(|()| text.to_owned())
}
