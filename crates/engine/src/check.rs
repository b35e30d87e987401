//! Checking one of tollgate's own objects as it is written.

use serde_json::Value;
use tollgate_policy::{Document, Origin, Set};

use crate::Engine;

/// Why the object in an AdmissionReview would not load, if it would not. An update that leaves the spec alone passes, so
/// that a broken object can still be labelled, or lose a finalizer.
pub fn check_definition(review: &[u8]) -> Result<(), String> {
    let mut review: Value = serde_json::from_slice(review).or(Err("the object cannot be read"))?;
    let [json, old] = ["/request/object", "/request/oldObject"]
        .map(|place| review.pointer_mut(place).map(Value::take).unwrap_or_default());
    if !json.is_object() || (old.is_object() && json["spec"] == old["spec"]) {
        return Ok(());
    }
    let document = Document { json, origin: Origin::new("the request") };
    let subject = format!("{} {:?}: ", document.kind(), document.name());
    let set =
        Set::from_documents(vec![document]).map_err(|error| error.message.trim_start_matches(&subject).to_owned())?;
    Engine::new(set, None)
        .problems()
        .first()
        .map_or(Ok(()), |problem| Err(format!("{}: {}", problem.field, problem.message)))
}
