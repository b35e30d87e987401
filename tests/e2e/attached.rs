//! Policies, Namespaces and params from a cluster.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Tollgate, eventually};

use crate::{assert_contains, site};

async fn wait_for_denial(server: &Tollgate, object: &Value, text: &str) {
    eventually(&format!("the denial is {text:?}"), async || {
        let response = server.validate(&create(object)).await;
        denial(&response).contains(text) && response["allowed"] == text.is_empty()
    })
    .await;
}

fn with_param(name: &str, kind: &str) -> Value {
    validating(
        name,
        "object.metadata.name != params.data.banned",
        json!({"paramKind": {"apiVersion": "v1", "kind": kind}, "paramRef": {"name": "settings"}}),
    )
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn policies_params_and_exceptions_follow_the_cluster_and_outlast_an_outage() {
    let site = site(&[validating("from-file", "object.metadata.name != 'filed'", json!({}))]);
    let mut cluster = Cluster::start().await;
    let server = site.start("serve", &[&cluster.kubeconfig("admin")]).await;
    wait_for_denial(&server, &pod("filed"), "from-file says no").await;

    let without_files = site
        .spawn_command(site.command("worker", &[&cluster.kubeconfig("admin")]).env_remove("TOLLGATE_POLICIES"))
        .await;
    eventually("it says why", async || without_files.get("/readyz").await.text().contains("run `tollgate crds")).await;
    cluster.install_kinds(&site).await;
    without_files.wait_until_ready().await;
    let settings = cluster.create(&config_map("settings", json!({"banned": "a"}))).await;
    let banned = Cluster::location(&cluster.create(&with_param("banned", "ConfigMap")).await);
    wait_for_denial(&server, &pod("a"), "banned says no").await;
    cluster.send("PATCH", &Cluster::location(&settings), &json!({"data": {"banned": "b"}})).await;
    wait_for_denial(&server, &pod("b"), "banned says no").await;

    let exception = own(
        "PolicyException",
        "legacy",
        json!({"policies": ["banned"], "matchConstraints": {"namespaceSelector": {"matchLabels": {"legacy": "yes"}}}}),
    );
    cluster.create(&exception).await;
    cluster.send("PATCH", "/api/v1/namespaces/default", &json!({"metadata": {"labels": {"legacy": "yes"}}})).await;
    wait_for_denial(&server, &pod("b"), "").await;
    cluster
        .send("PATCH", &Cluster::location(&exception), &json!({"spec": {"expiresAt": "2020-01-01T00:00:00Z"}}))
        .await;
    wait_for_denial(&server, &pod("b"), "banned says no").await;

    cluster.send("PATCH", &banned, &json!({"spec": {"timeout": "soon"}})).await;
    server.wait_for_log("its last good version stays in force").await;
    assert_eq!(denial(&server.validate(&create(&pod("c"))).await), "");
    let fresh = site.start("serve", &[&cluster.kubeconfig("admin")]).await;
    assert_contains(denial(&fresh.validate(&create(&pod("c"))).await), "spec.timeout");

    cluster.apiserver.kill();
    let age = async || server.metric("tollgate_cluster_state_age_seconds", &[]).await.unwrap();
    eventually("the state is old", async || age().await > 17.0).await;
    assert!(server.is_ready().await);
    assert_contains(denial(&server.validate(&create(&pod("b"))).await), "banned says no");
    let unready = site.spawn("worker", &[&cluster.kubeconfig("admin")]).await;
    eventually("it says why", async || unready.get("/readyz").await.text().contains("cannot reach kube-apiserver"))
        .await;

    cluster.restart_apiserver().await;
    cluster.send("DELETE", &banned, &Value::Null).await;
    wait_for_denial(&server, &pod("b"), "").await;
    unready.wait_until_ready().await;
    eventually("the state is fresh", async || age().await < 15.0).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_worker_needs_few_permissions_and_reads_a_namespace_that_it_has_not_seen() {
    let on_services = json!({"spec": {"matchConstraints": {"resourceRules": [rule("", &["*"], &["services"])]}}});
    let site = site(&[
        validating("teams", "has(namespaceObject.metadata.labels.team)", json!({})),
        with(with_param("secret", "Secret"), on_services),
    ]);
    let cluster = Cluster::start().await;
    cluster.install_kinds(&site).await;
    cluster.grant(&["list", "watch"], "tollgate.dev", &["*"]).await;
    let worker = site.spawn("worker", &[&cluster.kubeconfig("limited")]).await;
    let gateway = site.spawn("gateway", &[&format!("--workers={}", worker.address)]).await;
    eventually("it says why", async || {
        worker.get("/readyz").await.text().contains("cannot read namespaces: namespaces is forbidden")
    })
    .await;
    assert!(!worker.is_ready().await && !gateway.is_ready().await);

    // Without `watch`, the cache never learns of a new namespace.
    cluster.grant(&["list", "get"], "", &["namespaces"]).await;
    gateway.wait_until_ready().await;
    cluster.create(&namespace("new", json!({"team": "a"}))).await;
    assert_eq!(denial(&gateway.validate(&create(&within("new", pod("web")))).await), "");
    assert_contains(
        denial(&gateway.validate(&create(&within("absent", pod("web")))).await),
        "namespaces \"absent\" not found",
    );
    assert_contains(
        denial(&gateway.validate(&create(&with(pod("web"), json!({"kind": "Service"})))).await),
        "secrets is forbidden",
    );
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn every_field_of_the_definitions_is_described() {
    let (site, cluster) = (site(&[]), Cluster::start().await);
    cluster.install_kinds(&site).await;
    let definitions = cluster.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").await.json();
    let mut pending: Vec<_> = definitions["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| &item["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
        .collect();
    assert_eq!(pending.len(), 9);
    while let Some(schema) = pending.pop() {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            assert!(field["description"].is_string(), "{name} in {schema}");
            pending.extend([field, &field["items"]]);
        }
    }
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/counting");
    assert_eq!(cluster.kubectl(&["apply", "--validate=strict", "-f", example]).matches("created").count(), 3);
    let server = site.start("serve", &[&cluster.kubeconfig("admin")]).await;
    assert_eq!(server.metric("tollgate_policies", &[]).await, Some(2.0));
    assert!(!server.log().contains("\"ERROR\"") && !server.log().contains("does nothing"), "{}", server.log());
}

#[test]
fn a_malformed_kubeconfig_is_not_quoted() {
    let site = site(&[]);
    std::fs::write(site.path("config"), "users: [{name: a, user: {token: hush}, }: hush\n").unwrap();
    let output = site.command("worker", &["--kubeconfig", site.path("config").to_str().unwrap()]).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(2) && error.contains("not a valid kubeconfig") && !error.contains("hush"),
        "{error}"
    );
}
