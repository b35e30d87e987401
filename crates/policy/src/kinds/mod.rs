//! The document kinds that are policies: how each is recognised, decoded and lowered.

mod admission_policy;
mod check;
mod native;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Binding, Document, Error, Kind, Policy};

const NATIVE_GROUP: &str = "admissionregistration.k8s.io";
const OWN_GROUP: &str = "tollgate.dev";
const NATIVE_VERSIONS: &[&str] = &["v1", "v1beta1", "v1alpha1"];

pub(crate) enum Lowered {
    Policy(Box<Policy>),
    Binding { kind: Kind, policy: String, binding: Box<Binding> },
}

struct Accepted {
    group: &'static str,
    versions: &'static [&'static str],
    kind: &'static str,
    lower: fn(&Document) -> Result<Lowered, Error>,
}

const fn native(kind: &'static str, lower: fn(&Document) -> Result<Lowered, Error>) -> Accepted {
    Accepted { group: NATIVE_GROUP, versions: NATIVE_VERSIONS, kind, lower }
}

const ACCEPTED: &[Accepted] = &[
    native("ValidatingAdmissionPolicy", native::validating_policy),
    native("ValidatingAdmissionPolicyBinding", native::validating_binding),
    native("MutatingAdmissionPolicy", native::mutating_policy),
    native("MutatingAdmissionPolicyBinding", native::mutating_binding),
    Accepted { group: OWN_GROUP, versions: &["v1"], kind: "AdmissionPolicy", lower: admission_policy::lower },
];

/// Lowers a policy or a binding. `None` means that the document is cluster state. What only looks like a policy is an
/// error, since taking it for state would leave it unenforced.
pub(crate) fn lower(document: &Document) -> Result<Option<Lowered>, Error> {
    let (group, version) = document.api_version().split_once('/').unwrap_or(("", document.api_version()));
    let kind = document.kind();
    if let Some(accepted) = ACCEPTED.iter().find(|accepted| accepted.kind.eq_ignore_ascii_case(kind)) {
        if accepted.group != group || !accepted.versions.contains(&version) {
            let expected = format!("must be {}/{}", accepted.group, accepted.versions[0]);
            return Err(document.error("apiVersion", expected));
        }
        if accepted.kind != kind {
            return Err(document.error("kind", format!("must be spelt {}", accepted.kind)));
        }
        return (accepted.lower)(document).map(Some);
    }
    let is_webhook = matches!(kind, "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration");
    if group == OWN_GROUP || (group == NATIVE_GROUP && !is_webhook) {
        let known: Vec<_> = ACCEPTED.iter().filter(|a| a.group == group).map(|a| a.kind).collect();
        return Err(document.error("kind", format!("unknown in {group}; expected one of {}", known.join(", "))));
    }
    if ["gatekeeper.sh", "kyverno.io"].iter().any(|engine| group.strip_suffix(engine).is_some_and(is_subdomain)) {
        return Err(document.error("apiVersion", "this is another engine's policy, which tollgate cannot enforce"));
    }
    Ok(None)
}

fn is_subdomain(prefix: &str) -> bool {
    prefix.is_empty() || prefix.ends_with('.')
}

/// The fields around a spec. Those that only a cluster fills in are accepted and ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Object<Spec> {
    #[serde(rename = "apiVersion")]
    _api_version: IgnoredAny,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    #[serde(default, rename = "status")]
    _status: IgnoredAny,
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

fn decode<Spec: serde::de::DeserializeOwned>(document: &Document) -> Result<Object<Spec>, Error> {
    const OTHERS: [&str; 13] = [
        "creationTimestamp",
        "deletionGracePeriodSeconds",
        "deletionTimestamp",
        "finalizers",
        "generateName",
        "generation",
        "labels",
        "managedFields",
        "namespace",
        "ownerReferences",
        "resourceVersion",
        "selfLink",
        "uid",
    ];
    let object: Object<Spec> = document.decode()?;
    if let Some(field) = object.metadata.others.keys().find(|field| !OTHERS.contains(&field.as_str())) {
        return Err(document.error(&format!("metadata.{field}"), "unknown field"));
    }
    check::name(document, "metadata.name", &object.metadata.name)?;
    Ok(object)
}
