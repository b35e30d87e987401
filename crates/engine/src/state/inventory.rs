//! Rego's `data.inventory`: every object in the files but Secrets, and the cluster's objects of the kinds that a policy
//! reads. It is put together anew after a change, from parts that are converted once.

use std::collections::BTreeMap;

use tollgate_policy::{Read, secrets};
use tollgate_rego::{Value, object};

use super::{State, Table, Unavailable};

#[derive(Default)]
pub(crate) struct Inventory(Option<(Vec<u64>, Value)>);

/// By namespace, `apiVersion` and kind.
type Tree<'a> = BTreeMap<&'a str, BTreeMap<&'a str, BTreeMap<&'a str, Value>>>;

impl Inventory {
    pub fn current(&mut self, state: &State, reads: &[Read]) -> Result<Value, String> {
        let is_visible = |kind: &str| !secrets::is_kind(kind) || reads.iter().any(|read| read.kind == kind);
        let in_files = state.tables.values().flatten().filter(|(kind, _)| is_visible(kind));
        let mut tables: Vec<(&str, &Table)> = in_files.map(|(kind, table)| (&**kind, table)).collect();
        let live = state.live.as_ref().map(|live| live.params.read());
        if live.is_some() && reads.is_empty() {
            return Err(
                "data.inventory has none of the cluster's objects; name their kinds in a SyncSet, or in `reads`".into(),
            );
        }
        for (read, params) in reads.iter().filter_map(|read| Some((read, live.as_ref()?))) {
            match params.get(&read.as_kind()) {
                Some(Ok(table)) => tables.push((&read.kind, table)),
                Some(Err(Unavailable::NotServed)) => {}
                Some(Err(Unavailable::Unreadable(cause))) => {
                    return Err(format!("data.inventory lacks the kind {}: {cause}", read.kind));
                }
                None => return Err(format!("data.inventory lacks the kind {}: it has not been read yet", read.kind)),
            }
        }
        let stamps: Vec<_> = tables.iter().map(|(_, table)| table.stamp()).collect();
        self.0.take_if(|(known, _)| *known != stamps);
        Ok(self.0.get_or_insert_with(|| (stamps, assemble(&tables))).1.clone())
    }
}

/// Of two objects with one name, the later table's counts.
fn assemble(tables: &[(&str, &Table)]) -> Value {
    let mut tree = Tree::new();
    for (kind, table) in tables {
        for (namespace, api_version, objects) in table.for_rego() {
            let slot = tree.entry(namespace).or_default().entry(api_version).or_default().entry(kind);
            slot.and_modify(|earlier| *earlier = tollgate_rego::union(earlier, objects))
                .or_insert_with(|| objects.clone());
        }
    }
    let mut places = tree
        .into_iter()
        .map(|(name, versions)| (name, object(versions.into_iter().map(|(it, kinds)| (it, object(kinds))))))
        .peekable();
    let cluster = places.next_if(|(name, _)| name.is_empty()).map_or(Value::Undefined, |(_, versions)| versions);
    object([
        ("cluster", cluster),
        ("namespace", if places.peek().is_some() { object(places) } else { Value::Undefined }),
    ])
}
