//! Changing stored objects.

use super::*;

fn patching(name: &str, target: Value, patch: Value) -> Value {
    let target = with(json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default"}), target);
    with_rule(name, "Secret", json!({"mutate": {"targets": [target], "patchStrategicMerge": patch}}))
}

fn trigger(name: &str, policy: &str) -> Value {
    labelled(secret_in("default", name, "1"), json!({"for": policy}))
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_trigger_changes_its_targets_once_for_each_update() {
    let (site, cluster) = bare().await;
    let (cluster, mut first) = (&cluster, controller(&site, &cluster, &[]).await);
    let is_open = json!({"all": [{"key": "{{target.data.log}}", "operator": "NotEquals", "value": "closed"}]});
    let patch = json!({"data": {"log": "{{@}}+{{request.object.metadata.labels.round}}"}});
    let mut policy = patching("notes", json!({"name": "log-*", "preconditions": is_open}), patch);
    policy["spec"]["rules"][0]["preconditions"] =
        json!({"all": [{"key": "{{request.operation}}", "operator": "Equals", "value": "UPDATE"}]});
    let [open, closed, other] =
        [("log-a", "a"), ("log-b", "closed"), ("other", "0")].map(|(name, log)| config_map(name, json!({"log": log})));
    cluster.create_all(&[open.clone(), closed.clone(), other.clone()]).await;
    enforce(cluster, &policy).await;
    let secret = cluster.create(&labelled(trigger("key", "notes"), json!({"round": "1"}))).await;
    let round = async |number: &str| edit(cluster, &secret, json!({"metadata": {"labels": {"round": number}}})).await;
    let version = round("2").await["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    cluster.wait_for(&open, "/data/log", "a+2").await;

    eventually("the update is on record", async || {
        let record =
            appears(cluster, &map_in("default", "tollgate-default-resources")).await["data"]["tasks-v1"].take();
        let record = record.as_str().unwrap().parse::<Value>().unwrap()["ClusterPolicy/notes (rule)"].take();
        record["handled"]["secrets"]["version"] == version && record["owed"] == json!({})
    })
    .await;
    first.kill();
    let mut second = controller(&site, cluster, &[]).await;
    second.wait_for_metric("tollgate_tasks", &["working"], 1.0).await;
    second.kill();
    round("3").await;
    let _third = controller(&site, cluster, &[]).await;
    cluster.wait_for(&open, "/data/log", "a+2+3").await;
    assert_eq!(
        [&appears(cluster, &closed).await["data"]["log"], &appears(cluster, &other).await["data"]["log"]],
        ["closed", "0"]
    );
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn existing_objects_are_changed_when_the_policy_comes() {
    let (_site, cluster, _server) = managing().await;
    let cluster = &cluster;
    cluster
        .create_all(&[
            trigger("key", "classic"),
            map_in("default", "a"),
            map_in("default", "b"),
            map_in("default", "c"),
        ])
        .await;
    let mut classic = patching("classic", json!({"name": "a"}), json!({"data": {"by": "rule"}}));
    classic["spec"]["mutateExistingOnPolicyUpdate"] = true.into();
    let in_cel = |name: &str, more: Value| {
        let expression = format!("Object{{metadata: Object.metadata{{labels: {{'{name}': object.metadata.name}}}}}}");
        let spec = json!({"evaluation": {"mutateExisting": {"enabled": true}}, "mutations": [apply_configuration(&expression)],
            "matchConstraints": {"resourceRules": [rule("", &["CREATE", "UPDATE"], &["secrets"])]}});
        kyverno("MutatingPolicy", name, with(spec, more))
    };
    let maps = with(rule("", &["UPDATE"], &["configmaps"]), json!({"resourceNames": ["b"]}));
    let found = "resource.Get('v1', 'configmaps', object.metadata.namespace, 'c')";
    for policy in [
        classic,
        in_cel("own", json!({})),
        in_cel("listed", json!({"targetMatchConstraints": {"resourceRules": [maps]}})),
        in_cel("found", json!({"targetMatchConstraints": {"expression": found}})),
    ] {
        enforce(cluster, &policy).await;
    }
    cluster.wait_for(&map_in("default", "b"), "/metadata/labels", json!({"listed": "b"})).await;
    cluster.wait_for(&map_in("default", "c"), "/metadata/labels", json!({"found": "c"})).await;
    cluster.wait_for(&trigger("key", ""), "/metadata/labels", json!({"for": "classic", "own": "key"})).await;
    assert_eq!(cluster.wait_for(&map_in("default", "a"), "/data/by", "rule").await["metadata"]["labels"], Value::Null);
    let new = cluster.create(&trigger("new", "none")).await;
    assert_eq!(
        new["metadata"]["labels"],
        json!({"for": "none", "own": "new"}),
        "one with targets leaves its trigger alone"
    );
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn policies_that_fight_or_trigger_themselves_are_stopped_and_named() {
    let (_site, cluster, server) = managing().await;
    let cluster = &cluster;
    let setting = |name: &str| {
        let mut policy = patching(name, json!({"name": "flag"}), json!({"data": {"by": name}}));
        policy["spec"]["rules"][0]["match"] = labelled_for("Secret", "both");
        policy
    };
    let child = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "{{request.object.metadata.name}}x",
        "data": {"metadata": {"labels": {"for": "endless"}}}});
    let endless = with_rule("endless", "ConfigMap", json!({"skipBackgroundRequests": false, "generate": child}));
    let calm = with_rule(
        "calm",
        "ConfigMap",
        json!({"generate": with(child, json!({"data": {"metadata": {"labels": {"for": "calm"}}}}))}),
    );
    let [red, blue] = ["red", "blue"].map(setting);
    for policy in [&red, &blue, &endless, &calm] {
        enforce(cluster, policy).await;
    }
    let seed = |name| labelled(map_in("default", name), json!({"for": name}));
    cluster.create_all(&[map_in("default", "flag"), seed("calm"), seed("endless")]).await;
    cluster.create(&trigger("key", "both")).await;
    says(cluster, &red, "it fights with ClusterPolicy/blue (rule) over ConfigMap default/flag").await;
    says(cluster, &blue, "it fights with ClusterPolicy/red (rule)").await;
    assert_eq!(says(cluster, &endless, "since it keeps triggering itself").await[0]["status"], "False");
    server.wait_for_metric("tollgate_task_writes_total", &["success"], 1.0 + 1.0 + 4.0).await;
    assert!(exists(cluster, &map_in("default", "calmx")).await && !exists(cluster, &map_in("default", "calmxx")).await);
}
