//! Finding Secrets in what is recorded or reported, and taking their contents out.
//!
//! A Secret keeps only the fields that are known to be safe, because its contents may stand under any misspelt or
//! misplaced key.

use std::collections::HashSet;

use base64::Engine;
use serde_json::Value;

/// Annotations that name things. Any other may hold a copy of the Secret, as kubectl's last applied configuration does.
const HARMLESS_ANNOTATIONS: [&str; 4] = [
    "kubernetes.io/service-account.name",
    "kubernetes.io/service-account.uid",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
];
/// The safe fields that hold a single value: of the Secret, of its metadata, and of an owner reference.
const TYPE_FIELDS: [&str; 4] = ["apiVersion", "kind", "type", "immutable"];
const METADATA_FIELDS: [&str; 9] = [
    "name",
    "generateName",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];
const OWNER_FIELDS: [&str; 6] = ["apiVersion", "kind", "name", "uid", "controller", "blockOwnerDeletion"];

/// Whether a kind or a resource is that of Secrets, in any case and with one typing mistake at most.
pub fn is_kind(kind: &str) -> bool {
    (5..=10).contains(&kind.len()) && {
        let kind = kind.to_ascii_lowercase();
        kind == "secretlist" || strsim::osa_distance(&kind, "secret") <= 1
    }
}

/// Whether a text could be the key of a Secret's data, a label or an annotation. Any other key may be a value that has
/// run into its key, as in `{password:hunter2}`, and must not be shown.
pub fn is_plain_key(key: &str) -> bool {
    key.len() <= 317 && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte))
}

/// The name of a top-level field, or `*` if it is not one of Kubernetes' own and so may be made from a Secret.
pub fn known_field(name: &str) -> &str {
    let others = ["metadata", "data", "stringData", "binaryData", "spec", "status"];
    if TYPE_FIELDS.contains(&name) || others.contains(&name) { name } else { "*" }
}

fn is_single(value: &Value) -> bool {
    !value.is_object() && !value.is_array()
}

/// Whether the value is a Secret, by its kind or by its `stringData`. A reference to a Secret is not one.
fn is_one(value: &Value) -> bool {
    let Some(fields) = value.as_object() else { return false };
    let has_string_data = fields.iter().any(|(name, data)| {
        name.eq_ignore_ascii_case("stringData") && data.as_object().is_some_and(|it| it.values().all(is_single))
    });
    // A reference has only names and selectors. Any other map or list may be the contents under a misspelt key.
    let is_body = |(name, value): (&String, &Value)| {
        matches!(name.as_str(), "metadata" | "data" | "items")
            || (!is_single(value) && fields.contains_key("apiVersion") && !name.to_lowercase().ends_with("selector"))
    };
    let has_body = || fields.iter().any(is_body);
    has_string_data || (value["kind"].as_str().is_some_and(is_kind) && has_body())
}

/// Whether JSON text may have a Secret in it, as kube-apiserver spells one. It is far quicker than parsing.
pub fn may_be_in(json: &str) -> bool {
    json.contains("\"Secret") || json.contains("\"stringData")
}

/// Whether the value is a Secret or has one at any depth, even as JSON in an annotation.
pub fn is_in(value: &Value) -> bool {
    match value {
        Value::Object(fields) => is_one(value) || fields.values().any(is_in),
        Value::Array(items) => items.iter().any(is_in),
        Value::String(text) => {
            text.starts_with('{') && may_be_in(text) && serde_json::from_str(text).is_ok_and(|json| is_in(&json))
        }
        _ => false,
    }
}

/// Applies [`blank`] to each Secret that [`is_in`] finds, and empties a text that has one.
pub fn blank_within(value: &mut Value) {
    match value {
        _ if is_one(value) => blank(value),
        Value::Object(fields) => fields.values_mut().for_each(blank_within),
        Value::Array(items) => items.iter_mut().for_each(blank_within),
        Value::String(_) if is_in(value) => *value = "".into(),
        _ => {}
    }
}

/// Leaves a Secret its type, its identity, its labels, and the keys of its data and annotations.
pub fn blank(secret: &mut Value) {
    let whole = secret.take();
    let Some(fields) = whole.as_object() else { return };
    let mut contents = HashSet::new();
    let unsafe_fields = fields.iter().filter(|(name, _)| *name != "metadata" && !TYPE_FIELDS.contains(&name.as_str()));
    unsafe_fields.for_each(|(_, value)| collect_texts(value, &mut contents));
    let is_content = |text: &str| contents.contains(text.as_bytes());
    // Every entry keeps its key, and those that are `shown` keep their value too.
    let entries = |map: &Value, shown: &dyn Fn(&str) -> bool| {
        let named = map.as_object()?.iter().filter(|(key, _)| is_plain_key(key));
        let blanked = named.map(|(key, value)| {
            (key.as_str(), value.as_str().filter(|text| shown(key) && !is_content(text)).unwrap_or_default())
        });
        Some(blanked.collect::<Value>())
    };

    *secret = pick(&whole, &TYPE_FIELDS);
    for field in ["data", "stringData"] {
        entries(&whole[field], &|_| false).into_iter().for_each(|data| secret[field] = data);
    }
    let written = &whole["metadata"];
    let mut metadata = pick(written, &METADATA_FIELDS);
    let labels = entries(&written["labels"], &|_| true);
    let annotations = entries(&written["annotations"], &|key| HARMLESS_ANNOTATIONS.contains(&key));
    for (field, map) in [("labels", labels), ("annotations", annotations)] {
        let Some(Value::Object(mut map)) = map else { continue };
        map.retain(|key, _| !is_content(key));
        metadata[field] = map.into();
    }
    if let Some(finalizers) = written["finalizers"].as_array() {
        metadata["finalizers"] = finalizers.iter().filter_map(Value::as_str).filter(|it| is_plain_key(it)).collect();
    }
    if let Some(owners) = written["ownerReferences"].as_array() {
        metadata["ownerReferences"] = owners.iter().map(|owner| pick(owner, &OWNER_FIELDS)).collect();
    }
    secret["metadata"] = metadata;
}

/// A map of those of the named fields that hold a single value.
fn pick(from: &Value, names: &[&str]) -> Value {
    names.iter().filter_map(|name| Some((*name, from.get(name).filter(|it| is_single(it))?.clone()))).collect()
}

/// Adds every text under `value`, both as it is written and decoded from base64.
fn collect_texts(value: &Value, texts: &mut HashSet<Vec<u8>>) {
    match value {
        Value::Object(fields) => fields.values().for_each(|it| collect_texts(it, texts)),
        Value::Array(items) => items.iter().for_each(|it| collect_texts(it, texts)),
        Value::String(text) => {
            texts.extend(base64::engine::general_purpose::STANDARD.decode(text));
            texts.insert(text.clone().into_bytes());
        }
        _ => {}
    }
}

/// Blanks the Secrets in both objects of an AdmissionReview, and tells whether there were any. With `is_secret`, the
/// objects are taken for Secrets whatever they look like.
pub fn blank_review(review: &mut Value, is_secret: bool) -> bool {
    let mut has_any = is_secret;
    for place in ["/request/object", "/request/oldObject"] {
        match review.pointer_mut(place) {
            Some(object) if is_secret => blank(object),
            Some(object) if is_in(object) => {
                blank_within(object);
                has_any = true;
            }
            _ => {}
        }
    }
    has_any
}
