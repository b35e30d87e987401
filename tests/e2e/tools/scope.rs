//! A namespace on a policy kind that is cluster-scoped.

use serde_json::{Value, json};
use tollgate_rig::Cluster;
use tollgate_rig::fixtures::*;

use super::{check, run, save, stream};
use crate::{assert_contains, site};

const REFUSAL: &str = "metadata.namespace: this kind is cluster-scoped, so it would act in every namespace";

fn exception() -> Value {
    let everything = json!({"resourceRules": [rule("", &["*"], &["pods"])]});
    own("PolicyException", "pods", json!({"policies": ["never"], "matchConstraints": everything}))
}

#[test]
fn every_tool_refuses_a_namespace_on_each_of_tollgates_kinds() {
    let never = validating("never", "false", json!({}));
    let site = site(&[]);
    let others = [quota("few", json!({"pods": "1"}), json!({})), rate_limit("slow", 1, "1h", json!({}))];
    for object in [exception(), validating("other", "true", json!({}))].into_iter().chain(others) {
        site.write_documents("policies.yaml", &[never.clone(), within("", object.clone())]);
        check(&site, "", &[pod("web")]).lacks("metadata.namespace");
        check(&site, "", &[within("billing", object.clone())]).gives(2, &[REFUSAL]);

        site.write_documents("policies.yaml", &[never.clone(), within("billing", object)]);
        check(&site, "", &[pod("web")]).gives(2, &["policies.yaml:", REFUSAL]);
        for line in ["lint policies", "convert policies", "worker --strict-policies"] {
            run(&site, line).gives(2, &[REFUSAL]);
        }
    }
    site.write_documents("policies.yaml", &[never, with(exception(), json!({"metadata": {"namespace": 2024}}))]);
    check(&site, "", &[pod("web")]).gives(2, &[REFUSAL]);
}

#[tokio::test]
async fn an_exception_with_a_namespace_does_not_act_in_a_running_server() {
    let site = site(&[validating("never", "false", json!({}))]);
    let server = site.start("serve", &[]).await;
    site.write_documents("exception.yaml", &[within("billing", exception())]);
    server.wait_for_log(REFUSAL).await;
    for namespace in ["billing", "shop"] {
        assert_contains(denial(&server.validate(&create(&within(namespace, pod("web")))).await), "never says no");
    }
}

#[test]
fn other_engines_kinds_keep_their_meaning_and_a_namespace_that_does_nothing_is_reported() {
    let spec = json!({"matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["pods"])]},
        "validationActions": ["Deny"], "validations": [{"expression": "false"}]});
    let kyverno = |kind| json!({"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": {"name": "never"}, "spec": spec});
    let native = native("never", json!({"validations": [{"expression": "false"}]}), json!({}));
    let site = site(&[]);
    for documents in [native.to_vec(), vec![kyverno("ValidatingPolicy")]] {
        site.write_documents("policies.yaml", &Vec::from_iter(documents.into_iter().map(|it| within("billing", it))));
        check(&site, "", &[pod("web")]).gives(1, &["the namespace is ignored"]);
        run(&site, "lint policies").gives(1, &["ignored-namespace"]);
    }
    site.write_documents("policies.yaml", &[within("billing", kyverno("NamespacedValidatingPolicy"))]);
    check(&site, "", &[pod("web")]).gives(0, &[]).lacks("ignored");
    check(&site, "", &[within("billing", pod("web"))]).gives(1, &[]);
}

/// This is why the `/check` webhook has no rule about namespaces.
#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn no_trace_of_the_namespace_reaches_the_cluster_on_kubectl_apply() {
    let (site, cluster) = (site(&[]), Cluster::start().await);
    cluster.install_kinds(&site).await;
    save(&site, "exception.yaml", stream(&[within("billing", exception())]));
    let file = format!("--filename={}", site.path("exception.yaml").display());
    for verb in [&["apply"][..], &["apply", "--server-side"], &["create", "--save-config"]] {
        let stored = cluster.kubectl(&[verb, &[&file, "--dry-run=server", "--output=json"]].concat());
        assert!(stored.contains("PolicyException") && !stored.contains("billing"), "{stored}");
    }
}
