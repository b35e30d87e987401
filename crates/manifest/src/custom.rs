//! What kube-apiserver does to a custom resource before admission sees it: it drops the fields that the definition lacks,
//! and fills in the defaults.

use serde_json::Value as Json;

const OF_EVERY_OBJECT: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// A walk down an object and its schema.
pub(super) struct Pruner<'a> {
    /// It is given the path of each field that is dropped, and the schema of its parent.
    pub on_dropped: &'a mut dyn FnMut(&[String], &Json),
    pub path: Vec<String>,
}

impl Pruner<'_> {
    /// `schema` is the `openAPIV3Schema` of the object's version.
    pub fn object(&mut self, object: &mut Json, schema: &Json) {
        self.value(object, schema, false);
    }

    /// With `is_open`, the value is an item of a list that preserves unknown fields.
    fn value(&mut self, value: &mut Json, schema: &Json, is_open: bool) {
        let is_open = is_open || schema["x-kubernetes-preserve-unknown-fields"] == true;
        match value {
            Json::Array(items) => {
                for (i, item) in items.iter_mut().enumerate() {
                    replace_null(item, &schema["items"]);
                    self.under(format!("[{i}]"), item, &schema["items"], is_open);
                }
            }
            Json::Object(fields) => {
                let is_object = self.path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
                for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                    if let Some(default) = field.get("default") {
                        fields.entry(name).or_insert_with(|| default.clone());
                    }
                }
                fields.retain(|name, value| {
                    if is_object && OF_EVERY_OBJECT.contains(&&**name) {
                        return true;
                    }
                    match schema["properties"].get(name).or(schema.get("additionalProperties")) {
                        Some(field) => {
                            replace_null(value, field);
                            self.under(name.clone(), value, field, false);
                            !value.is_null() || field["nullable"] == true || !field.is_object()
                        }
                        None if is_open => true,
                        None => {
                            self.path.push(name.clone());
                            (self.on_dropped)(&self.path, schema);
                            self.path.pop();
                            false
                        }
                    }
                });
            }
            _ => {}
        }
    }

    fn under(&mut self, step: String, value: &mut Json, schema: &Json, is_open: bool) {
        self.path.push(step);
        self.value(value, schema, is_open);
        self.path.pop();
    }
}

/// A null that the schema does not allow gives way to the default.
fn replace_null(value: &mut Json, schema: &Json) {
    if let Some(default) = schema.get("default").filter(|_| value.is_null() && schema["nullable"] != true) {
        *value = default.clone();
    }
}
