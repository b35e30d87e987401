//! Rate limits, and counting without a cluster.

use std::process::Command;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Protocol, Redis, Relay, eventually};

use crate::{assert_contains, site};

fn by(user: &str) -> Value {
    sent_by(user, create(&pod("web")))
}

#[tokio::test]
async fn each_key_has_a_bucket_and_a_refusal_says_when_to_come_back() {
    let limit = rate_limit("users", 1, "1h", json!({"key": "request.userInfo.username", "limit": {"burst": 2}}));
    let site = site(&[limit, validating("named", "request.userInfo.username != 'denied'", json!({}))]);
    let server = site.start("serve", &[]).await;
    assert_eq!(patch(&server.mutate(&by("a")).await), Value::Null);
    let mut codes = Vec::new();
    for user in ["a", "a", "b", "a", "denied", "denied", "denied"] {
        codes.push(server.validate(&by(user)).await["status"]["code"].as_u64().unwrap_or(0));
    }
    assert_eq!(codes, [0, 0, 0, 429, 422, 422, 422]);
    let status = &server.validate(&by("a")).await["status"];
    assert_eq!(
        status["message"],
        "pods \"web\" is forbidden: RateLimit 'users' denied request: rate limit exceeded (1 per 1h, in bursts of 2)"
    );
    assert!(status["reason"] == "TooManyRequests" && status["details"]["retryAfterSeconds"] == 1);
    assert_contains(denial(&server.validate(&by("denied")).await), "named says no; RateLimit 'users'");
}

#[tokio::test]
async fn a_short_wait_is_told_in_full() {
    let site = site(&[rate_limit("all", 1, "10s", json!({}))]);
    let server = site.start("serve", &[]).await;
    assert_eq!(server.validate(&by("a")).await["allowed"], true);
    let seconds = server.validate(&by("a")).await["status"]["details"]["retryAfterSeconds"].as_u64().unwrap();
    assert!((2..=10).contains(&seconds), "{seconds}");
}

#[tokio::test]
async fn a_denied_request_holds_no_quota_and_a_bad_quantity_is_refused_by_name() {
    let site = site(&[
        quota("memory", json!({"requests.memory": "1Gi"}), json!({})),
        validating("named", "object.metadata.name != 'bad'", json!({})),
    ]);
    let server = site.start("serve", &[]).await;
    server.wait_for_log("quotas start at zero").await;
    for (name, memory, expected) in [
        ("bad", "1Gi", "named says no"),
        ("a", "-1", "failed quota: memory: requests.memory is negative"),
        ("a", "lots", "requests.memory is not a quantity"),
        ("a", "8Pi", "requests.memory is beyond the range that is counted exactly"),
        ("a", "1e1000", "requests.memory is beyond"),
        ("a", "768Mi", ""),
        (
            "b",
            "268435456100m",
            "requested: requests.memory=268435457, used: requests.memory=768Mi, limited: requests.memory=1Gi",
        ),
        ("b", "256Mi", ""),
    ] {
        let response = server.validate(&create(&requesting(name, json!({"memory": memory})))).await;
        assert!(
            denial(&response).contains(expected) && response["allowed"] == expected.is_empty(),
            "{memory}: {response}"
        );
    }
}

#[tokio::test]
async fn a_gateway_without_redis_says_so_and_applies_each_failure_policy() {
    let on_maps =
        json!({"matchConstraints": {"resourceRules": [rule("", &["*"], &["configmaps"])]}, "failurePolicy": "Ignore"});
    let site = site(&[quota("closed", json!({"pods": 9}), json!({})), rate_limit("open", 9, "1s", on_maps)]);
    let (gateway, _workers) = site.start_pools(&["default"], &[]).await;
    assert_contains(
        denial(&gateway.validate(&create(&pod("web"))).await),
        "ClusterQuota 'closed' denied request: this gateway was started without --redis",
    );
    let response = gateway.validate(&create(&config_map("map", json!({})))).await;
    assert_eq!(
        (denial(&response), &response["auditAnnotations"]["failed-open"]),
        ("", &json!("RateLimit/open (no_ledger)"))
    );
    gateway.wait_for_log("started without --redis").await;
}

#[tokio::test]
#[ignore = "needs redis-server and faketime"]
async fn every_bucket_expires_whatever_happens_to_connections_and_clocks() {
    let redis = Redis::start(&[]).await;
    let relay = Relay::start(&[redis.address]).await;
    let limit = |name, per, user: &str| {
        rate_limit(
            name,
            1,
            per,
            json!({"key": "request.userInfo.username", "matchConditions": [{"name": "user", "expression": format!("request.userInfo.username.startsWith('{user}')")}]}),
        )
    };
    let site = site(&[limit("quick", "20ms", "quick"), limit("slow", "1h", "slow")]);
    let flag = format!("--redis=redis://{}", relay.address);
    let right = site.start("serve", &[&flag]).await;
    let library = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output().unwrap().stdout;
    let mut command = site.command("serve", &[&flag]);
    command
        .env("LD_PRELOAD", str::from_utf8(&library).unwrap().trim())
        .env("FAKETIME", "+400d")
        .env("DONT_FAKE_MONOTONIC", "1");
    let skewed = site.spawn_command(&mut command).await;
    skewed.wait_until_ready().await;
    let year = |server: &tollgate_rig::Tollgate| server.log().split_once("\"timestamp\":\"").unwrap().1[..4].to_owned();
    assert_ne!(year(&right), year(&skewed));

    let long = format!("slow\r\n{{}}{}", "x".repeat(100_000));
    assert_eq!(denial(&right.validate(&by(&long)).await), "");
    assert_eq!(skewed.validate(&by(&long)).await["status"]["code"], 429, "only Redis's clock counts");

    // Calls come several times in each window, so many land on its edge.
    let callers = [&right, &skewed, &right, &skewed].map(async |server| {
        let (mut client, mut codes) = (server.client(Protocol::Http1).await, Vec::new());
        while codes.iter().filter(|code| **code == 429).count() < 100 || !codes.contains(&503) {
            if codes.len() % 50 == 49 {
                relay.cut();
            }
            let status = &client.review("/validate", &by(&format!("quick-{}", codes.len() % 2))).await["status"];
            assert!(status.is_null() || status["details"]["retryAfterSeconds"] == 1, "{status}");
            codes.push(status["code"].as_u64().unwrap_or(0));
            assert!(codes.len() < 100_000);
        }
    });
    join_all(callers).await;
    for key in redis.call::<Vec<String>>(&["KEYS", "*"]).await.into_iter().filter(|key| !key.ends_with(":members")) {
        let is_known = key.len() == "tollgate:v1:{default}:rate:".len() + 32
            || key.ends_with("}:lasting")
            || key.ends_with("}:notices");
        assert!(is_known && redis.call::<i64>(&["PTTL", &key]).await != -1, "{key}");
    }
    eventually("only the slow bucket is left", async || {
        redis.call::<Vec<String>>(&["KEYS", "*:rate:*"]).await.len() == 1
    })
    .await;
    eventually("the caller recovers", async || denial(&skewed.validate(&by("quick-0")).await).is_empty()).await;
}
