//! Sending the writes of all tasks: at a bounded rate, only under a Lease that is sure to be held, and never in a circle.
//!
//! Each write is remembered with the tasks whose writes have led to it. A watch then tells of that very version, so a
//! task knows when it is acting on its own doing.

use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use lru::LruCache;
use metrics::{counter, describe_counter};
use parking_lot::Mutex;
use serde_json::Value as Json;
use tollgate_resources::{Place, Refusal, Verb, Write, Writer};

use super::Shared;
use crate::allowance::Allowance;
use crate::lease::Lease;

/// All tasks together may write this often in a second, and of that delete this often.
const WRITES_PER_SECOND: f64 = 200.0;
const DELETIONS_PER_SECOND: f64 = 25.0;

/// A task is stopped when its own writes have led it to write again this many times in a row.
const MAX_REPEATS: usize = 4;

/// A mutation that undoes another's for the same trigger within this time is a fight.
const FIGHT_TIME: Duration = Duration::from_secs(10);

const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(8192).expect("it is not zero");
const LOCKS: usize = 256;

/// These are the ids of the tasks whose writes have led to each other, from the first.
pub(super) type Chain = Arc<[Arc<str>]>;

#[derive(Clone)]
struct Origin {
    chain: Chain,
    /// These are hashes of the uid of the trigger, and of the paths that a mutation has changed.
    trigger: u64,
    paths: Box<[u64]>,
    time: Instant,
}

/// Every write passes the gate.
pub(super) struct Gate {
    lease: Arc<Lease>,
    /// The second is for deletions alone.
    allowances: [tokio::sync::Mutex<Allowance>; 2],
    /// One of these is held from sending a write until it is remembered.
    locks: Vec<tokio::sync::Mutex<()>>,
    /// These are by a hash of the place, and the resource version.
    origins: Mutex<LruCache<(u64, u64), Origin>>,
    hasher: std::hash::RandomState,
}

/// This writes for one visit.
pub(super) struct TaskWriter<'a> {
    shared: &'a Shared,
    task: &'a str,
    trigger: &'a str,
    chain: &'a Chain,
    stop: Mutex<Option<String>>,
}

fn version(object: &Json) -> u64 {
    object["metadata"]["resourceVersion"].as_str().and_then(|it| it.parse().ok()).unwrap_or_default()
}

impl Gate {
    pub fn new(lease: Arc<Lease>) -> Self {
        describe_counter!(
            "tollgate_task_writes_total",
            "Objects that policies have created, changed or deleted, by verb and result."
        );
        Self {
            lease,
            allowances: [WRITES_PER_SECOND, DELETIONS_PER_SECOND].map(|rate| Allowance::new(rate, rate).into()),
            locks: std::iter::repeat_with(Default::default).take(LOCKS).collect(),
            origins: LruCache::new(MAX_REMEMBERED).into(),
            hasher: Default::default(),
        }
    }

    /// Gives the tasks that have led to a version of an object, if it was written here.
    pub async fn cause_of(&self, place: &Place, version: u64) -> Option<Chain> {
        let hash = self.hasher.hash_one(place);
        drop(self.locks[hash as usize % LOCKS].lock().await);
        self.origins.lock().peek(&(hash, version)).map(|origin| origin.chain.clone())
    }

    /// Writers take their turns in the order in which they came.
    async fn pace(&self, verb: Verb) {
        for allowance in self.allowances.iter().take(if verb == Verb::Delete { 2 } else { 1 }).rev() {
            let mut allowance = allowance.lock().await;
            while !allowance.take() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
    }
}

impl<'a> TaskWriter<'a> {
    /// `trigger` is a uid, and `chain` has led to the visit.
    pub fn new(shared: &'a Shared, task: &'a str, trigger: &'a str, chain: &'a Chain) -> Self {
        Self { shared, task, trigger, chain, stop: Mutex::default() }
    }

    /// Says why the task must stop, if it must.
    pub fn into_stop(self) -> Option<String> {
        self.stop.into_inner()
    }

    fn check_circle(&self, place: &Place) -> Result<(), Refusal> {
        if self.chain.iter().filter(|id| ***id == *self.task).count() < MAX_REPEATS {
            return Ok(());
        }
        let others =
            std::collections::BTreeSet::from_iter(self.chain.iter().map(|id| &**id).filter(|id| *id != self.task));
        others.iter().for_each(|other| self.shared.board.dispute([self.task, other], &place.to_string()));
        let cause = match Vec::from_iter(others).join(" and ") {
            others if others.is_empty() => "it keeps triggering itself".into(),
            others => format!("it and {others} keep triggering each other"),
        };
        let message =
            format!("{} is stopped until it is changed, since {cause}; it was about to write {place}", self.task);
        Err(Refusal::Declined(self.stop.lock().insert(message).clone()))
    }

    /// Of two mutations that fight, the first stands. A generated object is put back whatever a mutation has made of it.
    fn check_fight(&self, write: &Write<'_>, own: &Origin) -> Result<(), Refusal> {
        let gate = &self.shared.gate;
        let key = write.before.map(|before| (gate.hasher.hash_one(write.place), version(before)));
        let last = key.and_then(|key| gate.origins.lock().peek(&key).cloned());
        let Some(last) = last.filter(|it| !it.paths.is_empty() && it.time.elapsed() < FIGHT_TIME) else {
            return Ok(());
        };
        let Some(other) = last.chain.last().filter(|id| ***id != *self.task) else { return Ok(()) };
        let undoes = last.trigger == own.trigger && own.paths.iter().any(|path| last.paths.contains(path));
        if undoes || own.paths.is_empty() {
            self.shared.board.dispute([self.task, other], &write.place.to_string());
        }
        if undoes { Err(Refusal::Declined(format!("{other} has just changed the same field"))) } else { Ok(()) }
    }
}

#[async_trait]
impl Writer for TaskWriter<'_> {
    async fn write(&self, write: Write<'_>) -> Result<Json, Refusal> {
        let (gate, place) = (&self.shared.gate, write.place);
        let origin = Origin {
            chain: self.chain.iter().cloned().chain([self.task.into()]).collect(),
            trigger: gate.hasher.hash_one(self.trigger),
            paths: write.paths.iter().take(32).map(|path| gate.hasher.hash_one(path)).collect(),
            time: Instant::now(),
        };
        self.check_circle(place)?;
        self.check_fight(&write, &origin)?;
        gate.pace(write.verb).await;
        let hash = gate.hasher.hash_one(place);
        let _held = gate.locks[hash as usize % LOCKS].lock().await;
        gate.lease.until_fresh().await;
        let result = write.send(&self.shared.site.api, false).await;
        let verb = write.verb.as_str();
        counter!("tollgate_task_writes_total", "verb" => verb, "result" => if result.is_ok() { "success" } else { "failure" }).increment(1);
        let stored = result?;
        tracing::info!(policy = self.task, verb, object = %place, "wrote an object");
        // A write that changes nothing keeps the version, which is somebody else's doing.
        if write.before.is_none_or(|before| version(before) != version(&stored)) {
            gate.origins.lock().put((hash, version(&stored)), origin);
        }
        Ok(stored)
    }
}
