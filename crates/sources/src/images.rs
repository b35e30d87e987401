//! Asks the backends of ImagePolicyWebhook.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value as Json;
use tollgate_cluster::{Error, ImageBackend};

/// After this a kubeconfig is read again, in case its credentials have been renewed.
const LIFETIME: Duration = Duration::from_secs(60);
const MAX_BACKENDS: usize = 16;
const TRIES: u32 = 5;

#[derive(Default)]
pub(crate) struct Backends(Mutex<HashMap<PathBuf, (ImageBackend, Instant)>>);

impl Backends {
    async fn get(&self, kubeconfig: &Path) -> Result<ImageBackend, String> {
        if let Some((backend, _)) = self.0.lock().get(kubeconfig).filter(|(_, since)| since.elapsed() < LIFETIME) {
            return Ok(backend.clone());
        }
        let (backend, mut known) = (ImageBackend::from_kubeconfig(kubeconfig).await?, self.0.lock());
        if known.len() >= MAX_BACKENDS {
            known.clear();
        }
        known.insert(kubeconfig.to_owned(), (backend.clone(), Instant::now()));
        Ok(backend)
    }

    /// The status of the answer. A backend that is busy is tried again after `backoff`, for as long as the caller waits.
    pub async fn review(&self, kubeconfig: &Path, mut backoff: Duration, review: &str) -> Result<Json, String> {
        let (backend, mut tries) = (self.get(kubeconfig).await?, 1);
        loop {
            match backend.review(review).await {
                Ok(status) => return Ok(status),
                Err(Error::Status { code: 429 | 500.., .. }) if tries < TRIES => tokio::time::sleep(backoff).await,
                Err(Error::Status { code, .. }) => {
                    return Err(format!("the image policy backend answered with HTTP status {code}"));
                }
                Err(Error::Transport(cause)) => return Err(format!("cannot reach the image policy backend: {cause}")),
                Err(_) => return Err("the image policy backend's answer is no ImageReview".into()),
            }
            (tries, backoff) = (tries + 1, backoff * 3 / 2);
        }
    }
}
