//! What is taken out of a review before it is recorded: Secrets, credentials, and what users type after `kubectl exec`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tollgate_policy::matching::{Attributes, Operation};
use tollgate_value::secrets;

/// The options of `exec`, `attach`, `portforward` and `proxy` that are safe. A command or a URL may hold a password.
const SAFE_OPTIONS: [&str; 8] = ["apiVersion", "kind", "container", "stdin", "stdout", "stderr", "tty", "ports"];

/// This is a review from which everything private was removed, so that it can be recorded.
pub struct Redacted<'a> {
    pub review: Cow<'a, [u8]>,
    /// Whether a Secret in it has lost its contents.
    pub has_secret: bool,
    /// The names of the other fields of its object that have lost their values.
    pub withheld: Vec<String>,
}

impl<'a> Redacted<'a> {
    /// Gives `None` if the review cannot be read, and so must not be recorded.
    pub fn new(review: &'a [u8], request: &Attributes<'_>) -> Option<Self> {
        let review = without_user_extras(review)?;
        let connects = request.operation == Operation::Connect;
        let credential = credential(request);
        if !(connects
            || credential.is_some()
            || request.is_secret()
            || secrets::may_be_in(str::from_utf8(&review).ok()?))
        {
            return Some(Self { review, has_secret: false, withheld: Vec::new() });
        }
        let mut json: Value = serde_json::from_slice(&review).ok()?;
        let has_secret = secrets::blank_review(&mut json, request.is_secret());
        let mut withheld = Vec::new();
        for place in ["/request/object", "/request/oldObject", "/request/options"] {
            let Some(Value::Object(fields)) = json.pointer_mut(place) else { continue };
            let private: Vec<_> = match credential {
                Some([parent, name]) => {
                    Vec::from_iter(fields.get_mut(parent).and_then(|it| it.get_mut(name)).map(|value| (name, value)))
                }
                None if connects => {
                    let all = fields.iter_mut().map(|(name, value)| (name.as_str(), value));
                    all.filter(|(name, _)| !SAFE_OPTIONS.contains(name)).collect()
                }
                None => Vec::new(),
            };
            for (name, value) in private {
                if clear(value) {
                    withheld.push(name.to_owned());
                }
            }
        }
        withheld.dedup();
        Some(Self { review: serde_json::to_vec(&json).ok()?.into(), has_secret, withheld })
    }
}

/// The field in which the objects of a request may have a credential.
fn credential(request: &Attributes<'_>) -> Option<[&'static str; 2]> {
    match (request.resource.group, request.resource.resource, request.subresource) {
        ("", "serviceaccounts", "token") => Some(["status", "token"]),
        // kube-apiserver copies the requester's `userInfo.extra` there.
        ("certificates.k8s.io", "certificatesigningrequests", _) => Some(["spec", "extra"]),
        _ => None,
    }
}

/// Empties a value but keeps its type, so that a policy can still be evaluated. It tells whether anything was lost.
fn clear(value: &mut Value) -> bool {
    let empty = match value {
        Value::String(_) => "".into(),
        Value::Array(_) => Value::Array(Vec::new()),
        Value::Object(_) => Value::Object(Default::default()),
        _ => Value::Null,
    };
    std::mem::replace(value, empty) != *value
}

/// An AdmissionReview without the values of `userInfo.extra`, where an authenticator may put a token. Those that name a
/// service account's pod and node stay. `None` if it cannot be read.
fn without_user_extras(review: &[u8]) -> Option<Cow<'_, [u8]>> {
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
