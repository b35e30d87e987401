//! `json.filter` and `json.remove`.

use anyhow::{Result, bail};
use regorus::Value;
use regorus::value::Object;

use super::Call;

/// Each is a JSON pointer, with or without its first slash, or a list of keys.
fn paths(given: &Value) -> Result<Vec<Vec<Value>>> {
    let steps = |path: &Value| match path {
        Value::String(text) if text.is_empty() => Ok(Vec::new()),
        Value::String(text) => Ok(text
            .trim_start_matches('/')
            .split('/')
            .map(|it| it.replace("~1", "/").replace("~0", "~").into())
            .collect()),
        other => Ok(other.as_array()?.iter().cloned().collect()),
    };
    match given {
        Value::Array(items) => items.iter().map(steps).collect(),
        Value::Set(items) => items.iter().map(steps).collect(),
        _ => bail!("the paths must be an array or a set"),
    }
}

/// With `keeps`, only what the paths lead to; else all but that.
fn select(value: &Value, paths: &[&[Value]], keeps: bool) -> Value {
    let member = |key: &Value, value: &Value| {
        let rests: Vec<_> = paths.iter().filter_map(|path| path.strip_prefix(std::slice::from_ref(key))).collect();
        match (rests.is_empty(), rests.iter().any(|rest| rest.is_empty())) {
            (false, false) => Some(select(value, &rests, keeps)),
            (_, is_named) => (is_named == keeps).then(|| value.clone()),
        }
    };
    match value {
        Value::Object(fields) => {
            fields.iter().filter_map(|(key, it)| Some((key.clone(), member(key, it)?))).collect::<Object>().into_value()
        }
        Value::Array(items) => {
            items.iter().enumerate().filter_map(|(i, it)| member(&i.to_string().into(), it)).collect::<Vec<_>>().into()
        }
        Value::Set(items) => {
            items.iter().filter_map(|it| member(it, it)).collect::<std::collections::BTreeSet<_>>().into()
        }
        other => other.clone(),
    }
}

pub(super) fn apply(call: &Call<'_>, keeps: bool) -> Result<Value> {
    let (_, paths) = (call.values[0].as_object()?, paths(&call.values[1])?);
    Ok(select(&call.values[0], &paths.iter().map(Vec::as_slice).collect::<Vec<_>>(), keeps))
}
