//! Deleting stored objects by a schedule.

use super::*;

/// A seventh field is the second.
const EVERY_SECOND: &str = "* * * * * * *";

fn marked(namespace: &str, name: &str, policy: &str, state: &str) -> Value {
    within(namespace, labelled(config_map(name, json!({"state": state})), json!({"for": policy})))
}

pub(super) fn cleanup(kind: &str, name: &str) -> Value {
    let conditions = json!({"all": [{"key": "{{target.data.state}}", "operator": "Equals", "value": "old"}]});
    kyverno(
        kind,
        name,
        json!({"schedule": EVERY_SECOND, "match": labelled_for("ConfigMap", name), "conditions": conditions,
        "exclude": {"any": [{"resources": {"names": ["kept-*"]}}]}}),
    )
}

fn deleting(name: &str, condition: &str) -> Value {
    let constraints = json!({"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}],
        "objectSelector": {"matchLabels": {"for": name}}});
    kyverno(
        "DeletingPolicy",
        name,
        json!({"schedule": EVERY_SECOND, "matchConstraints": constraints,
        "variables": [{"name": "state", "expression": "object.data.state"}], "conditions": [{"name": "old", "expression": condition}]}),
    )
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn only_what_a_policy_selects_is_deleted() {
    let (_site, cluster, _server) = adopting(&[MANAGE, "--exception-namespaces=default"]).await;
    let cluster = &cluster;
    cluster.create(&namespace("shop", json!({}))).await;
    let exception = json!({"policyRefs": [{"kind": "DeletingPolicy", "name": "cel"}], "reportResult": "pass",
        "matchConditions": [{"name": "kept", "expression": "object.metadata.name.startsWith('kept')"}]});
    cluster.create(&within("default", kyverno("PolicyException", "kept", exception))).await;
    let (mut doomed, mut spared) = (Vec::new(), vec![marked("default", "elsewhere", "local", "old")]);
    for policy in ["classic", "local", "cel"] {
        doomed.push(marked("shop", policy, policy, "old"));
        spared.extend([
            marked("shop", &format!("new-{policy}"), policy, "new"),
            marked("shop", &format!("kept-{policy}"), policy, "old"),
            marked("kube-system", policy, policy, "old"),
            with(marked("shop", &format!("odd-{policy}"), policy, ""), json!({"data": null})),
        ]);
    }
    spared.extend([marked("shop", "later", "later", "old"), marked("shop", "unread", "unread", "old")]);
    cluster.create_all(&[doomed.clone(), spared.clone()].concat()).await;
    let later = with(cleanup("ClusterCleanupPolicy", "later"), json!({"spec": {"schedule": "0 0 1 1 * 2099"}}));
    // The destination is not listed, so the lookup fails, and CEL would pass over that.
    let unread =
        deleting("unread", "http.Get('https://127.0.0.1:1/unlisted').isUsed == false || variables.state == 'old'");
    let policies = [
        cleanup("ClusterCleanupPolicy", "classic"),
        within("shop", cleanup("CleanupPolicy", "local")),
        deleting("cel", "variables.state == 'old'"),
    ];
    for policy in [&later, &unread].into_iter().chain(&policies) {
        enforce(cluster, policy).await;
    }
    for object in &doomed {
        goes(cluster, object).await;
    }
    says(cluster, &policies[2], "for ConfigMap shop/odd-cel").await;
    says(cluster, &unread, "for ConfigMap shop/unread").await;
    for object in &spared {
        assert!(exists(cluster, object).await, "{object}");
    }
    spared.retain(|it| it["metadata"]["name"] == "odd-classic");
    delete(cluster, &spared[0]).await;
    eventually("the run is in the status", async || {
        appears(cluster, &policies[0]).await["status"]["lastExecutionTime"].is_string()
    })
    .await;
    let reply =
        cluster.try_create(&with(later, json!({"metadata": {"name": "bad"}, "spec": {"schedule": "often"}}))).await;
    crate::assert_contains(reply.text(), "spec.schedule: is no cron schedule");
}
