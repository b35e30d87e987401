//! Conversions between types, `type` and `size`.

use tollgate_value::Value::{self, *};
use tollgate_value::go::{DoubleText, DurationText, Rfc3339};

use super::{Function, Native, global, method, overloads};
use crate::error::{Eval, NO_OVERLOAD, fixed};
use crate::operators::{OVERFLOW, UNSIGNED_OVERFLOW};
use crate::{Error, Frame};

const SIZE: Native = overloads! { frame =>
    [String(text)] => frame.work(text.len() / 64).map(|()| Int(text.chars().count() as i64)),
    [Bytes(bytes)] => Ok(Int(bytes.len() as i64)),
    [List(items)] => Ok(Int(items.len() as i64)),
    [Map(map)] => Ok(Int(map.entries().len() as i64)),
};

pub(super) const FUNCTIONS: &[Function] = &[
    global("size", "string -> int; bytes -> int; list -> int; map -> int", SIZE),
    method("size", "string -> int; bytes -> int; list -> int; map -> int", SIZE),
    global("dyn", "dyn -> dyn", overloads! { _ => [value] => Ok(value) }),
    global("type", "dyn -> type", overloads! { _ => [value] => Ok(Type(value.type_name())) }),
    global(
        "string",
        "string -> string; bytes -> string; bool -> string; int -> string; uint -> string; double -> string; \
         Duration -> string; Timestamp -> string; IP -> string; CIDR -> string",
        overloads! { frame => [value] => string(frame, value).map(String) },
    ),
    global(
        "bytes",
        "bytes -> bytes; string -> bytes",
        overloads! { _ =>
            [Bytes(bytes)] => Ok(Bytes(bytes)),
            [String(text)] => Ok(Bytes(text.as_bytes())),
        },
    ),
    global(
        "bool",
        "bool -> bool; string -> bool",
        overloads! { frame =>
            [Bool(flag)] => Ok(Bool(flag)),
            [String("1" | "t" | "T" | "true" | "True" | "TRUE")] => Ok(Bool(true)),
            [String("0" | "f" | "F" | "false" | "False" | "FALSE")] => Ok(Bool(false)),
            [String(_)] => Err(unconvertible(frame, "bool")),
        },
    ),
    global(
        "int",
        "int -> int; uint -> int; double -> int; string -> int; Duration -> int; Timestamp -> int",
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
        "uint -> uint; int -> uint; double -> uint; string -> uint",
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
        "double -> double; int -> double; uint -> double; string -> double",
        overloads! { frame =>
            [Double(n)] => Ok(Double(n)),
            [Int(n)] => Ok(Double(n as f64)),
            [Uint(n)] => Ok(Double(n as f64)),
            [String(text)] => frame.work(text.len() / 8).and_then(|()| double(text).map(Double).ok_or_else(|| unconvertible(frame, "double"))),
        },
    ),
];

fn parse<'a, T: std::str::FromStr>(frame: &mut Frame<'a>, text: &str, target: &str) -> Eval<'a, T> {
    frame.work(text.len() / 8)?;
    text.parse().map_err(|_| unconvertible(frame, target))
}

/// As Go reads it: also in hexadecimal, never beyond the largest double, and NaN without a sign.
fn double(text: &str) -> Option<f64> {
    let magnitude = text.strip_prefix(['+', '-']).unwrap_or(text);
    let n = match magnitude.strip_prefix("0x").or(magnitude.strip_prefix("0X")) {
        Some(hexadecimal) => {
            let (digits, power) = hexadecimal.split_once(['p', 'P'])?;
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            let digits = format!("{whole}{fraction}");
            let n = u128::from_str_radix(&digits, 16).ok().filter(|_| !digits.starts_with('+'))? as f64;
            let power = power.parse::<i32>().ok()?.saturating_sub(4 * i32::try_from(fraction.len()).ok()?);
            n * 2f64.powi(power / 2) * 2f64.powi(power - power / 2) * if text.starts_with('-') { -1.0 } else { 1.0 }
        }
        None => text.parse().ok()?,
    };
    let is_spelt_out = !text.contains(|c: char| c.is_ascii_digit());
    Some(n).filter(|n| n.is_finite() || (is_spelt_out && (n.is_infinite() || magnitude == text)))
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
        _ => return super::network::string(frame, value).ok_or(NO_OVERLOAD),
    })
}
