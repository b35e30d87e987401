//! Amounts, versions, durations and dates.

use std::cmp::Ordering;

use anyhow::{Context, Result, bail, ensure};
use regorus::Value;
use tollgate_value::duration::parse_nanos;

use super::Call;

const PREFIXES: &str = "kmgtpe";

/// The digits without their point, the power of ten that they stand for, and the unit.
fn amount(text: &str) -> Result<(String, i32, String)> {
    let text = text.replace('"', "");
    let (number, unit) = text.split_at(text.rfind(|c: char| c.is_ascii_digit() || c == '.').map_or(0, |at| at + 1));
    let (number, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    ensure!(exponent.trim_start_matches(['+', '-']).len() <= 6, "the exponent is too large");
    ensure!(fraction.bytes().all(|byte| byte.is_ascii_digit()), "it is no number");
    Ok((format!("{whole}{fraction}"), exponent.parse::<i32>()? - i32::try_from(fraction.len())?, unit.to_owned()))
}

/// The powers of ten and of two.
fn scale(unit: &str) -> Option<(i32, u32)> {
    let rank = |prefix: &str| PREFIXES.find(prefix).filter(|_| prefix.len() == 1).map(|at| at as u32 + 1);
    match unit.strip_suffix('i') {
        _ if unit.is_empty() => Some((0, 0)),
        Some(prefix) => Some((0, 10 * rank(prefix)?)),
        None => Some((3 * rank(unit)? as i32, 0)),
    }
}

/// Exact if it is whole and fits 128 bits. One too large for a float is the largest.
fn scaled(digits: &str, tens: i32, twos: u32, round: fn(f64) -> f64) -> Result<Value> {
    let exact = || {
        let (number, power) =
            (digits.parse::<i128>().ok()?.checked_mul(1 << twos)?, 10i128.checked_pow(tens.unsigned_abs())?);
        if tens >= 0 { number.checked_mul(power) } else { (number % power == 0).then(|| number / power) }
    };
    let near = (format!("{digits}e{tens}").parse::<f64>()? * (1u64 << twos) as f64).clamp(f64::MIN, f64::MAX);
    Ok(exact().map_or_else(|| round(near).into(), Value::from))
}

pub(super) fn units(call: &Call<'_>) -> Result<Value> {
    let (digits, tens, unit) = amount(call.text(0)?)?;
    let (more, twos) = if unit == "m" { (-3, 0) } else { scale(&unit.to_lowercase()).context("unknown unit")? };
    scaled(&digits, tens + more, twos, |number| format!("{number:.10}").parse().unwrap_or(number))
}

pub(super) fn bytes(call: &Call<'_>) -> Result<Value> {
    let (digits, tens, unit) = amount(&call.text(0)?.to_lowercase())?;
    let unit = unit.strip_suffix('b').filter(|prefix| !prefix.is_empty()).unwrap_or(&unit);
    let (more, twos) = scale(unit).context("unknown unit")?;
    scaled(&digits, tens + more, twos, f64::trunc)
}

/// A part of a pre-release, in the order of precedence.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Identifier<'a> {
    Number(u64),
    Word(&'a str),
}

/// Compares as the version does. OPA allows a `v`, leading zeros and empty suffixes.
pub(super) fn version(text: &str) -> Result<impl Ord> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (text, build) = text.split_once('+').unwrap_or((text, ""));
    let (core, early) = text.split_once('-').unwrap_or((text, ""));
    let is_word = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    ensure!([build, early].iter().all(|it| it.is_empty() || it.split('.').all(is_word)), "a suffix is malformed");
    let numbers = core.split('.').map(str::parse).collect::<Result<Vec<i64>, _>>()?;
    ensure!(numbers.len() == 3, "it needs three numbers");
    let parts: Vec<_> =
        early.split('.').map(|it| it.parse().map_or(Identifier::Word(it), Identifier::Number)).collect();
    Ok((numbers, early.is_empty(), parts))
}

pub(super) fn compare_versions(call: &Call<'_>) -> Result<Value> {
    let order: Ordering = version(call.text(0)?)?.cmp(&version(call.text(1)?)?);
    Ok((order as i64).into())
}

/// Go's durations, and days, weeks and years.
pub(super) fn duration(call: &Call<'_>) -> Result<Value> {
    let text = call.text(0)?;
    let (mut rest, mut total) = (text.strip_prefix(['-', '+']).unwrap_or(text), 0i64);
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    while rest != "0" || text.len() > 2 {
        let (number, tail) = rest.split_at(rest.find(|c| !is_number(c)).context("a unit is missing")?);
        let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let (unit, times) = match unit {
            _ if number.is_empty() => bail!("a number is missing"),
            "d" => ("h", 24),
            "w" => ("h", 7 * 24),
            "y" => ("h", 365 * 24),
            other => (other, 1),
        };
        let sum = parse_nanos(&format!("{number}{unit}")).and_then(|it| total.checked_add(it.checked_mul(times)?));
        (total, rest) = (sum.context("it is malformed or too long")?, tail);
        if rest.is_empty() {
            break;
        }
    }
    Ok(if text.starts_with('-') { -total } else { total }.into())
}

/// As in Go, a day that the month lacks runs over into the next.
pub(super) fn add_date(call: &Call<'_>) -> Result<Value> {
    let [time, years, months, days] = call.values else { bail!("it takes four arguments") };
    let past_first = call.other("time.date", std::slice::from_ref(time))?[2usize].as_i64()? - 1;
    // OPA's types refuse a time with its zone, but one that comes from the input has it honoured.
    let (start, zone) = if let Value::Array(_) = time { (&time[0usize], Some(&time[1usize])) } else { (time, None) };
    let add = |at: Value, years: &Value, months: &Value, days: i64| {
        let at = zone.map_or(at.clone(), |zone| vec![at, zone.clone()].into());
        call.regorus(&[at, years.clone(), months.clone(), days.into()])
    };
    let none = 0i64.into();
    let first = add(add(start.clone(), &none, &none, -past_first)?, years, months, 0)?;
    add(first, &none, &none, days.as_i64()?.saturating_add(past_first))
}
