//! The limit holds while Redis and the controller fail.

use serde_json::json;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Redis, Relay, Sentinels, Signal, eventually};

use super::{count, pods, stack, stack_on};
use crate::{assert_contains, site};

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_sentinel_failover_that_loses_writes_never_overshoots() {
    let mut redis = Sentinels::start().await;
    let stack = stack_on(&redis.url(), "3s", 2).await;
    let ten = quota("ten", json!({"pods": 10}), json!({}));
    stack.add_quota(&ten).await;
    let all = pods(&["default"], 60);
    stack.cluster.create_all(&all[..2]).await;
    let key = "tollgate:v1:{default}:quota:ten";
    eventually("the replica has two pods", async || redis.replica.call::<u8>(&["HGET", key, "u:pods"]).await == 2)
        .await;
    // The replica can no longer log in, and misses what follows.
    redis.replica.call::<()>(&["CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody"]).await;
    redis.primary.call::<()>(&["CLIENT", "KILL", "TYPE", "replica"]).await;
    stack.cluster.create_all(&all[2..8]).await;
    assert_eq!(redis.replica.call::<u8>(&["HGET", key, "u:pods"]).await, 2);
    redis.primary.process.kill();

    let mut stored = 8;
    eventually("the quota refuses again", async || {
        let replies = stack.cluster.try_create_all(&all[8..], 8).await;
        stored += count(&replies, 201);
        count(&replies, 403) > 0
    })
    .await;
    assert_eq!(stored, 10);
    stack.cluster.wait_for(&ten, "/status/summary", "pods: 10/10").await;
    assert_eq!(redis.replica.call::<u8>(&["HGET", key, "u:pods"]).await, 10);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_half_counted_quota_stays_closed_until_the_next_controller_has_finished() {
    let (mut stack, redis) = stack("60s", 1).await;
    let existing = pods(&["default"], 400);
    stack.cluster.create_all(&existing).await;
    stack.controller.signal(Signal::TERM);
    assert!(stack.controller.exit().await.success());
    let relay = Relay::start(&[redis.address]).await;
    let mut doomed = stack
        .site
        .start(
            "controller",
            &[&stack.cluster.kubeconfig("admin"), &format!("--redis=redis://{}", relay.address), "--redis-timeout=30s"],
        )
        .await;
    doomed.wait_for_metric("tollgate_controller_leader", &[], 1.0).await;
    let standby = stack.start_controller().await;

    relay.stall_after(25_000);
    let nearly_full = quota("nearly-full", json!({"pods": 400}), json!({}));
    stack.add(&nearly_full).await;
    eventually("the count has stalled", async || relay.has_stalled()).await;
    doomed.kill();
    let counted: usize = redis.call(&["HGET", "tollgate:v1:{default}:quota:nearly-full", "u:pods"]).await;
    assert!((1..400).contains(&counted), "{counted}");
    assert_eq!(stack.cluster.try_create(&pod("more")).await.status, 503);
    // The dead controller has counted this one, and never hears that it is gone.
    stack.cluster.send("DELETE", &Cluster::location(&existing[0]), &json!(null)).await;

    stack.cluster.wait_for(&nearly_full, "/status/summary", "pods: 399/400").await;
    assert_eq!(count(&stack.cluster.try_create_all(&pods(&["kube-public"], 20), 20).await, 201), 1);
    assert_eq!(
        standby.metric("tollgate_ledger_rebuilds_total", &[]).await,
        Some(0.0),
        "a change of leader does not wait"
    );
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn admission_goes_on_without_a_controller() {
    let (mut stack, redis) = stack("60s", 1).await;
    let three = quota("three", json!({"pods": 3}), json!({}));
    stack.add_quota(&three).await;
    stack.controller.signal(Signal::TERM);
    stack.controller.exit().await;
    assert_eq!(count(&stack.cluster.try_create_all(&pods(&["default"], 9), 9).await, 201), 3);
    stack.cluster.send("DELETE", "/api/v1/namespaces/default/pods", &json!(null)).await;
    stack.wait_for_denial("default", "used: pods=3").await;
    // It cannot have seen the pods come and go, so their holds must expire.
    let flags = [stack.cluster.kubeconfig("admin"), format!("--redis={}", redis.url()), "--quota-horizon=1s".into()];
    let _next = stack.site.start("controller", &flags.each_ref().map(String::as_str)).await;
    eventually("all is released", async || {
        count(&stack.cluster.try_create_all(&pods(&["default"], 3), 1).await, 403) == 0
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn serve_reconciles_a_quota_from_a_file_and_waits_only_after_a_loss() {
    let site = site(&[quota("two", json!({"pods": 2}), json!({}))]);
    let cluster = Cluster::start().await;
    cluster.create(&pod("earlier")).await;
    let redis = Redis::start(&[]).await;
    for ledger in ["--ledger=in-memory".to_owned(), format!("--redis={}", redis.url())] {
        let start = async || site.start("serve", &[&cluster.kubeconfig("admin"), &ledger, "--quota-horizon=1h"]).await;
        let mut server = start().await;
        assert_eq!(denial(&server.validate(&create(&pod("second"))).await), "");
        assert_contains(denial(&server.validate(&create(&pod("third"))).await), "used: pods=2");
        server.signal(Signal::INT);
        server.exit().await;
        let expected = if ledger.contains("redis") { "used: pods=2" } else { "its usage is not known yet" };
        assert_contains(denial(&start().await.validate(&create(&pod("third"))).await), expected);
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn another_deployment_and_a_broken_edit_both_leave_an_open_quota_alone() {
    let (mut stack, redis) = stack("1s", 1).await;
    let one = quota("one", json!({"pods": 1}), json!({}));
    stack.add_quota(&one).await;
    stack.cluster.create(&pod("only")).await;
    let flags =
        [stack.cluster.kubeconfig("admin"), format!("--redis={}", redis.url()), "--lease-namespace=kube-public".into()];
    let stranger = stack.site.start("controller", &flags.each_ref().map(String::as_str)).await;
    stranger.wait_for_log("give each deployment its own --ledger").await;
    drop(stranger);
    assert_contains(&stack.would_deny(&pod("more")).await, "used: pods=1");

    stack.cluster.send("PATCH", &Cluster::location(&one), &json!({"spec": {"hard": {"pods": "two"}}})).await;
    stack.controller.signal(Signal::TERM);
    stack.controller.exit().await;
    let _next = stack.start_controller().await;
    stack
        .cluster
        .wait_for(&one, "/status/conditions/0/message", "spec.hard.pods: is not a quantity; failurePolicy applies")
        .await;
    assert_contains(&stack.would_deny(&pod("more")).await, "used: pods=1");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_controller_that_may_not_read_objects_keeps_their_holds_and_says_why() {
    let (site, cluster) = (site(&[]), Cluster::start().await);
    cluster.install_kinds(&site).await;
    cluster.grant(&["*"], "tollgate.dev", &["*"]).await;
    cluster.grant(&["get", "create", "update"], "coordination.k8s.io", &["leases"]).await;
    cluster.grant(&["list", "watch"], "", &["namespaces", "pods"]).await;
    let one = cluster.create(&quota("one", json!({"pods": 1}), json!({}))).await;
    let server = site.start("serve", &[&cluster.kubeconfig("limited"), "--quota-horizon=1s"]).await;
    eventually("a pod is admitted", async || denial(&server.validate(&create(&pod("never-stored"))).await).is_empty())
        .await;
    cluster.wait_for(&one, "/status/conditions/0/reason", "Unreadable").await;
    assert_contains(denial(&server.validate(&create(&pod("next"))).await), "used: pods=1");
    cluster.grant(&["get"], "", &["pods"]).await;
    cluster.wait_for(&one, "/status/conditions/0/reason", "Counted").await;
    assert_eq!(denial(&server.validate(&create(&pod("next"))).await), "");
}
