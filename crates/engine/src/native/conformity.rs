//! Whether JSON fits a schema, in kube-apiserver's words.

use std::collections::HashSet;

use serde_json::Value as Json;
use tollgate_value::{Quoted, Value, json};

use tollgate_policy::shapes::{Form, List, Scalar, Schemas, Shape};

/// A misfit is the path from the value that was checked, and what is wrong there.
#[derive(Debug)]
pub(super) struct Misfit(String, String);

impl Misfit {
    fn here(problem: impl Into<String>) -> Self {
        Self(String::new(), problem.into())
    }

    fn under(self, step: &str) -> Self {
        Self(format!("{step}{}", self.0), self.1)
    }
}

impl std::fmt::Display for Misfit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.0, if self.0.is_empty() { "" } else { ": " }, self.1)
    }
}

/// Gives a value as JSON. All values here have only JSON's types.
fn to_json(value: Value<'_>) -> Json {
    json::write(value, &mut { usize::MAX }).unwrap_or_default()
}

/// Gives what tells an item of a list with keys from the others, as a step in a path: `[name="app"]`, or `[="a"]` in a set.
pub(super) fn identity(list: &List, item: Value<'_>) -> Result<String, Misfit> {
    let print = |value: &Json| value.as_str().map_or_else(|| value.to_string(), |text| Quoted(text).to_string());
    let keys = list.keys.iter().flatten();
    let problem = match (keys.clone().next(), item) {
        (None, Value::Map(_)) => "associative list without keys has an element that's a map type".into(),
        (None, Value::List(_)) => "not supported: associative list with lists as elements".into(),
        (None, Value::Null) => "associative list without keys has an element that's an explicit null".into(),
        (None, _) => return Ok(format!("[={}]", print(&to_json(item)))),
        (_, Value::Map(fields)) => {
            let known = keys.clone().filter_map(|(name, default)| match fields.field(name) {
                Some(value) => Some(format!("{name}={}", print(&to_json(*value)))),
                None => (!default.is_null()).then(|| format!("{name}={}", print(default))),
            });
            let known: Vec<_> = known.collect();
            if !known.is_empty() {
                return Ok(format!("[{}]", known.join(",")));
            }
            let names = keys.map(|(name, _)| Quoted(name).to_string()).collect::<Vec<_>>().join(" ");
            format!(
                "associative list with keys has an element that omits all key fields [{names}] (and doesn't have default values for any key fields)"
            )
        }
        (_, Value::Null) => "associative list with keys may not have a null element".into(),
        _ => "associative list with keys may not have non-map elements".into(),
    };
    Err(Misfit::here(problem))
}

/// Null is never of the right type, because a configuration cannot remove a field.
fn check_type(form: Form<'_>, value: Value<'_>) -> Result<(), Misfit> {
    let expected = match (form, value) {
        (Form::Scalar(Scalar::String | Scalar::Untyped), Value::String(_))
        | (Form::Scalar(Scalar::Number | Scalar::Untyped), Value::Int(_) | Value::Uint(_) | Value::Double(_))
        | (Form::Scalar(Scalar::Boolean | Scalar::Untyped), Value::Bool(_)) => return Ok(()),
        (Form::Scalar(Scalar::String), _) => {
            let value = if value.is_null() { Json::from(0) } else { to_json(value) };
            return Err(Misfit::here(format!("expected string, got &value.valueUnstructured{{Value:{value}}}")));
        }
        (Form::Scalar(Scalar::Number), _) => {
            let found = match value {
                Value::Null => "structpb.NullValue",
                Value::String(_) => "string",
                Value::Bool(_) => "bool",
                Value::List(_) => "[]interface {}",
                _ => "map[string]interface {}",
            };
            return Err(Misfit::here(format!("expected numeric (int or float), got {found}")));
        }
        (Form::Scalar(Scalar::Boolean), _) => "boolean",
        (Form::Scalar(_), _) => "any scalar",
        (Form::List(_), _) => "list",
        (Form::Map { .. }, _) => "map",
    };
    let plain = match value {
        Value::Null => "NULL_VALUE".into(),
        Value::String(text) => text.into(),
        other => to_json(other).to_string(),
    };
    Err(Misfit::here(format!("expected {expected}, got &{{{plain}}}")))
}

/// Checks that the items of a list with keys are distinct, and then checks each with `inner`.
fn check_items(list: &List, items: &[Value<'_>], inner: impl Fn(usize) -> Result<(), Misfit>) -> Result<(), Misfit> {
    let mut seen = HashSet::new();
    items.iter().enumerate().try_for_each(|(i, item)| {
        let step = list.keys.as_ref().map(|_| identity(list, *item)).transpose();
        let step = step.map_err(|problem| Misfit::here(format!("element {i}: {problem}")))?;
        if let Some(step) = step.as_ref().filter(|step| !seen.insert((*step).clone())) {
            return Err(Misfit::here(format!("duplicate entries for key {step}")));
        }
        inner(i).map_err(|it| it.under(&step.unwrap_or_else(|| format!("[{i}]"))))
    })
}

/// Checks that every field is known and of the right type, and that the items of lists with keys are distinct.
pub(super) fn check(schemas: &Schemas, shape: &Shape, value: Value<'_>) -> Result<(), Misfit> {
    match (schemas.form(shape, value), value) {
        (Form::Map { map, .. }, Value::Map(_)) => value.fields().try_for_each(|(name, value)| {
            let shape = map.field(name).ok_or_else(|| Misfit::here("field not declared in schema"));
            shape.and_then(|shape| check(schemas, shape, value)).map_err(|misfit| misfit.under(&format!(".{name}")))
        }),
        (Form::List(list), Value::List(items)) => check_items(list, items, |i| check(schemas, &list.items, items[i])),
        (form, _) => check_type(form, value),
    }
}

/// Gives the item of an earlier version of a list that a new item may be unchanged from.
fn earlier_item(earlier: Value<'_>, position: usize) -> Value<'_> {
    earlier.items().get(position).copied().unwrap_or(Value::Null)
}

/// Checks only that the items of lists with keys are distinct. What `value` shares with `checked` is passed over.
pub(super) fn check_keys(schemas: &Schemas, shape: &Shape, value: Value<'_>, checked: Value<'_>) -> Result<(), Misfit> {
    if !matches!(value, Value::Map(_) | Value::List(_)) || value.shares_memory(&checked) {
        return Ok(());
    }
    match (schemas.form(shape, value), value) {
        (Form::Map { map, .. }, Value::Map(_)) => value.fields().try_for_each(|(name, value)| {
            let Some(shape) = map.field(name) else { return Ok(()) };
            check_keys(schemas, shape, value, checked.get(name)).map_err(|misfit| misfit.under(&format!(".{name}")))
        }),
        (Form::List(list), Value::List(items)) => {
            check_items(list, items, |i| check_keys(schemas, &list.items, items[i], earlier_item(checked, i)))
        }
        _ => Ok(()),
    }
}

/// Finds the paths of the atomic lists and maps in `value`. Like kube-apiserver, it looks only into declared fields.
pub(super) fn atomic_parts(schemas: &Schemas, shape: &Shape, value: Value<'_>, path: &str, found: &mut Vec<String>) {
    match (schemas.form(shape, value), value) {
        (Form::Map { map, atomic }, Value::Map(_)) => {
            found.extend(atomic.then(|| path.to_owned()));
            for (name, value) in value.fields() {
                if let Some(shape) = map.fields.get(name) {
                    atomic_parts(schemas, shape, value, &format!("{path}.{name}"), found);
                }
            }
        }
        (Form::List(list), Value::List(items)) => {
            found.extend(list.keys.is_none().then(|| path.to_owned()));
            for (i, item) in items.iter().enumerate() {
                atomic_parts(schemas, &list.items, *item, &format!("{path}[{i}]"), found);
            }
        }
        _ => {}
    }
}

/// Finds the fields that the schema does not have, outside what `value` shares with `earlier`. It gives each path twice:
/// with `[]` for any item of a list, and as it is.
pub(super) fn unknown_fields(
    schemas: &Schemas,
    shape: &Shape,
    value: Value<'_>,
    earlier: Value<'_>,
) -> Vec<(String, String)> {
    let mut found = Vec::new();
    if !matches!(value, Value::Map(_) | Value::List(_)) || value.shares_memory(&earlier) {
        return found;
    }
    let mut add = |general: &str, exact: &str, inner: Vec<(String, String)>| {
        found.extend(inner.into_iter().map(|(a, b)| (format!("{general}{a}"), format!("{exact}{b}"))));
    };
    match (schemas.form(shape, value), value) {
        (Form::Map { map, .. }, Value::Map(_)) => {
            let inside = |(name, value)| match map.field(name) {
                Some(shape) => (name, unknown_fields(schemas, shape, value, earlier.get(name))),
                None => (name, vec![Default::default()]),
            };
            let mut by_field: Vec<(&str, _)> =
                value.fields().map(inside).filter(|(_, inner)| !inner.is_empty()).collect();
            by_field.sort_by_key(|(name, _)| *name);
            by_field.into_iter().for_each(|(name, inner)| add(&format!(".{name}"), &format!(".{name}"), inner));
        }
        (Form::List(list), Value::List(items)) => {
            for (i, item) in items.iter().enumerate() {
                add("[]", &format!("[{i}]"), unknown_fields(schemas, &list.items, *item, earlier_item(earlier, i)));
            }
        }
        _ => {}
    }
    found
}
