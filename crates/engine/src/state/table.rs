//! The objects of one kind, and which of them a `paramRef` selects.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Included, Unbounded};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use tollgate_policy::ParamRef;
use tollgate_value::{Document, Value};

use super::label;

/// How many of its latest changes a table remembers.
const MAX_CHANGES: usize = 256;

/// A table holds the objects of one kind, by namespace and name. Cluster-scoped objects are under the empty namespace.
#[derive(Default)]
pub struct Table {
    objects: BTreeMap<String, BTreeMap<String, Stored>>,
    /// The latest changes, oldest first: the stamp that each left, and the namespace and name of its object.
    changes: VecDeque<(u64, [String; 2])>,
    /// The scope, if it is known.
    pub namespaced: Option<bool>,
}

struct Stored {
    document: Arc<Document>,
    /// This is the object in the form that an evaluator first asked for. See [`Table::converted`].
    converted: OnceLock<Box<dyn Any + Send + Sync>>,
}

fn place(object: &Document) -> [&str; 2] {
    ["namespace", "name"].map(|field| object.value().get("metadata").get(field).as_str().unwrap_or_default())
}

impl Table {
    pub fn insert(&mut self, object: Document) {
        self.record(place(&object));
        let [namespace, name] = place(&object).map(str::to_owned);
        let stored = Stored { document: Arc::new(object), converted: OnceLock::new() };
        self.objects.entry(namespace).or_default().insert(name, stored);
    }

    pub fn remove(&mut self, object: &Document) {
        let [namespace, name] = place(object);
        self.record([namespace, name]);
        if self.objects.get_mut(namespace).is_some_and(|objects| objects.remove(name).is_some() && objects.is_empty()) {
            self.objects.remove(namespace);
        }
    }

    fn record(&mut self, place: [&str; 2]) {
        static CHANGES: AtomicU64 = AtomicU64::new(1);
        if self.changes.len() == MAX_CHANGES {
            self.changes.pop_front();
        }
        self.changes.push_back((CHANGES.fetch_add(1, Ordering::Relaxed), place.map(str::to_owned)));
    }

    /// Two tables with one stamp have the same objects.
    pub fn stamp(&self) -> u64 {
        self.changes.back().map_or(0, |(stamp, _)| *stamp)
    }

    /// The namespace and name of each object that has changed since the table had this stamp. It is `None` if that was
    /// too long ago, or if the stamp is another table's.
    pub fn changes_since(&self, stamp: u64) -> Option<impl Iterator<Item = [&str; 2]> + use<'_>> {
        let first = match self.changes.binary_search_by_key(&stamp, |(own, _)| *own) {
            Ok(position) => position + 1,
            Err(_) if stamp == 0 && self.changes.len() < MAX_CHANGES => 0,
            Err(_) => return None,
        };
        Some(self.changes.range(first..).map(|(_, place)| place.each_ref().map(String::as_str)))
    }

    /// The namespace and name of every object.
    pub fn places(&self) -> impl Iterator<Item = [&str; 2]> {
        self.objects.iter().flat_map(|(namespace, objects)| objects.keys().map(move |name| [&**namespace, &**name]))
    }

    fn get(&self, [namespace, name]: [&str; 2]) -> Option<&Stored> {
        self.objects.get(namespace)?.get(name)
    }

    pub fn api_version(&self, place: [&str; 2]) -> Option<&str> {
        Some(self.get(place)?.document.value().get("apiVersion").as_str().unwrap_or_default())
    }

    /// Gives an object in an evaluator's own form. The first form that is asked for is kept until the object changes.
    pub fn converted<T: Any + Clone + Send + Sync>(&self, place: [&str; 2], convert: fn(Value<'_>) -> T) -> Option<T> {
        let Stored { document, converted } = self.get(place)?;
        let kept = converted.get_or_init(|| Box::new(convert(document.value()))).downcast_ref();
        Some(kept.cloned().unwrap_or_else(|| convert(document.value())))
    }

    pub(super) fn cluster_scoped(&self, name: &str) -> Option<Arc<Document>> {
        self.get(["", name]).map(|stored| stored.document.clone())
    }

    /// `None` stands for any. Only what is found is visited.
    pub(super) fn find<'a>(
        &'a self,
        namespace: Option<&'a str>,
        name: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Arc<Document>> {
        let bounds = |key: Option<_>| key.map_or((Unbounded, Unbounded), |key| (Included(key), Included(key)));
        let places = self.objects.range::<str, _>(bounds(namespace));
        places.flat_map(move |(_, objects)| objects.range::<str, _>(bounds(name))).map(|(_, stored)| &stored.document)
    }

    pub(super) fn has(&self, object: &Document) -> bool {
        self.get(place(object)).is_some()
    }

    /// The params that `reference` selects for a request in `namespace`, by name.
    pub(super) fn select(&self, reference: &ParamRef, namespace: &str) -> Result<Vec<Arc<Document>>, &'static str> {
        let cluster_scoped = self.objects.get("");
        let only_cluster_scoped = match cluster_scoped {
            Some(_) => self.objects.len() == 1,
            None => self.objects.is_empty() && self.namespaced == Some(false),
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
            ("", namespace) => [cluster_scoped, self.objects.get(namespace)],
            (namespace, _) => [None, self.objects.get(namespace)],
        };
        let places = places.into_iter().flatten();
        Ok(match &reference.selector {
            Some(selector) => places
                .flat_map(BTreeMap::values)
                .map(|stored| &stored.document)
                .filter(|param| selector.matches(label(param.value())))
                .cloned()
                .collect(),
            None => places.filter_map(|objects| objects.get(&reference.name)).map(|it| it.document.clone()).collect(),
        })
    }
}
