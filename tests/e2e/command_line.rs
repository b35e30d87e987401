//! Help, version and the first run.

use std::process::Command;

use serde_json::json;
use tollgate_rig::fixtures::validating;
use tollgate_rig::{Process, Site};

use crate::{assert_contains, site};

#[test]
fn help_has_examples_and_version_has_the_number() {
    let commands = "serve gateway worker controller crds check test lint convert audit replay recording completions";
    for command in commands.split(' ').map(Some).chain([None]) {
        let print = |flag| {
            String::from_utf8(
                Command::new(env!("CARGO_BIN_EXE_tollgate")).args(command).arg(flag).output().unwrap().stdout,
            )
            .unwrap()
        };
        assert_contains(&print("--help"), "Examples:\n  tollgate ");
        assert_contains(&print("--version"), env!("CARGO_PKG_VERSION"));
    }
}

#[test]
fn a_bad_flag_value_is_named_and_exits_2() {
    let site = site(&[]);
    for (role, flag, expected) in [
        ("serve", "--budget=2", "not a positive duration"),
        ("serve", "--listen=8443", "expected HOST:PORT"),
        ("serve", "--redis=localhost", "must start with redis://"),
        ("serve", "--ledger=A{b}", "lower-case letters"),
        ("serve", "--kubeconfig=/nowhere", "cannot use the kubeconfig /nowhere: No such file"),
        ("controller", "--ledger=a", "--kubeconfig"),
        ("gateway", "--workers=nowhere", "\"nowhere\" is not HOST:PORT"),
    ] {
        let output = site.command(role, &[flag]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_contains(&String::from_utf8_lossy(&output.stderr), expected);
    }
}

#[test]
fn half_a_certificate_set_is_an_error_and_is_left_alone() {
    let site = site(&[]);
    std::fs::create_dir(site.tls()).unwrap();
    std::fs::write(site.tls().join("tls.key"), "mine").unwrap();
    let output = site.command("serve", &[]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_contains(&String::from_utf8_lossy(&output.stderr), "tls.crt: No such file");
    assert_eq!(std::fs::read_to_string(site.tls().join("tls.key")).unwrap(), "mine");
}

/// Starts a server, and gives its answer to the request that it prints.
async fn answer_to_printed_request(site: &Site, policies: &str) -> String {
    let server = Process::start(
        site.command("serve", &["--policies", policies, "--log-level=error"])
            .env("TOLLGATE_TLS_DIR", site.path("it's here")),
    );
    server.wait_for_log("}}'\n").await;
    let log = server.log();
    let output =
        Command::new("sh").arg("-c").arg(&log[log.find("curl").unwrap()..]).env("no_proxy", "*").output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_request_that_serve_prints_works_on_the_example_policies() {
    let answer = answer_to_printed_request(&site(&[]), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/policies")).await;
    assert_contains(&answer, "every pod needs an owner label");
    assert_contains(&answer, "pin a version for nginx:latest");
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_request_that_serve_prints_has_what_kube_apiserver_sends() {
    let is_whole = "request.kind.kind == 'Pod' && request.requestKind == request.kind && request.requestResource == request.resource \
        && request.userInfo.username != '' && !request.dryRun && request.options.kind == 'CreateOptions' && oldObject == null";
    let rule = json!({"name": "tag", "match": {"any": [{"resources": {"kinds": ["Pod"]}}]}, "validate": {"failureAction": "Enforce",
        "message": "pin the image", "pattern": {"spec": {"containers": [{"image": "!*:latest"}]}}}});
    let of_kyverno = json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "a"}, "spec": {"rules": [rule]}});
    for (policy, expected) in
        [(validating("whole", is_whole, json!({})), r#""allowed":true"#), (of_kyverno, "pin the image")]
    {
        let site = site(&[policy]);
        assert_contains(&answer_to_printed_request(&site, site.policies().to_str().unwrap()).await, expected);
    }
}

#[tokio::test]
async fn the_last_value_of_a_flag_counts() {
    let site = site(&[]);
    let server = site.start("serve", &["--budget=1s", "--log-level=debug", "--budget=3s", "--log-level=info"]).await;
    assert_eq!(server.metric("tollgate_budget_seconds", &[]).await, Some(3.0));
}
