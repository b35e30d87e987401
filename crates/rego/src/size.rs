//! The sizes of Rego's values in memory.

use regorus::Value;
use tollgate_value::memory::EVALUATION_LIMIT;

/// The bytes of one place in a collection.
pub(crate) const SLOT: usize = size_of::<Value>();
/// The bytes of the reference counts and the header of a string or a collection.
pub(crate) const HEADER: usize = 48;
/// The bytes of the smallest tree of a set or an object. Trees may be half empty.
const TREE: usize = 12 * SLOT;

/// The bytes of a value without those of its members.
pub(crate) fn shallow(value: &Value) -> usize {
    match value {
        Value::String(text) => HEADER + text.len(),
        Value::Array(items) => HEADER + SLOT * items.len(),
        Value::Set(items) => HEADER + TREE.max(2 * SLOT * items.len()),
        Value::Object(fields) => HEADER + 2 * TREE.max(2 * SLOT * fields.len()),
        _ => 0,
    }
}

/// The items of an array or a set, or the keys and values of an object.
pub(crate) fn members(value: &Value) -> impl Iterator<Item = &Value> {
    let items = if let Value::Array(items) = value { Some(items.iter()) } else { None };
    let set = if let Value::Set(items) = value { Some(items.iter()) } else { None };
    let fields = if let Value::Object(fields) = value { Some(fields.iter()) } else { None };
    let fields = fields.into_iter().flatten().flat_map(|(key, value)| [key, value]);
    items.into_iter().flatten().chain(set.into_iter().flatten()).chain(fields)
}

/// Adds up `size` over a value and all its parts, given each with its depth. Values share parts, so a small one can stand
/// for a huge tree, and counting stops at the limit of an evaluation. `size` must not be zero.
pub(crate) fn deep(value: &Value, size: &impl Fn(&Value, usize) -> usize) -> usize {
    fn add(value: &Value, depth: usize, total: &mut usize, size: &impl Fn(&Value, usize) -> usize) {
        *total = total.saturating_add(size(value, depth));
        if matches!(value, Value::Array(_) | Value::Set(_) | Value::Object(_)) {
            for member in members(value) {
                if *total > EVALUATION_LIMIT {
                    return;
                }
                add(member, depth + 1, total, size);
            }
        }
    }
    let mut total = 0;
    add(value, 0, &mut total, size);
    total
}
