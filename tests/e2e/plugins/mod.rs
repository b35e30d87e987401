//! Kubernetes' admission plugins. Most tests send the same requests to a kube-apiserver that has the plugins on, and to one
//! that has tollgate in their place.

mod authority;
mod counting;
mod generated;
mod images;
mod limits;
mod namespaces;
mod nodes;
mod pair;
mod pod_security;
mod pods;
mod requests;
mod storage;
mod switching;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use self::pair::{Ask, Pair, delete, patch_of, post};

fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), fields)
}

fn in_default(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    within("default", object(api_version, kind, name, fields))
}

fn annotated(object: Value, annotations: Value) -> Value {
    with(object, json!({"metadata": {"annotations": annotations}}))
}

fn pod_with(spec: Value) -> Value {
    with(pod("p"), json!({"spec": spec}))
}

/// A pod whose container has these fields.
fn container_with(fields: Value) -> Value {
    pod_with(json!({"containers": [container("app", fields)]}))
}

fn container(name: &str, fields: Value) -> Value {
    with(json!({"name": name, "image": "example.com/app:1"}), fields)
}

fn claim(name: &str, size: &str, spec: Value) -> Value {
    let own = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    in_default("v1", "PersistentVolumeClaim", name, json!({"spec": with(own, spec)}))
}

/// Lets a user, or the group `system:nodes`, do what the rules say.
fn grant(name: &str, subject: &str, rules: Value) -> [Value; 2] {
    let (version, kind) = ("rbac.authorization.k8s.io/v1", if subject == "system:nodes" { "Group" } else { "User" });
    let binding =
        json!({"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": kind, "name": subject}]});
    [
        object(version, "ClusterRole", name, json!({"rules": rules})),
        object(version, "ClusterRoleBinding", name, binding),
    ]
}

/// A CertificateSigningRequest for a subject with this common name and organization.
/// A file for `--admission-control-config-file`. `configurations` is by plugin.
fn config_flag(site: &tollgate_rig::Site, configurations: &Value) -> String {
    let plugins =
        configurations.as_object().into_iter().flatten().map(|(name, own)| json!({"name": name, "configuration": own}));
    let file = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins.collect::<Value>()});
    std::fs::write(site.path("admission.yaml"), format!("{file:#}")).unwrap();
    format!("--admission-control-config-file={}", site.path("admission.yaml").display())
}

/// The rules of the chart's cluster roles, with these plugins on.
fn chart_rules(plugins: &str) -> Vec<Value> {
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
    let values = format!("--set=plugins.enable={{{plugins}}},exemptions.disable={{nodes,leases}}");
    let output = std::process::Command::new("helm")
        .args(["template", "tollgate", chart, "--kube-version=1.34.0", &values])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let documents = tollgate_policy::files::parse("the chart", &output.stdout).unwrap();
    documents
        .iter()
        .filter(|it| it.kind() == "ClusterRole")
        .flat_map(|role| role.json["rules"].as_array().unwrap().clone())
        .collect()
}
