//! The webhooks that tollgate registers for itself, and the certificates behind them.

mod certificates;
pub mod chart;
mod chart_values;
mod entries;
mod exemptions;
mod lifecycle;
mod outages;
mod selectors;
mod token;
mod versions;

use tollgate_rig::Cluster;

use crate::{apply, laptop};

const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/tollgate";
const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/tollgate";

async fn entry_names(cluster: &Cluster, path: &str) -> Vec<String> {
    let configuration = cluster.get(path).await.json();
    configuration["webhooks"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|entry| entry["name"].as_str().unwrap().to_owned())
        .collect()
}
