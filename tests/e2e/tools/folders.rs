//! Policy folders that also hold other tools' files, and policies that are misspelt so that they would never act.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use tollgate_rig::Site;
use tollgate_rig::fixtures::*;

use super::{check, on, run, save};
use crate::site;

const OTHER_TOOLS: [(&str, &str); 8] = [
    ("kustomization.yaml", "resources: [policies.yaml]"),
    ("base/kustomization.yml", "kind: Kustomization\nresources: []"),
    ("Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0"),
    ("values.yaml", "kind: Deployment\nreplicas: 1\nreplicas: 2"),
    ("values-live.yaml", ""),
    ("values.schema.json", "{\"type\": \"object\"}"),
    ("artifacthub-pkg.yml", "name: shop\ndescription: a: b"),
    ("kind.yaml", "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster"),
];

fn typed(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "gate"}, "spec": spec})
}

fn template() -> Value {
    let target =
        json!({"target": "admission.k8s.gatekeeper.sh", "rego": "package gate\nviolation[{\"msg\": \"no\"}] { true }"});
    let spec = json!({"crd": {"spec": {"names": {"kind": "Gate"}}}, "targets": [target]});
    typed("templates.gatekeeper.sh/v1", "ConstraintTemplate", spec)
}

fn constraint(groups: &[&str], kinds: &[&str]) -> Value {
    typed(
        "constraints.gatekeeper.sh/v1beta1",
        "Gate",
        json!({"match": {"kinds": [{"apiGroups": groups, "kinds": kinds}]}}),
    )
}

fn cluster_policy(kinds: &[&str]) -> Value {
    let rule = json!({"name": "no", "match": {"any": [{"resources": {"kinds": kinds}}]},
        "validate": {"cel": {"expressions": [{"expression": "false"}]}}});
    typed("kyverno.io/v1", "ClusterPolicy", json!({"rules": [rule]}))
}

/// It has a template, and a policy that is in order.
fn site_with(document: Value) -> Site {
    site(&[validating("fine", "true", json!({})), template(), document])
}

#[tokio::test]
async fn the_files_of_other_tools_are_passed_over_by_servers_and_tools() {
    let site = site(&[validating("no", "false", json!({}))]);
    OTHER_TOOLS.iter().for_each(|(name, text)| save(&site, &format!("policies/{name}"), text));
    assert_eq!(check(&site, "", &[pod("web")]).gives(1, &["no says no"]).err, "");
    assert_eq!(run(&site, "lint policies").gives(0, &["0 problems"]).err, "");
    run(&site, "convert policies").gives(0, &["kind: AdmissionPolicy"]);
    let server = site.start("serve", &["--strict-policies"]).await;
    assert_ne!(denial(&server.validate(&create(&pod("web"))).await), "");

    site.write("patch.yaml", "- {op: add, path: /spec/pool, value: slow}");
    site.write("ct.yaml", "chart-dirs: [charts]");
    check(&site, "", &[pod("web")]).gives(1, &["patch.yaml: the file has no Kubernetes object", "ct.yaml: "]);
}

#[test]
fn the_samples_of_a_suite_are_not_taken_for_state() {
    let site = site(&[template(), constraint(&[""], &["Pod"])]);
    let cases =
        json!([{"name": "a", "object": "./a.yaml"}, {"name": "b", "object": "b.yaml", "inventory": ["c.yaml"]}]);
    let suite = json!({"apiVersion": "test.gatekeeper.sh/v1alpha1", "kind": "Suite", "tests": [{"cases": cases}]});
    site.write("suite.yaml", suite.to_string());
    for name in ["a", "b", "c"] {
        site.write(&format!("{name}.yaml"), with(pod("web"), json!({"spec": {"hostname": name}})).to_string());
    }
    check(&site, "", &[pod("web")]).gives(1, &["1 denied"]);
}

#[test]
fn a_broken_policy_is_never_taken_for_the_file_of_another_tool() {
    let whole = serde_saphyr::to_string(&validating("other", "true", json!({}))).unwrap();
    for (name, text) in [
        ("other.yaml", "apiVer".to_owned()),
        ("other.yaml", "apiVersion: tollgate.dev/v1".to_owned()),
        ("other.yaml", whole.replace("apiVersion:", "apiversion:").replace("kind:", "Kind:")),
        ("other.yaml", format!("{whole}---\nvalidationActions: [Deny]\n")),
        ("other.yaml", format!("timeout: 1s\n---\n{whole}")),
        ("other.yaml", format!("[{}]", validating("other", "true", json!({})))),
        ("values.yaml", whole.replace("kind:", "knid:")),
        ("values.yaml", format!("{whole}status: [")),
    ] {
        let site = site(&[validating("fine", "true", json!({}))]);
        site.write(name, &text);
        check(&site, "", &[pod("web")]).gives(2, &[&format!("{name}:")]);
        run(&site, "lint policies").gives(2, &[&format!("{name}:")]);
    }
}

#[test]
fn a_policy_with_a_misspelt_type_is_refused() {
    let (gate, kyverno) = (constraint(&[""], &["Pod"]), cluster_policy(&["Pod"]));
    let cel = typed("", "ValidatingPolicy", on("", &["CREATE"], &["pods"]));
    for (document, api_version, expected) in [
        (&gate, "constraints.gatekeeper.io/v1beta1", "constraints.gatekeeper.sh/v1beta1"),
        (&gate, "constraints.gatekeeper.sh", "constraints.gatekeeper.sh/v1beta1"),
        (&gate, "v1beta1", "constraints.gatekeeper.sh/v1beta1"),
        (&gate, "constraints.gatekeeper.sh/v1bta1", "no version \"v1bta1\""),
        (&kyverno, "kyvrno.io/v1", "kyverno.io/v1"),
        (&kyverno, "kyverno.example.com/v1", "kyverno.io/v1"),
        (&cel, "policies.kyverno.com/v1", "policies.kyverno.io/v1"),
        (&typed("", "Config", json!({})), "config.gatekeper.sh/v1alpha1", "config.gatekeeper.sh"),
        (&typed("", "AdmisionPolicy", json!({})), "tollgate.io/v1", "tollgate.dev/v1"),
        (&typed("", "ConstraintTemplates", json!({})), "templates.gatekeeper.sh/v1", "ConstraintTemplates"),
    ] {
        let site = site_with(with(document.clone(), json!({"apiVersion": api_version})));
        check(&site, "", &[pod("web")]).gives(2, &["policies.yaml:", expected]);
        run(&site, "lint policies").gives(2, &[expected]);
        assert_eq!(run(&site, "convert policies").gives(2, &[expected]).out, "");
    }
    // Other projects have a ClusterPolicy too.
    check(&site_with(typed("example.com/v1", "ClusterPolicy", json!({"driver": {}}))), "", &[pod("web")]).gives(0, &[]);
}

#[tokio::test]
async fn a_kind_or_resource_that_cannot_exist_is_reported() {
    let rule = |group, resource| validating("rule", "false", on(group, &["CREATE"], &[resource]));
    for (document, expected) in [
        (constraint(&[""], &["Pods"]), "did you mean Pod "),
        (constraint(&["*"], &["pod"]), "did you mean Pod "),
        (constraint(&["core"], &["Pod"]), "in the group \"\""),
        (cluster_policy(&["Deploymnet"]), "did you mean Deployment "),
        (cluster_policy(&["apps/v1/Pod"]), "in the group \"\""),
        (rule("", "pod"), "pods"),
        (rule("", "deployments"), "apps"),
        (rule("", "pods/exce"), "exce"),
        (rule("networking.k8s.oi", "ingresses"), "networking.k8s.io"),
        (rule("example.com", "Widget"), "lower case"),
    ] {
        let site = site_with(document);
        check(&site, "", &[pod("web")]).gives(2, &["policies.yaml:", expected, "would never act"]);
        assert_eq!(run(&site, "lint policies").gives(1, &[]).out.matches("unknown-resource").count(), 1, "{expected}");
    }
    site_with(constraint(&[""], &["Pods"])).start("serve", &[]).await.wait_for_log("did you mean Pod").await;
    check(&site_with(constraint(&[""], &["Pod", "Servce"])), "", &[pod("web")]).gives(1, &["did you mean Service "]);

    let excuse = json!({"metadata": {"annotations": {"lint.tollgate.dev/ignore": "unknown-resource"}}});
    for document in [
        with(cluster_policy(&["Endpoint"]), excuse),
        constraint(&["extensions"], &["Ingress"]),
        constraint(&["serving.knative.dev"], &["Service", "Route"]),
        cluster_policy(&["PodSecurityPolicy", "Deployment/scale", "PodExecOptions"]),
    ] {
        check(&site_with(document), "", &[pod("web")]).gives(0, &[]).lacks("did you mean");
    }
}

#[test]
fn a_link_that_leads_nowhere_is_an_error_whatever_its_name() {
    for name in ["team", "team.d", "team.yaml"] {
        let site = site(&[validating("fine", "true", json!({}))]);
        symlink("../gone", site.policies().join(name)).unwrap();
        check(&site, "", &[pod("web")]).gives(2, &[&format!("{name}: the link cannot be followed")]);
    }
}
