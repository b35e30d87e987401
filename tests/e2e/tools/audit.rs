//! `tollgate audit`, and the controller's audits.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Web, eventually};

use super::{on, run, secret};
use crate::{apply, assert_contains, join, site};

fn owned() -> Value {
    validating(
        "owned",
        "has(object.metadata.labels) && 'owner' in object.metadata.labels",
        json!({"validationActions": ["Audit"]}),
    )
}

/// Pods in `default`, of which every third has no owner, and one without in `billing`.
async fn populated(pods: usize) -> Cluster {
    let cluster = Cluster::start().await;
    let owner = |i: usize| if i.is_multiple_of(3) { json!({}) } else { json!({"owner": "me"}) };
    cluster.create_all(&(0..pods).map(|i| labelled(pod(&format!("web-{i}")), owner(i))).collect::<Vec<_>>()).await;
    cluster.create(&namespace("billing", json!({"age": "old"}))).await;
    cluster.create(&within("billing", pod("ledger"))).await;
    cluster
}

fn pardon() -> Value {
    own(
        "PolicyException",
        "legacy",
        json!({"policies": ["owned"], "matchConstraints": {"namespaceSelector": {"matchLabels": {"age": "old"}}}}),
    )
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn every_page_of_every_kind_is_judged_and_what_cannot_be_listed_is_told() {
    let cluster = populated(600).await;
    cluster
        .define(&definition("Widget", &["v1"], json!({"type": "object", "properties": {"size": {"type": "integer"}}})))
        .await;
    cluster.create_all(&[custom("Widget", "large", json!({"size": 9})), secret("keys", "planted")]).await;
    let quoting = json!({"validations": [{"expression": "false", "messageExpression": "object.data.key"}]});
    let site = site(&[
        owned(),
        pardon(),
        validating("small", "object.spec.size < 5", on("example.com", &["UPDATE"], &["*"])),
        policy("quoter", with(on("", &["CREATE"], &["secrets"]), quoting)),
        validating("undeletable", "false", on("", &["DELETE"], &["pods"])),
    ]);
    let audit = |user, flags: &str| run(&site, format!("audit {} {flags}", cluster.kubeconfig(user)).trim_end());
    let report =
        audit("admin", "-o json").gives(1, &["not audited: AdmissionPolicy/undeletable"]).lacks("cGxhbnRl").json();
    let counts = |objects, violations, excepted| json!({"objects": objects, "violations": violations, "errors": 0, "excepted": excepted});
    assert_eq!(
        report["policies"],
        json!({"AdmissionPolicy/owned": counts(601, 200, 1), "AdmissionPolicy/quoter": counts(1, 1, 0), "AdmissionPolicy/small": counts(1, 1, 0)})
    );
    assert_eq!(report["results"].as_array().unwrap().len(), 203);
    audit("admin", "--policy small").gives(1, &["violating: Widget default/large", "small says no"]).lacks("web-");
    audit("admin", "-n billing").gives(0, &["by the PolicyException legacy"]);
    audit("admin", "--policy smal").gives(2, &["did you mean small?"]);
    audit("admin", "-n biling").gives(2, &["no namespace"]);

    cluster.grant(&["get", "list", "watch"], "", &["namespaces", "pods"]).await;
    cluster.grant(&["list", "watch"], "tollgate.dev", &["*"]).await;
    audit("limited", "").gives(2, &["unlisted: secrets", "forbidden", "web-597"]);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn the_controller_writes_counts_and_a_bounded_sample_to_status_and_metrics() {
    let (site, cluster) = (site(&[]), populated(90).await);
    let server = join(&cluster, &site, &["--audit-interval=2s"]).await;
    apply(&cluster, &owned()).await;
    let status = cluster.wait_for(&owned(), "/status/audit/violations", 31).await["status"].take();
    let (audit, first) = (
        &status["audit"],
        json!({"kind": "Pod", "namespace": "billing", "name": "ledger", "message": "owned says no"}),
    );
    assert_eq!(
        (&audit["objects"], audit["sample"].as_array().unwrap().len(), &audit["sample"][0]),
        (&json!(91), 20, &first)
    );
    assert_eq!(status["conditions"][0]["reason"], "Enforced");
    server.wait_for_metric("tollgate_audit_objects", &["AdmissionPolicy/owned", "violation"], 31.0).await;
    assert_contains(&cluster.kubectl(&["get", "admissionpolicies"]), " 31 ");

    apply(&cluster, &pardon()).await;
    cluster.wait_for(&owned(), "/status/audit/excepted", 1).await;
    cluster.send("DELETE", &Cluster::location(&pod("web-0")), &Value::Null).await;
    cluster.wait_for(&owned(), "/status/audit/violations", 29).await;
    cluster.send("DELETE", &Cluster::location(&owned()), &Value::Null).await;
    eventually("its series go", async || server.metric("tollgate_audit_objects", &[]).await.is_none()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_no_kube_apiserver_is_named_as_the_cause() {
    let web = Web::start(None, async |_| Web::reply(404, &[], "no such page")).await;
    let kubeconfig = json!({"apiVersion": "v1", "kind": "Config", "current-context": "c", "users": [{"name": "u", "user": {}}],
        "clusters": [{"name": "b", "cluster": {"server": format!("http://{}", web.address)}}],
        "contexts": [{"name": "c", "context": {"cluster": "b", "user": "u"}}]});
    let site = site(&[owned()]);
    super::save(&site, "kubeconfig", kubeconfig.to_string());
    super::save(&site, "pod.json", pod("web").to_string());
    for command in ["audit", "plan", "check pod.json"] {
        run(&site, &format!("{command} --kubeconfig kubeconfig")).gives(2, &["it is not a kube-apiserver"]);
    }
}
