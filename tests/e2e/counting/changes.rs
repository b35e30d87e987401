//! Usage follows the cluster as namespaces, quotas and objects change.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, eventually};

use super::{pods, stack};
use crate::assert_contains;

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_new_quota_counts_what_exists_and_relabelling_moves_the_charge() {
    let (stack, redis) = stack("3s", 1).await;
    let cluster = &stack.cluster;
    cluster
        .create_all(
            &[("a", "red"), ("b", "red"), ("c", "blue")].map(|(name, team)| namespace(name, json!({"team": team}))),
        )
        .await;
    cluster.create_all(&pods(&["a", "b", "c", "default"], 8)).await;
    let selector = json!({"matchExpressions": [{"key": "team", "operator": "Exists"}]});
    let teams = quota(
        "teams",
        json!({"pods": 4}),
        json!({"namespaceSelector": selector, "partitionBy": "namespaceObject.metadata.labels.team"}),
    );
    stack.add_quota(&teams).await;
    let expect = async |partitions: &[(&str, &str)]| {
        let partitions: Value =
            partitions.iter().map(|(key, pods)| json!({"key": key, "used": {"pods": pods}})).collect();
        cluster.wait_for(&teams, "/status/partitions", partitions).await
    };
    expect(&[("red", "4"), ("blue", "2")]).await;
    stack.wait_for_denial("a", "used: pods=4, limited: pods=4 (partition \"red\")").await;
    stack.wait_for_denial("c", "").await;

    let relabel = async |name, team: Value| {
        cluster
            .send("PATCH", &format!("/api/v1/namespaces/{name}"), &json!({"metadata": {"labels": {"team": team}}}))
            .await
    };
    relabel("b", "blue".into()).await;
    relabel("default", "blue".into()).await;
    expect(&[("blue", "6"), ("red", "2")]).await;
    stack.wait_for_denial("c", "used: pods=6").await;
    stack.wait_for_denial("a", "").await;
    relabel("c", Value::Null).await;
    expect(&[("blue", "4"), ("red", "2")]).await;

    cluster.send("PATCH", &Cluster::location(&teams), &json!({"spec": {"partitionBy": null}})).await;
    stack.wait_for_denial("a", "used: pods=6").await;
    cluster.send("DELETE", &Cluster::location(&teams), &Value::Null).await;
    stack.wait_for_denial("a", "").await;
    eventually("the quota's keys are gone", async || redis.call::<Vec<String>>(&["KEYS", "*:teams"]).await.is_empty())
        .await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn resizes_are_charged_and_stopped_pods_release() {
    let (stack, _redis) = stack("60s", 1).await;
    let cluster = &stack.cluster;
    let cpu = quota("cpu", json!({"requests.cpu": 2.0, "count/pods": 9}), json!({}));
    stack.add_quota(&cpu).await;
    assert_contains(
        cluster.try_create(&pod("silent")).await.text(),
        "failed quota: cpu: must specify requests.cpu for: app",
    );
    let on_node = |name| {
        with(
            requesting(name, json!({"cpu": "500m"})),
            json!({"spec": {"nodeName": "gone", "terminationGracePeriodSeconds": 2}}),
        )
    };
    let (a, b) = (
        Cluster::location(&cluster.create(&on_node("a")).await),
        Cluster::location(&cluster.create(&on_node("b")).await),
    );
    let resize = async |cpu| {
        let mut pod = cluster.get(&a).await.json();
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!(cpu);
        cluster.send("PUT", &format!("{a}/resize"), &pod).await
    };
    assert_contains(
        resize("1501m").await.text(),
        "requested: requests.cpu=1001m, used: requests.cpu=1, limited: requests.cpu=2",
    );
    assert_eq!(resize("1500m").await.status, 200);
    cluster.wait_for(&cpu, "/status/summary", "count/pods: 2/9, requests.cpu: 2/2").await;
    cluster.send("PATCH", &format!("{a}/status"), &json!({"status": {"phase": "Succeeded"}})).await;
    cluster.wait_for(&cpu, "/status/summary", "count/pods: 2/9, requests.cpu: 500m/2").await;
    // No kubelet will ever finish this deletion.
    cluster.send("DELETE", &b, &Value::Null).await;
    cluster.wait_for(&cpu, "/status/summary", "count/pods: 2/9, requests.cpu: 0/2").await;
    cluster.create(&requesting("all", json!({"cpu": "2"}))).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn any_kind_is_counted_from_when_it_is_served_and_by_its_own_labels() {
    let (stack, redis) = stack("60s", 1).await;
    let cluster = &stack.cluster;
    let secret = |name| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "default", "labels": {"app": "a"}}, "stringData": {"key": "hush"}});
    cluster.create(&secret("earlier")).await;
    let apps = quota(
        "apps",
        json!({"count/widgets.example.com": 1, "secrets": 1}),
        json!({"partitionBy": "object.metadata.labels.app"}),
    );
    stack.add_quota(&apps).await;
    cluster
        .wait_for(
            &apps,
            "/status/conditions/0/message",
            "the quota is enforced; the cluster does not serve widgets.example.com",
        )
        .await;
    assert_contains(cluster.try_create(&secret("later")).await.text(), "used: secrets=1");

    let version =
        json!({"name": "v2", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]}});
    cluster.create(&definition).await;
    let widget = |name, app: Value| json!({"apiVersion": "example.com/v2", "kind": "Widget", "metadata": {"name": name, "namespace": "default", "labels": {"app": app}}});
    eventually("widgets are served", async || cluster.try_create(&widget("one", "a".into())).await.status == 201).await;
    cluster.create(&widget("two", "b".into())).await;
    let mover = async || {
        cluster.send("PATCH", &Cluster::location(&widget("two", Value::Null)), &widget("two", "a".into())).await
    };
    assert_contains(mover().await.text(), "used: count/widgets.example.com=1");
    cluster.wait_for(&apps, "/status/partitionCount", 2).await;
    cluster.send("DELETE", &Cluster::location(&widget("one", Value::Null)), &Value::Null).await;
    eventually("the widget can move", async || mover().await.status == 200).await;
    cluster.wait_for(&apps, "/status/partitionCount", 1).await;
    let stored: Vec<Vec<u8>> = redis.call(&["HGETALL", "tollgate:v1:{default}:quota:apps"]).await;
    assert!(!["hush", "aHVzaA"].iter().any(|text| String::from_utf8_lossy(&stored.concat()).contains(text)));
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_quota_that_cannot_work_says_why_in_its_status() {
    let (stack, _redis) = stack("60s", 1).await;
    let cluster = &stack.cluster;
    cluster.create(&config_map("unlabelled", json!({}))).await;
    for (hard, spec, reason, message) in [
        (json!({"count/nodes": 1}), json!({}), "NotNamespaced", "nodes are in none"),
        (
            json!({"configmaps": 9}),
            json!({"partitionBy": "object.metadata.labels.app"}),
            "PartitionFailed",
            "unlabelled, so they are not counted",
        ),
        (json!({"pods": "-1"}), json!({}), "Invalid", "spec.hard.pods: is negative; failurePolicy applies"),
    ] {
        let quota = quota(&reason.to_lowercase(), hard, spec);
        cluster.create(&quota).await;
        let stored = cluster.wait_for(&quota, "/status/conditions/0/reason", reason).await;
        assert_contains(stored["status"]["conditions"][0]["message"].as_str().unwrap(), message);
    }
    stack.wait_for_denial("default", "spec.hard.pods: is negative").await;
}
