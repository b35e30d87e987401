//! The tree of an expression, and reading it from a text.

mod lexer;
mod parser;

use tollgate_value::{Arena, Name, Value, json};

pub(crate) use self::parser::parse;
use crate::functions::Function;

/// An expression may have this many bytes.
pub const MAX_LENGTH: usize = 64 << 10;
/// An expression may nest this deep, and so may JSON that it reads.
///
/// A run of `.`, `|`, `||` or `&&` is one level, however long it is.
pub const MAX_NESTING: usize = 128;

/// This error says why a text is not an expression, in the form of Kyverno's message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("SyntaxError: {0}")]
pub struct SyntaxError(String);

fn mistake<T>(message: impl Into<String>) -> Result<T, SyntaxError> {
    Err(SyntaxError(message.into()))
}

/// Reads a literal or a quoted name.
fn read_json<'a>(arena: &'a Arena, text: &'a str) -> Result<Value<'a>, SyntaxError> {
    if is_too_deep(text) {
        return mistake(format!("a literal is nested more than {MAX_NESTING} levels deep"));
    }
    json::parse(arena, text).or_else(|error| mistake(format!("invalid JSON: {error}")))
}

/// Tells whether JSON nests too deep to be read on what an expression leaves of the stack.
pub(crate) fn is_too_deep(json: &str) -> bool {
    let (mut bytes, mut is_in_string, mut depth) = (json.bytes(), false, 0usize);
    while depth <= MAX_NESTING
        && let Some(byte) = bytes.next()
    {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    depth > MAX_NESTING
}

#[derive(Clone, Copy)]
pub(crate) enum Node<'a> {
    Current,
    Literal(Value<'a>),
    Field(Name<&'a str>),
    Index(i64),
    /// These are its start, its end and its step.
    Slice(&'a [Option<i64>; 3]),
    /// Each step is applied to the result of the one before.
    Path(&'a [Node<'a>]),
    /// This is like a path, but a missing key gives null.
    Pipe(&'a [Node<'a>]),
    Or(&'a [Node<'a>]),
    And(&'a [Node<'a>]),
    Not(&'a Node<'a>),
    Compare(Comparison, &'a [Node<'a>; 2]),
    Projection(&'a Projection<'a>),
    List(&'a [Node<'a>]),
    Object(&'a [(&'a str, Node<'a>)]),
    /// A function that does not exist has only its name.
    Call(Result<&'static Function, &'a str>, &'a [Node<'a>]),
    /// This is `&expression`.
    Reference(&'a Node<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// A projection applies `each` to some members of `source`, and lists the results that are not null.
pub(crate) struct Projection<'a> {
    pub source: Node<'a>,
    pub members: Members<'a>,
    pub each: Node<'a>,
}

pub(crate) enum Members<'a> {
    /// This is `[*]`, or follows a slice.
    Items,
    /// This is `[]`.
    Flattened,
    /// This is `[?condition]`.
    Filtered(Node<'a>),
    /// This is `.*`.
    Values,
}
