//! `sprintf`, which is never undefined. regorus's is when a template and its values do not fit, and the violation is then lost.

use std::fmt::{self, Write};

use anyhow::Result;
use regorus::Value;
use tollgate_value::Quoted;
use tollgate_value::go::DoubleText;

use super::needs::GROWTH;
use crate::{Error, meter};

const MAX_WIDTH: usize = 1_000;

/// A value as Rego is written.
struct Term<'a>(&'a Value);

impl fmt::Display for Term<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = |[open, close]: [char; 2], entries: &mut dyn Iterator<Item = (&Value, Option<&Value>)>| {
            f.write_char(open)?;
            for (i, (first, second)) in entries.enumerate() {
                write!(f, "{}{}", if i == 0 { "" } else { ", " }, Term(first))?;
                second.iter().try_for_each(|value| write!(f, ": {}", Term(value)))?;
            }
            f.write_char(close)
        };
        match self.0 {
            Value::Array(items) => list(['[', ']'], &mut items.iter().map(|it| (it, None))),
            Value::Set(items) if items.is_empty() => f.write_str("set()"),
            Value::Set(items) => list(['{', '}'], &mut items.iter().map(|it| (it, None))),
            Value::Object(fields) => list(['{', '}'], &mut fields.iter_sorted().map(|(key, value)| (key, Some(value)))),
            Value::String(text) => Quoted(text).fmt(f),
            Value::Number(number) => f.write_str(&number.format_decimal()),
            Value::Bool(flag) => flag.fmt(f),
            Value::Null | Value::Undefined => f.write_str("null"),
        }
    }
}

/// What OPA hands to Go.
enum Operand {
    Int(i128),
    Float(f64),
    Text(String),
}

impl Operand {
    fn new(value: &Value) -> Self {
        match value {
            Value::Number(number) if let Some(whole) = number.as_i64() => Self::Int(whole.into()),
            Value::Number(number) => Self::Float(number.format_decimal().parse().unwrap_or(f64::NAN)),
            Value::String(text) => Self::Text(text.to_string()),
            other => Self::Text(Term(other).to_string()),
        }
    }

    /// With its type, as in Go's complaints.
    fn typed(&self) -> String {
        match self {
            Self::Int(n) => format!("int={n}"),
            Self::Float(n) => format!("float64={}", DoubleText(*n)),
            Self::Text(text) => format!("string={text}"),
        }
    }

    fn show(&self, verb: char, flags: &str, precision: Option<usize>) -> String {
        let sign = |n: f64| {
            if n < 0.0 {
                "-"
            } else if flags.contains('+') && verb != 'v' {
                "+"
            } else {
                ""
            }
        };
        match (verb, self) {
            ('q', Self::Text(text)) => Quoted(text).to_string(),
            ('v', Self::Text(text)) if flags.contains('#') => Quoted(text).to_string(),
            ('s' | 'v', Self::Text(text)) => text.chars().take(precision.unwrap_or(usize::MAX)).collect(),
            ('x', Self::Text(text)) => text.bytes().map(|byte| format!("{byte:02x}")).collect(),
            ('d' | 'v', Self::Int(n)) => format!("{}{}", sign(*n as f64), n.abs()),
            ('b', Self::Int(n)) => format!("{}{:b}", sign(*n as f64), n.abs()),
            ('o', Self::Int(n)) => format!("{}{:o}", sign(*n as f64), n.abs()),
            ('x', Self::Int(n)) => format!("{}{:x}", sign(*n as f64), n.abs()),
            ('X', Self::Int(n)) => format!("{}{:X}", sign(*n as f64), n.abs()),
            ('f' | 'F', Self::Float(n)) => format!("{}{:.*}", sign(*n), precision.unwrap_or(6), n.abs()),
            ('e' | 'g' | 'v', Self::Float(n)) => DoubleText(*n).to_string(),
            _ => format!("%!{verb}({})", self.typed()),
        }
    }
}

fn number(rest: &mut &str) -> Option<usize> {
    let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    *rest = after;
    digits.parse().ok()
}

pub(super) fn sprintf<'a>(template: &str, values: impl Iterator<Item = &'a Value>) -> Result<String> {
    let (operands, mut next, mut is_indexed) = (values.map(Operand::new).collect::<Vec<_>>(), 0, false);
    let (mut result, mut rest) = (String::with_capacity(2 * template.len()), template);
    while let Some((plain, after)) = rest.split_once('%') {
        result += plain;
        rest = after.trim_start_matches(['+', '-', '#', ' ', '0']);
        let (flags, width) = (&after[..after.len() - rest.len()], number(&mut rest).unwrap_or(0));
        let precision = rest.strip_prefix('.').map(|after| {
            rest = after;
            number(&mut rest).unwrap_or(0)
        });
        if width.max(precision.unwrap_or(0)) > MAX_WIDTH {
            return Err(meter::fail(Error::Unreadable("sprintf")));
        }
        if let Some((index, after)) = rest.strip_prefix('[').and_then(|it| it.split_once(']')) {
            (next, is_indexed, rest) = (index.parse::<usize>().unwrap_or(0).wrapping_sub(1), true, after);
        }
        let Some(verb) = rest.chars().next() else { return Ok(result + "%!(NOVERB)") };
        rest = &rest[verb.len_utf8()..];
        let length = if let Some(Operand::Text(text)) = operands.get(next) { text.len() } else { 0 };
        let escaped = if matches!(verb, 'q' | 'x') || flags.contains('#') { 4 * length } else { length };
        meter::reserve(GROWTH * (result.len() + escaped))?;
        let _ = match operands.get(next).filter(|_| verb != '%').map(|it| it.show(verb, flags, precision)) {
            None if verb == '%' => result.write_char('%'),
            None => write!(result, "%!{verb}(MISSING)"),
            Some(text) if flags.contains('-') => write!(result, "{text:<width$}"),
            Some(text) if flags.contains('0') => write!(result, "{text:0>width$}"),
            Some(text) => write!(result, "{text:>width$}"),
        };
        next = next.saturating_add(usize::from(verb != '%'));
    }
    Ok(match operands.get(next..).filter(|extra| !extra.is_empty() && !is_indexed) {
        Some(extra) => {
            format!("{result}{rest}%!(EXTRA {})", extra.iter().map(Operand::typed).collect::<Vec<_>>().join(", "))
        }
        None => result + rest,
    })
}
