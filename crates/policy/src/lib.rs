//! This crate knows what users write, and which requests it applies to. It uses no network and evaluates nothing.
//!
//! [`files`] reads YAML and JSON into [`Document`]s. A [`load::Loader`] lowers every accepted kind to the one [`Policy`]
//! model, and keeps the other documents as stand-ins for cluster state. [`matching`] decides which requests a policy
//! wants, for the gateway and the workers alike.

pub mod assign;
pub mod built_in;
mod document;
pub mod files;
pub mod finalizers;
mod kinds;
pub mod load;
pub mod matching;
mod model;
mod packed;
pub mod quota;
pub mod schema;
pub mod selector;
pub mod shapes;
pub mod spelling;
mod stored;

pub use document::{Document, Error, FieldError, Origin};
pub use kinds::check::{constraints as check_constraints, resources as check_resources};
pub use kinds::definitions::{self, OWN_KINDS};
pub use kinds::nulls::spell_nulls;
pub use kinds::parts::SHARED as SHARED_BY_PARTS;
pub use kinds::{Object, decode, tenants};
pub use model::{
    AUDIT_UID, About, Action, ApplyTo, AuditAnnotation, Binding, CustomStep, DEFAULT_POOL, DialectName, Doubt,
    Exception, Expansion, Expression, FailurePolicy, GENERATED_UID, Generation, GroupVersionKind, Kind, KindName,
    Mutation, NamedExpression, NotFoundAction, ParamKind, ParamRef, Parts, PatchType, Phase, Policy, Provider, Rate,
    Read, Reason, Rego, ReinvocationPolicy, Schedule, Shared, Spec, Step, Targets, Task, Validation, Work, Workloads,
    mutation_order,
};
pub use packed::Packed;
pub use stored::{Stored, mark_of};
