//! Whatever a review calls its object, the ledger stays small and every hold ends.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Redis, Stack, eventually};

use super::count;
use crate::{assert_contains, site};

const RBAC: &str = "rbac.authorization.k8s.io";
const ROLES: &str = "roles.rbac.authorization.k8s.io";
const ENTRIES: &str = "tollgate:v1:{default}:quota:q";
const HOLDS: &str = "tollgate:v1:{default}:holds:q";

/// Writes a hold as earlier releases do, under the name `ARGV[1]` followed by `ARGV[2]` more bytes, for one of `ARGV[3]`.
const HOLD_AS_BEFORE: &str = "
    local object, counter = ARGV[1] .. string.rep('x', ARGV[2]), 'u:' .. ARGV[3]
    redis.call('HSET', KEYS[1], 'o:' .. object, cmsgpack.pack({{}, {'uid', 0, 1, {[counter] = 1}}}))
    redis.call('HINCRBY', KEYS[1], counter, 1)
    redis.call('ZADD', KEYS[2], 1, object)";

async fn hold_as_before(redis: &Redis, entry: &str, padding: usize, limit: &str) {
    redis.call::<()>(&["EVAL", HOLD_AS_BEFORE, "2", ENTRIES, HOLDS, entry, &padding.to_string(), limit]).await;
}

async fn wait_for_held_objects(redis: &Redis, expected: u64) {
    eventually(&format!("{expected} objects have holds"), async || {
        redis.call::<u64>(&["ZCARD", HOLDS]).await == expected + 1
    })
    .await;
}

async fn used(redis: &Redis, limit: &str) -> u64 {
    redis.call::<Option<u64>>(&["HGET", ENTRIES, &format!("u:{limit}")]).await.unwrap_or(0)
}

fn role(name: &str) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": {"name": name, "namespace": "default"}})
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn odd_names_are_counted_exactly_and_impossible_ones_take_nothing() {
    let redis = Redis::start(&[]).await;
    let rules = json!([rule("", &["*"], &["pods"]), rule(RBAC, &["*"], &["roles"])]);
    let mut stack = Stack::start(site(&[]), &redis.url(), "1s", 1, rules).await;
    let (long, roles) = ("語".repeat(30_000), &*format!("count/{ROLES}"));
    let names = ["a b", "a?b=c", "a#b", "a+b,c\\d", "rôle", "...", &format!("{long}1"), &format!("{long}2")];
    let only_default = json!({"matchLabels": {"kubernetes.io/metadata.name": "default"}});
    let spec = json!({"failurePolicy": "Ignore", "namespaceSelector": only_default});
    let limits = quota("q", json!({"pods": 5, roles: names.len()}), spec);
    stack.add_quota(&limits).await;
    let gateway = &stack.gateways[0];

    for name in ["100%", ".", "..", "a/b", &"x".repeat(254), &"x".repeat(4 << 20)] {
        let mut review = create(&pod(name));
        review["request"]["name"] = "".into();
        assert_contains(denial(&gateway.validate(&review).await), "failed quota: q: the object's name");
    }
    assert_eq!(redis.call::<u64>(&["HLEN", ENTRIES]).await, 1);

    // These are admitted and never stored.
    for name in names {
        let object = with(role(name), json!({"metadata": {"uid": long}}));
        assert_eq!(denial(&gateway.validate(&create(&object)).await), "");
    }
    assert!(redis.call::<u64>(&["MEMORY", "USAGE", ENTRIES, "SAMPLES", "0"]).await < 20_000);
    wait_for_held_objects(&redis, 0).await;
    assert_eq!(used(&redis, roles).await, 0);

    stack.cluster.create_all(&names.map(role)).await;
    assert_contains(&stack.would_deny(&role(&format!("{long}3"))).await, "exceeded quota");
    // A second create of a name is admitted too, and its hold ends only once the stored object has been found.
    assert_eq!(count(&stack.cluster.try_create_all(&names.map(role), 4).await, 409), names.len());
    wait_for_held_objects(&redis, 0).await;
    assert_eq!(used(&redis, roles).await, names.len() as u64);

    stack.controller.signal(tollgate_rig::Signal::TERM);
    stack.controller.exit().await;
    for i in 0..70 {
        hold_as_before(&redis, &format!("default/pods/{i}%"), 0, "pods").await;
    }
    for (entry, padding) in [("default/pods/..", 0), ("../pods/a", 0), ("/pods/a", 0), ("default/pods/a/log", 0)] {
        hold_as_before(&redis, entry, padding, "pods").await;
    }
    for i in 0..3 {
        hold_as_before(&redis, &format!("default/pods/{i}"), 8 << 20, "pods").await;
        hold_as_before(&redis, &format!("default/{ROLES}/{i}"), 100_000, roles).await;
    }
    hold_as_before(&redis, &format!("default/{ROLES}/{long}1"), 0, roles).await;
    let _next = stack.start_controller().await;
    wait_for_held_objects(&redis, 0).await;
    assert_eq!((used(&redis, "pods").await, used(&redis, roles).await), (0, names.len() as u64));
    assert!(redis.call::<u64>(&["MEMORY", "USAGE", ENTRIES, "SAMPLES", "0"]).await < 20_000);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn holds_that_cannot_be_read_back_do_not_keep_others_from_ending() {
    let (site, cluster, redis) = (site(&[]), Cluster::start().await, Redis::start(&[]).await);
    cluster.install_kinds(&site).await;
    cluster.grant(&["*"], "tollgate.dev", &["*"]).await;
    cluster.grant(&["get", "create", "update"], "coordination.k8s.io", &["leases"]).await;
    cluster.grant(&["list", "watch"], "", &["namespaces", "pods", "configmaps"]).await;
    cluster.grant(&["get"], "", &["pods"]).await;
    let limits = cluster.create(&quota("q", json!({"pods": 1, "configmaps": 999}), json!({}))).await;
    let flags = [&cluster.kubeconfig("limited"), &format!("--redis={}", redis.url())];
    let server = site.start("serve", &[flags[0], flags[1], "--redis-timeout=10s", "--quota-horizon=1s"]).await;
    cluster.wait_for(&limits, "/status/conditions/0/reason", "Counted").await;
    for i in 0..150 {
        assert_eq!(denial(&server.validate(&create(&config_map(&format!("unreadable-{i}"), json!({})))).await), "");
    }
    assert_eq!(denial(&server.validate(&create(&pod("never-stored"))).await), "");
    eventually("the pod's hold has ended", async || used(&redis, "pods").await == 0).await;
    wait_for_held_objects(&redis, 150).await;
    cluster.wait_for(&limits, "/status/conditions/0/reason", "Unreadable").await;

    cluster.grant(&["get"], "", &["configmaps"]).await;
    wait_for_held_objects(&redis, 0).await;
    cluster.wait_for(&limits, "/status/conditions/0/reason", "Counted").await;
}

#[tokio::test]
async fn a_request_under_too_many_quotas_is_refused_even_if_they_fail_open() {
    let fails_open = |i| quota(&format!("q{i}"), json!({"pods": 1}), json!({"failurePolicy": "Ignore"}));
    let site = site(&(0..1001).map(fails_open).collect::<Vec<_>>());
    let server = site.start("serve", &["--budget=25s"]).await;
    assert_contains(denial(&server.validate(&create(&pod("web"))).await), "1001 quotas apply to this request");
}
