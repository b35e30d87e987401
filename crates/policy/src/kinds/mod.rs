//! The document kinds that are policies: how each is recognised, decoded and lowered.

mod admission_policy;
pub mod check;
mod cluster_quota;
pub mod definitions;
pub(crate) mod exception_request;
mod namespace_policy;
mod native;
pub(crate) mod nulls;
pub(crate) mod parts;
mod policy_exception;
mod rate_limit;
mod rules;
mod status;
pub mod tenants;
mod uniqueness_policy;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::matching::Rule;
use crate::{Action, Binding, DEFAULT_POOL, Document, Error, Exception, Kind, Policy, Spec, Step};

pub(crate) const NATIVE_GROUP: &str = "admissionregistration.k8s.io";
pub(crate) const OWN_GROUP: &str = "tollgate.dev";
const NATIVE_VERSIONS: &[&str] = &["v1", "v1beta1", "v1alpha1"];

pub(crate) enum Lowered {
    Policy(Box<Policy>),
    Binding {
        kind: Kind,
        policy: String,
        binding: Box<Binding>,
    },
    Exception {
        policies: Vec<String>,
        exception: Box<Exception>,
    },
    /// It acts through the request that it names.
    Approval,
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

const fn own(kind: &'static str, lower: fn(&Document) -> Result<Lowered, Error>) -> Accepted {
    Accepted { group: OWN_GROUP, versions: &["v1"], kind, lower }
}

const ACCEPTED: &[Accepted] = &[
    native("ValidatingAdmissionPolicy", native::validating_policy),
    native("ValidatingAdmissionPolicyBinding", native::validating_binding),
    native("MutatingAdmissionPolicy", native::mutating_policy),
    native("MutatingAdmissionPolicyBinding", native::mutating_binding),
    own("AdmissionPolicy", admission_policy::lower),
    own("ClusterQuota", cluster_quota::lower),
    own("ExceptionApproval", exception_request::lower_approval),
    own("ExceptionRequest", exception_request::lower_request),
    own("NamespacePolicy", namespace_policy::lower),
    own("PolicyException", policy_exception::lower),
    own("RateLimit", rate_limit::lower),
    own("UniquenessPolicy", uniqueness_policy::lower),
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
        if group == OWN_GROUP && nulls::are_spelt(&document.json["spec"]) {
            let mut restored = document.clone();
            nulls::restore(&mut restored.json["spec"]);
            return (accepted.lower)(&restored).map(Some);
        }
        return (accepted.lower)(document).map(Some);
    }
    let is_webhook = matches!(kind, "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration");
    if group == OWN_GROUP || (group == NATIVE_GROUP && !is_webhook) {
        let known: Vec<_> = ACCEPTED.iter().filter(|a| a.group == group).map(|a| a.kind).collect();
        return Err(document.error("kind", format!("unknown in {group}; expected one of {}", known.join(", "))));
    }
    Ok(None)
}

/// What stands in for an invalid policy in the cluster: one that fails the requests that it seems to be about.
/// `usual_rules` are taken if it names no requests itself.
pub(crate) fn salvage(document: &Document, error: &Error, usual_rules: Vec<Rule>) -> Option<Policy> {
    fn field<T: DeserializeOwned>(document: &Document, name: &str) -> Option<T> {
        T::deserialize(&document.json["spec"][name]).ok()
    }
    let kind = [Kind::AdmissionPolicy, Kind::ClusterQuota, Kind::RateLimit, Kind::UniquenessPolicy]
        .into_iter()
        .find(|kind| kind.to_string() == document.kind())?;
    let mut spec = Spec {
        constraints: match kind {
            Kind::ClusterQuota => cluster_quota::salvage(&document.json["spec"]),
            Kind::UniquenessPolicy => uniqueness_policy::salvage(&document.json["spec"]),
            _ => field(document, "matchConstraints").unwrap_or_default(),
        },
        conditions: field(document, "matchConditions").unwrap_or_default(),
        failure_policy: field(document, "failurePolicy").unwrap_or_default(),
        pool: check::pool(document, field(document, "pool")).unwrap_or_else(|_| DEFAULT_POOL.to_owned()),
        dialect: field(document, "dialect").unwrap_or_default(),
        part_of: field(document, "partOf"),
        admission_condition: field(document, "admissionCondition"),
        skips_audits: field(document, "background") == Some(false),
        judges_finalizer_removal: field(document, "judgesFinalizerRemoval").unwrap_or_default(),
        steps: vec![Step::Invalid(error.clone().into_field_error())],
        ..Spec::default()
    };
    let parts = document.json["spec"]["parts"].as_array().map_or(&[][..], Vec::as_slice);
    let of_parts =
        parts.iter().filter_map(|part| Vec::<Rule>::deserialize(&part["matchConstraints"]["resourceRules"]).ok());
    spec.constraints.resource_rules.extend(of_parts.flatten());
    if spec.constraints.resource_rules.is_empty() {
        spec.constraints.resource_rules = usual_rules;
    }
    let mut binding =
        Binding { resources: field(document, "matchResources").unwrap_or_default(), ..Binding::built_in() };
    binding.actions =
        field(document, "validationActions").filter(|actions: &Vec<_>| !actions.is_empty()).unwrap_or(binding.actions);
    if !parts.is_empty()
        && parts
            .iter()
            .all(|part| part["validationActions"].as_array().is_some_and(|all| !all.contains(&"Deny".into())))
    {
        binding.actions = vec![Action::Audit];
    }
    let bindings = if spec.constraints.resource_rules.is_empty() { Vec::new() } else { vec![binding] };
    Some(Policy::new(kind, document, spec, bindings))
}

/// An object is a spec with the fields around it. Those that only a cluster fills in are accepted and ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Object<T> {
    #[serde(rename = "apiVersion")]
    _api_version: IgnoredAny,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    #[serde(default, rename = "status")]
    _status: IgnoredAny,
    metadata: Metadata,
    pub spec: T,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

/// Decodes a policy document whose spec is a `T`, and checks its metadata.
pub fn decode<T: DeserializeOwned>(document: &Document) -> Result<Object<T>, Error> {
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
    let object: Object<T> = document.decode()?;
    if let Some(field) = object.metadata.others.keys().find(|field| !OTHERS.contains(&field.as_str())) {
        return Err(document.error(&format!("metadata.{field}"), "unknown field"));
    }
    check::name(document, "metadata.name", &object.metadata.name)?;
    Ok(object)
}
