//! Conversions between types, `type` and `size`.

use std::fmt;

use super::time::Rfc3339;
use super::{Function, Native, global, method, overloads};
use crate::error::{Eval, NO_OVERLOAD, fixed};
use crate::operators::{OVERFLOW, UNSIGNED_OVERFLOW};
use crate::value::Value::{self, *};
use crate::{Error, Frame};

const SIZE: Native = overloads! { frame =>
    [String(text)] => frame.work(text.len() / 64).map(|()| Int(text.chars().count() as i64)),
    [Bytes(bytes)] => Ok(Int(bytes.len() as i64)),
    [List(items)] => Ok(Int(items.len() as i64)),
    [Map(map)] => Ok(Int(map.entries().len() as i64)),
};

pub(super) const FUNCTIONS: &[Function] = &[
    global("size", 1..=1, SIZE),
    method("size", 1..=1, SIZE),
    global("dyn", 1..=1, overloads! { _ => [value] => Ok(value) }),
    global("type", 1..=1, overloads! { _ => [value] => Ok(Type(value.type_name())) }),
    global("string", 1..=1, overloads! { frame => [value] => string(frame, value).map(String) }),
    global(
        "bytes",
        1..=1,
        overloads! { _ =>
            [Bytes(bytes)] => Ok(Bytes(bytes)),
            [String(text)] => Ok(Bytes(text.as_bytes())),
        },
    ),
    global(
        "bool",
        1..=1,
        overloads! { frame =>
            [Bool(flag)] => Ok(Bool(flag)),
            [String("1" | "t" | "T" | "true" | "True" | "TRUE")] => Ok(Bool(true)),
            [String("0" | "f" | "F" | "false" | "False" | "FALSE")] => Ok(Bool(false)),
            [String(_)] => Err(unconvertible(frame, "bool")),
        },
    ),
    global(
        "int",
        1..=1,
        overloads! { frame =>
            [Int(n) | Duration(n)] => Ok(Int(n)),
            [Uint(n)] => n.try_into().map(Int).or(Err(OVERFLOW)),
            [Double(n)] => if n.abs() < i64::MAX as f64 { Ok(Int(n as i64)) } else { Err(OVERFLOW) },
            [String(text)] => parse(frame, text, "int").map(Int),
            [Timestamp(at)] => Ok(Int(at.seconds)),
        },
    ),
    global(
        "uint",
        1..=1,
        overloads! { frame =>
            [Uint(n)] => Ok(Uint(n)),
            [Int(n)] => n.try_into().map(Uint).or(Err(UNSIGNED_OVERFLOW)),
            [Double(n)] => if (0.0..u64::MAX as f64).contains(&n) { Ok(Uint(n as u64)) } else { Err(UNSIGNED_OVERFLOW) },
            [String(text)] if text.starts_with('+') => Err(unconvertible(frame, "uint")),
            [String(text)] => parse(frame, text, "uint").map(Uint),
        },
    ),
    global(
        "double",
        1..=1,
        overloads! { frame =>
            [Double(n)] => Ok(Double(n)),
            [Int(n)] => Ok(Double(n as f64)),
            [Uint(n)] => Ok(Double(n as f64)),
            [String(text)] => match parse::<f64>(frame, text, "double")? {
                n if n.is_infinite() && text.contains(|c: char| c.is_ascii_digit()) => Err(unconvertible(frame, "double")),
                n => Ok(Double(n)),
            },
        },
    ),
];

fn parse<'a, T: std::str::FromStr>(frame: &mut Frame<'a>, text: &str, target: &str) -> Eval<'a, T> {
    frame.work(text.len() / 8)?;
    text.parse().map_err(|_| unconvertible(frame, target))
}

pub(super) fn unconvertible<'a>(frame: &Frame<'a>, target: &str) -> Error<'a> {
    frame.error(format_args!("type conversion error from 'string' to '{target}'"))
}

pub(super) fn string<'a>(frame: &mut Frame<'a>, value: Value<'a>) -> Eval<'a, &'a str> {
    Ok(match value {
        String(text) => text,
        Bytes(bytes) => {
            frame.work(bytes.len() / 64)?;
            str::from_utf8(bytes).or(Err(fixed!("invalid UTF-8 in bytes, cannot convert to string")))?
        }
        Bool(flag) => frame.print(format_args!("{flag}")),
        Int(n) => frame.print(format_args!("{n}")),
        Uint(n) => frame.print(format_args!("{n}")),
        Double(n) => frame.print(format_args!("{}", DoubleText(n))),
        Duration(nanos) => frame.print(format_args!("{}", DurationText(nanos))),
        Timestamp(at) => frame.print(format_args!("{}", Rfc3339(at))),
        _ => return Err(NO_OVERLOAD),
    })
}

/// A double as Go's `%g` prints it.
struct DoubleText(f64);

impl fmt::Display for DoubleText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scientific = format!("{:e}", self.0);
        match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
            Some((_, -4..6)) => write!(f, "{}", self.0),
            Some((digits, power)) => write!(f, "{digits}e{power:+03}"),
            None if self.0.is_nan() => f.write_str("NaN"),
            None => f.write_str(if self.0 > 0.0 { "+Inf" } else { "-Inf" }),
        }
    }
}

/// Nanoseconds, printed as seconds.
pub(crate) struct DurationText(pub i64);

impl fmt::Display for DurationText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s", (self.0 / 1_000_000_000) as f64 + (self.0 % 1_000_000_000) as f64 / 1e9)
    }
}
