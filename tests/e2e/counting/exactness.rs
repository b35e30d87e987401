//! A quota admits exactly what fits.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, short_or_full};

use super::{count, pods, stack};
use crate::assert_contains;

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_burst_through_three_gateways_gets_exactly_the_limit_and_a_refusal_charges_no_other_quota() {
    let (stack, _redis) = stack("60s", 3).await;
    let (cluster, names) = (&stack.cluster, ["a", "b", "c"]);
    cluster.create_all(&names.map(|name| namespace(name, json!({"team": "blue"})))).await;
    let (all, team) = (
        quota("all", json!({"pods": 13}), json!({})),
        quota("team", json!({"pods": "12"}), json!({"namespaceSelector": {"matchLabels": {"team": "blue"}}})),
    );
    stack.add_quota(&all).await;
    stack.add_quota(&team).await;

    let replies = cluster.try_create_all(&pods(&names, 200), 200).await;
    assert_eq!((count(&replies, 201), count(&replies, 403)), (12, 188));
    let refusal = replies.iter().find(|reply| reply.status == 403).unwrap().json();
    assert!(
        refusal["message"]
            .as_str()
            .unwrap()
            .ends_with("is forbidden: exceeded quota: team, requested: pods=1, used: pods=12, limited: pods=12"),
        "{refusal}"
    );
    for gateway in &stack.gateways {
        assert!(gateway.metric("tollgate_ledger_charges_total", &[]).await > Some(0.0));
    }
    cluster.create(&pod("thirteenth")).await;
    assert_contains(
        cluster.try_create(&pod("fourteenth")).await.text(),
        "exceeded quota: all, requested: pods=1, used: pods=13,",
    );
    cluster.wait_for(&all, "/status/used/pods", "13").await;
    cluster.wait_for(&team, "/status/used/pods", "12").await;
    let table = cluster.kubectl(&["get", "clusterquotas", "team"]).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(&table, "NAME READY USED PARTITIONS AGE team True pods: 12/12");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn creates_that_fit_never_conflict() {
    let (stack, _redis) = stack("60s", 1).await;
    let roomy = quota("roomy", json!({"pods": "10k"}), json!({}));
    stack.add_quota(&roomy).await;
    // kube-apiserver itself answers 429 to many more connections than this.
    let replies = stack.cluster.try_create_all(&pods(&["default"], 2000), short_or_full(200, 500)).await;
    assert_eq!(count(&replies, 201), 2000, "{:?}", replies.iter().find(|reply| reply.status != 201));
    stack.cluster.wait_for(&roomy, "/status/summary", "pods: 2k/10k").await;
    assert_eq!(
        stack.cluster.send("PATCH", &Cluster::location(&roomy), &json!({"spec": {"hard": {"pods": 1}}})).await.status,
        200
    );
    stack.wait_for_denial("default", "used: pods=2k, limited: pods=1").await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn writes_that_fail_use_nothing_up_and_an_emptied_redis_is_rebuilt() {
    let (stack, redis) = stack("5s", 1).await;
    let (cluster, gateway) = (&stack.cluster, &stack.gateways[0]);
    let five = quota("five", json!({"pods": 5}), json!({}));
    stack.add_quota(&five).await;
    let first = cluster.create(&pod("first")).await;
    for _ in 0..50 {
        assert_eq!(cluster.try_create(&pod("first")).await.json()["reason"], "AlreadyExists");
    }
    cluster.create_all(&pods(&["default"], 3)).await;

    assert_eq!(
        denial(&gateway.validate(&create(&with(pod("never-stored"), json!({"metadata": {"uid": "orphan"}})))).await),
        ""
    );
    assert_contains(&stack.would_deny(&pod("fifth")).await, "used: pods=5");
    stack.wait_for_denial("default", "").await;
    cluster.create(&pod("fifth")).await;

    assert_eq!(denial(&gateway.validate(&review("DELETE", &Value::Null, &first)).await), "");
    assert_contains(&stack.would_deny(&pod("sixth")).await, "used: pods=5");

    redis.call::<()>(&["FLUSHALL"]).await;
    let reply = cluster.try_create(&pod("sixth")).await;
    assert_eq!((reply.status, reply.headers["retry-after"].as_bytes()), (503, &b"1"[..]));
    assert_contains(reply.text(), "ClusterQuota 'five' denied request: its usage is not known yet");
    cluster.wait_for(&five, "/status/conditions/0/reason", "Rebuilding").await;
    stack.wait_for_denial("default", "used: pods=5").await;
    assert_eq!(cluster.send("DELETE", &Cluster::location(&first), &Value::Null).await.status, 200);
    stack.wait_for_denial("default", "").await;
    assert_eq!(stack.controller.metric("tollgate_ledger_rebuilds_total", &[]).await, Some(1.0));
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn dry_runs_are_judged_and_take_neither_quota_nor_tokens() {
    let (stack, _redis) = stack("60s", 1).await;
    stack.add(&rate_limit("two", 2, "24h", json!({}))).await;
    stack.add_quota(&quota("one", json!({"pods": 1}), json!({}))).await;
    for pod in pods(&["default"], 100) {
        assert_eq!(stack.cluster.dry_run(&pod).await.status, 201);
    }
    stack.cluster.create(&pod("real")).await;
    for reply in [stack.cluster.dry_run(&pod("more")).await, stack.cluster.try_create(&pod("more")).await] {
        assert_eq!(reply.status, 403);
        assert!(!reply.text().contains("rate limit"), "{}", reply.text());
    }
    let reply = stack.cluster.try_create(&pod("more")).await;
    assert_eq!(reply.status, 403, "a quota outranks a 429");
    assert_contains(reply.text(), "limited: pods=1; RateLimit 'two' denied request");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn generated_names_count_apart_and_a_finalizer_can_always_be_removed() {
    let (stack, _redis) = stack("60s", 1).await;
    let cluster = &stack.cluster;
    let held = cluster
        .create(&with(pod("held"), json!({"metadata": {"finalizers": ["example.com/a", "example.com/b"]}})))
        .await;
    let scoped = quota("scoped", json!({"pods": 21}), json!({"scopes": ["NotTerminating"]}));
    stack.add_quota(&scoped).await;
    let generated = with(pod(""), json!({"metadata": {"name": null, "generateName": "batch-"}}));
    assert_eq!(count(&cluster.try_create_all(&vec![generated; 25], 25).await, 201), 20);
    cluster.send("PATCH", &Cluster::location(&scoped), &json!({"spec": {"hard": {"pods": 0}}})).await;
    stack.add(&rate_limit("once", 1, "24h", json!({}))).await;

    let patch = async |changes| cluster.send("PATCH", &Cluster::location(&held), &changes).await;
    assert_eq!(patch(json!({"metadata": {"labels": {"takes": "the-token"}}})).await.status, 200);
    let reply = patch(json!({"metadata": {"finalizers": [], "labels": {"and": "more"}}})).await;
    assert_eq!(reply.status, 429, "{}", reply.text());
    assert_eq!(reply.headers["retry-after"], "1", "a client must not sleep for the day");
    assert_eq!(patch(json!({"metadata": {"finalizers": ["example.com/b"]}})).await.status, 200);
    stack.worker.signal(tollgate_rig::Signal::KILL);
    assert_eq!(patch(json!({"metadata": {"finalizers": null}})).await.status, 200, "even without a worker");
}
