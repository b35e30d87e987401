//! Where one quota's objects count, and what the ledger has still to be told.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tollgate_engine::counting::{Counting, Placement};
use tollgate_engine::usage::Usage;
use tollgate_ledger::{BATCH, MAX_AMOUNT, Observation, Opening, SHORTENED_BYTES, Time};
use tollgate_policy::quota::Limit;
use tollgate_value::Value;

use super::census::{Name, Seen, split};
use super::owners::Owners;

/// `None` where `partitionBy` fails.
type Partition = Option<Arc<str>>;

pub(super) struct Tally {
    pub counting: Counting,
    pub resources: BTreeSet<String>,
    pub progress: Progress,
    /// The ledger is true to these resources, under all their limits.
    pub counted: BTreeSet<String>,
    /// This says which claims the ledger takes, if any.
    pub opening: Option<Opening>,
    pub owners: Owners,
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

/// Resources are counted in passes, each over those whose lists have come by then.
#[derive(PartialEq)]
pub(super) enum Progress {
    /// No pass is under way.
    Idle,
    /// Looking, from this cursor, for entries that an earlier leader left or a gateway put back.
    Scanning(BTreeSet<String>, String),
    Telling(BTreeSet<String>),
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
    keys: Box<[Arc<str>]>,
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

pub(super) fn fullness((used, hard): (u128, u64)) -> f64 {
    used as f64 / hard.max(1) as f64
}

pub(super) fn fullest(figures: impl Iterator<Item = (u128, u64)>) -> Option<(u128, u64)> {
    figures.max_by(|a, b| fullness(*a).total_cmp(&fullness(*b)).then(a.cmp(b)))
}

fn resources(counting: &Counting) -> BTreeSet<String> {
    counting.quota.limits.iter().flat_map(Limit::resources).map(str::to_owned).collect()
}

/// Gives the opening of a quota whose limits are counted as far as `is_counted` says.
fn opening(counting: &Counting, is_counted: impl Fn(&Limit) -> bool) -> Opening {
    let limits =
        BTreeSet::from_iter(counting.quota.limits.iter().filter(|it| is_counted(it)).map(|it| it.name.clone()));
    let definition = if limits.len() == counting.quota.limits.len() { counting.definition() } else { "" };
    Opening { definition: definition.into(), basis: counting.basis().into(), limits }
}

/// Gives what stays open of a quota that the ledger has under `old`.
pub(super) fn carry_over(old: Option<&Opening>, counting: &Counting) -> Option<Opening> {
    let (old, basis) = (old?, counting.basis());
    let is_same = old.definition == counting.definition();
    (is_same || (!basis.is_empty() && old.basis == basis))
        .then(|| opening(counting, |it| is_same || old.limits.contains(&it.name)))
}

impl Tally {
    pub fn new(counting: Counting, opening: Option<Opening>) -> Self {
        Self {
            resources: resources(&counting),
            wants_objects: counting.reads_object(),
            counting,
            progress: Progress::Idle,
            counted: BTreeSet::new(),
            opening,
            owners: Owners::default(),
            is_stale: false,
            read_failure: None,
            changes: 0,
            totals: HashMap::new(),
            namespaces: HashMap::new(),
            placed: HashMap::new(),
            untold: BTreeMap::new(),
        }
    }

    /// Takes on other limits under the same basis. Objects stay where they are, so the limits that were counted stay true.
    pub fn change_limits(&mut self, counting: Counting, opening: Option<Opening>) {
        let is_old = |limit: &&Limit| {
            self.counting.quota.limits.iter().any(|old| (&old.name, &old.also) == (&limit.name, &limit.also))
        };
        let added = counting.quota.limits.iter().filter(|it| !is_old(it)).flat_map(Limit::resources);
        let added = BTreeSet::from_iter(added.map(str::to_owned));
        (self.resources, self.opening, self.progress) = (resources(&counting), opening, Progress::Idle);
        self.counted.retain(|resource| self.resources.contains(resource) && !added.contains(resource));
        self.wants_objects |= counting.reads_object() && !added.is_empty();
        (self.counting, self.totals, self.changes) = (counting, HashMap::new(), self.changes + 1);
        for (name, placed) in std::mem::take(&mut self.placed) {
            self.untold.entry(name.clone()).or_default();
            let uses_any = amounts(&self.counting, &name, &placed.usage).next().is_some();
            self.change(&name, uses_any.then_some(placed), None);
        }
    }

    pub fn is_counted(&self) -> bool {
        self.counted == self.resources
    }

    /// Tells whether the ledger takes every claim of the quota.
    pub fn is_open(&self) -> bool {
        self.opening.as_ref().is_some_and(|opening| opening.definition == self.counting.definition())
    }

    /// Ends a pass, and gives the opening that the ledger should now have.
    pub fn end_pass(&mut self, resources: BTreeSet<String>) -> Opening {
        self.counted.extend(resources);
        let was_open =
            |limit: &Limit| self.opening.as_ref().is_some_and(|opening| opening.limits.contains(&limit.name));
        let opening =
            opening(&self.counting, |limit| limit.resources().all(|it| self.counted.contains(it)) || was_open(limit));
        self.opening.insert(opening).clone()
    }

    /// Gives the usage and the amount of the limit at `position`, in the partition that is nearest to it.
    pub fn fullest(&self, position: usize) -> (u128, u64) {
        let partitions = self.totals.keys().flatten().map(|key| self.figures(key, position));
        fullest(partitions).unwrap_or((0, self.counting.quota.limits[position].amount))
    }

    /// Names one of the objects for which an expression fails.
    pub fn first_failure(&self) -> &str {
        self.placed.iter().filter(|(_, it)| it.partition.is_none()).map(|(name, _)| &**name).min().unwrap_or_default()
    }

    /// Gives one partition's usage and amount of the limit at `position`.
    pub fn figures(&self, partition: &Arc<str>, position: usize) -> (u128, u64) {
        let used = self.totals.get(&Some(partition.clone())).map_or(0, |total| total.used[position]);
        (used, self.counting.quota.hard(partition, position))
    }

    /// Gives the share of each selected namespace.
    pub fn shares(&self) -> HashMap<&str, Share> {
        let empty = |partition: &Partition| Share {
            partitions: partition.iter().cloned().collect(),
            used: vec![0; self.counting.quota.limits.len()],
        };
        let mut shares =
            HashMap::from_iter(self.namespaces.iter().map(|(name, partition)| (&**name, empty(partition))));
        for (name, Placed { partition, usage, .. }) in &self.placed {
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
            if reads_object { None } else { self.counting.place("", Value::Null, namespace).map(|it| it.partition) };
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
        let (partition, keys) = match (self.counting.reads_object(), sighting, self.placed.get(name)) {
            (false, ..) => (of_namespace.clone(), Box::default()),
            (true, Some(Sighting { object, namespace }), _) => match self.counting.place(resource, object, namespace) {
                Some(Placement { partition, keys }) => (Some(partition), keys),
                None => Default::default(),
            },
            (true, None, Some(placed)) => (placed.partition.clone(), placed.keys.clone()),
            (true, None, None) => return,
        };
        let settles = partition.is_some().then_some((&*seen.uid, seen.version));
        let claims_nothing = self.counting.quota.keys.is_some() && partition.is_some() && keys.is_empty();
        self.change(name, (!claims_nothing).then(|| Placed { partition, keys, usage: seen.usage.clone() }), settles);
    }

    pub fn remove(&mut self, name: &Name, uid: &str) {
        self.change(name, None, Some((uid, u64::MAX)));
    }

    fn change(&mut self, name: &Name, new: Option<Placed>, settles: Option<(&str, u64)>) {
        if self.placed.get(name) == new.as_ref() {
            return;
        }
        if let Some(Placed { partition, keys, usage }) = self.placed.remove(name)
            && let Some(total) = self.totals.get_mut(&partition)
        {
            partition.iter().for_each(|owner| self.owners.remove(owner, &keys));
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
            placed.partition.iter().for_each(|owner| self.owners.add(owner, &placed.keys));
            self.placed.insert(name.clone(), placed);
        }
        self.changes += 1;
        self.settle(name, settles);
    }

    fn settle<'a>(&mut self, name: &Name, settles: impl IntoIterator<Item = (&'a str, u64)>) {
        let release = self.untold.entry(name.clone()).or_default();
        for (uid, version) in settles {
            release.settles.retain(|(other, _)| other != uid);
            release.settles.reserve_exact(1);
            release.settles.push((uid.to_owned(), version));
        }
    }

    /// For an entry that the ledger has or may have, with the object that is stored under its name and the uids of those that
    /// were. An entry of a resource that has not been listed is left as it is.
    pub fn check<'a>(&mut self, name: &str, seen: Option<&'a Seen>, departed: impl Iterator<Item = &'a str>) {
        let [namespace, resource, _] = split(name);
        let is_in_pass =
            matches!(&self.progress, Progress::Scanning(pass, _) | Progress::Telling(pass) if pass.contains(resource));
        if self.resources.contains(resource) && !self.counted.contains(resource) && !is_in_pass {
            return;
        }
        let is_placed = self.placed.contains_key(name);
        let uses_nothing = seen.filter(|_| !is_placed && !self.is_stale && self.namespaces.contains_key(namespace));
        let settles = Vec::from_iter(
            uses_nothing.map(|it| (&*it.uid, it.version)).into_iter().chain(departed.map(|uid| (uid, u64::MAX))),
        );
        if !is_placed || !settles.is_empty() {
            self.settle(&name.into(), settles);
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
            if let Some(Placed { partition: Some(partition), keys, usage }) = self.placed.get(&name) {
                let named = amounts(&self.counting, &name, usage)
                    .map(|(i, amount)| (self.counting.quota.limits[i].name.clone(), amount));
                (observation.partition, observation.is_exclusive) = (partition.to_string(), !keys.is_empty());
                observation.amounts = if keys.is_empty() {
                    named.collect()
                } else {
                    keys.iter().map(|key| (key.to_string(), 1)).collect()
                };
            }
            size += observation.amounts.len() + name.len() / SHORTENED_BYTES;
            observations.push(observation);
        }
        observations
    }
}
