//! Following the triggers of one task, and the objects that it has read and generated.
//!
//! The follower takes turns between listening and a round of visits. So whatever changes during a visit is heard of
//! after that visit's interests are known.

mod lists;
mod report;
mod visits;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};
use tokio_stream::StreamMap;
use tollgate_cluster::Served;
use tollgate_engine::CompiledTask;
use tollgate_resources::{Inventory, Mark, Operations, Place, Reads, Source, is_generated, metadata};
use tollgate_value::Document;

use self::lists::Listing;
use super::agenda::Agenda;
use super::feeds::{Change, Health, Subscription};
use super::history::History;
use super::store::{MAX_KINDS, Record};
use super::writer::Chain;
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
            // A list can show writes from before a restart, which the gate does not remember.
            let counts_as_existing = task.includes_existing && (task.synchronizes() || self.is_passing);
            let is_in_doubt = is_listed && task.ignores_own_writes && !has_objects && !counts_as_existing;
            let entry = self.agenda.entry(uid);
            entry.needs_write_after =
                Some(self.record.since).filter(|since| is_in_doubt && mark.created < since.created);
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
}
