//! Taking a Secret's contents, and a user's credentials, out of what is recorded or reported.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use base64::Engine;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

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

/// An AdmissionReview without the values of `userInfo.extra`, where an authenticator may put a token. Those that name a
/// service account's pod and node stay. `None` if it cannot be read.
pub fn blank_extras(review: &[u8]) -> Option<Cow<'_, [u8]>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Level<'a> {
        #[serde(borrow)]
        request: Option<Box<Level<'a>>>,
        #[serde(borrow)]
        user_info: Option<Box<Level<'a>>>,
        extra: Option<&'a RawValue>,
    }
    let user = serde_json::from_slice::<Level<'_>>(review).ok()?.request?.user_info;
    let Some(text) = user.and_then(|user| user.extra).map(RawValue::get) else { return Some(review.into()) };
    let mut extras: BTreeMap<String, Vec<String>> = serde_json::from_str(text).ok()?;
    for (key, values) in &mut extras {
        let name = key.strip_prefix("authentication.kubernetes.io/");
        if !matches!(name, Some("pod-name" | "pod-uid" | "node-name" | "node-uid")) {
            values.iter_mut().for_each(String::clear);
        }
    }
    let start = text.as_ptr().addr() - review.as_ptr().addr();
    Some([&review[..start], &serde_json::to_vec(&extras).ok()?, &review[start + text.len()..]].concat().into())
}

/// An AdmissionReview of a Secret with both objects [`blank`]; `None` if it cannot be read.
pub fn blank_review(review: &[u8]) -> Option<String> {
    let mut review: Value = serde_json::from_slice(review).ok()?;
    for place in ["/request/object", "/request/oldObject"] {
        review.pointer_mut(place).into_iter().for_each(blank);
    }
    Some(review.to_string())
}
