//! A mutation's `JSONPatch` list: read from CEL, and applied with the liberties that kube-apiserver takes with RFC 6902.
//!
//! There, a negative index counts from the end, `replace` also adds a missing key, and a failed `test`
//! drops the whole patch without an error.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation};
use serde_json::{Value as Json, json};
use tollgate_value::json::write;
use tollgate_value::{MAX_DEPTH, Struct, Value};

use crate::weight::{TREE_MAP, TREE_NODE};

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Add,
    Remove,
    Replace,
    Move,
    Copy,
    Test,
}

const VERBS: [(&str, Verb); 6] = [
    ("add", Verb::Add),
    ("remove", Verb::Remove),
    ("replace", Verb::Replace),
    ("move", Verb::Move),
    ("copy", Verb::Copy),
    ("test", Verb::Test),
];

pub(crate) struct Operation {
    name: &'static str,
    verb: Verb,
    path: PointerBuf,
    from: PointerBuf,
    value: Json,
}

/// The size of the values is taken out of `budget`.
pub(crate) fn read(result: Value<'_>, budget: &mut usize) -> Result<Vec<Operation>, String> {
    const MISMATCH: &str = "type mismatch: JSONPatchType.expression should evaluate to array";
    let Value::List(items) = result else { return Err(MISMATCH.into()) };
    let read_one = |item: &Value<'_>| {
        if !matches!(item, Value::Struct(patch) if patch.name == "JSONPatch") {
            return Err(format!("{MISMATCH} of JSONPatch, got element of {}", item.type_name()));
        }
        let mut text = |field| match write(item.get(field), budget).map_err(|error| error.to_string())? {
            Json::Null => Ok(String::new()),
            Json::String(text) => Ok(text),
            _ => Err(format!("type mismatch: the {field} of a JSONPatch must be a string")),
        };
        let (op, path, from) = (text("op")?, text("path")?, text("from")?);
        let pointer =
            |text: String| PointerBuf::parse(&*text).map_err(|_| format!("JSON Patch: {text:?} is not a JSON pointer"));
        let known = VERBS.into_iter().find(|(name, _)| *name == op);
        let (name, verb) = known.ok_or_else(|| format!("JSON Patch: Unexpected kind: {op}"))?;
        if from.is_empty() && matches!(verb, Verb::Move | Verb::Copy) {
            return Err(format!("JSON Patch: {name} operation failed to decode from"));
        }
        let value = write(item.get("value"), budget).map_err(|error| error.to_string())?;
        if let object @ Value::Struct(Struct { name, .. }) = item.get("value") {
            super::apply::check_type_names(object, name)?;
        }
        Ok(Operation { name, verb, path: pointer(path)?, from: pointer(from)?, value })
    };
    items.iter().map(read_one).collect()
}

/// The most that the `copy` operations can add to `object`. Each may double it.
pub(super) fn most_copied(object: &Json, operations: &[Operation], budget: usize) -> usize {
    match operations.iter().filter(|operation| operation.verb == Verb::Copy).count() {
        0 => 0,
        copies => measure(object).0.saturating_mul(1 << copies.min(30)).min(budget),
    }
}

/// `None` if a `test` failed. With `lenient`, adding a label or an annotation creates its map.
pub(crate) fn apply(
    mut object: Json,
    operations: Vec<Operation>,
    lenient: bool,
    budget: &mut usize,
) -> Result<Option<Json>, String> {
    for Operation { name, verb, path, from, mut value } in operations {
        let missing =
            |path: &PointerBuf| format!("{name} operation does not apply: doc is missing path: {:?}", path.as_str());
        if matches!(verb, Verb::Move | Verb::Copy) {
            let (source, _) = resolve(&object, &from, false).ok_or_else(|| missing(&from))?;
            value = object.pointer(source.as_str()).cloned().unwrap_or_default();
            if verb == Verb::Move {
                run(&mut object, PatchOperation::Remove(RemoveOperation { path: source }))
                    .ok_or_else(|| missing(&from))?;
            }
        }
        if verb == Verb::Add {
            prepare_metadata(&mut object, &path, lenient);
        }
        let inserts = matches!(verb, Verb::Add | Verb::Move | Verb::Copy);
        let (target, in_list) = resolve(&object, &path, inserts).ok_or_else(|| missing(&path))?;
        let (size, depth) = measure(&value);
        *budget = budget.checked_sub(size).ok_or("the patches add more than 32 MiB")?;
        if target.count() + depth + 2 > MAX_DEPTH {
            return Err(format!("the result is nested more than {MAX_DEPTH} levels deep"));
        }
        let operation = match verb {
            Verb::Test => match object.pointer(target.as_str()) {
                None if in_list => return Err(missing(&path)),
                Some(found) if *found == value => continue,
                _ => return Ok(None),
            },
            Verb::Remove => PatchOperation::Remove(RemoveOperation { path: target }),
            Verb::Replace if in_list => PatchOperation::Replace(ReplaceOperation { path: target, value }),
            _ => PatchOperation::Add(AddOperation { path: target, value }),
        };
        run(&mut object, operation).ok_or_else(|| missing(&path))?;
    }
    if object.is_object() { Ok(Some(object)) } else { Err("the result is not an object".into()) }
}

fn run(object: &mut Json, operation: PatchOperation) -> Option<()> {
    json_patch::patch_unsafe(object, &[operation]).ok()
}

/// `path` with its negative indices counted from the front, and whether it ends in a list. `None` if its parent is
/// missing.
fn resolve(object: &Json, path: &PointerBuf, inserts: bool) -> Option<(PointerBuf, bool)> {
    let (mut resolved, mut at, mut in_list) = (PointerBuf::new(), Some(object), false);
    for (depth, token) in path.tokens().enumerate() {
        in_list = at?.is_array();
        at = match (at?, token.decoded()) {
            (Json::Array(items), index) if index != "-" => {
                let length = items.len() + usize::from(inserts && depth + 1 == path.count());
                let index: isize = index.parse().ok()?;
                let index = if index < 0 { length.checked_add_signed(index)? } else { index.unsigned_abs() };
                resolved.push_back(index);
                items.get(index)
            }
            (parent @ (Json::Array(_) | Json::Object(_)), key) => {
                resolved.push_back(key.as_ref());
                parent.get(key.as_ref())
            }
            _ => return None,
        };
    }
    Some((resolved, in_list))
}

/// Makes the `labels` or `annotations` map that `path` adds to. A null one always counts as empty, since a policy's
/// `has()` takes it for present.
fn prepare_metadata(object: &mut Json, path: &PointerBuf, lenient: bool) {
    let Some((owner, field)) = path.parent().and_then(|map| map.split_back()) else { return };
    if matches!(field.encoded(), "labels" | "annotations")
        && owner.as_str().ends_with("/metadata")
        && let Some(Json::Object(metadata)) = object.pointer_mut(owner.as_str())
        && metadata.get(field.encoded()).map_or(lenient, Json::is_null)
    {
        metadata.insert(field.encoded().to_owned(), json!({}));
    }
}

/// Roughly the memory that a value takes, and how deep it nests.
pub(super) fn measure(value: &Json) -> (usize, usize) {
    let add = |(size, depth): (usize, usize), (inner_size, inner_depth): (usize, usize)| {
        (size + inner_size, depth.max(inner_depth + 1))
    };
    match value {
        Json::Array(items) => items.iter().map(measure).fold((TREE_NODE, 1), add),
        Json::Object(fields) => {
            let keys: usize = fields.keys().map(|key| TREE_NODE + key.len()).sum();
            fields.values().map(measure).fold((TREE_NODE + keys + if keys > 0 { TREE_MAP } else { 0 }, 1), add)
        }
        other => (TREE_NODE + other.as_str().map_or(0, str::len), 0),
    }
}
