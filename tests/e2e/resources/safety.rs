//! What tasks must not touch, leak or hand out.

use super::*;
use crate::assert_contains;

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn without_the_flag_a_policy_is_not_ready_and_its_validations_are_enforced() {
    let (site, cluster, _server) = adopting(&[]).await;
    let mut mixed = crate::adoption::cluster_policy("mixed", "owner", json!({}));
    mixed["spec"]["rules"].as_array_mut().unwrap().push(generating("mixed", json!({}))["spec"]["rules"][0].take());
    cluster.create(&mixed).await;
    assert_eq!(says(&cluster, &mixed, "needs the controller's --manage-resources").await[0]["status"], "False");
    assert_contains(cluster.dry_run(&pod("web")).await.text(), "it lacks owner");
    assert_eq!(cluster.dry_run(&labelled(pod("web"), json!({"owner": "a"}))).await.status, 201);

    site.write_documents("policies.yaml", &[generating("filed", json!({}))]);
    let mut refused = tollgate_rig::Process::start(&mut site.command("serve", &[]));
    assert!(!refused.exit().await.success());
    assert_contains(&refused.log(), "it acts on stored objects, which needs --manage-resources");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn objects_of_others_are_reported_and_those_of_kyverno_taken_over() {
    let (_site, cluster, server) = managing().await;
    let (cluster, policy) = (&cluster, generating("shared", json!({"generateExisting": true})));
    let rival = with(
        generating("shared", json!({"data": {"data": {"value": "rival"}}})),
        json!({"metadata": {"name": "rival"}}),
    );
    let made = cluster.create(&space("kyvernos", "shared")).await;
    cluster.create(&space("taken", "shared")).await;
    let labels = json!({"app.kubernetes.io/managed-by": "kyverno", "generate.kyverno.io/policy-name": "shared",
        "generate.kyverno.io/rule-name": "rule", "generate.kyverno.io/trigger-uid": made["metadata"]["uid"]});
    let theirs = cluster.create(&labelled(map_in("kyvernos", "shared"), labels.clone())).await;
    let copied = cluster.create(&labelled(map_in("default", "copied-by-hand"), labels)).await;
    let mine = cluster.create(&map_in("taken", "shared")).await;
    enforce(cluster, &policy).await;
    says(cluster, &policy, "ConfigMap taken/shared exists and is left as it is, since somebody else has made it").await;
    assert_eq!(cluster.wait_for(&theirs, "/data/value", "one").await["metadata"]["uid"], theirs["metadata"]["uid"]);

    enforce(cluster, &rival).await;
    edit(cluster, &made, json!({"metadata": {"labels": {"team": "a"}}})).await;
    says(cluster, &rival, "since the policy shared has made it").await;
    delete(cluster, &rival).await;
    delete(cluster, &policy).await;
    goes(cluster, &theirs).await;
    server.wait_for_log("it has the policy's labels, but somebody else has set them").await;
    assert_eq!([appears(cluster, &mine).await, appears(cluster, &copied).await], [mine, copied]);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn an_author_needs_the_rights_that_a_policy_uses_and_a_tenant_stays_at_home() {
    let (_site, cluster, server) = managing().await;
    let cluster = &cluster;
    cluster.create_all(&[namespace("shop", json!({})), secret_in("default", "source", "1")]).await;
    cluster.grant(&["create"], "kyverno.io", &["policies", "clusterpolicies"]).await;
    cluster.kubectl(&["-n", "shop", "create", "role", "own", "--verb=*", "--resource=configmaps,rolebindings"]);
    cluster.kubectl(&["-n", "shop", "create", "rolebinding", "own", "--role=own", "--user=limited"]);
    let local = |generate: Value| {
        let own = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "made", "namespace": "shop", "data": {}});
        within(
            "shop",
            with(with_rule("local", "ConfigMap", json!({"generate": with(own, generate)})), json!({"kind": "Policy"})),
        )
    };
    let as_tenant = async |policy: &Value| {
        let headers = [("authorization", "Bearer limited"), ("content-type", "application/json")];
        let path = format!("{}?dryRun=All", Cluster::collection(policy));
        cluster.client().await.send("POST", &path, &headers, policy.to_string()).await.unwrap()
    };
    eventually("the tenant may apply what it could do itself", async || {
        as_tenant(&local(json!({}))).await.status == 201
    })
    .await;
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding"});
    for (policy, text) in [
        (
            local(json!({"kind": "Secret"})),
            "would create secrets in the namespace shop, and you may not do that yourself",
        ),
        (local(json!({"kind": "{{request.object.data.kind}}"})), "would create *.* in the namespace shop"),
        (local(binding), "would bind clusterroles.rbac.authorization.k8s.io"),
        (local(json!({"namespace": "default"})), "generate.namespace: must be the namespace of the policy"),
        (
            local(json!({"data": null, "clone": {"namespace": "default", "name": "a"}})),
            "clone.namespace: must be the namespace of the policy",
        ),
        (generating("wide", json!({})), "in all namespaces, and you may not do that yourself"),
    ] {
        assert_contains(as_tenant(&policy).await.text(), text);
    }

    let elsewhere = "generator.Apply('default', [{'apiVersion': dyn('v1'), 'kind': dyn('ConfigMap'), 'metadata': dyn({'name': 'escaped'})}])";
    let spec = json!({"matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["configmaps"])]}, "generate": [{"expression": elsewhere}]});
    let escaping = within("shop", kyverno("NamespacedGeneratingPolicy", "escaping", spec));
    enforce(cluster, &escaping).await;
    cluster.create(&map_in("shop", "trigger")).await;
    says(cluster, &escaping, "a namespaced policy acts only in its own namespace").await;
    assert!(!exists(cluster, &map_in("default", "escaped")).await);

    // While nobody can check an author, only these policies are refused.
    server.signal(tollgate_rig::Signal::KILL);
    assert_contains(
        cluster.dry_run(&local(json!({}))).await.text(),
        "failed calling webhook \\\"check-closed.tollgate.dev",
    );
    assert_eq!(cluster.dry_run(&crate::adoption::cluster_policy("plain", "owner", json!({}))).await.status, 201);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn what_only_admission_knows_is_refused_by_name() {
    let (_site, cluster, _server) = managing().await;
    let on = |resources: Value| json!({"match": {"any": [{"resources": resources}]}});
    for (i, (changes, text)) in [
        (
            json!({"generate": {"data": {"data": {"by": "{{request.userInfo.username}}"}}}}),
            "the variable request.userInfo",
        ),
        (json!({"exclude": {"any": [{"clusterRoles": ["cluster-admin"]}]}}), "subjects, roles or clusterRoles"),
        (on(json!({"kinds": ["Namespace"], "operations": ["DELETE"]})), "the operation DELETE as a trigger"),
        (on(json!({"kinds": ["Pod/exec"]})), "the subresource exec as a trigger"),
    ]
    .into_iter()
    .enumerate()
    {
        let mut policy = generating(&format!("policy-{i}"), json!({}));
        policy["spec"]["rules"][0] = with(policy["spec"]["rules"][0].take(), changes);
        assert_contains(&cluster.try_create(&policy).await.warnings().concat(), text);
        assert_eq!(says(&cluster, &policy, text).await[0]["status"], "False");
    }
    let of_pods =
        json!({"data": {"data": {"serviceAccountName": "{{request.object.spec.serviceAccountName || 'none'}}"}}});
    enforce(&cluster, &generating("of-pods", of_pods)).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn tasks_have_their_own_rights_and_show_no_secret() {
    const CANARY: &str = "canary-4f1b";
    let (_site, cluster, server) = adopting(&[MANAGE, "--manage-resources-as=limited", "--log-level=trace"]).await;
    let (cluster, policy) = (&cluster, copying("copy", "source"));
    cluster.create_all(&[secret_in("default", "source", CANARY), policy.clone()]).await;
    says(cluster, &policy, "cannot get namespaces: the controller lacks a right").await;
    cluster.grant(&["get", "list", "watch"], "", &["namespaces", "secrets"]).await;
    says(cluster, &policy, "Ready").await;
    cluster.create(&space("shop", "copy")).await;
    says(cluster, &policy, "resources: [secrets]} to the chart's rbac.managed").await;

    let quoting = json!({"matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["secrets"])]},
        "validations": [{"expression": "false", "messageExpression": "'no ' + object.data.key"}]});
    let [refusing, binding] = native("quoting", quoting, json!({}));
    cluster.create_all(&[refusing, binding.clone()]).await;
    eventually("Secrets are refused", async || cluster.dry_run(&secret_in("shop", "a", "a")).await.status != 201).await;
    cluster.grant(&["create", "update", "delete"], "", &["secrets"]).await;
    let conditions = says(cluster, &policy, "the cause is withheld").await;
    delete(cluster, &binding).await;
    let encoded = appears(cluster, &secret_in("shop", "copy", "")).await["data"]["key"].as_str().unwrap().to_owned();
    let record = appears(cluster, &map_in("default", "tollgate-default-resources")).await;
    let events = cluster.get("/api/v1/events").await;
    for text in [
        server.log(),
        conditions.to_string(),
        record.to_string(),
        events.text().into(),
        server.get("/metrics").await.text().into(),
    ] {
        assert!(!text.contains(CANARY) && !text.contains(&encoded), "{text}");
    }
}
