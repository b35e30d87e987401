//! Regular expressions in Go's dialect, and globs.

use std::cell::RefCell;
use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use regorus::Value;
use tollgate_cel::GoRegex;

use super::Call;
use super::needs::{GROWTH, PIECE};
use crate::meter;

/// For each thread.
const MAX_PATTERNS: usize = 256;

/// The bytes that parsing takes for each byte of a pattern, and for each Unicode class in it.
const PARSED_BYTE: usize = 400;
const PARSED_CLASS: usize = 16 << 10;

fn with_regex<T>(call: &Call<'_>, pattern: &str, job: impl FnOnce(&GoRegex) -> T) -> Result<T> {
    thread_local!(static PATTERNS: RefCell<HashMap<String, GoRegex>> = RefCell::default());
    PATTERNS.with_borrow_mut(|patterns| {
        if let Some(known) = patterns.get(pattern) {
            return Ok(job(known));
        }
        let classes = pattern.matches("\\p").chain(pattern.matches("\\P")).count();
        meter::reserve(PARSED_BYTE * pattern.len() + PARSED_CLASS * classes)?;
        let compiled = match GoRegex::new(pattern) {
            Ok(compiled) => compiled,
            Err(error) if error.may_compile_in_go => return Err(call.unreadable()),
            Err(error) => bail!(error),
        };
        let result = job(&compiled);
        let held = patterns.iter().map(|(pattern, compiled)| 2 * pattern.len() + compiled.memory()).sum::<usize>();
        if patterns.len() >= MAX_PATTERNS || held > GoRegex::MAX_BYTES {
            patterns.clear();
        }
        patterns.insert(pattern.to_owned(), compiled);
        Ok(result)
    })
}

pub(super) fn is_match(call: &Call<'_>, pattern: &str, text: &str) -> Result<Value> {
    with_regex(call, pattern, |regex| regex.is_match(text).into())
}

/// Calls regorus's function with the pattern at `position` in its own dialect. The text is the other of the first two
/// arguments. The result takes up to `each` bytes for a match, and `copies` of the text.
fn translated(call: &Call<'_>, position: usize, each: usize, copies: usize) -> Result<Value> {
    let (pattern, text) = (call.text(position)?, call.text(1 - position)?);
    let most = call.values.get(2).and_then(|limit| limit.as_u64().ok()).map_or(usize::MAX, |limit| limit as usize);
    let matches = with_regex(call, pattern, |regex| if text.len() < 256 { text.len() } else { regex.count(text) })?;
    let bytes = (matches.min(most) + 1).saturating_mul(each).saturating_add(text.len().saturating_mul(copies));
    let mut values = call.values.to_vec();
    values[position] = GoRegex::translate(pattern)?.into();
    // The pattern is valid, so a call that fails has met a limit of regorus's.
    let result = meter::call(bytes, || call.regorus(&values)).ok().filter(|result| *result != Value::Undefined);
    result.ok_or_else(|| call.unreadable())
}

pub(super) fn find(call: &Call<'_>) -> Result<Value> {
    call.values[2].as_i64()?;
    let groups = if call.name == "regex.find_n" { 1 } else { 2 + call.text(0)?.matches('(').count() };
    translated(call, 0, groups * PIECE, groups)
}

/// Each `$` in the replacement may stand for the whole match.
pub(super) fn replace(call: &Call<'_>) -> Result<Value> {
    let new = call.text(2)?;
    translated(call, 1, GROWTH * new.len(), GROWTH * (1 + new.matches('$').count()))
}

pub(super) fn split(call: &Call<'_>) -> Result<Value> {
    let text = call.text(1)?;
    match call.text(0)? {
        "" => meter::call(PIECE * text.len(), || {
            Ok(text.chars().map(|c| Value::from(c.to_string())).collect::<Vec<_>>().into())
        }),
        _ => translated(call, 0, PIECE, 1),
    }
}

/// The bytes that a byte takes once it is quoted, in a string that grows.
const QUOTED_BYTE: usize = 6 * GROWTH;

fn quoted(c: char) -> String {
    format!("\\x{{{:x}}}", u32::from(c))
}

/// Text with regular expressions between two delimiters, which may nest.
pub(super) fn template(call: &Call<'_>) -> Result<Value> {
    let (open, close, mut depth) = (call.text(2)?.parse::<char>()?, call.text(3)?.parse::<char>()?, 0);
    meter::reserve(QUOTED_BYTE * call.text(0)?.len())?;
    let mut pattern = "^".to_owned();
    for c in call.text(0)?.chars() {
        let before = depth;
        depth += i32::from(c == open) - i32::from(c == close);
        pattern += &match (before, depth) {
            (0, 0) => quoted(c),
            (0, 1) => "(".into(),
            (_, ..=0) => ")".into(),
            _ => c.into(),
        };
    }
    is_match(call, &(pattern + "$"), call.text(1)?)
}

/// Translates what follows a glob's `[`. It is one range, or else a list of characters in which `-` is not special.
fn class(rest: &mut Peekable<Chars<'_>>) -> Option<String> {
    let start = if rest.next_if_eq(&'!').is_some() { "[^" } else { "[" };
    let mut next = rest.next()?;
    if rest.next_if_eq(&'-').is_some() {
        let last = rest.next().filter(|last| *last >= next)?;
        return rest.next_if_eq(&']').map(|_| format!("{start}{}-{}]", quoted(next), quoted(last)));
    }
    let mut members = String::new();
    while next != ']' {
        members += &quoted(if next == '\\' { rest.next()? } else { next });
        next = rest.next()?;
    }
    (!members.is_empty()).then(|| format!("{start}{members}]"))
}

/// `*` and `?` stop at a delimiter, and `**` does not. An empty list of delimiters stands for a dot, and null for none.
pub(super) fn glob(call: &Call<'_>) -> Result<Value> {
    let one = match &call.values[1] {
        Value::Null => ".".to_owned(),
        Value::Array(items) if items.is_empty() => "[^.]".to_owned(),
        other => {
            let texts = other.as_array()?.iter().map(Value::as_string).collect::<Result<Vec<_>>>()?;
            meter::reserve(texts.iter().map(|text| QUOTED_BYTE * text.len()).sum())?;
            format!("[^{}]", texts.iter().flat_map(|text| text.chars()).map(quoted).collect::<String>())
        }
    };
    meter::reserve((QUOTED_BYTE + GROWTH * one.len()).saturating_mul(call.text(0)?.len()))?;
    let (mut rest, mut pattern, mut depth) = (call.text(0)?.chars().peekable(), "(?s)^".to_owned(), 0);
    while let Some(c) = rest.next() {
        pattern += &match c {
            '*' if rest.next_if_eq(&'*').is_some() => ".*".into(),
            '*' => format!("{one}*"),
            '?' => one.clone(),
            '[' => class(&mut rest).context("a class is malformed")?,
            '{' => "(?:".into(),
            ',' if depth > 0 => "|".into(),
            '}' if depth > 0 => ")".into(),
            '\\' => rest.next().map(quoted).unwrap_or_default(),
            c => quoted(c),
        };
        depth = (depth + i32::from(c == '{') - i32::from(c == '}')).max(0);
    }
    // OPA's globs forgive more than a regular expression does, such as a brace that is never closed.
    let text = call.text(2)?;
    is_match(call, &(pattern + "$"), text).map_err(|_| call.unreadable())
}
