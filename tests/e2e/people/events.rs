//! Events for denials and Audit findings.

use serde_json::json;
use tollgate_rig::fixtures::*;

use super::{becomes, list, on, wanting, words};
use crate::tools::secret;
use crate::{assert_contains, laptop, site};

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn repeats_are_counted_a_dry_run_leaves_nothing_and_no_secret_is_quoted() {
    let quoting = json!({"validations": [{"expression": "false", "messageExpression": "'it has ' + object.data.key"}]});
    let site = site(&[
        wanting("owner", json!({})),
        wanting("cost", json!({"validationActions": ["Audit"]})),
        policy("quoting", with(on("", &["secrets"]), quoting)),
        wanting("events", with(on("", &["events"]), json!({"validationActions": ["Audit"]}))),
        validating("classes", "false", on("node.k8s.io", &["runtimeclasses"])),
    ]);
    let (cluster, _server) = laptop(&site, &[]).await;
    cluster.create(&namespace("shop", json!({}))).await;
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "1234", "controller": true});
    let replica =
        within("shop", with(pod(""), json!({"metadata": {"generateName": "web-1-", "ownerReferences": [owner]}})));
    cluster.dry_run(&within("shop", pod("tried"))).await;
    for _ in 0..3 {
        assert_eq!(cluster.try_create(&replica).await.status, 422);
    }
    let stored = cluster.create(&within("shop", labelled(pod("audited"), json!({"owner": "a"})))).await;
    assert_contains(cluster.try_create(&within("shop", secret("key", "hunter2"))).await.text(), "it has aHVudGVyMg");
    cluster.try_create(&json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "odd"}, "handler": "h"})).await;

    let places = [
        "/metadata/namespace",
        "/reason",
        "/involvedObject/kind",
        "/involvedObject/name",
        "/involvedObject/uid",
        "/count",
    ];
    let audited = format!("shop PolicyViolation Pod audited {} 1", stored["metadata"]["uid"].as_str().unwrap());
    let expected = [
        "default PolicyDenied RuntimeClass odd 1",
        "shop PolicyDenied ReplicaSet web-1 1234 3",
        "shop PolicyDenied Secret key 1",
        &audited,
    ];
    let events = async || list(&cluster, "/api/v1/events?fieldSelector=source%3Dtollgate").await;
    becomes(&expected, async || events().await.iter().map(|it| words(it, &places)).collect()).await;
    let text = json!(events().await).to_string();
    for part in [
        "was refused: AdmissionPolicy 'owner' denied request: owner says no",
        "breaks a policy: AdmissionPolicy 'cost': cost says no",
        "withheld",
    ] {
        assert_contains(&text, part);
    }
    assert!(!text.contains("aHVudGVyMg"), "{text}");
    assert_contains(&cluster.kubectl(&["describe", "--namespace=shop", "pod/audited"]), "cost says no");
}
