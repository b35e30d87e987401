//! What the watches have shown: of each object only its identity and usage, and of each quota its tally.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound;
use std::sync::Arc;

use tollgate_cluster::Event;
use tollgate_engine::counting::{entry_name, identity};
use tollgate_engine::usage::{Usage, released_at};
use tollgate_ledger::stored_name;
use tollgate_policy::quota::PODS;
use tollgate_value::{Document, Value};

use super::departures::Departures;
use super::tallies::{Tallies, home, within};
use super::tally::{Sighting, Tally};

/// `namespace/resource/name`, shortened as in the ledger if it is long.
pub(super) type Name = Arc<str>;

pub(super) fn split(name: &str) -> [&str; 3] {
    let mut parts = name.splitn(3, '/');
    [(); 3].map(|()| parts.next().unwrap_or_default())
}

#[derive(Default)]
pub(super) struct Census {
    pub tallies: Tallies,
    pub departures: Departures,
    /// Each with the number of the last list that it was seen in or after.
    namespaces: BTreeMap<String, (Document, u64)>,
    objects: BTreeMap<Name, Seen>,
    /// The number of the latest list of Namespaces, and of each resource.
    namespace_list: u64,
    lists: HashMap<String, u64>,
    /// Most objects are alike, and share one.
    usages: HashSet<Arc<Usage>>,
    /// When pods that are being deleted stop to count, in Unix seconds.
    releases: BTreeSet<(i64, Name)>,
}

pub(super) struct Seen {
    pub uid: Box<str>,
    pub version: u64,
    pub usage: Arc<Usage>,
    released_at: Option<i64>,
    list: u64,
}

fn metadata<'a>(object: Value<'a>, field: &str) -> &'a str {
    object.get("metadata").get(field).as_str().unwrap_or_default()
}

/// The name of an object's entry, before any shortening.
pub(super) fn entry_of(resource: &str, object: Value<'_>) -> String {
    entry_name(metadata(object, "namespace"), resource, metadata(object, "name"))
}

impl Census {
    /// Replaces the tally of a quota, and counts into it what is known already.
    pub fn add(&mut self, quota: String, mut tally: Tally) {
        let bound = home(&quota).map_or(Bound::Unbounded, Bound::Included);
        for (name, (namespace, _)) in self.namespaces.range::<str, _>((bound, bound)) {
            // Other limits can count objects that used none before.
            if tally.select(name, Some(namespace.value())) || !tally.counting.reads_object() {
                place_objects(&mut tally, &self.objects, name);
            }
        }
        self.tallies.insert(quota, tally);
    }

    /// For entries that the ledger has of a quota.
    pub fn check(&mut self, quota: &str, entries: &[String]) {
        let Some(tally) = self.tallies.get_mut(quota) else { return };
        entries.iter().for_each(|name| tally.check(name, self.objects.get(&**name), self.departures.of(name)));
    }

    /// Releases the holds of objects that an earlier term's watch has seen deleted.
    pub fn release_departed(&mut self, name: &str) {
        self.tallies.change_in(split(name)[0], |tally| {
            if tally.resources.contains(split(name)[1]) {
                tally.check(name, None, self.departures.of(name))
            }
        });
    }

    pub fn apply_to_namespaces(&mut self, event: Event) {
        match event {
            Event::Listing { .. } => self.namespace_list += 1,
            Event::Object(namespace) => {
                let name = metadata(namespace.value(), "name").to_owned();
                if self
                    .namespaces
                    .get(&name)
                    .is_none_or(|(known, _)| identity(known.value()) != identity(namespace.value()))
                {
                    self.tallies.change_in(&name, |tally| {
                        place_namespace(tally, &self.objects, &name, Some(namespace.value()))
                    });
                }
                self.namespaces.insert(name, (namespace, self.namespace_list));
            }
            Event::Deleted(namespace) => self.remove_namespace(metadata(namespace.value(), "name")),
            Event::Listed => {
                let gone = self.namespaces.iter().filter(|(_, (_, list))| *list != self.namespace_list);
                for name in gone.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                    self.remove_namespace(&name);
                }
            }
            Event::Alive | Event::Failed(_) | Event::Rewound | Event::NotServed => {}
        }
    }

    fn remove_namespace(&mut self, name: &str) {
        self.namespaces.remove(name);
        self.tallies.change_in(name, |tally| place_namespace(tally, &self.objects, name, None));
    }

    pub fn apply(&mut self, resource: &str, event: Event) {
        match event {
            Event::Listing { .. } => *self.lists.entry(resource.to_owned()).or_default() += 1,
            Event::Object(object) => {
                self.insert(&stored_name(&entry_of(resource, object.value())), resource, object.value())
            }
            Event::Deleted(object) => {
                let name = self.departures.note(resource, object.value());
                self.remove(&name)
            }
            Event::Listed => self.remove_unlisted(resource),
            Event::NotServed => {
                self.lists.remove(resource);
                self.remove_unlisted(resource);
            }
            Event::Alive | Event::Failed(_) | Event::Rewound => {}
        }
    }

    fn insert(&mut self, name: &str, resource: &str, object: Value<'_>) {
        let (uid, version) = identity(object);
        let known =
            self.objects.get_key_value(name).map(|(name, seen)| (name.clone(), *seen.uid == *uid, seen.released_at));
        let name = match known {
            Some((name, true, released_at)) => {
                released_at.map(|time| self.releases.remove(&(time, name.clone())));
                name
            }
            _ => {
                self.remove(name);
                name.into()
            }
        };
        let now = jiff::Timestamp::now().as_second();
        let released_at = released_at(object).filter(|time| resource == PODS && *time > now);
        self.releases.extend(released_at.map(|time| (time, name.clone())));
        let usage = self.intern(Usage::of(resource, object, now));
        let seen =
            Seen { uid: uid.into(), version, usage, released_at, list: self.lists.get(resource).copied().unwrap_or(0) };
        if let Some((namespace, _)) = self.namespaces.get(split(&name)[0]) {
            let sighting = Sighting { object, namespace: namespace.value() };
            self.tallies.change_in(split(&name)[0], |tally| tally.place(&name, &seen, Some(sighting)));
        }
        self.objects.insert(name, seen);
    }

    fn remove(&mut self, name: &str) {
        let Some((name, seen)) = self.objects.remove_entry(name) else { return };
        self.tallies.change_in(split(&name)[0], |tally| tally.remove(&name, &seen.uid));
        seen.released_at.map(|time| self.releases.remove(&(time, name)));
    }

    fn remove_unlisted(&mut self, resource: &str) {
        let list = self.lists.get(resource);
        let gone = self.objects.iter().filter(|(name, seen)| list != Some(&seen.list) && split(name)[1] == resource);
        for name in gone.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.remove(&name);
        }
    }

    fn intern(&mut self, usage: Usage) -> Arc<Usage> {
        if let Some(known) = self.usages.get(&usage) {
            return known.clone();
        }
        if self.usages.len() == self.usages.capacity() {
            self.usages.retain(|usage| Arc::strong_count(usage) > 1);
            self.usages.reserve(self.usages.len());
        }
        let usage = Arc::new(usage);
        self.usages.insert(usage.clone());
        usage
    }

    /// No event tells that a pod has outstayed its grace period.
    pub fn release_stopped_pods(&mut self) {
        let now = jiff::Timestamp::now().as_second();
        while self.releases.first().is_some_and(|(time, _)| *time <= now) {
            let Some((_, name)) = self.releases.pop_first() else { return };
            let Some(mut seen) = self.objects.remove(&name) else { continue };
            (seen.usage, seen.released_at) = (self.intern(seen.usage.released()), None);
            self.tallies.change_in(split(&name)[0], |tally| tally.place(&name, &seen, None));
            self.objects.insert(name, seen);
        }
    }

    /// Whether this version of the object, or a later one, has been counted.
    pub fn has_seen(&self, name: &str, uid: &str, version: u64) -> bool {
        self.namespaces.contains_key(split(name)[0])
            && self.objects.get(name).is_some_and(|seen| *seen.uid == *uid && seen.version >= version)
    }
}

fn place_namespace(tally: &mut Tally, objects: &BTreeMap<Name, Seen>, name: &str, namespace: Option<Value<'_>>) {
    if tally.select(name, namespace) {
        place_objects(tally, objects, name);
    }
}

fn place_objects(tally: &mut Tally, objects: &BTreeMap<Name, Seen>, namespace: &str) {
    let [first, after] = within(namespace);
    for (name, seen) in objects.range::<str, _>((Bound::Included(&*first), Bound::Excluded(&*after))) {
        tally.place_again(name, seen);
    }
}
