//! The one policy model that every accepted document kind is lowered to.

use std::fmt;
use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::assign::Assign;
use crate::matching::MatchResources;
use crate::plugins::Plugin;
use crate::quota::Quota;
use crate::selector::Selector;
use crate::{Document, Origin};

pub const DEFAULT_POOL: &str = "default";
/// The `uid` of an audit's requests. kube-apiserver gives each of its own a UUID.
pub const AUDIT_UID: &str = "audit";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Mutate,
    Validate,
}

impl Phase {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
        }
    }
}

/// The document kind that a policy was written as. It decides the wording of messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    AdmissionPolicy,
    ClusterQuota,
    MutatingAdmissionPolicy,
    /// A plugin that a flag has switched on.
    Plugin,
    RateLimit,
    /// A native one, named `namespace/name`, for the plugin of that name to enforce.
    ResourceQuota,
    ValidatingAdmissionPolicy,
}

impl Kind {
    pub fn counts(self) -> bool {
        matches!(self, Self::ClusterQuota | Self::RateLimit)
    }

    /// Whether its bindings are objects of their own.
    pub fn is_native(self) -> bool {
        matches!(self, Self::MutatingAdmissionPolicy | Self::ValidatingAdmissionPolicy)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub kind: Kind,
    pub name: String,
    pub origin: Origin,
    pub spec: Spec,
    /// Sorted by name. A policy without a binding does nothing.
    pub bindings: Vec<Binding>,
    pub exceptions: Vec<Exception>,
    /// The `metadata.uid` and `metadata.generation` of a policy that is an object in the cluster.
    pub stored: Option<(String, i64)>,
}

impl Policy {
    /// Whether a request is refused when no worker can judge it. That is an evaluation error like any other, and under
    /// `Fail` those follow the binding's actions: a policy that only warns does not start to deny when tollgate is down.
    pub fn fails_closed(&self, phase: Phase, binding: &Binding) -> bool {
        self.spec.failure_policy == FailurePolicy::Fail
            && ((phase == Phase::Mutate && self.spec.plugin.is_none()) || binding.actions.contains(&Action::Deny))
    }

    pub fn bindings_in(&self, phase: Phase) -> impl Iterator<Item = &Binding> {
        self.bindings.iter().filter(move |binding| binding.phase.map_or(self.spec.acts_in(phase), |own| own == phase))
    }

    /// Whether it charges the ledger.
    pub fn counts(&self) -> bool {
        self.kind.counts() || self.plugin().is_some_and(|entry| entry.counts)
    }

    /// The name that its author gave it, which the policies made from one document share.
    pub fn family(&self) -> &str {
        self.spec.part_of.as_deref().unwrap_or(&self.name)
    }

    pub(crate) fn new(kind: Kind, document: &Document, spec: Spec, bindings: Vec<Binding>) -> Self {
        let (name, origin) = (document.name().to_owned(), document.origin.clone());
        Self { kind, name, origin, spec, bindings, exceptions: Vec::new(), stored: None }
    }
}

/// Requests that a policy passes over.
#[derive(Clone, Debug, PartialEq)]
pub struct Exception {
    pub name: String,
    pub resources: MatchResources,
    pub expires_at: Option<SystemTime>,
}

/// What a policy counts, in place of validations.
#[derive(Clone, Debug, PartialEq)]
pub enum Counter {
    Quota(Quota),
    Rate(Rate),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rate {
    /// CEL. Each value has a bucket of its own.
    pub key: Option<String>,
    /// The time in which one token comes back, in whole microseconds.
    pub interval: Duration,
    pub burst: u32,
    /// The limit in words, for messages.
    pub description: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub constraints: MatchResources,
    pub param_kind: Option<ParamKind>,
    pub reads: Vec<Read>,
    pub conditions: Vec<NamedExpression>,
    pub variables: Vec<NamedExpression>,
    pub validations: Vec<Validation>,
    pub audit_annotations: Vec<AuditAnnotation>,
    pub mutations: Vec<Mutation>,
    pub failure_policy: FailurePolicy,
    pub reinvocation_policy: ReinvocationPolicy,
    pub pool: String,
    /// Without one, the policy has until the request's deadline.
    pub timeout: Option<Duration>,
    pub counter: Option<Counter>,
    pub plugin: Option<Plugin>,
    pub rego: Option<Rego>,
    /// In place of params from the cluster.
    pub parameters: Option<serde_json::Value>,
    pub dialect: Dialect,
    pub part_of: Option<String>,
    pub judges_finalizer_removal: bool,
    /// CEL. The policy passes over a request for which it is false, unless the request comes from an audit.
    pub admission_condition: Option<String>,
    /// Whether audits of stored objects leave the policy out.
    pub skips_audits: bool,
    /// Why an object in the cluster is no valid policy. It then fails whatever its constraints match.
    pub invalid: Option<String>,
}

impl Spec {
    /// The kinds of the objects that its expressions are given, besides the request's.
    pub fn kinds(&self) -> impl Iterator<Item = ParamKind> {
        self.param_kind.iter().cloned().chain(self.reads.iter().map(Read::as_kind))
    }

    pub fn acts_in(&self, phase: Phase) -> bool {
        match phase {
            _ if let Some(plugin) = &self.plugin => plugin.entry.acts_in(phase),
            Phase::Mutate => !self.mutations.is_empty(),
            Phase::Validate => {
                !self.validations.is_empty()
                    || !self.audit_annotations.is_empty()
                    || self.rego.is_some()
                    || self.counter.is_some()
                    || self.invalid.is_some()
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    /// `None` for the binding that tollgate's own kinds have built in.
    pub name: Option<String>,
    /// A plugin wants other requests in each phase.
    pub phase: Option<Phase>,
    pub resources: MatchResources,
    pub param_ref: Option<ParamRef>,
    pub actions: Vec<Action>,
}

impl Binding {
    /// Denies, and narrows nothing.
    pub(crate) fn built_in() -> Self {
        Self {
            name: None,
            phase: None,
            resources: MatchResources::default(),
            param_ref: None,
            actions: vec![Action::Deny],
        }
    }
}

/// Whose wording and functions a policy has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum Dialect {
    #[default]
    Kubernetes,
    Gatekeeper,
    Kyverno,
    KyvernoClusterPolicy,
}

impl Dialect {
    pub fn is_kyverno(self) -> bool {
        matches!(self, Self::Kyverno | Self::KyvernoClusterPolicy)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rego {
    /// A module of Rego v0 or v1 with the set `violation`, as in a ConstraintTemplate.
    pub source: String,
    /// The modules that it imports.
    #[serde(default)]
    pub libs: Vec<String>,
    /// Namespaces that `data.inventory` leaves out. A name may start or end with `*`.
    #[serde(default)]
    pub inventory_excluded_namespaces: Vec<String>,
}

/// What happens when a policy cannot be evaluated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum ReinvocationPolicy {
    #[default]
    Never,
    IfNeeded,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum Action {
    Deny,
    Warn,
    Audit,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deny => "Deny",
            Self::Warn => "Warn",
            Self::Audit => "Audit",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum Reason {
    #[default]
    Invalid,
    Forbidden,
    Unauthorized,
    RequestEntityTooLarge,
    // Only tollgate itself gives these.
    #[serde(skip)]
    InternalError,
    #[serde(skip)]
    NotFound,
    #[serde(skip)]
    ServiceUnavailable,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Invalid => "Invalid",
            Self::Forbidden => "Forbidden",
            Self::Unauthorized => "Unauthorized",
            Self::RequestEntityTooLarge => "RequestEntityTooLarge",
            Self::InternalError => "InternalError",
            Self::NotFound => "NotFound",
            Self::ServiceUnavailable => "ServiceUnavailable",
        }
    }

    pub fn code(self) -> u16 {
        match self {
            Self::Invalid => 422,
            Self::Forbidden => 403,
            Self::Unauthorized => 401,
            Self::RequestEntityTooLarge => 413,
            Self::InternalError => 500,
            Self::NotFound => 404,
            Self::ServiceUnavailable => 503,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ParamKind {
    /// Such as `v1` or `example.com/v1`.
    pub api_version: String,
    /// Such as `ConfigMap`.
    pub kind: String,
}

impl ParamKind {
    /// The API group and version. The core group is empty.
    pub fn group_version(&self) -> (&str, &str) {
        self.api_version.split_once('/').unwrap_or(("", &self.api_version))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Read {
    /// Expressions find the objects at `cluster.<name>`.
    pub name: String,
    /// Such as `v1` or `networking.k8s.io/v1`.
    pub api_version: String,
    /// Such as `Ingress`.
    pub kind: String,
}

impl Read {
    pub fn as_kind(&self) -> ParamKind {
        ParamKind { api_version: self.api_version.clone(), kind: self.kind.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ParamRef {
    /// The one param to use.
    pub name: String,
    /// Where to look. The request's namespace by default.
    pub namespace: String,
    /// The params to use, once each.
    pub selector: Option<Selector>,
    /// What happens when there is no param. Deny by default.
    pub parameter_not_found_action: NotFoundAction,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum NotFoundAction {
    Allow,
    #[default]
    Deny,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedExpression {
    /// Unique in its list.
    pub name: String,
    /// CEL.
    pub expression: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Validation {
    /// CEL that must be true.
    pub expression: String,
    /// What the client is told if it is not.
    #[serde(default)]
    pub message: String,
    /// CEL that gives the message.
    #[serde(default)]
    pub message_expression: String,
    /// Decides the HTTP status. Invalid by default.
    #[serde(default)]
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AuditAnnotation {
    /// Unique in this policy.
    pub key: String,
    /// CEL that gives a string, or null for no annotation.
    pub value_expression: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Mutation {
    /// Which of the forms is given.
    pub patch_type: PatchType,
    /// Gives a list of JSONPatch.
    pub json_patch: Option<Expression>,
    /// Gives an Object to merge.
    pub apply_configuration: Option<Expression>,
    /// Sets what is at a location, as Gatekeeper's mutators do.
    pub assign: Option<Assign>,
}

impl Mutation {
    pub fn expression(&self) -> &str {
        self.json_patch.as_ref().or(self.apply_configuration.as_ref()).map_or("", |it| &it.expression)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum PatchType {
    #[serde(rename = "JSONPatch")]
    JsonPatch,
    ApplyConfiguration,
    Assign,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expression {
    /// CEL.
    pub expression: String,
}
