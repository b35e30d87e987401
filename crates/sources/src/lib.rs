//! This crate turns policy files and a cluster into engines, for the workers, the controller and the tools. It has the one
//! list of [`DIALECTS`].
//!
//! The `files` are polled, and a cluster is watched into a `mirror`. Whenever either changes, the two are merged and
//! compiled into the next engine. `checks` tells what would become of an object that is being applied.

mod adoption;
mod checks;
mod dialects;
mod files;
mod home;
mod mirror;
mod version;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, gauge};
use parking_lot::Mutex;
use tokio::sync::watch;
use tollgate_cluster::{Api, Wanted};
use tollgate_engine::{Checker, Engine, Engines, Reader};
use tollgate_lookups::{ImageBackend, Service, with_backends};
use tollgate_manifest::with_defaults;
use tollgate_policy::load::adoption::{Adopted, Adoption, Context, Flaw, Translator};
use tollgate_policy::load::{Additions, Set};
use tollgate_policy::quota::devices;
use tollgate_policy::{Document, FieldError, Policy};
use tollgate_serve::metrics::Scoped;
use tollgate_serve::ops::NotReady;

use self::checks::Checks;
use self::files::{Files, Loaded};
use self::home::Home;
use self::mirror::Mirror;

pub use self::adoption::{AdoptionSettings, OtherEngine};
pub use self::checks::ControllerAccount;
pub use self::dialects::DIALECTS;
pub use tollgate_lookups::{Pattern as Destination, Service as LookupService, Settings as LookupSettings};

/// Between two compilations, so that a burst of changes makes few.
const PAUSE: Duration = Duration::from_millis(50);

/// This error says why policies could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Files(#[from] tollgate_policy::Error),
    #[error("{0}")]
    Broken(String),
    #[error(transparent)]
    Lookups(#[from] tollgate_lookups::SettingsError),
    #[error("cannot start the thread that reloads the policy files: {0}")]
    Thread(#[from] std::io::Error),
}

/// The sources say where a process takes its policies and the cluster's state from.
#[derive(Clone)]
pub struct Sources {
    pub paths: Vec<PathBuf>,
    /// Those that flags have switched on.
    pub plugins: Vec<Policy>,
    pub cluster: Option<Api>,
    /// A tool reads only this namespace of the cluster, since it has no further rights.
    pub home: Option<String>,
    pub adoption: Adoption,
    /// For a tool, these are the policy files of the tollgate that is installed. Those at `paths` take their place by name.
    pub installed: Vec<Document>,
    /// With this, a policy that is applied gets a warning if the controller lacks a right that it needs.
    pub controller: Option<ControllerAccount>,
    pub lookups: LookupSettings,
    pub state: StateWanted,
    /// Image backends will be asked, so a kubeconfig of theirs that is unusable is an error at start.
    pub with_backends: bool,
    /// This process would have to run the tasks in the files and is not told to, so one of those is an error at start.
    pub refuses_tasks: bool,
    /// A policy in the files that does not compile, or names nothing that exists, is an error at start, and for a server
    /// so is a file without documents. A plugin's bad configuration always is.
    pub strict: bool,
}

/// This says what a process follows in a cluster besides the policies.
#[derive(Clone, Copy, PartialEq)]
pub enum StateWanted {
    Nothing,
    /// Only tasks will be evaluated, which read the rest for themselves.
    Namespaces,
    /// Reviews will be evaluated, so params are watched too.
    All,
}

/// This is what one reading of the sources gave, for a tool that does not follow changes.
pub struct Once {
    pub engine: Engine,
    /// The documents in the files that stand in for cluster state.
    pub objects: Vec<Document>,
    pub warnings: Vec<String>,
}

/// This is what a server gets from its sources.
pub struct Started {
    pub engines: Engines,
    pub readiness: Readiness,
    pub checker: Arc<dyn Checker>,
}

/// This tells why there is no engine yet.
#[derive(Clone)]
pub struct Readiness {
    engines: Engines,
    waiting_for: watch::Receiver<String>,
}

impl Readiness {
    pub fn check(&self) -> Result<(), NotReady> {
        if self.engines.borrow().is_some() { Ok(()) } else { Err(NotReady(self.waiting_for.borrow().clone().into())) }
    }
}

impl Sources {
    /// Without a cluster, the first engine is there on return.
    pub async fn start(self) -> Result<Started, Error> {
        let needs_kinds = self.paths.is_empty() && self.plugins.is_empty() && self.adoption.adopters.is_empty();
        let lookups = Service::new(self.lookups.clone(), self.cluster.clone())?;
        let (files, loaded) = Files::load(self.paths.clone(), self.plugins.clone(), self.strict).await?;
        self.check(&loaded).await?;
        let (latest, loaded) = watch::channel(loaded);
        files.watch(latest)?;
        let (waiting, waiting_for) = watch::channel("reading the cluster".to_owned());
        let mirror =
            self.cluster.clone().map(|api| Mirror::start(api, &self.adoption, self.state, needs_kinds, waiting));
        let translator = self.adoption.translator(DIALECTS.loader());
        let (context, latest_context) = watch::channel(translator.context());
        let (sender, engines) = watch::channel(None);
        let checker = Arc::new(Checks {
            context: latest_context,
            engines: engines.clone(),
            cluster: self.cluster,
            controller: self.controller,
        });
        let (plugins, reader) = (self.plugins.into(), with_backends(mirror.as_ref().and_then(Mirror::reader)));
        let mut merger = Merger {
            loaded,
            mirror,
            translator: Arc::new(translator.into()),
            context,
            plugins,
            reader,
            lookups,
            engines: sender,
            refuses_tasks: self.refuses_tasks,
            warned: BTreeSet::new(),
            version: None,
        };
        if merger.mirror.is_none() {
            merger.compile().await;
        }
        tokio::spawn(merger.run());
        Ok(Started { engines: engines.clone(), readiness: Readiness { engines, waiting_for }, checker })
    }

    /// For a tool, which has no use for later changes and gives up on a cluster that it cannot read.
    pub async fn once(self) -> Result<Once, Error> {
        let (lookups, mut warnings) = (Service::new(self.lookups.clone(), self.cluster.clone())?, Vec::new());
        let mut documents = tollgate_policy::files::read_noting(&self.paths, &mut warnings)?;
        let identity = |it: &Document| [it.group(), it.kind(), it.namespace(), it.name()].map(str::to_owned);
        let given = BTreeSet::from_iter(documents.iter().map(identity));
        documents.extend(self.installed.iter().filter(|it| !given.contains(&identity(it))).cloned());
        let mut loaded = Loaded { documents, warnings, reloads: 0 };
        let (waiting, mut waiting_for) = watch::channel(String::new());
        let home = self.cluster.as_ref().zip(self.home.as_deref()).map(|(api, namespace)| Home { api, namespace });
        let whole = self.cluster.clone().filter(|_| home.is_none());
        let mut mirror = whole.map(|api| Mirror::start(api, &self.adoption, self.state, false, waiting));
        if let Some(mirror) = &mut mirror {
            tokio::select! {
                () = mirror.synced() => {}
                Ok(problem) = waiting_for.wait_for(|text| !text.is_empty()) => return Err(Error::Broken(problem.clone())),
            }
        }
        let mut cluster = InCluster::read(mirror.as_mut(), &self.plugins, &loaded).await;

        if let Some(home) = &home {
            match home.policies().await {
                Ok(policies) => cluster.documents = policies,
                Err(error) => loaded.warnings.push(format!("the NamespacePolicies are left out: {error}")),
            }
        }
        let (adopted, definitions) = mirror.as_mut().map(Mirror::adopted).unwrap_or_default();
        let adopted = self.adoption.translator(DIALECTS.loader()).translate(adopted, definitions);
        let additions = cluster.additions(&self.plugins, &adopted);
        let set = with_defaults(DIALECTS.loader().merge(loaded.documents, &additions)?);
        self.check_targets(&set)?;
        let (objects, mut warnings) = (set.objects.clone(), loaded.warnings);
        warnings.extend(set.unknown_targets.iter().map(|it| it.error.to_string()));
        warnings.extend(set.warnings.iter().map(ToString::to_string).chain(adoption_warnings(&set)));
        let mut engine = Engine::new(DIALECTS, set, None);
        let stored: BTreeSet<_> = engine
            .policies()
            .iter()
            .filter(|it| it.policy.stored.is_some() || it.policy.adopted.is_some())
            .map(|it| &it.key)
            .collect();
        for problem in engine.problems() {
            if self.strict && !stored.contains(&problem.policy) {
                return Err(Error::Broken(problem.to_string()));
            }
            warnings.push(problem.to_string());
        }
        engine.task_errors().next().map_or(Ok(()), Err)?;
        if let Some(mirror) = &mut mirror {
            engine = mirror.attach(engine, None).await;
        }
        let mut reader = mirror.as_ref().and_then(Mirror::reader);
        if let Some(home) = home {
            let live = home.read(&engine).await;
            reader = Some(tollgate_lookups::of_cluster(home.api.clone(), live.clone()));
            engine = engine.attach(live);
        }
        let reader = if self.lookups.is_offline { reader } else { Some(with_backends(reader)) };
        if let Some(reader) = reader {
            engine = engine.with_reader(reader);
        }
        lookups.allow_registries(engine.registries());
        let engine = engine.with_outside(Arc::new(lookups));
        Ok(Once { engine, objects, warnings })
    }

    fn check_targets(&self, set: &Set) -> Result<(), Error> {
        set.check_targets().or_else(|error| if self.strict { Err(error.into()) } else { Ok(()) })
    }

    async fn check(&self, loaded: &Loaded) -> Result<(), Error> {
        let mut set = DIALECTS
            .loader()
            .merge(loaded.documents.clone(), &Additions { built: &self.plugins, ..Additions::default() })?;
        self.check_targets(&set)?;
        set.policies.retain(|policy| self.strict || tollgate_plugins::entry_of(policy).is_some());
        let engine = Engine::new(DIALECTS, set, None);
        engine.problems().first().map_or(Ok(()), |problem| Err(Error::Broken(problem.to_string())))?;
        engine.task_errors().chain(unmanaged(&engine).filter(|_| self.refuses_tasks)).next().map_or(Ok(()), Err)?;
        for kubeconfig in
            engine.policies().iter().filter(|_| self.with_backends).filter_map(|it| it.uses().backend.as_ref())
        {
            ImageBackend::from_kubeconfig(kubeconfig)
                .await
                .map_err(|error| Error::Broken(format!("imagePolicy.kubeConfigFile: {error}")))?;
        }
        Ok(())
    }
}

struct Merger {
    loaded: watch::Receiver<Loaded>,
    mirror: Option<Mirror>,
    translator: Arc<Mutex<Translator>>,
    /// This is the translator's, for checks.
    context: watch::Sender<Arc<Context>>,
    plugins: Arc<[Policy]>,
    reader: Reader,
    lookups: Service,
    engines: watch::Sender<Option<Arc<Engine>>>,
    refuses_tasks: bool,
    warned: BTreeSet<String>,
    /// The series that names the policies in force.
    version: Option<Scoped<()>>,
}

impl Merger {
    async fn run(mut self) {
        if let Some(mirror) = &mut self.mirror {
            mirror.synced().await;
            self.compile().await;
        }
        loop {
            tokio::select! {
                Ok(()) = self.loaded.changed() => {}
                Some(()) = async { self.mirror.as_mut()?.changed().await } => {}
                else => return,
            }
            self.compile().await;
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn compile(&mut self) {
        let loaded = self.loaded.borrow_and_update().clone();
        let reloads = loaded.reloads;
        let cluster = InCluster::read(self.mirror.as_mut(), &self.plugins, &loaded).await;
        let previous = self.engines.borrow().clone();
        let (earlier, plugins) = (previous.clone(), self.plugins.clone());
        let (objects, definitions) = self.mirror.as_mut().map(Mirror::adopted).unwrap_or_default();
        let (translator, context) = (self.translator.clone(), self.context.clone());
        let build = move || {
            let translator = &mut *translator.lock();
            let adopted = translator.translate(objects, definitions);
            context.send_replace(translator.context());
            build(loaded, &cluster.additions(&plugins, &adopted), earlier.as_deref())
        };
        let built = tokio::task::spawn_blocking(build).await;
        let (mut engine, mut warnings) = match built.map_err(|error| Error::Broken(error.to_string())).flatten() {
            Ok(built) => built,
            Err(error) => {
                return tracing::error!(%error, "cannot compile the policies; the last good set stays in force");
            }
        };
        warnings.extend(unmanaged(&engine).filter(|_| self.refuses_tasks).map(|error| error.to_string()));
        warnings.difference(&self.warned).for_each(|warning| tracing::warn!("{warning}"));
        self.warned = warnings;
        if let Some(mirror) = &mut self.mirror {
            engine = mirror.attach(engine, previous.as_deref()).await;
        }
        announce(&engine, previous.as_deref());
        if previous.is_none_or(|previous| previous.version() != engine.version()) {
            self.version = Some(Scoped::new(|| {
                describe_gauge!(
                    "tollgate_policy_set_info",
                    "Always 1, with a hash of the policies in force as a label."
                );
                gauge!("tollgate_policy_set_info", "version" => engine.version().to_owned()).set(1);
            }));
        }
        self.lookups.allow_registries(engine.registries());
        let engine = engine.with_reader(self.reader.clone()).with_outside(Arc::new(self.lookups.clone()));
        self.engines.send_replace(Some(Arc::new(engine)));
        counter!("tollgate_policy_file_reloads_total", "result" => "success").absolute(reloads);
    }
}

/// This is what the cluster adds to the files, apart from adopted objects.
#[derive(Default)]
struct InCluster {
    documents: Vec<Document>,
    lacks_quotas: bool,
    lacks_device_classes: bool,
}

impl InCluster {
    /// ResourceQuotas are read if their plugin is on, and DeviceClasses if a quota limits devices.
    async fn read(mirror: Option<&mut Mirror>, plugins: &[Policy], loaded: &Loaded) -> Self {
        let Some(mirror) = mirror else { return Self::default() };
        let mut documents = mirror.documents();
        let has_plugin = tollgate_plugins::enforces_quotas(plugins, loaded.documents.iter().chain(&documents));
        let quotas = Wanted::Kind { api_version: "v1".into(), kind: "ResourceQuota".into() };
        let lacks_quotas = !mirror.follow_if(has_plugin, "ResourceQuota", quotas).await;
        if has_plugin {
            documents = mirror.documents();
        }
        let limits_devices = loaded.documents.iter().chain(&documents).any(devices::needs_classes);
        let classes = Wanted::Resource("deviceclasses.resource.k8s.io".into());
        let lacks_device_classes = !mirror.follow_if(limits_devices, devices::DEVICE_CLASS_KIND, classes).await;
        Self {
            documents: if limits_devices { mirror.documents() } else { documents },
            lacks_quotas,
            lacks_device_classes,
        }
    }

    fn additions<'a>(&'a self, built: &'a [Policy], adopted: &'a [Arc<Adopted>]) -> Additions<'a> {
        let Self { ref documents, lacks_quotas, lacks_device_classes } = *self;
        Additions { built, cluster: documents, adopted, lacks_quotas, lacks_device_classes }
    }
}

fn build(
    loaded: Loaded,
    additions: &Additions<'_>,
    previous: Option<&Engine>,
) -> Result<(Engine, BTreeSet<String>), Error> {
    let set = with_defaults(DIALECTS.loader().merge(loaded.documents, additions)?);
    let cautions =
        set.policies.iter().filter_map(|policy| tollgate_plugins::entry_of(policy)?.caution()).map(str::to_owned);
    let unknown = set.unknown_targets.iter().map(|it| it.error.to_string());
    let warnings = set
        .warnings
        .iter()
        .map(ToString::to_string)
        .chain(loaded.warnings)
        .chain(cautions)
        .chain(unknown)
        .chain(adoption_warnings(&set))
        .collect();
    Ok((Engine::new(DIALECTS, set, previous), warnings))
}

/// Gives an error for each task in the files. One in the cluster has it in its status.
fn unmanaged(engine: &Engine) -> impl Iterator<Item = tollgate_policy::Error> {
    let in_files = engine.tasks().iter().filter(|it| it.compiled.policy.adopted.is_none());
    in_files.map(|it| it.error(FieldError::new("spec", "it acts on stored objects, which needs --manage-resources")))
}

/// A policy that does not load is reported by the engine, so it is not among these.
fn adoption_warnings(set: &Set) -> impl Iterator<Item = String> {
    set.adopted.iter().flat_map(|adopted| {
        let problem = adopted.problem.as_ref().filter(|_| !adopted.has_policies()).map(|problem| match problem {
            Flaw::Invalid(error) => format!("{}: {error}", adopted.object.place()),
            Flaw::Idle(reason) => format!("{} does nothing: {reason}", adopted.object.place()),
        });
        problem.into_iter().chain(adopted.warnings.iter().cloned())
    })
}

fn announce(engine: &Engine, previous: Option<&Engine>) {
    describe_gauge!("tollgate_policies", "Policies loaded, of all pools.");
    describe_counter!("tollgate_policy_load_errors_total", "Policy versions that did not compile.");
    gauge!("tollgate_policies").set(engine.policies().len() as f64);
    let errors = counter!("tollgate_policy_load_errors_total");
    let known: HashMap<_, _> = previous.iter().flat_map(|old| old.problems()).map(|it| (&it.policy, it)).collect();
    for problem in engine.problems().iter().filter(|new| known.get(&new.policy) != Some(new)) {
        errors.increment(1);
        let in_force =
            if problem.kept_previous { "its last good version stays in force" } else { "its failurePolicy applies" };
        tracing::error!(
            policy = problem.policy,
            location = problem.location,
            field = problem.field,
            error = problem.message,
            "a policy does not compile; {in_force}"
        );
    }
    if engine.policies().is_empty() && engine.tasks().is_empty() {
        tracing::warn!("there are no policies, so every request is allowed");
    }
    tracing::info!(
        policies = engine.policies().len(),
        tasks = engine.tasks().len(),
        version = engine.version(),
        "loaded policies"
    );
}
