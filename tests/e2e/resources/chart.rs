//! The rights that the chart gives to policies that act on stored objects.

use super::*;
use crate::assert_contains;
use crate::registration::chart::{policy_files, render};

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and helm"]
async fn the_charts_roles_are_enough_for_what_it_lists_and_for_nothing_else() {
    let library = json!({"default-network-policy": {"enabled": true}});
    assert_contains(&render(&json!({"library": library})).unwrap_err(), "needs manageResources");
    let copying_secrets = json!({"manageResources": true, "library": {"copy-pull-secret": {"enabled": true}}});
    assert_contains(&render(&copying_secrets).unwrap_err(), "needs secrets in rbac.managed");
    let objects = render(&json!({"manageResources": true, "adopt": ["kyverno"], "library": library})).unwrap();
    let of_kind =
        |ending: &'static str| objects.iter().filter(move |it| it["kind"].as_str().unwrap().ends_with(ending));
    let (site, cluster) = bare().await;
    site.write_documents("policies.yaml", &Vec::from_iter(of_kind("ConfigMap").flat_map(policy_files)));
    cluster.create(&namespace("tollgate", json!({}))).await;
    cluster
        .create_all(&Vec::from_iter(["ServiceAccount", "Role", "RoleBinding"].into_iter().flat_map(of_kind).cloned()))
        .await;

    let deployment = of_kind("Deployment").find(|it| it["metadata"]["name"] == "tollgate-controller").unwrap();
    let written = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    let is_kept = |flag: &&str| ["--manage", "--adopt", "--ledger"].iter().any(|start| flag.starts_with(start));
    let mut flags = Vec::from_iter(written.iter().filter_map(Value::as_str).filter(is_kept));
    let (identity, files) =
        (cluster.kubeconfig_of("tollgate", "tollgate-controller"), format!("--policies={}", site.policies().display()));
    flags.extend([&*identity, &*files, "--lease-namespace=tollgate"]);
    let unchecked = site.command("controller", &flags).output().unwrap();
    assert_contains(
        &String::from_utf8_lossy(&unchecked.stderr),
        "a webhook checks the rights of whoever applies a policy",
    );
    flags.push(TRUST);
    let server = site.start("controller", &flags).await;
    server.wait_for_metric("tollgate_tasks", &["working"], 1.0).await;

    let (kept, copy) = (generating("kept", json!({})), copying("copy", "source"));
    cluster.create_all(&[kept, copy.clone(), secret_in("default", "source", "1")]).await;
    says(&cluster, &copy, "Forbidden").await;
    cluster.create_all(&[space("bank", "copy"), space("shop", "kept")]).await;
    let network = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"namespace": "bank", "name": "default"}});
    appears(&cluster, &network).await;
    appears(&cluster, &map_in("shop", "kept")).await;
    assert!(!exists(&cluster, &secret_in("bank", "copy", "")).await);
}
