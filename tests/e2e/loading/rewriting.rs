//! Policy files that are emptied, cut, replaced or still being written while a server runs.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Process, Site, Tollgate, eventually};

use crate::tools::stream;
use crate::{assert_contains, site};

const RELOADS: &str = "tollgate_policy_file_reloads_total";

/// A policy that denies the pod of its own name.
fn refusing(name: &str) -> Value {
    validating(name, &format!("object.metadata.name != '{name}'"), json!({}))
}

fn native_refusing(name: &str, spec: Value, binding: Value) -> [Value; 2] {
    let validations = json!({"validations": [{"expression": format!("object.metadata.name != '{name}'")}]});
    native(name, with(validations, spec), binding)
}

async fn denies(server: &Tollgate, name: &str) -> bool {
    !denial(&server.validate(&create(&pod(name))).await).is_empty()
}

/// Waits until `count` reloads have failed, and asserts all the while that the pod `name` is denied.
async fn denies_until_failure(server: &Tollgate, name: &str, count: usize) {
    eventually("the reload has failed", async || {
        let has_failed = server.metric(RELOADS, &["failure"]).await >= Some(count as f64);
        assert!(denies(server, name).await, "{name} was allowed: {}", server.log());
        has_failed
    })
    .await;
}

/// Adds the policy `added` in a file of its own and waits for it, and asserts all the while that `name` is denied.
async fn denies_until_reload(site: &Site, server: &Tollgate, name: &str, added: &str) {
    site.write_documents(&format!("{added}.yaml"), &[refusing(added)]);
    eventually("another file loads", async || {
        let has_loaded = denies(server, added).await;
        assert!(denies(server, name).await, "{name} was allowed: {}", server.log());
        has_loaded
    })
    .await;
}

#[tokio::test]
async fn an_emptied_file_keeps_its_policies_until_it_is_deleted_and_holds_no_other_file_back() {
    let site = site(&[refusing("first")]);
    let (server, file) = (site.start("serve", &[]).await, site.policies().join("policies.yaml"));
    let for_a_tool = "{apiVersion: kustomize.config.k8s.io/v1beta1, kind: Kustomization}";
    let empty = [
        "",
        "defaults: &defaults {}",
        for_a_tool,
        " \r\n\n",
        "# Generated.\n---\n---\n",
        "\u{feff}",
        "{apiVersion: v1, kind: List, items: []}",
    ];
    for (i, text) in empty.iter().enumerate() {
        site.write("policies.yaml", text);
        denies_until_failure(&server, "first", i + 1).await;
    }
    server.wait_for_log("policies.yaml: the file has no documents any more").await;
    assert_eq!(server.metric(RELOADS, &["success"]).await, Some(0.0));
    denies_until_reload(&site, &server, "first", "second").await;
    assert_eq!(server.metric("tollgate_policy_files_stale", &[]).await, Some(1.0));

    fs::remove_file(file).unwrap();
    eventually("the deleted file's policy is gone", async || !denies(&server, "first").await).await;
    server.wait_for_metric("tollgate_policy_files_stale", &[], 0.0).await;
}

#[tokio::test]
async fn a_file_that_is_cut_between_documents_that_need_each_other_keeps_its_last_version() {
    let [policy, binding] = native_refusing("native", json!({}), json!({}));
    let [renamed, _] = native_refusing("renamed", json!({}), json!({}));
    let [takes, gives] = native_refusing(
        "params",
        json!({"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}}),
        json!({"paramRef": {"name": "limits", "parameterNotFoundAction": "Allow"}}),
    );
    let rego = "package gate\nviolation[{\"msg\": \"no\"}] { input.review.object.metadata.name == \"gate\" }";
    let template = json!({"apiVersion": "templates.gatekeeper.sh/v1", "kind": "ConstraintTemplate",
        "metadata": {"name": "gate"}, "spec": {"crd": {"spec": {"names": {"kind": "Gate"}}},
        "targets": [{"target": "admission.k8s.gatekeeper.sh", "rego": rego}]}});
    let constraint = json!({"apiVersion": "constraints.gatekeeper.sh/v1beta1", "kind": "Gate", "metadata": {"name": "gate"},
        "spec": {"match": {"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}]}}});
    let whole = [policy, binding, takes, gives, config_map("limits", json!({})), template, constraint];
    let site = site(&whole);
    let server = site.start("serve", &[]).await;
    let cuts = [
        (&whole[..1], "native", "without a binding"),
        (&whole[1..], "native", "without its policy"),
        (&whole[..4], "params", "without its params"),
        (&whole[..6], "gate", "without a constraint"),
        (&[renamed], "native", "renamed\\\" without a binding"),
    ];
    for (i, (documents, name, problem)) in cuts.into_iter().enumerate() {
        site.write_documents("policies.yaml", documents);
        denies_until_failure(&server, name, i + 1).await;
        server.wait_for_log(problem).await;
    }
    site.write_documents("policies.yaml", &whole[2..]);
    eventually("a policy that is removed with its binding is gone", async || !denies(&server, "native").await).await;
    assert!(denies(&server, "params").await && denies(&server, "gate").await);
}

#[tokio::test]
async fn the_policies_behind_a_link_stay_when_the_link_breaks() {
    let site = site(&[]);
    crate::tools::save(&site, "team/first.yaml", stream(&[refusing("first")]));
    symlink("../team", site.policies().join("team")).unwrap();
    let server = site.start("serve", &[]).await;
    fs::rename(site.path("team"), site.path("moved")).unwrap();
    denies_until_failure(&server, "first", 1).await;
    server.wait_for_log("team: the link cannot be followed").await;
}

#[tokio::test]
async fn deleting_the_file_of_a_binding_switches_its_policy_off() {
    let [policy, binding] = native_refusing("native", json!({}), json!({}));
    let site = site(&[policy]);
    site.write_documents("binding.yaml", &[binding]);
    let server = site.start("serve", &[]).await;
    assert!(denies(&server, "native").await);
    fs::remove_file(site.policies().join("binding.yaml")).unwrap();
    eventually("the policy does nothing", async || !denies(&server, "native").await).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_file_is_not_loaded_by_a_running_or_a_new_server_until_its_writer_closes_it() {
    let site = site(&[refusing("first"), refusing("second")]);
    let server = site.start("serve", &[]).await;
    let mut file = File::create(site.policies().join("policies.yaml")).unwrap();
    file.write_all(stream(&[refusing("first")]).as_bytes()).unwrap();
    denies_until_failure(&server, "second", 1).await;
    server.wait_for_log("policies.yaml: a program has the file open for writing").await;
    denies_until_reload(&site, &server, "second", "other").await;

    let new = Process::start(&mut site.command("worker", &[]));
    new.wait_for_log("waiting for the policy files").await;
    file.write_all(stream(&[refusing("second"), refusing("third")]).as_bytes()).unwrap();
    drop(file);
    eventually("the finished file loads", async || denies(&server, "third").await).await;
    new.wait_for_log("\"policies\":4").await;
}

#[test]
fn a_server_does_not_start_on_a_file_that_was_emptied_or_on_any_empty_file_if_it_is_strict() {
    let site = site(&[]);
    let refuses = |flags: &[&str]| {
        let output = site.command("worker", flags).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_contains(&String::from_utf8_lossy(&output.stderr), "policies.yaml: the file has no documents");
    };
    refuses(&["--strict-policies"]);
    let emptied = File::create(site.policies().join("policies.yaml")).unwrap();
    emptied.set_modified(SystemTime::now() + Duration::from_secs(1)).unwrap();
    drop(emptied);
    refuses(&[]);
}

#[tokio::test]
async fn a_file_or_folder_that_is_gone_for_a_moment_keeps_its_policies() {
    let site = site(&[]);
    let folder = site.policies().join("team");
    fs::create_dir(&folder).unwrap();
    site.write_documents("team/policy.yaml", &[refusing("first")]);
    let server = site.start("serve", &[]).await;
    for (i, path) in [folder.join("policy.yaml"), folder].iter().enumerate() {
        fs::rename(path, site.path("away")).unwrap();
        // A failed reload shows that the server has looked at the files without it.
        site.write("broken.yaml", "a: [");
        denies_until_failure(&server, "first", i + 1).await;
        fs::remove_file(site.policies().join("broken.yaml")).unwrap();
        server.wait_for_metric("tollgate_policy_files_stale", &[], 0.0).await;
        assert!(denies(&server, "first").await);
        fs::rename(site.path("away"), path).unwrap();
        denies_until_reload(&site, &server, "first", &format!("other-{i}")).await;
    }
}

#[tokio::test]
async fn a_file_that_keeps_changing_is_reported_and_other_files_load() {
    let site = site(&[refusing("first"), refusing("second")]);
    let server = site.start("serve", &[]).await;
    site.write_documents("other.yaml", &[refusing("other")]);
    eventually("the other file loads and this one is reported", async || {
        site.write_documents("policies.yaml", &[refusing("first")]);
        assert!(denies(&server, "second").await);
        denies(&server, "other").await && server.log().contains("policies.yaml: the file keeps changing")
    })
    .await;
}

#[tokio::test]
async fn a_config_map_mount_can_move_a_policy_to_another_key_but_cannot_empty_one() {
    let site = site(&[]);
    let mount = site.policies();
    fs::remove_file(mount.join("policies.yaml")).unwrap();
    // The kubelet writes a new folder, swaps the link to it, and then adds and removes the links of the keys.
    let publish = |version: &str, key: &str, documents: &[Value]| {
        fs::create_dir(mount.join(version)).unwrap();
        fs::write(mount.join(version).join(key), stream(documents)).unwrap();
        symlink(version, mount.join("..data_tmp")).unwrap();
        fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
        if !mount.join(key).exists() {
            symlink(format!("..data/{key}"), mount.join(key)).unwrap();
        }
    };
    publish("..1", "a.yaml", &[refusing("first")]);
    let server = site.start("serve", &[]).await;
    publish("..2", "a.yaml", &[]);
    denies_until_failure(&server, "first", 1).await;
    publish("..3", "b.yaml", &[refusing("first"), refusing("second")]);
    fs::remove_file(mount.join("a.yaml")).unwrap();
    eventually("the new key loads", async || {
        assert!(denies(&server, "first").await);
        denies(&server, "second").await
    })
    .await;
}
