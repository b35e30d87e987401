//! The ledger of one process.

mod book;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::Instant;

use self::book::Book;
use crate::{
    BATCH, Charge, Error, Found, Ledger, MAX_NOTICES, Muster, Observation, Opening, Overdue, Receipt, Standing, Time,
    async_trait, digest, micros,
};

/// Bounds on what requests can add.
const MAX_BUCKETS: usize = 500_000;
const MAX_ENTRIES: usize = 500_000;
const MAX_QUOTAS: usize = 10_000;

/// This is a ledger in the memory of one process.
pub struct Memory {
    start: Instant,
    unattended: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    leader: Option<String>,
    closes_at: Option<Time>,
    epoch: Option<(String, Time)>,
    books: HashMap<String, Book>,
    /// When each bucket that is not full will be, by key and by time.
    buckets: HashMap<String, Time>,
    refills: BTreeSet<(Time, String)>,
    notices: HashMap<String, u32>,
}

impl Default for Memory {
    fn default() -> Self {
        Self { start: Instant::now(), unattended: false, state: Mutex::default() }
    }
}

impl Memory {
    /// A ledger without a leader. Every quota is open and starts at zero, and nothing is ever released.
    pub fn unattended() -> Self {
        Self { unattended: true, ..Self::default() }
    }

    /// Forgets all quotas, as a flush of Redis does.
    pub fn clear(&self) {
        let state = &mut *self.state.lock();
        (state.leader, state.epoch, state.books) = Default::default();
    }

    /// Unless this is called again by then, every quota counts as closed after `time`. Nothing is forgotten.
    pub fn close_after(&self, time: Duration) {
        self.state.lock().closes_at = Some(self.now().saturating_add(micros(time)));
    }

    fn now(&self) -> Time {
        micros(self.start.elapsed())
    }

    fn led_by(&self, leader: &str) -> Result<MutexGuard<'_, State>, Error> {
        Some(self.state.lock()).filter(|state| state.leader.as_deref() == Some(leader)).ok_or(Error::Deposed)
    }

    fn book(&self, leader: &str, quota: &str) -> Result<MappedMutexGuard<'_, Book>, Error> {
        MutexGuard::try_map(self.led_by(leader)?, |state| state.books.get_mut(quota)).or(Err(Error::Deposed))
    }
}

impl State {
    /// Drops more full buckets than one request can add.
    fn sweep(&mut self, now: Time, most: usize) {
        for _ in 0..most {
            let Some((_, key)) = self.refills.extract_if(..(now, String::new()), |_| true).next() else { return };
            self.buckets.remove(&key);
        }
    }
}

#[async_trait]
impl Ledger for Memory {
    async fn charge(&self, charge: &Charge) -> Result<Receipt, Error> {
        let keys: Vec<_> = charge.buckets.iter().map(|bucket| digest(&bucket.key)).collect();
        let state = &mut *self.state.lock();
        let (now, mut receipt, mut refills) = (self.now(), Receipt::default(), Vec::new());
        state.sweep(now, keys.len() + 8);
        for (bucket, key) in charge.buckets.iter().zip(keys) {
            let (interval, window) = bucket.micros();
            let full_at = match state.buckets.get(&key) {
                None if state.buckets.len() >= MAX_BUCKETS => return Err(Error::Full),
                full_at => full_at.map_or(now, |full_at| now.max(*full_at).min(now + window)) + interval,
            };
            receipt.waits.push(Duration::from_micros(full_at.saturating_sub(now + window)));
            refills.push((full_at, key));
        }

        for claim in &charge.claims {
            if self.unattended && state.books.len() < MAX_QUOTAS {
                state.books.entry(claim.quota.clone()).or_default().opening = Some(Opening::under(&claim.definition));
            }
            let book =
                state.books.get(&claim.quota).filter(|book| book.opening.as_ref().is_some_and(|it| it.takes(claim)));
            let book = book.filter(|_| state.closes_at.is_none_or(|time| now < time));
            if book.is_some_and(|book| book.len() >= MAX_ENTRIES) {
                return Err(Error::Full);
            }
            let standing = match book.map(|book| book.excesses(claim)) {
                None => Standing::Closed,
                Some(excesses) if excesses.is_empty() => Standing::Fits,
                Some(excesses) => Standing::Exceeds(excesses),
            };
            receipt.standings.push(standing);
        }
        if charge.dry_run || receipt.waits.iter().any(|wait| !wait.is_zero()) {
            return Ok(receipt);
        }
        for (full_at, key) in refills {
            if let Some(earlier) = state.buckets.insert(key.clone(), full_at) {
                state.refills.remove(&(earlier, key.clone()));
            }
            state.refills.insert((full_at, key));
        }
        let held = if receipt.holds(charge) { &receipt.standings[..] } else { &[] };
        for (claim, _) in charge.claims.iter().zip(held).filter(|(_, standing)| **standing == Standing::Fits) {
            state.books.entry(claim.quota.clone()).and_modify(|book| book.hold(claim, now));
        }
        Ok(receipt)
    }

    async fn lead(&self, leader: &str) -> Result<Found, Error> {
        let state = &mut *self.state.lock();
        state.leader = Some(leader.to_owned());
        Ok(state.epoch.clone().map_or(Found::Empty, |(epoch, opens_at)| Found::Intact {
            epoch,
            wait: Duration::from_micros(opens_at.saturating_sub(self.now())),
            quotas: state.books.iter().map(|(quota, book)| (quota.clone(), book.opening.clone())).collect(),
        }))
    }

    async fn renew(&self, leader: &str, next: &str) -> Result<(), Error> {
        self.led_by(leader).or_else(|_| self.led_by(next)).map(|mut state| state.leader = Some(next.to_owned()))
    }

    async fn reset(&self, leader: &str, epoch: &str, wait: Duration) -> Result<(), Error> {
        let state = &mut *self.led_by(leader)?;
        (state.epoch, state.books) =
            (Some((epoch.to_owned(), self.now().saturating_add(micros(wait)))), HashMap::new());
        Ok(())
    }

    /// The only gateway is this process, whose holds went with its counters.
    async fn muster(&self, leader: &str, is_late: bool) -> Result<Muster, Error> {
        let quotas = self.led_by(leader)?.books.keys().cloned().collect();
        Ok(if is_late { Muster::Over { quotas } } else { Muster::Waiting { missing: 0 } })
    }

    async fn define(&self, leader: &str, quota: &str, opening: Option<&Opening>) -> Result<(), Error> {
        self.led_by(leader)?.books.entry(quota.to_owned()).or_default().opening = opening.cloned();
        Ok(())
    }

    async fn remove(&self, leader: &str, quota: &str) -> Result<(), Error> {
        self.led_by(leader)?.books.remove(quota);
        Ok(())
    }

    async fn confirm(&self, leader: &str, quota: &str, observations: &[Observation]) -> Result<(), Error> {
        self.book(leader, quota).map(|mut book| observations.iter().for_each(|observation| book.confirm(observation)))
    }

    async fn scan(&self, leader: &str, quota: &str, cursor: &str) -> Result<(Vec<String>, String), Error> {
        let objects = self.book(leader, quota)?.objects_after(cursor);
        let cursor = objects.get(BATCH - 1).cloned().unwrap_or_default();
        Ok((objects, cursor))
    }

    async fn survey(&self, leader: &str, quotas: &[(&str, usize)], age: Duration) -> Result<Overdue, Error> {
        let state = self.led_by(leader)?;
        let mut overdue = Overdue { cutoff: self.now().saturating_sub(micros(age)), ..Overdue::default() };
        for (position, (quota, skip)) in quotas.iter().enumerate() {
            let book = state.books.get(*quota).ok_or(Error::Deposed)?;
            let mut old = book.held_before(overdue.cutoff).skip(*skip);
            let room = BATCH - overdue.objects.len();
            overdue.objects.extend(old.by_ref().take(room).map(|object| (position, object.clone())));
            overdue.more |= old.next().is_some();
            overdue.held.push(book.held() as u64);
        }
        Ok(overdue)
    }

    async fn post(&self, notices: &[(String, u32)]) -> Result<(), Error> {
        let waiting = &mut self.state.lock().notices;
        for (notice, count) in notices {
            if waiting.len() < MAX_NOTICES || waiting.contains_key(notice) {
                let sum = waiting.entry(notice.clone()).or_default();
                *sum = sum.saturating_add(*count);
            }
        }
        Ok(())
    }

    async fn collect(&self) -> Result<Vec<(String, u32)>, Error> {
        Ok(self.state.lock().notices.drain().collect())
    }
}
