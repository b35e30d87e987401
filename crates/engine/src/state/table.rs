//! The objects of one kind, and which of them a `paramRef` selects.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{self, Included, Unbounded};
use std::sync::Arc;

use tollgate_policy::ParamRef;
use tollgate_value::Document;

use super::label;

/// A clone of this shares its entries, until one of the two is changed.
type ByName<T> = Arc<BTreeMap<Arc<str>, T>>;

/// A table holds the objects of one kind, by namespace and name. Cluster-scoped objects are under the empty namespace.
///
/// A clone is a snapshot that copies nothing. A change during its life copies only the names in one namespace, and those of
/// the namespaces.
#[derive(Clone, Default)]
pub struct Table {
    objects: ByName<ByName<Arc<Document>>>,
    api_versions: Arc<BTreeSet<String>>,
    /// The scope, if it is known.
    pub namespaced: Option<bool>,
}

fn api_version(object: &Document) -> &str {
    object.value().get("apiVersion").as_str().unwrap_or_default()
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
        if !self.api_versions.contains(api_version(&object)) {
            Arc::make_mut(&mut self.api_versions).insert(api_version(&object).to_owned());
        }
        let [namespace, name] = place(&object).map(Arc::from);
        Arc::make_mut(Arc::make_mut(&mut self.objects).entry(namespace).or_default()).insert(name, Arc::new(object));
    }

    pub fn remove(&mut self, object: &Document) {
        let ([namespace, name], all) = (place(object), Arc::make_mut(&mut self.objects));
        if all.get_mut(namespace).is_some_and(|own| Arc::make_mut(own).remove(name).is_some() && own.is_empty()) {
            all.remove(namespace);
        }
    }

    /// Gives the namespaces that have objects, in order.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.objects.keys().map(|name| &**name)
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
    ) -> impl Iterator<Item = (&'a str, &'a Document)> + use<'a> {
        let (version, is_mixed) = (self.api_versions.get(version), self.api_versions.len() > 1);
        let objects = version.and_then(|_| self.objects.get(namespace)).map(|it| it.range::<str, _>(bounds(name)));
        let all = objects.into_iter().flatten().map(|(name, object)| (&**name, &**object));
        all.filter(move |(_, object)| !is_mixed || version.is_some_and(|it| it == api_version(object)))
    }

    fn get(&self, [namespace, name]: [&str; 2]) -> Option<&Arc<Document>> {
        self.objects.get(namespace)?.get(name)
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
        let places = self.objects.range::<str, _>(bounds(namespace));
        places.flat_map(move |(_, objects)| objects.range::<str, _>(bounds(name))).map(|(_, object)| object)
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
                .flat_map(|objects| objects.values())
                .filter(|param| selector.matches(label(param.value())))
                .cloned()
                .collect(),
            None => places.filter_map(|objects| objects.get(&*reference.name)).cloned().collect(),
        })
    }
}
