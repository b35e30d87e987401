//! The `tollgate` binary as users meet it. Tests that need more than Rust are ignored; `scripts/test` runs them.
#![allow(clippy::unwrap_used)]

mod adoption;
mod apiserver;
mod attached;
mod command_line;
mod counting;
mod differential;
mod foreign;
mod grpc;
mod http;
mod loading;
mod lookups;
mod observing;
mod outside;
mod patches;
mod people;
mod plugins;
mod pools;
mod registration;
mod requests;
mod resilience;
mod resources;
mod status;
mod streams;
mod structure;
mod tools;

use tollgate_rig::{Cluster, Site, Tollgate, free_port};

fn site(documents: &[serde_json::Value]) -> Site {
    let site = Site::new(env!("CARGO_BIN_EXE_tollgate"));
    site.write_documents("policies.yaml", documents);
    site
}

/// A cluster, and `serve` registered in it.
async fn laptop(site: &Site, flags: &[&str]) -> (Cluster, Tollgate) {
    let cluster = Cluster::start().await;
    let server = join(&cluster, site, flags).await;
    (cluster, server)
}

async fn join(cluster: &Cluster, site: &Site, flags: &[&str]) -> Tollgate {
    let address = format!("127.0.0.1:{}", free_port());
    cluster.install_kinds(site).await;
    let own = [cluster.kubeconfig("admin"), format!("--listen={address}"), format!("--webhook-url=https://{address}")];
    let mut server = site.start("serve", &[&own.each_ref().map(String::as_str), flags].concat()).await;
    server.token = cluster.webhook_token().await;
    server
}

/// Creates one of tollgate's objects, and gives its `Ready` condition.
async fn apply(cluster: &Cluster, object: &serde_json::Value) -> serde_json::Value {
    cluster.create(object).await;
    cluster.wait_for(object, "/status/observedGeneration", 1).await["status"]["conditions"][0].take()
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}
