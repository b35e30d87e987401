//! Fan-out, and pools that do not answer.

use serde_json::json;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Protocol, Signal, eventually, free_port};

use crate::{assert_contains, site};

#[tokio::test]
async fn all_pools_denials_come_at_once_in_the_order_of_their_policies() {
    let forbidden =
        json!({"pool": "z", "validations": [{"expression": "false", "message": "one", "reason": "Forbidden"}]});
    let site = site(&[
        policy("a", forbidden),
        validating("b", "false", json!({})),
        validating("c", "false", json!({"pool": "z"})),
    ]);
    let (gateway, _workers) = site.start_pools(&["default", "z"], &[]).await;
    for server in [&gateway, &site.start("serve", &[]).await] {
        let response = server.validate(&create(&pod("web"))).await;
        assert_eq!(response["status"]["code"], 403);
        assert_eq!(
            denial(&response),
            "pods \"web\" is forbidden: AdmissionPolicy 'a' denied request: one; \
             AdmissionPolicy 'b' denied request: b says no; AdmissionPolicy 'c' denied request: c says no"
        );
    }
}

#[tokio::test]
async fn each_policy_of_a_pool_without_workers_falls_to_its_failure_policy() {
    let lost = |spec| with(json!({"pool": "misspelt"}), spec);
    let outside_system = json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}]});
    let site = site(&[
        validating("closed", "true", lost(json!({"matchConstraints": {"namespaceSelector": outside_system}}))),
        validating("open", "false", lost(json!({"failurePolicy": "Ignore"}))),
        validating("warns", "true", lost(json!({"validationActions": ["Warn"]}))),
        mutating("mutation", "[]", lost(json!({}))),
    ]);
    let (gateway, _workers) = site.start_pools(&["default"], &[]).await;
    let response = gateway.validate(&create(&pod("web"))).await;
    assert_eq!(
        denial(&response),
        "pods \"web\" is forbidden: AdmissionPolicy 'closed' denied request: pool 'misspelt' has no workers"
    );
    assert_eq!(response["status"]["code"], 503);
    assert_contains(
        denial(&gateway.mutate(&create(&pod("web"))).await),
        "'mutation' denied request: pool 'misspelt' has no workers",
    );

    let response =
        gateway.validate(&create(&with(pod("dns"), json!({"metadata": {"namespace": "kube-system"}})))).await;
    assert_eq!(denial(&response), "");
    assert_eq!(
        response["warnings"],
        json!(["Validation failed for AdmissionPolicy 'warns': pool 'misspelt' has no workers"])
    );
    assert_contains(response["auditAnnotations"]["failed-open"].as_str().unwrap(), "AdmissionPolicy/open (no_workers)");
    let service = with(pod("web"), json!({"kind": "Service"}));
    assert_eq!(gateway.validate(&create(&service)).await.as_object().unwrap().len(), 2, "only uid and allowed");
}

#[tokio::test]
async fn a_gateway_is_unready_before_its_first_table_and_keeps_its_last() {
    let site = site(&[validating("any", "true", json!({}))]);
    let address = format!("127.0.0.1:{}", free_port());
    let gateway = site.spawn("gateway", &["--workers", &address.replace("127.0.0.1", "localhost")]).await;
    assert!(!gateway.is_ready().await);
    assert_eq!(
        gateway.client(Protocol::Http1).await.post("/validate", create(&pod("web")).to_string()).await.unwrap().status,
        503
    );

    for _ in 0..2 {
        let worker = site.start("worker", &["--listen", &address]).await;
        gateway.wait_for_metric("tollgate_pool_workers", &[], 1.0).await;
        eventually("the gateway is ready", async || gateway.is_ready().await).await;
        assert_eq!(denial(&gateway.validate(&create(&pod("web"))).await), "");
        drop(worker);
        gateway.wait_for_metric("tollgate_pool_workers", &[], 0.0).await;
        assert_contains(denial(&gateway.validate(&create(&pod("web"))).await), "pool 'default' has no workers");
    }
}

#[tokio::test]
async fn a_worker_listed_under_the_wrong_pool_is_not_used() {
    let site = site(&[validating("other", "true", json!({"pool": "other"}))]);
    let worker = site.start("worker", &[]).await;
    let gateway = site
        .start("gateway", &[&format!("--workers={}", worker.address), &format!("--workers=other={}", worker.address)])
        .await;
    gateway.wait_for_log(r#"it serves the pool \"default\""#).await;
    assert_contains(denial(&gateway.validate(&create(&pod("web"))).await), "pool 'other' has no workers");
}

#[tokio::test]
async fn a_frozen_pool_is_cut_at_the_deadline_and_another_pools_denial_stands() {
    let site =
        site(&[validating("frozen", "true", json!({"pool": "a"})), validating("quick", "false", json!({"pool": "b"}))]);
    let (gateway, workers) = site.start_pools(&["a", "b"], &["--budget=30s"]).await;
    workers[0].signal(Signal::STOP);
    let response = gateway.client(Protocol::Http1).await.review("/validate?timeout=1s", &create(&pod("web"))).await;
    assert_contains(
        denial(&response),
        "quick says no; AdmissionPolicy 'frozen' denied request: pool 'a' did not answer before the deadline",
    );
    assert_eq!(response["status"]["code"], 422);
}
