//! Amounts with units, and semantic versions.

use num_bigint::BigInt;
use tollgate_value::Value;

use super::{Answer, Builtin, OrUndefined, builtin, is_defined, require};
use crate::values::{Float, Heap, Outcome, Stop, is_in_range};

const PREFIXES: &str = "kmgtpe";
/// An amount that is not whole is given with this many decimals.
const DECIMALS: u32 = 10;

pub(super) const ALL: &[Builtin] = &[
    builtin("units.parse", |heap, [text, ..]| heap.text(text).and_then(|text| units(heap, text))),
    builtin("units.parse_bytes", |heap, [text, ..]| {
        let (number, unit) = amount(&heap.text(text)?.to_lowercase())?;
        let unit = unit.strip_suffix('b').filter(|prefix| !prefix.is_empty()).unwrap_or(&unit);
        let bytes = heap.float(&Value::Decimal(&number))?.times(&Float::of_integer(scale(unit)?.into())).truncated();
        heap.number_of_integer(&bytes)
    }),
    builtin("semver.is_valid", |heap, [text, ..]| is_defined(version(heap, text))),
    builtin("semver.compare", |heap, [a, b, ..]| Ok(Value::Int(version(heap, a)?.cmp(&version(heap, b)?) as i64))),
];

/// Splits a text into a decimal number and a unit.
fn amount(text: &str) -> Outcome<(String, String)> {
    let text = text.replace('"', "");
    let (number, unit) = text.split_at(text.rfind(|c: char| c.is_ascii_digit() || c == '.').map_or(0, |at| at + 1));
    let exponent = number.split_once(['e', 'E']).map_or("", |(_, exponent)| exponent);
    require(exponent.trim_start_matches(['+', '-']).len() <= 6 && number.parse::<f64>().is_ok())?;
    if is_in_range(number) { Ok((number.to_owned(), unit.to_owned())) } else { Err(Stop::Unreadable) }
}

fn scale(unit: &str) -> Outcome<u64> {
    let rank =
        |prefix: &str| PREFIXES.find(prefix).filter(|_| prefix.len() == 1).map(|at| at as u32 + 1).or_undefined();
    match unit.strip_suffix('i') {
        _ if unit.is_empty() => Ok(1),
        Some(prefix) => Ok(1024u64.pow(rank(prefix)?)),
        None => Ok(1000u64.pow(rank(unit)?)),
    }
}

fn units<'a>(heap: &mut Heap<'a>, text: &str) -> Answer<'a> {
    let (number, unit) = amount(text)?;
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((&number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let tens = exponent.parse::<i32>().or_undefined()? - fraction.len() as i32;
    heap.work(64 + 16 * (number.len() + tens.unsigned_abs() as usize))?;
    // OPA's thousandth is the double that is nearest to it.
    let (times, shift) = if unit == "m" { (1_152_921_504_606_847, 60) } else { (scale(&unit.to_lowercase())?, 0u8) };
    let power = |exponent: i32| BigInt::from(10).pow(exponent.max(0) as u32);
    let dividend = format!("{whole}{fraction}").parse::<BigInt>().or_undefined()? * times * power(tens);
    let divisor = power(-tens) << shift;
    if (&dividend % &divisor).bits() == 0 {
        return heap.number_of_integer(&(dividend / divisor));
    }
    let one = BigInt::from(10).pow(DECIMALS);
    let rounded = (BigInt::from(dividend.magnitude().clone()) * &one * 2u8 + &divisor) / (divisor * 2u8);
    heap.number(&format!(
        "{}{}.{:010}",
        if number.starts_with('-') { "-" } else { "" },
        &rounded / &one,
        &rounded % &one
    ))
}

/// This is a part of a pre-release, in the order of precedence.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Identifier<'a> {
    Number(u64),
    Word(&'a str),
}

/// The result compares as the version does. OPA allows a `v`, leading zeros and empty suffixes.
fn version<'a>(heap: &mut Heap<'a>, text: &Value<'a>) -> Outcome<(Vec<i64>, bool, Vec<Identifier<'a>>)> {
    let text = heap.text(text)?;
    heap.room(24 * text.len())?;
    let text = text.strip_prefix('v').unwrap_or(text);
    let (text, build) = text.split_once('+').unwrap_or((text, ""));
    let (core, early) = text.split_once('-').unwrap_or((text, ""));
    let is_word = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    require([build, early].iter().all(|it| it.is_empty() || it.split('.').all(is_word)))?;
    let numbers = core.split('.').map(str::parse).collect::<Result<Vec<i64>, _>>().or_undefined()?;
    require(numbers.len() == 3)?;
    let parts = early.split('.').map(|it| it.parse().map_or(Identifier::Word(it), Identifier::Number));
    Ok((numbers, early.is_empty(), parts.collect()))
}
