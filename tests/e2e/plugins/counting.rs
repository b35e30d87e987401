//! EventRateLimit and ResourceQuota.

use tollgate_rig::{Cluster, Redis, eventually};

use super::*;
use crate::site;

fn limits(limits: Value) -> Value {
    json!({"EventRateLimit": {"apiVersion": "eventratelimit.admission.k8s.io/v1alpha1", "kind": "Configuration", "limits": limits}})
}

fn event(namespace: &str, name: &str) -> Value {
    let about = json!({"kind": "Pod", "name": "p", "namespace": namespace});
    within(namespace, object("v1", "Event", name, json!({"involvedObject": about, "source": {"component": "kubelet"}})))
}

fn native_quota(name: &str, spec: Value) -> Value {
    in_default("v1", "ResourceQuota", name, json!({"spec": spec}))
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn events_are_refused_alike_once_a_bucket_is_empty() {
    let pair =
        Pair::start("EventRateLimit", limits(json!([{"type": "Namespace", "qps": 1, "burst": 3, "cacheSize": 10}])))
            .await;
    let is_called = async || {
        pair.gated.dry_run(&event("default", "e")).await;
        pair.server.metric("tollgate_policy_evaluations_total", &["EventRateLimit", "allow"]).await > Some(0.0)
    };
    eventually("the webhook is called", is_called).await;
    // A token comes back each second, so the two sides need not refuse the very same event.
    let mut refusals = Vec::new();
    for cluster in [&pair.native, &pair.gated] {
        let events: Vec<_> = (0..30).map(|i| event("default", &format!("e{i}"))).collect();
        let replies = cluster.try_create_all(&events, 1).await;
        assert!(replies[..3].iter().all(|reply| reply.status == 201));
        refusals.push(replies.iter().find(|reply| reply.status == 429).unwrap().json());
    }
    assert_eq!(refusals[0]["reason"], refusals[1]["reason"]);
    assert!(
        refusals[1]["message"]
            .as_str()
            .unwrap()
            .ends_with(&format!("the request: {}", refusals[0]["message"].as_str().unwrap()))
    );
    pair.check_new([(event("default", "dry"), 201)]).await;
    pair.send(post(&event("kube-public", "e")), 201).await;
    pair.finish();
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn both_event_apis_and_all_replicas_share_each_bucket() {
    let (site, redis) = (site(&[]), Redis::start(&[]).await);
    let config = config_flag(
        &site,
        &limits(
            json!([{"type": "SourceAndObject", "qps": 1, "burst": 4}, {"type": "Server", "qps": 1000, "burst": 1000}]),
        ),
    );
    let flags = ["--enable-admission-plugins=EventRateLimit", &config, &format!("--redis={}", redis.url())];
    let servers = [site.start("serve", &flags).await, site.start("serve", &flags).await];
    let old = event("default", "e");
    let new = in_default(
        "events.k8s.io/v1",
        "Event",
        "e",
        json!({"regarding": old["involvedObject"], "reportingController": "kubelet"}),
    );
    let (start, mut admitted) = (std::time::Instant::now(), 0);
    for i in 0..20 {
        admitted += u64::from(denial(&servers[i % 2].validate(&create([&old, &new][i % 2])).await).is_empty());
    }
    assert!((4..=4 + start.elapsed().as_secs()).contains(&admitted), "{admitted}");
    assert_eq!(denial(&servers[0].validate(&create(&event("other", "e"))).await), "");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager and helm"]
async fn native_quotas() {
    let critical = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"]});
    let limited = json!([{"resource": "pods", "matchScopes": [critical]}, {"resource": "persistentvolumeclaims", "matchContains": [".storageclass.storage.k8s.io/"]}]);
    let configuration = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration", "limitedResources": limited});
    let pair = Pair::start("ResourceQuota", json!({"ResourceQuota": configuration})).await;
    let _controller = pair.native.start_quota_controller();
    let (urgent, gold) = (
        with(requesting("u", json!({"cpu": "1m"})), json!({"spec": {"priorityClassName": critical["values"][0]}})),
        claim("c", "1Gi", json!({"storageClassName": "gold"})),
    );
    pair.check_new([(urgent.clone(), 500), (gold.clone(), 403), (claim("c", "1Gi", json!({})), 201)]).await;

    // A quota without limits covers its scope.
    let covering = native_quota("covering", json!({"scopeSelector": {"matchExpressions": [critical]}}));
    pair.store([within("kube-node-lease", covering)]).await;
    pair.check_new([(within("kube-node-lease", urgent.clone()), 201)]).await;

    let class = "gold.storageclass.storage.k8s.io";
    let hard = json!({"pods": 3, "requests.cpu": "1", "secrets": 1, "count/deployments.apps": 0, "example.com/unknown": 1,
        format!("{class}/requests.storage"): "2Gi", format!("{class}/persistentvolumeclaims"): 5});
    let (main, secret) =
        (native_quota("main", json!({"hard": hard})), |name| in_default("v1", "Secret", name, json!({})));
    pair.store([requesting("first", json!({"cpu": "600m"})), secret("first"), main.clone()]).await;
    pair.store([native_quota(
        "urgent",
        json!({"hard": {"pods": 1}, "scopeSelector": {"matchExpressions": [critical]}}),
    )])
    .await;
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": pod("p")["spec"]});
    pair.check_new([
        (requesting("p", json!({"cpu": "500m"})), 403),
        (pod("p"), 403),
        (within("kube-public", pod("p")), 201),
        (secret("second"), 403),
        (
            in_default(
                "apps/v1",
                "Deployment",
                "d",
                json!({"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}}),
            ),
            403,
        ),
        (gold, 201),
        (claim("c", "3Gi", json!({"storageClassName": "gold"})), 403),
    ])
    .await;
    pair.store([urgent.clone(), requesting("third", json!({"cpu": "1m"}))]).await;
    let fourth = requesting("fourth", json!({"cpu": "1m"}));
    pair.check_new([(fourth.clone(), 403)]).await;
    pair.send(delete(&pod("third")), 200).await;
    pair.check_new([(fourth, 201), (with(urgent, json!({"metadata": {"name": "again"}})), 403)]).await;

    // The answers would differ: only one side has a controller to write the status.
    for cluster in [&pair.native, &pair.gated] {
        assert_eq!(cluster.send("DELETE", &Cluster::location(&main), &Value::Null).await.status, 200);
    }
    pair.store([
        namespace("burst", json!({})),
        within("burst", native_quota("few", json!({"hard": {"pods": 7, "secrets": 0}}))),
    ])
    .await;
    pair.check_new([(secret("second"), 201), (within("burst", secret("s")), 403)]).await;
    let burst: Vec<_> = (0..40).map(|i| within("burst", pod(&format!("p{i}")))).collect();
    assert_eq!(pair.gated.try_create_all(&burst, 8).await.iter().filter(|reply| reply.status == 201).count(), 7);
    pair.finish();
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_resize_cannot_add_a_limited_resource() {
    let limited = json!([{"resource": "pods", "matchContains": ["requests.cpu"]}]);
    let configuration = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration", "limitedResources": limited});
    let pair = Pair::start("ResourceQuota", json!({"ResourceQuota": configuration})).await;
    let requests = |requests| container_with(json!({"resources": {"requests": requests}}));
    pair.store([requests(json!({"memory": "1Gi"}))]).await;
    let more = json!({"spec": requests(json!({"memory": "1Gi", "cpu": "1"}))["spec"]});
    pair.check(patch_of(&pod("p"), "/resize", more), 403).await;
    pair.finish();
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn quotas_that_cannot_be_read_fail_all_that_they_might_count() {
    let (site, cluster) = (site(&[]), Cluster::start().await);
    cluster.grant(&["get", "list", "watch"], "", &["namespaces"]).await;
    cluster.grant(&["get", "list", "watch"], "tollgate.dev", &["*"]).await;
    let server =
        site.start("serve", &[&cluster.kubeconfig("limited"), "--enable-admission-plugins=ResourceQuota"]).await;
    let volume = claim("c", "1Gi", json!({}));
    for review in [create(&pod("p")), create(&config_map("c", json!({}))), review("UPDATE", &volume, &volume)] {
        crate::assert_contains(denial(&server.validate(&review).await), "ResourceQuotas cannot be read");
    }
}
