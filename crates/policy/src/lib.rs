//! What users write, and what it applies to. No network, and no evaluation.
//!
//! [`files`] reads YAML and JSON into [`Document`]s. [`Set::from_documents`] lowers every accepted kind to the one
//! [`Policy`] model and keeps the other documents as stand-ins for cluster state; [`foreign`] first rewrites Gatekeeper's
//! and Kyverno's kinds as tollgate's own. [`matching`] decides which requests a policy wants, for the gateway and the workers alike.

pub mod assign;
pub mod built_in;

mod document;

pub mod files;
pub mod finalizers;
pub mod foreign;
mod kinds;
pub mod matching;
mod misspelling;
mod model;
pub mod plugins;

pub mod quota;
pub mod recording;

pub mod schema;
pub mod scope;

pub mod selector;
mod set;
pub mod syntax;
pub mod targets;

pub use document::{Document, Error, Origin};
pub use kinds::definitions::{self, OWN_KINDS};
pub use model::{
    AUDIT_UID, Action, AuditAnnotation, Binding, Counter, DEFAULT_POOL, Dialect, Exception, Expression, FailurePolicy,
    Kind, Mutation, NamedExpression, NotFoundAction, ParamKind, ParamRef, PatchType, Phase, Policy, Rate, Read, Reason,
    Rego, ReinvocationPolicy, Spec, Validation,
};
pub use set::{Beside, Other, Set};
