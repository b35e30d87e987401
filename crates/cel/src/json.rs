//! Between JSON and values. An integer literal that fits 64 signed bits is an `int`, any other number a `double`.

use std::fmt;

use base64::Engine;
use bumpalo::collections::String as ArenaString;
use self_cell::{MutBorrow, self_cell};
use serde::de;
use serde_json::Value as Json;
use tollgate_policy::MAX_DEPTH;
use tollgate_policy::scan::{self, Scanner, Text};

use crate::library::{convert, time};
use crate::value::Entry;
use crate::{Arena, Map, Struct, Value};

/// Parses JSON text. Strings without escapes are borrowed from it.
pub fn parse<'a>(arena: &'a Arena, text: &'a str) -> Result<Value<'a>, serde_json::Error> {
    let mut builder = Builder { arena, items: Vec::with_capacity(32), entries: Vec::with_capacity(64), error: None };
    let mut scanner = Scanner::new(text);
    let value = scanner.take().and_then(|first| builder.value(&mut scanner, first, 0));
    value.filter(|_| scanner.is_at_end()).ok_or_else(|| {
        builder.error.or_else(|| scan::explain(text)).unwrap_or_else(|| de::Error::custom("malformed JSON"))
    })
}

/// The members of unfinished arrays and objects wait on two stacks, so that each is allocated once, at its exact size.
struct Builder<'a> {
    arena: &'a Arena,
    items: Vec<Value<'a>>,
    entries: Vec<Entry<'a>>,
    /// Of a number or a string that is well formed and has no value.
    error: Option<serde_json::Error>,
}

impl<'a> Builder<'a> {
    #[inline(always)]
    fn value(&mut self, scanner: &mut Scanner<'a>, first: u8, depth: usize) -> Option<Value<'a>> {
        match first {
            b'"' => self.string(scanner),
            b'{' | b'[' if depth == MAX_DEPTH => None,
            b'{' => self.map(scanner, depth + 1).map(Value::Map),
            b'[' => self.list(scanner, depth + 1).map(Value::List),
            _ => self.word(scanner.word()?),
        }
    }

    #[inline(always)]
    fn string(&mut self, scanner: &mut Scanner<'a>) -> Option<Value<'a>> {
        match scanner.string()? {
            Text::Plain(text) => Some(Value::String(text)),
            Text::Escaped(quoted) => self.unescape(quoted).map(Value::String),
        }
    }

    /// The keys of `managedFields` are full of escaped quotes, so those take a short way.
    fn unescape(&mut self, quoted: &str) -> Option<&'a str> {
        let (mut text, mut rest) =
            (ArenaString::with_capacity_in(quoted.len(), self.arena), &quoted[1..quoted.len() - 1]);
        while let Some(at) = rest.bytes().position(|byte| byte == b'\\') {
            if rest.as_bytes()[at + 1] != b'"' {
                text.clear();
                text.push_str(&self.through_serde::<String>(quoted)?);
                return Some(text.into_bump_str());
            }
            text.push_str(&rest[..at]);
            rest = &rest[at + 1..];
        }
        text.push_str(rest);
        Some(text.into_bump_str())
    }

    fn word(&mut self, word: &str) -> Option<Value<'a>> {
        Some(match word {
            "null" => Value::Null,
            "true" | "false" => Value::Bool(word == "true"),
            _ if let Ok(whole) = word.parse()
                && word != "-0" =>
            {
                Value::Int(whole)
            }
            _ => Value::Double(self.through_serde(word)?),
        })
    }

    fn through_serde<T: de::DeserializeOwned>(&mut self, token: &str) -> Option<T> {
        serde_json::from_str(token).map_err(|error| self.error = Some(error)).ok()
    }

    fn list(&mut self, scanner: &mut Scanner<'a>, depth: usize) -> Option<&'a [Value<'a>]> {
        let start = self.items.len();
        scanner.members(b']', |scanner, first| self.value(scanner, first, depth).map(|item| self.items.push(item)))?;
        let items = self.arena.alloc_slice_copy(&self.items[start..]);
        self.items.truncate(start);
        Some(items)
    }

    fn map(&mut self, scanner: &mut Scanner<'a>, depth: usize) -> Option<Map<'a>> {
        let start = self.entries.len();
        scanner.members(
            b'}',
            #[inline(always)]
            |scanner, first| {
                let key = if first == b'"' { self.string(scanner)? } else { return None };
                let first = scanner.colon()?;
                self.value(scanner, first, depth).map(|value| self.entries.push((key, value)))
            },
        )?;
        if self.entries.len() == start {
            return Some(Map::default());
        }
        let entries = self.arena.alloc_slice_copy(&self.entries[start..]);
        self.entries.truncate(start);
        Some(Map::new(entries))
    }
}

/// A view of a JSON tree, which lends its strings.
pub fn borrow<'a>(arena: &'a Arena, json: &'a Json) -> Value<'a> {
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(n) => n.as_i64().map_or_else(|| Value::Double(n.as_f64().unwrap_or(f64::NAN)), Value::Int),
        Json::String(text) => Value::String(text),
        Json::Array(items) => Value::List(arena.alloc_slice_fill_iter(items.iter().map(|item| borrow(arena, item)))),
        Json::Object(fields) => {
            let entries = fields.iter().map(|(key, value)| (Value::String(key), borrow(arena, value)));
            Value::Map(Map::new(arena.alloc_slice_fill_iter(entries)))
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Unwritable {
    #[error("a value of type {0} cannot be written as JSON")]
    Type(String),
    #[error("a map key of type {0} cannot be written as JSON")]
    Key(String),
    #[error("the value is too large or too deeply nested")]
    Size,
}

/// Writes a value as a JSON tree, taking its size out of `budget`: the length of each string, 16 for each node, and
/// 600 for the smallest tree map. Values share structure, so a small one may stand for a huge tree.
pub fn write(value: Value<'_>, budget: &mut usize) -> Result<Json, Unwritable> {
    write_at(value, budget, 0)
}

fn write_at(value: Value<'_>, budget: &mut usize, depth: usize) -> Result<Json, Unwritable> {
    let length = match value {
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Map(map) if !map.entries().is_empty() => 600,
        _ => 0,
    };
    *budget = budget.checked_sub(16 + length).filter(|_| depth <= MAX_DEPTH).ok_or(Unwritable::Size)?;
    let mut inner = |value: &Value<'_>| write_at(*value, budget, depth + 1);
    Ok(match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => flag.into(),
        Value::Int(n) => n.into(),
        Value::Uint(n) => n.into(),
        // Go writes a whole double without a fraction, and that is what an integer field needs.
        Value::Double(n) if n.fract() == 0.0 && n.abs() < i64::MAX as f64 => (n as i64).into(),
        Value::Double(n) if n.is_finite() => n.into(),
        Value::String(text) => text.into(),
        Value::Bytes(bytes) => base64::engine::general_purpose::STANDARD.encode(bytes).into(),
        Value::Duration(nanos) => convert::DurationText(nanos).to_string().into(),
        Value::Timestamp(at) => time::Rfc3339(at).to_string().into(),
        Value::Optional(Some(value)) => inner(value)?,
        Value::List(items) => Json::Array(items.iter().map(inner).collect::<Result<_, _>>()?),
        Value::Map(map) | Value::Struct(&Struct { fields: map, .. }) => {
            let mut fields = serde_json::Map::new();
            for (key, value) in map.entries() {
                let Json::String(key) = inner(key)? else { return Err(Unwritable::Key(key.type_name().to_owned())) };
                fields.insert(key, inner(value)?);
            }
            Json::Object(fields)
        }
        other => return Err(Unwritable::Type(other.type_name().to_owned())),
    })
}

self_cell! {
    struct Cell {
        owner: MutBorrow<Arena>,
        #[covariant]
        dependent: Value,
    }
}

/// A value that owns its memory, and can be shared between threads: a constant, a param or a namespace.
pub struct Document(Cell);

impl Document {
    pub fn from_json(json: &Json) -> Self {
        Self::new(borrow(&Arena::new(), json))
    }

    pub fn new(value: Value<'_>) -> Self {
        let arena = Arena::with_capacity(footprint(&value, usize::MAX));
        Self(Cell::new(MutBorrow::new(arena), |arena| copy(arena.borrow_mut(), &value)))
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        *self.0.borrow_dependent()
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The contents may be a Secret's.
        f.debug_tuple("Document").field(&self.value().type_name()).finish()
    }
}

/// The bytes that a copy takes. Counting stops soon after `limit`.
pub(crate) fn footprint(value: &Value<'_>, limit: usize) -> usize {
    let sum = |values: &mut dyn Iterator<Item = &Value<'_>>| {
        let mut total = 0;
        for value in values {
            total += size_of::<Value<'_>>() + footprint(value, limit.saturating_sub(total));
            if total > limit {
                break;
            }
        }
        total
    };
    match value {
        Value::String(text) | Value::Type(text) => text.len().next_multiple_of(8),
        Value::Bytes(bytes) => bytes.len().next_multiple_of(8),
        Value::List(items) | Value::Opaque(_, items) => sum(&mut items.iter()),
        Value::Optional(inner) => sum(&mut inner.iter().copied()),
        Value::Map(map) | Value::Struct(Struct { fields: map, .. }) => {
            sum(&mut map.entries().iter().flat_map(|(key, value)| [key, value]))
        }
        _ => 0,
    }
}

fn copy<'a>(arena: &'a Arena, value: &Value<'_>) -> Value<'a> {
    let copy_map = |map: &Map<'_>| {
        Map::new(arena.alloc_slice_fill_iter(map.entries().iter().map(|(k, v)| (copy(arena, k), copy(arena, v)))))
    };
    match *value {
        Value::Null => Value::Null,
        Value::Bool(flag) => Value::Bool(flag),
        Value::Int(n) => Value::Int(n),
        Value::Uint(n) => Value::Uint(n),
        Value::Double(n) => Value::Double(n),
        Value::Duration(nanos) => Value::Duration(nanos),
        Value::Timestamp(at) => Value::Timestamp(at),
        Value::String(text) => Value::String(arena.alloc_str(text)),
        Value::Type(name) => Value::Type(arena.alloc_str(name)),
        Value::Bytes(bytes) => Value::Bytes(arena.alloc_slice_copy(bytes)),
        Value::Quantity(quantity, is_computed) => Value::Quantity(arena.alloc(*quantity), is_computed),
        Value::Optional(inner) => Value::Optional(inner.map(|inner| &*arena.alloc(copy(arena, inner)))),
        Value::List(items) => Value::List(arena.alloc_slice_fill_iter(items.iter().map(|item| copy(arena, item)))),
        Value::Opaque(kind, parts) => {
            Value::Opaque(kind, arena.alloc_slice_fill_iter(parts.iter().map(|part| copy(arena, part))))
        }
        Value::Map(map) => Value::Map(copy_map(&map)),
        Value::Struct(Struct { name, fields }) => {
            Value::Struct(arena.alloc(Struct { name: arena.alloc_str(name), fields: copy_map(fields) }))
        }
    }
}
