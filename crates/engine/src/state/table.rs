//! The objects of one kind, and which of them a `paramRef` selects.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use tollgate_cel::Document;
use tollgate_policy::ParamRef;

use super::label;

/// By namespace and name. Cluster-scoped objects are under the empty namespace.
#[derive(Default)]
pub struct Table {
    objects: BTreeMap<String, BTreeMap<String, Arc<Document>>>,
    /// For each namespace, once Rego has asked: its objects by `apiVersion` and name.
    converted: BTreeMap<String, OnceLock<Vec<(String, tollgate_rego::Value)>>>,
    stamp: u64,
    /// The scope, if it is known.
    pub namespaced: Option<bool>,
}

fn place(object: &Document) -> [&str; 2] {
    ["namespace", "name"].map(|field| object.value().get("metadata").get(field).as_str().unwrap_or_default())
}

impl Table {
    pub fn insert(&mut self, object: Document) {
        let [namespace, name] = place(&object).map(str::to_owned);
        self.touch(&namespace);
        self.objects.entry(namespace).or_default().insert(name, Arc::new(object));
    }

    fn touch(&mut self, namespace: &str) {
        static CHANGES: AtomicU64 = AtomicU64::new(1);
        self.stamp = CHANGES.fetch_add(1, Ordering::Relaxed);
        self.converted.insert(namespace.to_owned(), OnceLock::new());
    }

    /// Two tables with one stamp have the same objects.
    pub(super) fn stamp(&self) -> u64 {
        self.stamp
    }

    /// Each namespace and `apiVersion`, with its objects by name.
    pub(super) fn for_rego(&self) -> impl Iterator<Item = (&str, &str, &tollgate_rego::Value)> {
        self.objects.iter().flat_map(|(namespace, objects)| {
            let versions = self.converted[namespace].get_or_init(|| {
                let mut versions = BTreeMap::<_, Vec<_>>::new();
                for (name, object) in objects {
                    let version = object.value().get("apiVersion").as_str().unwrap_or_default();
                    versions.entry(version).or_default().push((&**name, tollgate_rego::convert(object.value())));
                }
                versions.into_iter().map(|(version, all)| (version.to_owned(), tollgate_rego::object(all))).collect()
            });
            versions.iter().map(move |(version, objects)| (&**namespace, &**version, objects))
        })
    }

    pub fn remove(&mut self, object: &Document) {
        let [namespace, name] = place(object);
        self.touch(namespace);
        if self.objects.get_mut(namespace).is_none_or(|objects| objects.remove(name).is_some() && objects.is_empty()) {
            self.objects.remove(namespace);
            self.converted.remove(namespace);
        }
    }

    pub(super) fn cluster_scoped(&self, name: &str) -> Option<Arc<Document>> {
        self.objects.get("")?.get(name).cloned()
    }

    /// `None` stands for any. Only what is found is visited.
    pub(super) fn find<'a>(
        &'a self,
        namespace: Option<&'a str>,
        name: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Arc<Document>> {
        let bounds = |key: Option<_>| key.map_or((Unbounded, Unbounded), |key| (Included(key), Included(key)));
        let places = self.objects.range::<str, _>(bounds(namespace));
        places.flat_map(move |(_, objects)| objects.range::<str, _>(bounds(name))).map(|(_, object)| object)
    }

    pub(super) fn has(&self, object: &Document) -> bool {
        let [namespace, name] = place(object);
        self.objects.get(namespace).is_some_and(|objects| objects.contains_key(name))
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
                .filter(|param| selector.matches(label(param.value())))
                .cloned()
                .collect(),
            None => places.filter_map(|objects| objects.get(&reference.name)).cloned().collect(),
        })
    }
}
