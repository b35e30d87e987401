//! The decision log, and the metrics that count the same events.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Protocol, Signal};

use super::{assorted, named};
use crate::site;

fn failed(policy: &str, result: &str, source: &str, cause: &str) -> Value {
    json!([{"name": policy, "result": result, "source": source, "cause": cause}])
}

#[tokio::test]
async fn denials_and_errors_are_logged_with_who_what_and_why_and_allows_are_not() {
    let slow = endless("slow", json!({}), json!({}));
    let hasty = json!({"timeout": "5ms", "validations": vec![json!({"expression": busywork(50_000)}); 20]});
    let others = [
        policy("hasty", named("hasty", hasty)),
        validating(
            "homeless",
            "true",
            json!({"pool": "none", "matchConstraints": {"resourceRules": [rule("", &["*"], &["configmaps"])]}}),
        ),
        validating("picky", "false", named("unwanted", super::on(&["configmaps"]))),
        rate_limit("uncounted", 1, "1s", named("limited", json!({"failurePolicy": "Ignore"}))),
    ];
    let site = site(&[&assorted(), &slow, &others[..]].concat());
    let (gateway, _workers) = site.start_pools(&["default"], &["--log-level=info", "--budget=1s"]).await;
    for name in ["web", "warned"] {
        assert_eq!(denial(&gateway.validate(&create(&pod(name))).await), "");
    }
    let cases = [
        (pod("denied"), "denied", json!(422), json!([{"name": "AdmissionPolicy/denier", "result": "deny"}])),
        (pod("open"), "failed_open", Value::Null, failed("AdmissionPolicy/lenient", "failed_open", "policy", "error")),
        (pod("closed"), "denied", json!(422), failed("AdmissionPolicy/strict", "failed_closed", "policy", "error")),
        (
            pod("hasty"),
            "failed_closed",
            json!(422),
            failed("AdmissionPolicy/hasty", "failed_closed", "policy", "timeout"),
        ),
        (
            pod("limited"),
            "failed_open",
            Value::Null,
            failed("RateLimit/uncounted", "failed_open", "ledger", "no_ledger"),
        ),
        (
            config_map("map", json!({})),
            "failed_closed",
            json!(503),
            failed("AdmissionPolicy/homeless", "failed_closed", "pool", "no_workers"),
        ),
    ];
    for (object, outcome, code, policies) in &cases {
        let response = gateway.validate(&create(object)).await;
        let line = gateway.decision(&format!("\"name\":{}", object["metadata"]["name"])).await;
        assert_eq!(
            [&line["outcome"], &line["code"], &line["policies"]],
            [&json!(outcome), &response["status"]["code"], policies]
        );
        assert_eq!((&line["code"], &line["user"], &line["operation"]), (code, &json!("deployer"), &json!("CREATE")));
        let stages: u64 = line["stage_micros"].as_object().unwrap().values().map(|it| it.as_u64().unwrap()).sum();
        assert!((stages..stages + 5).contains(&line["micros"].as_u64().unwrap()), "{line}");
        if let Some(cause) = policies[0].get("cause") {
            let decision = &policies[0]["result"].as_str().unwrap()["failed_".len()..];
            let labels = [&format!("source={}", policies[0]["source"]), &format!("cause={cause}"), decision];
            assert_eq!(gateway.metric("tollgate_fallbacks_total", &labels).await, Some(1.0), "{labels:?}");
        }
    }
    // A policy's own timeout is not the budget.
    assert_eq!(gateway.metric("tollgate_requests_cut_total", &[]).await, Some(0.0));
    gateway.validate(&create(&pod("slow"))).await;
    let line = gateway.decision("\"name\":\"slow\"").await;
    assert_eq!(line["slowest_policy"]["name"], "ValidatingAdmissionPolicy/slow", "{line}");
    assert_eq!(gateway.metric("tollgate_requests_cut_total", &[]).await, Some(1.0));
    assert!(gateway.metric("tollgate_requests_over_objective_total", &["evaluation"]).await >= Some(1.0));

    assert_eq!(gateway.client(Protocol::Http1).await.post("/mutate", "{").await.unwrap().status, 400);
    assert_eq!(gateway.decision("\"refused\"").await["code"], 400);
    // An outage is not why this one is refused.
    gateway.validate(&create(&config_map("unwanted", json!({})))).await;
    assert_eq!(gateway.decision("\"name\":\"unwanted\"").await["outcome"], "denied");
    assert_eq!(gateway.log().matches("\"message\":\"review\"").count(), cases.len() + 3);
}

#[tokio::test]
async fn allows_are_sampled_with_their_paths_and_text_stays_text() {
    let site = site(&assorted());
    let all = site.start("serve", &["--decision-log-sample=1", "--decision-log=stdout", "--log-format=json"]).await;
    let user = format!("\"}}\n\u{1b}[2J{}", "é".repeat(300));
    all.mutate(&sent_by(&user, create(&pod("mutated")))).await;
    let line = all.decision("mutated").await;
    assert_eq!(line["patched_paths"], json!(["/metadata/labels"]));
    assert_eq!(line["policies"], json!([{"name": "AdmissionPolicy/labeller", "result": "mutate"}]));
    assert_eq!(line["user"], user[..253]);
    assert!(all.log().lines().all(|line| line.parse::<Value>().is_ok()), "{}", all.log());

    for (flag, expected) in [("--decision-log-sample=0.25", 50..151), ("--decision-log=off", 0..1)] {
        let mut server = site.start("serve", &[flag]).await;
        let mut client = server.client(Protocol::Http1).await;
        for _ in 0..400 {
            client.review("/validate", &create(&pod("web"))).await;
        }
        client.review("/validate", &create(&pod("denied"))).await;
        server.signal(Signal::INT);
        server.exit().await;
        let count = |outcome| server.log().matches(&format!("\"outcome\":\"{outcome}\"")).count();
        assert!(expected.contains(&count("allowed")));
        assert_eq!(count("denied"), usize::from(expected.start > 0));
    }
}

#[tokio::test]
async fn a_pipe_that_nobody_reads_blocks_neither_admission_nor_the_exit() {
    let (site, (_unread, pipe)) = (site(&assorted()), std::io::pipe().unwrap());
    let mut server = site.start_into("serve", &pipe).await;
    let long = "x".repeat(250);
    let review = sent_by(&long, create(&within(&long, pod(&format!("denied{long}")))));
    let mut client = server.client(Protocol::Http1).await;
    for _ in 0..3000 {
        assert!(denial(&client.review("/validate", &review).await).ends_with("denier says no"));
    }
    let dropped = server.metric("tollgate_log_dropped_lines_total", &["decisions"]).await.unwrap();
    assert!((500.0..3000.0).contains(&dropped), "{dropped}");
    server.signal(Signal::INT);
    assert!(server.exit().await.success());
}
