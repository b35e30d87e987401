//! Following the cluster's version of Kubernetes, which decides what Pod Security's `latest` means.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tollgate_cluster::Api;
use tollgate_engine::Live;

/// A control plane is upgraded while tollgate runs.
const INTERVAL: Duration = Duration::from_secs(30);

/// Keeps the version in `live` current. The result turns true once it has been asked for, with or without an answer.
pub(crate) fn follow(api: Api, live: Arc<Live>) -> watch::Receiver<bool> {
    let (asked, receiver) = watch::channel(false);
    tokio::spawn(async move {
        loop {
            match api.minor_version().await {
                Ok(minor) => *live.minor_version.write() = Some(minor),
                Err(error) => tracing::debug!(%error, "cannot read the cluster's version"),
            }
            asked.send_replace(true);
            let is_known = live.minor_version.read().is_some();
            tokio::time::sleep(if is_known { INTERVAL } else { INTERVAL / 10 }).await;
        }
    });
    receiver
}
