//! Devices, which pods and ResourceClaims ask for under three names.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Redis, Stack, eventually};

use super::count;
use crate::{assert_contains, site};

const BY_CLASS: &str = "deviceclass.resource.kubernetes.io/gpu.example.com";

fn claim(name: &str, count: u8) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name, "namespace": "default"},
        "spec": {"devices": {"requests": [{"name": "gpus", "exactly": {"deviceClassName": "gpu.example.com", "count": count}}]}}})
}

fn asking(name: &str, resource: &str, count: u8) -> Value {
    let mut pod = pod(name);
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {resource: count}, "limits": {resource: count}});
    pod
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_device_counts_once_under_whichever_name_it_is_asked_for() {
    let redis = Redis::start(&[]).await;
    let rules = json!([rule("", &["*"], &["pods"]), rule("resource.k8s.io", &["*"], &["resourceclaims"])]);
    let stack = Stack::start(site(&[]), &redis.url(), "60s", 1, rules).await;
    let cluster = &stack.cluster;
    let gpus = quota("gpus", json!({"requests.example.com/gpu": 8, format!("requests.{BY_CLASS}"): 20}), json!({}));
    stack.add_quota(&gpus).await;
    let uses =
        async |amount: &str| cluster.wait_for(&gpus, "/status/summary", format!("requests.{BY_CLASS}: {amount}")).await;

    // This claim is older than the name of its class.
    cluster.create(&claim("early", 2)).await;
    uses("2/20, requests.example.com/gpu: 0/8").await;
    let class = json!({"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "gpu.example.com"},
        "spec": {"extendedResourceName": "example.com/gpu"}});
    cluster.create(&class).await;
    uses("2/20, requests.example.com/gpu: 2/8").await;
    eventually("the worker knows the class", async || {
        stack.would_deny(&claim("all", 8)).await.contains("exceeded quota")
    })
    .await;

    cluster.create_all(&[asking("by-name", "example.com/gpu", 1), asking("by-class", BY_CLASS, 1)]).await;
    uses("4/20, requests.example.com/gpu: 4/8").await;
    let claims = Vec::from_iter((0..10).map(|i| claim(&format!("claim-{i}"), 1)));
    assert_eq!(count(&cluster.try_create_all(&claims, 10).await, 201), 4);

    let mark = json!({"metadata": {"annotations": {"resource.kubernetes.io/extended-resource-claim": "true"}}});
    let scheduled = with(claim("of-a-pod", 1), mark.clone());
    cluster.grant(&["create", "patch"], "resource.k8s.io", &["resourceclaims"]).await;
    for (method, path, body) in
        [("POST", Cluster::collection(&scheduled), &scheduled), ("PATCH", Cluster::location(&claim("early", 2)), &mark)]
    {
        let media_type = if method == "POST" { "application/json" } else { "application/merge-patch+json" };
        let headers = [("authorization", "Bearer limited"), ("content-type", media_type)];
        let send = async || cluster.client().await.send(method, &path, &headers, body.to_string()).await.unwrap();
        eventually("the user has the right", async || !send().await.text().contains("cannot ")).await;
        assert_contains(send().await.text(), "only a user who may create pods/binding");
    }
    cluster.create(&scheduled).await;
    cluster.send("DELETE", &Cluster::location(&claim("early", 2)), &Value::Null).await;
    uses("6/20, requests.example.com/gpu: 6/8").await;
}
