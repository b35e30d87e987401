//! Taking a Secret's contents out of what is recorded or reported.

use std::collections::HashSet;

use base64::Engine;
use serde_json::Value;

/// Annotations that name things. Any other may hold a copy of the Secret, as kubectl's last applied configuration does.
const HARMLESS: [&str; 4] = [
    "kubernetes.io/service-account.name",
    "kubernetes.io/service-account.uid",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
];

/// Empties the values of a Secret's data and annotations, and any label that repeats one of its data. Keys stay.
pub fn blank(secret: &mut Value) {
    let mut contents = HashSet::new();
    for field in ["data", "stringData"] {
        let Some(data) = secret.get_mut(field) else { continue };
        let Some(entries) = data.as_object_mut() else {
            *data = Value::Null;
            continue;
        };
        for value in entries.values_mut() {
            if let Value::String(text) = std::mem::replace(value, "".into()) {
                contents.extend(base64::engine::general_purpose::STANDARD.decode(&text));
                contents.insert(text.into_bytes());
            }
        }
    }
    let is_content = |text: &str| contents.contains(text.as_bytes());
    for field in ["annotations", "labels"] {
        let Some(Value::Object(entries)) = secret.pointer_mut(&format!("/metadata/{field}")) else { continue };
        entries.retain(|key, _| !is_content(key));
        for (key, value) in entries {
            if (field == "annotations" && !HARMLESS.contains(&key.as_str())) || value.as_str().is_none_or(is_content) {
                *value = "".into();
            }
        }
    }
}

/// An AdmissionReview of a Secret with both objects [`blank`]; `None` if it cannot be read.
pub fn blank_review(review: &[u8]) -> Option<String> {
    let mut review: Value = serde_json::from_slice(review).ok()?;
    for place in ["/request/object", "/request/oldObject"] {
        review.pointer_mut(place).into_iter().for_each(blank);
    }
    Some(review.to_string())
}
