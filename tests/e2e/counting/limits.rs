//! Limits that differ by partition, limits that change, and writes that move an object between partitions.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Redis, Signal, eventually};

use super::{count, pods, stack};
use crate::{assert_contains, site};

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_named_partition_has_its_own_amounts() {
    let (stack, _redis) = stack("60s", 1).await;
    let cluster = &stack.cluster;
    cluster.create_all(&["big", "usual"].map(|name| namespace(name, json!({})))).await;
    let overrides = |pods: u8| json!([{"partitions": ["big"], "hard": {"pods": pods}}]);
    let spec = json!({"partitionBy": "namespaceObject.metadata.name", "overrides": overrides(5)});
    let teams = quota("teams", json!({"pods": 2, "secrets": 1}), spec);
    stack.add_quota(&teams).await;
    assert_eq!(count(&cluster.try_create_all(&pods(&["big"], 9), 9).await, 201), 5);
    stack.wait_for_denial("big", "used: pods=5, limited: pods=5 (partition \"big\")").await;
    assert_eq!(count(&cluster.try_create_all(&pods(&["usual"], 9), 9).await, 201), 2);

    cluster.send("PATCH", &Cluster::location(&teams), &json!({"spec": {"overrides": overrides(7)}})).await;
    stack.wait_for_denial("big", "").await;
    let big = json!({"key": "big", "used": {"pods": "5", "secrets": "0"}, "hard": {"pods": "7", "secrets": "1"}});
    let stored = cluster.wait_for(&teams, "/status/partitions/1", big).await;
    assert_eq!(stored["status"]["summary"], "pods: 2/2, secrets: 0/1");
    let view = within("big", own("QuotaUsage", "teams", Value::Null));
    cluster.wait_for(&view, "/status/summary", "pods: 5/7, secrets: 0/1").await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn counted_limits_stay_in_force_while_a_new_one_cannot_be_counted() {
    for partition_by in [Value::Null, json!("object.metadata.namespace")] {
        let (mut stack, redis) = stack("60s", 1).await;
        let two = quota("two", json!({"pods": 2}), json!({"partitionBy": partition_by}));
        stack.add_quota(&two).await;
        stack.cluster.create(&requesting("first", json!({"cpu": "1"}))).await;
        stack.controller.signal(Signal::TERM);
        stack.controller.exit().await;

        let cluster = &stack.cluster;
        let hard = json!({"pods": 2, "configmaps": 1, "requests.ephemeral-storage": "1Gi"});
        cluster.send("PATCH", &Cluster::location(&two), &json!({"spec": {"hard": hard}})).await;
        let (map, with_disk) = (config_map("map", json!({})), requesting("disk", json!({"ephemeral-storage": "1Mi"})));
        eventually("the new limits wait", async || stack.would_deny(&map).await.contains("not known yet")).await;
        assert_contains(&stack.would_deny(&with_disk).await, "not known yet");
        cluster.create(&pod("second")).await;
        assert_contains(&stack.would_deny(&pod("third")).await, "used: pods=2");

        // This controller may not read ConfigMaps.
        cluster.grant(&["*"], "tollgate.dev", &["*"]).await;
        cluster.grant(&["get", "create", "update"], "coordination.k8s.io", &["leases"]).await;
        cluster.grant(&["get", "list", "watch"], "", &["namespaces", "pods"]).await;
        let _limited = stack
            .site
            .start("controller", &[&cluster.kubeconfig("limited"), &format!("--redis={}", redis.url())])
            .await;
        cluster.wait_for(&two, "/status/conditions/0/reason", "Unreadable").await;
        cluster.send("DELETE", &Cluster::location(&pod("first")), &Value::Null).await;
        eventually("pods are counted and released", async || stack.would_deny(&with_disk).await.is_empty()).await;
        assert_contains(&stack.would_deny(&map).await, "not known yet");
        cluster.grant(&["get", "list", "watch"], "", &["configmaps"]).await;
        eventually("all is counted", async || !stack.would_deny(&map).await.contains("not known yet")).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn adding_and_removing_limits_refuses_no_write_that_fits() {
    let (stack, _redis) = stack("60s", 1).await;
    let cluster = &stack.cluster;
    cluster
        .create_all(&Vec::from_iter(
            (0..100).map(|i| requesting(&format!("old-{i}"), json!({"ephemeral-storage": "1Mi"}))),
        ))
        .await;
    let large = quota("large", json!({"pods": "1M"}), json!({}));
    stack.add_quota(&large).await;
    for (hard, summary) in [
        (json!({"requests.ephemeral-storage": "1Gi"}), "pods: 100/1M, requests.ephemeral-storage: 100Mi/1Gi"),
        (json!({"requests.ephemeral-storage": null, "secrets": 1}), "pods: 100/1M, secrets: 0/1"),
    ] {
        cluster.send("PATCH", &Cluster::location(&large), &json!({"spec": {"hard": hard}})).await;
        loop {
            assert_eq!(stack.would_deny(&pod("new")).await, "");
            if cluster.get(&Cluster::location(&large)).await.json()["status"]["summary"] == summary {
                break;
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_write_to_the_status_cannot_relabel_a_pod_into_a_full_partition() {
    let (site, cluster, redis) = (site(&[]), Cluster::start().await, Redis::start(&[]).await);
    cluster.install_kinds(&site).await;
    let address = format!("127.0.0.1:{}", tollgate_rig::free_port());
    let flags = [
        cluster.kubeconfig("admin"),
        format!("--redis={}", redis.url()),
        format!("--listen={address}"),
        format!("--webhook-url=https://{address}"),
    ];
    let mut server = site.start("serve", &flags.each_ref().map(String::as_str)).await;
    let tiers = cluster
        .create(&quota("tiers", json!({"pods": 1}), json!({"partitionBy": "object.metadata.labels.tier"})))
        .await;
    cluster.wait_for(&tiers, "/status/conditions/0/status", "True").await;
    for tier in ["gold", "silver"] {
        cluster.create(&labelled(pod(tier), json!({"tier": tier}))).await;
    }
    let patch =
        async |change: Value| cluster.send("PATCH", "/api/v1/namespaces/default/pods/silver/status", &change).await;
    let into = |tier: &str| json!({"metadata": {"labels": {"tier": tier}}});
    assert_contains(patch(into("gold")).await.text(), "used: pods=1, limited: pods=1 (partition \\\"gold\\\")");
    assert_eq!(patch(into("bronze")).await.status, 200);

    server.kill();
    assert_eq!(patch(json!({"status": {"phase": "Running"}})).await.status, 200, "a kubelet needs no gateway");
    assert_eq!(patch(into("gold")).await.status, 500);
}
