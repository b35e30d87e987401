//! Rego's `data.inventory`: every object in the files but Secrets, and the cluster's objects of the kinds that a policy
//! reads. Each object is converted once, and a change costs only as much as the objects that changed.

use tollgate_engine::{Failure, State, Table, Unavailable};
use tollgate_policy::Read;
use tollgate_policy::matching::fits_wildcard;
use tollgate_rego::Value;
use tollgate_value::secrets;

/// This is one policy's inventory, as it was when the policy last ran.
pub(crate) struct Inventory {
    /// Patterns for the namespaces that are left out, with their Namespace objects.
    excluded_namespaces: Vec<String>,
    /// The stamps of the tables that `tree` was made from.
    stamps: Vec<u64>,
    tree: Value,
}

/// Each table, with the kind of its objects.
type Tables<'a> = [(&'a str, &'a Table)];

impl Inventory {
    pub fn new(excluded_namespaces: Vec<String>) -> Self {
        Self { excluded_namespaces, stamps: Vec::new(), tree: Value::new_object() }
    }

    /// `release` is called before a change. It should drop other references to the inventory, because a part that is
    /// still shared has to be copied.
    pub fn current(&mut self, state: &State, reads: &[Read], release: impl FnOnce()) -> Result<Value, Failure> {
        let is_visible = |kind: &str| !secrets::is_kind(kind) || reads.iter().any(|read| read.kind == kind);
        let in_files = state.tables_in_files().filter(|(kind, _)| is_visible(kind));
        let mut tables: Vec<(&str, &Table)> = in_files.collect();
        let live = state.live.as_ref().map(|live| live.params.read());
        if live.is_some() && reads.is_empty() {
            return Err(Failure::error(
                "data.inventory has none of the cluster's objects; name their kinds in a SyncSet, or in `reads`",
            ));
        }
        for (read, params) in reads.iter().filter_map(|read| Some((read, live.as_ref()?))) {
            match params.get(&read.as_kind()) {
                Some(Ok(table)) => tables.push((&read.kind, table)),
                Some(Err(Unavailable::NotServed)) => {}
                Some(Err(Unavailable::Unreadable(cause))) => {
                    return Err(Failure::error(format!("data.inventory lacks the kind {}: {cause}", read.kind)));
                }
                None => {
                    return Err(Failure::error(format!(
                        "data.inventory lacks the kind {}: it has not been read yet",
                        read.kind
                    )));
                }
            }
        }
        let stamps: Vec<_> = tables.iter().map(|(_, table)| table.stamp()).collect();
        if stamps != self.stamps {
            release();
            self.catch_up(&tables);
            self.stamps = stamps;
        }
        Ok(self.tree.clone())
    }

    /// Applies the changes since the last time, or starts anew if a table no longer remembers them all.
    fn catch_up(&mut self, tables: &Tables<'_>) {
        let changes: Option<Vec<_>> =
            tables.iter().zip(&self.stamps).map(|((_, table), stamp)| table.changes_since(*stamp)).collect();
        let Some(changes) = changes.filter(|_| tables.len() == self.stamps.len()) else {
            self.tree = Value::new_object();
            for (kind, table) in tables {
                table.places().for_each(|place| self.add(kind, table, place));
            }
            return;
        };
        for ((kind, _), places) in tables.iter().zip(changes) {
            for place in places {
                self.remove(kind, place);
                // Of two objects with one name, the later table's counts.
                tables.iter().filter(|(own, _)| own == kind).for_each(|(_, table)| self.add(kind, table, place));
            }
        }
    }

    fn add(&mut self, kind: &str, table: &Table, [namespace, name]: [&str; 2]) {
        let is_excluded = |name| self.excluded_namespaces.iter().any(|pattern| fits_wildcard(pattern, name));
        let Some(api_version) = table.api_version([namespace, name]) else { return };
        if is_excluded(if (api_version, kind) == ("v1", "Namespace") { name } else { namespace }) {
            return;
        }
        if let Some(object) = table.converted([namespace, name], tollgate_rego::convert) {
            set(&mut self.tree, &[&scope(namespace)[..], &[api_version, kind, name]].concat(), Some(object));
        }
    }

    /// Removes the object under whichever `apiVersion` it has.
    fn remove(&mut self, kind: &str, [namespace, name]: [&str; 2]) {
        let scope = scope(namespace);
        let versions = scope.iter().fold(&self.tree, |tree, step| &tree[*step]).as_object().into_iter();
        let versions = versions.flat_map(|it| it.iter()).filter(|(_, kinds)| kinds[kind][name] != Value::Undefined);
        let versions: Vec<_> = versions.filter_map(|(version, _)| version.as_string().ok().cloned()).collect();
        for api_version in versions {
            set(&mut self.tree, &[&scope[..], &[&*api_version, kind, name]].concat(), None);
        }
    }
}

/// The first steps of the path to an object.
fn scope(namespace: &str) -> Vec<&str> {
    if namespace.is_empty() { vec!["cluster"] } else { vec!["namespace", namespace] }
}

/// Sets or removes the object at a path. The maps on the way exist only while they have something in them.
fn set(tree: &mut Value, path: &[&str], object: Option<Value>) {
    let (Ok(fields), [step, rest @ ..]) = (tree.as_object_mut(), path) else { return };
    let key = Value::from(*step);
    let earlier = fields.remove(&key);
    let next = if rest.is_empty() {
        object
    } else {
        let mut inner = earlier.unwrap_or_else(Value::new_object);
        set(&mut inner, rest, object);
        Some(inner).filter(|inner| inner.as_object().is_ok_and(|fields| !fields.is_empty()))
    };
    if let Some(next) = next {
        fields.insert(key, next);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tollgate_value::Document;

    use super::*;
    use tollgate_engine::Live;

    fn widget(version: u64, namespace: u64, name: u64, size: u64) -> serde_json::Value {
        let namespace = ["", "shop", "blog", "kube-system"][namespace as usize];
        let metadata = json!({"namespace": namespace, "name": format!("w{name}")});
        json!({"apiVersion": format!("example.com/v{version}"), "kind": "Widget", "metadata": metadata, "size": size})
    }

    #[test]
    fn an_inventory_that_follows_changes_equals_one_that_is_made_anew() {
        let read = Read { name: "widgets".into(), api_version: "example.com/v1".into(), kind: "Widget".into() };
        let (live, reads) = (std::sync::Arc::new(Live::default()), [read]);
        live.params.write().insert(reads[0].as_kind(), Ok(Table::default()));
        let mut state = State::default();
        state.live = Some(live.clone());
        let new = || Inventory::new(vec!["kube-*".into()]);
        let (mut often, mut seldom) = (new(), new());
        for step in 0..1500u64 {
            let random = |salt, limit| twox_hash::XxHash3_64::oneshot_with_seed(salt, &step.to_le_bytes()) % limit;
            let object = |version| widget(version, random(1, 4), random(2, 3), step);
            match (random(3, 20), live.params.write().get_mut(&reads[0].as_kind())) {
                (0, _) => state.add(object(1 + random(4, 2))),
                (1..10, Some(Ok(table))) => table.insert(Document::from_json(&object(1))),
                (_, Some(Ok(table))) => table.remove(&Document::from_json(&object(1))),
                _ => unreachable!(),
            }
            let expected = new().current(&state, &reads, || ()).unwrap();
            assert_eq!(expected["namespace"]["kube-system"], Value::Undefined);
            assert_eq!(often.current(&state, &reads, || ()).unwrap(), expected, "step {step}");
            if step % 500 < 40 && step % 7 == 0 {
                assert_eq!(seldom.current(&state, &reads, || ()).unwrap(), expected, "step {step}");
            }
        }
    }

    #[test]
    fn a_new_object_neither_converts_nor_copies_its_neighbours() {
        let (mut state, mut inventory) = (State::default(), Inventory::new(Vec::new()));
        let mut addresses = |state: &State| {
            let tree = inventory.current(state, &[], || ()).unwrap();
            let widgets = &tree["namespace"]["shop"]["example.com/v1"]["Widget"];
            [widgets, &widgets["w0"]].map(|it| std::ptr::from_ref(it.as_object().unwrap()))
        };
        state.add(widget(1, 1, 0, 0));
        let before = addresses(&state);
        state.add(widget(1, 1, 1, 0));
        assert_eq!(addresses(&state), before);
    }
}
