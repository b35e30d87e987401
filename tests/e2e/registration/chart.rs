//! What the chart renders, as kube-apiserver sees it. `scripts/test-pods` runs it.

use std::process::Command;

use serde_json::{Value, json};
use tollgate_rig::Cluster;
use tollgate_rig::fixtures::*;

use crate::{assert_contains, site};

fn render(values: &Value) -> Result<Vec<Value>, String> {
    let site = site(&[]);
    std::fs::write(site.path("values.json"), values.to_string()).unwrap();
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
    let output = Command::new("helm")
        .args(["template", "tollgate", chart, "--namespace=tollgate", "--kube-version=1.34.0", "--values"])
        .arg(site.path("values.json"))
        .output()
        .unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(tollgate_policy::files::parse("chart", &output.stdout)
        .unwrap()
        .into_iter()
        .map(|document| document.json)
        .collect())
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn every_object_is_valid_every_pod_restricted_and_every_flag_known() {
    let (site, cluster) = (site(&[]), Cluster::start().await);
    cluster.create(&namespace("tollgate", json!({"pod-security.kubernetes.io/warn": "restricted"}))).await;
    let unusual = json!({
        "policies": {"a.yaml": "# {{ none }}\n"}, "pools": {"images": {"scaleOn": "saturation"}, "1": {"maxReplicas": 2}},
        "redis": {"url": "rediss+sentinel://a:1,b:2/main", "passwordSecret": "p", "tlsSecret": "t"}, "exemptions": {"disable": ["nodes", "leases"], "namespaces": ["a"]},
        "gateway": {"clientCA": {"configMap": "c", "names": ["system:apiserver"]}}, "certificates": {"source": "secrets"},
        "rbac": {"params": [{"apiGroups": [""], "resources": ["configmaps"]}]}, "image": {"pullSecrets": ["s"]}, "priorityClassName": "own",
        "networkPolicy": {"apiserver": [{"ipBlock": {"cidr": "10.0.0.0/28"}}]}, "tolerations": [{"operator": "Exists"}], "podAnnotations": {"a": "b"},
    });
    for (values, deployments) in [(json!({}), 4), (unusual, 5)] {
        let objects = render(&values).unwrap();
        for object in &objects {
            let reply = cluster
                .send("POST", &format!("{}?dryRun=All&fieldValidation=Strict", Cluster::collection(object)), object)
                .await;
            assert_eq!((reply.status, reply.warnings()), (201, Vec::new()), "{}", reply.text());
        }
        let pods: Vec<_> = objects.iter().filter_map(|object| object.pointer("/spec/template/spec")).collect();
        assert_eq!(pods.len(), deployments);
        for pod in pods {
            assert!(!pod["volumes"].to_string().contains("tollgate-ca\""));
            assert_eq!(
                pod["automountServiceAccountToken"] == false,
                matches!(pod["containers"][0]["name"].as_str(), Some("gateway" | "redis"))
            );
            let Some(arguments) = pod["containers"][0]["args"].as_array() else { continue };
            // Flags before --help are checked, and nothing is started.
            let arguments: Vec<_> =
                arguments.iter().map(|it| it.as_str().unwrap().to_owned()).chain(["--help".into()]).collect();
            let output = site.command(&arguments[0], &[]).args(&arguments[1..]).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
    }
}

#[test]
#[ignore = "needs helm"]
fn a_mistake_in_the_values_is_named() {
    for (values, expected) in [
        (json!({"gateway": {"replica": 3}}), "replica"),
        (json!({"policies": {"a.txt": ""}}), "a.txt"),
        (json!({"redis": {"url": "redis://:password@host"}}), "url"),
        (json!({"certificates": {"source": "cert-manager"}}), "issuerRef needs a name"),
    ] {
        assert_contains(&render(&values).unwrap_err(), expected);
    }
    let objects = render(&json!({"certificates": {"source": "cert-manager", "issuerRef": {"name": "ca"}}})).unwrap();
    assert_eq!(objects.iter().filter(|object| object["kind"] == "Certificate").count(), 2);
}
