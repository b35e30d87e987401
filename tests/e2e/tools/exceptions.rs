//! What passes although a policy is against it.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, eventually};

use crate::{apply, assert_contains, join, site};

fn exception(name: &str, namespace: &str, ends: &str) -> Value {
    let selector = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}});
    own("PolicyException", name, json!({"policies": ["never"], "matchConstraints": selector, "expiresAt": ends}))
}

#[tokio::test]
async fn a_use_is_counted_logged_and_annotated_until_the_exception_ends() {
    let never = validating("never", "false", json!({}));
    let site = site(&[
        never.clone(),
        exception("legacy", "billing", "2100-01-01T00:00:00Z"),
        exception("over", "shop", "2020-01-01T00:00:00Z"),
    ]);
    let (gateway, workers) = site.start_pools(&["default"], &[]).await;
    let response = gateway.validate(&create(&within("billing", pod("old")))).await;
    assert_eq!(denial(&response), "");
    assert_contains(response["auditAnnotations"]["excepted"].as_str().unwrap(), "legacy");
    assert_eq!(
        gateway.decision("\"old\"").await["policies"],
        json!([{"name": "AdmissionPolicy/never", "result": "excepted", "exception": "legacy"}])
    );
    assert_contains(denial(&gateway.validate(&create(&within("shop", pod("new")))).await), "never says no");
    let worker = &workers[0];
    assert_eq!(worker.metric("tollgate_exception_uses_total", &["legacy"]).await, Some(1.0));
    assert_eq!(worker.metric("tollgate_exception_uses_total", &[]).await, Some(1.0));
    assert_eq!(worker.metric("tollgate_exception_expiry_timestamp_seconds", &["legacy"]).await, Some(4_102_444_800.0));
    site.write_documents("policies.yaml", &[never]);
    eventually("its series go", async || !worker.get("/metrics").await.text().contains("legacy")).await;
}

#[tokio::test]
async fn removing_a_finalizer_passes_own_policies_even_without_workers_and_not_native_ones() {
    let held = with(pod("old"), json!({"metadata": {"finalizers": ["example.com/a", "example.com/b"]}}));
    let changed = |changes| review("UPDATE", &with(held.clone(), json!({"metadata": changes})), &held);
    let freed = changed(json!({"finalizers": ["example.com/b"]}));
    let label = "[JSONPatch{op: 'add', path: '/metadata/labels/a', value: 'b'}]";
    let site = site(&[validating("never", "false", json!({})), mutating("label", label, json!({}))]);
    let (gateway, mut workers) = site.start_pools(&["default"], &[]).await;
    for _ in ["with a worker", "without one"] {
        assert_eq!(denial(&gateway.validate(&freed).await), "");
        assert_eq!(patch(&gateway.mutate(&freed).await), Value::Null);
        for more in
            [json!({"finalizers": ["example.com/c"]}), json!({"finalizers": null, "labels": {"a": "c"}}), json!({})]
        {
            assert_ne!(denial(&gateway.validate(&changed(more)).await), "");
        }
        workers[0].kill();
    }
    site.write_documents(
        "policies.yaml",
        &native("native", json!({"validations": [{"expression": "false"}]}), json!({})),
    );
    assert_contains(denial(&site.start("serve", &[]).await.validate(&freed).await), "'native'");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn an_old_pod_over_its_quota_and_its_rate_can_lose_its_finalizer_and_nothing_more() {
    let (site, cluster) = (site(&[]), Cluster::start().await);
    let pods =
        ["first", "second"].map(|name| with(pod(name), json!({"metadata": {"finalizers": ["example.com/keep"]}})));
    cluster.create_all(&pods).await;
    let server = join(&cluster, &site, &[]).await;
    let trusted =
        validating("trusted", "object.spec.containers.all(c, c.image.startsWith('registry.example.com/'))", json!({}));
    for object in [trusted, quota("few", json!({"pods": "1"}), json!({})), rate_limit("slow", 1, "1h", json!({}))] {
        apply(&cluster, &object).await;
    }
    let patch = async |pod: &Value, changes: Value| cluster.send("PATCH", &Cluster::location(pod), &changes).await;
    eventually("the bucket is empty", async || {
        patch(&pods[0], json!({"metadata": {"labels": {"try": fastrand::u32(..).to_string()}}})).await;
        server.metric("tollgate_policy_charges_total", &["RateLimit/slow", "refused"]).await > Some(0.0)
    })
    .await;
    for pod in &pods {
        assert_eq!(cluster.send("DELETE", &Cluster::location(pod), &Value::Null).await.status, 200);
    }
    let removal = json!({"metadata": {"finalizers": null}});
    let swap = json!({"spec": {"containers": [{"name": "app", "image": "example.com/other:1"}]}});
    assert_contains(
        patch(&pods[1], with(swap, json!({"metadata": {"finalizers": []}}))).await.text(),
        "trusted says no",
    );
    assert_eq!(patch(&pods[0], removal).await.status, 200);
    assert_eq!(cluster.get(&Cluster::location(&pods[0])).await.status, 404);
    assert_eq!(cluster.get(&Cluster::location(&pods[1])).await.status, 200);
}
