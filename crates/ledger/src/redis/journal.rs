//! The holds that this process has granted, and that the ledger has not yet been seen to release.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

/// The journal keeps about this much. A hold takes a few hundred bytes.
const MAX_BYTES: usize = 32 << 20;
/// One call to Redis names this many holds, or about this much.
const BATCH: usize = 256;
const BATCH_BYTES: usize = 128 << 10;

/// A grant is one hold, with its names as the ledger stores them.
pub(super) struct Grant {
    pub quota: String,
    pub object: String,
    pub uid: String,
    pub base_version: u64,
    pub amounts: BTreeMap<String, u64>,
    pub time: Instant,
}

#[derive(Default)]
pub(super) struct Journal {
    waiting: VecDeque<Arc<Grant>>,
    /// The ledger is being asked about these.
    asked: Vec<Arc<Grant>>,
    bytes: usize,
    /// This is when the latest hold was granted that had to be dropped before it was released.
    dropped: Option<Instant>,
}

impl Grant {
    fn bytes(&self) -> usize {
        const OVERHEAD: usize = 512;
        let counters = self.amounts.keys().map(|counter| counter.len() + 64);
        OVERHEAD + self.quota.len() + self.object.len() + self.uid.len() + counters.sum::<usize>()
    }
}

/// Tells how many of the first grants fit in one call.
pub(super) fn batch_length<'a>(grants: impl IntoIterator<Item = &'a Arc<Grant>>) -> usize {
    let mut bytes = 0;
    let fits = |grant: &&Arc<Grant>| {
        bytes += grant.bytes();
        bytes - grant.bytes() < BATCH_BYTES
    };
    grants.into_iter().take(BATCH).take_while(fits).count()
}

impl Journal {
    pub fn add(&mut self, grant: Grant) {
        self.bytes += grant.bytes();
        self.waiting.push_back(Arc::new(grant));
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.waiting.pop_front()
        {
            self.bytes -= oldest.bytes();
            self.dropped = self.dropped.max(Some(oldest.time));
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len() + self.asked.len()
    }

    pub fn all(&self) -> Vec<Arc<Grant>> {
        self.asked.iter().chain(&self.waiting).cloned().collect()
    }

    /// Tells whether it has every unreleased hold whose write can still be stored.
    pub fn is_complete(&self, horizon: Duration) -> bool {
        self.dropped.is_none_or(|time| !horizon.is_zero() && time.elapsed() > horizon)
    }

    /// Gives the next holds to ask about. They stay in the journal, and are given again until they are `answered`.
    pub fn ask(&mut self) -> Vec<Arc<Grant>> {
        if self.asked.is_empty() {
            self.asked = self.waiting.drain(..batch_length(&self.waiting)).collect();
        }
        self.asked.clone()
    }

    /// A horizon of zero is one that the ledger does not know.
    pub fn answered(&mut self, are_held: &[bool], horizon: Duration) {
        for (i, grant) in std::mem::take(&mut self.asked).into_iter().enumerate() {
            let is_held = are_held.get(i) != Some(&false);
            if is_held && (horizon.is_zero() || grant.time.elapsed() <= horizon) {
                self.waiting.push_back(grant);
            } else {
                self.bytes -= grant.bytes();
                self.dropped = self.dropped.max(is_held.then_some(grant.time));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HORIZON: Duration = Duration::from_secs(60);

    fn grant(object: String) -> Grant {
        Grant {
            quota: "q".into(),
            object,
            uid: String::new(),
            base_version: 0,
            amounts: [].into(),
            time: Instant::now(),
        }
    }

    #[test]
    fn a_released_hold_goes_and_an_unanswered_one_stays() {
        let mut journal = Journal::default();
        ["a", "b"].into_iter().for_each(|object| journal.add(grant(object.into())));
        assert_eq!((journal.ask().len(), journal.ask().len(), journal.all().len()), (2, 2, 2));
        journal.answered(&[false, true], HORIZON);
        assert_eq!(Vec::from_iter(journal.all().iter().map(|it| it.object.clone())), ["b"]);
        assert!(journal.is_complete(HORIZON));
    }

    #[test]
    fn a_journal_that_overflows_knows_that_it_is_incomplete() {
        let mut journal = Journal::default();
        (0..40).for_each(|_| journal.add(grant("x".repeat(1 << 20))));
        assert_eq!(journal.len(), 31);
        assert!(!journal.is_complete(HORIZON) && !journal.is_complete(Duration::ZERO));
    }
}
