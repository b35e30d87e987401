//! This crate holds the one JSON value that every policy language reads, and what is done with it. It does no I/O, and
//! knows nothing of policies.
//!
//! [`json::parse`] reads text into a [`Value`] that borrows from the text and from an [`Arena`]. A [`Document`] is a value
//! that owns its memory, and a [`Listing`] is a list of documents. [`edit`] changes a value while sharing all that stays
//! the same, [`patch`] applies a JSON Patch in that way, and [`diff`] finds the patch between two values. A [`Budget`]
//! stops an evaluation that takes too many steps, too much memory or too much time.

mod budget;
pub mod diff;
mod document;
pub mod duration;
pub mod edit;
pub mod go;
pub mod json;
mod listing;
mod name;
pub mod patch;
pub mod prefetch;
pub mod quantity;
pub mod scan;
pub mod secrets;
mod stack;
pub mod text;
mod value;
pub mod weight;

pub use budget::{Budget, Halt, Limits, memory};
pub use bumpalo::Bump as Arena;
pub use document::{Document, footprint};
pub use go::Quoted;
pub use listing::Listing;
pub use name::Name;
pub use scan::MAX_DEPTH;
pub use stack::{map_on_parser_stacks, with_parser_stack};
pub use value::{Entry, Map, Opaque, Struct, Timestamp, Value};
