//! The triggers that one task has to visit, or has to visit again if something else changes. It has one entry for each
//! trigger at most, and lives only in memory.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tollgate_resources::{Mark, Operations, Place, Visit};
use tollgate_value::{Document, footprint};

use super::writer::Chain;
use crate::allowance::Allowance;

/// Waiting triggers are kept whole up to this size in all. Others are read again when their turn comes.
const MAX_WAITING_BYTES: usize = 8 << 20;

/// A visit that is unfinished is repeated after the first time, and then ever later.
const RETRIES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(60)];

/// For one trigger, this many visits may write in a burst, and then one in this time.
const BURST: f64 = 30.0;
const REST: Duration = Duration::from_secs(10);

pub(super) struct Entry {
    /// This is a position in the task's sources, with the trigger's place. A trigger that is gone has none.
    pub trigger: Option<(usize, Place)>,
    object: Option<(Arc<Document>, usize)>,
    /// This has happened to the trigger, and has not been acted on.
    pub owed: Operations,
    /// At every visit, the trigger is shown to a task that synchronizes as these.
    pub standing: Operations,
    /// See [`tollgate_resources::Trigger`].
    pub needs_write_after: Option<Mark>,
    pub chain: Chain,
    pub done: HashSet<Place>,
    pub troubles: Vec<String>,
    /// This is when the cause of its next visit came.
    pub since: Instant,
    interests: HashSet<Place>,
    due: Option<(bool, Instant)>,
    failures: u32,
    writes: Allowance,
}

#[derive(Default)]
pub(super) struct Agenda {
    /// These are by the trigger's uid.
    entries: HashMap<Arc<str>, Entry>,
    /// The first has what somebody has just done, and does not wait behind a change that concerns all triggers.
    queues: [BTreeSet<(Instant, Arc<str>)>; 2],
    interested: HashMap<Place, HashSet<Arc<str>>>,
    waiting_bytes: usize,
}

impl Agenda {
    pub fn get(&self, uid: &str) -> Option<&Entry> {
        self.entries.get(uid)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Arc<str>, &Entry)> {
        self.entries.iter()
    }

    pub fn entry(&mut self, uid: &str) -> &mut Entry {
        self.entries.entry(uid.into()).or_insert_with(|| Entry {
            trigger: None,
            object: None,
            owed: Operations::NONE,
            standing: Operations::NONE,
            needs_write_after: None,
            chain: Chain::default(),
            done: HashSet::new(),
            troubles: Vec::new(),
            since: Instant::now(),
            interests: HashSet::new(),
            due: None,
            failures: 0,
            writes: Allowance::new(BURST, 1.0 / REST.as_secs_f64()),
        })
    }

    /// Keeps a trigger for its visit, in place of an earlier version.
    pub fn keep_object(&mut self, uid: &str, object: Option<Arc<Document>>) {
        self.take_object(uid);
        let sized = object.map(|it| (footprint(&it.value(), usize::MAX), it));
        if let Some((bytes, object)) = sized.filter(|(bytes, _)| self.waiting_bytes + bytes <= MAX_WAITING_BYTES) {
            self.waiting_bytes += bytes;
            self.entry(uid).object = Some((object, bytes));
        }
    }

    pub fn take_object(&mut self, uid: &str) -> Option<Arc<Document>> {
        let (object, bytes) = self.entries.get_mut(uid)?.object.take()?;
        self.waiting_bytes -= bytes;
        Some(object)
    }

    /// Has a trigger visited because of something that has happened just now.
    pub fn touch(&mut self, uid: &str, is_urgent: bool, chain: &Chain) {
        let Some(entry) = self.entries.get_mut(uid) else { return };
        if entry.due.is_none() || chain.len() > entry.chain.len() {
            entry.chain = chain.clone();
        }
        entry.since = Instant::now();
        let delay = if entry.writes.has_any() { Duration::ZERO } else { REST };
        self.schedule(uid, is_urgent, delay);
    }

    fn schedule(&mut self, uid: &str, is_urgent: bool, delay: Duration) {
        let Some((uid, entry)) = self.entries.get_key_value(uid).map(|(uid, entry)| (uid.clone(), entry.due)) else {
            return;
        };
        let (mut is_urgent, mut time) = (is_urgent, Instant::now() + delay);
        if let Some((was_urgent, earlier)) = entry {
            self.queues[usize::from(!was_urgent)].remove(&(earlier, uid.clone()));
            (is_urgent, time) = (is_urgent || was_urgent, time.min(earlier));
        }
        self.entry(&uid).due = Some((is_urgent, time));
        self.queues[usize::from(!is_urgent)].insert((time, uid));
    }

    /// Gives the triggers whose last visit has read or wanted something in one of these places.
    pub fn interested_in<'a>(&self, places: impl IntoIterator<Item = &'a Place>) -> HashSet<Arc<str>> {
        places.into_iter().filter_map(|place| self.interested.get(place)).flatten().cloned().collect()
    }

    pub fn interests(&self) -> impl Iterator<Item = &Place> {
        self.interested.keys()
    }

    pub fn next_time(&self) -> Option<Instant> {
        self.queues.iter().filter_map(|queue| Some(queue.first()?.0)).min()
    }

    fn due(&self) -> impl Iterator<Item = &(Instant, Arc<str>)> {
        let now = Instant::now();
        self.queues.iter().flat_map(move |queue| queue.iter().take_while(move |(time, _)| *time <= now))
    }

    pub fn has_due(&self, count: usize) -> bool {
        self.due().nth(count - 1).is_some()
    }

    pub fn take_due(&mut self, most: usize) -> Vec<Arc<str>> {
        let due = Vec::from_iter(self.due().take(most).cloned());
        for key in &due {
            self.queues.iter_mut().for_each(|queue| _ = queue.remove(key));
            self.entry(&key.1).due = None;
        }
        due.into_iter().map(|(_, uid)| uid).collect()
    }

    /// Takes note of a visit. Only a task that `synchronizes` keeps a trigger that is done with and gave no trouble.
    pub fn conclude(&mut self, uid: &Arc<str>, visit: Visit, synchronizes: bool) {
        let entry = self.entry(uid);
        let is_kept = synchronizes && entry.trigger.is_some();
        let interests = if is_kept { visit.interests } else { HashSet::new() };
        let old = std::mem::replace(&mut entry.interests, interests.clone());
        entry.troubles = visit.troubles;
        entry.troubles.truncate(10);
        if visit.writes > 0 && !visit.is_unfinished {
            entry.writes.take();
        }
        if synchronizes && !entry.writes.has_any() {
            let trigger = entry.trigger.as_ref().map(|(_, place)| place.to_string()).unwrap_or_default();
            entry.troubles.push(format!(
                "something keeps changing the objects of {trigger}, so they are put back only every {REST:?}"
            ));
        }
        if visit.has_matched && synchronizes {
            entry.standing = Operations::BOTH;
        }
        let delay = RETRIES[1].min(RETRIES[0] * 2u32.pow(entry.failures.min(16)));
        if visit.is_unfinished {
            entry.failures += 1;
            entry.done.extend(visit.done);
        } else {
            (entry.owed, entry.failures, entry.done, entry.chain) = Default::default();
        }
        let has_troubles = !entry.troubles.is_empty() && entry.trigger.is_some();
        let is_done_with =
            !(visit.is_unfinished || has_troubles || (is_kept && (visit.has_matched || !interests.is_empty())));

        for place in old.difference(&interests) {
            if self.interested.get_mut(place).is_some_and(|uids| uids.remove(uid) && uids.is_empty()) {
                self.interested.remove(place);
            }
        }
        interests.into_iter().for_each(|place| _ = self.interested.entry(place).or_default().insert(uid.clone()));
        if visit.is_unfinished {
            self.schedule(uid, false, delay);
        } else if is_done_with {
            self.take_object(uid);
            self.entries.remove(uid);
        }
    }
}
