//! What developers and auditors are told of a policy, and whom an exception is for.

use std::process::Command;

use serde_json::json;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, short_or_full};

use super::annotated;
use crate::adoption::{cluster_policy, constraint, template};
use crate::tools::run;
use crate::{apply, assert_contains, laptop, site};

const MARKUP: &str = "</td><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">";

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_denial_has_the_link_of_its_policy_in_every_dialect() {
    let linked = |policy, page: &str| {
        annotated(policy, json!({"info.tollgate.dev/link": format!("https://example.com/{page}")}))
    };
    let site = site(&[
        linked(cluster_policy("kyverno", "a", json!({})), "kyverno"),
        linked(template("Labels"), "template"),
        constraint("gatekeeper", "a", json!({})),
        linked(validating("odd", "false", json!({})), "two words"),
    ]);
    let (cluster, _server) = laptop(&site, &[]).await;
    apply(&cluster, &linked(validating("own", "false", json!({})), "own")).await;
    let reply = cluster.dry_run(&pod("web")).await;
    for page in ["kyverno", "template", "own"] {
        assert_contains(reply.text(), &format!("(see https://example.com/{page})"));
    }
    assert!(reply.text().contains("odd says no") && !reply.text().contains("two words"), "{}", reply.text());
}

#[tokio::test]
async fn an_exception_for_users_and_groups_is_for_nobody_else_and_audit_findings_are_logged() {
    let exception = |spec| own("PolicyException", "on-call", with(json!({"policies": ["strict"]}), spec));
    let watching = validating("watching", "object.metadata.name != 'odd'", json!({"validationActions": ["Audit"]}));
    let strict = validating("strict", "object.metadata.name == 'odd'", json!({}));
    let site = site(&[strict, watching, exception(json!({"users": ["alice"], "groups": ["on-call"]}))]);
    let (gateway, _workers) = site.start_pools(&["default"], &["--log-level=info"]).await;
    for (user, group, is_allowed) in [("alice", "staff", true), ("bob", "on-call", true), ("on-call", "alice", false)] {
        let review = with(create(&pod("web")), json!({"request": {"userInfo": {"username": user, "groups": [group]}}}));
        assert_eq!(gateway.validate(&review).await["allowed"], is_allowed, "{user} of {group}");
    }
    assert_eq!(denial(&gateway.validate(&create(&pod("odd"))).await), "");
    let line = gateway.decision("\"name\":\"odd\"").await;
    assert_eq!(line["policies"], json!([{"name": "AdmissionPolicy/watching", "result": "audit"}]));

    let site = crate::site(&[exception(
        json!({"users": [], "matchConstraints": {"resourceRules": [rule("", &["*"], &["pods"])]}}),
    )]);
    crate::tools::check(&site, "", &[pod("web")]).gives(2, &["must name a user or a group"]);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver, and Chromium for the long run"]
async fn an_audit_has_severities_and_categories_and_its_page_keeps_messages_as_text() {
    let quoting =
        json!({"validations": [{"expression": "false", "messageExpression": "object.metadata.annotations.note"}]});
    let of_kyverno = json!({"policies.kyverno.io/severity": "High", "policies.kyverno.io/category": "Best Practices"});
    let site = site(&[
        annotated(cluster_policy("kyverno", "a", json!({})), of_kyverno),
        annotated(template("Labels"), json!({"metadata.gatekeeper.sh/bundle": "general"})),
        annotated(constraint("gatekeeper", "a", json!({})), json!({"example.com/severity": "low"})),
        annotated(policy("quoting", quoting), json!({"info.tollgate.dev/category": MARKUP})),
    ]);
    let cluster = Cluster::start().await;
    cluster.create(&annotated(pod("web"), json!({"note": MARKUP}))).await;
    let audit = |format| run(&site, &format!("audit {} --output {format}", cluster.kubeconfig("admin")));
    for format in ["text", "junit"] {
        audit(format).gives(1, &["[high, Best Practices]", "[low, general]"]);
    }
    for format in ["json", "sarif"] {
        audit(format).gives(1, &[r#""severity":"high""#, r#""category":"general""#]);
    }
    let page = audit("html");
    page.gives(1, &["<td>high</td><td>Best Practices</td>", "<td>default</td><td>1</td>", "&lt;img"]);
    page.lacks("<img");
    if short_or_full(false, true) {
        std::fs::write(site.path("audit.html"), &page.out).unwrap();
        let shown = in_a_browser(&site, "audit.html#filter=WEB+general");
        for part in ["<title>Tollgate audit</title>", ">1 of 3</output>", "&lt;img src=x"] {
            assert_contains(&shown, part);
        }
        assert_eq!((shown.matches("<script").count(), shown.matches("<tr hidden").count()), (1, 2));
    }
}

/// Gives the document as it is once its scripts have run.
fn in_a_browser(site: &tollgate_rig::Site, page: &str) -> String {
    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --dump-dom";
    let mut command = Command::new("chromium");
    command.args(quiet.split_whitespace()).arg(format!("--user-data-dir={}", site.path("profile").display()));
    // Chromium does not start as root with its sandbox.
    command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    String::from_utf8(command.arg(format!("file://{}", site.path(page).display())).output().unwrap().stdout).unwrap()
}
