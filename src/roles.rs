//! Puts the parts of each command together.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Handle;
use tollgate_cluster::Api;
use tollgate_controller::webhooks::{Address, Exemptions, Webhooks};
use tollgate_controller::{
    Controller, Counters, Handover, Issuing, Managing, Publishing, Reporting, Schedule, TokenSettings, TokenStore,
    Trust,
};
use tollgate_engine::Engines;
use tollgate_gateway::{DecisionLog, Fleet, Gateway, Recorder, Settings};
use tollgate_ledger::{Ledger, Memory, Redis};
use tollgate_serve::logging::{Logs, Ring};
use tollgate_serve::ops::{self, NotReady};
use tollgate_serve::token::{self, Callers};
use tollgate_serve::{Drain, tls};
use tollgate_sources::{ControllerAccount, LookupService, LookupSettings, OtherEngine, Sources, Started, StateWanted};
use tollgate_workers::Worker;

use crate::cli::{self, DecisionStream, Process};
use crate::hint;

/// How long a new `serve` stays unready for its webhooks to be registered and its quotas counted.
const COUNTING_PATIENCE: Duration = Duration::from_secs(5);
/// How long the replicas of `serve` behind a Service have to be upgraded, or to learn a new key for the webhook token.
const REPLICA_OVERLAP: Duration = Duration::from_secs(600);

/// Gatekeeper audits this often by default, and its constraints have the results in their status.
const GATEKEEPER_AUDIT_INTERVAL: Duration = Duration::from_secs(60);

/// Reports are made again from all objects this often, unless `--audit-interval` is given.
const REPORT_INTERVAL: Duration = Duration::from_secs(3600);

pub async fn serve(flags: &cli::Serve, reactor: &Handle, drain: &Drain, logs: &mut Logs) -> Result<()> {
    let api = connect(&flags.sources).await?;
    let webhooks = webhooks(&flags.leading, &flags.sources, api.as_ref());
    let account = ControllerAccount {
        user: None,
        audits: audit_interval(&flags.leading, &flags.sources).is_some(),
        reports: flags.leading.reports,
    };
    let Started { engines, readiness: policies, checker } =
        load(&flags.sources, api.clone(), (Purpose::Admitting, Some(&flags.leading)), webhooks.as_ref(), Some(account))
            .await?;
    let redis = on(reactor, redis(&flags.counters, true, drain)).await?;
    let memory = Arc::new(if api.is_some() { Memory::default() } else { Memory::unattended() });
    let worker = Worker::new(None, checker, engines.clone(), flags.process.budget, None, drain.clone());
    let (fleet, joined) = Fleet::local(Arc::new(worker));
    let host = webhook_address(&flags.leading).map(Address::host);
    ensure!(host.is_none() || api.is_some(), "registering the webhooks needs --kubeconfig or --in-cluster");
    ensure!(
        flags.leading.audit_interval.is_none() || api.is_some(),
        "--audit-interval needs --kubeconfig or --in-cluster"
    );
    ensure!(!flags.leading.reports || api.is_some(), "--reports needs --kubeconfig or --in-cluster");
    ensure!(!flags.leading.manage_resources || api.is_some(), "--manage-resources needs --kubeconfig or --in-cluster");
    let tls_dir = tls_dir(&flags.process, host.as_deref())?;
    host.iter().try_for_each(|host| tls::check_host(&tls_dir, host))?;
    let callers = if host.is_some() { Callers::nobody_yet() } else { callers(&flags.front, &tls_dir)? };
    let is_alone = flags.leading.webhook_url.is_some();
    let publishing = webhooks.map(|webhooks| Publishing {
        webhooks,
        trust: Trust::File(tls_dir.join(tls::AUTHORITY)),
        token: TokenSettings {
            store: TokenStore::Configuration(Handover::Memory(callers.clone())),
            interval: flags.leading.webhook_token_interval,
            overlap: if is_alone { Duration::ZERO } else { REPLICA_OVERLAP },
        },
        is_temporary: is_alone,
        pools: Vec::new(),
    });
    let address = front(
        reactor,
        &flags.front,
        Settings {
            has_events: !flags.counters.disable_events && (api.is_some() || redis.is_some()),
            ..settings(&flags.front, &flags.process, callers.clone(), logs)?
        },
        &tls_dir,
        fleet.clone(),
        Some(redis.clone().unwrap_or(memory.clone())),
        drain,
    )?;
    let ops = on(reactor, async { bind("--ops-listen", flags.front.ops_listen) }).await?;
    let started = Arc::new(OnceLock::new());
    let is_stdout_free = !matches!(flags.front.decision_log, DecisionStream::Stdout);
    let greet = move |tls_dir: &Path| {
        // The request that it offers has no webhook token.
        if is_stdout_free && callers.accept("") {
            hint::print(address, tls_dir)
        }
    };
    if let Some(api) = api {
        let counters = redis.map_or(Counters::Own(memory), Counters::Shared);
        let mut counted = controlling(
            api,
            engines.clone(),
            counters,
            publishing,
            (&flags.sources, &flags.counters, &flags.leading, &flags.process),
        )?
        .start(drain);
        let started = started.clone();
        tokio::spawn(async move {
            let _ = joined.await;
            if host.is_some() || engines.borrow().as_ref().is_some_and(|engine| engine.has_quotas()) {
                let _ = tokio::time::timeout(COUNTING_PATIENCE, counted.wait_for(|counted| *counted)).await;
            }
            started.get_or_init(|| greet(&tls_dir));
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
        started.get_or_init(|| greet(&tls_dir));
    }
    let _entered = reactor.enter();
    ops::serve(ops, drain.clone(), move || {
        policies.check()?;
        fleet.ready()?;
        started.get().copied().ok_or(NotReady::because("registering webhooks and counting quotas"))
    });
    Ok(())
}

pub async fn gateway(flags: &cli::Gateway, reactor: &Handle, drain: &Drain, logs: &mut Logs) -> Result<()> {
    let tls_dir = tls_dir(&flags.process, None)?;
    let ledger = on(reactor, redis(&flags.counters, true, drain)).await?;
    let tls = tls::Connector::new(&tls_dir, tls::Peers::of(&tls_dir, flags.peer_name.clone()))?;
    let fleet = on(reactor, async { Fleet::remote(flags.workers.clone(), tls) }).await;
    front(
        reactor,
        &flags.front,
        Settings {
            has_events: !flags.counters.disable_events,
            ..settings(&flags.front, &flags.process, callers(&flags.front, &tls_dir)?, logs)?
        },
        &tls_dir,
        fleet.clone(),
        ledger,
        drain,
    )?;
    let _entered = reactor.enter();
    ops::serve(bind("--ops-listen", flags.front.ops_listen)?, drain.clone(), move || fleet.ready());
    Ok(())
}

pub async fn worker(flags: &cli::Worker, reactor: &Handle, drain: &Drain) -> Result<()> {
    let account = flags.controller_user.clone().map(|user| ControllerAccount {
        user: Some(user),
        audits: flags.controller_audits,
        reports: flags.controller_reports,
    });
    let Started { engines, readiness: policies, checker } =
        load(&flags.sources, connect(&flags.sources).await?, (Purpose::Admitting, None), None, account).await?;
    let worker =
        Worker::new(Some(flags.pool.clone()), checker, engines, flags.process.budget, flags.cores, drain.clone());
    let tls_dir = tls_dir(&flags.process, None)?;
    let tls = tls::Acceptor::new(&tls_dir, Some(tls::Peers::of(&tls_dir, flags.peer_name.clone())))?;
    let _entered = reactor.enter();
    tollgate_workers::serve(worker, bind("--listen", flags.listen)?, tls, drain.clone()).await;
    ops::serve(bind("--ops-listen", flags.ops_listen)?, drain.clone(), move || policies.check());
    Ok(())
}

pub async fn controller(flags: &cli::Controller, drain: &Drain) -> Result<()> {
    let judges = flags.leading.reports || audit_interval(&flags.leading, &flags.sources).is_some();
    let purpose = if judges { Purpose::Auditing } else { Purpose::Publishing };
    let api = connect(&flags.sources).await?.context("the controller needs --kubeconfig or --in-cluster")?;
    let webhooks = webhooks(&flags.leading, &flags.sources, Some(&api));
    let Started { engines, readiness: policies, .. } =
        load(&flags.sources, Some(api.clone()), (purpose, Some(&flags.leading)), webhooks.as_ref(), None).await?;
    let counters = redis(&flags.counters, false, drain).await?.map_or(Counters::None, Counters::Shared);
    let publishing = webhooks
        .map(|webhooks| {
            Ok::<_, anyhow::Error>(Publishing {
                trust: trust(flags, &webhooks)?,
                token: token_settings(flags, &webhooks)?,
                webhooks,
                is_temporary: false,
                pools: flags.pools.clone(),
            })
        })
        .transpose()?;
    ops::serve(bind("--ops-listen", flags.ops_listen)?, drain.clone(), move || policies.check());
    controlling(api, engines, counters, publishing, (&flags.sources, &flags.counters, &flags.leading, &flags.process))?
        .start(drain);
    Ok(())
}

/// The tasks and the sockets that `start` makes are the reactor's. The guard is the thread's, so nothing else may run on
/// it meanwhile: await this in `block_on` alone.
async fn on<T>(reactor: &Handle, start: impl Future<Output = T>) -> T {
    let _entered = reactor.enter();
    start.await
}

pub fn plugin_flags(flags: &cli::Plugins) -> tollgate_plugins::Flags {
    tollgate_plugins::Flags {
        enable: flags.enable_admission_plugins.clone(),
        disable: flags.disable_admission_plugins.clone(),
        config_file: flags.admission_control_config_file.clone(),
        not_ready_seconds: flags.default_not_ready_toleration_seconds,
        unreachable_seconds: flags.default_unreachable_toleration_seconds,
    }
}

/// What a process does with its policies.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Publishing,
    Auditing,
    Admitting,
}

async fn connect(flags: &cli::Sources) -> Result<Option<Api>> {
    let api = match &flags.kubeconfig {
        Some(path) => Some(Api::from_kubeconfig(path).await),
        None => flags.in_cluster.then(Api::in_cluster),
    };
    ensure!(api.is_some() || flags.adoption.adopt.is_empty(), "--adopt needs --kubeconfig or --in-cluster");
    Ok(api.transpose()?)
}

async fn load(
    flags: &cli::Sources,
    cluster: Option<Api>,
    (purpose, leading): (Purpose, Option<&cli::Leading>),
    webhooks: Option<&Webhooks>,
    controller: Option<ControllerAccount>,
) -> Result<Started> {
    let (plugins, notes) = plugin_flags(&flags.plugins).load()?;
    notes.iter().for_each(|note| tracing::info!("{note}"));
    if let Some(Webhooks { exemptions, .. }) = webhooks {
        plugins.iter().try_for_each(|plugin| exemptions.check_plugin(plugin))?;
    }
    let sources = Sources {
        paths: flags.policies.clone(),
        plugins,
        cluster,
        adoption: flags.adoption.adoption(flags.shadow),
        installed: Vec::new(),
        home: None,
        controller,
        lookups: flags.lookups.settings(false),
        state: match purpose {
            Purpose::Publishing if leading.is_some_and(|it| it.manage_resources) => StateWanted::Namespaces,
            Purpose::Publishing => StateWanted::Nothing,
            Purpose::Auditing | Purpose::Admitting => StateWanted::All,
        },
        with_backends: purpose == Purpose::Admitting,
        refuses_tasks: leading.is_some_and(|it| !it.manage_resources),
        strict: flags.strict_policies,
    };
    Ok(sources.start().await?)
}

async fn redis(flags: &cli::Counters, is_gateway: bool, drain: &Drain) -> Result<Option<Arc<dyn Ledger>>> {
    let Some(url) = flags.redis.clone() else { return Ok(None) };
    let settings = tollgate_ledger::Settings {
        url,
        password_file: flags.redis_password_file.clone(),
        tls_dir: flags.redis_tls_dir.clone(),
        name: flags.ledger.clone(),
        timeout: flags.redis_timeout,
        is_gateway,
    };
    let ledger = Arc::new(Redis::connect(&settings).await?);
    let leaving = ledger.clone();
    drain.finally(async move { leaving.leave().await });
    Ok(Some(ledger))
}

fn audit_interval(flags: &cli::Leading, sources: &cli::Sources) -> Option<Duration> {
    let enforces_constraints = sources.adoption.adopt.contains(&OtherEngine::Gatekeeper) && !sources.shadow;
    flags.audit_interval.or(enforces_constraints.then_some(GATEKEEPER_AUDIT_INTERVAL))
}

fn lease_namespace(flags: &cli::Leading, api: &Api) -> String {
    flags.lease_namespace.clone().unwrap_or_else(|| api.own_namespace().to_owned())
}

fn controlling(
    api: Api,
    engines: Engines,
    counters: Counters,
    publishing: Option<Publishing>,
    (sources, ledger, flags, process): (&cli::Sources, &cli::Counters, &cli::Leading, &Process),
) -> Result<Controller> {
    let exempt_namespaces =
        publishing.as_ref().map_or_else(|| flags.exempt_namespaces.clone(), |it| it.webhooks.exemptions.namespaces());
    let managing = flags.manage_resources.then(|| managing(&api, (sources, ledger, flags, process))).transpose()?;
    Ok(Controller {
        managing,
        lease_namespace: lease_namespace(flags, &api),
        api,
        engines,
        counters,
        lease_name: format!("tollgate-{}", ledger.ledger),
        horizon: flags.quota_horizon,
        publishing,
        audits: audit_interval(flags, sources).map(|interval| Schedule { interval, budget: process.budget }),
        reports: flags.reports.then(|| Reporting {
            max_bytes: flags.reports_max_bytes as usize,
            interval: flags.audit_interval.unwrap_or(REPORT_INTERVAL),
            budget: process.budget,
        }),
        writes_events: !ledger.disable_events,
        instance: flags.instance.clone(),
        exempt_namespaces,
        is_shadow: sources.shadow,
    })
}

fn managing(
    api: &Api,
    (sources, ledger, flags, process): (&cli::Sources, &cli::Counters, &cli::Leading, &Process),
) -> Result<Managing> {
    ensure!(!sources.shadow, "--manage-resources cannot be used with --shadow, which changes nothing in the cluster");
    ensure!(
        sources.adoption.adopt.is_empty() || webhook_address(flags).is_some() || flags.trust_policy_authors,
        "--manage-resources with --adopt needs --webhook-url or --webhook-service, since a webhook checks the rights of whoever \
         applies a policy; if every such person may use all of this process's rights, pass --trust-policy-authors"
    );
    let store = (lease_namespace(flags, api), format!("tollgate-{}-resources", ledger.ledger));
    let api = match &flags.manage_resources_as {
        Some(user) => api.acting_as(user).context("--manage-resources-as: no user can have that name")?,
        None => api.clone(),
    };
    let outside = Arc::new(LookupService::new(LookupSettings::default(), Some(api.clone()))?);
    Ok(Managing { api, outside, budget: process.budget, store })
}

fn webhook_address(flags: &cli::Leading) -> Option<&Address> {
    flags.webhook_url.as_ref().or(flags.webhook_service.as_ref())
}

fn webhooks(flags: &cli::Leading, sources: &cli::Sources, api: Option<&Api>) -> Option<Webhooks> {
    let address = webhook_address(flags)?.clone();
    let exemptions =
        Exemptions::new(&flags.disable_exemptions, &flags.exempt_namespaces, address.namespace(), &flags.instance);
    let lease_namespace = api.map(|api| lease_namespace(flags, api)).unwrap_or_default();
    let adoption = sources.adoption.adoption(sources.shadow);
    Some(Webhooks {
        name: flags.instance.clone(),
        address,
        exemptions,
        adoption,
        lease_namespace,
        previews_workloads: !flags.disable_workload_warnings,
        runs_tasks: flags.manage_resources,
    })
}

fn trust(flags: &cli::Controller, Webhooks { name, address, .. }: &Webhooks) -> Result<Trust> {
    let (validity, overlap, host) = (flags.certificate_validity, flags.certificate_overlap, address.host());
    let Some(namespace) = address.namespace().filter(|_| flags.issue_certificates) else {
        return Ok(Trust::File(tls_dir(&flags.process, Some(&host))?.join(tls::AUTHORITY)));
    };
    ensure!(
        validity / 9 >= overlap,
        "--certificate-validity must be at least nine times --certificate-overlap, for a renewal to end in time"
    );
    Ok(Trust::Issued(Issuing { namespace: namespace.to_owned(), instance: name.clone(), host, validity, overlap }))
}

fn token_settings(flags: &cli::Controller, Webhooks { name, address, .. }: &Webhooks) -> Result<TokenSettings> {
    let issued = flags.issue_certificates.then(|| format!("{name}-gateway-tls"));
    let store =
        match (address.namespace().zip(flags.webhook_token_secret.clone().or(issued)), &flags.webhook_token_file) {
            (Some((namespace, name)), _) => TokenStore::Secret { namespace: namespace.to_owned(), name },
            (None, Some(file)) => TokenStore::Configuration(Handover::File(std::path::absolute(file)?)),
            (None, None) => {
                let file = tls_dir(&flags.process, Some(&address.host()))?.join(token::FILE);
                TokenStore::Configuration(Handover::File(file))
            }
        };
    Ok(TokenSettings { store, interval: flags.leading.webhook_token_interval, overlap: flags.certificate_overlap })
}

/// Finds who may call a gateway whose webhooks another process registers.
fn callers(flags: &cli::Front, tls_dir: &Path) -> Result<Callers> {
    let path = flags.webhook_token_file.clone().unwrap_or_else(|| tls_dir.join(token::FILE));
    Callers::from_file(path.clone(), flags.webhook_token_file.is_some()).with_context(|| path.display().to_string())
}

fn settings(flags: &cli::Front, process: &Process, callers: Callers, logs: &mut Logs) -> Result<Settings> {
    let sink = match flags.decision_log {
        DecisionStream::Stderr => Some(logs.open("decisions", io::stderr())?),
        DecisionStream::Stdout => Some(logs.open("decisions", io::stdout())?),
        DecisionStream::Off => None,
    };
    let sample =
        flags.decision_log_sample.unwrap_or(if process.log_level >= tracing::Level::DEBUG { 1.0 } else { 0.0 });
    let open = |dir: &PathBuf| {
        let ring = Ring::open(dir.clone(), "recording", flags.record_max_bytes);
        ring.and_then(|ring| logs.open("recording", ring))
            .with_context(|| format!("cannot record in {}", dir.display()))
    };
    Ok(Settings {
        callers,
        recorder: flags
            .record
            .as_ref()
            .map(open)
            .transpose()?
            .map(|sink| Recorder { sink, sample: flags.record_sample }),
        budget: process.budget,
        max_connection_age: flags.max_connection_age,
        latency_objective: process.latency_objective,
        has_events: false,
        decision_log: sink.map(|sink| DecisionLog { sink, sample }),
    })
}

fn front(
    reactor: &Handle,
    flags: &cli::Front,
    settings: Settings,
    tls_dir: &Path,
    fleet: Fleet,
    ledger: Option<Arc<dyn Ledger>>,
    drain: &Drain,
) -> Result<SocketAddr> {
    let clients = flags.client_ca.clone().map(|authority| tls::Peers { authority, names: flags.client_name.clone() });
    let tls = tls::Acceptor::new(tls_dir, clients)?;
    let _entered = reactor.enter();
    let socket = bind("--listen", flags.listen)?;
    let address = socket.local_addr()?;
    Gateway::new(settings, fleet, ledger).serve(socket, tls, drain.clone());
    Ok(address)
}

/// A set that is made is also for `host`, which by default has a folder of its own.
fn tls_dir(process: &Process, host: Option<&str>) -> Result<PathBuf> {
    let state = || {
        std::env::var_os("XDG_STATE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
    };
    let host = host.filter(|host| !matches!(*host, "localhost" | "127.0.0.1" | "::1"));
    let folder = host.map_or("tollgate/tls".into(), |host| format!("tollgate/tls-{host}"));
    let dir = process.tls_dir.clone().or_else(|| Some(state()?.join(folder)));
    let dir = dir.context("there is no home folder to keep certificates in; pass --tls-dir")?;
    if tls::generate_if_empty(&dir, host)? {
        tracing::info!(dir = ?dir, host, "made certificates for localhost");
    }
    Ok(dir)
}

fn bind(flag: &str, address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if address.is_ipv6() {
            rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
        }
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    let socket = listen().with_context(|| format!("cannot listen on {address} ({flag})"))?;
    tracing::info!(flag, address = %socket.local_addr()?, "listening");
    Ok(socket)
}
