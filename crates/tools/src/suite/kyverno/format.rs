//! The fields of a `Test`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;
use tollgate_policy::{Document, Error};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Suite {
    #[serde(rename = "apiVersion")]
    _api_version: IgnoredAny,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    #[serde(rename = "metadata")]
    _metadata: IgnoredAny,
    pub name: Option<String>,
    pub policies: Vec<String>,
    pub exceptions: Vec<String>,
    pub resources: Vec<String>,
    pub target_resources: Vec<String>,
    pub param_resources: Vec<String>,
    pub cluster_resources: Vec<String>,
    pub variables: Option<String>,
    pub values: Json,
    pub userinfo: Option<String>,
    pub context: Option<String>,
    pub results: Vec<Expected>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Expected {
    pub policy: String,
    pub rule: Option<String>,
    pub kind: Option<String>,
    #[serde(default)]
    pub resources: Vec<String>,
    pub resource: Option<String>,
    pub operation: Option<String>,
    #[serde(alias = "status")]
    pub result: String,
    #[serde(alias = "patchedResource")]
    pub patched_resources: Option<String>,
    pub generated_resource: Option<String>,
    #[serde(default)]
    pub generated_resources: Vec<String>,
    pub clone_source_resource: Option<String>,
    #[serde(default)]
    pub fail_on_missing_resources: bool,
    #[serde(default)]
    pub resource_specs: Vec<ResourceSpec>,
    #[serde(default, rename = "namespace")]
    _namespace: IgnoredAny,
}

pub(super) fn refuse_unsupported(document: &Document) -> Result<(), Error> {
    let field = ["jsonPayload", "jsonPayloads"].into_iter().find(|name| !document.json[name].is_null());
    field.map_or(Ok(()), |name| Err(document.unsupported(name, "payloads that are no Kubernetes objects")))
}

/// Flags such as `isMutatingPolicy` say nothing that the policy does not. Kyverno reads them in any case of letters.
pub(super) fn without_kind_flags(document: &Document) -> Document {
    const KINDS: [&str; 7] = [
        "Deleting",
        "Generating",
        "Validating",
        "ImageValidating",
        "Mutating",
        "ValidatingAdmission",
        "MutatingAdmission",
    ];
    let is_flag = |name: &str| KINDS.iter().any(|kind| name.eq_ignore_ascii_case(&format!("is{kind}Policy")));
    let mut document = document.clone();
    let results = document.json.get_mut("results").and_then(Json::as_array_mut).into_iter().flatten();
    results.filter_map(Json::as_object_mut).for_each(|result| result.retain(|name, _| !is_flag(name)));
    document
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ResourceSpec {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl ResourceSpec {
    pub fn names(&self, it: &Document) -> bool {
        let version = it.api_version().rsplit('/').next().unwrap_or_default();
        let pairs = [
            (&self.group, it.group()),
            (&self.version, version),
            (&self.kind, it.kind()),
            (&self.namespace, it.namespace()),
        ];
        self.name == it.name() && pairs.iter().all(|(wanted, own)| wanted.is_empty() || wanted == own)
    }
}
