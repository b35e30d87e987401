//! Where one quota's objects count, and what the ledger has still to be told.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tollgate_engine::counting::Counting;
use tollgate_engine::usage::Usage;
use tollgate_ledger::{BATCH, MAX_AMOUNT, Observation, SHORTENED_BYTES, Time};
use tollgate_value::Value;

use super::census::{Name, Seen, split};

/// `None` where `partitionBy` fails.
type Partition = Option<Arc<str>>;

pub(super) struct Tally {
    pub counting: Counting,
    pub resources: BTreeSet<String>,
    pub progress: Progress,
    /// The ledger takes charges under this definition.
    pub is_open: bool,
    /// `partitionBy` has yet to see the objects, which are not kept.
    pub wants_objects: bool,
    /// It has to see some again, since their Namespace has changed.
    pub is_stale: bool,
    pub read_failure: Option<String>,
    /// Counts every change of `totals`, and of the selected namespaces.
    pub changes: u64,
    pub totals: HashMap<Partition, Total>,
    /// The selected namespaces, each with its partition unless that depends on the object.
    namespaces: HashMap<String, Partition>,
    /// The objects that use anything.
    placed: HashMap<Name, Placed>,
    untold: BTreeMap<Name, Release>,
}

#[derive(PartialEq)]
pub(super) enum Progress {
    Listing,
    /// Looking, from this cursor, for entries that an earlier leader left.
    Scanning(String),
    Telling,
    Counted,
}

/// A share is one namespace's part of a quota.
pub(super) struct Share {
    pub partitions: BTreeSet<Arc<str>>,
    /// By position in the quota's limits.
    pub used: Vec<u128>,
}

pub(super) struct Total {
    pub objects: usize,
    /// By position in the quota's limits.
    pub used: Vec<u128>,
}

#[derive(PartialEq)]
struct Placed {
    partition: Partition,
    usage: Arc<Usage>,
}

/// The holds to release.
#[derive(Default)]
struct Release {
    settles: Vec<(String, u64)>,
    expires: Time,
}

#[derive(Clone, Copy)]
pub(super) struct Sighting<'a> {
    pub object: Value<'a>,
    pub namespace: Value<'a>,
}

/// A stored amount that cannot be counted exactly uses up the limit.
fn amounts<'a>(counting: &'a Counting, name: &'a str, usage: &'a Usage) -> impl Iterator<Item = (usize, u64)> + 'a {
    let quota = &counting.quota;
    usage
        .under(quota, split(name)[1])
        .map(|(i, amount)| (i, amount.counted(&quota.limits[i].name).unwrap_or(MAX_AMOUNT)))
}

impl Tally {
    pub fn new(counting: Counting, is_open: bool) -> Self {
        Self {
            resources: counting.quota.limits.iter().map(|limit| limit.resource.clone()).collect(),
            wants_objects: counting.reads_object(),
            counting,
            progress: Progress::Listing,
            is_open,
            is_stale: false,
            read_failure: None,
            changes: 0,
            totals: HashMap::new(),
            namespaces: HashMap::new(),
            placed: HashMap::new(),
            untold: BTreeMap::new(),
        }
    }

    /// What the fullest partition uses of the limit at `position`.
    pub fn most_used(&self, position: usize) -> u128 {
        self.totals.iter().filter(|(key, _)| key.is_some()).map(|(_, total)| total.used[position]).max().unwrap_or(0)
    }

    /// Gives the share of each selected namespace.
    pub fn shares(&self) -> HashMap<&str, Share> {
        let empty = |partition: &Partition| Share {
            partitions: partition.iter().cloned().collect(),
            used: vec![0; self.counting.quota.limits.len()],
        };
        let mut shares =
            HashMap::from_iter(self.namespaces.iter().map(|(name, partition)| (&**name, empty(partition))));
        for (name, Placed { partition, usage }) in &self.placed {
            if let Some((share, partition)) = shares.get_mut(split(name)[0]).zip(partition.clone()) {
                amounts(&self.counting, name, usage).for_each(|(i, amount)| share.used[i] += u128::from(amount));
                share.partitions.insert(partition);
            }
        }
        shares
    }

    /// Takes note of a Namespace, or of its end, and tells whether its objects may have moved.
    pub fn select(&mut self, name: &str, namespace: Option<Value<'_>>) -> bool {
        let Some(namespace) = namespace.filter(|namespace| self.counting.selects(*namespace)) else {
            let was_selected = self.namespaces.remove(name).is_some();
            self.changes += u64::from(was_selected);
            return was_selected;
        };
        let reads_object = self.counting.reads_object();
        let partition =
            if reads_object { None } else { self.counting.partition("", Value::Null, namespace).map(Into::into) };
        let before = self.namespaces.insert(name.to_owned(), partition.clone());
        let is_new = before != Some(partition);
        self.changes += u64::from(is_new);
        is_new || (reads_object && self.counting.reads_namespace())
    }

    /// For an object whose Namespace has changed.
    pub fn place_again(&mut self, name: &Name, seen: &Seen) {
        let [namespace, resource, _] = split(name);
        if self.counting.reads_object() && self.namespaces.contains_key(namespace) {
            self.is_stale |= self.resources.contains(resource);
        } else {
            self.place(name, seen, None);
        }
    }

    pub fn place(&mut self, name: &Name, seen: &Seen, sighting: Option<Sighting<'_>>) {
        let [namespace, resource, _] = split(name);
        let Some(of_namespace) = self.namespaces.get(namespace) else {
            // A worker may know of a label that has not arrived here, so its hold stays.
            return self.change(name, None, None);
        };
        if amounts(&self.counting, name, &seen.usage).next().is_none() {
            return self.change(name, None, Some((&seen.uid, seen.version)));
        }
        let partition = match (self.counting.reads_object(), sighting, self.placed.get(name)) {
            (false, ..) => of_namespace.clone(),
            (true, Some(Sighting { object, namespace }), _) => {
                self.counting.partition(resource, object, namespace).map(Into::into)
            }
            (true, None, Some(placed)) => placed.partition.clone(),
            (true, None, None) => return,
        };
        let settles = partition.is_some().then_some((&*seen.uid, seen.version));
        self.change(name, Some(Placed { partition, usage: seen.usage.clone() }), settles);
    }

    pub fn remove(&mut self, name: &Name, uid: &str) {
        self.change(name, None, Some((uid, u64::MAX)));
    }

    fn change(&mut self, name: &Name, new: Option<Placed>, settles: Option<(&str, u64)>) {
        if self.placed.get(name) == new.as_ref() {
            return;
        }
        if let Some(Placed { partition, usage }) = self.placed.remove(name)
            && let Some(total) = self.totals.get_mut(&partition)
        {
            amounts(&self.counting, name, &usage).for_each(|(i, amount)| total.used[i] -= u128::from(amount));
            total.objects -= 1;
            if total.objects == 0 {
                self.totals.remove(&partition);
            }
        }
        if let Some(placed) = new {
            let empty = || Total { objects: 0, used: vec![0; self.counting.quota.limits.len()] };
            let total = self.totals.entry(placed.partition.clone()).or_insert_with(empty);
            amounts(&self.counting, name, &placed.usage).for_each(|(i, amount)| total.used[i] += u128::from(amount));
            total.objects += 1;
            self.placed.insert(name.clone(), placed);
        }
        self.changes += 1;
        let release = self.untold.entry(name.clone()).or_default();
        if let Some((uid, version)) = settles {
            release.settles.retain(|(other, _)| other != uid);
            release.settles.reserve_exact(1);
            release.settles.push((uid.to_owned(), version));
        }
    }

    /// For an entry that the ledger has.
    pub fn check(&mut self, name: &str) {
        if !self.placed.contains_key(name) {
            self.untold.entry(name.into()).or_default();
        }
    }

    /// Releases the holds that were granted before `cutoff`.
    pub fn expire(&mut self, name: &str, cutoff: Time) {
        self.untold.entry(name.into()).or_default().expires = cutoff;
    }

    pub fn has_untold(&self) -> bool {
        !self.untold.is_empty()
    }

    /// The next call to the ledger. Its size is in amounts too, since a quota can have hundreds of limits, and in
    /// kibibytes of names, since earlier releases write names of any length.
    pub fn take_untold(&mut self) -> Vec<Observation> {
        let (mut observations, mut size) = (Vec::new(), 0);
        while observations.len() < BATCH
            && size < 4 * BATCH
            && let Some((name, Release { settles, expires })) = self.untold.pop_first()
        {
            let mut observation = Observation { object: name.to_string(), settles, expires, ..Observation::default() };
            if let Some(Placed { partition: Some(partition), usage }) = self.placed.get(&name) {
                let named = amounts(&self.counting, &name, usage)
                    .map(|(i, amount)| (self.counting.quota.limits[i].name.clone(), amount));
                (observation.partition, observation.amounts) = (partition.to_string(), named.collect());
            }
            size += observation.amounts.len() + name.len() / SHORTENED_BYTES;
            observations.push(observation);
        }
        observations
    }
}
