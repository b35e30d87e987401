//! This process as a *member* of the ledger. Members are what lets quotas reopen in seconds after Redis has lost data.
//!
//! The controller can count stored objects again, but not the writes that were admitted and are still on their way. So each
//! gateway keeps a `journal` of its holds, and puts them back when it sees a new epoch. The leader waits until every gateway
//! has. To know which gateways there were, each member keeps a `roster`, and a new gateway grants nothing until the other
//! members have read its name. `tests/model` checks these rules.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};
use parking_lot::Mutex;
use redis::{FromRedisValue, Script, Value};
use serde::Serialize;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::journal::{Grant, Journal, batch_length};
use super::link::Link;
use super::roster::{LAPSE, Listed, Roll, Roster};
use super::{encode, unexpected};
use crate::{Error, Time};

/// Holds must go back even into a server that is full, since they have been granted.
static MEMBER: LazyLock<Script> = LazyLock::new(|| {
    let parts = [include_str!("entry.lua"), include_str!("books.lua"), include_str!("member.lua")];
    Script::new(&["#!lua flags=allow-oom\n", &parts.concat()].concat())
});

const INTERVAL: Duration = Duration::from_millis(250);
/// One round asks about this many batches of the journal.
const BATCHES_A_ROUND: usize = 16;
/// Joining takes a few rounds, or the time in which a dead member falls silent.
const JOINING_PATIENCE: Duration = Duration::from_secs(3);
/// A gateway that stops waits this long for its holds to be released, and longer for a Redis that is coming back.
const LEAVING_PATIENCE: Duration = Duration::from_secs(1);
const OUTAGE_PATIENCE: Duration = Duration::from_secs(8);

pub(super) struct Member {
    pub link: Link,
    pub root: String,
    is_gateway: bool,
    seat: Mutex<Seat>,
    hurry: Notify,
    rounds: watch::Sender<Round>,
    journal_length: Gauge,
    restored_holds: Counter,
}

/// A seat is what charges share with the regular rounds.
#[derive(Default)]
struct Seat {
    epoch: Arc<str>,
    grants_until: Option<Instant>,
    is_leaving: bool,
    journal: Journal,
}

/// This is how the latest round went.
#[derive(Clone, Copy, Default)]
struct Round {
    number: u64,
    is_answered: bool,
    is_known: bool,
    /// The ledger is not waiting for this member.
    is_dispensable: bool,
    has_left: bool,
}

/// This is what only the rounds need.
#[derive(Default)]
struct Progress {
    roster: Roster,
    /// This epoch has every hold in the journal.
    restored: Arc<str>,
    /// It also has every hold that the journal should have.
    reported: Arc<str>,
    is_settled: bool,
}

impl Member {
    pub fn new(link: Link, root: String, is_gateway: bool) -> Self {
        describe_gauge!("tollgate_ledger_journal_holds", "Holds that this gateway would put back if Redis lost them.");
        describe_counter!("tollgate_ledger_restored_holds_total", "Holds that this gateway has put back into Redis.");
        let (seat, hurry, rounds) = Default::default();
        let (journal_length, restored_holds) =
            (gauge!("tollgate_ledger_journal_holds"), counter!("tollgate_ledger_restored_holds_total"));
        Self { link, root, is_gateway, seat, hurry, rounds, journal_length, restored_holds }
    }

    /// Gives the epoch that this member is in, and whether it may grant holds.
    pub fn standing(&self) -> (Arc<str>, bool) {
        let seat = self.seat.lock();
        (seat.epoch.clone(), self.is_gateway && seat.grants_until.is_some_and(|time| Instant::now() < time))
    }

    /// Notes holds that `epoch` has granted. It fails if the journal has gone to another epoch in the meantime, and then the
    /// write must not be admitted on them.
    pub fn record(&self, epoch: &str, grants: impl IntoIterator<Item = Grant>) -> bool {
        let mut seat = self.seat.lock();
        let is_current = *seat.epoch == *epoch && !seat.is_leaving;
        grants.into_iter().filter(|_| is_current).for_each(|grant| seat.journal.add(grant));
        is_current
    }

    /// Waits for a round that began after this call.
    pub async fn catch_up(&self, patience: Duration) {
        let mut rounds = self.rounds.subscribe();
        let wanted = rounds.borrow().number + 2;
        let has_come = |round: &Round| {
            if round.number < wanted {
                self.hurry.notify_one();
            }
            round.number >= wanted
        };
        let _ = timeout(patience, rounds.wait_for(has_come)).await;
    }

    /// Waits until the other members know of this one, unless Redis cannot be reached.
    pub async fn join(&self) {
        let is_over = |round: &Round| round.number > 0 && (round.is_known || !round.is_answered);
        let _ = timeout(JOINING_PATIENCE, self.rounds.subscribe().wait_for(is_over)).await;
    }

    /// Takes this member off the list once nothing is left that it would have to put back.
    pub async fn leave(&self) {
        self.seat.lock().is_leaving = true;
        self.hurry.notify_one();
        let mut rounds = self.rounds.subscribe();
        let _ = timeout(LEAVING_PATIENCE, rounds.wait_for(|round| round.has_left)).await;
        if self.is_gateway && !self.seat.lock().epoch.is_empty() {
            let _ = timeout(OUTAGE_PATIENCE, rounds.wait_for(|round| round.has_left || round.is_dispensable)).await;
        }
    }

    pub async fn run(self: Arc<Self>) {
        let (mut progress, mut has_left) = (Progress::default(), false);
        while !has_left {
            let is_answered = self.round(&mut progress).await.is_ok();
            let (length, is_leaving, has_no_epoch) = {
                let seat = self.seat.lock();
                (seat.journal.len(), seat.is_leaving, seat.epoch.is_empty())
            };
            let is_dispensable = is_answered && (progress.is_settled || has_no_epoch || !self.is_gateway);
            has_left = is_leaving && is_dispensable && length == 0 && self.call::<Value>(["leave"]).await.is_ok();
            self.journal_length.set(length as f64);
            let (number, is_known) = (self.rounds.borrow().number + 1, progress.roster.is_known);
            self.rounds.send_replace(Round { number, is_answered, is_known, is_dispensable, has_left });
            let pause = if is_answered && !is_known { INTERVAL / 5 } else { INTERVAL };
            tokio::select! { () = sleep(pause) => {}, () = self.hurry.notified() => {} }
        }
    }

    async fn round(&self, progress: &mut Progress) -> Result<(), Error> {
        let roll = self.attend(progress).await?;
        if roll.epoch.is_empty() {
            return Ok(());
        }
        if *progress.restored != *roll.epoch {
            let epoch = Arc::<str>::from(&*roll.epoch);
            let grants = {
                let mut seat = self.seat.lock();
                seat.epoch = epoch.clone();
                seat.journal.all()
            };
            self.restore(&grants).await?;
            progress.restored = epoch;
        }
        if progress.reported != progress.restored && self.seat.lock().journal.is_complete(roll.horizon) {
            progress.reported = progress.restored.clone();
            return self.attend(progress).await.map(drop);
        }
        self.forget_released(roll.horizon).await
    }

    async fn attend(&self, progress: &mut Progress) -> Result<Roll, Error> {
        type Reply = (String, bool, Time, u64, bool, bool, Vec<(String, Time, Time, bool, bool)>);
        let (sent, Roster { gateways, vouches, has_read, is_known, doubts, .. }) = (Instant::now(), &progress.roster);
        let arguments = ("attend", has_read, self.is_gateway, is_known, &*progress.reported, gateways, vouches, doubts);
        let (epoch, is_settled, time, horizon, is_anonymous, was_listed, members): Reply = self.call(arguments).await?;
        let listed =
            |(id, last_call, has_read, is_gateway, is_known)| Listed { id, last_call, has_read, is_gateway, is_known };
        let (horizon, members) = (Duration::from_micros(horizon), members.into_iter().map(listed).collect());
        let roll = Roll { epoch, is_settled, time, horizon, is_anonymous, was_listed, members };
        progress.roster.read(self.link.id(), &roll);
        progress.is_settled = is_settled;
        self.seat.lock().grants_until = progress.roster.is_known.then_some(sent + LAPSE);
        Ok(roll)
    }

    async fn restore(&self, mut grants: &[Arc<Grant>]) -> Result<(), Error> {
        while !grants.is_empty() {
            let batch;
            (batch, grants) = grants.split_at(batch_length(grants));
            let holds = batch.iter().map(|it| (&it.quota, &it.object, &it.uid, it.base_version, &it.amounts));
            self.call::<Value>(("restore", Vec::from_iter(holds))).await?;
            self.restored_holds.increment(batch.len() as u64);
        }
        Ok(())
    }

    /// A hold that the leader has released belongs to a write that any later count will see, or that will never be stored.
    async fn forget_released(&self, horizon: Duration) -> Result<(), Error> {
        let mut left = self.seat.lock().journal.len();
        for _ in 0..BATCHES_A_ROUND {
            let asked = if left > 0 { self.seat.lock().journal.ask() } else { break };
            let objects = Vec::from_iter(asked.iter().map(|grant| (&grant.quota, &grant.object)));
            let are_held: Vec<bool> = self.call(("held", objects)).await?;
            self.seat.lock().journal.answered(&are_held, horizon);
            left = left.saturating_sub(asked.len());
        }
        Ok(())
    }

    async fn call<T: FromRedisValue>(&self, arguments: impl Serialize) -> Result<T, Error> {
        self.run_script(&MEMBER, encode(arguments)).await
    }

    /// Runs a script whose only key is the root, and which replies nil to a caller that is out of date.
    pub async fn run_script<T: FromRedisValue>(&self, script: &Script, arguments: Vec<u8>) -> Result<T, Error> {
        match self.link.run_numbered(script.key(&self.root).arg(arguments), &self.standing().0).await? {
            Value::Nil => Err(Error::Deposed),
            reply => T::from_redis_value(reply).map_err(|_| unexpected()),
        }
    }
}
