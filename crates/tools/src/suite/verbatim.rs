//! Judging an object exactly as it is written: without API defaults, and without the pod that it would create.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value as Json, json};
use tollgate_engine::{Engine, Inspected, Inspection};
use tollgate_policy::{Document, Error, Phase, files};

use crate::report::Note;
use tollgate_manifest::Write;

/// The documents of the files that a field of a suite names.
pub(super) fn read(suite: &Document, field: &str, paths: &[impl AsRef<Path>]) -> Result<Vec<Document>, Error> {
    let paths: Vec<_> = paths.iter().map(|path| super::folder(suite).join(path)).collect();
    // Both tools read these files as kubectl does. Kyverno's variables have no type, so no file is passed over.
    let reader = files::Reader { purpose: files::Purpose::Manifests, tolerance: files::Tolerance::None };
    reader.read_all(&paths, files::Search::Policies).map_err(|error| suite.error(field, error))
}

/// An AdmissionReview stays as it is.
pub(super) fn request(document: &Document, operation: &str, user: &Json) -> Result<Write, Error> {
    document.check_type()?;
    if document.kind() == "AdmissionReview" {
        let mut review = document.clone();
        review.json["request"]
            .as_object_mut()
            .into_iter()
            .for_each(|it| _ = it.entry("operation").or_insert(operation.into()));
        return Write::from_review(review);
    }
    Write::from_review(Document {
        json: json!({"request": fields(document, operation, user)}),
        origin: document.origin.clone(),
    })
}

/// Gives the fields of a request about an object that do not follow from the object.
pub(super) fn fields(document: &Document, operation: &str, user: &Json) -> Json {
    let [object, old_object] =
        ["DELETE", "CREATE"].map(|without| Some(&document.json).filter(|_| operation != without));
    json!({"operation": operation, "object": object, "oldObject": old_object, "userInfo": user})
}

/// What the policies with these ids make of it, with their reasons and their remarks.
pub(super) async fn judge(
    engine: &Engine,
    write: &Write,
    phase: Phase,
    policies: &[u64],
    budget: Duration,
) -> Result<(Inspected, Vec<Note>), Error> {
    let review = write.review();
    let inspection = Inspection { phase, review: &review, policies, namespace: None, budget, explains: true };
    let result = async {
        let inspected = engine.inspect(inspection).await?;
        let remarks = engine
            .remarks_after_mutation(inspection, &inspected.outcome, write.is_secret(), write.has_copied_secret)
            .await?;
        Ok((inspected, remarks.into_iter().map(|remark| Note::of(remark, engine)).collect()))
    };
    result.await.map_err(|error: tollgate_engine::InvalidReview| Error::new(&write.origin, error))
}
