//! The backend of ImagePolicyWebhook, which a kubeconfig describes.

use std::path::Path;

use http_body_util::{BodyExt, Limited};
use hyper::{Method, Uri};
use serde_json::Value as Json;

use crate::api::{CALL_TIMEOUT, JSON, within};
use crate::{Api, Error};

const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct ImageBackend {
    api: Api,
    path: String,
}

impl ImageBackend {
    pub async fn from_kubeconfig(file: &Path) -> Result<Self, String> {
        let mut path = String::from("/");
        // kube would take the URL's path for a prefix, and put a slash after it.
        let api = Api::from_kubeconfig_with(file, |config| {
            let mut parts = config.cluster_url.clone().into_parts();
            if let Some(own) = parts.path_and_query.replace(hyper::http::uri::PathAndQuery::from_static("/")) {
                path = own.to_string();
            }
            config.cluster_url = Uri::from_parts(parts).unwrap_or_default();
        });
        Ok(Self { api: api.await?, path })
    }

    /// Sends an ImageReview, and gives the status of the answer.
    pub async fn review(&self, review: &str) -> Result<Json, Error> {
        let call = async {
            let body = self.api.open(Method::POST, &self.path, JSON, review.into()).await?;
            Limited::new(body, MAX_ANSWER_BYTES).collect().await.or(Err(Error::Malformed))
        };
        let answer: Json =
            serde_json::from_slice(&within(CALL_TIMEOUT, call).await?.to_bytes()).or(Err(Error::Malformed))?;
        Ok(answer["status"].clone())
    }
}
