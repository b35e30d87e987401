//! A policy in Audit never denies, whichever kind it was converted from and however it fails.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, eventually};

use super::{cluster_policy, on_pods};
use crate::foreign::fixture;
use crate::tools::{check, run};
use crate::{laptop, site};

/// Policies that enforce, each of which fails on a plain pod in another way.
fn failing() -> Vec<Value> {
    let (absent, passes) = ("object.spec.hostname == 'a'", json!([{"expression": "true"}]));
    let condition = json!([{"name": "host", "expression": absent}]);
    let annotations = json!([{"key": "host", "valueExpression": "string(object.spec.hostname)"}]);
    let of_kind = |kind| json!({"apiVersion": if kind == "ConfigMap" { "v1" } else { "example.com/v1" }, "kind": kind});
    let reference = json!({"paramRef": {"name": "gone", "namespace": "default", "parameterNotFoundAction": "Deny"}});
    let mut documents = fixture("gatekeeper/registries.yaml");
    for (name, spec) in [
        ("validation", json!({"validations": [{"expression": absent}]})),
        ("condition", json!({"matchConditions": condition})),
        ("variable", json!({"variables": condition, "validations": [{"expression": "variables.host"}]})),
        ("annotation", json!({"auditAnnotations": annotations})),
    ] {
        let spec = with(json!({"validations": passes}), spec);
        documents.extend(native(&format!("native-{name}"), spec.clone(), json!({})));
        documents.push(policy(&format!("own-{name}"), spec.clone()));
        documents.push(with(on_pods("ValidatingPolicy", spec), json!({"metadata": {"name": name}})));
    }
    for kind in ["ConfigMap", "Widget"] {
        let spec = json!({"validations": passes, "paramKind": of_kind(kind)});
        documents.extend(native(&format!("native-{}", kind.to_lowercase()), spec, reference.clone()));
    }
    documents.push(cluster_policy(
        json!({"validate": {"cel": with(json!({"paramKind": of_kind("ConfigMap")}), reference)}}),
    ));
    documents
}

/// A site with what `convert --audit` makes of the failing policies.
fn converted() -> tollgate_rig::Site {
    let (printed, site) = (run(&site(&failing()), "convert --audit policies"), site(&[]));
    site.write("converted.yaml", &printed.gives(0, &[]).out);
    site
}

#[test]
fn no_failure_of_a_converted_policy_denies() {
    let report = check(&converted(), "-o json", &[pod("web")]).json();
    let findings = report["results"][0]["findings"].as_array().unwrap();
    let count = |level: &str| findings.iter().filter(|it| it["level"] == level).count();
    assert_eq!((count("deny"), count("audit")), (0, 15), "{findings:#?}");
}

#[test]
fn a_native_policy_in_audit_still_denies_for_missing_params_as_on_kube_apiserver() {
    let spec = json!({"validations": [{"expression": "true"}], "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}});
    let binding =
        json!({"validationActions": ["Audit"], "paramRef": {"name": "gone", "parameterNotFoundAction": "Deny"}});
    let report = check(&site(&native("it", spec, binding)), "-o json", &[pod("web")]).json();
    assert_eq!(report["results"][0]["findings"][0]["level"], "deny");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn the_converted_policies_admit_in_a_cluster_also_while_tollgate_is_down() {
    let site = converted();
    let (cluster, server): (Cluster, _) = laptop(&site, &[]).await;
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let is_registered = async || cluster.send("GET", path, &Value::Null).await.text().contains("\"pods\"");
    eventually("pods are sent to tollgate", is_registered).await;
    cluster.create(&pod("while-up")).await;
    drop(server);
    cluster.create(&pod("while-down")).await;
}
