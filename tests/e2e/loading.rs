//! Policies that are broken, changed, or lack the state they need.

mod rewriting;

use serde_json::json;
use tollgate_rig::eventually;
use tollgate_rig::fixtures::*;

use crate::{assert_contains, site};

#[tokio::test]
async fn one_broken_policy_stops_neither_running_nor_fresh_workers() {
    let refuses = |name: &str| validating(name, &format!("object.metadata.name != '{name}'"), json!({}));
    let second = |spec| with(refuses("second"), json!({"spec": spec}));
    let scope = json!({"matchConditions": [{"name": "scope", "expression": "object.metadata.name.startsWith('s')"}]});
    let broken = with(scope, json!({"validations": [{"expression": "object.metadata.name !== 'second'"}]}));
    let site = site(&[refuses("first"), refuses("second"), refuses("third")]);
    let (running, workers) = site.start_pools(&["default"], &[]).await;

    site.write_documents("policies.yaml", &[refuses("first"), second(broken.clone()), refuses("third")]);
    workers[0].wait_for_metric("tollgate_policy_broken", &["AdmissionPolicy/second"], 1.0).await;
    workers[0].wait_for_log("last good version stays in force").await;
    let log = workers[0].log();
    for part in ["AdmissionPolicy/second", "policies.yaml:", "spec.validations[0].expression", "<input>:1:24"] {
        assert_contains(&log, part);
    }
    assert_eq!(workers[0].metric("tollgate_policy_load_errors_total", &[]).await, Some(1.0));
    assert_contains(denial(&running.validate(&create(&pod("second"))).await), "second says no");
    assert_eq!(denial(&running.validate(&create(&pod("sixth"))).await), "");

    let (fresh, _workers) = site.start_pools(&["default"], &[]).await;
    for name in ["first", "third"] {
        assert_contains(denial(&fresh.validate(&create(&pod(name))).await), &format!("{name} says no"));
    }
    assert_contains(
        denial(&fresh.validate(&create(&pod("sixth"))).await),
        "'second' denied request: compilation error",
    );
    assert_eq!(denial(&fresh.validate(&create(&pod("fourth"))).await), "");

    site.write_documents("policies.yaml", &[second(with(broken, json!({"failurePolicy": "Ignore"})))]);
    let response = site.start("serve", &[]).await.validate(&create(&pod("second"))).await;
    assert_eq!(
        (denial(&response), &response["auditAnnotations"]["failed-open"]),
        ("", &json!("AdmissionPolicy/second (error)"))
    );
}

#[test]
fn a_file_that_cannot_be_loaded_stops_the_start() {
    let site = site(&[]);
    site.write(
        "bad.yaml",
        "apiVersion: tollgate.dev/v1\nkind: AdmissionPolicy\nmetadata: {name: a}\nspec:\n  validatons: []\n",
    );
    for (role, flags, expected) in [
        ("serve", &[][..], "bad.yaml:5: AdmissionPolicy \"a\": spec.validatons: unknown field"),
        ("worker", &["--policies", "no/such/folder"], "no/such/folder: No such file"),
    ] {
        let output = site.command(role, flags).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_contains(&String::from_utf8_lossy(&output.stderr), expected);
    }
}

#[tokio::test]
async fn a_reload_reaches_the_gateway_and_a_bad_one_changes_nothing() {
    let site = site(&[]);
    let (gateway, workers) = site.start_pools(&["default"], &[]).await;
    let is_denied = async || !denial(&gateway.validate(&create(&pod("web"))).await).is_empty();
    assert!(!is_denied().await);
    site.write_documents("policies.yaml", &[validating("new", "false", json!({}))]);
    eventually("the new policy denies", is_denied).await;

    site.write("policies.yaml", "a: [");
    workers[0].wait_for_metric("tollgate_policy_files_stale", &[], 1.0).await;
    workers[0].wait_for_log("policies.yaml:").await;
    std::fs::remove_dir_all(site.policies()).unwrap();
    workers[0].wait_for_log("No such file").await;
    assert!(is_denied().await && workers[0].is_ready().await);

    std::fs::create_dir(site.policies()).unwrap();
    eventually("the policy is gone", async || !is_denied().await).await;
}

#[tokio::test]
async fn missing_state_fails_only_the_policies_that_need_it() {
    let selecting = |labels| json!({"matchConstraints": {"namespaceSelector": {"matchLabels": labels}}});
    let takes = |kind| json!({"paramKind": {"apiVersion": "acme.io/v1", "kind": kind}, "paramRef": {"name": "shared"}});
    let site = site(&[
        validating("by-label", "true", selecting(json!({"tier": "gold"}))),
        validating("by-name", "false", selecting(json!({"kubernetes.io/metadata.name": "default"}))),
        validating("reads", "has(namespaceObject.spec)", json!({})),
        validating("reads-open", "has(namespaceObject.spec)", json!({"failurePolicy": "Ignore"})),
        validating("unknown-kind", "true", takes("Absent")),
        validating("with-param", "params.limit > 3", takes("Limits")),
        json!({"apiVersion": "acme.io/v1", "kind": "Limits", "metadata": {"name": "shared"}, "limit": 3}),
    ]);
    let response = site.start("serve", &[]).await.validate(&create(&pod("web"))).await;
    let causes = [
        "'by-label' denied request: failed to configure policy: namespaces \"default\" not found",
        "'by-name' denied request: by-name says no",
        "'reads' denied request: namespaces \"default\" not found",
        "'unknown-kind' denied request: failed to configure policy: failed to find resource referenced by paramKind: 'acme.io/v1, Kind=Absent'",
        "'with-param' denied request: with-param says no",
    ];
    assert_eq!(
        denial(&response),
        format!("pods \"web\" is forbidden: AdmissionPolicy {}", causes.join("; AdmissionPolicy "))
    );
}
