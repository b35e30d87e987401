//! Checking a policy object as it is written.

use std::time::Instant;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tollgate_policy::load::Additions;
use tollgate_policy::{Document, Error, FieldError, Origin};

use super::Engine;
use crate::dialect::Dialects;

/// A checker tells whether the object in an AdmissionReview would load, and what its author should know if it would.
pub trait Checker: Send + Sync {
    /// Gives an engine that has only that object, or `None` if there is nothing to check. Compiling takes a while.
    fn load(&self, review: &[u8]) -> Result<Option<Engine>, FieldError>;

    /// Fails unless the user of the review may do all that the engine's tasks would do.
    fn authorize<'a>(&'a self, engine: &'a Engine, review: &'a [u8]) -> BoxFuture<'a, Result<(), FieldError>>;

    /// Gives warnings about such an engine. It may ask the cluster until `deadline`.
    fn advise(&self, engine: Engine, deadline: Instant) -> BoxFuture<'static, Vec<String>>;
}

impl Engine {
    /// Gives the object of an AdmissionReview. It gives `None` for an update that leaves the spec and tollgate's
    /// annotations alone, so that a broken object can still be labelled, or lose a finalizer.
    pub fn written_object(review: &[u8]) -> Result<Option<Value>, FieldError> {
        let mut review: Value =
            serde_json::from_slice(review).map_err(|_| FieldError::new("object", "cannot be read"))?;
        let [new, old] = ["/request/object", "/request/oldObject"]
            .map(|place| review.pointer_mut(place).map(Value::take).unwrap_or_default());
        let settings = |object: &Value| {
            let all = object["metadata"]["annotations"].as_object().into_iter().flatten();
            Vec::from_iter(
                all.filter(|(key, _)| key.starts_with("tollgate.dev/")).map(|(key, it)| (key.clone(), it.clone())),
            )
        };
        let is_same = old.is_object() && new["spec"] == old["spec"] && settings(&new) == settings(&old);
        Ok((new.is_object() && !is_same).then_some(new))
    }

    /// Gives an engine that has only an object of tollgate's own kinds, or fails if that would not load.
    pub fn of_own_object(dialects: Dialects, json: Value) -> Result<Self, FieldError> {
        let document = Document { json, origin: Origin::new("the request") };
        let loader = dialects.loader();
        loader.load(vec![document.clone()]).map_err(Error::into_field_error)?;
        let set = loader.merge(Vec::new(), &Additions { cluster: &[document], ..Additions::default() });
        let engine = Self::new(dialects, set.map_err(Error::into_field_error)?, None);
        match engine.problems().first() {
            Some(problem) => Err(FieldError::new(&problem.field, &problem.message)),
            None => Ok(engine),
        }
    }
}
