//! Rego's values from ours.

use regorus::Value;
use regorus::value::Object;
use tollgate_cel::Value as Cel;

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

/// Fields that are undefined are left out.
pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let defined = fields.into_iter().filter(|(_, value)| !matches!(value, Value::Undefined));
    defined.map(|(name, value)| (name.into(), value)).collect::<Object>().into_value()
}

/// A shallow copy of an object, with one field set.
pub fn with_field(of: &Value, name: &str, value: Value) -> Value {
    let mut fields = of.as_object().cloned().unwrap_or_default();
    fields.insert(name.into(), value);
    fields.into_value()
}

/// The fields of two objects, without looking into them. The second's win.
pub fn union(first: &Value, second: &Value) -> Value {
    let fields = [first, second].into_iter().filter_map(|it| it.as_object().ok()).flat_map(Object::iter);
    fields.map(|(name, value)| (name.clone(), value.clone())).collect::<Object>().into_value()
}
