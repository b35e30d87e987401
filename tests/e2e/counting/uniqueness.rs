//! A key has one owner at a time.

use std::time::Instant;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Redis, Stack, eventually, short_or_full};

use crate::{assert_contains, site};

fn ingress(namespace: &str, name: &str, hosts: &[&str]) -> Value {
    let rules = Vec::from_iter(hosts.iter().map(|host| json!({"host": host})));
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name, "namespace": namespace}, "spec": {"rules": rules}})
}

fn hosts_policy() -> Value {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/library/unique-ingress-hosts/policy.yaml");
    tollgate_policy::files::read(&[path.into()]).unwrap().remove(0).json
}

async fn stack() -> (Stack, Redis) {
    let redis = Redis::start(&[]).await;
    let rules = json!([rule("networking.k8s.io", &["*"], &["ingresses"])]);
    let stack = Stack::start(site(&[]), &redis.url(), "1h", 2, rules).await;
    stack.cluster.create_all(&["red", "blue"].map(|name| namespace(name, json!({})))).await;
    (stack, redis)
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn of_two_namespaces_that_ask_for_a_host_at_once_exactly_one_gets_it() {
    let ((stack, redis), policy, pairs) = (stack().await, hosts_policy(), short_or_full(100, 1000));
    let cluster = &stack.cluster;
    stack.add_quota(&policy).await;
    let (mut red, mut blue, mut winners) = (cluster.client().await, cluster.client().await, Vec::new());
    for i in 0..pairs {
        let pair =
            ["red", "blue"].map(|namespace| ingress(namespace, &format!("web-{i}"), &[&format!("{i}.example.com")]));
        let paths = pair.each_ref().map(Cluster::collection);
        let replies = tokio::join!(
            Cluster::send_on(&mut red, "POST", &paths[0], &pair[0]),
            Cluster::send_on(&mut blue, "POST", &paths[1], &pair[1])
        );
        let [winner, loser] = if replies.0.status == 201 { [0, 1] } else { [1, 0] };
        let replies = [replies.0, replies.1];
        assert_eq!((replies[winner].status, replies[loser].status), (201, 403), "pair {i}");
        assert_contains(replies[loser].text(), &format!("another namespace has the host {i}.example.com"));
        winners.push([pair[winner].clone(), pair[loser].clone()]);
    }
    cluster.wait_for(&policy, "/status/keys", pairs).await;

    let [winner, loser] = &winners[0];
    let again = with(winner.clone(), json!({"metadata": {"name": "again"}}));
    cluster.create(&again).await;
    cluster.send("DELETE", &Cluster::location(winner), &Value::Null).await;
    redis.call::<()>(&["FLUSHALL"]).await;
    eventually("the keys are known again", async || stack.would_deny(loser).await.contains("another namespace")).await;
    cluster
        .send("PATCH", &Cluster::location(&again), &json!({"spec": {"rules": [{"host": "moved.example.com"}]}}))
        .await;
    let start = Instant::now();
    eventually("the host is free", async || cluster.try_create(loser).await.status == 201).await;
    println!("A freed host is taken again after {:.2?}", start.elapsed());
    let back = cluster.send("PATCH", &Cluster::location(&again), &json!({"spec": winner["spec"]})).await;
    assert_contains(back.text(), "another namespace has the host 0.example.com");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn conflicts_from_before_are_shown_and_keep_working_and_other_actions_refuse_nothing() {
    let ((stack, _redis), policy) =
        (stack().await, with(hosts_policy(), json!({"spec": {"validationActions": ["Warn", "Audit"]}})));
    let cluster = &stack.cluster;
    cluster.create(&ingress("red", "web", &["shared.example.com"])).await;
    // A quota of the same name has counters of its own.
    stack.add_quota(&quota("unique-ingress-hosts", json!({"count/ingresses.networking.k8s.io": 9}), json!({}))).await;
    stack.add_quota(&policy).await;
    let second = ingress("blue", "web", &["shared.example.com"]);
    let mut review = create(&second);
    review["request"]["dryRun"] = true.into();
    let response = stack.gateways[0].validate(&review).await;
    assert_eq!(denial(&response), "");
    assert_contains(response["warnings"][0].as_str().unwrap(), "another namespace has the host shared.example.com");
    assert_contains(&response["auditAnnotations"].to_string(), "shared.example.com");
    cluster.create(&second).await;
    cluster
        .wait_for(&policy, "/status/conflicts", json!([{"key": "shared.example.com", "owners": ["blue", "red"]}]))
        .await;

    cluster.send("PATCH", &Cluster::location(&policy), &json!({"spec": {"validationActions": null}})).await;
    eventually("it denies", async || {
        !stack.would_deny(&ingress("default", "web", &["shared.example.com"])).await.is_empty()
    })
    .await;
    let more = ingress("blue", "web", &["shared.example.com", "own.example.com"]);
    assert_eq!(cluster.send("PATCH", &Cluster::location(&second), &more).await.status, 200);
    cluster.send("DELETE", &Cluster::location(&second), &Value::Null).await;
    cluster.wait_for(&policy, "/status/conflictCount", 0).await;
}
