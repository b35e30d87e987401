//! Behind a real kube-apiserver.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, eventually};

use crate::{assert_contains, site};

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn two_pools_mutate_deny_and_warn_over_http1() {
    let site = site(&[]);
    let in_pool = |text: &str| {
        text.replace(
            "\nspec:\n  matchConstraints",
            "\n  annotations: {tollgate.dev/pool: mutation}\nspec:\n  matchConstraints",
        )
    };
    site.write("inject.yaml", in_pool(include_str!("../../examples/policies/inject-variable.yaml")));
    site.write("owner.yaml", include_str!("../../examples/policies/require-owner.yaml"));
    site.write("images.yaml", include_str!("../../examples/policies/pinned-images.yaml"));
    Cluster::certify(&site);
    let (gateway, workers) = site.start_pools(&["default", "mutation"], &[]).await;
    let cluster = Cluster::start().await;
    cluster.register("tollgate", &gateway, json!([rule("", &["*"], &["pods"])]), json!({})).await;

    let owned = labelled(pod("owned"), json!({"owner": "payments"}));
    let reply = cluster
        .try_create(&with(owned.clone(), json!({"spec": {"containers": [{"name": "app", "image": "app:latest"}]}})))
        .await;
    assert_eq!(reply.status, 201, "{}", reply.text());
    assert_eq!(
        reply.warnings(),
        ["Validation failed for AdmissionPolicy 'pinned-images': pin a version for app:latest"]
    );
    let stored = cluster.get(&Cluster::location(&owned)).await.json();
    assert_eq!(stored["spec"]["containers"][0]["env"], json!([{"name": "ADDED_BY_WEBHOOK", "value": "true"}]));

    let reply = cluster.try_create(&pod("unowned")).await;
    assert_eq!(reply.status, 403);
    assert_eq!(
        reply.json()["message"],
        "admission webhook \"validate.tollgate.dev\" denied the request: pods \"unowned\" is forbidden: \
         ValidatingAdmissionPolicy 'require-owner' with binding 'require-owner' denied request: every pod needs an owner label"
    );
    assert_eq!(cluster.get(&Cluster::location(&pod("unowned"))).await.status, 404);

    let evaluations =
        async |worker: usize| workers[worker].metric("tollgate_policy_evaluations_total", &["inject-variable"]).await;
    assert!(evaluations(0).await == Some(0.0) && evaluations(1).await > Some(0.0));
    assert!(gateway.metric("tollgate_connections_total", &["protocol=\"http/1.1\""]).await > Some(0.0));
    assert_eq!(gateway.metric("tollgate_connections_total", &["protocol=\"h2\""]).await, None);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn every_operation_and_subresource_is_judged_with_v1beta1_reviews() {
    let refuse = |name, group, operation, resource, expression| {
        validating(
            name,
            expression,
            json!({"matchConstraints": {"resourceRules": [rule(group, &[operation], &[resource])]}}),
        )
    };
    let site = site(&[
        refuse("frozen", "", "UPDATE", "pods", "object.metadata.labels == oldObject.metadata.labels"),
        refuse("kept", "", "DELETE", "pods", "!has(oldObject.metadata.labels.keep)"),
        refuse("no-shell", "", "CONNECT", "pods/exec", "object.command[0] != 'sh'"),
        refuse("no-eviction", "", "CREATE", "pods/eviction", "object.kind != 'Eviction'"),
        refuse("no-failure", "", "UPDATE", "pods/status", "object.status.phase != 'Failed'"),
        refuse("few", "apps", "UPDATE", "deployments/scale", "object.spec.?replicas.orValue(0) <= 5"),
        refuse("small", "", "UPDATE", "configmaps", "size(object.data.text) < size(oldObject.data.text)"),
    ]);
    Cluster::certify(&site);
    let server = site.start("serve", &["--budget=10s"]).await;
    let cluster = Cluster::start().await;
    let rules = json!([rule("", &["*"], &["pods/*", "configmaps"]), rule("apps", &["*"], &["deployments/*"])]);
    cluster.register("tollgate", &server, rules, json!({"admissionReviewVersions": ["v1beta1"]})).await;

    let pod = cluster.create(&labelled(pod("web"), json!({"keep": "yes"}))).await;
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": pod["spec"]});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}});
    // Escaping makes this update a review of 12 MB.
    let large = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large", "namespace": "default"},
        "data": {"text": "<".repeat(1_000_000)}});
    let [at, deployment, large] =
        [pod, cluster.create(&deployment).await, cluster.create(&large).await].map(|it| Cluster::location(&it));
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}});
    for (method, path, body, expected) in [
        ("PATCH", at.clone(), json!({"metadata": {"labels": {"more": "1"}}}), "frozen says no"),
        ("DELETE", at.clone(), Value::Null, "kept says no"),
        ("DELETE", "/api/v1/namespaces/default/pods".into(), Value::Null, r#"pods \"web\" is forbidden"#),
        ("POST", format!("{at}/exec?command=sh&stdout=true"), Value::Null, "no-shell says no"),
        ("POST", format!("{at}/eviction"), eviction, "no-eviction says no"),
        ("PATCH", format!("{at}/status"), json!({"status": {"phase": "Failed"}}), "no-failure says no"),
        ("PATCH", format!("{deployment}/scale"), json!({"spec": {"replicas": 40}}), "few says no"),
        ("PATCH", large.clone(), json!({"data": {"text": "<".repeat(1_000_001)}}), "small says no"),
    ] {
        let reply = cluster.send(method, &path, &body).await;
        assert_eq!(reply.status, 422, "{method} {path}: {}", reply.text());
        assert_contains(reply.text(), expected);
    }
    assert_eq!(
        cluster.send("PATCH", &format!("{deployment}/scale"), &json!({"spec": {"replicas": 0}})).await.status,
        200
    );
    assert_eq!(cluster.send("PATCH", &large, &json!({"data": {"text": "<".repeat(999_999)}})).await.status, 200);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn awkward_warnings_and_audit_annotations_reach_the_client_and_the_audit_log_over_http2() {
    let long_name = "a-policy-whose-name-alone-is-far-too-long-for-the-key-of-an-annotation";
    let annotation =
        json!({"auditAnnotations": [{"key": "image", "valueExpression": "string(object.spec.containers[0].image)"}]});
    let site = site(&[
        policy("two-lines", json!({"validations": [{"expression": "1 >\n2"}], "validationActions": ["Warn", "Audit"]})),
        policy("short", annotation.clone()),
        policy(long_name, annotation),
        validating("lost", "false", json!({"pool": "absent", "failurePolicy": "Ignore"})),
    ]);
    let (gateway, _workers) = site.start_pools(&["default"], &[]).await;
    let cluster = Cluster::start().await;
    let by_url = json!({"clientConfig": {"service": null, "url": format!("https://{}/PHASE", gateway.address)}});
    cluster.register("tollgate", &gateway, json!([rule("", &["*"], &["pods"])]), by_url).await;
    cluster.create(&namespace("audited", json!({}))).await;

    let reply = cluster.try_create(&with(pod("web"), json!({"metadata": {"namespace": "audited"}}))).await;
    assert_eq!(reply.warnings(), ["Validation failed for AdmissionPolicy 'two-lines': failed expression: 1 > 2"]);
    assert!(gateway.metric("tollgate_connections_total", &["protocol=\"h2\""]).await > Some(0.0));
    let event = || cluster.audit_events().into_iter().find(|event| event["objectRef"]["resource"] == "pods");
    eventually("the create is audited", async || event().is_some()).await;
    let annotations = &event().unwrap()["annotations"];
    let ours = |key: &str| annotations[format!("validate.tollgate.dev/{key}")].as_str().unwrap();
    assert_eq!(ours("short_image"), "example.com/app:1");
    assert_eq!(ours("failed-open"), "AdmissionPolicy/lost (no_workers)");
    assert_eq!(
        serde_json::from_str::<Value>(ours("validation_failure")).unwrap(),
        json!([{"message": "failed expression: 1 >\n2", "policy": "two-lines", "binding": "two-lines", "expressionIndex": 0,
            "validationActions": ["Warn", "Audit"]}])
    );
    assert!(annotations.as_object().unwrap().keys().any(|key| key.contains(&long_name[..50])), "{annotations}");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn the_table_of_built_in_kinds_agrees_with_discovery() {
    let cluster = Cluster::start().await;
    let groups = cluster.get("/apis").await.json();
    let groups = groups["groups"].as_array().unwrap().iter().map(|group| {
        (
            group["name"].as_str().unwrap(),
            format!("/apis/{}", group["preferredVersion"]["groupVersion"].as_str().unwrap()),
        )
    });
    for (group, path) in groups.chain([("", "/api/v1".to_owned())]) {
        let resources = cluster.get(&path).await.json();
        for resource in
            resources["resources"].as_array().unwrap().iter().filter(|it| !it["name"].as_str().unwrap().contains('/'))
        {
            let known = tollgate_policy::built_in::is_namespaced(group, resource["kind"].as_str().unwrap());
            assert_eq!(known, resource["namespaced"].as_bool(), "{resource} in {group}");
        }
    }
}
