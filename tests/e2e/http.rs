//! The HTTPS front and the ops endpoints.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Protocol, connect_tls, eventually};

use crate::{assert_contains, site};

#[tokio::test]
async fn both_protocols_and_both_review_versions_are_answered() {
    let site = site(&[validating("named", "object.metadata.name == 'good'", json!({}))]);
    let (gateway, _workers) = site.start_pools(&["default"], &[]).await;
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let mut client = gateway.client(protocol).await;
        for version in ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"] {
            let review = |name| with(create(&pod(name)), json!({"apiVersion": version}));
            assert_eq!(denial(&client.review("/validate?timeout=10s", &review("good")).await), "");
            let cause = "AdmissionPolicy 'named' denied request: named says no";
            assert_eq!(
                client.review("/validate", &review("bad")).await["status"],
                json!({"status": "Failure", "code": 422, "reason": "Invalid", "message": format!("pods \"bad\" is forbidden: {cause}"),
                    "details": {"name": "bad", "kind": "pods", "causes": [{"message": cause}]}})
            );
        }
    }
}

#[tokio::test]
async fn what_is_no_review_gets_an_http_error_with_the_cause() {
    let site = site(&[validating("any", "true", json!({}))]);
    let (gateway, _workers) = site.start_pools(&["default"], &[]).await;
    let good = create(&pod("web"));
    let changed = |changes| with(good.clone(), changes).to_string().into_bytes();
    let nested = |depth| {
        good.to_string().replace("\"Pod\"", &format!("{}{}", "[".repeat(depth), "]".repeat(depth))).into_bytes()
    };
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let mut client = gateway.client(protocol).await;
        for (body, expected) in [
            (vec![], "not a JSON object"),
            (b"{\"kind\": ".to_vec(), "EOF while parsing"),
            (b"{\"kind\": \"\xff\"}".to_vec(), "not UTF-8"),
            (changed(json!({"request": null})), "missing field `request`"),
            (changed(json!({"kind": "Pod"})), "kind must be AdmissionReview"),
            (changed(json!({"apiVersion": "admission.k8s.io/v2"})), "apiVersion must be"),
            (changed(json!({"request": {"uid": ""}})), "request.uid is empty"),
            (changed(json!({"request": {"operation": "GET"}})), "unknown variant `GET`"),
            (changed(json!({"request": {"object": 7}})), "must be objects or null"),
            (good.to_string().replace("example.com", "\\ud800").into_bytes(), "not an AdmissionReview"),
            (nested(498), "nested more than 500"),
            (nested(1_000_000), "nested more than 500"),
        ] {
            let reply = client.post("/validate", body).await.unwrap();
            assert_eq!(reply.status, 400, "{reply:?}");
            assert_contains(reply.text(), expected);
        }
        assert_eq!(client.post("/validate", nested(497)).await.unwrap().json()["response"]["allowed"], true);
        let brackets = changed(json!({"request": {"object": {"text": "\\\"[{".repeat(1000)}}}));
        assert_eq!(client.post("/validate", brackets).await.unwrap().status, 200);
        assert_eq!(client.post("/other", good.to_string()).await.unwrap().status, 404);
        assert_eq!(client.send("GET", "/mutate", &[], "").await.unwrap().status, 405);
        assert_eq!(client.send("POST", "/mutate", &[("content-type", "text/plain")], "{}").await.unwrap().status, 415);
        let with_charset = [("content-type", "application/json; charset=utf-8")];
        assert_eq!(client.send("POST", "/mutate", &with_charset, good.to_string()).await.unwrap().status, 200);
    }
}

#[tokio::test]
async fn an_oversized_body_is_refused_unread_and_a_stalled_one_times_out() {
    let site = site(&[]);
    let server = site.start("serve", &["--budget=10s"]).await;
    let chunks = format!("100000\r\n{}\r\n", " ".repeat(1 << 20)).repeat(33);
    for (query, framing, body, expected) in [
        ("", "content-length: 33554433", "", "413"),
        ("", "transfer-encoding: chunked", chunks.as_str(), "413"),
        ("?timeout=100ms", "content-length: 100", "{", "408"),
    ] {
        let mut stream = connect_tls(server.address, &server.tls, None, Protocol::Http1).await.unwrap();
        let request = format!(
            "POST /validate{query} HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\n{framing}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.flush().await.unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(String::from_utf8_lossy(&status), format!("HTTP/1.1 {expected}"));
    }
}

#[tokio::test]
async fn metrics_count_requests_and_policies_and_forget_a_deleted_policy() {
    let policies = [validating("kept", "true", json!({})), validating("deleted", "false", json!({}))];
    let site = site(&policies);
    let server = site.start("serve", &[]).await;
    server.validate(&create(&pod("web"))).await;
    assert_eq!(server.get("/livez").await.status, 200);
    assert_eq!(server.metric("tollgate_requests_total", &["validate", "denied"]).await, Some(1.0));
    assert_eq!(server.metric("tollgate_request_duration_seconds_bucket", &["+Inf"]).await, Some(1.0));
    assert_eq!(
        server.metric("tollgate_policy_evaluations_total", &["AdmissionPolicy/deleted", "deny"]).await,
        Some(1.0)
    );

    site.write_documents("policies.yaml", &policies[..1]);
    eventually("the policy's series are gone", async || !server.get("/metrics").await.text().contains("deleted\""))
        .await;
    assert_eq!(server.metric("tollgate_policy_duration_seconds_count", &["AdmissionPolicy/kept"]).await, Some(1.0));
}
