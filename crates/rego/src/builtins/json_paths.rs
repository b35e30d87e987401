//! Filtering and patching values by paths. A path is an array of keys, or a string such as `/a/0/b`.

use tollgate_value::Value;

use super::collections::array;
use super::{Answer, Builtin, OrUndefined, builtin, require};
use crate::values::{Heap, Outcome, Stop, as_int, is_object, members};

type Path<'a> = &'a [Value<'a>];

pub(super) const ALL: &[Builtin] = &[
    builtin("json.filter", |heap, [object, paths, ..]| prune_object(heap, object, paths, true)),
    builtin("json.remove", |heap, [object, paths, ..]| prune_object(heap, object, paths, false)),
    builtin("json.patch", |heap, [value, operations, ..]| {
        array(operations)?.iter().try_fold(*value, |value, operation| apply(heap, value, operation))
    }),
];

fn path<'a>(heap: &mut Heap<'a>, written: &Value<'a>) -> Outcome<Path<'a>> {
    if let Value::List(keys) = *written {
        return Ok(keys);
    }
    let text = heap.text(written)?;
    let parts = text.trim_start_matches('/').split('/').filter(|_| !text.is_empty());
    Ok(heap.map(parts, |heap, part| heap.string(&part.replace("~1", "/").replace("~0", "~")))?)
}

/// Makes a collection of the type of `like`.
fn rebuild<'a>(heap: &mut Heap<'a>, like: &Value<'a>, pairs: Vec<(Value<'a>, Value<'a>)>) -> Answer<'a> {
    match like {
        Value::List(_) => heap.array(pairs.into_iter().map(|(_, value)| value)),
        Value::Set(_) => heap.set_of(pairs.into_iter().map(|(_, value)| value)),
        _ => heap.object_of(pairs),
    }
}

fn prune_object<'a>(heap: &mut Heap<'a>, object: &Value<'a>, paths: &Value<'a>, keeps_named: bool) -> Answer<'a> {
    require(is_object(object))?;
    let paths = heap.map(members(paths)?, path)?;
    prune(heap, object, paths, keeps_named)
}

fn prune<'a>(heap: &mut Heap<'a>, value: &Value<'a>, paths: &[Path<'a>], keeps_named: bool) -> Answer<'a> {
    let (Some(pairs), mut kept) = (super::attempt(heap.pairs(value))?, Vec::new()) else { return Ok(*value) };
    for (key, item) in pairs {
        let name =
            if let (Value::List(_), Value::Int(at)) = (value, key) { heap.string(&at.to_string())? } else { *key };
        let mut below = Vec::new();
        heap.work(1 + paths.len())?;
        for (first, rest) in paths.iter().filter_map(|path| path.split_first()) {
            below.extend(heap.equal(first, &name)?.then_some(rest));
        }
        let is_named = below.iter().any(|rest| rest.is_empty());
        if !is_named && !below.is_empty() {
            kept.push((*key, heap.nested(0, |heap| prune(heap, item, &below, keeps_named))?));
        } else if is_named == keeps_named {
            kept.push((*key, *item));
        }
    }
    rebuild(heap, value, kept)
}

/// Gives the key that a step of a path stands for in a collection. `-` is the place after an array's last item.
fn key_in<'a>(collection: &Value<'a>, step: &Value<'a>) -> Answer<'a> {
    match (collection, step) {
        (Value::List(items), Value::String("-")) => Ok(super::size(items.len())),
        (Value::List(_), Value::String(text)) => {
            require(*text == "0" || !text.starts_with('0'))?;
            text.parse().map(Value::Int).or_undefined()
        }
        (Value::List(_), _) => as_int(step).map(Value::Int),
        _ => Ok(*step),
    }
}

fn find<'a>(heap: &mut Heap<'a>, value: Value<'a>, path: Path<'a>) -> Answer<'a> {
    path.iter().try_fold(value, |value, step| heap.get(&value, &key_in(&value, step)?)?.or_undefined())
}

/// Adds `new` at the end of a path, or without it removes what is there.
fn edit<'a>(heap: &mut Heap<'a>, value: Value<'a>, path: Path<'a>, new: Option<Value<'a>>) -> Answer<'a> {
    let [step, rest @ ..] = path else { return new.or_undefined() };
    let (key, mut pairs) = (key_in(&value, step)?, heap.pairs(&value)?.to_vec());
    let mut position = 0;
    let exists =
        heap.any(&pairs, |heap, (own, _)| heap.equal(own, &key).inspect(|is_it| position += usize::from(!is_it)))?;
    match (new, value) {
        _ if !rest.is_empty() => {
            require(exists)?;
            pairs[position].1 = heap.nested(0, |heap| edit(heap, pairs[position].1, rest, new))?;
        }
        (None, _) => _ = require(exists).map(|()| pairs.remove(position))?,
        (Some(new), Value::List(items)) => {
            require(exists || as_int(&key)? == items.len() as i64)?;
            pairs.insert(position, (key, new));
        }
        (Some(new), Value::Set(_)) if !heap.equal(&key, &new)? => return Err(Stop::Undefined),
        (Some(new), _) => pairs.push((key, new)),
    }
    rebuild(heap, &value, pairs)
}

fn apply<'a>(heap: &mut Heap<'a>, value: Value<'a>, operation: &Value<'a>) -> Answer<'a> {
    require(is_object(operation))?;
    let mut field = |name| heap.get(operation, &Value::String(name)).and_then(OrUndefined::or_undefined);
    let (name, target, source, new) = (field("op")?, field("path")?, field("from"), field("value"));
    let target = path(heap, &target)?;
    let without =
        |heap: &mut Heap<'a>, path: Path<'a>| if path.is_empty() { Ok(value) } else { edit(heap, value, path, None) };
    match heap.text(&name)? {
        "add" => edit(heap, value, target, Some(new?)),
        "remove" => edit(heap, value, target, None),
        "replace" => without(heap, target).and_then(|rest| edit(heap, rest, target, Some(new?))),
        name @ ("move" | "copy") => {
            let source = path(heap, &source?)?;
            let (found, rest) =
                (find(heap, value, source)?, if name == "move" { without(heap, source)? } else { value });
            edit(heap, rest, target, Some(found))
        }
        "test" => {
            let found = find(heap, value, target)?;
            require(heap.equal(&found, &new?)?).map(|()| value)
        }
        _ => Err(Stop::Undefined),
    }
}
