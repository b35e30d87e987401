//! `metrics.k8s.io` for the autoscaler, from the kubelet's own figures.

use serde_json::{Value, json};
use tollgate_rig::{Authority, Client, Cluster};
use tollgate_serve::{Drain, listener, tls};

use crate::node::KUBELET_STATS;

const VERSION: &str = "metrics.k8s.io/v1beta1";

/// The autoscaler picks its own pods from the list.
async fn pod_metrics() -> Value {
    let summary = Client::plain(KUBELET_STATS)
        .await
        .unwrap()
        .send("GET", "/stats/summary?only_cpu_and_memory=true", &[], "")
        .await
        .unwrap()
        .json();
    let workers = summary["pods"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|pod| pod["podRef"]["name"].as_str().unwrap().contains("-worker-"));
    let items = workers.filter_map(|pod| {
        let (name, container) = (&pod["podRef"]["name"], &pod["containers"][0]);
        let usage = json!({"cpu": format!("{}n", container["cpu"]["usageNanoCores"].as_u64()?)});
        Some(json!({"metadata": {"name": name, "namespace": pod["podRef"]["namespace"]}, "timestamp": container["cpu"]["time"], "window": "1s",
            "containers": [{"name": container["name"], "usage": usage}]}))
    });
    json!({"apiVersion": VERSION, "kind": "PodMetricsList", "items": items.collect::<Value>()})
}

pub async fn serve(cluster: &Cluster) {
    let (dir, socket) = (cluster.path("metrics"), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    Authority::new("metrics authority").issue(&dir, "metrics");
    let (port, tls) = (socket.local_addr().unwrap().port(), Some(tls::Acceptor::new(&dir, None).unwrap()));
    let options = listener::Options {
        name: "metrics",
        tls,
        max_connections: 64,
        max_http2_connections: 64,
        max_age: None,
        max_streams: 64,
        window: 1 << 20,
    };
    listener::serve(socket, options, Drain::default(), async |request| {
        let (status, body) = match request.uri().path().strip_prefix("/apis/metrics.k8s.io/v1beta1") {
            None => (404, Value::Null),
            Some("") => (
                200,
                json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": VERSION,
                "resources": [{"name": "pods", "singularName": "", "kind": "PodMetrics", "namespaced": true, "verbs": ["list"]}]}),
            ),
            Some(_) => (200, pod_metrics().await),
        };
        hyper::Response::builder()
            .status(status)
            .header("content-type", "application/json")
            .body(body.to_string())
            .unwrap()
    });
    cluster.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "metrics", "namespace": "kube-system"}, "spec": {"type": "ExternalName", "externalName": "localhost"}})).await;
    let spec = json!({"group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100, "insecureSkipTLSVerify": true,
        "service": {"namespace": "kube-system", "name": "metrics", "port": port}});
    cluster.create(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1beta1.metrics.k8s.io"}, "spec": spec})).await;
}
