//! What kube-apiserver does with the OpenAPI schema of a custom resource.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::Value as Json;

use crate::FieldError;

/// Fills in the schema's `default`s.
pub fn apply_defaults(value: &mut Json, schema: &Json) {
    match value {
        Json::Array(items) => items.iter_mut().for_each(|item| apply_defaults(item, &schema["items"])),
        Json::Object(fields) => {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                if fields.get(name).is_some_and(Json::is_null) && field["nullable"] != true {
                    fields.remove(name);
                }
                if let Some(default) = field.get("default") {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
            }
            for (name, value) in fields {
                let field = schema["properties"].get(name).or(schema.get("additionalProperties"));
                field.into_iter().for_each(|field| apply_defaults(value, field));
            }
        }
        _ => {}
    }
}

/// Fails at the first field whose type, value or name the schema does not allow. `field` is the name of `value`.
pub fn check(value: &Json, schema: &Json, field: &str, allows_unknown: bool) -> Result<(), FieldError> {
    let misfit = |problem: String| Err(FieldError::new(field, problem));
    let fits = match (schema["type"].as_str(), value) {
        (None, _) | (_, Json::Null) => true,
        (Some("integer"), _) => value.as_f64().is_some_and(|it| it.fract() == 0.0),
        (Some(name), _) => matches!(
            (name, value),
            ("object", Json::Object(_))
                | ("array", Json::Array(_))
                | ("string", Json::String(_))
                | ("number", Json::Number(_))
                | ("boolean", Json::Bool(_))
        ),
    };
    if !fits {
        return misfit(format!("must be of the type {}", schema["type"]));
    }
    if schema["enum"].as_array().is_some_and(|all| !all.contains(value)) {
        return misfit(format!("must be one of {}", schema["enum"]));
    }
    let size = value
        .as_f64()
        .or(value.as_array().map(|it| it.len() as f64))
        .or(value.as_str().map(|it| it.chars().count() as f64));
    for bound in ["minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength"] {
        let is_outside = |(size, limit)| if bound.starts_with("min") { size < limit } else { size > limit };
        if size.zip(schema[bound].as_f64()).is_some_and(is_outside) {
            return misfit(format!("is outside its {bound} of {}", schema[bound]));
        }
    }
    for (i, item) in value.as_array().into_iter().flatten().enumerate() {
        check(item, &schema["items"], &format!("{field}[{i}]"), allows_unknown)?;
    }
    let Json::Object(fields) = value else { return Ok(()) };
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str);
    if let Some(name) = required.find(|name| !fields.contains_key(*name)) {
        return misfit(format!("needs the field {name}"));
    }
    let is_open =
        allows_unknown || schema["x-kubernetes-preserve-unknown-fields"] == true || !schema["properties"].is_object();
    fields.iter().try_for_each(|(name, value)| {
        match schema["properties"].get(name).or(schema.get("additionalProperties")) {
            Some(inner) => check(value, inner, &format!("{field}.{name}"), allows_unknown),
            None if is_open => Ok(()),
            None => Err(FieldError::new(format!("{field}.{name}"), "the schema has no such field")),
        }
    })
}

/// Gives the schema of a field that may hold any JSON.
pub(crate) fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
