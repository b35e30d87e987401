//! All tallies, kept so that work on one namespace costs nothing for the quotas of the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Deref};

use super::tally::Tally;

#[derive(Default)]
pub(super) struct Tallies {
    all: BTreeMap<String, Tally>,
    /// These can span namespaces. Each of the others is a ResourceQuota, named `namespace/name`.
    shared: BTreeSet<String>,
    /// These may have something to tell the ledger.
    active: BTreeSet<String>,
}

impl Deref for Tallies {
    type Target = BTreeMap<String, Tally>;

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

/// Gives the only namespace that a quota can count in, if there is one.
pub(super) fn home(quota: &str) -> Option<&str> {
    quota.split_once('/').map(|(namespace, _)| namespace)
}

/// Gives the range of the names that start with `namespace/`. `0` follows `/`.
pub(super) fn within(namespace: &str) -> [String; 2] {
    [format!("{namespace}/"), format!("{namespace}0")]
}

impl Tallies {
    pub fn insert(&mut self, quota: String, tally: Tally) {
        self.shared.extend(home(&quota).is_none().then(|| quota.clone()));
        self.active.insert(quota.clone());
        self.all.insert(quota, tally);
    }

    pub fn remove(&mut self, quota: &str) -> Option<Tally> {
        self.shared.remove(quota);
        self.all.remove(quota)
    }

    pub fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.all.retain(|quota, _| keeps(quota));
        self.shared.retain(|quota| keeps(quota));
    }

    pub fn get_mut(&mut self, quota: &str) -> Option<&mut Tally> {
        self.all.get_mut(quota)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&String, &mut Tally)> {
        self.all.iter_mut()
    }

    /// Changes each tally that can count in a namespace.
    pub fn change_in(&mut self, namespace: &str, mut change: impl FnMut(&mut Tally)) {
        let mut visit = |quota: &String, tally: &mut Tally| {
            change(tally);
            if tally.has_untold() && !self.active.contains(quota) {
                self.active.insert(quota.clone());
            }
        };
        for quota in &self.shared {
            self.all.get_mut(quota).into_iter().for_each(|tally| visit(quota, tally));
        }
        if self.all.len() > self.shared.len() {
            let [first, after] = within(namespace);
            let own = self.all.range_mut::<str, _>((Bound::Included(&*first), Bound::Excluded(&*after)));
            own.for_each(|(quota, tally)| visit(quota, tally));
        }
    }

    pub fn activate(&mut self, quota: String) {
        self.active.insert(quota);
    }

    /// Activates the tallies that are waiting for a list.
    pub fn activate_uncounted(&mut self) {
        self.active.extend(self.all.iter().filter(|(_, tally)| !tally.is_counted()).map(|(quota, _)| quota.clone()));
    }

    pub fn take_active(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.active)
    }
}
