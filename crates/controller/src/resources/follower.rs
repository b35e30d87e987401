//! Following the triggers of one task, and the objects that it has read and generated.
//!
//! The follower takes turns between listening and a round of visits. So whatever changes during a visit is heard of
//! after that visit's interests are known.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_stream::StreamMap;
use tollgate_cluster::{Error, Served};
use tollgate_engine::{CompiledTask, Engine};
use tollgate_policy::Work;
use tollgate_resources::{
    Inventory, Mark, Operations, Place, Reads, Run, Source, Trigger, Visit, is_generated, metadata,
};
use tollgate_value::Document;

use super::agenda::Agenda;
use super::board::summary;
use super::feeds::{Change, Health, Subscription};
use super::history::History;
use super::store::{MAX_KINDS, MAX_OWED, Record};
use super::writer::{Chain, TaskWriter};
use super::{RETRY_INTERVAL, Shared};

/// This many triggers are visited at once.
const ROUND: usize = 16;

/// Between two rounds, this many changes are heard at most.
const MAX_CHANGES: usize = 512;

/// All triggers are visited again this often, since a service or a registry tells nobody of its changes.
const PASS_INTERVAL: Duration = Duration::from_secs(3600);

/// The record and the status are written at most this often.
const REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// A task follows this many resources at most, besides its triggers.
const MAX_FOLLOWED: usize = 2 * MAX_KINDS;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Role {
    /// This is a position in the sources.
    Triggers(usize),
    /// The task reads or generates objects of this resource.
    Others(String),
}

/// Each item has the position of its source.
type Items = BoxStream<'static, (usize, Result<Document, Error>)>;

/// This is a list of all triggers that is under way.
struct Listing {
    items: Mutex<Items>,
    /// These had objects or an entry when it began. Those that it does not have are gone.
    suspects: HashSet<String>,
    /// These have been deleted since it began.
    deleted: HashSet<String>,
}

pub(super) struct Follower<'a> {
    shared: &'a Shared,
    task: &'a CompiledTask,
    record: Record,
    sources: Vec<Source>,
    /// There is one for each source.
    histories: Vec<History>,
    inventory: &'a mut Inventory,
    agenda: Agenda,
    reads: Reads,
    feeds: StreamMap<Role, Subscription>,
    /// From this time on, everything has to be listed.
    next_list: Instant,
    listing: Option<Listing>,
    list_failure: Option<String>,
    /// When this is due, the next list has the task act for all triggers that it includes.
    next_pass: Instant,
    is_passing: bool,
    /// The last visit that changed all targets alike, and did not fail, began then.
    last_uniform: Option<Instant>,
    /// The record or the status may be out of date, and is looked at then.
    next_report: Option<Instant>,
    last_report: Instant,
    has_history_to_save: bool,
    has_listed: bool,
    rewinds: u64,
}

impl<'a> Follower<'a> {
    pub fn new(
        shared: &'a Shared,
        task: &'a CompiledTask,
        record: Record,
        sources: Vec<Source>,
        inventory: &'a mut Inventory,
    ) -> Self {
        let subscribe = |(i, it): (usize, &Source)| (Role::Triggers(i), shared.feeds.subscribe(&it.served, true));
        let start =
            |it: &Source| History::new(record.handled.get(&it.served.resource()).copied().unwrap_or(record.since));
        let (now, has_passed) = (Instant::now(), record.passed == Some(task.revision()));
        // Turning `synchronize` off lets go of the objects.
        if task.task.synchronizes() {
            inventory.doubt_all()
        } else {
            *inventory = Inventory::new(inventory.owner.clone())
        }
        Self {
            feeds: sources.iter().enumerate().map(subscribe).collect(),
            histories: sources.iter().map(start).collect(),
            agenda: Agenda::default(),
            reads: Reads::default(),
            next_list: now,
            listing: None,
            list_failure: None,
            next_pass: if has_passed { now + PASS_INTERVAL } else { now },
            is_passing: false,
            last_uniform: None,
            next_report: None,
            last_report: now - REPORT_INTERVAL,
            has_history_to_save: false,
            has_listed: false,
            rewinds: *shared.api.rewinds().borrow(),
            shared,
            task,
            record,
            sources,
            inventory,
        }
    }

    pub async fn run(mut self) {
        self.follow_own_kinds().await;
        while self.record.stopped.as_ref().is_none_or(|(revision, _)| *revision != self.task.revision()) {
            self.listen().await;
            if self.listing.is_none() && self.next_list.min(self.next_pass) <= Instant::now() {
                self.begin_list().await;
            }
            self.visit_due().await;
            if self.next_report.is_some_and(|time| time <= Instant::now()) {
                self.report().await;
            }
        }
        self.feeds.clear();
        self.shared.board.tell(
            self.task,
            self.record.stopped.clone().map(|(_, message)| ("Loop", message)),
            Vec::new(),
        );
        while self.shared.store.save(self.task.id(), Some(&self.record)).await.is_err() {
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    /// The kinds that a task spells out are followed from the start, so that what Kyverno has made of them is found.
    async fn follow_own_kinds(&mut self) {
        let task = &self.task.task;
        self.record.owner = self.inventory.owner.clone();
        self.record.deletes_with_policy = task.generation().is_some_and(|it| it.synchronizes && !it.outlive_policy);
        self.record.kinds.retain(|_| task.synchronizes());
        for name in task.writes.iter().filter(|name| task.synchronizes() && !task.reads.contains(name)) {
            if let Ok(served) = self.shared.site.kinds.one(name).await {
                self.add_kind(&served);
            }
        }
        self.record.kinds.clone().into_iter().for_each(|served| self.follow(&served.into()));
    }

    fn add_kind(&mut self, served: &Arc<Served>) {
        let is_new = !self.record.kinds.iter().any(|it| it.resource() == served.resource());
        if is_new && self.record.kinds.len() < MAX_KINDS && (served.namespaced || self.task.task.home().is_none()) {
            self.record.kinds.insert((**served).clone());
            self.follow(served);
            self.next_list = Instant::now();
        }
    }

    fn follow(&mut self, served: &Arc<Served>) {
        let role = Role::Others(served.resource());
        if !self.feeds.contains_key(&role) && self.feeds.len() < self.sources.len() + MAX_FOLLOWED {
            self.feeds.insert(role, self.shared.feeds.subscribe(served, false));
        }
    }

    fn health(&self, role: &Role) -> Option<Health> {
        self.feeds.iter().find(|(own, _)| own == role).map(|(_, feed)| feed.health())
    }

    fn plan_report(&mut self) {
        self.next_report.get_or_insert(self.last_report + REPORT_INTERVAL);
    }

    /// Waits until there is something to do, and then takes in what else has happened.
    async fn listen(&mut self) {
        let lists = self.listing.is_none().then(|| self.next_list.min(self.next_pass));
        let wake = [self.agenda.next_time(), self.next_report, lists].into_iter().flatten().min();
        let mut pause = Box::pin(sleep_until(wake.unwrap_or_else(|| Instant::now() + PASS_INTERVAL)));
        for turn in 0..MAX_CHANGES {
            let has_room = !self.agenda.has_due(4 * ROUND);
            let items = self.listing.as_mut().filter(|_| has_room).map(|it| it.items.get_mut());
            let next = async {
                tokio::select! {
                    biased;
                    Some(change) = self.feeds.next() => Some(Ok(change)),
                    Some(item) = async { Some(items?.next().await) } => Some(Err(item)),
                    () = &mut pause => None,
                }
            };
            match if turn == 0 { next.await } else { next.now_or_never().flatten() } {
                Some(Ok((role, change))) => self.hear(role, change).await,
                Some(Err(item)) => self.take_listed(item).await,
                None => break,
            }
        }
    }

    async fn hear(&mut self, role: Role, change: Change) {
        self.plan_report();
        match (&role, change) {
            (Role::Triggers(source), Change::Object(object)) => self.see_trigger(*source, object, false).await,
            (Role::Triggers(source), Change::Deleted(object)) => {
                let uid = metadata(object.value(), "uid");
                self.histories[*source].forget(uid);
                self.listing.iter_mut().for_each(|listing| _ = listing.deleted.insert(uid.into()));
                self.bury(uid, true);
            }
            (Role::Triggers(_), Change::Gap) => self.next_list = Instant::now(),
            (Role::Others(resource), Change::Gap) => {
                if self.record.kinds.iter().any(|it| it.resource() == *resource) {
                    self.next_list = Instant::now();
                }
                self.reads.keep_only(|served| served.resource() != *resource);
                let places = self.agenda.interests().filter(|place| place.served.resource() == *resource);
                for uid in self.agenda.interested_in(places).into_iter().filter(|_| !self.task.task.is_unpredictable) {
                    self.agenda.touch(&uid, false, &Chain::default());
                }
            }
            (Role::Others(_), Change::Object(object)) => self.see_other(&role, &object, false).await,
            (Role::Others(_), Change::Deleted(object)) => self.see_other(&role, &object, true).await,
        }
    }

    async fn see_other(&mut self, role: &Role, object: &Document, is_deleted: bool) {
        let Some((_, feed)) = self.feeds.iter().find(|(own, _)| own == role) else { return };
        let (place, object) = (Place::of(&feed.served, object.value()), object.value());
        self.reads.forget(&place);
        let known = self.inventory.get(&place).map(|it| (it.uid == metadata(object, "uid"), it.trigger.clone()));
        match known {
            Some((true, _)) if is_deleted => drop(self.inventory.remove(&place)),
            _ if is_deleted || !self.inventory.has_kind(&place.served) || self.inventory.see(&place, object) => {}
            _ => return,
        }
        let mut triggers = self.agenda.interested_in(&place.and_wider());
        triggers.extend(known.map(|(_, trigger)| trigger.into()));
        if !triggers.is_empty() {
            let chain = self.shared.gate.cause_of(&place, Mark::of(object).version).await.unwrap_or_default();
            triggers.iter().for_each(|uid| self.agenda.touch(uid, triggers.len() <= ROUND, &chain));
        }
    }

    async fn see_trigger(&mut self, position: usize, object: Arc<Document>, is_listed: bool) {
        let (task, source, value) = (&self.task.task, &self.sources[position], object.value());
        let (uid, place, mark) = (metadata(value, "uid"), Place::of(&source.served, value), Mark::of(value));
        if task.home().is_some_and(|home| home != place.namespace) {
            return;
        }
        let Some(mut owed) = self.histories[position].see(source, value) else { return };
        self.has_history_to_save |= owed != Operations::NONE;
        let chain = if owed == Operations::NONE { None } else { self.shared.gate.cause_of(&place, mark.version).await };
        if self.inventory.owner.passes_over(task, value) {
            return;
        } else if task.ignores_own_writes && chain.is_some() && (task.generation().is_none() || !is_generated(value)) {
            owed = Operations::NONE;
        }
        let (has_objects, mut standing) = (self.inventory.of_trigger(uid).next().is_some(), Operations::NONE);
        if task.synchronizes() {
            let as_existing = if task.includes_existing { Operations::CREATE } else { Operations::NONE };
            standing = if has_objects { Operations::BOTH } else { self.record.since.changes(mark) | as_existing };
        } else if is_listed && self.is_passing && task.includes_existing {
            owed = owed | Operations::CREATE;
        }
        if is_listed && !self.has_listed {
            owed = owed | self.record.owed.get(uid).copied().unwrap_or_default();
        }
        // A task that uses chance or the clock would change its objects at every visit.
        let is_new_task = self.record.passed != Some(self.task.revision());
        let is_checked =
            is_listed && standing != Operations::NONE && (!task.is_unpredictable || !has_objects || is_new_task);
        let is_due = owed != Operations::NONE || is_checked || (chain.is_some() && has_objects);
        if is_due || (is_listed && has_objects) {
            let entry = self.agenda.entry(uid);
            if owed != Operations::NONE {
                entry.done.clear();
            }
            (entry.trigger, entry.owed, entry.standing) =
                (Some((position, place)), entry.owed | owed, entry.standing | standing);
        }
        if is_due {
            self.agenda.touch(uid, !is_listed, &chain.unwrap_or_default());
            self.agenda.keep_object(uid, Some(object.clone()));
        }
    }

    /// Has the objects of a trigger that is gone deleted.
    fn bury(&mut self, uid: &str, is_urgent: bool) {
        if self.agenda.get(uid).is_some() || self.inventory.of_trigger(uid).next().is_some() {
            self.agenda.entry(uid).trigger = None;
            self.agenda.keep_object(uid, None);
            self.agenda.touch(uid, is_urgent, &Chain::default());
        }
    }

    /// The generated objects are listed before the triggers, so a trigger that one of them names is in the list or gone.
    async fn begin_list(&mut self) {
        self.plan_report();
        let (now, kinds) = (Instant::now(), Vec::from_iter(self.record.kinds.iter().cloned().map(Arc::new)));
        let is_pass = self.next_pass <= now;
        // A feed that becomes live has a gap, which leads here again.
        (self.next_list, self.next_pass) =
            (now + RETRY_INTERVAL, if is_pass { now + PASS_INTERVAL } else { self.next_pass });
        self.is_passing |=
            is_pass && (!self.task.task.is_unpredictable || self.record.passed != Some(self.task.revision()));
        let lacks_triggers = (0..self.sources.len()).any(|i| self.health(&Role::Triggers(i)) != Some(Health::Live));
        if lacks_triggers || kinds.iter().any(|it| self.health(&Role::Others(it.resource())) == Some(Health::Starting))
        {
            return;
        }
        // An object of a kind that is not on record could not be found after its policy is gone.
        self.list_failure = self.shared.store.save(self.task.id(), Some(&self.record)).await.err();
        if self.list_failure.is_some() {
            return;
        }
        let rewinds = *self.shared.api.rewinds().borrow();
        if std::mem::replace(&mut self.rewinds, rewinds) != rewinds {
            self.histories.iter_mut().for_each(History::go_back);
            *self.inventory = Inventory::new(self.inventory.owner.clone());
        }
        for served in kinds
            .iter()
            .filter(|it| self.health(&Role::Others(it.resource())) == Some(Health::Live))
            .collect::<Vec<_>>()
        {
            match self.inventory.list(&self.shared.site.api, served).await {
                Ok(changed) => changed.iter().for_each(|uid| self.agenda.touch(uid, false, &Chain::default())),
                Err(error) => return self.list_failure = Some(format!("cannot list {}: {error}", served.resource())),
            }
        }
        let (api, home) = (self.shared.site.api.clone(), self.task.task.home().map(str::to_owned));
        let list = move |(i, source): (usize, Source)| {
            api.list((*source.served).clone(), home.as_deref()).map(move |item| (i, item))
        };
        let items = stream::iter(self.sources.clone().into_iter().enumerate()).flat_map(list).boxed();
        let suspects =
            self.inventory.triggers().cloned().chain(self.agenda.entries().map(|(uid, _)| uid.to_string())).collect();
        self.histories.iter_mut().for_each(History::begin_list);
        (self.listing, self.next_list) =
            (Some(Listing { items: items.into(), suspects, deleted: HashSet::new() }), now + PASS_INTERVAL);
    }

    async fn take_listed(&mut self, item: Option<(usize, Result<Document, Error>)>) {
        self.plan_report();
        match item {
            Some((source, Ok(object))) => {
                if self.listing.as_ref().is_some_and(|it| !it.deleted.contains(metadata(object.value(), "uid"))) {
                    self.see_trigger(source, object.into(), true).await;
                }
            }
            Some((source, Err(error))) => {
                self.list_failure = Some(format!("cannot list {}: {error}", self.sources[source].served.resource()));
                (self.listing, self.next_list) = (None, Instant::now() + RETRY_INTERVAL);
            }
            None => {
                self.histories.iter_mut().for_each(History::end_list);
                for uid in self.listing.take().into_iter().flat_map(|it| it.suspects) {
                    if !self.histories.iter().any(|it| it.has(&uid)) {
                        self.bury(&uid, false);
                    }
                }
                (self.has_listed, self.is_passing, self.has_history_to_save) = (true, false, true);
            }
        }
    }

    async fn visit_due(&mut self) {
        // Until a list has begun, the inventory is not known.
        if self.listing.is_none() && !self.has_listed {
            return;
        }
        let is_uniform = matches!(self.task.task.work, Work::Mutate { is_uniform: true, .. });
        let due = self.agenda.take_due(if is_uniform { 1 } else { ROUND });
        if due.is_empty() {
            return;
        }
        let (engine, start) = (self.shared.engine().await, Instant::now());
        let objects = Vec::from_iter(due.iter().map(|uid| self.agenda.take_object(uid)));
        let visits =
            join_all(due.iter().zip(objects).map(|(uid, object)| self.visit(&engine, uid, object)).collect::<Vec<_>>())
                .await;
        let synchronizes = self.task.task.synchronizes();
        for (uid, (mut visit, stop)) in due.iter().zip(visits) {
            for (place, owned) in std::mem::take(&mut visit.owned) {
                match owned {
                    Some(owned) => self.inventory.insert(place, owned),
                    None => drop(self.inventory.remove(&place)),
                }
            }
            visit.unlisted.iter().for_each(|served| self.add_kind(served));
            if !visit.unlisted.is_empty() && self.record.kinds.len() == MAX_KINDS {
                visit.troubles.push(format!("a rule can synchronize {MAX_KINDS} kinds at most"));
            }
            let kinds =
                HashSet::<_>::from_iter(visit.interests.iter().filter(|_| synchronizes).map(|place| &place.served));
            kinds.into_iter().for_each(|served| self.follow(served));
            if is_uniform && visit.has_matched && !visit.is_unfinished {
                self.last_uniform = Some(start);
            }
            self.record.stopped = stop.map(|message| (self.task.revision(), message)).or(self.record.stopped.take());
            self.agenda.conclude(uid, visit, synchronizes);
        }
        self.reads.keep_only(|served| self.health(&Role::Others(served.resource())) == Some(Health::Live));
        self.plan_report();
    }

    /// Also says why the task must stop, if it must.
    async fn visit(&self, engine: &Engine, uid: &str, object: Option<Arc<Document>>) -> (Visit, Option<String>) {
        let Some(entry) = self.agenda.get(uid) else { return Default::default() };
        let writer = TaskWriter::new(self.shared, self.task.id(), uid, &entry.chain);
        let run = Run {
            site: &self.shared.site,
            engine,
            task: self.task,
            inventory: self.inventory,
            reads: &self.reads,
            writer: &writer,
        };
        let mut visit = Visit::default();
        match &entry.trigger {
            None => run.remover().remove_all(self.inventory.of_trigger(uid).collect(), &mut visit).await,
            Some(_) if self.last_uniform.is_some_and(|start| entry.since < start) => {}
            Some((source, place)) => {
                let object = match object {
                    Some(object) => Ok(Some(object)),
                    None => self
                        .shared
                        .site
                        .api
                        .stored(&place.served, &place.namespace, &place.name)
                        .await
                        .map(|it| it.map(Arc::new)),
                };
                match object {
                    Ok(Some(object)) if metadata(object.value(), "uid") == uid => {
                        let exists = |uid: &str| !self.has_listed || self.histories.iter().any(|it| it.has(uid));
                        let (operations, is_changed) = (entry.owed | entry.standing, entry.owed != Operations::NONE);
                        let source = &self.sources[*source];
                        visit = run
                            .visit(&Trigger {
                                source,
                                object: &object,
                                operations,
                                is_changed,
                                exists: &exists,
                                done: &entry.done,
                            })
                            .await;
                    }
                    // Its feed tells that it is gone.
                    Ok(_) => {}
                    Err(error) => visit.fail(format!("cannot read {place}: {error}")),
                }
            }
        }
        (visit, writer.into_stop())
    }

    async fn report(&mut self) {
        (self.next_report, self.last_report) = (None, Instant::now());
        let owed = self.agenda.entries().filter(|(_, it)| it.owed != Operations::NONE).take(MAX_OWED + 1);
        let owed = std::collections::BTreeMap::from_iter(owed.map(|(uid, it)| (uid.to_string(), it.owed)));
        // The marks stay where they are while more is owed than a record has room for.
        if self.has_listed
            && self.listing.is_none()
            && owed.len() <= MAX_OWED
            && (self.has_history_to_save || owed != self.record.owed)
        {
            let marks = self
                .sources
                .iter()
                .zip(&self.histories)
                .map(|(source, history)| (source.served.resource(), history.end));
            (self.record.handled, self.record.owed) = (marks.collect(), owed);
            (self.record.passed, self.has_history_to_save) = (Some(self.task.revision()), false);
        }
        let unsaved = self.shared.store.save(self.task.id(), Some(&self.record)).await.err();
        if unsaved.is_some() {
            self.next_report = Some(Instant::now() + RETRY_INTERVAL);
        }
        let (mut obstacle, mut troubles) = (self.list_failure.clone(), Vec::from_iter(unsaved));
        for (role, feed) in self.feeds.iter() {
            let is_needed = matches!(role, Role::Triggers(_))
                || self.record.kinds.iter().any(|it| it.resource() == feed.served.resource());
            match feed.health() {
                Health::Failed(cause) if is_needed => obstacle = Some(cause),
                Health::Failed(cause) => {
                    troubles.push(format!("{cause}; until then, a change to those is noticed within an hour"))
                }
                _ => {}
            }
        }
        if self.has_listed || obstacle.is_some() {
            let troubles = troubles.iter().chain(self.agenda.entries().flat_map(|(_, it)| &it.troubles));
            self.shared.board.tell(self.task, obstacle.map(|cause| ("Unreadable", cause)), summary(troubles));
        }
    }
}
