//! Rego's values from ours.

use regorus::Value;
use regorus::value::Object;
use tollgate_value::Value as Cel;

use crate::size::{HEADER, SLOT};

/// `value` must be JSON, as a parsed document is.
pub fn convert(value: Cel<'_>) -> Value {
    match value {
        Cel::Bool(flag) => flag.into(),
        Cel::Int(n) => n.into(),
        Cel::Double(n) => n.into(),
        Cel::String(text) => text.into(),
        Cel::List(items) => items.iter().copied().map(convert).collect::<Vec<_>>().into(),
        Cel::Map(_) => object(value.fields().map(|(name, value)| (name, convert(value)))),
        _ => Value::Null,
    }
}

/// The bytes that [`convert`] allocates for a value.
pub fn converted_size(value: Cel<'_>) -> usize {
    match value {
        Cel::String(text) => (2 * size_of::<usize>() + text.len()).next_multiple_of(16),
        Cel::List(items) => HEADER + items.iter().map(|item| SLOT + converted_size(*item)).sum::<usize>(),
        Cel::Map(map) => {
            let entries = map.entries().iter();
            HEADER + entries.map(|(key, value)| 2 * SLOT + converted_size(*key) + converted_size(*value)).sum::<usize>()
        }
        _ => 0,
    }
}

/// Fields that are undefined are left out.
pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let defined = fields.into_iter().filter(|(_, value)| !matches!(value, Value::Undefined));
    defined.map(|(name, value)| (name.into(), value)).collect::<Object>().into_value()
}

/// A shallow copy of an object, with one field set. An undefined value removes the field.
pub fn with_field(of: &Value, name: &str, value: Value) -> Value {
    let mut fields = of.as_object().cloned().unwrap_or_default();
    match value {
        Value::Undefined => fields.remove(&name.into()),
        value => fields.insert(name.into(), value),
    };
    fields.into_value()
}
