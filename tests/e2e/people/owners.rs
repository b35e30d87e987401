//! The kinds that namespace owners write and read.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, eventually};

use super::{approval, becomes, list, namespace_policy, on, request, state, wanting, words};
use crate::tools::{check, run};
use crate::{apply, assert_contains, laptop, site};

#[test]
fn a_namespace_policy_is_refused_for_whatever_could_reach_beyond_its_namespace_or_its_bounds() {
    let testing = |expression: &str| json!({"validations": [{"expression": expression}]});
    let on_rule = |rule: Value| json!({"matchConstraints": {"resourceRules": [rule]}});
    let patterns = Vec::from_iter((0..17).map(|i| format!("object.kind.matches('a{i}')")));
    for (spec, expected) in [
        (json!({"mutations": [json_patch("[]")]}), "mutations"),
        (json!({"paramKind": {"apiVersion": "v1", "kind": "Secret"}}), "paramKind"),
        (json!({"reads": [{"name": "a", "apiVersion": "v1", "kind": "Secret"}]}), "reads"),
        (json!({"pool": "other"}), "pool"),
        (json!({"matchConstraints": {"namespaceSelector": {"matchLabels": {"a": "b"}}}}), "namespaceSelector"),
        (on("", &["namespaces"]), "cannot match \"namespaces\""),
        (on("", &["resourcequotas"]), "cannot match"),
        (on("*", &["*"]), "cannot match"),
        (on("", &["pods/eviction"]), "cannot match"),
        (on("", &["deployments"]), "must have \"apps\""),
        (on_rule(rule("", &["DELETE"], &["pods"])), "CREATE, UPDATE or both"),
        (testing("authorizer.path('/').check('get').allowed()"), "undeclared reference to 'authorizer'"),
        (testing("authorizer.requestResource.check('get').allowed()"), "undeclared reference to 'authorizer'"),
        (testing("registry.pin('a.example.com/b') != ''"), "undeclared reference"),
        (testing("object.kind.matches(object.kind)"), "must be a plain string"),
        (testing(r"object.kind.matches('[\\pL\\pN]{1,253}')"), "too large"),
        (testing(&patterns.join(" || ")), "may have 16 regular expressions"),
        (testing(&format!("'{}' != ''", "a".repeat(17_000))), "at most 16 KiB"),
    ] {
        check(&site(&[namespace_policy("default", wanting("a", spec))]), "", &[pod("web")]).gives(2, &[expected]);
    }
    let homeless = with(wanting("a", json!({})), json!({"kind": "NamespacePolicy"}));
    check(&site(&[homeless]), "", &[pod("web")]).gives(2, &["metadata.namespace", "is missing"]);

    // A cluster-wide policy has the budget for each of these.
    let doubling = (0..21).fold("'abcdefgh' + object.kind".to_owned(), |text, _| format!("[{text}].map(s, s + s)[0]"));
    for (expression, expected) in [(busywork(100_000), "cost budget"), (format!("{doubling} != ''"), "limit exceeded")]
    {
        let heavy = validating("heavy", &expression, json!({}));
        check(&site(&[namespace_policy("default", heavy)]), "", &[pod("web")])
            .gives(1, &["NamespacePolicy/default/heavy", expected]);
    }
    let twins = ["a", "b"].map(|namespace| namespace_policy(namespace, wanting("owner", json!({}))));
    let pods = ["a", "default"].map(|namespace| within(namespace, pod("web")));
    let site = site(&twins);
    check(&site, "", &pods).gives(1, &["NamespacePolicy/a/owner", "1 allowed, 1 denied"]);
    run(&site, "lint policies").gives(0, &[]);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_namespace_has_a_bounded_number_of_policies_and_none_has_series_or_conditions_in_the_webhooks() {
    let site = site(&[]);
    let cluster = Cluster::start().await;
    cluster.install_kinds(&site).await;
    cluster.create_all(&["shop", "bank"].map(|name| namespace(name, json!({})))).await;
    let only_marked = json!({"matchConditions": [{"name": "a", "expression": "object.metadata.name == 'marked'"}]});
    let numbered = |i: usize| namespace_policy("shop", wanting(&format!("p{i:02}"), only_marked.clone()));
    for i in 0..60 {
        cluster.create(&numbered(i)).await;
    }
    let server = crate::join(&cluster, &site, &[]).await;

    state(&cluster, &numbered(19), "Enforced").await;
    state(&cluster, &numbered(20), "TooMany").await;
    let refusal = cluster.dry_run(&within("shop", pod("marked"))).await;
    assert_contains(refusal.text(), "NamespacePolicy 'shop/p19' denied request");
    assert!(!refusal.text().contains("p20"), "{}", refusal.text());
    assert_eq!(cluster.dry_run(&within("bank", pod("marked"))).await.status, 201);
    assert_contains(cluster.try_create(&numbered(60)).await.text(), "has 20 objects of this kind");
    assert_eq!(apply(&cluster, &within("bank", numbered(0))).await["reason"], "Enforced");

    let webhooks = cluster.get("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/tollgate").await;
    assert!(!webhooks.text().contains("marked") && !server.get("/metrics").await.text().contains("p19"));
    assert_eq!(server.metric("tollgate_policy_evaluations_total", &["\"NamespacePolicy\"", "deny"]).await, Some(20.0));
    cluster.send("DELETE", &Cluster::location(&numbered(0)), &Value::Null).await;
    state(&cluster, &numbered(20), "Enforced").await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn an_approval_is_for_one_version_of_one_request_and_excepts_nothing_outside_its_namespace() {
    let everything = json!({"matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["pods"]), rule("", &["UPDATE"], &["namespaces"])]}});
    let site = site(&[wanting("owner", everything)]);
    let (cluster, _server) = laptop(&site, &[]).await;
    cluster.create_all(&["shop", "bank"].map(|name| namespace(name, json!({})))).await;
    let status = async |namespace| cluster.dry_run(&within(namespace, pod("web"))).await.status;
    let asked = request("shop", "owner", json!({}));
    for missing in ["reason", "expiresAt"] {
        assert_contains(
            cluster.dry_run(&request("shop", "owner", json!({missing: null}))).await.text(),
            "Required value",
        );
    }
    let mistaken = with(asked.clone(), json!({"spec": {"policies": ["ownres"], "expiresAt": "2020-01-01T00:00:00Z"}}));
    let warnings = cluster.dry_run(&mistaken).await.warnings().concat();
    assert_contains(&warnings, "ownres");
    assert_contains(&warnings, "this time has passed");
    let warnings = cluster.try_create(&asked).await.warnings();
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert_contains(&warnings[0], "until it is approved");
    let approved = approval(&state(&cluster, &asked, "NotApproved").await);
    assert_eq!(status("shop").await, 422);

    cluster.create(&approved).await;
    state(&cluster, &asked, "Active").await;
    assert_eq!((status("shop").await, status("bank").await), (201, 422));
    let relabelled =
        cluster.send("PATCH", "/api/v1/namespaces/shop", &json!({"metadata": {"labels": {"a": "b"}}})).await;
    assert_contains(relabelled.text(), "owner says no");

    // Neither an edit that is taken back nor a new request of the same name has the approval.
    for reason in ["another", "it is being moved"] {
        cluster.send("PATCH", &Cluster::location(&asked), &json!({"spec": {"reason": reason}})).await;
    }
    cluster.wait_for(&asked, "/status/observedGeneration", 3).await;
    for object in [&asked, &approved] {
        state(&cluster, object, "ApprovalOutdated").await;
    }
    assert_eq!(status("shop").await, 422);
    cluster.send("DELETE", &Cluster::location(&asked), &Value::Null).await;
    state(&cluster, &approved, "NoSuchRequest").await;
    assert_eq!(apply(&cluster, &asked).await["reason"], "ApprovalOutdated");
    assert_eq!(status("shop").await, 422);

    let ended = request("bank", "owner", json!({"expiresAt": "2020-01-01T00:00:00Z"}));
    cluster.create(&with(approval(&cluster.create(&ended).await), json!({"metadata": {"name": "ended"}}))).await;
    state(&cluster, &ended, "Expired").await;
    assert_eq!(status("bank").await, 422);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_namespace_sees_its_own_partition_of_each_quota_that_binds_it() {
    let of_teams = json!({"namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "Exists"}]}, "partitionBy": "namespaceObject.metadata.labels.team"});
    let site = site(&[]);
    let (cluster, _server) = laptop(&site, &["--quota-horizon=1s"]).await;
    let teams = [("shop", "red"), ("shop-dev", "red"), ("bank", "blue")];
    cluster.create_all(&teams.map(|(name, team)| namespace(name, json!({"team": team})))).await;
    let limit = quota("teams", json!({"pods": "5"}), of_teams);
    cluster.create(&limit).await;
    cluster.wait_for(&limit, "/status/conditions/0/status", "True").await;
    cluster
        .create_all(
            &[("shop", "a"), ("shop-dev", "a"), ("shop-dev", "b"), ("bank", "a")]
                .map(|(home, name)| within(home, pod(name))),
        )
        .await;

    let places = [
        "/metadata/namespace",
        "/metadata/name",
        "/status/summary",
        "/status/usedHere/pods",
        "/status/partitions/0/key",
        "/status/partitions/1",
    ];
    let views = async || {
        list(&cluster, "/apis/tollgate.dev/v1/quotausages").await.iter().map(|it| words(it, &places)).collect()
    };
    let expected = ["bank teams pods: 1/5 1 blue", "shop teams pods: 3/5 1 red", "shop-dev teams pods: 3/5 2 red"];
    becomes(&expected, &views).await;

    let at = |namespace| format!("/apis/tollgate.dev/v1/namespaces/{namespace}/quotausages/teams");
    assert_eq!(cluster.send("PATCH", &at("bank"), &json!({"status": {"summary": "forged"}})).await.status, 200);
    assert_eq!(cluster.send("DELETE", &at("shop"), &Value::Null).await.status, 200);
    becomes(&expected, &views).await;
    cluster.send("PATCH", "/api/v1/namespaces/shop-dev", &json!({"metadata": {"labels": null}})).await;
    cluster.send("PATCH", &Cluster::location(&limit), &json!({"spec": {"hard": {"pods": "6"}}})).await;
    becomes(&["bank teams pods: 1/6 1 blue", "shop teams pods: 1/6 1 red"], &views).await;
    cluster.send("DELETE", &Cluster::location(&limit), &Value::Null).await;
    eventually("the views go with their quota", async || views().await == [""; 0]).await;
}
