//! This crate does the I/O that an evaluation turns out to need while a request waits.
//!
//! An evaluation never waits. It names a [`Want`], and its caller has that fetched. The [`Service`] answers the questions
//! for registries, services and kube-apiserver: from its `cache`, or through the `http` client, which keeps to the listed
//! destinations. A [`Reader`] fetches the rest: objects that no watch has delivered, authorization decisions, schemas, and
//! the verdicts of image backends. The number of calls at once is bounded, and so is every cache.

mod api;
mod authorization;
mod cache;
mod cluster;
mod http;
mod image_review;
mod parsing;
mod registry;
mod service;

use std::sync::Arc;

use tollgate_engine::{Fact, Failure, Found, Reader, Want};

pub use self::cluster::of_cluster;
pub use self::http::Pattern;
use self::image_review::Backends;
pub use self::image_review::ImageBackend;
pub use self::service::{Service, Settings, SettingsError};

/// The cluster gets at most this many reads at once.
const MAX_READS: usize = 64;

/// Gives a reader that asks image backends itself, and leaves all else to `cluster`.
pub fn with_backends(cluster: Option<Reader>) -> Reader {
    let backends = Arc::new(Backends::new());
    Arc::new(move |want| match (want, &cluster) {
        (Want::Images { kubeconfig, backoff, lifetimes, review }, _) => {
            let backends = backends.clone();
            Box::pin(async move {
                let status = backends.review((kubeconfig, review), backoff, lifetimes).await;
                let found = status.map(|status| Found::all([status]));
                Some(Fact::Objects(found.map_err(Failure::error)))
            })
        }
        (want, Some(read)) => read(want),
        (_, None) => Box::pin(std::future::ready(None)),
    })
}
