//! The cluster state that policies read: Namespaces, params, the kinds that they declare, and schemas.

mod facts;
mod lookups;
mod table;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde_json::Value as Json;
use tollgate_policy::matching::Resource;
use tollgate_policy::selector::NAMESPACE_NAME_LABEL;
use tollgate_policy::{ParamKind, ParamRef, built_in};
use tollgate_value::{Document, Listing, Value};

use crate::failure::Failure;
use crate::outside::Outside;
use tollgate_policy::shapes::Schemas;

pub use self::facts::{Decisions, Fact, Facts, Found, Reader, Want};
pub use self::lookups::{Lookups, Read};
pub use self::table::Table;

/// This holds what the watches on a cluster have delivered. It outlives any one policy set.
#[derive(Default)]
pub struct Live {
    pub namespaces: RwLock<Table>,
    /// Params, and what policies declare that they read.
    pub params: RwLock<HashMap<ParamKind, Result<Table, Unavailable>>>,
    /// These are the kinds among `params` that cannot be watched now, each with why, or with `None` if it is not served.
    pub unread: RwLock<BTreeMap<ParamKind, Option<String>>>,
    /// By `apiVersion`. Those that could not be read are empty.
    pub schemas: RwLock<HashMap<String, Arc<Schemas>>>,
    /// The served versions, by `resource.group`; `None` if they could not be read.
    pub versions: RwLock<HashMap<String, Option<Arc<[String]>>>>,
    pub decisions: Mutex<Decisions>,
    /// The `x` of the Kubernetes 1.x that kube-apiserver behaves as, once it has been read.
    pub minor_version: RwLock<Option<u64>>,
}

/// This says why the objects of a kind cannot be had.
pub enum Unavailable {
    /// The cluster has no such kind.
    NotServed,
    Unreadable(String),
}

/// The state is what policies know of the cluster, from files and from watches.
#[derive(Default)]
pub struct State {
    /// By API group, then kind.
    tables: foldhash::HashMap<String, foldhash::HashMap<String, Table>>,
    /// The served versions of custom resources, by API group, then resource.
    versions: foldhash::HashMap<String, foldhash::HashMap<String, Vec<String>>>,
    /// Of the definitions in files.
    pub(crate) schemas: Schemas,
    pub live: Option<Arc<Live>>,
    pub(crate) outside: Option<Arc<dyn Outside>>,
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
        objects.into_iter().for_each(|object| state.add(object.json));
        state.tables.values_mut().flat_map(|kinds| kinds.values_mut()).for_each(Table::pack);
        state
    }

    pub fn add(&mut self, mut json: Json) {
        let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
        let group = text(&json["apiVersion"]).split_once('/').map_or("", |(group, _)| group).to_owned();
        let [kind, name] = [&json["kind"], &json["metadata"]["name"]].map(text);
        match (group.as_str(), kind.as_str()) {
            ("", "Namespace") => {
                json["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
                if !json["metadata"]["labels"].is_object() {
                    json["metadata"]["labels"] = Json::Object(Default::default());
                }
                json["metadata"]["labels"][NAMESPACE_NAME_LABEL] = name.as_str().into();
            }
            ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                let spec = &json["spec"];
                self.schemas.add_definition(spec);
                let table = self.table_mut(text(&spec["group"]), text(&spec["names"]["kind"]));
                table.namespaced = Some(spec["scope"] == "Namespaced");
                if let Some(versions) = spec["versions"].as_array() {
                    let served = versions
                        .iter()
                        .filter(|version| version["served"] != false)
                        .map(|version| text(&version["name"]));
                    self.versions
                        .entry(text(&spec["group"]))
                        .or_default()
                        .insert(text(&spec["names"]["plural"]), served.collect());
                }
            }
            _ => {}
        }
        self.table_mut(group, kind).insert(Document::from_json(&json));
    }

    fn table_mut(&mut self, group: String, kind: String) -> &mut Table {
        self.tables.entry(group).or_default().entry(kind).or_default()
    }

    fn table(&self, group: &str, kind: &str) -> Option<&Table> {
        self.tables.get(group)?.get(kind)
    }

    /// Gives each kind that the files have objects of, with its table.
    pub fn tables_in_files(&self) -> impl Iterator<Item = (&str, &Table)> {
        self.tables.values().flatten().map(|(kind, table)| (kind.as_str(), table))
    }

    pub fn namespace(&self, name: &str) -> Option<Arc<Document>> {
        match &self.live {
            Some(live) => live.namespaces.read().cluster_scoped(name),
            None => self.table("", "Namespace")?.cluster_scoped(name),
        }
    }

    /// Gives the `x` of the attached cluster's Kubernetes 1.x, if it is known.
    pub fn minor_version(&self) -> Option<u64> {
        *self.live.as_ref()?.minor_version.read()
    }

    pub fn served_versions(&self, resource: &Resource<'_>) -> Option<&[String]> {
        self.versions.get(resource.group)?.get(resource.resource).map(Vec::as_slice)
    }

    /// Whether the kind exists and its objects are known, even if there are none. `field` is where the policy names it.
    pub fn check(&self, kind: &ParamKind, field: &str) -> Result<(), Failure> {
        let (group, version) = kind.group_version();
        let in_files = self.table(group, &kind.kind).is_some();
        let live = self.live.as_ref().map(|live| live.params.read());
        let cause = match live.as_ref().map(|params| params.get(kind)) {
            None if in_files || built_in::is_namespaced(group, &kind.kind).is_some() => return Ok(()),
            Some(Some(Err(Unavailable::NotServed))) if in_files => return Ok(()),
            Some(Some(Ok(_))) => return Ok(()),
            None | Some(Some(Err(Unavailable::NotServed))) => String::new(),
            Some(Some(Err(Unavailable::Unreadable(cause)))) => format!(": {cause}"),
            Some(None) => ": it has not been read yet".into(),
        };
        Err(Failure::error(format!(
            "failed to find resource referenced by {field}: '{group}/{version}, Kind={}'{cause}",
            kind.kind
        )))
    }

    /// The cluster's objects of a kind, and those only in files. `None` stands for any namespace or name.
    pub fn objects(
        &self,
        kind: &ParamKind,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Result<Arc<Listing>, Failure> {
        let files = self.table(kind.group_version().0, &kind.kind);
        if let Some(live) = &self.live
            && let Some(Ok(table)) = live.params.read().get(kind)
        {
            let mut only_in_files =
                files.into_iter().flat_map(|it| it.find(namespace, name)).filter(|it| !table.has(it)).peekable();
            return Ok(match only_in_files.peek() {
                None => table.list(namespace, name),
                Some(_) => Arc::new(table.find(namespace, name).chain(only_in_files).cloned().collect()),
            });
        }
        self.check(kind, "reads")?;
        // The watch may have delivered the kind just now.
        let is_live = self.live.as_ref().is_some_and(|live| live.params.read().get(kind).is_some_and(Result::is_ok));
        if is_live {
            return self.objects(kind, namespace, name);
        }
        Ok(files.map_or_else(|| Arc::new(Listing::from_iter([])), |files| files.list(namespace, name)))
    }

    /// The params that `reference` selects for a request in `namespace`: the cluster's, and those only in files.
    pub fn params(
        &self,
        kind: &ParamKind,
        reference: &ParamRef,
        namespace: &str,
    ) -> Result<Vec<Arc<Document>>, Failure> {
        let group = kind.group_version().0;
        let files = self.table(group, &kind.kind);
        if let Some(live) = &self.live {
            if let Some(Ok(table)) = live.params.read().get(kind) {
                let mut found = table.select(reference, namespace).map_err(Failure::error)?;
                let in_files = files.and_then(|files| files.select(reference, namespace).ok());
                found.extend(in_files.into_iter().flatten().filter(|param| !table.has(param)));
                return Ok(found);
            }
            // The kind can have gone since the policy was matched.
            self.check(kind, "paramKind")?;
        }
        if let Some(files) = files {
            return files.select(reference, namespace).map_err(Failure::error);
        }
        let mut none = Table::default();
        none.namespaced = built_in::is_namespaced(group, &kind.kind);
        none.select(reference, namespace).map_err(Failure::error)
    }
}
