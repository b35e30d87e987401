//! Reaching Redis, and doing without it.

use serde_json::json;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Authority, Redis, Relay, Signal, Tollgate, eventually, free_port};

use super::stack_on;
use crate::{assert_contains, site};

async fn code(server: &Tollgate) -> u64 {
    server.validate(&create(&pod("web"))).await["status"]["code"].as_u64().unwrap_or(0)
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kubectl and redis-server"]
async fn a_demoted_primary_is_left_for_the_new_one_at_its_address() {
    let (old, new) = (Redis::start(&[]).await, Redis::start(&[]).await);
    let address = Relay::start(&[old.address]).await;
    let stack = stack_on(&format!("redis://{}", address.address), "2s", 1).await;
    stack
        .add(&rate_limit(
            "maps",
            1,
            "1h",
            json!({"matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["configmaps"])]}}),
        ))
        .await;
    stack.add_quota(&quota("one", json!({"pods": 1}), json!({}))).await;
    stack.cluster.create(&pod("only")).await;

    address.point_at(&[new.address]);
    old.follow(&new).await;
    eventually("tokens are counted again", async || {
        stack.cluster.try_create(&config_map("first", json!({}))).await.status == 201
    })
    .await;
    assert_eq!(stack.cluster.try_create(&config_map("second", json!({}))).await.status, 429);
    eventually("the quota is rebuilt", async || {
        let reply = stack.cluster.try_create(&pod("second")).await;
        assert_ne!(reply.status, 201);
        reply.text().contains("used: pods=1")
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_absent_or_frozen_redis_opens_the_breaker_and_each_limit_follows_its_failure_policy() {
    let on_maps =
        json!({"matchConstraints": {"resourceRules": [rule("", &["*"], &["configmaps"])]}, "failurePolicy": "Ignore"});
    let site = site(&[rate_limit("closed", 1000, "1s", json!({})), rate_limit("open", 1000, "1s", on_maps)]);
    let port = free_port();
    let (gateway, _workers) =
        site.start_pools(&["default"], &[&format!("--redis=redis://127.0.0.1:{port}"), "--redis-timeout=300ms"]).await;
    let check_fallbacks = async || {
        gateway.wait_for_metric("tollgate_redis_up", &[], 0.0).await;
        // A call that waited for Redis would end at this deadline, with other words.
        let mut client = gateway.client(tollgate_rig::Protocol::Http1).await;
        let mut ask = async |object| client.review("/validate?timeout=280ms", &create(&object)).await;
        eventually("it answers without waiting", async || {
            denial(&ask(pod("web")).await).ends_with("RateLimit 'closed' denied request: Redis is unavailable")
        })
        .await;
        let response = gateway.validate(&create(&config_map("map", json!({})))).await;
        assert_eq!(
            (denial(&response), &response["auditAnnotations"]["failed-open"]),
            ("", &json!("RateLimit/open (ledger_unavailable)"))
        );
        let unlimited = gateway.validate(&create(&with(pod("web"), json!({"kind": "Service"})))).await;
        assert_eq!((denial(&unlimited), unlimited.get("auditAnnotations")), ("", None));
        assert!(gateway.is_ready().await);
    };
    check_fallbacks().await;
    let redis = Redis::start_on(port, "", &[]).await;
    eventually("it counts", async || code(&gateway).await == 0).await;
    redis.process.signal(Signal::STOP);
    assert_eq!(code(&gateway).await, 503);
    check_fallbacks().await;
    redis.process.signal(Signal::CONT);
    eventually("it counts again", async || code(&gateway).await == 0).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_request_with_several_charges_makes_one_call() {
    let redis = Redis::start(&["--slowlog-log-slower-than", "0", "--slowlog-max-len", "100000"]).await;
    let open = |name| quota(name, json!({"pods": 9}), json!({"failurePolicy": "Ignore"}));
    let site =
        site(&[rate_limit("a", 99, "1s", json!({})), rate_limit("b", 99, "1s", json!({})), open("c"), open("d")]);
    let server = site.start("serve", &[&format!("--redis={}", redis.url())]).await;
    assert_eq!(code(&server).await, 0);
    redis.call::<()>(&["SLOWLOG", "RESET"]).await;
    for _ in 0..20 {
        assert_eq!(code(&server).await, 0);
    }
    let calls: Vec<::redis::Value> = redis.call(&["SLOWLOG", "GET", "-1"]).await;
    let charges =
        calls.iter().map(|call| format!("{call:?}")).filter(|call| call.contains("EVALSHA") && call.contains(":rate:"));
    assert_eq!(
        charges.filter(|call| call.matches(":rate:").count() == 2 && call.matches(":quota:").count() == 2).count(),
        20
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn tls_and_a_password_from_a_file_work_and_the_password_is_never_shown() {
    let site = site(&[rate_limit("one", 1, "1h", json!({}))]);
    let (tls, password, port) = (site.path("redis"), site.path("password"), free_port());
    Authority::new("authority").issue(&tls, "redis");
    let config = format!(
        "tls-port {port}\ntls-cert-file {0}/tls.crt\ntls-key-file {0}/tls.key\ntls-ca-cert-file {0}/ca.crt\nrequirepass hush-right\n",
        tls.display()
    );
    let _redis = Redis::start_on(free_port(), &config, &[]).await;
    std::fs::write(&password, "hush-wrong\n").unwrap();
    let (url, file) =
        (format!("--redis=rediss://localhost:{port}"), format!("--redis-password-file={}", password.display()));
    let server =
        site.start("serve", &[&url, &file, &format!("--redis-tls-dir={}", tls.display()), "--log-level=trace"]).await;
    assert_eq!(code(&server).await, 503);
    server.wait_for_log("WRONGPASS").await;
    std::fs::write(&password, "hush-right\r\n").unwrap();
    eventually("the new password is read", async || code(&server).await == 429).await;
    assert!(!server.log().contains("hush") && !server.get("/metrics").await.text().contains("hush"));

    let distrusting = site.start("serve", &[&url, &file]).await;
    assert_eq!(code(&distrusting).await, 503);
    let help = site.command("serve", &["--help"]).env("TOLLGATE_REDIS", "redis://:hush@host").output().unwrap().stdout;
    assert!(!String::from_utf8_lossy(&help).contains("hush"));
    assert_contains(&String::from_utf8_lossy(&help), "TOLLGATE_REDIS");
}
