//! SubjectAccessReviews.

use hyper::Method;
use serde_json::Value as Json;
use tollgate_cel::Decision;
use tollgate_cluster::{Api, CALL_TIMEOUT, Error, JSON, within};
use tollgate_value::text::truncate;

const PATH: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";

/// `spec` is the review's, as JSON.
pub(crate) async fn review_access(api: &Api, spec: &str) -> Result<Decision, Error> {
    let review = format!(r#"{{"apiVersion":"authorization.k8s.io/v1","kind":"SubjectAccessReview","spec":{spec}}}"#);
    let call = async {
        api.open(Method::POST, PATH, JSON, review.into()).await?.collect_bytes().await.map_err(Error::transport)
    };
    let reply: Json = serde_json::from_slice(&within(CALL_TIMEOUT, call).await?).or(Err(Error::Malformed))?;
    let text = |field: &str| truncate(reply["status"][field].as_str().unwrap_or_default(), 4096);
    // A policy on kube-apiserver is not told that a selector was ignored.
    let errors = text("evaluationError").split("; ").filter(|error| !error.starts_with("spec.resourceAttributes."));
    Ok(Decision {
        allowed: reply["status"]["allowed"].as_bool().ok_or(Error::Malformed)?,
        reason: text("reason").to_owned(),
        error: errors.collect::<Vec<_>>().join("; "),
    })
}
