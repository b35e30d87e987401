//! Rego's `data.inventory`: every object in the files but Secrets, and the cluster's objects of the kinds that a policy
//! reads. Nothing is built for it. Each key that a policy follows is looked up in the engine's own tables.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use tollgate_engine::{Failure, State, Table, Unavailable};
use tollgate_policy::Read;
use tollgate_policy::matching::fits_wildcard;
use tollgate_rego::{Data, Found};
use tollgate_value::secrets;

/// This is the inventory of one evaluation. It stays the same while the cluster changes.
pub(crate) struct Inventory<'a> {
    /// Each table is here with the kind of its objects. Of two objects at one path, the later table's counts.
    tables: Vec<(&'a str, Cow<'a, Table>)>,
    /// These are patterns for the namespaces that are left out, with their Namespace objects.
    excluded_namespaces: &'a [String],
}

type Entries<'a> = Box<dyn Iterator<Item = (&'a str, Found<'a>)> + 'a>;

/// Splits a path under `data` into a namespace, and what it has of an `apiVersion`, a kind and a name.
fn split<'p>(path: &'p [&'p str]) -> Option<(&'p str, &'p [&'p str])> {
    match path {
        ["inventory", "cluster", rest @ ..] => Some(("", rest)),
        ["inventory", "namespace", namespace, rest @ ..] if !namespace.is_empty() => Some((namespace, rest)),
        _ => None,
    }
}

impl<'a> Inventory<'a> {
    pub fn new(state: &'a State, reads: &'a [Read], excluded_namespaces: &'a [String]) -> Result<Self, Failure> {
        let is_visible = |kind: &str| !secrets::is_kind(kind) || reads.iter().any(|read| read.kind == kind);
        let in_files = state.tables_in_files().filter(|(kind, _)| is_visible(kind));
        let mut tables = Vec::from_iter(in_files.map(|(kind, table)| (kind, Cow::Borrowed(table))));
        let live = state.live.as_ref().map(|live| live.params.read());
        if live.is_some() && reads.is_empty() {
            return Err(Failure::error(
                "data.inventory has none of the cluster's objects; name their kinds in a SyncSet, or in `reads`",
            ));
        }
        for (read, params) in reads.iter().filter_map(|read| Some((read, live.as_ref()?))) {
            let lacking = |cause: &str| Failure::error(format!("data.inventory lacks the kind {}: {cause}", read.kind));
            match params.get(&read.as_kind()) {
                Some(Ok(table)) => tables.push((&read.kind, Cow::Owned(table.clone()))),
                Some(Err(Unavailable::NotServed)) => {}
                Some(Err(Unavailable::Unreadable(cause))) => return Err(lacking(cause)),
                None => return Err(lacking("it has not been read yet")),
            }
        }
        Ok(Self { tables, excluded_namespaces })
    }

    fn is_excluded(&self, namespace: &str) -> bool {
        self.excluded_namespaces.iter().any(|pattern| fits_wildcard(pattern, namespace))
    }

    fn namespaces(&self) -> impl Iterator<Item = &str> {
        let all = self.tables.iter().flat_map(|(_, table)| table.namespaces());
        all.filter(|name| !name.is_empty() && !self.is_excluded(name))
    }

    /// Gives the `apiVersion`, the kind and the objects of each table's part that is in a namespace and under some keys.
    fn parts<'s>(
        &'s self,
        namespace: &str,
        keys: &[&str],
    ) -> impl Iterator<Item = ([&'s str; 2], impl Iterator<Item = (&'s str, Found<'s>)> + use<'s>)> {
        let fits = move |position: usize, own: &str| keys.get(position).is_none_or(|key| *key == own);
        let tables = self.tables.iter().filter(move |(kind, _)| fits(1, kind));
        let all = tables.flat_map(|(kind, table)| table.api_versions().map(move |version| (version, *kind, table)));
        all.filter(move |(version, ..)| fits(0, version)).filter_map(move |(version, kind, table)| {
            let are_namespaces = (version, kind) == ("v1", "Namespace");
            let (patterns, objects) =
                (self.excluded_namespaces, table.in_version(version, namespace, keys.get(2).copied()));
            let objects =
                objects.filter(move |(name, _)| !are_namespaces || !patterns.iter().any(|it| fits_wildcard(it, name)));
            let mut objects = objects.map(|(name, object)| (name, Found::Value(object))).peekable();
            (objects.peek().is_some() && (are_namespaces || !self.is_excluded(namespace)))
                .then_some(([version, kind], objects))
        })
    }
}

/// A branch below the inventory's root exists only while it has an object in it.
impl Data for Inventory<'_> {
    fn get(&self, path: &[&str]) -> Option<Found<'_>> {
        match (path, split(path)) {
            (["inventory"], _) => Some(Found::Branch),
            (["inventory", "namespace"], _) => self.namespaces().next().map(|_| Found::Branch),
            (_, Some((namespace, keys @ [_, _, _]))) => Some(self.parts(namespace, keys).last()?.1.next()?.1),
            (_, place) => place.and_then(|(namespace, keys)| self.parts(namespace, keys).next()).map(|_| Found::Branch),
        }
    }

    fn entries(&self, path: &[&str]) -> Entries<'_> {
        let names: BTreeSet<&str> = match (path, split(path)) {
            ([], _) => ["inventory"].into(),
            (["inventory"], _) => {
                ["cluster", "namespace"].into_iter().filter(|scope| self.get(&["inventory", scope]).is_some()).collect()
            }
            (_, None) => self.namespaces().collect(),
            (_, Some((namespace, keys @ ([] | [_])))) => {
                self.parts(namespace, keys).map(|(own, _)| own[keys.len()]).collect()
            }
            (_, Some((namespace, keys))) => {
                let mut parts = self.parts(namespace, keys).map(|(_, objects)| objects);
                return match (parts.next(), parts.next()) {
                    (Some(only), None) => Box::new(only),
                    (first, second) => Box::new(
                        BTreeMap::from_iter(first.into_iter().chain(second).chain(parts).flatten()).into_iter(),
                    ),
                };
            }
        };
        Box::new(names.into_iter().map(|name| (name, Found::Branch)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};
    use tollgate_engine::Live;
    use tollgate_value::Document;

    use super::*;

    fn widget(version: u64, namespace: u64, name: u64, size: u64) -> Json {
        let namespace = ["", "shop", "blog", "kube-system"][namespace as usize];
        let metadata = json!({"namespace": namespace, "name": format!("w{name}")});
        json!({"apiVersion": format!("example.com/v{version}"), "kind": "Widget", "metadata": metadata, "size": size})
    }

    fn path_of(object: &Json) -> Vec<&str> {
        let [namespace, version, name] =
            [&object["metadata"]["namespace"], &object["apiVersion"], &object["metadata"]["name"]]
                .map(|it| it.as_str().unwrap());
        let scope = if namespace.is_empty() { vec!["cluster"] } else { vec!["namespace", namespace] };
        [&["inventory"], &scope[..], &[version, "Widget", name]].concat()
    }

    /// Gives the tree of the objects' sizes, as listing each branch finds it.
    fn listed(inventory: &Inventory<'_>, path: &[&str]) -> Json {
        assert!(inventory.entries(path).map(|(name, _)| name).is_sorted());
        let entry = |(name, found): (&str, _)| match found {
            Found::Branch => (name.to_owned(), listed(inventory, &[path, &[name]].concat())),
            Found::Value(object) => (name.to_owned(), json!(object.get("size").as_whole())),
        };
        Json::Object(inventory.entries(path).map(entry).collect())
    }

    #[test]
    fn an_inventory_has_the_objects_that_there_were_when_it_was_made() {
        let read = Read { name: "widgets".into(), api_version: "example.com/v1".into(), kind: "Widget".into() };
        let (live, reads, excluded) = (std::sync::Arc::new(Live::default()), [read], ["kube-*".to_owned()]);
        live.params.write().insert(reads[0].as_kind(), Ok(Table::default()));
        let mut state = State::default();
        state.live = Some(live.clone());
        let (mut in_files, mut in_cluster) = (BTreeMap::new(), BTreeMap::new());
        for step in 0..600u64 {
            let random = |salt, limit| twox_hash::XxHash3_64::oneshot_with_seed(salt, &step.to_le_bytes()) % limit;
            let (place, object) =
                ([random(1, 4), random(2, 3)], |version| widget(version, random(1, 4), random(2, 3), step));
            if random(3, 60) == 0 {
                state.add(object(1 + random(4, 2)));
                in_files.insert(place, object(1 + random(4, 2)));
            }
            let mut expected = json!({"inventory": {}});
            for (_, object) in in_files.iter().chain(&in_cluster).filter(|([namespace, _], _)| *namespace != 3) {
                *path_of(object).into_iter().fold(&mut expected, |tree, key| &mut tree[key]) = object["size"].clone();
            }
            let (inventory, object) = (Inventory::new(&state, &reads, &excluded).unwrap(), object(1));
            let mut params = live.params.write();
            let Some(Ok(table)) = params.get_mut(&reads[0].as_kind()) else { unreachable!() };
            if random(5, 3) == 0 {
                table.insert(Document::from_json(&object));
                in_cluster.insert(place, object.clone());
            } else {
                table.remove(&Document::from_json(&object));
                in_cluster.remove(&place);
            }
            assert_eq!(listed(&inventory, &[]), expected, "step {step}");
            let path = path_of(&object);
            for path in (1..=path.len()).map(|length| &path[..length]) {
                match (inventory.get(path), path.iter().fold(&expected, |tree, key| &tree[key])) {
                    (None, Json::Null) | (Some(Found::Branch), Json::Object(_)) => {}
                    (Some(Found::Value(object)), size) => assert_eq!(json!(object.get("size").as_whole()), *size),
                    _ => panic!("step {step}: {path:?}"),
                }
            }
        }
    }
}
