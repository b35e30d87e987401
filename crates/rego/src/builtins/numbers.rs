//! Arithmetic, bits, ranges and `to_number`.

use num_bigint::{BigInt, Sign};
use tollgate_value::Value::{self, Int};

use super::collections::sift;
use super::{Answer, Builtin, OrUndefined, builtin, require};
use crate::values::{Arithmetic, Float, Heap, Outcome, Stop, as_int, is_number, members};

/// A longer shift gives a number that could not be calculated with.
const MAX_SHIFT: u32 = 100_000;

pub(super) const ALL: &[Builtin] = &[
    builtin("plus", |heap, [a, b, ..]| heap.calculate(Arithmetic::Add, a, b)),
    builtin("minus", |heap, [a, b, ..]| match a {
        Value::Set(_) => sift(heap, a, b, false),
        _ => heap.calculate(Arithmetic::Subtract, a, b),
    }),
    builtin("mul", |heap, [a, b, ..]| heap.calculate(Arithmetic::Multiply, a, b)),
    builtin("div", |heap, [a, b, ..]| heap.calculate(Arithmetic::Divide, a, b)),
    builtin("rem", |heap, [a, b, ..]| match (a, b) {
        (Int(a), Int(b)) => require(*b != 0).map(|()| Int(a.wrapping_rem(*b))),
        _ => on_integers(heap, a, b, |a, b| require(b.bits() > 0).map(|()| a % b)),
    }),
    builtin("abs", |heap, [number, ..]| match number {
        Int(number) if let Some(size) = number.checked_abs() => Ok(Int(size)),
        _ => on_float(heap, number, |float| if float.is_negative { float.negated() } else { float }),
    }),
    builtin("round", |heap, [number, ..]| {
        on_fraction(heap, number, |float| {
            let half = Float::of_integer(if float.is_negative { -1 } else { 1 }.into()).times_power_of_two(-1);
            Float::of_integer(float.plus(&half).truncated())
        })
    }),
    // OPA goes by the sign of the truncated number, so between -1 and 0 it rounds as it does between 0 and 1.
    builtin("ceil", |heap, [number, ..]| {
        on_fraction(heap, number, |it| {
            Float::of_integer(it.truncated() + u8::from(!it.is_whole() && it.truncated().sign() != Sign::Minus))
        })
    }),
    builtin("floor", |heap, [number, ..]| {
        on_fraction(heap, number, |it| {
            Float::of_integer(it.truncated() - u8::from(!it.is_whole() && it.truncated().sign() == Sign::Minus))
        })
    }),
    builtin("sum", |heap, [all, ..]| {
        heap.work(members(all)?.len())?;
        // OPA's sum of integers wraps around too.
        let whole = members(all)?.iter().try_fold(0i64, |sum, item| as_int(item).map(|it| sum.wrapping_add(it)));
        whole.map(Int).or_else(|_| fold(heap, all, 0, Float::plus))
    }),
    builtin("product", |heap, [all, ..]| fold(heap, all, 1, Float::times)),
    builtin("bits.and", |heap, [a, b, ..]| on_integers(heap, a, b, |a, b| Ok(a & b))),
    builtin("bits.or", |heap, [a, b, ..]| on_integers(heap, a, b, |a, b| Ok(a | b))),
    builtin("bits.xor", |heap, [a, b, ..]| on_integers(heap, a, b, |a, b| Ok(a ^ b))),
    builtin("bits.negate", |heap, [a, ..]| on_integers(heap, a, &Int(0), |a, _| Ok(!a))),
    builtin("bits.rsh", |heap, [a, b, ..]| on_integers(heap, a, b, |a, b| Ok(a >> shift(b)?))),
    builtin("bits.lsh", |heap, [a, b, ..]| {
        on_integers(heap, a, b, |a, b| Ok(a << Some(shift(b)?).filter(|it| *it <= MAX_SHIFT).ok_or(Stop::Unreadable)?))
    }),
    builtin("numbers.range", |heap, [first, last, ..]| range(heap, first, last, &Int(1))),
    builtin("numbers.range_step", |heap, [first, last, step, _]| range(heap, first, last, step)),
    builtin("format_int", |heap, [number, base, ..]| {
        let Int(base @ (2 | 8 | 10 | 16)) = *base else { return Err(Stop::Undefined) };
        let text = heap.float(number)?.truncated().to_str_radix(base as u32);
        heap.string(&text)
    }),
    builtin("to_number", |heap, [value, ..]| match value {
        Value::Null => Ok(Int(0)),
        Value::Bool(flag) => Ok(Int((*flag).into())),
        _ if is_number(value) => Ok(*value),
        _ => heap.text(value).and_then(|text| parse(heap, text)),
    }),
];

fn on_integers<'a>(
    heap: &mut Heap<'a>,
    a: &Value<'a>,
    b: &Value<'a>,
    operation: fn(BigInt, BigInt) -> Outcome<BigInt>,
) -> Answer<'a> {
    let result = operation(heap.integer(a)?, heap.integer(b)?)?;
    heap.number_of_integer(&result)
}

fn on_float<'a>(heap: &mut Heap<'a>, number: &Value<'a>, operation: fn(Float) -> Float) -> Answer<'a> {
    let result = operation(heap.float(number)?);
    heap.number_of_float(&result)
}

fn on_fraction<'a>(heap: &mut Heap<'a>, number: &Value<'a>, operation: fn(Float) -> Float) -> Answer<'a> {
    if let Int(_) = number { Ok(*number) } else { on_float(heap, number, operation) }
}

fn fold<'a>(heap: &mut Heap<'a>, all: &Value<'a>, start: u8, operation: fn(&Float, &Float) -> Float) -> Answer<'a> {
    let mut total = Float::of_integer(start.into());
    for item in members(all)? {
        heap.work(8 + total.size() / 64)?;
        total = operation(&total, &heap.float(item)?);
    }
    heap.number_of_float(&total)
}

fn shift(bits: BigInt) -> Outcome<u32> {
    require(bits.sign() != Sign::Minus).map(|()| bits.try_into().unwrap_or(u32::MAX))
}

fn range<'a>(heap: &mut Heap<'a>, first: &Value<'a>, last: &Value<'a>, step: &Value<'a>) -> Answer<'a> {
    let (first, last, step) = (heap.integer(first)?, heap.integer(last)?, heap.integer(step)?);
    require(step.sign() == Sign::Plus)?;
    let step = if last < first { -step } else { step };
    let positions = 0..usize::try_from((&last - &first) / &step + 1u8).unwrap_or(usize::MAX);
    match [&first, &last, &step].map(i64::try_from) {
        [Ok(first), Ok(_), Ok(step)] => {
            heap.array(positions.map(|at| Int(first.wrapping_add(step.wrapping_mul(at as i64)))))
        }
        _ => heap.map(positions, |heap, at| heap.number_of_integer(&(&first + &step * at))).map(|it| Value::List(it)),
    }
}

/// Reads a number as Go's `ParseFloat` does. A decimal one keeps its text.
fn parse<'a>(heap: &mut Heap<'a>, text: &'a str) -> Answer<'a> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    require(unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.'))?;
    let hexadecimal = unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X"));
    if text.contains('_') {
        // An underscore must stand between two digits, and `0x` counts as one.
        let is_digit =
            |c: char| c.is_ascii_digit() || (hexadecimal.is_some() && (c.is_ascii_hexdigit() || "xX".contains(c)));
        let is_placed = |(at, _)| {
            text[..at].ends_with(is_digit) && text[at + 1..].starts_with(|c| is_digit(c) && !"xX".contains(c))
        };
        require(text.match_indices('_').all(is_placed))?;
        let plain = heap.copy_text(&text.replace('_', ""))?;
        return parse(heap, plain);
    }
    let Some(rest) = hexadecimal else {
        require(text.parse::<f64>().is_ok_and(f64::is_finite))?;
        return heap.number(text);
    };
    let (mantissa, exponent) = rest.split_once(['p', 'P']).or_undefined()?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    require(!mantissa.contains(['+', '-']))?;
    let digits = BigInt::parse_bytes(format!("{whole}{fraction}").as_bytes(), 16).or_undefined()?;
    let exponent = i64::from(exponent.parse::<i32>().or_undefined()?) - 4 * fraction.len() as i64;
    require(digits.bits() == 0 || digits.bits() as i64 + exponent <= 1024)?;
    let sign = Float::of_integer(if text.starts_with('-') { -1 } else { 1 }.into());
    heap.number_of_float(&Float::of_integer(digits).times_power_of_two(exponent).times(&sign))
}
