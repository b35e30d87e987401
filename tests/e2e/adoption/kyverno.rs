//! Kyverno's policies, exceptions and ConfigMap as objects.

use serde_json::{Value, json};
use tollgate_rig::eventually;
use tollgate_rig::fixtures::*;

use super::*;
use crate::assert_contains;

pub fn in_cel(kind: &str, name: &str, spec: Value) -> Value {
    let own = json!({"validationActions": ["Deny"], "matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["configmaps"])]}});
    object("policies.kyverno.io/v1", kind, name, with(own, spec))
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn policies_are_enforced_and_get_kyvernos_status() {
    let (_site, cluster, server) = adopting(&[]).await;
    let owner = cluster_policy("owner", "owner", json!({}));
    let status = enforce(&cluster, &owner).await;
    let ready = &status["conditions"][0];
    assert_eq!([&ready["reason"], &ready["message"]], ["Succeeded", "Ready"]);
    assert_eq!(status["conditions"][1], Value::Null, "a policy on pods needs no warning");
    assert_eq!(status["rulecount"], json!({"validate": 1, "mutate": 0, "generate": 0, "verifyimages": 0}));
    assert_contains(&refusal(&cluster, &pod("web")).await, "it lacks owner");
    assert_eq!(
        server.metric("tollgate_policy_evaluations_total", &["\"ClusterPolicy/owner\"", "deny"]).await,
        Some(1.0)
    );
    let table = cluster.kubectl(&["get", "cpol", "--no-headers"]);
    assert_eq!(table.split_whitespace().take(5).collect::<Vec<_>>(), ["owner", "true", "true", "True", "Ready"]);

    // Policies of different kinds may share a name.
    let named =
        in_cel("ValidatingPolicy", "owner", json!({"validations": [{"expression": "object.metadata.name != 'bad'"}]}));
    cluster.create(&named).await;
    cluster.kubectl(&["wait", "--for=jsonpath={.status.conditionStatus.ready}=true", "vpol/owner"]);
    assert_contains(&refusal(&cluster, &config_map("bad", json!({}))).await, "Policy owner failed");

    // A kind is matched by its resource as soon as the cluster has its definition.
    let on_widgets =
        cluster_policy("widgets", "size", json!({"match": {"any": [{"resources": {"kinds": ["Widget"]}}]}}));
    assert_contains(&cluster.try_create(&on_widgets).await.warnings().concat(), "is not known");
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let definition = json!({"group": "example.com", "scope": "Cluster", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
    cluster
        .define(&object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", definition))
        .await;
    let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/tollgate";
    eventually("the resource is registered", async || cluster.get(webhooks).await.text().contains("[\"widgets\"]"))
        .await;
    assert_contains(&refusal(&cluster, &object("example.com/v1", "Widget", "a", Value::Null)).await, "it lacks size");

    for (broken, expected) in [
        (cluster_policy("a", "a", json!({"validate": {"pattern": null, "patern": {}}})), "patern"),
        (
            cluster_policy(
                "a",
                "a",
                json!({"preconditions": {"all": [{"key": "{{ a[ }}", "operator": "Equals", "value": 1}]}}),
            ),
            "preconditions",
        ),
        (
            cluster_policy(
                "a",
                "a",
                json!({"validate": {"pattern": null, "cel": {"expressions": [{"expression": "1 +"}]}}}),
            ),
            "of the rule \"label\"",
        ),
        (in_cel("ValidatingPolicy", "a", json!({"validations": [{"expression": "1 +"}]})), "Syntax error"),
    ] {
        assert_contains(&refusal(&cluster, &broken).await, expected);
    }

    assert_eq!(refusal(&cluster, &labelled(pod("web"), json!({"owner": "a"}))).await, "");

    cluster.send("DELETE", &Cluster::location(&owner), &Value::Null).await;
    until_allowed(&cluster, &pod("web")).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn exceptions_and_filters_count_only_from_where_the_operator_says() {
    let (_site, cluster, _server) =
        adopting(&["--exception-namespaces=platform", "--kyverno-config=platform/settings"]).await;
    cluster.create_all(&["platform", "tenant"].map(|name| namespace(name, json!({})))).await;
    enforce(&cluster, &cluster_policy("owner", "owner", json!({}))).await;
    enforce(&cluster, &in_cel("ValidatingPolicy", "maps", json!({"validations": [{"expression": "false"}]}))).await;
    let for_rule = json!({"exceptions": [{"policyName": "owner", "ruleNames": ["label"]}], "match": {"any": [{"resources": {"names": ["old"]}}]}});
    let for_cel = json!({"policyRefs": [{"kind": "ValidatingPolicy", "name": "maps"}], "matchConditions": [{"name": "old", "expression": "object.metadata.name == 'old'"}]});
    let exceptions = [
        (object("kyverno.io/v2", "PolicyException", "old", for_rule), pod("old")),
        (object("policies.kyverno.io/v1", "PolicyException", "old", for_cel), config_map("old", json!({}))),
    ];
    for (exception, _) in &exceptions {
        let reply = cluster.try_create(&within("tenant", exception.clone())).await;
        assert_contains(&reply.warnings().concat(), "--exception-namespaces");
    }
    // Once a later object is in force, the exceptions have been seen.
    enforce(&cluster, &cluster_policy("later", "a", json!({"match": {"any": [{"resources": {"kinds": ["Secret"]}}]}})))
        .await;
    for (exception, excepted) in exceptions {
        assert_ne!(refusal(&cluster, &excepted).await, "");
        cluster.create(&within("platform", exception)).await;
        until_allowed(&cluster, &excepted).await;
        assert_ne!(refusal(&cluster, &with(excepted, json!({"metadata": {"name": "new"}}))).await, "");
    }

    assert_eq!(refusal(&cluster, &within("kube-public", pod("web"))).await, "", "a default filter");
    let settings = within("platform", config_map("old", json!({"resourceFilters": "[*,tenant,*]"})));
    cluster.send("DELETE", "/apis/policies.kyverno.io/v1/validatingpolicies/maps", &Value::Null).await;
    let settings = with(settings, json!({"metadata": {"name": "settings"}}));
    until_allowed(&cluster, &settings).await;
    cluster.create(&settings).await;
    until_allowed(&cluster, &within("tenant", pod("web"))).await;
    eventually("the default filters are gone", async || {
        !refusal(&cluster, &within("kube-public", pod("web"))).await.is_empty()
    })
    .await;
}
