//! The life of generated objects.

use super::*;
use crate::tools::library;

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_synchronized_object_follows_its_trigger_and_its_policy() {
    let (_site, cluster, _server) = managing().await;
    let (cluster, policy) = (&cluster, generating("kept", json!({})));
    cluster.create(&space("older", "kept")).await;
    enforce(cluster, &policy).await;
    assert_eq!(cluster.dry_run(&space("dry", "kept")).await.status, 201);
    let shop = cluster.create(&space("shop", "kept")).await;
    let made = appears(cluster, &map_in("shop", "kept")).await;
    let label = |name: &str| format!("generate.kyverno.io/{name}");
    assert_eq!(
        made["metadata"]["labels"],
        json!({"app.kubernetes.io/managed-by": "kyverno", label("policy-name"): "kept", label("policy-namespace"): "",
            label("rule-name"): "rule", label("trigger-group"): "", label("trigger-version"): "v1", label("trigger-kind"): "Namespace",
            label("trigger-namespace"): "", label("trigger-uid"): shop["metadata"]["uid"]})
    );
    assert!(!exists(cluster, &map_in("older", "kept")).await);

    for changes in
        [json!({"data": {"value": "mine"}}), json!({"data": {"more": "x"}}), json!({"metadata": {"labels": null}})]
    {
        edit(cluster, &made, changes).await;
        cluster.wait_for(&made, "/data", json!({"value": "one"})).await;
        let back = cluster.wait_for(&made, "/metadata/labels", made["metadata"]["labels"].clone()).await;
        assert_eq!(back["metadata"]["uid"], made["metadata"]["uid"]);
    }
    delete(cluster, &made).await;
    appears(cluster, &made).await;

    // An update of an older trigger counts as well.
    edit(cluster, &space("older", ""), json!({"metadata": {"labels": {"touched": "yes"}}})).await;
    appears(cluster, &map_in("older", "kept")).await;
    edit(cluster, &policy, generating("kept", json!({"data": {"data": {"value": null, "other": "two"}}}))).await;
    cluster.wait_for(&made, "/data", json!({"other": "two"})).await;
    edit(cluster, &shop, json!({"metadata": {"labels": {"for": null}}})).await;
    goes(cluster, &made).await;
    delete(cluster, &policy).await;
    goes(cluster, &map_in("older", "kept")).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn other_objects_are_made_once_or_outlive_their_policy() {
    let (_site, cluster, _server) = managing().await;
    let cluster = &cluster;
    let once = generating("once", json!({"synchronize": false, "generateExisting": true}));
    let orphans = generating("orphans", json!({"orphanDownstreamOnPolicyDelete": true}));
    let last = generating("last", json!({}));
    cluster.create_all(&[space("a", "once"), space("b", "once")]).await;
    for policy in [&once, &orphans, &last] {
        enforce(cluster, policy).await;
    }
    cluster.create_all(&[space("c", "orphans"), space("d", "last")]).await;
    edit(cluster, &appears(cluster, &map_in("a", "once")).await, json!({"data": {"value": "mine"}})).await;
    delete(cluster, &appears(cluster, &map_in("b", "once")).await).await;
    catch_up(cluster, &once).await;
    for (policy, namespace) in [(&once, "a"), (&orphans, "c"), (&last, "d")] {
        appears(cluster, &map_in(namespace, policy["metadata"]["name"].as_str().unwrap())).await;
        delete(cluster, policy).await;
    }
    goes(cluster, &map_in("d", "last")).await;
    cluster.wait_for(&map_in("default", "tollgate-default-resources"), "/data/tasks-v1", "{}").await;
    assert_eq!(appears(cluster, &map_in("a", "once")).await["data"]["value"], "mine");
    assert!(!exists(cluster, &map_in("b", "once")).await && exists(cluster, &map_in("c", "orphans")).await);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn copies_follow_their_sources() {
    let (_site, cluster, _server) = managing().await;
    let (cluster, one) = (&cluster, copying("one", "source"));
    let list = json!({"namespace": "default", "kinds": ["v1/Secret", "v1/ConfigMap"], "selector": {"matchLabels": {"shared": "yes"}}});
    let many =
        generating("many", json!({"apiVersion": null, "kind": null, "name": null, "data": null, "cloneList": list}));
    enforce(cluster, &one).await;
    enforce(cluster, &many).await;
    cluster.create_all(&[space("a", "one"), space("b", "many")]).await;
    says(cluster, &one, "the source Secret default/source does not exist").await;

    let owner = json!({"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "maker", "uid": "1"}]});
    let source = cluster.create(&with(secret_in("default", "source", "1"), json!({"metadata": owner}))).await;
    let copy = cluster.wait_for(&secret_in("a", "one", ""), "/data/key", "MQ==").await;
    assert_eq!(copy["metadata"]["labels"]["generate.kyverno.io/source-uid"], source["metadata"]["uid"]);
    assert_eq!(copy["metadata"]["ownerReferences"], Value::Null);
    edit(cluster, &source, json!({"stringData": {"key": "2"}, "metadata": {"labels": {"shared": "yes"}}})).await;
    cluster.wait_for(&copy, "/data/key", "Mg==").await;
    cluster.create(&labelled(map_in("default", "settings"), json!({"shared": "yes"}))).await;
    appears(cluster, &secret_in("b", "source", "")).await;
    appears(cluster, &map_in("b", "settings")).await;

    delete(cluster, &source).await;
    goes(cluster, &copy).await;
    goes(cluster, &secret_in("b", "source", "")).await;
    delete(cluster, &many).await;
    eventually("the rule is forgotten", async || {
        !appears(cluster, &map_in("default", "tollgate-default-resources")).await["data"].to_string().contains("many")
    })
    .await;
    assert!(exists(cluster, &map_in("b", "settings")).await, "a copy outlives its policy");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_loop_makes_an_object_for_each_element_and_they_go_with_their_trigger() {
    let (_site, cluster, _server) = managing().await;
    let cluster = &cluster;
    let entry = json!({"list": "split(request.object.data.teams, ',')", "apiVersion": "v1", "kind": "Secret", "namespace": "default",
        "context": [{"name": "upper", "variable": {"jmesPath": "to_upper(element)"}}],
        "preconditions": {"all": [{"key": "{{element}}", "operator": "NotEquals", "value": "none"}]},
        "name": "team-{{element}}", "data": {"stringData": {"key": "{{upper}}"}}});
    enforce(cluster, &with_rule("teams", "ConfigMap", json!({"generate": {"synchronize": true, "foreach": [entry]}})))
        .await;
    let trigger =
        cluster.create(&labelled(config_map("teams", json!({"teams": "none,a,b"})), json!({"for": "teams"}))).await;
    cluster.wait_for(&secret_in("default", "team-b", ""), "/data/key", "Qg==").await;
    assert!(!exists(cluster, &secret_in("default", "team-none", "")).await);
    delete(cluster, &trigger).await;
    for name in ["team-a", "team-b"] {
        goes(cluster, &secret_in("default", name, "")).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn the_librarys_policies_run_from_files_and_rest_when_nothing_changes() {
    let site = site(&[library("default-network-policy"), library("copy-pull-secret")]);
    let cluster = &Cluster::start().await;
    cluster.create_all(&["tollgate", "older"].map(|name| namespace(name, json!({})))).await;
    let source = cluster.create(&secret_in("tollgate", "pull-secret", "1")).await;
    let server = crate::join(cluster, &site, &[MANAGE]).await;
    server.wait_for_metric("tollgate_tasks", &["working"], 2.0).await;
    let [copy, older] = ["shop", "older"].map(|name| secret_in(name, "pull-secret", ""));
    let rules = |name| {
        within(
            name,
            json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "default"}}),
        )
    };
    cluster.create(&namespace("shop", json!({}))).await;
    let made = appears(cluster, &rules("shop")).await;
    edit(cluster, &made, json!({"spec": {"egress": [{}], "ingress": [{}]}})).await;
    cluster.wait_for(&made, "/spec", made["spec"].clone()).await;
    edit(cluster, &source, json!({"stringData": {"key": "2"}})).await;
    for copy in [&copy, &older, &secret_in("default", "pull-secret", "")] {
        cluster.wait_for(copy, "/data/key", "Mg==").await;
    }
    assert!(
        !exists(cluster, &rules("older")).await && !exists(cluster, &secret_in("kube-system", "pull-secret", "")).await
    );

    // Only the namespace that is created now leads to writes.
    let before = writes(&server).await;
    edit(cluster, &namespace("shop", json!({})), json!({"metadata": {"labels": {"team": "a"}}})).await;
    cluster.create(&namespace("last", json!({}))).await;
    appears(cluster, &rules("last")).await;
    appears(cluster, &secret_in("last", "pull-secret", "")).await;
    server.wait_for_metric("tollgate_task_writes_total", &[], before + 2.0).await;
    delete(cluster, &source).await;
    goes(cluster, &copy).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn an_object_stays_when_a_lookup_or_an_exception_ends_the_match() {
    let (_site, cluster, _server) = adopting(&[MANAGE, "--exception-namespaces=default"]).await;
    let (cluster, mut policy) = (&cluster, generating("first", json!({})));
    let call = json!({"urlPath": "/api/v1/namespaces/{{request.object.metadata.name}}/configmaps", "jmesPath": "length(items)"});
    policy["spec"]["rules"][0]["context"] = json!([{"name": "maps", "apiCall": call}]);
    policy["spec"]["rules"][0]["preconditions"] =
        json!({"all": [{"key": "{{maps}}", "operator": "Equals", "value": 0}]});
    let spec = json!({"match": {"any": [{"resources": {"names": ["spared"]}}]}, "exceptions": [{"policyName": "first", "ruleNames": ["rule"]}]});
    enforce(cluster, &policy).await;
    let shop = cluster.create(&space("shop", "first")).await;
    let made = appears(cluster, &map_in("shop", "first")).await;
    edit(cluster, &shop, json!({"metadata": {"labels": {"team": "a"}}})).await;
    cluster
        .create(&within("default", with(kyverno("CleanupPolicy", "spare", spec), json!({"kind": "PolicyException"}))))
        .await;
    eventually("the exception counts", async || {
        let name = format!("try-{}", fastrand::u32(..));
        let names = json!({"spec": {"match": {"any": [{"resources": {"names": ["try-*"]}}]}}});
        cluster.send("PATCH", "/apis/kyverno.io/v2/namespaces/default/policyexceptions/spare", &names).await;
        cluster.create(&space(&name, "first")).await;
        catch_up(cluster, &policy).await;
        !exists(cluster, &map_in(&name, "first")).await
    })
    .await;
    assert_eq!(appears(cluster, &made).await["metadata"]["uid"], made["metadata"]["uid"]);
}
