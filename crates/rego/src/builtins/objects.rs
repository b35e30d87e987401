//! Objects.

use tollgate_value::Value;

use super::collections::array;
use super::{Answer, Builtin, builtin, require};
use crate::values::{Heap, Outcome, Stop, entries, is_object, members, type_name};

pub(super) const ALL: &[Builtin] = &[
    builtin("object.get", |heap, [object, key, default, _]| {
        require(is_object(object))?;
        let mut found = *object;
        for key in array(key).unwrap_or(std::slice::from_ref(key)) {
            let Some(next) = heap.get(&found, key)? else { return Ok(*default) };
            found = next;
        }
        Ok(found)
    }),
    builtin("object.keys", |heap, [object, ..]| {
        heap.collect(entries(object)?.map(|(key, _)| *key)).map(|it| Value::Set(it))
    }),
    builtin("object.filter", |heap, [object, keys, ..]| select(heap, object, keys, true)),
    builtin("object.remove", |heap, [object, keys, ..]| select(heap, object, keys, false)),
    builtin("object.union", |heap, [a, b, ..]| union(heap, &[*a, *b])),
    builtin("object.union_n", |heap, [all, ..]| union(heap, array(all)?)),
    builtin("object.subset", |heap, [whole, part, ..]| match (whole, part) {
        // OPA counts the items that are in the set, and not the members of the set that it has found.
        (Value::List(items), Value::Set(wanted)) => {
            let mut missing = wanted.len();
            heap.any(*items, |heap, item| {
                missing -= usize::from(heap.get(part, item)?.is_some());
                Ok(missing == 0)
            })
            .map(Value::Bool)
        }
        _ => require(type_name(whole) == type_name(part) && (is_object(whole) || members(whole).is_ok()))
            .and_then(|()| is_subset(heap, whole, part).map(Value::Bool)),
    }),
];

fn select<'a>(heap: &mut Heap<'a>, object: &Value<'a>, keys: &Value<'a>, keeps_named: bool) -> Answer<'a> {
    let keys = match keys {
        Value::List(items) => heap.set_of(items.iter().copied())?,
        Value::Set(_) | Value::Map(_) | Value::Dictionary(_) => *keys,
        _ => return Err(Stop::Undefined),
    };
    let mut kept = heap.list();
    for entry @ (key, _) in entries(object)? {
        heap.work(2)?;
        if heap.get(&keys, key)?.is_some() == keeps_named {
            heap.push(&mut kept, *entry)?;
        }
    }
    heap.object(kept.into_bump_slice_mut(), false)
}

/// Later objects win, and objects under one key are merged in turn.
fn union<'a>(heap: &mut Heap<'a>, objects: &[Value<'a>]) -> Answer<'a> {
    let all = objects.iter().map(entries).collect::<Outcome<Vec<_>>>()?;
    let mut rest = heap.collect(all.into_iter().flatten().copied())?;
    heap.sort(rest, |(key, _)| key)?;
    let mut merged = heap.list();
    while let [(key, _), ..] = *rest {
        let mut length = 1;
        while length < rest.len() && heap.equal(&rest[length].0, &key)? {
            length += 1;
        }
        let same;
        (same, rest) = rest.split_at_mut(length);
        let last_objects = &same[same.iter().rposition(|(_, value)| !is_object(value)).map_or(0, |at| at + 1)..];
        let value = match Vec::from_iter(last_objects.iter().map(|(_, value)| *value))[..] {
            [] | [_] => same[length - 1].1,
            ref several => heap.nested(length, |heap| union(heap, several))?,
        };
        heap.push(&mut merged, (key, value))?;
    }
    heap.object(merged.into_bump_slice_mut(), false)
}

/// An array is a subset of another if it is a run of its items.
fn is_subset<'a>(heap: &mut Heap<'a>, whole: &Value<'a>, part: &Value<'a>) -> Outcome<bool> {
    heap.nested(0, |heap| match (whole, part) {
        (Value::Set(_), Value::Set(items)) => heap.all(*items, |heap, item| Ok(heap.get(whole, item)?.is_some())),
        (Value::List(_), Value::List([])) => Ok(true),
        (Value::List(all), Value::List(run)) => {
            heap.any(all.windows(run.len()), |heap, own| heap.equal(&Value::List(own), part))
        }
        _ if is_object(whole) && is_object(part) => heap.all(entries(part)?, |heap, (key, value)| {
            heap.get(whole, key)?.map_or(Ok(false), |own| is_subset(heap, &own, value))
        }),
        _ => heap.equal(whole, part),
    })
}
