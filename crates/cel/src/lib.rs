//! Kubernetes' dialect of CEL, compiled once and evaluated without copying. No I/O.
//!
//! The `cel` crate parses. An [`Environment`] turns the syntax tree into a [`Program`] of closures: names become slots,
//! field chains become one lookup, constants are folded and literal regexes compiled. A [`Frame`] runs programs over
//! [`Value`]s that borrow from the JSON text and from an [`Arena`], under a cost limit and a deadline.

mod compile;
mod error;
mod frame;
pub mod json;
mod library;
mod node;
mod operators;
mod value;

pub use bumpalo::Bump as Arena;
pub use compile::{CompileError, Environment, Expect, Program, with_parser_stack};
pub use error::{Error, Halt};
pub use frame::{Frame, Limits};
pub use json::Document;
pub use value::{Map, Struct, Timestamp, Value};
