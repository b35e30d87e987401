//! Kubernetes' dialect of CEL, compiled once and evaluated without copying. No I/O.
//!
//! The `cel` crate parses. An [`Environment`] turns the syntax tree into a [`Program`] of closures: types are checked
//! where they are known, names become slots, field chains become one lookup, constants are folded and literal regexes
//! compiled. A [`Frame`] runs programs over [`Value`]s that borrow from the JSON text and from an [`Arena`], under a cost
//! limit and a deadline. What they ask of the cluster goes to a [`Host`].

mod compile;
mod error;
mod frame;
mod go;
mod host;
pub mod json;
mod library;
pub mod memory;
mod name;
mod node;
mod operators;
mod selections;
mod types;
mod value;

pub use bumpalo::Bump as Arena;
pub use compile::{CompileError, Environment, Expect, Program, with_parser_stack};
pub use error::{Error, Halt};
pub use frame::{Frame, Limits};
pub use go::Quoted;
pub use host::{Access, Decision, Host, Target};
pub use json::Document;
pub use library::convert::DoubleText;
pub use library::regex::GoRegex;
pub use selections::{Selection, Step, Tracer};
pub use value::{Map, Opaque, Struct, Timestamp, Value};
