//! What must stay out of everything that tollgate tells.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::json;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Protocol, Redis, Signal};

use super::collector::Collector;
use super::{named, on};
use crate::{assert_contains, site};

const MARKER: &str = "planted-marker-0451";

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_planted_marker_reaches_no_log_trace_metric_or_redis_key() {
    let encoded = STANDARD_NO_PAD.encode(MARKER);
    let secret = |name: &str| {
        let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": json!({"stringData": {"key": MARKER}}).to_string()});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "default", "annotations": applied},
            "data": {"key": encoded, MARKER: ""}})
    };
    let (secrets, extra) = (on(&["secrets"]), "request.userInfo.extra.token[0]");
    let quoting = |action| json!({"validationActions": [action], "validations": [{"expression": "false", "messageExpression": "object.data.key"}]});
    let copies = "[JSONPatch{op: 'add', path: '/metadata/annotations/' + object.data.key, value: 'x'}, JSONPatch{op: 'add', path: '/' + object.data.key, value: 'x'}]";
    let drops = format!("[JSONPatch{{op: 'remove', path: '/data/{MARKER}'}}]");
    let site = site(&[
        policy("denier", named("denied", with(secrets.clone(), quoting("Deny")))),
        policy("warner", with(secrets.clone(), quoting("Warn"))),
        policy("auditor", with(secrets.clone(), quoting("Audit"))),
        validating("failing", "{'a': 1}[object.data.key] == 1", named("failed", secrets.clone())),
        validating("curious", &format!("{{'a': 1}}[{extra}] == 1"), json!({})),
        mutating("copier", copies, secrets.clone()),
        mutating("dropper", &drops, secrets.clone()),
        mutating(
            "tagger",
            &format!("[JSONPatch{{op: 'add', path: '/metadata/labels/' + {extra}, value: 'x'}}]"),
            json!({}),
        ),
        rate_limit("keyed", 1, "1h", with(secrets, json!({"key": format!("object.data.key + {extra}")}))),
    ]);
    let (collector, redis) = (Collector::start(), Redis::start(&[]).await);
    redis.call::<()>(&["ACL", "SETUSER", "tollgate", "on", &format!(">{MARKER}"), "~*", "+@all"]).await;
    let verbose = ["--log-level=trace", "--trace-sample=1", &collector.flag()];
    let worker = site.start("worker", &verbose).await;
    let (workers, url) =
        (format!("--workers={}", worker.address), format!("--redis=redis://tollgate:{MARKER}@{}", redis.address));
    let gateway = site.start("gateway", &[&verbose[..], &[&workers, &url]].concat()).await;

    let review = |object| with(create(&object), json!({"request": {"userInfo": {"extra": {"token": [MARKER]}}}}));
    assert_eq!(patch(&gateway.mutate(&review(secret("mutated"))).await).as_array().unwrap().len(), 3);
    gateway.mutate(&review(labelled(pod("tagged"), json!({"a": "b"})))).await;
    assert_eq!(gateway.decision("tagged").await["patched_paths"], json!(["/metadata/labels/*"]));
    for (object, expected) in [
        (secret("allowed"), ""),
        (secret("limited"), "rate limit"),
        (secret("denied"), "denier"),
        (secret("failed"), "withheld"),
        (pod("web"), "no such key"),
    ] {
        let response = gateway.validate(&review(object)).await;
        assert_contains(denial(&response), expected);
        assert_eq!(response["allowed"], expected.is_empty());
    }
    let whole = review(secret("unparsed"));
    let cut = whole.to_string()[..whole.to_string().len() - 1].to_owned();
    let mistyped = [json!({"operation": MARKER}), json!({"dryRun": MARKER}), json!({"object": MARKER})];
    for body in
        mistyped.map(|request| with(whole.clone(), json!({"request": request})).to_string()).into_iter().chain([cut])
    {
        assert_eq!(gateway.client(Protocol::Http1).await.post("/validate", body).await.unwrap().status, 400);
    }
    for (i, value) in [format!("[{MARKER}"), format!("*{MARKER}"), format!("!!int {MARKER}"), format!("!{MARKER} [")]
        .iter()
        .enumerate()
    {
        site.write(
            "param.yaml",
            format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\nstringData:\n  key: {value}\n"),
        );
        worker.wait_for_metric("tollgate_policy_file_reloads_total", &["failure"], i as f64 + 1.0).await;
    }
    assert_eq!(
        gateway.decision("\"name\":\"mutated\"").await["patched_paths"],
        json!(["", "/data", "/metadata/annotations"])
    );
    let keys = redis.call::<Vec<String>>(&["KEYS", "*"]).await.concat();
    assert_contains(&keys, ":rate:");
    redis.call::<()>(&["ACL", "DELUSER", "tollgate"]).await;
    gateway.wait_for_log("WRONGPASS").await;

    let mut told = vec![keys];
    for mut process in [gateway, worker] {
        told.push(process.get("/metrics").await.text().to_owned());
        process.signal(Signal::INT);
        process.exit().await;
        told.push(process.log());
    }
    told.push(format!("{:?}", collector.spans()));
    assert_contains(&told[5], "AdmissionPolicy/failing");
    for line in told.iter().flat_map(|text| text.lines()) {
        assert!(!line.contains(MARKER) && !line.contains(&encoded), "{line}");
    }
}
