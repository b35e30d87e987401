//! The resource and the scope of an object.

use std::sync::Arc;

use serde_json::Value as Json;
use tollgate_policy::{built_in, tenants};

use super::{items, text};

/// A kind is the type of an object, with what is known of how the cluster serves it.
#[derive(Clone)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub resource: String,
    pub is_namespaced: bool,
    /// The `openAPIV3Schema` of a custom kind, if its definition is among the files.
    pub schema: Option<Arc<Json>>,
    /// Whether `status` is written only through its subresource.
    pub has_status: bool,
}

impl Kind {
    /// As it is if it is built in, or else as most custom kinds are.
    pub fn usual(api_version: &str, kind: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let is_namespaced =
            built_in::is_namespaced(group, kind).unwrap_or(group != "tollgate.dev" || tenants::is_kind(kind));
        let [group, version, kind] = [group, version, kind].map(str::to_owned);
        Self { resource: built_in::plural(&kind), group, version, kind, is_namespaced, schema: None, has_status: true }
    }

    /// Gives a kind for each version of a CustomResourceDefinition.
    pub fn defined_by(definition: &Json) -> impl Iterator<Item = Self> {
        let spec = &definition["spec"];
        items(&spec["versions"]).iter().map(move |version| {
            let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
            Self {
                resource: text(&spec["names"]["plural"]).into(),
                is_namespaced: spec["scope"] == "Namespaced",
                schema: Some(version["schema"]["openAPIV3Schema"].clone().into()),
                has_status: version["subresources"]["status"].is_object(),
                ..Self::usual(&api_version, text(&spec["names"]["kind"]))
            }
        })
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }
}
