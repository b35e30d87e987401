//! ImagePolicyWebhook: a backend judges each pod's images.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tollgate_engine::{Failure, Finding, Want};
use tollgate_policy::FieldError;
use tollgate_value::Document;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::config::Config;
use crate::objects::Fields;

const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(1024).expect("it is not zero");
/// A review or an answer that is larger is not cached.
const MAX_CACHED_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ImagePolicyConfiguration {
    image_policy: Settings,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    kube_config_file: PathBuf,
    #[serde(default, rename = "allowTTL")]
    allow_ttl: i64,
    #[serde(default, rename = "denyTTL")]
    deny_ttl: i64,
    #[serde(default)]
    retry_backoff: i64,
    #[serde(default)]
    default_allow: bool,
}

struct ImagePolicyWebhook {
    kubeconfig: PathBuf,
    allow_ttl: Duration,
    deny_ttl: Duration,
    backoff: Duration,
    default_allow: bool,
    /// The status for each review, and when it ends.
    cache: Mutex<LruCache<String, (Arc<Document>, Instant)>>,
}

pub(super) fn new(config: &Config<'_>) -> Result<Box<dyn Plugin>, FieldError> {
    let settings = config.decode::<ImagePolicyConfiguration>("", &[])?.image_policy;
    let length = |field: &str, given, default, most: i64, unit: fn(u64) -> Duration| match given {
        -1 => Ok(Duration::ZERO),
        0 => Ok(unit(default)),
        _ if (1..=most).contains(&given) => Ok(unit(given as u64)),
        _ => Err(config.error(&format!("imagePolicy.{field}"), format!("must be from 1 to {most}, or -1 for none"))),
    };
    Ok(Box::new(ImagePolicyWebhook {
        kubeconfig: settings.kube_config_file,
        allow_ttl: length("allowTTL", settings.allow_ttl, 300, 1800, Duration::from_secs)?,
        deny_ttl: length("denyTTL", settings.deny_ttl, 30, 1800, Duration::from_secs)?,
        backoff: length("retryBackoff", settings.retry_backoff, 500, 300_000, Duration::from_millis)?,
        default_allow: settings.default_allow,
        cache: Mutex::new(LruCache::new(MAX_CACHED)),
    }))
}

fn review(call: &Call<'_>) -> String {
    let lists: &[_] =
        if call.request.subresource.is_empty() { &["containers", "initContainers"] } else { &["ephemeralContainers"] };
    let images: Json = lists
        .iter()
        .flat_map(|list| call.spec().get(list).items())
        .map(|it| json!({"image": it.text("image")}))
        .collect();
    let mut spec = json!({"containers": images, "namespace": call.request.namespace});
    for (key, value) in
        call.object.at("metadata.annotations").fields().filter(|(key, _)| key.contains(".image-policy.k8s.io/"))
    {
        spec["annotations"][key] = value.as_str().into();
    }
    json!({"apiVersion": "imagepolicy.k8s.io/v1alpha1", "kind": "ImageReview", "spec": spec}).to_string()
}

impl ImagePolicyWebhook {
    fn status(&self, call: &Call<'_>) -> Result<Arc<Document>, Failure> {
        let review = review(call);
        if let Some((status, _)) = self.cache.lock().get(&review).filter(|(_, end)| Instant::now() < *end) {
            return Ok(status.clone());
        }
        let want = Want::Images {
            kubeconfig: self.kubeconfig.clone(),
            backoff: self.backoff,
            lifetimes: [self.allow_ttl, self.deny_ttl],
            review: review.clone(),
        };
        let status = call
            .read(want, "cannot have the images reviewed")?
            .objects
            .documents()
            .first()
            .cloned()
            .ok_or_else(|| Failure::error("the backend gave no status"))?;
        if review.len() <= MAX_CACHED_BYTES
            && tollgate_value::json::write(status.value(), &mut { MAX_CACHED_BYTES }).is_ok()
        {
            let lifetime = if status.value().is_true("allowed") { self.allow_ttl } else { self.deny_ttl };
            self.cache.lock().put(review, (status.clone(), Instant::now() + lifetime));
        }
        Ok(status)
    }
}

impl Plugin for ImagePolicyWebhook {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        let status = match self.status(call) {
            Ok(status) => status,
            Err(_) if self.default_allow => {
                call.findings.push(Finding::FailedOpen(Failure::error("")));
                return Ok(());
            }
            Err(cause) => return call.forbid(cause),
        };
        let status = status.value();
        status
            .get("auditAnnotations")
            .fields()
            .take(50)
            .for_each(|(key, value)| call.annotate(key, value.as_str().unwrap_or_default()));
        match status.text("reason") {
            _ if status.is_true("allowed") => Ok(()),
            "" => call.forbid("one or more images rejected by webhook backend"),
            reason => call.forbid(format_args!("image policy webhook backend denied one or more images: {reason}")),
        }
    }

    fn image_backend(&self) -> Option<&Path> {
        Some(&self.kubeconfig)
    }
}
