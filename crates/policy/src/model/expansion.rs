//! The objects that a workload implies, such as the pod of a Deployment.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::FieldError;

/// The `uid` of the request with which mutators are given a generated object. kube-apiserver gives its own a UUID.
pub const GENERATED_UID: &str = "generated";

/// This says how to generate one object from a part of another, as Gatekeeper's ExpansionTemplate does.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Expansion {
    /// Messages say that their violation is implied by this name.
    pub name: String,
    /// The kinds to generate from.
    pub apply_to: Vec<ApplyTo>,
    /// The path to the part that becomes the object, such as `spec.template`.
    pub template_source: String,
    /// The kind of the generated object.
    #[serde(rename = "generatedGVK")]
    pub generated: GroupVersionKind,
    /// The resource of that kind, such as `pods`. Mutators' rules are matched against it.
    pub generated_resource: String,
}

/// This selects every combination of its groups, versions and kinds. There are no wildcards.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApplyTo {
    /// API groups. The core group is the empty string.
    pub groups: Vec<String>,
    /// API versions, such as `v1`.
    pub versions: Vec<String>,
    /// Kinds, such as `Deployment`.
    pub kinds: Vec<String>,
}

/// This names a kind in one API version.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GroupVersionKind {
    /// The API group. The core group is the empty string.
    pub group: String,
    /// Such as `v1`.
    pub version: String,
    /// Such as `Pod`.
    pub kind: String,
}

impl GroupVersionKind {
    pub fn parts(&self) -> [&str; 3] {
        [&self.group, &self.version, &self.kind]
    }
}

impl Expansion {
    /// Tells whether it generates from objects of this group, version and kind.
    pub fn applies_to(&self, [group, version, kind]: [&str; 3]) -> bool {
        let has = |names: &[String], name: &str| names.iter().any(|own| own == name);
        self.apply_to.iter().any(|it| has(&it.groups, group) && has(&it.versions, version) && has(&it.kinds, kind))
    }

    pub fn check(&self) -> Result<(), FieldError> {
        let is_whole = |it: &ApplyTo| ![&it.groups, &it.versions, &it.kinds].iter().any(|names| names.is_empty());
        if self.apply_to.is_empty() || !self.apply_to.iter().all(is_whole) {
            Err(FieldError::new("applyTo", "must name groups, versions and kinds"))
        } else if self.template_source.is_empty() {
            Err(FieldError::new("templateSource", "must be a path, such as spec.template"))
        } else if self.generated.version.is_empty() || self.generated.kind.is_empty() {
            Err(FieldError::new("generatedGVK", "needs a version and a kind"))
        } else if self.applies_to(self.generated.parts()) {
            Err(FieldError::new("generatedGVK", "cannot be a kind in applyTo"))
        } else {
            Ok(())
        }
    }
}
