//! A Prometheus that scrapes every second.

use std::net::SocketAddr;
use std::process::Command;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Client, Cluster, Process, Tollgate, eventually, free_port};

pub struct Prometheus {
    address: SocketAddr,
    _process: Process,
    _dir: TempDir,
}

#[derive(Debug)]
pub struct Sample {
    pub labels: Value,
    pub value: f64,
}

impl Prometheus {
    /// Tollgate's series get the label `namespace`, as they do in a cluster. It returns once every target is up.
    pub async fn start(rules: &str, cluster: &Cluster, processes: &[&Tollgate]) -> Self {
        let (dir, address) = (TempDir::new().unwrap(), SocketAddr::from(([127, 0, 0, 1], free_port())));
        let targets: Vec<_> = processes.iter().map(|process| process.ops).collect();
        let config = json!({"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": [rules], "scrape_configs": [
            {"job_name": "tollgate", "static_configs": [{"targets": targets, "labels": {"namespace": "tollgate"}}]},
            {"job_name": "apiserver", "scrape_interval": "3s", "scheme": "https", "authorization": {"credentials": "admin"},
                "tls_config": {"ca_file": cluster.path("ca.crt")},
                "static_configs": [{"targets": [cluster.address], "labels": {"namespace": "default"}}]},
        ]});
        std::fs::write(dir.path().join("config.yaml"), config.to_string()).unwrap();
        let flags =
            ["--config.file=config.yaml", "--storage.tsdb.path=data", &format!("--web.listen-address={address}")];
        let mut process = Process::start(Command::new("prometheus").current_dir(&dir).args(flags));
        eventually("Prometheus is ready", async || {
            process.assert_running();
            let Ok(mut client) = Client::plain(address).await else { return false };
            client.send("GET", "/-/ready", &[], "").await.is_ok_and(|reply| reply.status == 200)
        })
        .await;
        let prometheus = Self { address, _process: process, _dir: dir };
        eventually("every target is up", async || prometheus.query("up == 1").await.len() > processes.len()).await;
        prometheus
    }

    /// The values of an expression now.
    pub async fn query(&self, expression: &str) -> Vec<Sample> {
        let path = format!("/api/v1/query?query={}", utf8_percent_encode(expression, NON_ALPHANUMERIC));
        let reply = Client::plain(self.address).await.unwrap().send("GET", &path, &[], "").await.unwrap();
        assert_eq!(reply.status, 200, "{expression}: {}", reply.text());
        let sample = |it: &Value| Sample {
            labels: it["metric"].clone(),
            value: it["value"][1].as_str().unwrap().parse().unwrap(),
        };
        reply.json()["data"]["result"].as_array().unwrap().iter().map(sample).collect()
    }
}
