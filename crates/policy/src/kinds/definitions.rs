//! The CustomResourceDefinitions of tollgate's own kinds, generated from the types that decode them.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;

use serde_json::{Value, json};

use super::status::PolicyStatus;
pub use super::status::{
    AuditSample, AuditStatus, Condition, Conflict, PartitionStatus, QuotaStatus, QuotaUsageStatus, Status,
    UniquenessStatus,
};
use super::{
    OWN_GROUP, admission_policy, cluster_quota, exception_request, namespace_policy, policy_exception, rate_limit,
    uniqueness_policy,
};

pub const API_VERSION: &str = "tollgate.dev/v1";

/// This describes one of tollgate's own kinds for its CustomResourceDefinition.
pub struct OwnKind {
    pub kind: &'static str,
    pub plural: &'static str,
    /// Tenants write the kinds that have a namespace.
    pub is_namespaced: bool,
    /// Tollgate runs without it, since Helm adds no definition in an upgrade.
    pub is_optional: bool,
    spec: fn() -> Value,
    status: fn() -> Value,
    /// Each printer column's name, type and path.
    columns: &'static [[&'static str; 3]],
}

const FAILURE_POLICY: [&str; 3] = ["Failure", "string", ".status.shown.failurePolicy"];

const STATE: [&str; 3] = ["State", "string", ".status.conditions[?(@.type=='Ready')].reason"];

/// The controller writes objects of this kind, and nothing in tollgate reads them.
pub const QUOTA_USAGE: (&str, &str) = ("QuotaUsage", "quotausages");

/// These are the kinds that people write.
pub const OWN_KINDS: [OwnKind; 8] = [
    OwnKind {
        kind: "AdmissionPolicy",
        plural: "admissionpolicies",
        is_namespaced: false,
        is_optional: false,
        spec: schema::<admission_policy::AdmissionPolicySpec>,
        status: schema::<PolicyStatus>,
        columns: &[
            ["Actions", "string", ".status.shown.actions"],
            FAILURE_POLICY,
            ["Pool", "string", ".status.shown.pool"],
            ["Violations", "integer", ".status.audit.violations"],
        ],
    },
    OwnKind {
        kind: "ClusterQuota",
        plural: "clusterquotas",
        is_namespaced: false,
        is_optional: false,
        spec: schema::<cluster_quota::ClusterQuotaSpec>,
        status: schema::<QuotaStatus>,
        columns: &[["Used", "string", ".status.summary"], ["Partitions", "integer", ".status.partitionCount"]],
    },
    OwnKind {
        kind: "ExceptionApproval",
        plural: "exceptionapprovals",
        is_namespaced: false,
        is_optional: true,
        spec: schema::<exception_request::ExceptionApprovalSpec>,
        status: schema::<Status>,
        columns: &[
            STATE,
            ["Namespace", "string", ".spec.request.namespace"],
            ["Request", "string", ".spec.request.name"],
            ["Generation", "integer", ".spec.request.generation"],
        ],
    },
    OwnKind {
        kind: "ExceptionRequest",
        plural: "exceptionrequests",
        is_namespaced: true,
        is_optional: true,
        spec: schema::<exception_request::ExceptionRequestSpec>,
        status: schema::<Status>,
        columns: &[
            STATE,
            ["Policies", "string", ".spec.policies"],
            ["Expires", "string", ".spec.expiresAt"],
            ["Reason", "string", ".spec.reason"],
        ],
    },
    OwnKind {
        kind: "NamespacePolicy",
        plural: "namespacepolicies",
        is_namespaced: true,
        is_optional: true,
        spec: schema::<namespace_policy::NamespacePolicySpec>,
        status: schema::<PolicyStatus>,
        columns: &[["Actions", "string", ".status.shown.actions"], FAILURE_POLICY],
    },
    OwnKind {
        kind: "PolicyException",
        plural: "policyexceptions",
        is_namespaced: false,
        is_optional: false,
        spec: schema::<policy_exception::PolicyExceptionSpec>,
        status: schema::<Status>,
        columns: &[
            ["Policies", "string", ".spec.policies"],
            ["Expires", "string", ".status.shown.expires"],
            ["Reason", "string", ".spec.reason"],
        ],
    },
    OwnKind {
        kind: "RateLimit",
        plural: "ratelimits",
        is_namespaced: false,
        is_optional: false,
        spec: schema::<rate_limit::RateLimitSpec>,
        status: schema::<Status>,
        columns: &[
            ["Requests", "integer", ".spec.limit.requests"],
            ["Per", "string", ".spec.limit.per"],
            ["Burst", "string", ".status.shown.burst"],
            ["Key", "string", ".status.shown.key"],
            FAILURE_POLICY,
        ],
    },
    OwnKind {
        kind: "UniquenessPolicy",
        plural: "uniquenesspolicies",
        is_namespaced: false,
        is_optional: true,
        spec: schema::<uniqueness_policy::UniquenessPolicySpec>,
        status: schema::<UniquenessStatus>,
        columns: &[["Keys", "integer", ".status.keys"], ["Conflicts", "integer", ".status.conflictCount"]],
    },
];

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema
}

/// Leaves only what kube-apiserver accepts. It would also write defaults into stored objects, where a later release
/// could not tell them from choices.
fn make_structural(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    fields.retain(|keyword, value| match keyword.as_str() {
        "$schema" | "title" | "default" | "nullable" => false,
        "additionalProperties" => value.is_object(),
        "format" => value == "date-time",
        _ => true,
    });
    for (keyword, value) in fields {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(make_structural),
            ("items" | "additionalProperties", inner) => make_structural(inner),
            _ => {}
        }
    }
}

fn definition((kind, plural): (&str, &str), is_namespaced: bool, columns: &[[&str; 3]], schema: Value) -> Value {
    let columns = columns.iter().chain([&["Age", "date", ".metadata.creationTimestamp"]]);
    let columns: Value =
        columns.map(|[name, kind, path]| json!({"name": name, "type": kind, "jsonPath": path})).collect();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{OWN_GROUP}")},
        "spec": {
            "group": OWN_GROUP,
            "scope": if is_namespaced { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind, "plural": plural, "singular": kind.to_lowercase(), "categories": ["tollgate"]},
            "versions": [{"name": "v1", "served": true, "storage": true, "additionalPrinterColumns": columns, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

impl OwnKind {
    fn definition(&self) -> Value {
        let (spec, ready) = ((self.spec)(), ["Ready", "string", ".status.conditions[?(@.type=='Ready')].status"]);
        let schema = json!({"type": "object", "description": spec["description"], "required": ["spec"],
            "properties": {"spec": spec, "status": (self.status)()}});
        let mut whole =
            definition((self.kind, self.plural), self.is_namespaced, &[&[ready], self.columns].concat(), schema);
        whole["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        whole
    }
}

/// Gives the plural of each kind that [`all`] defines.
pub fn plurals() -> impl Iterator<Item = &'static str> {
    OWN_KINDS.iter().map(|kind| kind.plural).chain([QUOTA_USAGE.1])
}

pub fn all() -> impl Iterator<Item = Value> {
    let status = schema::<QuotaUsageStatus>();
    let of_usage = json!({"type": "object", "description": status["description"], "properties": {"status": status}});
    let mut usage = definition(QUOTA_USAGE, true, &[["Used", "string", ".status.summary"]], of_usage);
    // `kubectl get tollgate` lists what people write, and `kubectl wait` would find no condition on these.
    usage["spec"]["names"].as_object_mut().map(|names| names.remove("categories"));
    OWN_KINDS.iter().map(OwnKind::definition).chain([usage])
}
