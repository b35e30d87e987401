//! What CEL's operators do with values.

use std::cmp::Ordering;

use tollgate_value::Value::{self, *};
use tollgate_value::text::is_same;

use crate::error::{Eval, NO_OVERLOAD, fixed};
use crate::go::Plain;
use crate::library::time;
use crate::{Error, Frame};

pub(crate) const OVERFLOW: Error<'static> = fixed!("integer overflow");
pub(crate) const UNSIGNED_OVERFLOW: Error<'static> = fixed!("unsigned integer overflow");

/// The error for operands that do not fit. kube-apiserver names the operator if the first `has_it` with no other, unless
/// that is a string or a time.
#[cold]
pub(crate) fn unfit<'a>(frame: &Frame<'a>, operator: &str, first: &Value<'a>, has_it: bool) -> Error<'a> {
    if has_it || matches!(first, String(_) | Duration(_) | Timestamp(_)) {
        NO_OVERLOAD
    } else {
        frame.error(format_args!("no such overload: {operator}"))
    }
}

pub(crate) fn is_number(value: &Value<'_>) -> bool {
    matches!(value, Int(_) | Uint(_) | Double(_))
}

pub(crate) fn is_ordered(value: &Value<'_>) -> bool {
    is_number(value) || matches!(value, Bool(_) | String(_) | Bytes(_) | Duration(_) | Timestamp(_))
}

/// `container[key]` and `container.key`. On an optional, the result is optional too.
pub(crate) fn index<'a>(frame: &mut Frame<'a>, container: Value<'a>, key: Value<'a>) -> Eval<'a> {
    match (container, lookup(frame, container, key)?) {
        (Optional(_), found) => Ok(Optional(found)),
        (_, Some(found)) => Ok(*found),
        (List(_), None) => Err(frame.error(format_args!("index out of bounds: {}", Plain(key)))),
        (_, None) => Err(frame.no_such_key(key)),
    }
}

/// The element, if there is one. What is neither list nor map has none.
pub(crate) fn lookup<'a>(
    frame: &Frame<'a>,
    mut container: Value<'a>,
    key: Value<'a>,
) -> Eval<'a, Option<&'a Value<'a>>> {
    while let Optional(Some(inner)) = container {
        container = *inner;
    }
    match (container, key) {
        (
            _,
            Null | Bytes(_) | List(_) | Map(_) | Duration(_) | Timestamp(_) | Type(_) | Optional(_) | Quantity(..)
            | Opaque(..),
        ) => Err(frame.error(format_args!("invalid qualifier type: {}", crate::go::type_name(&key)))),
        (Map(map), _) => Ok(map.get(&key)),
        (Struct(value), _) => Ok(value.fields.get(&key)),
        (List(items), _) if let Some(i) = key.as_whole().and_then(|i| i64::try_from(i).ok()) => {
            Ok(usize::try_from(i).ok().and_then(|i| items.get(i)))
        }
        (List(_), Uint(_) | Double(_)) => {
            Err(frame.error(format_args!("unsupported index value {} in list", Plain(key))))
        }
        (List(_), _) => Err(frame.error(format_args!("unsupported index type '{}' in list", key.type_name()))),
        _ => Ok(None),
    }
}

/// `==`. Kubernetes' own types refuse other types there, where CEL's are merely unequal.
#[inline(always)]
pub(crate) fn strictly_equal<'a>(frame: &mut Frame<'a>, a: &Value<'a>, b: &Value<'a>) -> Eval<'a, bool> {
    if matches!(a, Quantity(..) | Opaque(..))
        && !b.is_null()
        && (a.type_name() != b.type_name() || matches!(b, Quantity(_, true)))
    {
        return Err(NO_OVERLOAD);
    }
    equal(frame, a, b)
}

#[inline(always)]
pub(crate) fn equal<'a>(frame: &mut Frame<'a>, a: &Value<'a>, b: &Value<'a>) -> Eval<'a, bool> {
    match (a, b) {
        (String(a), String(b)) if a.len() < 1024 => Ok(is_same(a, b)),
        (Bool(a), Bool(b)) => Ok(a == b),
        (Int(a), Int(b)) => Ok(a == b),
        _ => frame.descend().and_then(|()| {
            let result = equal_in_depth(frame, a, b);
            frame.ascend(result)
        }),
    }
}

fn equal_in_depth<'a>(frame: &mut Frame<'a>, a: &Value<'a>, b: &Value<'a>) -> Eval<'a, bool> {
    Ok(match (a, b) {
        (Null, Null) | (Optional(None), Optional(None)) => true,
        (Optional(Some(a)), Optional(Some(b))) => equal(frame, a, b)?,
        (Type(a), Type(b)) => a == b,
        (Quantity(a, _), Quantity(b, is_computed)) => a == b && !is_computed,
        (Opaque(kind, a), Opaque(other, b)) => kind == other && equal(frame, &List(a), &List(b))?,
        (Struct(a), Struct(b)) => a.name == b.name && equal(frame, &Map(a.fields), &Map(b.fields))?,
        (List(a), List(b)) if a.len() == b.len() => {
            frame.work(a.len())?;
            for (a, b) in a.iter().zip(*b) {
                if !equal(frame, a, b)? {
                    return Ok(false);
                }
            }
            true
        }
        (Map(a), Map(b)) if a.entries().len() == b.entries().len() => {
            frame.work(2 * a.entries().len())?;
            for (key, a) in a.entries() {
                match b.get(key) {
                    Some(b) if equal(frame, a, b)? => {}
                    _ => return Ok(false),
                }
            }
            true
        }
        _ => frame.work(bulk(a) / 64).map(|()| order(a, b) == Some(Ordering::Equal))?,
    })
}

fn bulk(value: &Value<'_>) -> usize {
    match value {
        String(text) => text.len(),
        Bytes(bytes) => bytes.len(),
        _ => 0,
    }
}

pub(crate) fn order(a: &Value<'_>, b: &Value<'_>) -> Option<Ordering> {
    match (*a, *b) {
        (Int(a), Int(b)) | (Duration(a), Duration(b)) => Some(a.cmp(&b)),
        (Int(_) | Uint(_), Int(_) | Uint(_)) => Some(a.as_whole().cmp(&b.as_whole())),
        (Double(a), Double(b)) => a.partial_cmp(&b),
        (Double(a), Int(_) | Uint(_)) => b.as_whole().and_then(|b| a.partial_cmp(&(b as f64))),
        (Int(_) | Uint(_), Double(b)) => a.as_whole().and_then(|a| (a as f64).partial_cmp(&b)),
        (String(a), String(b)) => Some(a.cmp(b)),
        (Bytes(a), Bytes(b)) => Some(a.cmp(b)),
        (Bool(a), Bool(b)) => Some(a.cmp(&b)),
        (Timestamp(a), Timestamp(b)) => Some((a.seconds, a.nanos).cmp(&(b.seconds, b.nanos))),
        _ => None,
    }
}

pub(crate) fn compare<'a>(frame: &mut Frame<'a>, operator: &str, a: &Value<'a>, b: &Value<'a>) -> Eval<'a, Ordering> {
    let is_nan = |value: &Value<'_>| matches!(value, Double(n) if n.is_nan());
    frame.work(bulk(a) / 64)?;
    order(a, b).ok_or_else(|| match is_nan(a) || (is_number(a) && is_nan(b)) {
        true => fixed!("NaN values cannot be ordered"),
        false => unfit(frame, operator, a, is_ordered(a)),
    })
}

pub(crate) fn position<'a>(
    frame: &mut Frame<'a>,
    item: &Value<'a>,
    items: impl ExactSizeIterator<Item = &'a Value<'a>>,
) -> Eval<'a, Option<usize>> {
    frame.work(items.len())?;
    for (i, candidate) in items.enumerate() {
        if equal(frame, item, candidate)? {
            return Ok(Some(i));
        }
    }
    Ok(None)
}

pub(crate) fn contains<'a>(frame: &mut Frame<'a>, item: &Value<'a>, container: &Value<'a>) -> Eval<'a, bool> {
    match container {
        List(items) => Ok(position(frame, item, items.iter())?.is_some()),
        Map(map) => Ok(map.get(item).is_some()),
        _ => Err(NO_OVERLOAD),
    }
}

pub(crate) fn add<'a>(frame: &mut Frame<'a>, a: &Value<'a>, b: &Value<'a>) -> Eval<'a> {
    match (*a, *b) {
        (Int(a), Int(b)) => a.checked_add(b).map(Int).ok_or(OVERFLOW),
        (Uint(a), Uint(b)) => a.checked_add(b).map(Uint).ok_or(UNSIGNED_OVERFLOW),
        (Double(a), Double(b)) => Ok(Double(a + b)),
        (String(a), String(b)) => {
            let mut joined = frame.text(a.len() + b.len())?;
            joined.push_str(a);
            joined.push_str(b);
            Ok(String(joined.into_bump_str()))
        }
        (Bytes(a), Bytes(b)) => concatenate(frame, a, b).map(Bytes),
        (List(a), List(b)) => concatenate(frame, a, b).map(List),
        (Duration(a), Duration(b)) => a.checked_add(b).map(Duration).ok_or(OVERFLOW),
        (Timestamp(at), Duration(by)) | (Duration(by), Timestamp(at)) => time::shift(at, by.into()),
        _ => Err(unfit(frame, "_+_", a, is_number(a) || matches!(a, Bytes(_) | List(_)))),
    }
}

fn concatenate<'a, T: Copy>(frame: &mut Frame<'a>, a: &'a [T], b: &'a [T]) -> Eval<'a, &'a [T]> {
    if a.is_empty() || b.is_empty() {
        return Ok(if a.is_empty() { b } else { a });
    }
    let mut joined = frame.buffer(a.len() + b.len())?;
    joined.extend_from_slice_copy(a);
    joined.extend_from_slice_copy(b);
    Ok(joined.into_bump_slice())
}

pub(crate) fn subtract<'a>(frame: &mut Frame<'a>, a: &Value<'a>, b: &Value<'a>) -> Eval<'a> {
    match (*a, *b) {
        (Int(a), Int(b)) => a.checked_sub(b).map(Int).ok_or(OVERFLOW),
        (Uint(a), Uint(b)) => a.checked_sub(b).map(Uint).ok_or(UNSIGNED_OVERFLOW),
        (Double(a), Double(b)) => Ok(Double(a - b)),
        (Duration(a), Duration(b)) => a.checked_sub(b).map(Duration).ok_or(OVERFLOW),
        (Timestamp(at), Duration(by)) => time::shift(at, -i128::from(by)),
        (Timestamp(a), Timestamp(b)) => (a.unix_nanos() - b.unix_nanos()).try_into().map(Duration).or(Err(OVERFLOW)),
        _ => Err(unfit(frame, "_-_", a, is_number(a))),
    }
}

pub(crate) fn multiply<'a>(frame: &mut Frame<'a>, a: &Value<'a>, b: &Value<'a>) -> Eval<'a> {
    match (*a, *b) {
        (Int(a), Int(b)) => a.checked_mul(b).map(Int).ok_or(OVERFLOW),
        (Uint(a), Uint(b)) => a.checked_mul(b).map(Uint).ok_or(UNSIGNED_OVERFLOW),
        (Double(a), Double(b)) => Ok(Double(a * b)),
        _ => Err(unfit(frame, "_*_", a, is_number(a))),
    }
}

pub(crate) fn divide<'a>(frame: &mut Frame<'a>, a: &Value<'a>, b: &Value<'a>) -> Eval<'a> {
    match (*a, *b) {
        (Int(_), Int(0)) | (Uint(_), Uint(0)) => Err(fixed!("division by zero")),
        (Int(a), Int(b)) => a.checked_div(b).map(Int).ok_or(OVERFLOW),
        (Uint(a), Uint(b)) => Ok(Uint(a / b)),
        (Double(a), Double(b)) => Ok(Double(a / b)),
        _ => Err(unfit(frame, "_/_", a, is_number(a))),
    }
}

pub(crate) fn remainder<'a>(frame: &mut Frame<'a>, a: &Value<'a>, b: &Value<'a>) -> Eval<'a> {
    match (*a, *b) {
        (Int(_), Int(0)) | (Uint(_), Uint(0)) => Err(fixed!("modulus by zero")),
        (Int(a), Int(b)) => a.checked_rem(b).map(Int).ok_or(OVERFLOW),
        (Uint(a), Uint(b)) => Ok(Uint(a % b)),
        _ => Err(unfit(frame, "_%_", a, matches!(a, Int(_) | Uint(_)))),
    }
}

pub(crate) fn negate<'a>(frame: &Frame<'a>, value: Value<'a>) -> Eval<'a> {
    match value {
        Int(n) => n.checked_neg().map(Int).ok_or(OVERFLOW),
        Double(n) => Ok(Double(-n)),
        Duration(nanos) => nanos.checked_neg().map(Duration).ok_or(OVERFLOW),
        _ => Err(unfit(frame, "-_", &value, matches!(value, Bool(_)))),
    }
}
