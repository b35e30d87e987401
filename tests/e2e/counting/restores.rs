//! After a restore of etcd, policies, params, Namespaces, quotas and statuses are those of the restored cluster.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Redis, Relay, Signal, Stack, Tollgate, eventually};

use super::{count, pods, stack};
use crate::{assert_contains, site};

fn banning(name: &str) -> Value {
    validating(name, &format!("object.metadata.name != '{name}'"), json!({}))
}

async fn wait_for_verdict(server: &Tollgate, name: &str, is_denied: bool) {
    eventually(&format!("the denial of {name} is {is_denied}"), async || {
        let mut review = create(&pod(name));
        review["request"]["dryRun"] = true.into();
        denial(&server.validate(&review).await).contains("says no") == is_denied
    })
    .await;
}

async fn delete(cluster: &Cluster, object: &Value) {
    assert_eq!(cluster.send("DELETE", &Cluster::location(object), &Value::Null).await.status, 200);
}

/// Takes a backup, and then changes one of everything. Gives the revision that the restore will fall behind.
async fn back_up_and_move_on(stack: &Stack, four: &Value) -> u64 {
    let (cluster, all) = (&stack.cluster, pods(&["default"], 5));
    let settings = cluster.create(&config_map("settings", json!({"banned": "old-param"}))).await;
    let by_param = json!({"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}, "paramRef": {"name": "settings", "namespace": "default"}});
    stack.add(&validating("param", "object.metadata.name != params.data.banned", by_param)).await;
    let by_label = json!({"matchConstraints": {"namespaceSelector": {"matchLabels": {"strict": "yes"}}}});
    stack.add(&validating("label", "object.metadata.name != 'by-label'", by_label)).await;
    stack.add(&banning("comes-back")).await;
    stack.add_quota(four).await;
    cluster.create_all(&all[..2]).await;
    cluster.wait_for(four, "/status/summary", "pods: 2/4").await;
    cluster.back_up_etcd();

    cluster.advance_etcd_past(cluster.advance_etcd_past(0).await + 200).await;
    delete(cluster, &all[0]).await;
    stack.wait_for_denial("default", "").await;
    cluster.create_all(&all[2..4]).await;
    cluster.wait_for(four, "/status/summary", "pods: 3/4").await;
    delete(cluster, &banning("comes-back")).await;
    stack.add(&banning("goes-away")).await;
    cluster.send("PATCH", &Cluster::location(&settings), &json!({"data": {"banned": "new-param"}})).await;
    cluster.send("PATCH", "/api/v1/namespaces/default", &json!({"metadata": {"labels": {"strict": "yes"}}})).await;
    for name in ["goes-away", "new-param", "by-label"] {
        wait_for_verdict(&stack.gateways[0], name, true).await;
    }
    cluster.advance_etcd_past(0).await
}

async fn assert_follows_the_restored_cluster(stack: &Stack, redis: &Redis, four: &Value) {
    let (cluster, gateway) = (&stack.cluster, &stack.gateways[0]);
    for (name, is_denied) in
        [("comes-back", true), ("goes-away", false), ("old-param", true), ("new-param", false), ("by-label", false)]
    {
        wait_for_verdict(gateway, name, is_denied).await;
    }
    cluster.create(&banning("after")).await;
    wait_for_verdict(gateway, "after", true).await;
    cluster.wait_for(&banning("after"), "/status/conditions/0/reason", "Enforced").await;

    let key = "tollgate:v1:{default}:quota:four";
    eventually("the ledger has the restored pods", async || {
        let mut fields: Vec<String> = redis.call(&["HKEYS", key]).await;
        fields.sort();
        fields == ["", "o:default/pods/pod-0", "o:default/pods/pod-1", "u:pods"]
    })
    .await;
    stack.wait_for_denial("default", "").await;
    let mut stored = 0;
    eventually("the quota refuses", async || {
        let replies = cluster.try_create_all(&pods(&["kube-public"], 8), 8).await;
        stored += count(&replies, 201);
        count(&replies, 403) > 0
    })
    .await;
    assert_eq!(stored, 2);
    cluster.wait_for(four, "/status/summary", "pods: 4/4").await;
    delete(cluster, &pod("pod-0")).await;
    cluster.wait_for(four, "/status/summary", "pods: 3/4").await;
    assert_eq!(stack.controller.metric("tollgate_ledger_rebuilds_total", &[]).await, Some(0.0));
    eventually("the state is fresh", async || {
        stack.worker.metric("tollgate_cluster_state_age_seconds", &[]).await < Some(15.0)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_restore_is_noticed_while_the_revision_is_still_behind() {
    let ((mut stack, redis), four) = (stack("2s", 1).await, quota("four", json!({"pods": 4}), json!({})));
    back_up_and_move_on(&stack, &four).await;
    stack.cluster.apiserver.kill();
    stack.cluster.restore_etcd().await;
    stack.cluster.restart_apiserver().await;
    assert_follows_the_restored_cluster(&stack, &redis, &four).await;
    assert_contains(&stack.worker.log(), "the cluster has gone back in time");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_restore_is_noticed_after_the_revision_has_overtaken_the_old_one() {
    let ((mut stack, redis), four) = (stack("2s", 1).await, quota("four", json!({"pods": 4}), json!({})));
    let revision = back_up_and_move_on(&stack, &four).await;
    [&stack.worker, &stack.controller].iter().for_each(|process| process.signal(Signal::STOP));
    stack.cluster.apiserver.kill();
    stack.cluster.restore_etcd().await;
    stack.cluster.restart_apiserver().await;
    // A kind that had no change to undo gets one below the old revision.
    stack.cluster.create(&rate_limit("unseen", 1000, "1s", json!({}))).await;
    stack.cluster.advance_etcd_past(revision + 20).await;
    [&stack.worker, &stack.controller].iter().for_each(|process| process.signal(Signal::CONT));
    stack.worker.wait_for_metric("tollgate_policy_broken", &["RateLimit/unseen"], 0.0).await;
    assert_follows_the_restored_cluster(&stack, &redis, &four).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_restore_is_noticed_under_a_kube_apiserver_that_keeps_running() {
    let ((mut stack, redis), four) = (stack("2s", 1).await, quota("four", json!({"pods": 4}), json!({})));
    let revision = back_up_and_move_on(&stack, &four).await;
    stack.cluster.restore_etcd().await;
    stack.worker.wait_for_log("restart every kube-apiserver").await;
    // The watch cache now gets changes again, but has missed the pod that came back.
    stack.cluster.advance_etcd_past(revision + 20).await;
    // With a recent etcd, lists come from that cache too, and only a restart helps.
    let listed = stack.cluster.get("/api/v1/namespaces/default/pods").await;
    if listed.status != 200 || listed.text().contains("pod-2") {
        stack.cluster.restart_apiserver().await;
    }
    assert_follows_the_restored_cluster(&stack, &redis, &four).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_restored_lease_and_restored_statuses_are_brought_up_to_date() {
    let (mut stack, _redis) = stack("1h", 1).await;
    let (two, lease) = (
        quota("two", json!({"pods": 2}), json!({})),
        "/apis/coordination.k8s.io/v1/namespaces/default/leases/tollgate-default",
    );
    // A controller is ready before it has the Lease.
    stack.controller.wait_for_metric("tollgate_controller_leader", &[], 1.0).await;
    // The backup has another holder, another epoch and no statuses.
    stack.controller.signal(Signal::STOP);
    stack.add(&two).await;
    stack.add(&banning("web")).await;
    let taken = json!({"spec": {"holderIdentity": "earlier"}, "metadata": {"annotations": {"tollgate.dev/ledger-v1-epoch": "earlier"}}});
    assert_eq!(stack.cluster.send("PATCH", lease, &taken).await.status, 200);
    stack.cluster.back_up_etcd();
    stack.controller.kill();
    stack.cluster.send("DELETE", lease, &Value::Null).await;
    let controller = stack.start_controller().await;
    stack.cluster.wait_for(&two, "/status/summary", "pods: 0/2").await;
    stack.cluster.wait_for(&banning("web"), "/status/conditions/0/reason", "Enforced").await;
    let before = stack.cluster.get(lease).await.json();

    stack.cluster.apiserver.kill();
    stack.cluster.restore_etcd().await;
    stack.cluster.restart_apiserver().await;
    stack.cluster.wait_for(&two, "/status/summary", "pods: 0/2").await;
    stack.cluster.wait_for(&banning("web"), "/status/conditions/0/reason", "Enforced").await;
    eventually("the Lease has its holder and its epoch again", async || {
        let now = stack.cluster.get(lease).await.json();
        ["/spec/holderIdentity", "/metadata/annotations"]
            .iter()
            .all(|field| now.pointer(field) == before.pointer(field))
    })
    .await;
    assert!(!controller.log().contains("another controller leads"), "{}", controller.log());
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_cut_connection_to_a_healthy_cluster_costs_no_list() {
    let (site, cluster) = (site(&[]), Cluster::start().await);
    cluster.install_kinds(&site).await;
    let relay = Relay::start(&[cluster.address]).await;
    cluster.kubeconfig("admin");
    let config = std::fs::read_to_string(cluster.path("admin.kubeconfig")).unwrap();
    let relayed = config.replace(&cluster.address.to_string(), &relay.address.to_string());
    std::fs::write(cluster.path("relayed"), relayed).unwrap();
    let server = site.start("serve", &[&format!("--kubeconfig={}", cluster.path("relayed").display())]).await;
    let lists = async || {
        let metrics = cluster.get("/metrics").await.text().to_string();
        // Checks of a single object are counted with the scope `resource`.
        let parts =
            ["apiserver_request_total{", "resource=\"admissionpolicies\"", "scope=\"cluster\"", "verb=\"LIST\""];
        let series = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>()
    };
    let mut counts = Vec::new();
    for name in ["first", "second", "third", "fourth"] {
        cluster.create(&banning(name)).await;
        wait_for_verdict(&server, name, true).await;
        cluster.wait_for(&banning(name), "/status/conditions/0/reason", "Enforced").await;
        counts.push(lists().await);
        relay.cut();
    }
    assert!(counts[0] > 0 && counts[0] == counts[3], "{counts:?}");
    assert!(!server.log().contains("gone back in time"), "{}", server.log());
}
