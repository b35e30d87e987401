//! Traces, from kube-apiserver to Redis.

use serde_json::json;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Protocol, Redis, Signal, eventually};

use super::assorted;
use super::collector::{Collector, text};
use crate::{assert_contains, site};

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and redis-server"]
async fn the_apiservers_trace_goes_on_through_gateway_worker_and_redis() {
    let site = site(&[assorted(), vec![rate_limit("pods", 100, "1s", json!({}))]].concat());
    let (collector, redis, config) = (Collector::start(), Redis::start(&[]).await, site.path("tracing.json"));
    let tracing = json!({"apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "TracingConfiguration",
        "endpoint": collector.address, "samplingRatePerMillion": 1_000_000});
    std::fs::write(&config, tracing.to_string()).unwrap();
    let cluster =
        Cluster::start_with(&["--unsafe-no-fsync"], &[&format!("--tracing-config-file={}", config.display())]).await;
    Cluster::certify(&site);
    let worker = site.start("worker", &[&collector.flag()]).await;
    let (workers, redis) = (format!("--workers={}", worker.address), format!("--redis={}", redis.url()));
    let gateway = site.start("gateway", &[&workers, &redis, &collector.flag(), "--trace-sample=0"]).await;
    cluster.register("tollgate", &gateway, json!([rule("", &["CREATE"], &["pods"])]), json!({})).await;
    assert_contains(cluster.try_create(&pod("denied")).await.text(), "denier says no");

    let logged = gateway.decision("\"name\":\"denied\"").await;
    let trace_id = u128::from_str_radix(logged["trace_id"].as_str().unwrap(), 16).unwrap().to_be_bytes();
    // A span of the validating phase and its ancestors, innermost first.
    let ancestry = |name: &str| {
        let spans: Vec<_> = collector.spans().into_iter().filter(|(_, span)| span.trace_id == trace_id).collect();
        let last = spans.iter().filter(|(_, span)| span.name == name).max_by_key(|(_, span)| span.start_time_unix_nano);
        let line =
            std::iter::successors(last, |(_, child)| spans.iter().find(|(_, it)| it.span_id == child.parent_span_id));
        line.cloned().collect::<Vec<_>>()
    };
    eventually("the trace is whole", async || ancestry("evaluate").len() > 3 && ancestry("charge").len() > 2).await;
    let (evaluation, charge) = (ancestry("evaluate"), ancestry("charge"));
    let services: Vec<_> = evaluation.iter().map(|(service, _)| service).take(4).collect();
    assert_eq!(services, ["tollgate-worker", "tollgate-gateway", "tollgate-gateway", "apiserver"]);
    let (request, events) = (&evaluation[2].1, &evaluation[0].1.events);
    assert_eq!((&*request.name, text(&request.attributes, "tollgate.outcome")), ("validate", "denied"));
    assert_eq!((text(&charge[0].1.attributes, "db.system.name"), &charge[1].1), ("redis", request));
    let denier = events.iter().find(|event| text(&event.attributes, "tollgate.policy") == "AdmissionPolicy/denier");
    assert_eq!(text(&denier.unwrap().attributes, "tollgate.result"), "deny");
}

#[tokio::test]
async fn the_caller_decides_what_is_traced_and_the_last_spans_leave_at_exit() {
    let (site, collector) = (site(&assorted()), Collector::start());
    let mut server = site.start("serve", &[&collector.flag(), "--trace-sample=1"]).await;
    let parent = |flags| format!("00-0123456789abcdef0123456789abcdef-0123456789abcdef-{flags}");
    for (name, header) in [("sampled", parent("01")), ("unsampled", parent("00")), ("garbled", "00-x".into())] {
        let headers = [("content-type", "application/json"), ("traceparent", &header)];
        let mut client = server.client(Protocol::Http1).await;
        assert_eq!(
            client.send("POST", "/validate", &headers, create(&pod(name)).to_string()).await.unwrap().status,
            200
        );
    }
    server.signal(Signal::INT);
    assert!(server.exit().await.success());
    let spans = collector.spans();
    let requests = spans.iter().map(|(_, span)| span).filter(|span| span.name == "validate");
    let requests: Vec<_> =
        requests.map(|it| (text(&it.attributes, "tollgate.name"), it.parent_span_id.len())).collect();
    assert_eq!((requests, spans.len()), (vec![("sampled", 8), ("garbled", 0)], 6));
}

#[tokio::test]
async fn a_collector_that_never_answers_costs_only_spans() {
    let (site, mute) = (site(&assorted()), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let flag = format!("--otlp-endpoint=http://{}", mute.local_addr().unwrap());
    let mut server = site.start("serve", &[&flag, "--trace-sample=1"]).await;
    let (mut client, review) = (server.client(Protocol::Http1).await, create(&pod("web")));
    for _ in 0..1500 {
        assert_eq!(denial(&client.review("/validate", &review).await), "");
    }
    server.wait_for_metric("tollgate_trace_spans_total", &[], 4500.0).await;
    assert_eq!(server.metric("tollgate_trace_exported_spans_total", &[]).await, Some(0.0));
    server.signal(Signal::INT);
    assert!(server.exit().await.success());
}

#[test]
fn a_wrong_flag_is_named_and_a_password_is_not_repeated() {
    for (flag, expected) in [
        ("--otlp-endpoint=localhost:4317", "--otlp-endpoint: expected http://HOST:PORT"),
        ("--otlp-endpoint=http://localhost:4318/v1/traces", "OTLP over gRPC"),
        ("--otlp-endpoint=https://me:hush@localhost", "OTEL_EXPORTER_OTLP_HEADERS"),
        ("--trace-sample=NaN", "from 0 to 1"),
        ("--decision-log-sample=10", "from 0 to 1"),
        ("--latency-objective=10", "--latency-objective"),
    ] {
        let output = site(&[]).command("serve", &[flag]).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert_contains(&error, expected);
        assert_eq!((output.status.code(), error.contains("hush")), (Some(2), false));
    }
}
