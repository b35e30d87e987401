//! The reports that the controller keeps.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Signal, eventually};

use super::{annotated, becomes, list, on, wanting, words};
use crate::adoption::{cluster_policy, constraint, template};
use crate::tools::secret;
use crate::{assert_contains, site};

const OPEN: [&str; 2] = ["/apis/openreports.io/v1alpha1/reports", "/apis/openreports.io/v1alpha1/clusterreports"];

async fn reports(cluster: &Cluster, paths: [&str; 2]) -> Vec<Value> {
    [list(cluster, paths[0]).await, list(cluster, paths[1]).await].concat()
}

/// Gives a line for each result, and one with the passes of each report.
async fn lines(cluster: &Cluster, paths: [&str; 2]) -> Vec<String> {
    let places = ["/resources/0/namespace", "/resources/0/name", "/policy", "/result"];
    let of_one = |report: Value| {
        let results = report["results"].as_array().into_iter().flatten().map(|result| words(result, &places));
        Vec::from_iter(results.chain([format!("{} passes", words(&report, &["/metadata/namespace", "/summary/pass"]))]))
    };
    reports(cluster, paths).await.into_iter().flat_map(of_one).collect()
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn reports_follow_objects_policies_params_namespaces_and_exceptions() {
    let (site, cluster) = (site(&[]), Cluster::start().await);
    cluster.install_kinds(&site).await;
    cluster.create_all(&[namespace("shop", json!({"stage": "prod"})), namespace("bank", json!({}))]).await;
    let [web, db] = [within("shop", pod("web")), within("bank", pod("db"))];
    let in_prod = json!({"matchConstraints": {"namespaceSelector": {"matchLabels": {"stage": "prod"}}}});
    let owner = wanting("owner", in_prod);
    cluster.create_all(&[web.clone(), db.clone(), owner.clone(), config_map("names", json!({"bad": "db"}))]).await;
    let controller = site.start("controller", &[&cluster.kubeconfig("admin"), "--reports"]).await;
    let shown = async |expected: &[&str]| becomes(expected, async || lines(&cluster, OPEN).await).await;
    let change = async |object: &Value, change| {
        assert_eq!(cluster.send("PATCH", &Cluster::location(object), &change).await.status, 200)
    };
    shown(&["shop 0 passes", "shop web owner fail"]).await;

    let judged = async |cause| controller.metric("tollgate_report_judged_objects_total", &[cause]).await;
    change(&web, json!({"metadata": {"labels": {"owner": "a"}}})).await;
    shown(&["shop 1 passes"]).await;
    assert_eq!((judged("watch").await, judged("list").await), (Some(3.0), Some(0.0)));
    change(&namespace("bank", json!({})), json!({"metadata": {"labels": {"stage": "prod"}}})).await;
    shown(&["bank 0 passes", "bank db owner fail", "shop 1 passes"]).await;
    cluster.create(&super::namespace_policy("shop", wanting("own", json!({"validationActions": ["Warn"]})))).await;
    shown(&["bank 0 passes", "bank db owner fail", "shop 1 passes", "shop web shop/own warn"]).await;
    assert_eq!(judged("list").await, Some(2.0), "each change had only its own namespace listed");

    cluster.send("DELETE", &Cluster::location(&web), &Value::Null).await;
    let end = format!("{:.0}", jiff::Timestamp::now() + std::time::Duration::from_secs(12));
    cluster
        .create(&own(
            "PolicyException",
            "brief",
            with(on("", &["pods"]), json!({"policies": ["owner"], "expiresAt": end})),
        ))
        .await;
    shown(&["bank 0 passes", "bank db owner skip"]).await;
    shown(&["bank 0 passes", "bank db owner fail"]).await;

    cluster.send("DELETE", &Cluster::location(&owner), &Value::Null).await;
    let params = json!({"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}, "paramRef": {"name": "names", "namespace": "default"}});
    cluster.create(&validating("names", "object.metadata.name != params.data.bad", params)).await;
    shown(&["bank 0 passes", "bank db names fail"]).await;
    change(&config_map("names", json!({})), json!({"data": {"bad": "other"}})).await;
    shown(&["bank 1 passes"]).await;
    change(&config_map("names", json!({})), json!({"data": null})).await;
    shown(&["bank 0 passes", "bank db names error"]).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_new_leader_writes_only_what_has_changed_in_the_format_that_the_cluster_has() {
    let quoting = json!({"validations": [{"expression": "false", "messageExpression": "'it has ' + object.data.key"}]});
    let about = json!({"policies.kyverno.io/severity": "high", "policies.kyverno.io/category": "Basics"});
    let site = site(&[
        annotated(cluster_policy("kyverno", "a", json!({})), about),
        template("Labels"),
        constraint("gatekeeper", "a", json!({})),
        policy("quoting", with(on("", &["secrets"]), quoting)),
        validating("names", "object.metadata.name != 'shop'", on("", &["namespaces"])),
    ]);
    let cluster = Cluster::start().await;
    for (kind, scope) in [("PolicyReport", "Namespaced"), ("ClusterPolicyReport", "Cluster")] {
        let name = format!("{}s.wgpolicyk8s.io", kind.to_lowercase());
        let mut definition = with(
            definition(kind, &["v1alpha2"], json!({})),
            json!({"metadata": {"name": name}, "spec": {"group": "wgpolicyk8s.io", "scope": scope}}),
        );
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        cluster.define(&definition).await;
    }
    let paths = ["/apis/wgpolicyk8s.io/v1alpha2/policyreports", "/apis/wgpolicyk8s.io/v1alpha2/clusterpolicyreports"];
    cluster.create(&namespace("shop", json!({}))).await;
    let stored = cluster.create(&within("shop", pod("web"))).await;
    let foreign = json!({"apiVersion": "wgpolicyk8s.io/v1alpha2", "kind": "PolicyReport", "metadata": {"name": "other", "namespace": "default"}, "summary": {"pass": 9}});
    cluster.create_all(&[within("shop", secret("key", "hunter2")), pod("gone"), foreign]).await;

    let flags = [&*cluster.kubeconfig("admin"), "--reports"].map(str::to_owned);
    let mut first = site.start("controller", &[&flags[0], &flags[1]]).await;
    let lasting = [
        "4 passes",
        "default 9 passes",
        "shop 0 passes",
        "shop key quoting fail",
        "shop names fail",
        "shop web gatekeeper fail",
        "shop web kyverno fail",
    ];
    let mut all =
        [&lasting[..], &["default 0 passes", "default gone kyverno fail", "default gone gatekeeper fail"]].concat();
    all.sort();
    becomes(&all, async || lines(&cluster, paths).await).await;
    let before = reports(&cluster, paths).await;
    let results = before.iter().filter_map(|report| report["results"].as_array()).flatten();
    let result = results.clone().find(|it| it["policy"] == "kyverno" && it["resources"][0]["name"] == "web").unwrap();
    assert_eq!(
        words(result, &["/source", "/rule", "/severity", "/category", "/resources/0/apiVersion", "/resources/0/kind"]),
        "tollgate label high Basics v1 Pod"
    );
    assert_eq!(result["resources"][0]["uid"], stored["metadata"]["uid"]);
    assert_contains(result["message"].as_str().unwrap(), "it lacks a");
    assert!(!json!(before).to_string().contains("aHVudGVyMg"));
    first.wait_for_metric("tollgate_report_namespace_violations", &["\"shop\""], 3.0).await;
    first.wait_for_metric("tollgate_report_policy_violations", &["/kyverno"], 2.0).await;

    first.signal(Signal::INT);
    first.exit().await;
    cluster.send("DELETE", &Cluster::location(&pod("gone")), &Value::Null).await;
    let second = site.start("controller", &[&flags[0], &flags[1]]).await;
    becomes(&lasting, async || lines(&cluster, paths).await).await;
    eventually("the leader has settled", async || {
        second.metric("tollgate_report_left_out_results", &[]).await == Some(0.0)
    })
    .await;
    assert!(reports(&cluster, paths).await.iter().all(|report| before.contains(report)));
    assert_eq!(second.metric("tollgate_kept_writes_total", &[]).await, Some(1.0));
    assert_eq!(cluster.get(OPEN[0]).await.status, 404);
}
