//! Checking one of tollgate's own objects as it is written.

use serde_json::Value;
use tollgate_policy::{Document, Error, FieldError, Origin};

use super::Engine;
use crate::dialect::Dialects;

impl Engine {
    /// Fails if the object in an AdmissionReview would not load. An update that leaves the spec alone passes, so that a
    /// broken object can still be labelled, or lose a finalizer.
    pub fn check_definition(dialects: Dialects, review: &[u8]) -> Result<(), FieldError> {
        let mut review: Value =
            serde_json::from_slice(review).map_err(|_| FieldError::new("object", "cannot be read"))?;
        let [json, old] = ["/request/object", "/request/oldObject"]
            .map(|place| review.pointer_mut(place).map(Value::take).unwrap_or_default());
        if !json.is_object() || (old.is_object() && json["spec"] == old["spec"]) {
            return Ok(());
        }
        let document = Document { json, origin: Origin::new("the request") };
        let set = dialects.loader().load(vec![document]).map_err(Error::into_field_error)?;
        Self::new(dialects, set, None)
            .problems()
            .first()
            .map_or(Ok(()), |problem| Err(FieldError::new(&problem.field, &problem.message)))
    }
}
