//! Regular expressions in Go's dialect, and globs.

use std::cell::RefCell;

use anyhow::{Result, bail};
use foldhash::HashMap;
use regorus::{LimitError, Value};
use tollgate_cel::GoRegex;

use super::Call;

/// For each thread.
const MAX_PATTERNS: usize = 256;

pub(super) fn is_match(pattern: &str, text: &str) -> Result<Value> {
    thread_local!(static PATTERNS: RefCell<HashMap<String, GoRegex>> = RefCell::default());
    PATTERNS.with_borrow_mut(|patterns| {
        if let Some(known) = patterns.get(pattern) {
            return Ok(known.is_match(text).into());
        }
        let compiled = match GoRegex::new(pattern) {
            Ok(compiled) => compiled,
            // OPA would have an answer, so the call must not count as undefined.
            Err(error) if error.contains("too large") => {
                bail!(LimitError::RegexSizeLimitExceeded { limit: GoRegex::MAX_BYTES })
            }
            Err(error) => bail!(error),
        };
        let result = compiled.is_match(text);
        if patterns.len() >= MAX_PATTERNS || patterns.values().map(GoRegex::memory).sum::<usize>() > GoRegex::MAX_BYTES
        {
            patterns.clear();
        }
        patterns.insert(pattern.to_owned(), compiled);
        Ok(result.into())
    })
}

/// Calls regorus's function with the pattern at `position` in its own dialect.
pub(super) fn translated(call: &Call<'_>, position: usize) -> Result<Value> {
    let mut values = call.values.to_vec();
    values[position] = GoRegex::translate(call.text(position)?).map_err(anyhow::Error::msg)?.into();
    call.regorus(&values)
}

pub(super) fn split(call: &Call<'_>) -> Result<Value> {
    match call.text(0)? {
        "" => Ok(call.text(1)?.chars().map(|c| Value::from(c.to_string())).collect::<Vec<_>>().into()),
        _ => translated(call, 0),
    }
}

fn quoted(c: char) -> String {
    format!("\\x{{{:x}}}", u32::from(c))
}

/// Text with regular expressions between two delimiters, which may nest.
pub(super) fn template(call: &Call<'_>) -> Result<Value> {
    let (open, close, mut depth) = (call.text(2)?.parse::<char>()?, call.text(3)?.parse::<char>()?, 0);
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
    is_match(&(pattern + "$"), call.text(1)?)
}

/// `*` and `?` stop at a delimiter, and `**` does not. An empty list of delimiters stands for a dot, and null for none.
pub(super) fn glob(call: &Call<'_>) -> Result<Value> {
    let one = match &call.values[1] {
        Value::Null => ".".to_owned(),
        Value::Array(items) if items.is_empty() => "[^.]".to_owned(),
        other => {
            let texts = other.as_array()?.iter().map(Value::as_string).collect::<Result<Vec<_>>>()?;
            format!("[^{}]", texts.iter().flat_map(|text| text.chars()).map(quoted).collect::<String>())
        }
    };
    let (mut rest, mut pattern, mut depth) = (call.text(0)?.chars().peekable(), "(?s)^".to_owned(), 0);
    while let Some(c) = rest.next() {
        pattern += &match c {
            '*' if rest.next_if_eq(&'*').is_some() => ".*".into(),
            '*' => format!("{one}*"),
            '?' => one.clone(),
            '[' => {
                let start = if rest.next_if_eq(&'!').is_some() { "[^" } else { "[" };
                let members =
                    rest.by_ref().take_while(|c| *c != ']').map(|c| if c == '-' { c.into() } else { quoted(c) });
                format!("{start}{}]", members.collect::<String>())
            }
            '{' => "(?:".into(),
            ',' if depth > 0 => "|".into(),
            '}' if depth > 0 => ")".into(),
            '\\' => rest.next().map(quoted).unwrap_or_default(),
            c => quoted(c),
        };
        depth = (depth + i32::from(c == '{') - i32::from(c == '}')).max(0);
    }
    is_match(&(pattern + "$"), call.text(2)?)
}
