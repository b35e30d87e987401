//! The evaluators for CEL as kube-apiserver runs it in its own admission policies. A dialect that runs CEL a little
//! differently builds its evaluators from the public parts.

mod annotations;
mod apply;
mod conformity;
mod mutation;
mod validations;

pub(crate) use self::annotations::AuditAnnotations;
pub use self::annotations::CompiledAnnotation;
pub use self::mutation::CelMutation;
pub(crate) use self::validations::Validations;
pub use self::validations::{CompiledValidation, MAX_MESSAGE_BYTES, Tested};

/// kube-apiserver gives a policy's validations this cost to share, and likewise its annotations and each mutation.
pub const COST_BUDGET: u64 = 10_000_000;
