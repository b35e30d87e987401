//! Work done at compile time, and the bound on the memory that its results keep.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tollgate_value::{Arena, Limits};

use super::sharing::{Digest, Table};
use super::{Compiler, Environment, constant};
use crate::Frame;
use crate::library::regex::GoRegex;
use crate::node::Node;

/// The largest value that is folded into a constant.
const MAX_CONSTANT_BYTES: usize = 1 << 20;
/// What the expressions of one environment may keep: in folded constants, and in those and literal regexes together.
const MAX_FOLDED_BYTES: usize = 16 << 20;
const MAX_KEPT_BYTES: usize = 128 << 20;
/// In a confined environment, one regular expression may have a text and an automaton of these sizes.
const CONFINED_PATTERN_BYTES: usize = 512;
const CONFINED_AUTOMATON_BYTES: usize = 128 << 10;
/// A confined environment may have this many. Each counts as the largest, since its searches keep memory too.
const CONFINED_PATTERNS: usize = 16;

/// Tells whether an environment that keeps so much has folded all that an empty one would.
pub(super) fn has_room(kept_bytes: usize) -> bool {
    kept_bytes <= MAX_FOLDED_BYTES - MAX_CONSTANT_BYTES
}

impl Environment {
    pub(super) fn check_patterns(&self) -> Result<(), String> {
        if self.is_confined && self.kept_bytes > CONFINED_PATTERNS * CONFINED_AUTOMATON_BYTES {
            return Err(format!("this kind of policy may have {CONFINED_PATTERNS} regular expressions"));
        }
        Ok(())
    }
}

impl Compiler<'_> {
    /// Evaluates a node whose operands are all constant. An error comes back with the node, to be raised when it runs.
    pub(super) fn try_fold(&mut self, node: Node) -> Result<Node, (Node, String)> {
        if self.environment.is_confined {
            return Ok(node);
        }
        let (environment, arena) = (Environment::new(&[]), Arena::new());
        let limits = Limits { deadline: Some(Instant::now() + Duration::from_millis(50)), cancelled: None };
        let room = MAX_FOLDED_BYTES.saturating_sub(self.kept_bytes).clamp(256, MAX_CONSTANT_BYTES);
        let folded = match node.eval(&mut Frame::new(&environment, &arena, &[], limits)) {
            Ok(value) => Ok(Some(tollgate_value::footprint(&value, room)).filter(|size| *size <= room).map(|size| {
                self.kept_bytes += size;
                constant(value)
            })),
            Err(error) if error.halt().is_some() => Ok(None),
            Err(error) => Err(error.to_string()),
        };
        match folded {
            Ok(folded) => Ok(folded.unwrap_or(node)),
            Err(message) => Err((node, message)),
        }
    }

    pub(super) fn fold_if(&mut self, operands_are_constant: bool, node: Node) -> Node {
        if operands_are_constant { self.try_fold(node).unwrap_or_else(|(node, _)| node) } else { node }
    }

    pub(super) fn literal_pattern(&mut self, text: &str) -> Result<Arc<GoRegex>, String> {
        static PATTERNS: Table<GoRegex> = Table::new();
        if self.environment.is_confined {
            return self.confined_pattern(text);
        }
        let pattern = match PATTERNS.get(Digest::of(text)) {
            Some(pattern) => pattern,
            None => Arc::new(GoRegex::literal(text).map_err(|error| error.to_string())?),
        };
        PATTERNS.insert(Digest::of(text), &pattern);
        self.kept_bytes += pattern.memory();
        if self.kept_bytes > MAX_KEPT_BYTES {
            return Err("the regular expressions of this policy take more than 128 MiB".into());
        }
        Ok(pattern)
    }

    fn confined_pattern(&mut self, text: &str) -> Result<Arc<GoRegex>, String> {
        if text.len() > CONFINED_PATTERN_BYTES {
            return Err(format!("a regular expression may have {CONFINED_PATTERN_BYTES} bytes in this kind of policy"));
        }
        self.kept_bytes += CONFINED_AUTOMATON_BYTES;
        GoRegex::new(text, CONFINED_AUTOMATON_BYTES).map(Arc::new).map_err(|error| error.to_string())
    }
}
