//! A whole deployment behind a real kube-apiserver: gateways, a worker and a controller, on a Redis of the caller's.

use serde_json::{Value, json};

use crate::fixtures::{create, denial, pod, within};
use crate::{Cluster, Relay, Site, Tollgate, eventually};

pub struct Stack {
    pub gateways: Vec<Tollgate>,
    pub worker: Tollgate,
    pub controller: Tollgate,
    pub cluster: Cluster,
    pub site: Site,
    controller_flags: Vec<String>,
    _service: Option<Relay>,
}

impl Stack {
    /// The webhooks are registered for `rules`.
    pub async fn start(site: Site, redis: &str, horizon: &str, gateways: usize, rules: Value) -> Self {
        let cluster = Cluster::start().await;
        cluster.install_kinds(&site).await;
        Cluster::certify(&site);
        // The machine may be busy with other tests.
        let (kubeconfig, redis, patient) =
            (cluster.kubeconfig("admin"), format!("--redis={redis}"), "--redis-timeout=10s");
        let worker = site.start("worker", &[&kubeconfig, "--budget=25s"]).await;
        let mut started = Vec::new();
        for _ in 0..gateways {
            started.push(
                site.start("gateway", &[&format!("--workers={}", worker.address), &redis, patient, "--budget=25s"])
                    .await,
            );
        }
        let controller_flags = [&kubeconfig, &redis, patient, &format!("--quota-horizon={horizon}")];
        let controller = site.start("controller", &controller_flags).await;
        let addresses: Vec<_> = started.iter().map(|gateway| gateway.address).collect();
        let service = if gateways > 1 { Some(Relay::start(&addresses).await) } else { None };
        let port = service.as_ref().map_or(addresses[0], |service| service.address).port();
        cluster
            .register_all(
                "tollgate",
                &started,
                rules,
                json!({"timeoutSeconds": 30, "clientConfig": {"service": {"port": port}}}),
            )
            .await;
        let controller_flags = controller_flags.map(str::to_owned).into();
        Self { gateways: started, worker, controller, cluster, site, controller_flags, _service: service }
    }

    /// Another, with the flags of the first.
    pub async fn start_controller(&self) -> Tollgate {
        self.site.start("controller", &self.controller_flags.iter().map(String::as_str).collect::<Vec<_>>()).await
    }

    /// Creates a quota, and waits until it is counted and the worker has it.
    pub async fn add_quota(&self, quota: &Value) {
        self.add(quota).await;
        self.cluster.wait_for(quota, "/status/conditions/0/status", "True").await;
    }

    /// Creates a policy of any kind, and waits until the worker has it.
    pub async fn add(&self, policy: &Value) {
        self.cluster.create(policy).await;
        let label =
            format!("\"{}/{}\"", policy["kind"].as_str().unwrap(), policy["metadata"]["name"].as_str().unwrap());
        self.worker.wait_for_metric("tollgate_policy_broken", &[&label], 0.0).await;
    }

    /// The denial that a create would get now, if any. It asks a gateway directly, and takes nothing.
    pub async fn would_deny(&self, object: &Value) -> String {
        let mut review = create(object);
        review["request"]["dryRun"] = true.into();
        denial(&self.gateways[0].validate(&review).await).to_owned()
    }

    /// Waits until a pod in `namespace` would get a denial that has `text`, or with no text, none.
    pub async fn wait_for_denial(&self, namespace: &str, text: &str) {
        eventually(&format!("a pod in {namespace} gets the denial {text:?}"), async || {
            let denial = self.would_deny(&within(namespace, pod("probe"))).await;
            denial.contains(text) && denial.is_empty() == text.is_empty()
        })
        .await;
    }
}
