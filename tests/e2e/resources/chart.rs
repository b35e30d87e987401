//! The rights that the chart gives to policies that act on stored objects.

use super::*;
use crate::assert_contains;
use crate::registration::chart::{install, policy_files, render};
use crate::tools::run;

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

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and helm"]
async fn a_plan_leaves_out_the_namespaces_that_the_installed_controller_does() {
    let (site, cluster) = bare().await;
    let rule = json!({"name": "all", "match": {"any": [{"resources": {"kinds": ["Namespace"]}}]}, "generate": {
        "generateExisting": true, "apiVersion": "v1", "kind": "ConfigMap", "name": "made",
        "namespace": "{{request.object.metadata.name}}", "data": {"data": {"a": "b"}}}});
    let policy = json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "all"}, "spec": {"rules": [rule]}});
    site.write_documents("policies.yaml", &[policy]);
    cluster.create_all(&["shop", "vault"].map(|name| namespace(name, json!({})))).await;
    let planned = async |exemptions: Value| {
        install(&cluster, &json!({"exemptions": exemptions}));
        // The controller would fill this in.
        let webhook = json!({"name": "none.tollgate.dev", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": {"namespace": "tollgate", "name": "tollgate"}}});
        let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/tollgate";
        assert_eq!(cluster.send("PATCH", path, &json!({"webhooks": [webhook]})).await.status, 200);
        let plan = run(&site, &format!("plan --policies policies {}", cluster.kubeconfig("admin")));
        ["shop", "vault", "tollgate"].map(|name| plan.gives(0, &[]).out.contains(&format!("{name}/made")))
    };
    assert_eq!(planned(json!({"namespaces": ["vault"]})).await, [true, false, false]);
    assert_eq!(planned(json!({"disable": ["own-namespace"]})).await, [true, true, true]);
}
