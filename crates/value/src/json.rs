//! Between JSON and values. An integer literal that fits 64 signed bits is an `int`, any other number a `double`.

use base64::Engine;
use bumpalo::collections::String as ArenaString;
use serde::de;
use serde_json::Value as Json;

use crate::go::{DurationText, Rfc3339};
use crate::scan::{self, Scanner, Text};
use crate::value::Entry;
use crate::weight::TREE_MAP;
use crate::{Arena, MAX_DEPTH, Map, Struct, Value};

/// Parses JSON text. Strings without escapes are borrowed from it.
pub fn parse<'a>(arena: &'a Arena, text: &'a str) -> Result<Value<'a>, serde_json::Error> {
    parse_as(arena, text, false)
}

/// Like [`parse`], but a number that is no `Int` keeps its text, and a key that is given twice is kept once.
pub fn parse_exactly<'a>(arena: &'a Arena, text: &'a str) -> Result<Value<'a>, serde_json::Error> {
    parse_as(arena, text, true)
}

fn parse_as<'a>(arena: &'a Arena, text: &'a str, is_exact: bool) -> Result<Value<'a>, serde_json::Error> {
    let mut builder =
        Builder { arena, is_exact, items: Vec::with_capacity(32), entries: Vec::with_capacity(64), error: None };
    let mut scanner = Scanner::new(text);
    let value = scanner.take().and_then(|first| builder.value(&mut scanner, first, 0));
    value.filter(|_| scanner.is_at_end()).ok_or_else(|| {
        builder.error.or_else(|| scan::explain(text)).unwrap_or_else(|| de::Error::custom("malformed JSON"))
    })
}

/// The members of unfinished arrays and objects wait on two stacks, so that each is allocated once, at its exact size.
struct Builder<'a> {
    arena: &'a Arena,
    is_exact: bool,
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

    fn word(&mut self, word: &'a str) -> Option<Value<'a>> {
        Some(match word {
            "null" => Value::Null,
            "true" | "false" => Value::Bool(word == "true"),
            _ if let Ok(whole) = word.parse()
                && word != "-0" =>
            {
                Value::Int(whole)
            }
            _ if self.is_exact => Value::Decimal(word),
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
        Some(if self.is_exact { Map::distinct(entries) } else { Map::new(entries) })
    }
}

/// Gives a view of a `serde_json` tree, which lends its strings. Numbers become what [`parse`] would make of them.
pub fn borrow<'a>(arena: &'a Arena, json: &'a Json) -> Value<'a> {
    borrow_with(arena, json, |large| Value::Double(large as f64))
}

/// Like [`borrow`], and keeps an integer exact that fits only 64 unsigned bits. Use it for values that are written back.
pub fn borrow_exactly<'a>(arena: &'a Arena, json: &'a Json) -> Value<'a> {
    borrow_with(arena, json, Value::Uint)
}

/// Like [`borrow_exactly`], for a tree that does not live as long as the arena.
pub fn copy<'a>(arena: &'a Arena, json: &Json) -> Value<'a> {
    crate::value::copy(arena, &borrow_exactly(&Arena::new(), json))
}

fn borrow_with<'a>(arena: &'a Arena, json: &'a Json, large: fn(u64) -> Value<'a>) -> Value<'a> {
    let inner = |json| borrow_with(arena, json, large);
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(n) if let Some(whole) = n.as_i64() => Value::Int(whole),
        Json::Number(n) => n.as_u64().map_or_else(|| Value::Double(n.as_f64().unwrap_or(f64::NAN)), large),
        Json::String(text) => Value::String(text),
        Json::Array(items) => Value::List(arena.alloc_slice_fill_iter(items.iter().map(inner))),
        Json::Object(fields) => {
            let entries = fields.iter().map(|(key, value)| (Value::String(key), inner(value)));
            Value::Map(Map::new(arena.alloc_slice_fill_iter(entries)))
        }
    }
}

/// This error says why a value has no JSON form.
#[derive(Debug, thiserror::Error)]
pub enum Unwritable {
    #[error("a value of type {0} cannot be written as JSON")]
    Type(String),
    #[error("a map key of type {0} cannot be written as JSON")]
    Key(String),
    #[error("the value is too large or too deeply nested")]
    Size,
}

/// Takes the size of one part out of `budget`: the length of a string, 16 for each node, and 600 for the smallest tree
/// map. Values share structure, so a small one may stand for a huge tree.
fn pay_for(value: Value<'_>, budget: &mut usize, depth: usize) -> Result<(), Unwritable> {
    let length = match value {
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Map(map) if !map.entries().is_empty() => TREE_MAP,
        _ => 0,
    };
    *budget = budget.checked_sub(16 + length).filter(|_| depth <= MAX_DEPTH).ok_or(Unwritable::Size)?;
    Ok(())
}

/// Gives the JSON form of a value that has no parts.
fn scalar(value: Value<'_>) -> Result<Json, Unwritable> {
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
        Value::Duration(nanos) => DurationText(nanos).to_string().into(),
        Value::Timestamp(at) => Rfc3339(at).to_string().into(),
        other => return Err(Unwritable::Type(other.type_name().to_owned())),
    })
}

/// Writes a value as a `serde_json` tree, and takes its size out of `budget`.
pub fn write(value: Value<'_>, budget: &mut usize) -> Result<Json, Unwritable> {
    write_at(value, budget, 0)
}

fn write_at(value: Value<'_>, budget: &mut usize, depth: usize) -> Result<Json, Unwritable> {
    pay_for(value, budget, depth)?;
    let mut inner = |value: &Value<'_>| write_at(*value, budget, depth + 1);
    Ok(match value {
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
        other => scalar(other)?,
    })
}

/// Gives the value that [`write()`] would write, with only JSON's types and with its fields sorted. It borrows the strings
/// of `value`, and takes the same size out of `budget`.
pub fn normalize<'a>(arena: &'a Arena, value: Value<'a>, budget: &mut usize) -> Result<Value<'a>, Unwritable> {
    normalize_at(arena, value, budget, 0)
}

fn normalize_at<'a>(
    arena: &'a Arena,
    value: Value<'a>,
    budget: &mut usize,
    depth: usize,
) -> Result<Value<'a>, Unwritable> {
    pay_for(value, budget, depth)?;
    let mut inner = |value: &Value<'a>| normalize_at(arena, *value, budget, depth + 1);
    Ok(match value {
        Value::String(_) => value,
        Value::Optional(Some(value)) => inner(value)?,
        Value::List(items) => Value::List(arena.alloc_slice_try_fill_iter(items.iter().map(inner))?),
        Value::Map(map) | Value::Struct(&Struct { fields: map, .. }) => {
            let entries = map.entries().iter().map(|(key, value)| match inner(key)? {
                name @ Value::String(_) => Ok((name, inner(value)?)),
                _ => Err(Unwritable::Key(key.type_name().to_owned())),
            });
            Value::Map(Map::distinct(arena.alloc_slice_try_fill_iter(entries)?))
        }
        other => match scalar(other)? {
            Json::String(text) => Value::String(arena.alloc_str(&text)),
            json => copy(arena, &json),
        },
    })
}
