//! Real processes on loopback for tests and benchmarks: tollgate, etcd and kube-apiserver, and clients for them.
//!
//! Everything here panics on failure, and stops what it started when dropped.
#![allow(clippy::unwrap_used)]

mod client;
mod cluster;
pub mod fixtures;
mod pki;
mod process;
mod tollgate;

use std::time::{Duration, Instant};

pub use client::{Client, Protocol, Reply, connect_tls};
pub use cluster::Cluster;
pub use pki::Authority;
pub use process::{Process, free_port};
pub use rustix::process::Signal;
pub use tollgate::{Site, Tollgate};

/// Waits until `check` holds, for a minute at most.
pub async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !check().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
