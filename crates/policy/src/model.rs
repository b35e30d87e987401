//! The one policy model that every accepted document kind is lowered to.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;

use crate::Origin;
use crate::matching::MatchResources;
use crate::selector::Selector;

pub const DEFAULT_POOL: &str = "default";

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
    MutatingAdmissionPolicy,
    ValidatingAdmissionPolicy,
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
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub constraints: MatchResources,
    pub param_kind: Option<ParamKind>,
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
}

impl Spec {
    pub fn acts_in(&self, phase: Phase) -> bool {
        match phase {
            Phase::Mutate => !self.mutations.is_empty(),
            Phase::Validate => !self.validations.is_empty() || !self.audit_annotations.is_empty(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    /// `None` for the binding that an `AdmissionPolicy` has built in.
    pub name: Option<String>,
    pub resources: MatchResources,
    pub param_ref: Option<ParamRef>,
    pub actions: Vec<Action>,
}

/// What happens when a policy cannot be evaluated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum ReinvocationPolicy {
    #[default]
    Never,
    IfNeeded,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Reason {
    #[default]
    Invalid,
    Forbidden,
    Unauthorized,
    RequestEntityTooLarge,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Invalid => "Invalid",
            Self::Forbidden => "Forbidden",
            Self::Unauthorized => "Unauthorized",
            Self::RequestEntityTooLarge => "RequestEntityTooLarge",
        }
    }

    pub fn code(self) -> u16 {
        match self {
            Self::Invalid => 422,
            Self::Forbidden => 403,
            Self::Unauthorized => 401,
            Self::RequestEntityTooLarge => 413,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ParamKind {
    pub api_version: String,
    pub kind: String,
}

impl ParamKind {
    /// The API group and version. The core group is empty.
    pub fn group_version(&self) -> (&str, &str) {
        self.api_version.split_once('/').unwrap_or(("", &self.api_version))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ParamRef {
    pub name: String,
    pub namespace: String,
    pub selector: Option<Selector>,
    pub parameter_not_found_action: NotFoundAction,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum NotFoundAction {
    Allow,
    #[default]
    Deny,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamedExpression {
    pub name: String,
    pub expression: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Validation {
    pub expression: String,
    #[serde(default)]
    pub message: String,
    #[serde(default)]
    pub message_expression: String,
    #[serde(default)]
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AuditAnnotation {
    pub key: String,
    pub value_expression: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Mutation {
    pub patch_type: PatchType,
    pub json_patch: Option<Expression>,
    pub apply_configuration: Option<Expression>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum PatchType {
    #[serde(rename = "JSONPatch")]
    JsonPatch,
    ApplyConfiguration,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expression {
    pub expression: String,
}
