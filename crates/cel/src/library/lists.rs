//! Lists and sets. `indexOf` and `lastIndexOf` share their names with the string functions, and stand there.

use std::cmp::Ordering;

use bumpalo::collections::Vec as ArenaVec;
use tollgate_value::Value::{self, *};

use super::{BARE_NO_OVERLOAD, Function, Native, global, method, overloads};
use crate::error::{Eval, NO_OVERLOAD, fixed};
use crate::{Frame, operators, types};

const EXTREME: &str = "list(int) -> int; list(uint) -> uint; list(double) -> double; list(bool) -> bool; \
    list(Duration) -> Duration; list(Timestamp) -> Timestamp; list(string) -> string; list(bytes) -> bytes";

pub(super) const FUNCTIONS: &[Function] = &[
    method(
        "min",
        EXTREME,
        overloads! { frame =>
            [List(items)] => extreme(frame, items, Ordering::Greater)?.ok_or(fixed!("min called on empty list")),
        },
    ),
    method(
        "max",
        EXTREME,
        overloads! { frame =>
            [List(items)] => extreme(frame, items, Ordering::Less)?.ok_or(fixed!("max called on empty list")),
        },
    ),
    method(
        "sum",
        "list(int) -> int; list(uint) -> uint; list(double) -> double; list(Duration) -> Duration",
        |frame, operands| sum(frame, operands, Int(0)),
    ),
    method(
        "includes",
        "dyn, dyn -> bool",
        overloads! { frame =>
            [List(items), item] => Ok(Bool(operators::position(frame, &item, items.iter())?.is_some())),
            [single, item] => Ok(Bool(operators::equal(frame, &single, &item)?)),
        },
    ),
    method(
        "isSorted",
        "list -> bool",
        overloads! { frame =>
            [List(items)] => {
                frame.work(items.len())?;
                for (i, item) in items.iter().enumerate() {
                    check_ordered(i, item)?;
                    if i > 0 && operators::order(&items[i - 1], item) == Some(Ordering::Greater) {
                        return Ok(Bool(false));
                    }
                }
                Ok(Bool(true))
            },
        },
    ),
    method(
        "sort",
        "list(int) -> list(int); list(uint) -> list(uint); list(double) -> list(double); list(bool) -> list(bool); \
         list(Duration) -> list(Duration); list(Timestamp) -> list(Timestamp); list(string) -> list(string); \
         list(bytes) -> list(bytes)",
        overloads! { frame =>
            [List(items)] => {
                let mut sorted = frame.buffer(items.len())?;
                sorted.extend_from_slice_copy(items);
                sort_by_key(frame, &mut sorted, |item| item)?;
                Ok(List(sorted.into_bump_slice()))
            },
        },
    ),
    method(
        "reverse",
        "list(T) -> list(T)",
        overloads! { frame =>
        [List(items)] => frame.list(items.iter().rev().copied()),
                },
    ),
    method(
        "slice",
        "list(T), int, int -> list(T)",
        overloads! { frame =>
            [List(items), Int(start), Int(end)] => {
                let problem = match usize::try_from(start).ok().zip(usize::try_from(end).ok()) {
                    Some((start, end)) if let Some(slice) = items.get(start..end) => return Ok(List(slice)),
                    Some(_) if start <= end => format!("list is length {}", items.len()),
                    Some(_) => "start index must be less than or equal to end index".into(),
                    None => "negative indexes not supported".into(),
                };
                Err(frame.error(format_args!("cannot slice({start}, {end}), {problem}")))
            },
        },
    ),
    method(
        "distinct",
        "list(T) -> list(T)",
        overloads! { frame =>
            [List(items)] => {
                frame.charge(items.len().saturating_mul(items.len()), 0)?;
                let mut kept = frame.buffer(items.len())?;
                for (i, item) in items.iter().enumerate() {
                    if !operators::contains(frame, item, &List(&items[..i]))? {
                        kept.push(*item);
                    }
                }
                Ok(List(kept.into_bump_slice()))
            },
        },
    ),
    method(
        "flatten",
        "list -> list; list, int -> list",
        overloads! { frame =>
            [List(items)] => flatten(frame, items, 1),
            [List(_), Int(..0)] => Err(fixed!("level must be non-negative")),
            [List(items), Int(levels)] => flatten(frame, items, levels),
        },
    ),
    global(
        "lists.range",
        "int -> list(int)",
        overloads! { frame =>
            [Int(count)] => frame.charge(count.clamp(0, i32::MAX.into()) as usize, 0).and_then(|()| frame.list((0..count).map(Int))),
        },
    ),
    global(
        "sets.contains",
        "list(T), list(T) -> bool",
        overloads! { frame => [List(set), List(subset)] => includes(frame, set, subset).map(Bool) },
    ),
    global(
        "sets.equivalent",
        "list(T), list(T) -> bool",
        overloads! { frame =>
            [List(a), List(b)] => Ok(Bool(includes(frame, a, b)? && includes(frame, b, a)?)),
        },
    ),
    global(
        "sets.intersects",
        "list(T), list(T) -> bool",
        overloads! { frame => [List(a), List(b)] => any_member(frame, a, b, true).map(Bool) },
    ),
];

/// The sum of no items is a zero of their type, if the compiler knows that.
pub(crate) fn sum_of(item: &types::Type) -> Option<Native> {
    Some(match item.to_string().as_str() {
        "uint" => |frame, operands| sum(frame, operands, Uint(0)),
        "double" => |frame, operands| sum(frame, operands, Double(0.0)),
        "duration" => |frame, operands| sum(frame, operands, Duration(0)),
        _ => return None,
    })
}

fn sum<'a>(frame: &mut Frame<'a>, operands: &[Value<'a>], zero: Value<'a>) -> Eval<'a> {
    let (zero, items) = match *operands {
        [List([])] => return Ok(zero),
        [List(items @ [Int(_), ..])] => (Int(0), items),
        [List(items @ [Uint(_), ..])] => (Uint(0), items),
        [List(items @ [Double(_), ..])] => (Double(0.0), items),
        [List(items @ [Duration(_), ..])] => (Duration(0), items),
        _ => return Err(NO_OVERLOAD),
    };
    frame.work(items.len())?;
    let total = items.iter().try_fold(zero, |sum, item| operators::add(frame, &sum, item));
    total.map_err(|error| if error.is_no_overload() { BARE_NO_OVERLOAD } else { error })
}

fn check_ordered<'a>(position: usize, item: &Value<'a>) -> Eval<'a, ()> {
    if operators::is_ordered(item) { Ok(()) } else { Err(if position == 0 { NO_OVERLOAD } else { BARE_NO_OVERLOAD }) }
}

/// An item replaces the best so far if that compares to it as `beaten`. One that cannot be compared is passed over.
fn extreme<'a>(frame: &mut Frame<'a>, items: &[Value<'a>], beaten: Ordering) -> Eval<'a, Option<Value<'a>>> {
    frame.work(items.len())?;
    items.iter().enumerate().try_for_each(|(i, item)| check_ordered(i, item))?;
    Ok(items
        .iter()
        .copied()
        .reduce(|best, item| if operators::order(&best, &item) == Some(beaten) { item } else { best }))
}

/// The keys must be of one type that has an order.
pub(crate) fn sort_by_key<'a, T>(
    frame: &mut Frame<'a>,
    items: &mut [T],
    key: impl Fn(&T) -> &Value<'a>,
) -> Eval<'a, ()> {
    let Some(first) = items.first().map(|item| *key(item)) else { return Ok(()) };
    // Sorting cannot be interrupted, so the clock is looked at first. kube-apiserver may count nothing for it.
    frame.work(16 * items.len())?;
    if !operators::is_ordered(&first) {
        return Err(fixed!("list elements must be comparable"));
    }
    if items.iter().any(|item| key(item).type_name() != first.type_name()) {
        return Err(fixed!("list elements must have the same type"));
    }
    if items.len() > 1 && items.iter().any(|item| matches!(key(item), Double(n) if n.is_nan())) {
        return Err(fixed!("NaN values cannot be ordered"));
    }
    items.sort_by(|a, b| operators::order(key(a), key(b)).unwrap_or(Ordering::Equal));
    Ok(())
}

fn flatten<'a>(frame: &mut Frame<'a>, items: &[Value<'a>], levels: i64) -> Eval<'a> {
    fn fill<'a>(
        frame: &mut Frame<'a>,
        flat: &mut ArenaVec<'a, Value<'a>>,
        items: &[Value<'a>],
        levels: i64,
    ) -> Eval<'a, ()> {
        frame.work(1)?;
        frame.descend()?;
        let result = items.iter().try_for_each(|item| match item {
            List(inner) if levels > 0 => fill(frame, flat, inner, levels - 1),
            other => frame.push(flat, *other),
        });
        frame.ascend(result)
    }
    frame.charge(items.len().saturating_mul(levels.min(i32::MAX.into()) as usize), 0)?;
    let mut flat = frame.buffer(items.len())?;
    fill(frame, &mut flat, items, levels)?;
    Ok(List(flat.into_bump_slice()))
}

fn includes<'a>(frame: &mut Frame<'a>, set: &'a [Value<'a>], subset: &[Value<'a>]) -> Eval<'a, bool> {
    Ok(!any_member(frame, set, subset, false)?)
}

/// Whether some item's membership of `set` is as `wanted`.
fn any_member<'a>(frame: &mut Frame<'a>, set: &'a [Value<'a>], items: &[Value<'a>], wanted: bool) -> Eval<'a, bool> {
    for item in items {
        frame.charge(set.len(), 1)?;
        if operators::contains(frame, item, &List(set))? == wanted {
            return Ok(true);
        }
    }
    Ok(false)
}
