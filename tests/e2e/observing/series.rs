//! Which series there are.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Protocol, Tollgate, eventually};

use super::read;
use crate::{assert_contains, site};

async fn series(process: &Tollgate) -> BTreeSet<String> {
    let reply = process.get("/metrics").await;
    reply
        .text()
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap().0.into())
        .collect()
}

/// The figure in a row of the documented table of ceilings.
fn ceiling(row: &str) -> usize {
    let page = read("docs/metrics.md");
    page.lines()
        .find_map(|line| line.strip_prefix(&format!("| {row} | "))?.split([' ', ',']).next()?.parse().ok())
        .unwrap()
}

#[tokio::test]
async fn no_request_adds_a_series_and_a_deleted_policy_takes_its_own_away() {
    let everything = json!({"matchConstraints": {"resourceRules": [rule("*", &["*"], &["*"])]}});
    let kept = validating("kept", "request.namespace.endsWith('0')", everything.clone());
    let by_user = with(everything.clone(), json!({"key": "request.userInfo.username"}));
    let site = site(&[kept.clone(), validating("gone", "true", everything), rate_limit("gone", 1, "1h", by_user)]);
    let server = site.start("serve", &["--latency-objective=7ms"]).await;
    let mut client = server.client(Protocol::Http1).await;
    client.review("/validate", &create(&pod("first"))).await;
    let before = series(&server).await;

    for i in 0..10_000 {
        let kind =
            json!({"apiVersion": format!("group{}.example.com/v1", i % 1000), "kind": format!("Kind{}", i % 1000)});
        let object = within(&format!("namespace-{i}"), with(pod("a"), kind));
        let response = client.review("/validate", &sent_by(&format!("user-{i}"), create(&object))).await;
        assert_eq!(response["allowed"], Value::from(i % 10 == 0));
        if i < 1000 {
            assert_eq!(client.post(&format!("/path-{i}"), "").await.unwrap().status, 404);
            assert_eq!(server.get(&format!("/path-{i}")).await.status, 404);
        }
    }
    assert_eq!(series(&server).await, before);
    assert!(before.len() <= ceiling("A process") + 3 * ceiling("Each policy"), "{}", before.len());
    assert_eq!(before.iter().filter(|series| series.contains("RateLimit/gone")).count(), ceiling("Each policy"));
    assert_eq!(server.metric("tollgate_policy_charges_total", &["RateLimit/gone", "granted"]).await, Some(10_001.0));
    for histogram in ["request_duration", "request_stage_duration", "policy_duration"] {
        let edges = before.iter().filter(|series| series.starts_with(&format!("tollgate_{histogram}_seconds_bucket")));
        let edges: String = edges.map(String::as_str).collect();
        ["le=\"0.007\"", "le=\"0.00005\""].into_iter().for_each(|edge| assert_contains(&edges, edge));
    }

    site.write_documents("policies.yaml", &[kept]);
    eventually("the series go", async || series(&server).await.iter().all(|series| !series.contains("/gone"))).await;
    assert_eq!(series(&server).await.iter().filter(|series| series.starts_with("tollgate_policy_set_info")).count(), 1);
    assert_eq!(server.metric("tollgate_policy_evaluations_total", &["/kept"]).await, Some(10_001.0));
}

#[tokio::test]
async fn a_pool_adds_the_documented_series_and_a_caller_that_leaves_is_counted() {
    let site = site(&endless("slow", json!({}), json!({})));
    let (one, workers) = site.start_pools(&["default"], &["--latency-objective=7ms", "--budget=20s"]).await;
    let own = series(&one).await.into_iter().filter(|series| series.contains("pool=\"default\""));
    assert_eq!(own.count(), ceiling("Each pool"));

    workers[0].signal(tollgate_rig::Signal::STOP);
    let review = create(&pod("slow"));
    let mut client = one.client(Protocol::Http2).await;
    tokio::select! {
        response = client.review("/validate", &review) => panic!("{response}"),
        () = one.wait_for_metric("tollgate_pool_calls_in_flight", &["default"], 1.0) => {}
    }
    one.wait_for_metric("tollgate_abandoned_requests_total", &[], 1.0).await;
    one.wait_for_metric("tollgate_requests_in_flight", &[], 0.0).await;
    one.wait_for_metric("tollgate_pool_ejected_workers", &["default"], 1.0).await;
}

#[tokio::test]
async fn without_metrics_it_still_judges() {
    let site = site(&[validating("never", "false", json!({}))]);
    let server = site.start("serve", &["--disable-metrics"]).await;
    assert_contains(denial(&server.validate(&create(&pod("web"))).await), "never says no");
    assert_eq!(server.get("/metrics").await.status, 404);
}
