//! Running the tasks that generate, change and delete stored objects. `tollgate_resources` says what each needs done.
//!
//! Each task has a tokio task of its own, so that a slow one holds up no other. A `follower` learns of triggers from the
//! shared `feeds`, tells the new ones by their `history`, and visits those on its `agenda`. A task that deletes is
//! `scheduled` instead, and `retirement` cleans up after one whose policy is gone. All writes go through the `writer`.
//! The `store` remembers how far each task has come, and the `board` has what their policies' status should say.

mod agenda;
mod board;
mod feeds;
mod follower;
mod history;
mod retirement;
mod scheduled;
mod store;
mod writer;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tollgate_cluster::Api;
use tollgate_engine::outside::Outside;
use tollgate_engine::{CompiledTask, Engine, Engines};
use tollgate_policy::Work;
use tollgate_resources::{Inventory, Kinds, Owner, Site, Source, rights};

pub(crate) use self::board::{Board, States};
use self::feeds::Feeds;
use self::follower::Follower;
use self::store::{Record, Store};
use self::writer::Gate;
use crate::job::{Job, Leadership};
use crate::status::Statuses;

/// This many tasks run at most, which keeps their records within one ConfigMap.
const MAX_TASKS: usize = 500;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// These settings say how the controller runs tasks.
#[derive(Clone)]
pub struct Managing {
    /// Tasks read and write with this client.
    pub api: Api,
    /// This answers their calls to kube-apiserver, with the same rights.
    pub outside: Arc<dyn Outside>,
    pub budget: Duration,
    /// These are the namespace and the name of the ConfigMap that has the tasks' records.
    pub store: (String, String),
}

/// This is what all tasks share while this process leads.
struct Shared {
    site: Arc<Site>,
    /// This is the controller's own client, for policies.
    api: Api,
    engines: Engines,
    feeds: Feeds,
    store: Store,
    gate: Gate,
    board: Board,
    statuses: Arc<Statuses>,
}

/// A slot is for one task id. Its inventory outlasts changes to the task.
struct Slot {
    /// This is the revision of the task that runs, with the uid of its policy. A retirement has none.
    runs: Option<(u64, String)>,
    inventory: Arc<Mutex<Inventory>>,
    /// Dropping it stops the work. A task that cannot run has none.
    handle: Option<AbortOnDropHandle<()>>,
}

impl Shared {
    async fn engine(&self) -> Arc<Engine> {
        loop {
            let engine = self.engines.borrow().clone();
            if let Some(engine) = engine {
                return engine;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Waits until the task has its record and its kinds, and the rights that can be checked ahead.
    async fn prepare(&self, task: &CompiledTask) -> (Record, Vec<Source>) {
        loop {
            let prepared = async {
                let owner = Owner::new(&task.task, &*self.engine().await);
                let record = self.store.open(task, &self.api, owner).await.map_err(|cause| ("NoRecord", cause))?;
                let sources = self.site.sources(&task.task).await.map_err(|cause| ("NoSuchKind", cause))?;
                // Only a rule spells out the kinds that it writes. Those of code in CEL are guesses.
                for name in task.task.writes.iter().filter(|name| !task.task.rule.is_empty() && !name.is_wildcard()) {
                    self.site.kinds.all(name).await.map_err(|cause| ("NoSuchKind", cause))?;
                }
                match rights::lacked_by_client(&self.site.api, &self.site.kinds, &task.task).await {
                    Ok(None) => Ok((record, sources)),
                    Ok(Some(lack)) => Err(("Forbidden", lack)),
                    Err(error) => Err(("Forbidden", format!("cannot ask for the controller's rights: {error}"))),
                }
            };
            match prepared.await {
                Ok(prepared) => return prepared,
                Err(obstacle) => self.board.tell(task, Some(obstacle), Vec::new()),
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn run(self: Arc<Self>, task: CompiledTask, inventory: Arc<Mutex<Inventory>>) {
        // The lock is free once the task's last revision has stopped.
        let inventory = &mut *inventory.lock().await;
        let (record, sources) = self.prepare(&task).await;
        inventory.owner = Owner::new(&task.task, &*self.engine().await);
        match &task.task.work {
            Work::Delete { schedule, .. } => scheduled::run(&self, &task, schedule, record, &sources, inventory).await,
            _ => Follower::new(&self, &task, record, sources, inventory).run().await,
        }
    }

    /// Starts, restarts and stops the work in each slot to suit the policies.
    fn align(self: &Arc<Self>, engine: &Engine, slots: &mut HashMap<String, Slot>) {
        let (mut old, records) = (std::mem::take(slots), self.store.records());
        // Tenants write the namespaced policies, and must not crowd the others out.
        let mut tasks = Vec::from_iter(engine.tasks());
        tasks.sort_by_key(|it| (it.task.home().is_some(), !records.contains_key(it.id())));
        for (position, task) in tasks.into_iter().enumerate() {
            let uid = task.compiled.policy.adopted.as_ref().map(|it| it.uid.clone()).unwrap_or_default();
            let (runs, earlier) = (Some((task.revision(), uid)), old.remove(task.id()));
            let slot = match earlier {
                Some(slot) if slot.runs == runs && slot.handle.is_some() && position < MAX_TASKS => slot,
                earlier => {
                    let new = || Arc::new(Inventory::new(Owner::new(&task.task, engine)).into());
                    let inventory = earlier.map_or_else(new, |it| it.inventory);
                    let of_code = task.obstacle().map(|cause| {
                        (if task.mistake().is_some() { "Invalid" } else { "Unsupported" }, cause.to_string())
                    });
                    let of_number = (position >= MAX_TASKS)
                        .then(|| ("TooMany", format!("only {MAX_TASKS} rules can act on stored objects")));
                    let obstacle = of_code.or(of_number);
                    let start =
                        || AbortOnDropHandle::new(tokio::spawn(self.clone().run(task.clone(), inventory.clone())));
                    let handle = obstacle.is_none().then(start);
                    match obstacle {
                        Some(_) => self.board.tell(task, obstacle, Vec::new()),
                        None => self.board.end_disputes(task.id()),
                    }
                    Slot { runs, inventory, handle }
                }
            };
            slots.insert(task.id().into(), slot);
        }
        for (id, record) in
            records.into_iter().filter(|(id, _)| engine.tasks().binary_search_by(|it| it.id().cmp(id)).is_err())
        {
            let slot = match old.remove(&id) {
                Some(slot) if slot.runs.is_none() => slot,
                earlier => {
                    let was_seen = earlier.is_some();
                    let inventory = earlier
                        .map_or_else(|| Arc::new(Inventory::new(record.owner.clone()).into()), |it| it.inventory);
                    let work = retirement::run(self.clone(), id.clone(), record, was_seen, inventory.clone());
                    Slot { runs: None, inventory, handle: Some(AbortOnDropHandle::new(tokio::spawn(work))) }
                }
            };
            slots.insert(id, slot);
        }
        self.board.keep_only(|id| slots.get(id).is_some_and(|slot| slot.runs.is_some()));
    }
}

#[async_trait]
impl Job for Managing {
    async fn run(&self, leadership: &Leadership) -> Infallible {
        let (board, mut engines) = (Board::new(watch::Sender::clone(&leadership.of_tasks)), leadership.engines.clone());
        let store = loop {
            match Store::load(leadership.api.clone(), leadership.lease.clone(), &self.store).await {
                Ok(store) => break store,
                Err(cause) => {
                    let engine = engines.borrow().clone();
                    engine
                        .iter()
                        .flat_map(|it| it.tasks())
                        .for_each(|task| board.tell(task, Some(("NoRecord", cause.clone())), Vec::new()));
                }
            }
            sleep(RETRY_INTERVAL).await;
        };
        let site = Site {
            api: self.api.clone(),
            kinds: Kinds::new(self.api.clone()),
            outside: Some(self.outside.clone()),
            budget: self.budget,
            exempt_namespaces: leadership.exempt_namespaces.clone(),
        };
        let shared = Arc::new(Shared {
            site: site.into(),
            api: leadership.api.clone(),
            engines: engines.clone(),
            feeds: Feeds::new(self.api.clone()),
            store,
            gate: Gate::new(leadership.lease.clone()),
            board,
            statuses: leadership.statuses.clone(),
        });
        let mut slots = HashMap::new();
        loop {
            let engine = engines.borrow_and_update().clone();
            engine.into_iter().for_each(|engine| shared.align(&engine, &mut slots));
            if engines.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}
