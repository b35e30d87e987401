//! Recording, and `tollgate replay`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Signal, Site, Tollgate};

use super::{ROOT, feed, on, run, save, tool};
use crate::site;

fn label(value: &str) -> Value {
    mutating("label", &format!("[JSONPatch{{op: 'add', path: '/metadata/labels/by', value: '{value}'}}]"), json!({}))
}

fn refusing(name: &str, pod: &str) -> Value {
    validating(name, &format!("!object.metadata.name.startsWith('{pod}')"), json!({}))
}

pub async fn recorder(site: &Site, flags: &[&str]) -> Tollgate {
    let folder = format!("--record={}", site.path("recording").display());
    site.start("serve", &[&[&*folder], flags].concat()).await
}

pub async fn stop(mut server: Tollgate) {
    server.signal(Signal::INT);
    server.exit().await;
}

/// Each as policy, namespace, before, after and count.
fn changes(report: &Value) -> Vec<String> {
    let words =
        |it: &Value| ["policy", "namespace", "before", "after", "count"].map(|field| it[field].to_string()).join(" ");
    report["changes"].as_array().unwrap().iter().map(|it| words(it).replace('"', "")).collect()
}

#[tokio::test]
async fn replay_tells_what_would_change_by_policy_and_namespace() {
    let site = site(&[label("me"), refusing("old", "db"), rate_limit("slow", 2, "1h", json!({}))]);
    let server = recorder(&site, &[]).await;
    for (namespace, name) in
        [("shop", "web-1"), ("shop", "web-2"), ("blog", "web-1"), ("shop", "db"), ("shop", "cache")]
    {
        let object = within(namespace, pod(name));
        let mutated = patched(&object, &server.mutate(&create(&object)).await);
        server.validate(&create(&mutated)).await;
    }
    stop(server).await;
    run(&site, "replay recording").gives(0, &["10 reviews: 0 changed"]);

    site.write_documents("policies.yaml", &[label("me"), refusing("new", "web")]);
    let report = run(&site, "replay recording -o json").gives(1, &[]).json();
    let expected = [
        "AdmissionPolicy/new blog allow deny 1",
        "AdmissionPolicy/new shop allow deny 2",
        "AdmissionPolicy/old shop deny allow 1",
    ];
    assert_eq!(changes(&report), expected);
    assert_eq!(
        report["summary"],
        json!({"reviews": 10, "changed": 4, "newlyDenied": 3, "newlyAllowed": 1, "undecided": 0})
    );
    feed(&mut tool(&site, "replay -"), run(&site, "recording recording").out)
        .gives(1, &["  in shop: 2 from allow to deny\n    CREATE pods web-1 by deployer: new says no"]);

    site.write_documents("policies.yaml", &[label("you"), refusing("old", "db")]);
    let expected =
        ["AdmissionPolicy/label blog mutate another patch 1", "AdmissionPolicy/label shop mutate another patch 4"];
    assert_eq!(changes(&run(&site, "replay recording -o json").json()), expected);

    let selector = json!({"matchConstraints": {"namespaceSelector": {"matchLabels": {"a": "b"}}}});
    site.write_documents(
        "policies.yaml",
        &[label("me"), refusing("old", "db"), validating("selective", "false", selector)],
    );
    run(&site, "replay recording").gives(2, &["undecided"]);
    run(&site, "replay recording --namespace-labels a=c").gives(0, &[]);
}

#[tokio::test]
async fn a_recording_is_private_and_has_no_secrets_contents() {
    let (plain, encoded) = ("planted", "cGxhbnRlZA==");
    let secrets = on("", &["*"], &["secrets"]);
    let quoting = json!({"validations": [{"expression": "false", "messageExpression": "object.data.key"}]});
    let copy = "[JSONPatch{op: 'add', path: '/metadata/labels/copy', value: object.data.key}]";
    let site = site(&[
        policy("quoter", with(secrets.clone(), quoting)),
        mutating("copier", copy, secrets),
        refusing("pods", "db"),
    ]);
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": plain});
    let secret =
        with(super::secret("keys", plain), json!({"data": {"key": encoded}, "metadata": {"annotations": applied}}));
    let server = recorder(&site, &[]).await;
    for review in [review("UPDATE", &secret, &secret), review("DELETE", &Value::Null, &secret), create(&pod("web"))] {
        let review = with(review, json!({"request": {"userInfo": {"extra": {"token": [plain]}}}}));
        server.mutate(&review).await;
        server.validate(&review).await;
    }
    stop(server).await;
    run(&site, "recording recording")
        .gives(0, &["\"redacted\":true", "\"keys\"", "\"web\""])
        .lacks(plain)
        .lacks(&encoded[..8]);
    let file = std::fs::read_dir(site.path("recording")).unwrap().next().unwrap().unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[tokio::test]
async fn a_recording_keeps_the_latest_within_its_bound() {
    let site = site(&[refusing("pods", "db")]);
    let server = recorder(&site, &["--record-max-bytes=16Mi"]).await;
    let heavy =
        |name: &str, bytes| create(&with(pod(name), json!({"metadata": {"annotations": {"a": "x".repeat(bytes)}}})));
    server.validate(&heavy("huge", 2 << 20)).await;
    server.wait_for_metric("tollgate_log_dropped_lines_total", &["recording"], 1.0).await;
    for i in 0..100 {
        server.validate(&heavy(&format!("web-{i}"), 256 << 10)).await;
    }
    stop(server).await;
    let kept = run(&site, "recording recording").out;
    assert!((8 << 20..=16 << 20).contains(&kept.len()), "{}", kept.len());
    assert!(kept.contains("\"web-99\"") && !kept.contains("\"web-0\""));
}

#[test]
fn a_recording_of_version_1_opens_and_what_is_not_one_is_refused() {
    let site = site(&[label("me"), refusing("new", "web")]);
    let stored = std::fs::read_to_string(format!("{ROOT}/tests/e2e/tools/recording-v1.jsonl")).unwrap();
    let replay = |text: &str| {
        save(&site, "a.jsonl", text);
        run(&site, "replay a.jsonl")
    };
    replay(&stored).gives(1, &["4 reviews: 3 changed, 1 newly denied, 2 newly allowed", "uncertain"]);
    replay(&format!("\u{feff}{}", stored.replace('\n', "\r\n"))).gives(1, &["4 reviews: 3 changed"]);
    replay(&stored[..stored.len() - 20]).gives(1, &["a.jsonl:4: the last line is cut short", "3 reviews"]);
    replay(&stored.replace("{\"version\":1", "{\"version\":2")).gives(2, &["a.jsonl:1", "version 2"]);
    replay(&format!("{stored}words\n")).gives(2, &["a.jsonl:5"]);
    replay("").gives(2, &["no recorded review"]);
}
