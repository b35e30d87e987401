//! Telling which triggers have been created or updated, while a task watches and while no controller did.

use std::collections::{BTreeMap, HashMap};

use tollgate_resources::{Mark, Operations, Source, metadata};
use tollgate_value::{Value, json};
use twox_hash::XxHash3_64;

struct Seen {
    version: u64,
    /// This is a hash of the parts whose change is an update for the task.
    content: u64,
    /// This is the number of the last list that it was seen in or after.
    list: u32,
}

/// This has the triggers that one source has now.
pub(super) struct History {
    /// These are by a hash of the uid.
    seen: HashMap<u64, Seen>,
    /// Until the first list is whole, a trigger that has not been seen is compared with this.
    start: Option<Mark>,
    /// This is as far as the history goes.
    pub end: Mark,
    list: u32,
}

fn key(uid: &str) -> u64 {
    XxHash3_64::oneshot(uid.as_bytes())
}

/// Admission sees no write to the status unless a rule asks for those.
fn content(source: &Source, object: Value<'_>) -> u64 {
    let of_metadata =
        object.get("metadata").fields().filter(|(name, _)| *name != "resourceVersion" && !source.is_of_status);
    let others = object.fields().filter(|(name, _)| *name != "metadata" && (*name == "status") == source.is_of_status);
    let parts = BTreeMap::from_iter(
        of_metadata.chain(others).map(|(name, value)| (name, json::write(value, &mut { usize::MAX }).ok())),
    );
    XxHash3_64::oneshot(&serde_json::to_vec(&parts).unwrap_or_default())
}

impl History {
    pub fn new(start: Mark) -> Self {
        Self { seen: HashMap::new(), start: Some(start), end: start, list: 0 }
    }

    pub fn has(&self, uid: &str) -> bool {
        self.seen.contains_key(&key(uid))
    }

    /// Gives what has happened to an object since it was last seen, or `None` if a later version has been.
    pub fn see(&mut self, source: &Source, object: Value<'_>) -> Option<Operations> {
        let (mark, list) = (Mark::of(object), self.list);
        self.end = Mark { version: self.end.version.max(mark.version), created: self.end.created.max(mark.created) };
        let uid = key(metadata(object, "uid"));
        if let Some(later) = self.seen.get_mut(&uid).filter(|it| it.version > mark.version) {
            later.list = list;
            return None;
        }
        let content = content(source, object);
        Some(match (self.seen.insert(uid, Seen { version: mark.version, content, list }), self.start) {
            (Some(old), _) if old.content == content => Operations::NONE,
            (Some(_), _) => Operations::UPDATE,
            (None, Some(start)) => start.changes(mark),
            (None, None) => Operations::CREATE,
        })
    }

    pub fn forget(&mut self, uid: &str) {
        self.seen.remove(&key(uid));
    }

    /// After a restore of etcd, resource versions are lower than those that were seen.
    pub fn go_back(&mut self) {
        self.seen.values_mut().for_each(|seen| seen.version = 0);
        self.end.version = 0;
    }

    pub fn begin_list(&mut self) {
        self.list += 1;
    }

    pub fn end_list(&mut self) {
        self.seen.retain(|_, seen| seen.list == self.list);
        self.start = None;
    }
}
