//! Whether JSON fits a schema, in kube-apiserver's words.

use std::collections::HashSet;

use serde_json::Value as Json;
use tollgate_value::Quoted;

use crate::schema::{Form, List, Scalar, Schemas, Shape};

/// What is wrong, and the path from the value that was checked.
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

/// What tells an item of a list with keys from the others, as a step in a path: `[name="app"]`, or `[="a"]` in a set.
pub(super) fn identity(list: &List, item: &Json) -> Result<String, String> {
    let print = |value: &Json| value.as_str().map_or_else(|| value.to_string(), |text| Quoted(text).to_string());
    let keys = list.keys.iter().flatten();
    let problem = match (keys.clone().next(), item) {
        (None, Json::Object(_)) => "associative list without keys has an element that's a map type".into(),
        (None, Json::Array(_)) => "not supported: associative list with lists as elements".into(),
        (None, Json::Null) => "associative list without keys has an element that's an explicit null".into(),
        (None, _) => return Ok(format!("[={}]", print(item))),
        (_, Json::Object(fields)) => {
            let known = keys.clone().filter_map(|(name, default)| {
                Some((name, fields.get(name).or(Some(default).filter(|it| !it.is_null()))?))
            });
            let known: Vec<_> = known.map(|(name, value)| format!("{name}={}", print(value))).collect();
            if !known.is_empty() {
                return Ok(format!("[{}]", known.join(",")));
            }
            let names = keys.map(|(name, _)| Quoted(name).to_string()).collect::<Vec<_>>().join(" ");
            format!(
                "associative list with keys has an element that omits all key fields [{names}] (and doesn't have default values for any key fields)"
            )
        }
        (_, Json::Null) => "associative list with keys may not have a null element".into(),
        _ => "associative list with keys may not have non-map elements".into(),
    };
    Err(problem)
}

/// Null is never of the right type: a configuration cannot remove a field.
fn wrong_type(form: Form<'_>, value: &Json) -> Option<String> {
    let plain = || match value {
        Json::Null => "NULL_VALUE".into(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    };
    let expected = match (form, value) {
        (Form::Map { .. }, Json::Object(_))
        | (Form::List(_), Json::Array(_))
        | (Form::Scalar(Scalar::String | Scalar::Untyped), Json::String(_))
        | (Form::Scalar(Scalar::Number | Scalar::Untyped), Json::Number(_))
        | (Form::Scalar(Scalar::Boolean | Scalar::Untyped), Json::Bool(_)) => return None,
        (Form::Scalar(Scalar::String), _) => {
            let value = if value.is_null() { &Json::from(0) } else { value };
            return Some(format!("expected string, got &value.valueUnstructured{{Value:{value}}}"));
        }
        (Form::Scalar(Scalar::Number), _) => {
            let found = match value {
                Json::Null => "structpb.NullValue",
                Json::String(_) => "string",
                Json::Bool(_) => "bool",
                Json::Array(_) => "[]interface {}",
                _ => "map[string]interface {}",
            };
            return Some(format!("expected numeric (int or float), got {found}"));
        }
        (Form::Scalar(Scalar::Boolean), _) => "boolean",
        (Form::Scalar(_), _) => "any scalar",
        (Form::List(_), _) => "list",
        (Form::Map { .. }, _) => "map",
    };
    Some(format!("expected {expected}, got &{{{}}}", plain()))
}

/// The items of lists with keys must be distinct. Only if `is_strict` must every field be known and of the right type.
pub(super) fn check(schemas: &Schemas, shape: &Shape, value: &Json, is_strict: bool) -> Result<(), Misfit> {
    match (schemas.form(shape, value), value) {
        (Form::Map { map, .. }, Json::Object(fields)) => fields.iter().try_for_each(|(name, value)| {
            let result = match map.field(name) {
                Some(shape) => check(schemas, shape, value, is_strict),
                None if is_strict => Err(Misfit::here("field not declared in schema")),
                None => Ok(()),
            };
            result.map_err(|misfit| misfit.under(&format!(".{name}")))
        }),
        (Form::List(list), Json::Array(items)) => {
            let mut seen = HashSet::new();
            items.iter().enumerate().try_for_each(|(i, item)| {
                let step = list.keys.as_ref().map(|_| identity(list, item)).transpose();
                let step = step.map_err(|problem| Misfit::here(format!("element {i}: {problem}")))?;
                if let Some(step) = step.as_ref().filter(|step| !seen.insert((*step).clone())) {
                    return Err(Misfit::here(format!("duplicate entries for key {step}")));
                }
                check(schemas, &list.items, item, is_strict)
                    .map_err(|it| it.under(&step.unwrap_or_else(|| format!("[{i}]"))))
            })
        }
        (form, _) => wrong_type(form, value).filter(|_| is_strict).map_or(Ok(()), |problem| Err(Misfit::here(problem))),
    }
}

/// The paths of the atomic lists and maps in `value`. Like kube-apiserver, it looks only into declared fields.
pub(super) fn atomic_parts(schemas: &Schemas, shape: &Shape, value: &Json, path: &str, found: &mut Vec<String>) {
    match (schemas.form(shape, value), value) {
        (Form::Map { map, atomic }, Json::Object(fields)) => {
            found.extend(atomic.then(|| path.to_owned()));
            for (name, value) in fields {
                if let Some(shape) = map.fields.get(name) {
                    atomic_parts(schemas, shape, value, &format!("{path}.{name}"), found);
                }
            }
        }
        (Form::List(list), Json::Array(items)) => {
            found.extend(list.keys.is_none().then(|| path.to_owned()));
            for (i, item) in items.iter().enumerate() {
                atomic_parts(schemas, &list.items, item, &format!("{path}[{i}]"), found);
            }
        }
        _ => {}
    }
}

/// The paths of the fields that the schema does not have, with `[]` for any item of a list, and as they are.
pub(super) fn unknown_fields(schemas: &Schemas, shape: &Shape, value: &Json) -> Vec<(String, String)> {
    let under = |general: &str, exact: &str, found: Vec<(String, String)>| {
        found.into_iter().map(|(a, b)| (format!("{general}{a}"), format!("{exact}{b}"))).collect::<Vec<_>>()
    };
    let mut found = Vec::new();
    match (schemas.form(shape, value), value) {
        (Form::Map { map, .. }, Json::Object(fields)) => {
            for (name, value) in fields {
                let inner = map
                    .field(name)
                    .map_or_else(|| vec![Default::default()], |shape| unknown_fields(schemas, shape, value));
                if !inner.is_empty() {
                    found.extend(under(&format!(".{name}"), &format!(".{name}"), inner));
                }
            }
        }
        (Form::List(list), Json::Array(items)) => {
            for (i, item) in items.iter().enumerate() {
                found.extend(under("[]", &format!("[{i}]"), unknown_fields(schemas, &list.items, item)));
            }
        }
        _ => {}
    }
    found
}
