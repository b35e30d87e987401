//! This crate works out what a task creates, changes and deletes in a cluster. It reads the cluster, and hands each write
//! to a [`Writer`]: the controller's sends it, and that of `tollgate plan` lists it.
//!
//! A [`Run`] visits one trigger at a time. `reads` evaluates the task for it, and then `generate`, `mutate` or `delete`
//! compares the result with what is stored. Generated objects are told from others by their `labels`, and an [`Inventory`]
//! has those of one task. [`rights`] says what a task, and so its author, must be allowed to do.

mod delete;
mod desired;
mod generate;
mod inventory;
mod kinds;
mod labels;
mod mark;
mod mutate;
mod place;
mod reads;
mod remove;
pub mod rights;
mod run;
mod write;

pub use self::desired::Desired;
pub use self::inventory::{Inventory, Owned};
pub use self::kinds::Kinds;
pub use self::labels::{Owner, is_generated};
pub use self::mark::{Mark, second};
pub use self::mutate::{selects, with_target};
pub use self::place::{Place, metadata};
pub use self::reads::Reads;
pub use self::remove::Remover;
pub use self::run::{Operations, Run, Site, Source, Trigger, Visit};
pub use self::write::{Refusal, Verb, Write, Writer};
