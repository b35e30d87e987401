//! Strings. Positions count characters, not bytes.

use tollgate_value::Value::{self, *};

use super::{Function, global, method, overloads};
use crate::error::{Eval, NO_OVERLOAD};
use crate::go::Plain;
use crate::{Error, Frame, operators};

pub(super) const FUNCTIONS: &[Function] = &[
    method(
        "contains",
        "string, string -> bool",
        overloads! { frame =>
            [String(text), String(part)] => frame.scan(text.len() * usize::from(!part.is_empty())).map(|()| Bool(text.contains(part))),
        },
    ),
    method(
        "startsWith",
        "string, string -> bool",
        overloads! { frame =>
            [String(text), String(part)] => frame.work(part.len() / 64).map(|()| Bool(text.starts_with(part))),
        },
    ),
    method(
        "endsWith",
        "string, string -> bool",
        overloads! { frame =>
            [String(text), String(part)] => frame.work(part.len() / 64).map(|()| Bool(text.ends_with(part))),
        },
    ),
    method(
        "trim",
        "string -> string",
        overloads! { frame => [String(text)] => frame.scan(text.len()).map(|()| String(text.trim())) },
    ),
    method(
        "lowerAscii",
        "string -> string",
        overloads! { frame => [String(text)] => recase(frame, text, str::make_ascii_lowercase) },
    ),
    method(
        "upperAscii",
        "string -> string",
        overloads! { frame => [String(text)] => recase(frame, text, str::make_ascii_uppercase) },
    ),
    method(
        "charAt",
        "string, int -> string",
        overloads! { frame =>
            [String(text), Int(at)] => {
                let rest = &text[offset(frame, text, at)?..];
                Ok(String(&rest[..rest.chars().next().map_or(0, char::len_utf8)]))
            },
        },
    ),
    method(
        "substring",
        "string, int -> string; string, int, int -> string",
        overloads! { frame =>
            [String(text), Int(start)] => Ok(String(&text[offset(frame, text, start)?..])),
            [String(_), Int(start), Int(end)] if start > end => {
                Err(frame.error(format_args!("invalid substring range. start: {start}, end: {end}")))
            },
            [String(text), Int(start), Int(end)] => Ok(String(&text[offset(frame, text, start)?..offset(frame, text, end)?])),
        },
    ),
    method(
        "indexOf",
        "string, string -> int; string, string, int -> int; list(T), T -> int",
        overloads! { frame =>
            [String(text), String(part)] => index_of(frame, text, part, 0, false),
            [String(text), String(part), Int(from)] => index_of(frame, text, part, from, false),
            [List(items), item] => Ok(Int(operators::position(frame, &item, items.iter())?.map_or(-1, |i| i as i64))),
        },
    ),
    method(
        "lastIndexOf",
        "string, string -> int; string, string, int -> int; list(T), T -> int",
        overloads! { frame =>
            [String(text), String(part)] => frame.scan(text.len()).map(|()| characters_before(text, text.rfind(part))),
            [String(text), String(part), Int(from)] => index_of(frame, text, part, from, true),
            [List(items), item] => {
                let from_end = operators::position(frame, &item, items.iter().rev())?;
                Ok(Int(from_end.map_or(-1, |i| (items.len() - 1 - i) as i64)))
            },
        },
    ),
    method(
        "replace",
        "string, string, string -> string; string, string, string, int -> string",
        overloads! { frame =>
            [String(text), String(old), String(new)] => replace(frame, text, old, new, -1),
            [String(text), String(old), String(new), Int(limit)] => replace(frame, text, old, new, limit),
        },
    ),
    method(
        "split",
        "string, string -> list(string); string, string, int -> list(string)",
        overloads! { frame =>
            [String(text), String(separator)] => split(frame, text, separator, -1),
            [String(text), String(separator), Int(limit)] => split(frame, text, separator, limit),
        },
    ),
    method(
        "join",
        "list(string) -> string; list(string), string -> string",
        overloads! { frame =>
            [List(items)] => join(frame, items, ""),
            [List(items), String(separator)] => join(frame, items, separator),
        },
    ),
    global(
        "strings.quote",
        "string -> string",
        overloads! { frame => [String(text)] => quote(frame, text).map(String) },
    ),
    global(
        "jsonpatch.escapeKey",
        "string -> string",
        overloads! { frame =>
            [String(key)] => match replace(frame, key, "~", "~0", -1)? {
                String(key) => replace(frame, key, "/", "~1", -1),
                other => Ok(other),
            },
        },
    ),
];

/// A negative limit means none.
pub(super) fn at_most(limit: i64) -> usize {
    limit.try_into().unwrap_or(usize::MAX)
}

fn out_of_range<'a>(frame: &Frame<'a>, position: i64) -> Error<'a> {
    frame.error(format_args!("index out of range: {position}"))
}

/// The byte at which a character starts. The position just past the end is valid.
fn offset<'a>(frame: &mut Frame<'a>, text: &str, position: i64) -> Eval<'a, usize> {
    frame.work(text.len().min(at_most(position)) / 4)?;
    let mut starts = text.char_indices().map(|(start, _)| start).chain([text.len()]);
    position.try_into().ok().and_then(|n| starts.nth(n)).ok_or_else(|| out_of_range(frame, position))
}

fn characters_before<'a>(text: &str, offset: Option<usize>) -> Value<'a> {
    Int(offset.map_or(-1, |offset| text[..offset].chars().count() as i64))
}

fn index_of<'a>(frame: &mut Frame<'a>, text: &str, part: &str, from: i64, backwards: bool) -> Eval<'a> {
    frame.scan(text.len())?;
    if part.is_empty() {
        return Ok(Int(from));
    }
    let position = from.try_into().map_err(|_| out_of_range(frame, from))?;
    let found = text.char_indices().nth(position).and_then(|(start, _)| match backwards {
        true => text[..text.floor_char_boundary(start + part.len())].rfind(part),
        false => text[start..].find(part).map(|found| start + found),
    });
    Ok(characters_before(text, found))
}

fn recase<'a>(frame: &mut Frame<'a>, text: &str, change: impl Fn(&mut str)) -> Eval<'a> {
    frame.scan(text.len())?;
    frame.reserve(text.len())?;
    let copy = frame.arena.alloc_str(text);
    change(copy);
    Ok(String(copy))
}

fn replace<'a>(frame: &mut Frame<'a>, text: &'a str, old: &str, new: &str, limit: i64) -> Eval<'a> {
    frame.scan(text.len())?;
    let places = || text.match_indices(old).take(at_most(limit));
    let count = places().count();
    if count == 0 {
        return Ok(String(text));
    }
    let mut result = frame.text((text.len() - count * old.len()).saturating_add(count.saturating_mul(new.len())))?;
    let mut done = 0;
    for (start, _) in places() {
        result.push_str(&text[done..start]);
        result.push_str(new);
        done = start + old.len();
    }
    result.push_str(&text[done..]);
    Ok(String(result.into_bump_str()))
}

fn split<'a>(frame: &mut Frame<'a>, text: &'a str, separator: &str, limit: i64) -> Eval<'a> {
    frame.scan(text.len())?;
    let limit = at_most(limit);
    let mut characters = separator.chars();
    match (characters.next(), characters.next()) {
        (Some(separator), None) => frame.list(text.splitn(limit, separator).map(String)),
        (Some(_), Some(_)) => frame.list(text.splitn(limit, separator).map(String)),
        (None, _) => frame.list(text.char_indices().take(limit).enumerate().map(|(i, (start, c))| {
            String(if i + 1 == limit { &text[start..] } else { &text[start..start + c.len_utf8()] })
        })),
    }
}

fn join<'a>(frame: &mut Frame<'a>, items: &[Value<'a>], separator: &str) -> Eval<'a> {
    frame.work(items.len())?;
    match items.iter().position(|item| item.as_str().is_none()) {
        Some(0) => return Err(NO_OVERLOAD),
        Some(i) => return Err(frame.error(format_args!("join: invalid input: {}", Plain(items[i])))),
        None => {}
    }
    let length = items.iter().filter_map(Value::as_str).map(|text| text.len() + separator.len()).sum();
    let mut joined = frame.text(length)?;
    for (i, text) in items.iter().filter_map(Value::as_str).enumerate() {
        joined.push_str(if i == 0 { "" } else { separator });
        joined.push_str(text);
    }
    Ok(String(joined.into_bump_str()))
}

fn quote<'a>(frame: &mut Frame<'a>, text: &str) -> Eval<'a, &'a str> {
    let mut quoted = frame.text(2 * text.len() + 2)?;
    quoted.push('"');
    for c in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(c) {
            Some(i) => quoted.extend(['\\', char::from(b"abfnrtv\\\""[i])]),
            None => quoted.push(c),
        }
    }
    quoted.push('"');
    Ok(quoted.into_bump_str())
}
