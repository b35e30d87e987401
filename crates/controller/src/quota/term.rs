//! One unbroken stretch of leading the ledger.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use metrics::{Counter, counter, describe_counter};
use tokio::time::{Instant, sleep, timeout_at};
use tollgate_engine::Engine;
use tollgate_ledger::BATCH;

use super::census::{Census, Name};
use super::departures::Departures;
use super::epoch::Takeover;
use super::leader::Leader;
use super::overdue::{self, Proof, Rounds};
use super::report::{Reporter, State};
use super::tally::{Progress, Tally, carry_over};
use super::watches::{Taken, Watches};
use super::{Ended, Reconciler, TICK};

/// How long events gather before the ledger is told. It makes one call of many under load.
const GATHER: Duration = Duration::from_millis(10);
/// The watches of an earlier term have caught up with the first lists of this one by then.
const OVERLAP: Duration = Duration::from_secs(10);

pub(super) struct Term<'a> {
    reconciler: &'a Reconciler,
    leader: Leader<'a>,
    takeover: Takeover,
    /// Quotas that are gone, each with the time to drop it. One that comes back before then still has its holds.
    departed: BTreeMap<String, Instant>,
    ticks: usize,
    reporter: &'a mut Reporter,
    engine: Option<Arc<Engine>>,
    census: Census,
    watches: Watches,
    investigation: Option<BoxFuture<'static, Vec<Proof>>>,
    rounds: Rounds,
    next_tick: Instant,
    began: Instant,
    expired: Counter,
}

enum Woken {
    Events(Taken),
    Proofs(Vec<Proof>),
    Departed(Vec<Name>),
}

impl<'a> Term<'a> {
    pub fn new(
        reconciler: &'a Reconciler,
        leader: Leader<'a>,
        takeover: Takeover,
        reporter: &'a mut Reporter,
        departures: Departures,
    ) -> Self {
        describe_counter!(
            "tollgate_quota_expired_holds_total",
            "Holds that were released since their write was never seen."
        );
        let mut census = Census::default();
        census.departures = departures;
        Self {
            reconciler,
            leader,
            takeover,
            departed: BTreeMap::new(),
            ticks: 0,
            reporter,
            engine: None,
            census,
            watches: Watches::default(),
            investigation: None,
            rounds: Rounds::default(),
            next_tick: Instant::now() + TICK,
            began: Instant::now(),
            expired: counter!("tollgate_quota_expired_holds_total"),
        }
    }

    pub fn into_departures(self) -> Departures {
        let mut departures = self.census.departures;
        if departures.watches.is_empty() {
            departures.watches = self.watches.into_streams();
        }
        departures
    }

    pub async fn run(&mut self) -> Result<Infallible, Ended> {
        let (mut engines, mut has_backlog) = (self.reconciler.engines.clone(), false);
        loop {
            let engine = engines.borrow_and_update().clone();
            if let Some(engine) = engine.filter(|new| !self.engine.as_ref().is_some_and(|old| Arc::ptr_eq(old, new))) {
                self.adopt(engine).await?;
            }
            self.census.release_stopped_pods();
            let is_busy = self.tell_ledger().await? | std::mem::take(&mut has_backlog);
            if Instant::now() >= self.next_tick {
                self.tick().await?;
            }
            if !is_busy {
                sleep(GATHER).await;
            }
            let until = self.next_tick;
            let woken = poll_fn(|context| {
                if let Some(Poll::Ready(proofs)) = self.investigation.as_mut().map(|reads| reads.as_mut().poll(context))
                {
                    return Poll::Ready(Some(Woken::Proofs(proofs)));
                }
                if let Poll::Ready(names) = self.census.departures.poll(context) {
                    return Poll::Ready(Some(Woken::Departed(names)));
                }
                match self.watches.poll(context, &mut self.census) {
                    Poll::Ready(taken) => Poll::Ready(Some(Woken::Events(taken))),
                    Poll::Pending if is_busy => Poll::Ready(None),
                    Poll::Pending => Poll::Pending,
                }
            });
            let woken = tokio::select! {
                biased;
                woken = timeout_at(until, woken) => woken.ok().flatten(),
                Ok(()) = engines.changed() => None,
            };
            match woken {
                Some(Woken::Events(_)) if self.watches.is_rewound() => self.forget_the_cluster(),
                Some(Woken::Events(Taken { namespaces, listed, more })) => {
                    has_backlog = more;
                    if namespaces || listed {
                        self.align()
                    }
                    if listed {
                        self.census.tallies.activate_uncounted();
                    }
                }
                Some(Woken::Departed(names)) => {
                    has_backlog = true;
                    names.iter().for_each(|name| self.census.release_departed(name));
                }
                Some(Woken::Proofs(proofs)) => self.release(proofs),
                None => {}
            }
            tokio::task::yield_now().await;
        }
    }

    /// A restore of etcd brings back objects that the ledger does not count. Adopting the quotas afresh closes each until it
    /// has been counted again. Its holds stay, so there is no need to wait for the horizon.
    fn forget_the_cluster(&mut self) {
        (self.census, self.watches, self.investigation, self.rounds) = Default::default();
        // This makes the reporter forget the figures of the old tallies.
        self.report();
        self.engine = None;
    }

    fn align(&mut self) {
        self.watches.align(&self.reconciler.cluster, &mut self.census);
    }

    /// A quota that chooses or partitions objects in a new way is closed, and counted again. Otherwise the limits that it had
    /// stay open.
    async fn adopt(&mut self, engine: Arc<Engine>) -> Result<(), Ended> {
        let quotas: BTreeMap<_, _> =
            engine.quotas().map(|compiled| (compiled.ledger_name().into_owned(), compiled.counting())).collect();
        self.census.tallies.retain(|name| quotas.get(name).is_some_and(Option::is_some));
        self.departed.retain(|name, _| !quotas.contains_key(name));
        for (name, _) in self.takeover.quotas.extract_if(.., |name, _| !quotas.contains_key(name)).collect::<Vec<_>>() {
            self.leader.define(&name, None).await?;
            self.departed.insert(name, Instant::now() + self.reconciler.horizon);
        }
        for (name, counting) in quotas {
            // Workers may still have a good version of a broken quota, so it is left as it is in the ledger.
            let Some(counting) = counting else { continue };
            if let Some(tally) =
                self.census.tallies.get_mut(&name).filter(|it| it.counting.definition() == counting.definition())
            {
                tally.changes += u64::from(tally.counting.quota != counting.quota);
                tally.counting = counting;
                continue;
            }
            // From here on the tally knows how the quota is open.
            let (found, old) =
                (self.takeover.quotas.insert(name.clone(), None).flatten(), self.census.tallies.remove(&name));
            let before = old.as_ref().map_or(found.as_ref(), |old| old.opening.as_ref());
            let opening = carry_over(before, &counting);
            if opening.is_none() || opening.as_ref() != before {
                self.leader.define(&name, opening.as_ref()).await?;
            }
            let tally = match old.filter(|_| opening.is_some() && !counting.basis().is_empty()) {
                Some(mut tally) => {
                    tally.change_limits(counting, opening);
                    tally
                }
                None => Tally::new(counting, opening),
            };
            self.census.add(name, tally);
        }
        self.align();
        self.engine = Some(engine);
        self.note_if_settled();
        Ok(())
    }

    /// Takes each quota that has work a bounded step further, and tells whether there is more to do.
    async fn tell_ledger(&mut self) -> Result<bool, Ended> {
        let (mut is_busy, mut has_opened) = (false, false);
        for name in self.census.tallies.take_active() {
            let Some(tally) = self.census.tallies.get_mut(&name) else { continue };
            // Twice what one round of events can add, so that the backlog shrinks.
            let mut told = 0;
            while told < 2 * BATCH && tally.has_untold() {
                let observations = tally.take_untold();
                self.leader.confirm(&name, &observations).await?;
                told += observations.len();
            }
            let (was_idle, mut entries) = (tally.progress == Progress::Idle, Vec::new());
            tally.progress = match std::mem::replace(&mut tally.progress, Progress::Idle) {
                Progress::Idle => match self.watches.uncounted(tally) {
                    pass if pass.is_empty() => Progress::Idle,
                    pass => Progress::Scanning(pass, String::new()),
                },
                Progress::Scanning(pass, mut cursor) => {
                    (entries, cursor) = self.leader.scan(&name, &cursor).await?;
                    if cursor.is_empty() { Progress::Telling(pass) } else { Progress::Scanning(pass, cursor) }
                }
                Progress::Telling(pass) if tally.has_untold() => Progress::Telling(pass),
                Progress::Telling(pass) => {
                    if let Some(epoch) = self.takeover.unpublished.take() {
                        self.reconciler.cluster.publish_epoch(&epoch).await.map_err(Ended::Lease)?;
                    }
                    self.leader.define(&name, Some(&tally.end_pass(pass))).await?;
                    has_opened = true;
                    Progress::Idle
                }
            };
            if !was_idle || tally.progress != Progress::Idle || tally.has_untold() {
                is_busy = true;
                self.census.check(&name, &entries);
                self.census.tallies.activate(name);
            }
        }
        if has_opened {
            self.report();
            self.note_if_settled();
        }
        Ok(is_busy)
    }

    async fn tick(&mut self) -> Result<(), Ended> {
        self.next_tick = Instant::now() + TICK;
        self.align();
        if self.began.elapsed() > OVERLAP {
            self.census.departures.watches.clear();
        }
        for (name, _) in self.departed.extract_if(.., |_, time| *time <= Instant::now()).collect::<Vec<_>>() {
            self.leader.remove(&name).await?;
        }
        let mut quotas: Vec<_> =
            self.census.tallies.keys().map(String::as_str).filter(|name| self.is_current(name)).collect();
        // Each gets to be first, so that holds which cannot be released starve no other quota's.
        self.ticks += 1;
        let first = self.ticks.checked_rem(quotas.len()).unwrap_or(0);
        quotas.rotate_left(first);
        let begins_round = self.investigation.is_none();
        let (suspects, held) =
            self.rounds.survey(&mut self.leader, &quotas, self.reconciler.horizon, begins_round).await?;
        for (name, holds) in quotas.iter().zip(held) {
            if let Some((meters, tally)) = self.reporter.meters(name).zip(self.census.tallies.get(*name)) {
                meters.surveyed(holds, tally.is_counted() && !tally.has_untold() && tally.read_failure.is_none());
            }
        }
        if !suspects.is_empty() {
            let cluster = self.reconciler.cluster.clone();
            self.investigation = Some(overdue::investigate(cluster, &self.census, &self.watches, suspects));
        } else if begins_round {
            self.release(Vec::new());
        }
        self.report();
        Ok(())
    }

    fn is_current(&self, quota: &str) -> bool {
        self.census.tallies.get(quota).is_some_and(|tally| self.watches.is_current(tally))
    }

    fn release(&mut self, proofs: Vec<Proof>) {
        self.investigation = None;
        let mut unreleased = Vec::new();
        for proof in proofs {
            if self.is_current(proof.quota()) && proof.apply(&mut self.census) {
                self.expired.increment(1);
            } else {
                unreleased.push(proof.quota().to_owned());
            }
        }
        if self.rounds.end(unreleased) {
            self.next_tick = Instant::now();
        }
        for (_, tally) in self.census.tallies.iter_mut().filter(|(name, _)| !self.rounds.has_stuck_holds(name)) {
            tally.read_failure = None;
        }
    }

    fn note_if_settled(&self) {
        if self.census.tallies.values().all(Tally::is_open) {
            self.reconciler.settled.send_replace(true);
        }
    }

    fn report(&mut self) {
        let Some(engine) = &self.engine else { return };
        self.reporter.report(engine, |name| match self.census.tallies.get(name) {
            Some(tally) => State::Tallied(tally, self.watches.sight(tally)),
            None => State::Unchanged,
        });
    }
}
