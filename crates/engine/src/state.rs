//! The cluster state that policies read: Namespaces and params.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value as Json;
use tollgate_cel::{Document, Value};
use tollgate_policy::matching::Resource;
use tollgate_policy::selector::NAMESPACE_NAME_LABEL;
use tollgate_policy::{ParamKind, ParamRef, built_in};

/// The objects of one kind, by namespace and name. Cluster-scoped ones are under the empty namespace.
#[derive(Default)]
struct Table {
    objects: BTreeMap<String, BTreeMap<String, Arc<Document>>>,
    /// The scope, if a definition gives it.
    namespaced: Option<bool>,
}

#[derive(Default)]
pub(crate) struct State {
    /// By API group, then kind.
    tables: foldhash::HashMap<String, foldhash::HashMap<String, Table>>,
    /// The served versions of custom resources, by API group, then resource.
    versions: foldhash::HashMap<String, foldhash::HashMap<String, Vec<String>>>,
}

pub(crate) fn label<'a>(object: Value<'a>) -> impl Fn(&str) -> Option<&'a str> {
    let labels = object.get("metadata").get("labels");
    move |key| match labels {
        Value::Map(labels) => labels.field(key).map(|value| value.as_str().unwrap_or_default()),
        _ => None,
    }
}

impl State {
    pub fn new(objects: Vec<tollgate_policy::Document>) -> Self {
        let mut state = Self::default();
        for object in objects {
            let group = object.api_version().split_once('/').map_or("", |(group, _)| group).to_owned();
            let [kind, mut namespace, name] = [object.kind(), object.namespace(), object.name()].map(str::to_owned);
            let mut json = object.json;
            match (group.as_str(), kind.as_str()) {
                ("", "Namespace") => {
                    namespace.clear();
                    if !json["metadata"]["labels"].is_object() {
                        json["metadata"]["labels"] = Json::Object(Default::default());
                    }
                    json["metadata"]["labels"][NAMESPACE_NAME_LABEL] = name.as_str().into();
                }
                ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                    let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
                    let spec = &json["spec"];
                    let table = state.table_mut(text(&spec["group"]), text(&spec["names"]["kind"]));
                    table.namespaced = Some(spec["scope"] == "Namespaced");
                    if let Some(versions) = spec["versions"].as_array() {
                        let served = versions
                            .iter()
                            .filter(|version| version["served"] != false)
                            .map(|version| text(&version["name"]));
                        state
                            .versions
                            .entry(text(&spec["group"]))
                            .or_default()
                            .insert(text(&spec["names"]["plural"]), served.collect());
                    }
                }
                _ => {}
            }
            let table = state.table_mut(group, kind);
            table.objects.entry(namespace).or_default().insert(name, Arc::new(Document::from_json(&json)));
        }
        state
    }

    fn table_mut(&mut self, group: String, kind: String) -> &mut Table {
        self.tables.entry(group).or_default().entry(kind).or_default()
    }

    fn table(&self, group: &str, kind: &str) -> Option<&Table> {
        self.tables.get(group)?.get(kind)
    }

    pub fn namespace(&self, name: &str) -> Option<Arc<Document>> {
        self.table("", "Namespace")?.objects.get("")?.get(name).cloned()
    }

    pub fn served_versions(&self, resource: &Resource<'_>) -> Option<&[String]> {
        self.versions.get(resource.group)?.get(resource.resource).map(Vec::as_slice)
    }

    /// Whether the kind exists, even if no object of it does.
    pub fn knows(&self, kind: &ParamKind) -> bool {
        let (group, _) = kind.group_version();
        built_in::is_namespaced(group, &kind.kind).is_some() || self.table(group, &kind.kind).is_some()
    }

    /// The params that `reference` selects for a request in `namespace`, by name.
    pub fn params(
        &self,
        kind: &ParamKind,
        reference: &ParamRef,
        namespace: &str,
    ) -> Result<Vec<Arc<Document>>, &'static str> {
        let (group, empty) = (kind.group_version().0, Table::default());
        let table = self.table(group, &kind.kind).unwrap_or(&empty);
        let cluster_scoped = table.objects.get("");
        let only_cluster_scoped = match cluster_scoped {
            Some(_) => table.objects.len() == 1,
            None => {
                table.objects.is_empty()
                    && table.namespaced.or_else(|| built_in::is_namespaced(group, &kind.kind)) == Some(false)
            }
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
            ("", namespace) => [cluster_scoped, table.objects.get(namespace)],
            (namespace, _) => [None, table.objects.get(namespace)],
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
