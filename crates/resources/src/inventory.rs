//! The objects that one task has generated, without their contents.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures_util::TryStreamExt;
use tollgate_cluster::{Api, Error, Served};
use tollgate_engine::counting::identity;
use tollgate_value::Value;
use twox_hash::XxHash3_64;

use crate::labels::{self, Owner};
use crate::place::{Place, metadata};

/// This is what is known of one generated object.
#[derive(Clone)]
pub struct Owned {
    pub uid: String,
    /// This is the uid of its trigger.
    pub trigger: String,
    pub is_copy: bool,
    pub(crate) version: u64,
    /// This changes with anything in the object but its status, as far as its metadata can tell.
    pub(crate) fingerprint: u64,
    /// This is a hash of the object that the task wanted here, if the stored one is known to be that.
    pub(crate) verified: Option<u64>,
    /// The task has wanted this very object, so it is no copy that somebody has made of another.
    pub(crate) is_confirmed: bool,
}

/// An inventory has all objects of one owner among some kinds.
pub struct Inventory {
    pub owner: Owner,
    /// These have been listed in full, and are by their resource.
    kinds: BTreeMap<String, Arc<Served>>,
    objects: HashMap<Place, Owned>,
    by_trigger: HashMap<String, HashSet<Place>>,
}

impl Owned {
    pub(crate) fn of(object: Value<'_>) -> Self {
        let ((uid, version), own) = (identity(object), object.get("metadata"));
        let seed = own.get("generation").as_whole().map_or(version, |generation| generation as u64);
        let entries = ["labels", "annotations"].into_iter().flat_map(|field| own.get(field).fields());
        let texts = entries.map(|(key, value)| [key, value.as_str().unwrap_or_default()].join("="));
        let owners =
            own.get("ownerReferences").items().iter().map(|it| it.get("uid").as_str().unwrap_or_default().to_owned());
        let texts = texts.chain(owners).chain([metadata(object, "deletionTimestamp").to_owned()]);
        Self {
            uid: uid.into(),
            trigger: labels::trigger_of(object).into(),
            is_copy: labels::is_copy(object),
            version,
            fingerprint: texts
                .map(|text| XxHash3_64::oneshot_with_seed(seed, text.as_bytes()))
                .fold(0, u64::wrapping_add),
            verified: None,
            is_confirmed: false,
        }
    }
}

impl Inventory {
    pub fn new(owner: Owner) -> Self {
        Self { owner, kinds: BTreeMap::new(), objects: HashMap::new(), by_trigger: HashMap::new() }
    }

    pub fn has_kind(&self, served: &Served) -> bool {
        self.kinds.contains_key(&served.resource())
    }

    pub fn get(&self, place: &Place) -> Option<&Owned> {
        self.objects.get(place)
    }

    pub fn objects(&self) -> impl Iterator<Item = (&Place, &Owned)> {
        self.objects.iter()
    }

    pub fn of_trigger(&self, uid: &str) -> impl Iterator<Item = (&Place, &Owned)> {
        self.by_trigger.get(uid).into_iter().flatten().filter_map(|place| self.objects.get_key_value(place))
    }

    /// Gives the uid of each trigger that has objects.
    pub fn triggers(&self) -> impl Iterator<Item = &String> {
        self.by_trigger.keys().filter(|uid| !uid.is_empty())
    }

    /// Has each object compared again, since the task has changed.
    pub fn doubt_all(&mut self) {
        self.objects.values_mut().for_each(|owned| owned.verified = None);
    }

    pub fn insert(&mut self, place: Place, owned: Owned) {
        self.remove(&place);
        self.by_trigger.entry(owned.trigger.clone()).or_default().insert(place.clone());
        self.objects.insert(place, owned);
    }

    pub fn remove(&mut self, place: &Place) -> Option<Owned> {
        let owned = self.objects.remove(place)?;
        if self.by_trigger.get_mut(&owned.trigger).is_some_and(|places| places.remove(place) && places.is_empty()) {
            self.by_trigger.remove(&owned.trigger);
        }
        Some(owned)
    }

    /// Takes note of an object of any owner. It tells whether that is news, which it is not for the task's own write.
    pub fn see(&mut self, place: &Place, object: Value<'_>) -> bool {
        let seen = Owned::of(object);
        match self.objects.get_mut(place).filter(|known| known.uid == seen.uid) {
            Some(known) if seen.version <= known.version => return false,
            Some(known) if seen.fingerprint == known.fingerprint => {
                known.version = seen.version;
                return false;
            }
            // Whoever edits an object does not make it theirs by changing its labels.
            Some(known) if known.is_confirmed => {
                (known.version, known.fingerprint, known.verified) = (seen.version, seen.fingerprint, None)
            }
            _ if self.owner.owns(object) => self.insert(place.clone(), seen),
            _ => drop(self.remove(place)),
        }
        true
    }

    /// Lists one kind, and gives the triggers whose objects have changed or gone. After an error the kind is not known.
    pub async fn list(&mut self, api: &Api, served: &Arc<Served>) -> Result<HashSet<String>, Error> {
        self.kinds.remove(&served.resource());
        let home = Some(&*self.owner.namespace).filter(|name| !name.is_empty());
        let mut list = api.list_labelled((**served).clone(), home, &self.owner.selector());
        let (mut listed, mut changed) = (HashSet::new(), HashSet::new());
        while let Some(object) = list.try_next().await? {
            let place = Place::of(served, object.value());
            if self.objects.contains_key(&place) & self.see(&place, object.value()) {
                changed.extend(self.objects.get(&place).map(|owned| owned.trigger.clone()));
            }
            listed.insert(place);
        }
        let is_gone = |place: &&Place| place.served.resource() == served.resource() && !listed.contains(*place);
        for place in Vec::from_iter(self.objects.keys().filter(is_gone).cloned()) {
            changed.extend(self.remove(&place).map(|owned| owned.trigger));
        }
        self.kinds.insert(served.resource(), served.clone());
        Ok(changed)
    }
}
