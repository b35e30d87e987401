//! Who has which keys under a UniquenessPolicy, for its status.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tollgate_policy::definitions::Conflict;

const MAX_CONFLICTS: usize = 20;
const MAX_OWNERS: usize = 5;

#[derive(Default)]
pub(super) struct Owners {
    /// For each key, how many objects of each owner claim it.
    claims: HashMap<Arc<str>, BTreeMap<Arc<str>, usize>>,
    /// These keys have several owners.
    contested: BTreeSet<Arc<str>>,
}

impl Owners {
    pub fn add(&mut self, owner: &Arc<str>, keys: &[Arc<str>]) {
        for key in keys {
            let owners = self.claims.entry(key.clone()).or_default();
            *owners.entry(owner.clone()).or_default() += 1;
            self.contested.extend((owners.len() > 1).then(|| key.clone()));
        }
    }

    pub fn remove(&mut self, owner: &Arc<str>, keys: &[Arc<str>]) {
        for key in keys {
            let Some(owners) = self.claims.get_mut(key) else { continue };
            if let Some(objects) = owners.remove(owner).filter(|objects| *objects > 1) {
                owners.insert(owner.clone(), objects - 1);
            }
            match owners.len() {
                0 => drop(self.claims.remove(key)),
                1 => drop(self.contested.remove(key)),
                _ => {}
            }
        }
    }

    /// Gives the number of keys, and of those that have several owners.
    pub fn counts(&self) -> (usize, usize) {
        (self.claims.len(), self.contested.len())
    }

    pub fn conflicts(&self) -> Vec<Conflict> {
        let conflict = |key: &Arc<str>| Conflict {
            key: key.to_string(),
            owners: self.claims[key].keys().take(MAX_OWNERS).map(|owner| owner.to_string()).collect(),
        };
        self.contested.iter().take(MAX_CONFLICTS).map(conflict).collect()
    }
}
