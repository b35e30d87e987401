//! Reading and comparing the Kubernetes objects that several plugins look at.

pub mod certificates;
pub mod pods;
pub mod tolerations;

use std::cmp::Reverse;

use serde_json::Value as Json;
use tollgate_engine::Failure;
use tollgate_value::{Value, json};

/// This trait adds short ways to read the fields of a Kubernetes object.
pub trait Fields<'a> {
    /// Empty unless the field is a string.
    fn text(&self, field: &str) -> &'a str;
    fn is_true(&self, field: &str) -> bool;
    fn has(&self, field: &str) -> bool;
    /// Follows a path such as `spec.template`.
    fn at(&self, path: &str) -> Value<'a>;
    fn name(&self) -> &'a str;
    fn annotation(&self, key: &str) -> Option<&'a str>;
    /// The strings of a list.
    fn texts(&self) -> impl Iterator<Item = &'a str> + use<'a, Self>;
    fn to_json(&self) -> Result<Json, Failure>;
}

impl<'a> Fields<'a> for Value<'a> {
    fn text(&self, field: &str) -> &'a str {
        self.get(field).as_str().unwrap_or_default()
    }

    fn is_true(&self, field: &str) -> bool {
        matches!(self.get(field), Value::Bool(true))
    }

    fn has(&self, field: &str) -> bool {
        !self.get(field).is_null()
    }

    fn at(&self, path: &str) -> Value<'a> {
        path.split('.').fold(*self, |value, field| value.get(field))
    }

    fn name(&self) -> &'a str {
        self.get("metadata").text("name")
    }

    fn annotation(&self, key: &str) -> Option<&'a str> {
        let Value::Map(annotations) = self.get("metadata").get("annotations") else { return None };
        annotations.field(key).map(|value| value.as_str().unwrap_or_default())
    }

    fn texts(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.items().iter().filter_map(Value::as_str)
    }

    fn to_json(&self) -> Result<Json, Failure> {
        json::write(*self, &mut (48 << 20)).map_err(Failure::error)
    }
}

/// As for Kubernetes, an empty list or map is the same as none.
pub fn same(a: Value<'_>, b: Value<'_>) -> bool {
    same_but_for(a, b, &[])
}

/// `ignored` are paths such as `metadata.finalizers`.
pub fn same_but_for(a: Value<'_>, b: Value<'_>, ignored: &[&str]) -> bool {
    let same_field = |(name, _): (&str, _)| {
        let inner: Vec<_> = ignored.iter().filter_map(|path| path.strip_prefix(name)?.strip_prefix('.')).collect();
        ignored.contains(&name) || same_but_for(a.get(name), b.get(name), &inner)
    };
    match (a, b) {
        (Value::Null, Value::Null) => true,
        (Value::Map(_) | Value::Null, Value::Map(_) | Value::Null) => {
            a.fields().all(same_field) && b.fields().filter(|(name, _)| !a.has(name)).all(same_field)
        }
        (Value::List(_) | Value::Null, Value::List(_) | Value::Null) => {
            a.items().len() == b.items().len() && a.items().iter().zip(b.items()).all(|(a, b)| same(*a, *b))
        }
        (Value::String(a), Value::String(b)) => a == b,
        (Value::Int(a), Value::Int(b)) => a == b,
        (Value::Bool(a), Value::Bool(b)) => a == b,
        (Value::Double(a), Value::Double(b)) => a == b,
        _ => false,
    }
}

/// Several errors, as Kubernetes joins them.
pub fn aggregate(mut errors: Vec<String>) -> Option<String> {
    let mut seen = std::collections::HashSet::new();
    errors.retain(|error| seen.insert(error.clone()));
    if errors.len() > 1 { Some(format!("[{}]", errors.join(", "))) } else { errors.pop() }
}

/// The name of the class that one of these annotations makes the default. Of several, the newest wins, and then the first by name.
pub fn default_class<'a>(classes: Vec<Value<'a>>, annotations: &[&str]) -> Option<&'a str> {
    let defaults =
        classes.into_iter().filter(|class| annotations.iter().any(|key| class.annotation(key) == Some("true")));
    let created = |class: &Value<'_>| class.get("metadata").text("creationTimestamp").parse::<jiff::Timestamp>().ok();
    defaults.min_by_key(|class| (Reverse(created(class)), class.name())).map(|class| class.name())
}
