//! Compiles a policy set and evaluates reviews against it. Pure: no I/O and no threads of its own while evaluating.
//!
//! An [`Engine`] is an immutable snapshot; a reload builds a new one beside it. [`Engine::evaluate`] parses a review
//! once, picks the policies that match, and runs `validate` or `mutate` over them. The [`Outcome`] has one report for
//! each policy that took part.

mod compile;
mod engine;
mod evaluation;
mod matching;
mod mutate;
mod outcome;
mod patch;
mod review;
mod state;
mod validate;

pub use compile::{Compiled, Problem};
pub use engine::{Engine, Paused, Progress, Request};
pub use outcome::{Cause, Finding, Outcome, Report, Verdict};
pub use review::InvalidReview;
