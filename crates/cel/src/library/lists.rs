//! Lists and sets. `indexOf` and `lastIndexOf` share their names with the string functions, and stand there.

use std::cmp::Ordering;

use bumpalo::collections::Vec as ArenaVec;

use super::{Function, global, method, overloads};
use crate::error::{Eval, NO_OVERLOAD, fixed};
use crate::value::Value::{self, *};
use crate::{Frame, operators};

pub(super) const FUNCTIONS: &[Function] = &[
    method(
        "min",
        1..=1,
        overloads! { frame =>
            [List(items)] => extreme(frame, items, Ordering::Less)?.ok_or(fixed!("min called on empty list")),
        },
    ),
    method(
        "max",
        1..=1,
        overloads! { frame =>
            [List(items)] => extreme(frame, items, Ordering::Greater)?.ok_or(fixed!("max called on empty list")),
        },
    ),
    method(
        "sum",
        1..=1,
        overloads! { frame =>
            [List([])] => Ok(Int(0)),
            [List([first @ (Int(_) | Uint(_) | Double(_) | Duration(_)), rest @ ..])] => {
                frame.work(rest.len())?;
                rest.iter().try_fold(*first, |sum, item| operators::add(frame, &sum, item))
            },
        },
    ),
    method(
        "isSorted",
        1..=1,
        overloads! { frame =>
            [List(items)] => {
                frame.work(items.len())?;
                for pair in items.windows(2) {
                    if operators::compare(frame, &pair[0], &pair[1])?.is_gt() {
                        return Ok(Bool(false));
                    }
                }
                Ok(Bool(true))
            },
        },
    ),
    method(
        "sort",
        1..=1,
        overloads! { frame =>
            [List(items)] => {
                let mut sorted = frame.buffer(items.len())?;
                sorted.extend_from_slice_copy(items);
                sort_by_key(frame, &mut sorted, |item| item)?;
                Ok(List(sorted.into_bump_slice()))
            },
        },
    ),
    method("reverse", 1..=1, overloads! { frame => [List(items)] => frame.list(items.iter().rev().copied()) }),
    method(
        "slice",
        3..=3,
        overloads! { frame =>
            [List(items), Int(start), Int(end)] => {
                let range = usize::try_from(start).ok().zip(usize::try_from(end).ok());
                range.and_then(|(start, end)| items.get(start..end)).map(List).ok_or_else(|| {
                    frame.error(format_args!("cannot slice({start}, {end}), list is length {}", items.len()))
                })
            },
        },
    ),
    method(
        "distinct",
        1..=1,
        overloads! { frame =>
            [List(items)] => {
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
        1..=2,
        overloads! { frame =>
            [List(items)] => flatten(frame, items, 1),
            [List(_), Int(..0)] => Err(fixed!("level must be non-negative")),
            [List(items), Int(levels)] => flatten(frame, items, levels),
        },
    ),
    global(
        "lists.range",
        1..=1,
        overloads! { frame =>
            [Int(count)] => frame.charge(count.clamp(0, i32::MAX.into()) as usize, 0).and_then(|()| frame.list((0..count).map(Int))),
        },
    ),
    global(
        "sets.contains",
        2..=2,
        overloads! { frame => [List(set), List(subset)] => includes(frame, set, subset).map(Bool) },
    ),
    global(
        "sets.equivalent",
        2..=2,
        overloads! { frame =>
            [List(a), List(b)] => Ok(Bool(includes(frame, a, b)? && includes(frame, b, a)?)),
        },
    ),
    global(
        "sets.intersects",
        2..=2,
        overloads! { frame => [List(a), List(b)] => any_member(frame, a, b, true).map(Bool) },
    ),
];

fn extreme<'a>(frame: &mut Frame<'a>, items: &[Value<'a>], wanted: Ordering) -> Eval<'a, Option<Value<'a>>> {
    frame.work(items.len())?;
    let Some(mut best) = items.first() else { return Ok(None) };
    for item in items {
        if operators::compare(frame, item, best)? == wanted {
            best = item;
        }
    }
    Ok(Some(*best))
}

/// The keys must be of one type that has an order.
pub(crate) fn sort_by_key<'a, T>(
    frame: &mut Frame<'a>,
    items: &mut [T],
    key: impl Fn(&T) -> &Value<'a>,
) -> Eval<'a, ()> {
    let Some(first) = items.first().map(|item| *key(item)) else { return Ok(()) };
    // Sorting cannot be interrupted. kube-apiserver counts the square of the length for it.
    frame.charge(items.len().saturating_mul(items.len()) / 16, items.len())?;
    for item in &*items {
        if key(item).type_name() != first.type_name() {
            return Err(NO_OVERLOAD);
        }
        operators::compare(frame, key(item), key(item))?;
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
