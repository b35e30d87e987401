//! One quota's entries and totals. `redis/entry.lua` is its twin.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use crate::{
    BATCH, Claim, Counters, Excess, MAX_AMOUNT, MAX_HOLDS, Observation, Opening, Time, stored_name, stored_uid,
};

type Amounts = BTreeMap<String, u64>;

#[derive(Default)]
pub(super) struct Book {
    pub opening: Option<Opening>,
    entries: BTreeMap<String, Entry>,
    used: HashMap<String, u128>,
    /// The objects that have holds, by the time of their oldest.
    held: BTreeSet<(Time, String)>,
}

#[derive(Default)]
struct Entry {
    confirmed: Box<[(String, u64)]>,
    /// Oldest first.
    holds: Vec<Hold>,
}

struct Hold {
    uid: String,
    base_version: u64,
    time: Time,
    amounts: Box<[(String, u64)]>,
}

fn largest<'a>(amounts: impl IntoIterator<Item = &'a (String, u64)>) -> Amounts {
    let mut largest = Amounts::new();
    for (counter, amount) in amounts.into_iter().filter(|(_, amount)| *amount > 0) {
        let known = largest.entry(counter.clone()).or_default();
        *known = (*amount).clamp(*known, MAX_AMOUNT);
    }
    largest
}

impl Hold {
    /// Whether this is the same write again, and takes no less of anything.
    fn repeats(&self, other: &Hold) -> bool {
        (&self.uid, self.base_version) == (&other.uid, other.base_version)
            && largest(self.amounts.iter().chain(&other.amounts)) == largest(&self.amounts)
    }
}

impl Entry {
    /// Gives what the entry adds to the totals of its quota.
    fn share(&self) -> Amounts {
        let charge = largest(self.confirmed.iter().chain(self.holds.iter().flat_map(|hold| &hold.amounts)));
        let mut keys = Amounts::new();
        for (key, amount) in charge.iter().filter_map(|(field, amount)| Some((Counters::of_all_owners(field)?, amount)))
        {
            *keys.entry(key.to_owned()).or_default() += amount;
        }
        keys.into_iter().chain(charge).collect()
    }
}

impl Book {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn excesses(&self, claim: &Claim) -> Vec<Excess> {
        let share = self.entries.get(&*stored_name(&claim.object)).map(Entry::share).unwrap_or_default();
        let counters = Counters::new(&claim.partition, claim.is_exclusive);
        let own = |field: &str| share.get(field).copied().unwrap_or(0);
        let total = |field: &str| self.used.get(field).copied().unwrap_or(0);
        let of_others = |field: &str| total(field) - u128::from(own(field));
        let excesses = claim.amounts.iter().enumerate().filter_map(|(position, wanted)| {
            let (field, limit) = (counters.field(&wanted.name), wanted.limit?.min(MAX_AMOUNT));
            let requested = wanted.amount.min(MAX_AMOUNT).saturating_sub(own(&field));
            match Counters::of_all_owners(&field) {
                Some(key) => Some(of_others(key) - of_others(&field)).filter(|used| *used > 0),
                None => Some(total(&field)).filter(|used| used + u128::from(requested) > limit.into()),
            }
            .map(|used| Excess { position, requested, used })
        });
        excesses.collect()
    }

    pub fn hold(&mut self, claim: &Claim, time: Time) {
        let counters = Counters::new(&claim.partition, claim.is_exclusive);
        let amounts =
            claim.amounts.iter().map(|wanted| (counters.field(&wanted.name), wanted.amount.min(MAX_AMOUNT))).collect();
        let hold = Hold { uid: stored_uid(&claim.uid).into(), base_version: claim.base_version, time, amounts };
        self.change(&stored_name(&claim.object), |Entry { holds, .. }| {
            holds.retain(|other| !hold.repeats(other));
            if let [.., before, newest] = &holds[..]
                && holds.len() >= MAX_HOLDS
            {
                let amounts = largest(before.amounts.iter().chain(&newest.amounts)).into_iter().collect();
                let merged = Hold { uid: String::new(), base_version: MAX_AMOUNT, time: newest.time, amounts };
                holds.splice(holds.len() - 2.., [merged]);
            }
            holds.reserve_exact(1);
            holds.push(hold);
        });
    }

    pub fn confirm(
        &mut self,
        Observation { object, partition, is_exclusive, amounts, settles, expires }: &Observation,
    ) {
        let counters = Counters::new(partition, *is_exclusive);
        self.change(object, |entry| {
            entry.confirmed =
                amounts.iter().map(|(name, amount)| (counters.field(name), MAX_AMOUNT.min(*amount))).collect();
            entry.holds.retain(|hold| {
                hold.time >= *expires
                    && !settles.iter().any(|(uid, version)| {
                        hold.uid == stored_uid(uid) && hold.base_version < MAX_AMOUNT.min(*version)
                    })
            });
            entry.holds.shrink_to_fit();
        });
    }

    fn change(&mut self, object: &str, change: impl FnOnce(&mut Entry)) {
        let mut entry = self.entries.remove(object).unwrap_or_default();
        for (counter, amount) in entry.share() {
            if let Some(used) = self.used.get_mut(&counter) {
                *used -= u128::from(amount);
                if *used == 0 {
                    self.used.remove(&counter);
                }
            }
        }
        if let Some(oldest) = entry.holds.first() {
            self.held.remove(&(oldest.time, object.to_owned()));
        }
        change(&mut entry);
        for (counter, amount) in entry.share() {
            *self.used.entry(counter).or_default() += u128::from(amount);
        }
        self.held.extend(entry.holds.first().map(|oldest| (oldest.time, object.to_owned())));
        if !entry.confirmed.is_empty() || !entry.holds.is_empty() {
            self.entries.insert(object.to_owned(), entry);
        }
    }

    pub fn objects_after(&self, cursor: &str) -> Vec<String> {
        self.entries
            .range::<str, _>((Bound::Excluded(cursor), Bound::Unbounded))
            .take(BATCH)
            .map(|(object, _)| object.clone())
            .collect()
    }

    /// How many objects have holds.
    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn held_before(&self, cutoff: Time) -> impl Iterator<Item = &String> {
        self.held.iter().take_while(move |(time, _)| *time < cutoff).map(|(_, object)| object)
    }
}
