//! Where the cluster serves a resource or a kind, and its schemas.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::api::{CALL_TIMEOUT, JSON, escape};
use crate::{Api, Error};

/// This names the resource or the kind that discovery is asked for.
#[derive(Clone, Debug)]
pub enum Wanted {
    /// `resource` or `resource.group`, in the version that the cluster prefers.
    Resource(String),
    Kind {
        api_version: String,
        kind: String,
    },
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resource(resource) => f.write_str(resource),
            Self::Kind { api_version, kind } => write!(f, "{api_version} {kind}"),
        }
    }
}

/// This says in which API version, and under which names, the cluster serves a kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Served {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

fn prefix(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn preferred_first(group: &Json) -> impl Iterator<Item = String> {
    let versions = [&group["preferredVersion"]].into_iter().chain(items(&group["versions"]));
    versions.filter_map(|version| Some(version["groupVersion"].as_str()?.to_owned()))
}

impl Served {
    fn new(api_version: &str, resource: &Json) -> Self {
        let [kind, plural] = ["kind", "name"].map(|field| resource[field].as_str().unwrap_or_default().to_owned());
        Self { api_version: api_version.to_owned(), kind, plural, namespaced: resource["namespaced"] == true }
    }

    /// Gives `plural`, or `plural.group`.
    pub fn resource(&self) -> String {
        self.api_version
            .split_once('/')
            .map_or_else(|| self.plural.clone(), |(group, _)| format!("{}.{group}", self.plural))
    }

    /// Gives the API group and the version.
    pub fn group_version(&self) -> (&str, &str) {
        self.api_version.split_once('/').unwrap_or(("", &self.api_version))
    }

    /// Tells whether one of its objects could have this namespace and name. In a path, others would name something else.
    pub fn can_have(&self, namespace: &str, name: &str) -> bool {
        let is_segment = |text: &str| !matches!(text, "" | "." | "..") && !text.contains(['/', '%']);
        is_segment(name) && if self.namespaced { is_segment(namespace) } else { namespace.is_empty() }
    }

    /// Over all namespaces.
    pub fn collection(&self) -> String {
        format!("{}/{}", prefix(&self.api_version), self.plural)
    }

    pub fn collection_in(&self, namespace: &str) -> String {
        format!("{}/namespaces/{}/{}", prefix(&self.api_version), escape(namespace), self.plural)
    }

    pub fn object(&self, namespace: &str, name: &str) -> String {
        let scope = if self.namespaced { format!("/namespaces/{}", escape(namespace)) } else { String::new() };
        format!("{}{scope}/{}/{}", prefix(&self.api_version), self.plural, escape(name))
    }
}

impl Api {
    pub async fn discover(&self, wanted: &Wanted) -> Result<Option<Served>, Error> {
        let (api_versions, field, value) = match wanted {
            Wanted::Kind { api_version, kind } => (vec![api_version.clone()], "kind", kind.as_str()),
            Wanted::Resource(resource) => match resource.split_once('.') {
                Some((plural, group)) => (self.versions(group).await?, "name", plural),
                None => (vec!["v1".to_owned()], "name", resource.as_str()),
            },
        };
        for api_version in api_versions {
            let list = match self.get(&prefix(&api_version)).await? {
                None if api_version == "v1" => return Err(Error::NotKubernetes),
                list => list.unwrap_or_default(),
            };
            let is_main = |resource: &&Json| resource["name"].as_str().is_some_and(|name| !name.contains('/'));
            if let Some(resource) =
                items(&list["resources"]).iter().filter(is_main).find(|resource| resource[field] == value)
            {
                return Ok(Some(Served::new(&api_version, resource)));
            }
        }
        Ok(None)
    }

    /// Every group's `apiVersion`s, with its preferred one first.
    pub async fn api_versions(&self) -> Result<Vec<String>, Error> {
        let groups = self.get("/apis").await?.ok_or(Error::Malformed)?;
        let mut all = vec!["v1".to_owned()];
        for version in items(&groups["groups"]).iter().flat_map(preferred_first) {
            if !all.contains(&version) {
                all.push(version);
            }
        }
        Ok(all)
    }

    /// The resources of an `apiVersion` that are written and can be listed.
    pub async fn stored_resources(&self, api_version: &str) -> Result<Vec<Served>, Error> {
        let list = self.get(&prefix(api_version)).await?.unwrap_or_default();
        let is_stored = |resource: &&Json| {
            ["list", "create"].iter().all(|verb| items(&resource["verbs"]).contains(&(*verb).into()))
        };
        Ok(items(&list["resources"])
            .iter()
            .filter(is_stored)
            .map(|resource| Served::new(api_version, resource))
            .collect())
    }

    /// Gives the kinds of an API group, each in the version that the cluster prefers for it.
    pub async fn kinds_in(&self, group: &str) -> Result<Vec<Served>, Error> {
        let (mut kinds, mut asked) = (Vec::<Served>::new(), HashSet::new());
        for api_version in self.versions(group).await?.into_iter().filter(|it| asked.insert(it.clone())) {
            let list = self.get(&prefix(&api_version)).await?.unwrap_or_default();
            let served = items(&list["resources"]).iter().map(|resource| Served::new(&api_version, resource));
            let new = Vec::from_iter(
                served.filter(|it| !it.plural.contains('/') && kinds.iter().all(|old| old.plural != it.plural)),
            );
            kinds.extend(new);
        }
        Ok(kinds)
    }

    /// The versions in which `resource.group` is served.
    pub async fn served_versions(&self, name: &str) -> Result<Vec<String>, Error> {
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        let (mut api_versions, mut served) = (self.versions(group).await?, Vec::new());
        api_versions.sort();
        api_versions.dedup();
        for api_version in api_versions {
            let list = self.get(&prefix(&api_version)).await?.unwrap_or_default();
            if items(&list["resources"]).iter().any(|resource| resource["name"] == plural) {
                served.extend(api_version.rsplit('/').next().map(str::to_owned));
            }
        }
        Ok(served)
    }

    /// The path of each `apiVersion`'s OpenAPI document. It changes when the document does.
    pub async fn openapi_index(&self) -> Result<HashMap<String, String>, Error> {
        let index = self.get("/openapi/v3").await?.ok_or(Error::Malformed)?;
        let entries = index["paths"].as_object().into_iter().flatten().filter_map(|(name, entry)| {
            let api_version = name.strip_prefix("apis/").or(name.strip_prefix("api/"))?;
            Some((api_version.to_owned(), entry["serverRelativeURL"].as_str()?.to_owned()))
        });
        Ok(entries.collect())
    }

    /// It is not parsed here, since it may have megabytes.
    pub async fn openapi_document(&self, path: &str) -> Result<impl AsRef<[u8]> + Send + use<>, Error> {
        self.read(path, JSON, CALL_TIMEOUT).await
    }

    /// The preferred one comes first.
    async fn versions(&self, group: &str) -> Result<Vec<String>, Error> {
        let group = self.get(&format!("/apis/{}", escape(group))).await?.unwrap_or_default();
        Ok(preferred_first(&group).collect())
    }
}
