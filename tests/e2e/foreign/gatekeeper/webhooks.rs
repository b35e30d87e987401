//! Constraints and mutators behind kube-apiserver, with the webhooks that tollgate registers for them.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Site, Tollgate, eventually};

use super::{cel, config, constraint, object, rego};
use crate::tools::{run, save};
use crate::{assert_contains, laptop, site};

/// A cluster in which the documents are enforced, as `convert` prints them.
pub(super) async fn enforcing(documents: &[Value]) -> (Cluster, Tollgate, Site) {
    let (source, site) = (site(documents), site(&[]));
    let (cluster, server) = laptop(&site, &[]).await;
    save(&site, "converted.yaml", &run(&source, "convert policies").gives(0, &[]).out);
    cluster.kubectl(&["apply", "--validate=strict", "-f", site.path("converted.yaml").to_str().unwrap()]);
    cluster.kubectl(&["wait", "--for=condition=Ready", "admissionpolicies", "--all"]);
    (cluster, server, site)
}

pub(super) async fn says(cluster: &Cluster, object: &Value, part: &str) {
    eventually(part, async || cluster.dry_run(object).await.text().contains(part)).await;
}

fn named(name: &str, document: Value) -> Value {
    with(document, json!({"metadata": {"name": name}}))
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn an_event_is_judged_in_the_group_that_the_client_used_and_a_namespace_has_no_namespace() {
    let code = rego(
        r#"startswith(input.review.name, "bad"); msg := sprintf("%v in %v", [input.review.object.apiVersion, object.get(input.review, "namespace", "none")])"#,
    );
    let in_group = |name, group, action| {
        let kinds = json!([{"apiGroups": [group], "kinds": ["*"]}]);
        named(name, constraint(json!({"enforcementAction": action, "match": {"kinds": kinds}})))
    };
    let validation = json!({"expression": "request.name != 'bad-space' || has(request.namespace)", "message": "none"});
    let kind = json!({"spec": {"crd": {"spec": {"names": {"kind": "Second"}}}}});
    let in_cel = named("second", with(cel(json!({"validations": [validation]})), kind));
    let its_constraint = json!({"kind": "Second", "metadata": {"name": "cel"}});
    let (cluster, _server, site) = enforcing(&[
        code,
        in_group("core", "", "deny"),
        in_group("every", "*", "deny"),
        in_group("newer", "events.k8s.io", "warn"),
        in_cel,
        with(constraint(json!({})), its_constraint),
        config("audit", &["unaudited"]),
    ])
    .await;

    let subject = json!({"kind": "Pod", "namespace": "default", "name": "web"});
    let core = |name| json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": name, "namespace": "default"}, "involvedObject": subject});
    let newer = |name| {
        json!({"apiVersion": "events.k8s.io/v1", "kind": "Event", "metadata": {"name": name, "namespace": "default"},
            "regarding": subject, "eventTime": "2026-01-01T00:00:00.000000Z", "reportingController": "example.com/test",
            "reportingInstance": "test", "action": "Test", "reason": "Test", "type": "Normal"})
    };
    says(&cluster, &namespace("bad-space", json!({})), r"request: [cel] none\n[core] v1 in none\n[every] v1 in none")
        .await;
    says(&cluster, &core("bad"), r#"request: [core] v1 in default\n[every] v1 in default""#).await;
    eventually("the warning", async || !cluster.dry_run(&newer("bad")).await.warnings().is_empty()).await;
    let refusal = cluster.dry_run(&newer("bad")).await;
    assert_contains(refusal.text(), r#"request: [every] events.k8s.io/v1 in default""#);
    assert_eq!((refusal.status, refusal.warnings()), (403, vec!["[newer] events.k8s.io/v1 in default".to_owned()]));
    for event in [core("first"), newer("second")] {
        cluster.create(&event).await;
    }

    // A namespace that is left out of audits is still guarded.
    for name in ["unaudited", "audited"] {
        cluster.create(&namespace(name, json!({}))).await;
        cluster.create(&within(name, config_map(&format!("in-{name}"), json!({})))).await;
        says(&cluster, &within(name, config_map("bad", json!({}))), "[core] v1 in").await;
    }
    let on_maps = json!({"match": {"kinds": [{"apiGroups": [""], "kinds": ["ConfigMap"]}]}});
    save(
        &site,
        "old.yaml",
        crate::tools::stream(&[rego("msg := \"no\""), constraint(on_maps), config("audit", &["un*"])]),
    );
    run(&site, &format!("audit --policies old.yaml {}", cluster.kubeconfig("admin")))
        .gives(1, &["in-audited"])
        .lacks("in-unaudited");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_resize_is_judged_by_constraints_and_left_alone_by_mutators() {
    let assign = json!({"applyTo": [{"groups": [""], "versions": ["v1"], "kinds": ["Pod"]}],
        "location": "spec.containers[name: *].resources.requests.cpu", "parameters": {"assign": {"value": "100m"}}});
    let (cluster, _server, _site) = enforcing(&[
        object("mutations.gatekeeper.sh/v1", "Assign", "cpu", assign),
        rego(r#"input.review.object.spec.containers[_].resources.requests.cpu == "9"; msg := "too large""#),
        constraint(json!({"match": {"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}]}})),
    ])
    .await;
    says(&cluster, &pod("web"), "100m").await;
    let stored = cluster.create(&pod("web")).await;
    let resize = async |cpu: &str, query: &str| {
        let mut pod = stored.clone();
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!(cpu);
        cluster.send("PUT", &format!("{}/resize{query}", Cluster::location(&pod)), &pod).await
    };
    eventually("a refusal", async || resize("9", "?dryRun=All").await.text().contains("[it] too large")).await;
    assert_eq!(resize("200m", "").await.json()["spec"]["containers"][0]["resources"]["requests"]["cpu"], "200m");
}
