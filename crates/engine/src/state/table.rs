//! The objects of one kind, and which of them a `paramRef` selects.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{self, Included, Unbounded};
use std::sync::{Arc, OnceLock};

use tollgate_policy::ParamRef;
use tollgate_value::{Document, Listing, Value, prefetch};

use super::label;

/// This is one level of a table: its namespaces, or the objects in one of them.
#[derive(Clone)]
struct Level<T> {
    by_name: BTreeMap<Arc<str>, T>,
    /// This has all objects below the level. It is made when they are first listed, and dropped when one changes.
    listing: OnceLock<Arc<Listing>>,
}

impl<T> Default for Level<T> {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), listing: OnceLock::new() }
    }
}

impl<T: Clone> Level<T> {
    /// Gives the entries for a change. If a snapshot shares the level, it is copied first.
    fn edit(self: &mut Arc<Self>) -> &mut BTreeMap<Arc<str>, T> {
        let own = Arc::make_mut(self);
        own.listing.take();
        &mut own.by_name
    }
}

impl Level<Arc<Document>> {
    fn list(&self) -> &Arc<Listing> {
        self.listing.get_or_init(|| Arc::new(self.by_name.values().cloned().collect()))
    }

    /// Gives the object at a position in the order of names, to a loop that will go on to the next ones.
    fn visit(&self, position: usize) -> Value<'_> {
        let all = self.list().values();
        prefetch::ahead_of(all, position);
        all[position]
    }
}

/// A table holds the objects of one kind, by namespace and name. Cluster-scoped objects are under the empty namespace.
///
/// A clone is a snapshot that copies nothing. A change during its life copies only the names in one namespace, and those of
/// the namespaces.
#[derive(Clone, Default)]
pub struct Table {
    namespaces: Arc<Level<Arc<Level<Arc<Document>>>>>,
    api_versions: Arc<BTreeSet<String>>,
    /// The scope, if it is known.
    pub namespaced: Option<bool>,
}

fn api_version(object: Value<'_>) -> &str {
    object.get("apiVersion").as_str().unwrap_or_default()
}

fn place(object: &Document) -> [&str; 2] {
    ["namespace", "name"].map(|field| object.value().get("metadata").get(field).as_str().unwrap_or_default())
}

/// Gives the range of one key, or of all.
fn bounds(key: Option<&str>) -> (Bound<&str>, Bound<&str>) {
    key.map_or((Unbounded, Unbounded), |key| (Included(key), Included(key)))
}

impl Table {
    pub fn insert(&mut self, object: Document) {
        if !self.api_versions.contains(api_version(object.value())) {
            Arc::make_mut(&mut self.api_versions).insert(api_version(object.value()).to_owned());
        }
        let [namespace, name] = place(&object).map(Arc::from);
        self.namespaces.edit().entry(namespace).or_default().edit().insert(name, Arc::new(object));
    }

    pub fn remove(&mut self, object: &Document) {
        let ([namespace, name], all) = (place(object), self.namespaces.edit());
        if all.get_mut(namespace).is_some_and(|own| own.edit().remove(name).is_some() && own.by_name.is_empty()) {
            all.remove(namespace);
        }
    }

    /// Copies the objects in the order in which they are listed, so that a policy which visits all of them reads memory
    /// from one end to the other. kube-apiserver sends its objects in this order, and files have them in any.
    pub(super) fn pack(&mut self) {
        let mut packed = Self { namespaced: self.namespaced, ..Self::default() };
        self.find(None, None).for_each(|object| packed.insert(Document::new(object.value())));
        *self = packed;
    }

    /// Gives the namespaces that have objects, in order.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.namespaces.by_name.keys().map(|name| &**name)
    }

    /// Gives each `apiVersion` that an object in the table has or had.
    pub fn api_versions(&self) -> impl Iterator<Item = &str> {
        self.api_versions.iter().map(String::as_str)
    }

    /// Gives a namespace's objects of one `apiVersion`, in the order of their names. With a `name`, only that is visited.
    pub fn in_version<'a>(
        &'a self,
        version: &str,
        namespace: &str,
        name: Option<&str>,
    ) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let (version, is_mixed) = (self.api_versions.get(version), self.api_versions.len() > 1);
        let own = version.and_then(|_| self.namespaces.by_name.get(namespace));
        let objects = own.map(|own| {
            // A caller that wants one object, or to know whether there is any, does not have the list made.
            own.by_name.range::<str, _>(bounds(name)).enumerate().map(|(position, (name, object))| {
                (&**name, if position == 0 { object.value() } else { own.visit(position) })
            })
        });
        let all = objects.into_iter().flatten();
        all.filter(move |(_, object)| !is_mixed || version.is_some_and(|it| it == api_version(*object)))
    }

    fn in_namespace(&self, namespace: &str) -> Option<&BTreeMap<Arc<str>, Arc<Document>>> {
        self.namespaces.by_name.get(namespace).map(|own| &own.by_name)
    }

    fn get(&self, [namespace, name]: [&str; 2]) -> Option<&Arc<Document>> {
        self.in_namespace(namespace)?.get(name)
    }

    pub(super) fn cluster_scoped(&self, name: &str) -> Option<Arc<Document>> {
        self.get(["", name]).cloned()
    }

    /// `None` stands for any. Only what is found is visited.
    pub(super) fn find<'a>(
        &'a self,
        namespace: Option<&'a str>,
        name: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Arc<Document>> {
        let places = self.namespaces.by_name.range::<str, _>(bounds(namespace));
        places.flat_map(move |(_, own)| own.by_name.range::<str, _>(bounds(name))).map(|(_, object)| object)
    }

    /// Lists what `find` finds. Reviews share the list of a namespace or of the whole table until an object in it changes.
    pub(super) fn list(&self, namespace: Option<&str>, name: Option<&str>) -> Arc<Listing> {
        let make = || Arc::new(self.find(namespace, name).cloned().collect());
        match (namespace, name) {
            (None, None) => self.namespaces.listing.get_or_init(make).clone(),
            (Some(own), None) => self.namespaces.by_name.get(own).map_or_else(make, |own| own.list().clone()),
            (_, Some(_)) => make(),
        }
    }

    pub(super) fn has(&self, object: &Document) -> bool {
        self.get(place(object)).is_some()
    }

    /// The params that `reference` selects for a request in `namespace`, by name.
    pub(super) fn select(&self, reference: &ParamRef, namespace: &str) -> Result<Vec<Arc<Document>>, &'static str> {
        let cluster_scoped = self.in_namespace("");
        let only_cluster_scoped = match cluster_scoped {
            Some(_) => self.namespaces.by_name.len() == 1,
            None => self.namespaces.by_name.is_empty() && self.namespaced == Some(false),
        };
        let places = match (reference.namespace.as_str(), namespace) {
            ("", _) if only_cluster_scoped => [cluster_scoped, None],
            (_, _) if only_cluster_scoped => {
                return Err("paramRef.namespace must not be provided for a cluster-scoped `paramKind`");
            }
            ("", "") if cluster_scoped.is_none() => {
                return Err("cannot use namespaced paramRef in policy binding that matches cluster-scoped resources");
            }
            ("", "") => [cluster_scoped, None],
            ("", namespace) => [cluster_scoped, self.in_namespace(namespace)],
            (namespace, _) => [None, self.in_namespace(namespace)],
        };
        let places = places.into_iter().flatten();
        Ok(match &reference.selector {
            Some(selector) => places
                .flat_map(|objects| objects.values())
                .filter(|param| selector.matches(label(param.value())))
                .cloned()
                .collect(),
            None => places.filter_map(|objects| objects.get(&*reference.name)).cloned().collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// This has the size of each object, by its namespace and name.
    type Sizes = BTreeMap<[&'static str; 2], u64>;

    const NAMESPACES: [&str; 3] = ["", "blog", "shop"];
    const NAMES: [&str; 3] = ["a", "b", "c"];

    fn widget([namespace, name]: [&str; 2], size: u64) -> Document {
        Document::from_json(
            &json!({"apiVersion": "v1", "metadata": {"namespace": namespace, "name": name}, "size": size}),
        )
    }

    fn assert_lists(table: &Table, sizes: &Sizes) {
        let or_any = |all: [&'static str; 3]| all.map(Some).into_iter().chain([None]);
        for wanted in or_any(NAMESPACES).flat_map(|namespace| or_any(NAMES).map(move |name| [namespace, name])) {
            let fits = |place: &[&str; 2]| place.iter().zip(wanted).all(|(own, it)| it.is_none_or(|it| it == *own));
            let expected = sizes.iter().filter(|(place, _)| fits(place)).map(|(_, size)| Some(i128::from(*size)));
            let listing = table.list(wanted[0], wanted[1]);
            let listed = listing.values().iter().map(|object| object.get("size").as_whole());
            assert_eq!(Vec::from_iter(listed), Vec::from_iter(expected), "{wanted:?}");
            if let Some(namespace) = wanted[0] {
                let visited = table.in_version("v1", namespace, wanted[1]);
                let expected = sizes.iter().filter(|(place, _)| fits(place));
                assert_eq!(
                    Vec::from_iter(visited.map(|(name, object)| (name, object.get("size").as_whole()))),
                    Vec::from_iter(expected.map(|([_, name], size)| (*name, Some(i128::from(*size))))),
                );
            }
        }
    }

    #[test]
    fn a_list_shows_every_change_to_its_table_and_none_made_after_a_snapshot() {
        let (mut table, mut sizes) = (Table::default(), Sizes::new());
        for step in 0..500u64 {
            let random = |salt| twox_hash::XxHash3_64::oneshot_with_seed(salt, &step.to_le_bytes()) as usize;
            let place = [NAMESPACES[random(1) % 3], NAMES[random(2) % 3]];
            let snapshot = (random(3) % 2 == 0).then(|| (table.clone(), sizes.clone()));
            match random(4) % 9 {
                0 => table.pack(),
                1..5 => {
                    table.insert(widget(place, step));
                    sizes.insert(place, step);
                }
                _ => {
                    table.remove(&widget(place, step));
                    sizes.remove(&place);
                }
            }
            snapshot.iter().for_each(|(table, sizes)| assert_lists(table, sizes));
            assert_lists(&table, &sizes);
        }
    }

    #[test]
    fn a_list_is_made_again_only_after_a_change_to_what_it_covers() {
        let mut table = Table::default();
        NAMESPACES.into_iter().for_each(|namespace| table.insert(widget([namespace, "a"], 1)));
        let scopes = [None, Some("blog"), Some("shop")];
        let before = scopes.map(|namespace| (namespace, table.list(namespace, None)));
        let kept = |table: &Table| before.each_ref().map(|(scope, list)| Arc::ptr_eq(list, &table.list(*scope, None)));
        assert_eq!(kept(&table), [true; 3]);
        table.insert(widget(["shop", "a"], 2));
        assert_eq!(kept(&table), [false, true, false]);
    }
}
