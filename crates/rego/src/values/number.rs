//! Numbers. OPA keeps the text of each, compares them exactly, and calculates with 64 binary digits.

use std::borrow::Cow;
use std::cmp::Ordering;

use num_bigint::BigInt;
use tollgate_value::Value;

use super::float::Float;
use super::heap::{Heap, Outcome, Stop};

/// A number that is calculated with may have about this many digits before or after its point, as in OPA's parser.
const MAX_DIGITS: i64 = 30_103;
/// OPA takes a short way for smaller integers, on which zero has no sign.
const SMALL: std::ops::Range<i64> = -999..1000;

pub(crate) fn is_number(value: &Value<'_>) -> bool {
    matches!(value, Value::Int(_) | Value::Double(_) | Value::Decimal(_))
}

/// Gives a number's text. A double has the one that Go's JSON gives it, which is how kube-apiserver sent it.
pub(crate) fn number_text<'a>(value: &Value<'a>) -> Outcome<Cow<'a, str>> {
    Ok(match *value {
        Value::Int(number) => number.to_string().into(),
        Value::Decimal(text) => text.into(),
        Value::Double(number) if number.abs() >= 1e21 => format!("{number:e}").replace('e', "e+").into(),
        Value::Double(number) if number != 0.0 && number.abs() < 1e-6 => format!("{number:e}").into(),
        Value::Double(number) => number.to_string().into(),
        _ => return Err(Stop::Undefined),
    })
}

/// Gives a number that is written as an integer. As in OPA, `1.0` is not.
#[inline]
pub(crate) fn as_int(value: &Value<'_>) -> Outcome<i64> {
    if let Value::Int(number) = value { Ok(*number) } else { number_text(value)?.parse().or(Err(Stop::Undefined)) }
}

/// This is a number as `0.digits` times ten to the power of `point`. Zero has no digits.
pub(super) struct Digits {
    pub is_negative: bool,
    pub digits: String,
    pub point: i64,
}

impl Digits {
    pub fn of(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let far = if exponent.starts_with('-') { i32::MIN } else { i32::MAX };
        let unsigned = mantissa.trim_start_matches(['+', '-']);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = format!("{whole}{fraction}");
        let digits = all.trim_start_matches('0');
        let point = digits.len() as i64 - fraction.len() as i64 + i64::from(exponent.parse().unwrap_or(far));
        let (is_negative, digits) = (text.starts_with('-'), digits.trim_end_matches('0').to_owned());
        Self { is_negative, point: if digits.is_empty() { 0 } else { point }, digits }
    }

    fn sign(&self) -> i8 {
        if self.digits.is_empty() { 0 } else { 1 - 2 * i8::from(self.is_negative) }
    }

    fn is_in_range(&self) -> bool {
        self.point.abs().max(self.digits.len() as i64) <= MAX_DIGITS
    }
}

pub(crate) fn is_in_range(text: &str) -> bool {
    Digits::of(text).is_in_range()
}

pub(super) fn compare(heap: &mut Heap<'_>, a: &Value<'_>, b: &Value<'_>) -> Outcome<Ordering> {
    let mut rounded = |value: &Value<'_>| match *value {
        Value::Int(number) => Ok(number as f64),
        Value::Double(number) => Ok(number),
        Value::Decimal(text) => heap.work(1 + text.len() / 16).map(|()| text.parse().unwrap_or(f64::NAN)),
        _ => Err(Stop::Undefined),
    };
    if let Some(order @ (Ordering::Less | Ordering::Greater)) = rounded(a)?.partial_cmp(&rounded(b)?) {
        return Ok(order);
    }
    let (a, b) = (Digits::of(&number_text(a)?), Digits::of(&number_text(b)?));
    let sizes = (a.point, &a.digits).cmp(&(b.point, &b.digits));
    Ok(a.sign().cmp(&b.sign()).then(if a.is_negative { sizes.reverse() } else { sizes }))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl<'a> Heap<'a> {
    /// `text` must be a decimal number.
    pub fn number(&mut self, text: &str) -> Outcome<Value<'a>> {
        let is_plain = text == "0" || text.strip_prefix('-').unwrap_or(text).starts_with(|c| matches!(c, '1'..='9'));
        match text.parse() {
            Ok(number) if is_plain => Ok(Value::Int(number)),
            _ => self.copy_text(text).map(Value::Decimal),
        }
    }

    pub fn float(&mut self, value: &Value<'_>) -> Outcome<Float> {
        if let Value::Int(number) = value {
            return Ok(Float::of_integer(BigInt::from(*number)));
        }
        let text = number_text(value)?;
        let digits = Some(Digits::of(&text)).filter(Digits::is_in_range).ok_or(Stop::Unreadable)?;
        self.work(32 + 16 * (text.len() + digits.point.unsigned_abs() as usize))?;
        Ok(Float::of_digits(&digits))
    }

    pub fn number_of_float(&mut self, float: &Float) -> Outcome<Value<'a>> {
        if float.size() > 4 * MAX_DIGITS as usize {
            return Err(Stop::Unreadable);
        }
        self.work(64 + 16 * float.size())?;
        self.number(&float.to_string())
    }

    /// Gives a number that is whole, however it is written.
    pub fn integer(&mut self, value: &Value<'_>) -> Outcome<BigInt> {
        Some(self.float(value)?).filter(Float::is_whole).map(|float| float.truncated()).ok_or(Stop::Undefined)
    }

    pub fn number_of_integer(&mut self, integer: &BigInt) -> Outcome<Value<'a>> {
        self.work(integer.bits() as usize)?;
        self.number(&integer.to_string())
    }

    #[inline]
    pub fn calculate(&mut self, operation: Arithmetic, a: &Value<'_>, b: &Value<'_>) -> Outcome<Value<'a>> {
        if let (&Value::Int(a), &Value::Int(b)) = (a, b) {
            let exact = match operation {
                Arithmetic::Add => a.checked_add(b),
                Arithmetic::Subtract => a.checked_sub(b),
                Arithmetic::Multiply => {
                    a.checked_mul(b).filter(|product| *product != 0 || a.min(b) >= 0 || SMALL.contains(&(a + b)))
                }
                Arithmetic::Divide => a.checked_div(b).filter(|_| a % b == 0 && (a != 0 || b > 0)),
            };
            if let Some(exact) = exact {
                return Ok(Value::Int(exact));
            }
        }
        self.calculate_with_floats(operation, a, b)
    }

    fn calculate_with_floats(&mut self, operation: Arithmetic, a: &Value<'_>, b: &Value<'_>) -> Outcome<Value<'a>> {
        // A small integer may be written in another way, such as `-0` or `007`.
        if let (Ok(a), Ok(b)) = (as_int(a), as_int(b))
            && SMALL.contains(&a)
            && SMALL.contains(&b)
            && operation != Arithmetic::Divide
        {
            return self.calculate(operation, &Value::Int(a), &Value::Int(b));
        }
        let (a, b) = (self.float(a)?, self.float(b)?);
        self.number_of_float(&match operation {
            Arithmetic::Add => a.plus(&b),
            Arithmetic::Subtract => a.plus(&b.negated()),
            Arithmetic::Multiply => a.times(&b),
            Arithmetic::Divide => a.over(&b).ok_or(Stop::Undefined)?,
        })
    }
}
