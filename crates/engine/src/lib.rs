//! The engine compiles a set of policies and evaluates reviews against it. It matches, schedules and collects, and leaves
//! each step of a policy to an [`Evaluator`]. It does no I/O and starts no thread while it evaluates.
//!
//! An [`Engine`] is an immutable snapshot, and a reload builds a new one beside it. [`Engine::evaluate`] picks the policies
//! that match a review and gives an [`Outcome`], which has one report for each policy that took part. Tools use
//! [`Engine::inspect`] instead, and [`Engine::act`] tells what a task wants done for a stored object.
//!
//! The engine has evaluators for CEL as Kubernetes runs it ([`native`]), and for quotas and rate limits ([`counting`]).
//! Everything else comes from a [`Dialect`], which another crate implements.

pub mod counting;
mod dialect;
mod draft;
mod evaluator;
mod failure;
mod findings;
mod label_index;
pub mod native;
pub mod outside;
mod review;
mod rounds;
mod schedule;
mod state;
pub mod usage;

pub use dialect::{Dialect, Dialects};
pub use draft::{Draft, Edit};
pub use evaluator::{Call, Compiled, Compiler, Conventions, Evaluator, Lookup, Problem, Spared, Turn, Uses, Wording};
pub use failure::{Cause, Failure};
pub use findings::{
    Bucket, Finding, MAX_FINDINGS, MessageOrigin, Outcome, Report, Reservation, Source, StatusCause, Verdict,
    Violation, Wanted, WantedKey,
};
pub use review::{
    AdmissionReview, Effect, InvalidReview, LIGHT_REVIEW_BYTES, Note, Review, Sending, TargetQuery, with_room_for_trees,
};
pub use schedule::{
    Acted, Checker, CompiledTask, Engine, Engines, Inspected, Inspection, Occasion, Paused, Progress, Remark, Request,
    bare_namespace,
};
pub use state::{Decisions, Fact, Facts, Found, Live, Lookups, Read, Reader, State, Table, Unavailable, Want};
pub use tollgate_policy::shapes::{Holds, Place, Schemas};
