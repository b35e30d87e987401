//! Comparisons, types, arrays and sets.

use tollgate_value::Value::{self, Bool};

use super::{Answer, Builtin, OrUndefined, builtin, require, size};
use crate::values::{Heap, Outcome, Stop, as_int, entries, is_number, is_object, members, type_name};

pub(super) const ALL: &[Builtin] = &[
    builtin("equal", |heap, [a, b, ..]| heap.equal(a, b).map(Bool)),
    builtin("neq", |heap, [a, b, ..]| Ok(Bool(!heap.equal(a, b)?))),
    builtin("lt", |heap, [a, b, ..]| Ok(Bool(heap.compare(a, b)?.is_lt()))),
    builtin("lte", |heap, [a, b, ..]| Ok(Bool(heap.compare(a, b)?.is_le()))),
    builtin("gt", |heap, [a, b, ..]| Ok(Bool(heap.compare(a, b)?.is_gt()))),
    builtin("gte", |heap, [a, b, ..]| Ok(Bool(heap.compare(a, b)?.is_ge()))),
    builtin("internal.member_2", |heap, [item, collection, ..]| has(heap, collection, item).map(Bool)),
    builtin("internal.member_3", |heap, [key, item, collection, _]| {
        heap.get(collection, key)?.map_or(Ok(false), |found| heap.equal(&found, item)).map(Bool)
    }),
    builtin("type_name", |_, [value, ..]| Ok(Value::String(type_name(value)))),
    builtin("is_null", |_, [value, ..]| Ok(Bool(value.is_null()))),
    builtin("is_boolean", |_, [value, ..]| Ok(Bool(matches!(value, Bool(_))))),
    builtin("is_number", |_, [value, ..]| Ok(Bool(is_number(value)))),
    builtin("is_string", |_, [value, ..]| Ok(Bool(matches!(value, Value::String(_) | Value::Bytes(_))))),
    builtin("is_array", |_, [value, ..]| Ok(Bool(matches!(value, Value::List(_))))),
    builtin("is_set", |_, [value, ..]| Ok(Bool(matches!(value, Value::Set(_))))),
    builtin("is_object", |_, [value, ..]| Ok(Bool(is_object(value)))),
    builtin("cast_null", |_, [value, ..]| only("null", value)),
    builtin("cast_boolean", |_, [value, ..]| only("boolean", value)),
    builtin("cast_string", |_, [value, ..]| only("string", value)),
    builtin("cast_object", |_, [value, ..]| only("object", value)),
    builtin("cast_array", |_, [value, ..]| members(value).map(Value::List)),
    builtin("cast_set", |heap, [value, ..]| heap.set_of(members(value)?.iter().copied())),
    builtin("count", |heap, [value, ..]| {
        Ok(size(match value {
            Value::List(items) | Value::Set(items) => items.len(),
            Value::Map(map) => map.entries().len(),
            Value::Dictionary(entries) => entries.len(),
            _ => heap.text(value)?.chars().count(),
        }))
    }),
    builtin("all", |heap, [all, ..]| heap.all(members(all)?, |_, item| Ok(matches!(item, Bool(true)))).map(Bool)),
    builtin("any", |heap, [all, ..]| heap.any(members(all)?, |_, item| Ok(matches!(item, Bool(true)))).map(Bool)),
    builtin("max", |heap, [all, ..]| extreme(heap, all, std::cmp::Ordering::Less)),
    builtin("min", |heap, [all, ..]| match all {
        // OPA passes over the null in a set.
        Value::Set(items) if items.len() > 1 => {
            let others = heap.array(items.iter().copied().filter(|item| !matches!(item, Value::Null)))?;
            extreme(heap, &others, std::cmp::Ordering::Greater)
        }
        _ => extreme(heap, all, std::cmp::Ordering::Greater),
    }),
    builtin("sort", |heap, [all, ..]| {
        let items = heap.collect(members(all)?.iter().copied())?;
        heap.sort(items, |item| item).map(|()| Value::List(items))
    }),
    builtin("array.concat", |heap, [a, b, ..]| heap.array(array(a)?.iter().chain(array(b)?).copied())),
    builtin("array.reverse", |heap, [all, ..]| heap.array(array(all)?.iter().rev().copied())),
    builtin("array.flatten", |heap, [all, ..]| {
        heap.work(array(all)?.len())?;
        heap.array(array(all)?.iter().flat_map(|item| array(item).unwrap_or(std::slice::from_ref(item))).copied())
    }),
    builtin("array.slice", |_, [all, start, end, _]| {
        let end = as_int(end)?.clamp(0, array(all)?.len() as i64);
        Ok(Value::List(&array(all)?[as_int(start)?.clamp(0, end) as usize..end as usize]))
    }),
    builtin("or", |heap, [a, b, ..]| match (set(a)?, set(b)?) {
        ([], only) | (only, []) => Ok(Value::Set(only)),
        (a, b) => heap.set_of(a.iter().chain(b).copied()),
    }),
    builtin("and", |heap, [a, b, ..]| sift(heap, a, b, true)),
    builtin("set_diff", |heap, [a, b, ..]| sift(heap, a, b, false)),
    builtin("union", |heap, [sets, ..]| {
        let sets = heap.map(set(sets)?, |_, inner| set(inner))?;
        heap.set_of(sets.iter().copied().flatten().copied())
    }),
    builtin("intersection", |heap, [sets, ..]| {
        let [first, rest @ ..] = set(sets)? else { return Ok(*sets) };
        rest.iter().try_fold(Value::Set(set(first)?), |common, next| sift(heap, &common, next, true))
    }),
    builtin("trace", |heap, [note, ..]| heap.text(note).map(|_| Bool(true))),
];

pub(super) fn array<'a>(value: &Value<'a>) -> Outcome<&'a [Value<'a>]> {
    if let Value::List(items) = *value { Ok(items) } else { Err(Stop::Undefined) }
}

fn set<'a>(value: &Value<'a>) -> Outcome<&'a [Value<'a>]> {
    if let Value::Set(items) = *value { Ok(items) } else { Err(Stop::Undefined) }
}

fn only<'a>(wanted: &str, value: &Value<'a>) -> Answer<'a> {
    require(type_name(value) == wanted).map(|()| *value)
}

fn has<'a>(heap: &mut Heap<'a>, collection: &Value<'a>, item: &Value<'a>) -> Outcome<bool> {
    match collection {
        Value::Set(_) => Ok(heap.get(collection, item)?.is_some()),
        Value::List(items) => heap.any(*items, |heap, own| heap.equal(own, item)),
        _ => heap.any(entries(collection).into_iter().flatten(), |heap, (_, own)| heap.equal(own, item)),
    }
}

/// Gives the last of the items that are not `worse` than any other.
fn extreme<'a>(heap: &mut Heap<'a>, all: &Value<'a>, worse: std::cmp::Ordering) -> Answer<'a> {
    let (first, rest) = members(all)?.split_first().or_undefined()?;
    heap.work(rest.len())?;
    rest.iter().try_fold(*first, |best, item| Ok(if heap.compare(item, &best)? == worse { best } else { *item }))
}

/// Gives the members of one set that are in another, or those that are not.
pub(super) fn sift<'a>(heap: &mut Heap<'a>, all: &Value<'a>, other: &Value<'a>, keeps_common: bool) -> Answer<'a> {
    let (mut kept, _) = (heap.list(), set(other)?);
    for item in set(all)? {
        heap.work(2)?;
        if heap.get(other, item)?.is_some() == keeps_common {
            heap.push(&mut kept, *item)?;
        }
    }
    Ok(Value::Set(kept.into_bump_slice()))
}
