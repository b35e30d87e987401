//! The webhooks that tollgate registers for itself, and the certificates behind them.

mod certificates;
mod chart;
mod entries;
mod exemptions;
mod lifecycle;

use serde_json::Value;
use tollgate_rig::{Cluster, Site, Tollgate, free_port};

const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/tollgate";
const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/tollgate";

/// A cluster, and `serve` registered in it.
async fn laptop(site: &Site, flags: &[&str]) -> (Cluster, Tollgate) {
    let (cluster, address) = (Cluster::start().await, format!("127.0.0.1:{}", free_port()));
    cluster.install_kinds(site).await;
    let own = [cluster.kubeconfig("admin"), format!("--listen={address}"), format!("--webhook-url=https://{address}")];
    let server = site.start("serve", &[&own.each_ref().map(String::as_str), flags].concat()).await;
    (cluster, server)
}

/// Creates one of tollgate's objects, and gives its `Ready` condition.
async fn apply(cluster: &Cluster, object: &Value) -> Value {
    cluster.create(object).await;
    cluster.wait_for(object, "/status/observedGeneration", 1).await["status"]["conditions"][0].take()
}

async fn entry_names(cluster: &Cluster, path: &str) -> Vec<String> {
    let configuration = cluster.get(path).await.json();
    configuration["webhooks"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|entry| entry["name"].as_str().unwrap().to_owned())
        .collect()
}
