//! The engine: which policies a review goes through, in which order, and with how much time.

mod check;
mod digests;
mod engine;
mod inspect;
mod remarks;
mod run;
mod tasks;
mod turns;

pub use self::check::Checker;
pub use self::engine::{Engine, Engines, Request};
pub use self::inspect::{Inspected, Inspection, bare_namespace};
pub use self::remarks::Remark;
pub use self::tasks::{Acted, CompiledTask, Occasion};
pub use self::turns::{Paused, Progress};
