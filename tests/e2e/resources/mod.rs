//! Policies that generate, change and delete stored objects.

mod chart;
mod cleanup;
mod generation;
mod mutation;
mod recovery;
mod safety;
mod tools;

use std::time::Duration;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Site, Tollgate, eventually};

use crate::adoption::{adopting, enforce, with_definitions};
use crate::site;

const MANAGE: &str = "--manage-resources";
const TRUST: &str = "--trust-policy-authors";

async fn managing() -> (Site, Cluster, Tollgate) {
    adopting(&[MANAGE]).await
}

/// Gives a cluster in which no webhook is registered, for controllers that come and go.
async fn bare() -> (Site, Cluster) {
    let site = site(&[]);
    let cluster = with_definitions(&site).await;
    cluster.install_kinds(&site).await;
    (site, cluster)
}

/// The last controller's Lease is removed, so that this one need not wait for it.
async fn controller(site: &Site, cluster: &Cluster, flags: &[&str]) -> Tollgate {
    cluster
        .send("DELETE", "/apis/coordination.k8s.io/v1/namespaces/default/leases/tollgate-default", &Value::Null)
        .await;
    site.start("controller", &[&[&*cluster.kubeconfig("admin"), "--adopt=kyverno", MANAGE, TRUST], flags].concat())
        .await
}

fn kyverno(kind: &str, name: &str, spec: Value) -> Value {
    let api_version = match kind {
        "ClusterPolicy" | "Policy" => "kyverno.io/v1",
        "CleanupPolicy" | "ClusterCleanupPolicy" => "kyverno.io/v2",
        _ => "policies.kyverno.io/v1",
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Matches the objects of a kind whose label `for` has this value.
fn labelled_for(kind: &str, name: &str) -> Value {
    json!({"any": [{"resources": {"kinds": [kind], "selector": {"matchLabels": {"for": name}}}}]})
}

fn with_rule(name: &str, kind: &str, rule: Value) -> Value {
    kyverno(
        "ClusterPolicy",
        name,
        json!({"rules": [with(json!({"name": "rule", "match": labelled_for(kind, name)}), rule)]}),
    )
}

/// Gives a policy that makes a ConfigMap of its own name in each namespace that is for it.
fn generating(name: &str, generate: Value) -> Value {
    let own = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "namespace": "{{request.object.metadata.name}}",
        "synchronize": true, "data": {"data": {"value": "one"}}});
    with_rule(name, "Namespace", json!({"generate": with(own, generate)}))
}

fn copying(name: &str, source: &str) -> Value {
    generating(name, json!({"kind": "Secret", "data": null, "clone": {"namespace": "default", "name": source}}))
}

fn space(name: &str, policy: &str) -> Value {
    namespace(name, json!({"for": policy}))
}

fn map_in(namespace: &str, name: &str) -> Value {
    within(namespace, config_map(name, json!({})))
}

fn secret_in(namespace: &str, name: &str, value: &str) -> Value {
    within(namespace, crate::tools::secret(name, value))
}

async fn exists(cluster: &Cluster, object: &Value) -> bool {
    cluster.get(&Cluster::location(object)).await.status == 200
}

async fn appears(cluster: &Cluster, object: &Value) -> Value {
    eventually(&format!("{} exists", Cluster::location(object)), async || exists(cluster, object).await).await;
    cluster.get(&Cluster::location(object)).await.json()
}

async fn goes(cluster: &Cluster, object: &Value) {
    eventually(&format!("{} is gone", Cluster::location(object)), async || !exists(cluster, object).await).await;
}

async fn edit(cluster: &Cluster, object: &Value, changes: Value) -> Value {
    let reply = cluster.send("PATCH", &Cluster::location(object), &changes).await;
    assert_eq!(reply.status, 200, "{}", reply.text());
    reply.json()
}

async fn delete(cluster: &Cluster, object: &Value) {
    let reply = cluster.send("DELETE", &Cluster::location(object), &Value::Null).await;
    assert_eq!(reply.status, 200, "{}", reply.text());
}

/// Waits until one of a policy's conditions has a text, and gives them all.
async fn says(cluster: &Cluster, policy: &Value, text: &str) -> Value {
    let (start, path) = (std::time::Instant::now(), Cluster::location(policy));
    loop {
        let conditions = cluster.get(&path).await.json()["status"]["conditions"].take();
        if conditions.to_string().contains(text) {
            return conditions;
        }
        assert!(start.elapsed().as_secs() < 60, "{path} does not say {text:?}: {conditions}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Waits until a policy from [`generating`] has acted for a new namespace, and so for all that it has heard of before.
async fn catch_up(cluster: &Cluster, policy: &Value) {
    let (name, namespace) = (policy["metadata"]["name"].as_str().unwrap(), format!("later-{}", fastrand::u32(..)));
    cluster.create(&space(&namespace, name)).await;
    appears(cluster, &with(map_in(&namespace, name), json!({"kind": policy["spec"]["rules"][0]["generate"]["kind"]})))
        .await;
}

async fn writes(server: &Tollgate) -> f64 {
    server.metric("tollgate_task_writes_total", &[]).await.unwrap_or_default()
}
