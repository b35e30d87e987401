//! Compiles a policy set and evaluates reviews against it. Pure: no I/O and no threads of its own while evaluating.
//!
//! An [`Engine`] is an immutable snapshot; a reload builds a new one beside it. [`Engine::evaluate`] parses a review
//! once, picks the policies that match, and runs `validate` or `mutate` over them. The [`Outcome`] has one report for
//! each policy that took part. Quotas and rate limits give charges and no verdict: [`usage`] and [`counting`] work them
//! out, for the controller too. Kubernetes' admission plugins are in `plugins`. Tools use [`Engine::inspect`].

mod charge;
mod check;
mod compile;
pub mod counting;
mod engine;
mod evaluation;
mod existing;
mod host;
mod inspect;
mod matching;
mod mutate;
mod outcome;
mod plugins;
mod rego;
mod remarks;
mod review;
mod run;
mod schema;
mod sieve;
mod state;
pub mod usage;
mod validate;
mod weight;

use std::sync::Arc;

pub use check::check_definition;
pub use compile::{Compiled, Problem};
pub use engine::{Engine, Paused, Progress, Request};
pub use inspect::{Inspected, Inspection, bare_namespace};
pub use outcome::{Bucket, Cause, Finding, MAX_FINDINGS, Outcome, Report, Reservation, Verdict, Wanted};
pub use remarks::Remark;
pub use review::InvalidReview;
pub use schema::{Holds, Place, Schemas};
pub use state::{Decisions, Fact, Facts, Found, Live, Reader, Table, Unavailable, Want};
pub use weight::{LIGHT_REVIEW_BYTES, with_room_for_trees};

/// The engine in force, and each that follows it. There is none until the policies are known.
pub type Engines = tokio::sync::watch::Receiver<Option<Arc<Engine>>>;
