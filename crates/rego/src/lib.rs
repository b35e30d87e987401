//! This crate evaluates Rego as OPA does for Gatekeeper. It does no I/O.
//!
//! regorus parses and evaluates. Where it would differ from OPA, it never sees the construct: [`syntax`] mends
//! the text before it is parsed, `normal` writes each module anew in a small part of the language, and `builtins` replaces
//! some functions. `meter` bounds the memory of an evaluation. The tests hold the results to OPA's.

mod arithmetic;
mod builtins;
mod machine;
mod meter;
mod normal;
mod size;
pub mod syntax;
mod value;

use std::collections::BTreeSet;
use std::time::Instant;

use tollgate_value::memory::EVALUATION_LIMIT;
use tollgate_value::text::truncate;

use self::machine::Machine;

pub use crate::syntax::RegoError as CompileError;
pub use regorus::Value;

pub use self::value::{convert, converted_size, object, with_field};

/// Violations can share one huge message, so only so many are copied out, and so much of each.
const MAX_MESSAGES: usize = 256;
const MAX_MESSAGE_BYTES: usize = 8 << 10;

/// A program is a compiled template with its libraries.
pub struct Program {
    machine: Machine,
    uses: normal::Uses,
}

/// This error says why a program gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the deadline has passed")]
    Deadline,
    #[error("the policy would take more than its {} MiB of memory", EVALUATION_LIMIT >> 20)]
    Memory,
    /// The named function got text to which OPA may give a value, so the call must not count as undefined.
    #[error("{0} was given text that tollgate cannot be sure to read as OPA does")]
    Unreadable(&'static str),
    /// It may quote values.
    #[error("{0}")]
    Failed(String),
}

impl Program {
    /// The first of `sources` has the rule `violation`, and the others are libraries. The stack must be large enough for
    /// a parser.
    /// With `parameters`, every input must have those.
    pub fn new(sources: &[&str], parameters: Option<&Value>) -> Result<Self, CompileError> {
        let normal = normal::rewrite(sources, parameters, false)?;
        let machine = match Machine::compile(&normal)? {
            Some(machine) => machine,
            None => Machine::interpret(&normal::rewrite(sources, parameters, true)?)?,
        };
        Ok(Self { machine, uses: normal.uses })
    }

    pub fn reads_inventory(&self) -> bool {
        self.uses.inventory
    }

    /// Whether it names `namespaceObject`, which is worth fetching only then.
    pub fn reads_namespace(&self) -> bool {
        self.uses.namespace
    }

    /// Frees what idle machines still hold of earlier inputs. It is worth calling after a large one.
    pub fn forget(&self) {
        self.machine.forget();
    }

    /// The value of `violation`. `inventory` is `data.inventory`.
    pub fn evaluate(&self, input: Value, inventory: Value, deadline: Instant) -> Result<Value, Error> {
        self.machine.run(object([(normal::INPUT, input), (normal::INVENTORY, inventory)]), deadline)
    }

    /// The `msg` of each violation. As in Gatekeeper, those with equal `details` are one, and one without it is none.
    pub fn messages(&self, input: Value, inventory: Value, deadline: Instant) -> Result<Vec<String>, Error> {
        let result = self.evaluate(input, inventory, deadline)?;
        let all: Vec<_> = match &result {
            Value::Set(items) => items.iter().collect(),
            Value::Object(entries) => {
                entries.iter().filter(|(_, it)| **it != false.into()).map(|(key, _)| key).collect()
            }
            Value::Undefined => Vec::new(),
            _ => return Err(Error::Failed("violation must be a set".into())),
        };
        let distinct: BTreeSet<_> = all.into_iter().map(|it| (&it["msg"], &it["details"])).collect();
        let message = |(message, _): (&Value, _)| match message {
            Value::Undefined => None,
            Value::String(text) => Some(Ok(truncate(text, MAX_MESSAGE_BYTES).to_owned())),
            _ => Some(Err(Error::Failed("the msg of a violation must be a string".into()))),
        };
        distinct.into_iter().filter_map(message).take(MAX_MESSAGES).collect()
    }
}
