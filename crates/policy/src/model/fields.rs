//! The fields that policy kinds share, as users write them. Their comments become the descriptions in the
//! CustomResourceDefinitions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::assign::Assign;
use crate::built_in::BuiltInKind;
use crate::selector::Selector;

/// This names the engine whose wording and functions a policy has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[schemars(transform = plain_enum)]
pub enum DialectName {
    #[default]
    Kubernetes,
    Gatekeeper,
    Kyverno,
    KyvernoClusterPolicy,
    // A dialect's crate gives this to the policies that it builds. Users cannot write it.
    #[serde(skip)]
    Named(StaticName),
}

/// Takes the list of names out of the `oneOf` that schemars puts around it, which a CustomResourceDefinition cannot have.
fn plain_enum(schema: &mut schemars::Schema) {
    if let Some(serde_json::Value::Array(mut choices)) = schema.remove("oneOf")
        && let Some(serde_json::Value::Object(names)) = choices.pop()
    {
        schema.ensure_object().extend(names);
    }
}

/// Without this alias, serde would try to borrow the name from its input.
type StaticName = &'static str;

/// This is a rule in Rego, as Gatekeeper would run it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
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

/// This says what happens when a policy cannot be evaluated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}

/// This says what happens to a workload, such as a Deployment, whose pods the policy would refuse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum Workloads {
    #[default]
    Warn,
    Deny,
    Ignore,
}

/// This says whether a mutation runs again after a later one has changed the object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum ReinvocationPolicy {
    #[default]
    Never,
    IfNeeded,
}

/// An action is what follows when a request breaks a rule.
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

/// This is the reason that a denial gives to the client.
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

/// This is the kind of the objects that configure a policy.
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

/// This gives the policy all objects of one kind under a name.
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

/// This selects the objects that configure a policy.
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

/// This says what happens when no object is selected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum NotFoundAction {
    Allow,
    #[default]
    Deny,
}

/// This is a CEL expression with a name.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedExpression {
    /// Unique in its list.
    pub name: String,
    /// CEL.
    pub expression: String,
}

/// A validation is a CEL expression that must be true, with the message for when it is not.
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

/// This adds an annotation to the request's event in kube-apiserver's audit log.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AuditAnnotation {
    /// Unique in this policy.
    pub key: String,
    /// CEL that gives a string, or null for no annotation.
    pub value_expression: String,
}

/// A mutation is one change to the object.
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

/// This says in which form a mutation is written.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum PatchType {
    #[serde(rename = "JSONPatch")]
    JsonPatch,
    ApplyConfiguration,
    Assign,
}

/// This holds a CEL expression.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expression {
    /// CEL.
    pub expression: String,
}

impl From<&BuiltInKind> for ParamKind {
    fn from(kind: &BuiltInKind) -> Self {
        Self { api_version: kind.api_version.into(), kind: kind.kind.into() }
    }
}

/// A provider is a service that answers with external data, in Gatekeeper's protocol.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Provider {
    /// The name by which Rego and mutations ask it.
    pub name: String,
    /// An https URL.
    pub url: String,
    /// The authorities of its certificate, as base64 of PEM.
    pub ca_bundle: String,
    /// How many seconds it may take.
    pub timeout: Option<u32>,
}
