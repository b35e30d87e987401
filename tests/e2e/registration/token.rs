//! Only kube-apiserver gets a verdict from a tollgate that registers its own webhooks.

use std::path::Path;

use base64::Engine;
use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Protocol, Relay, Signal, Site, Tollgate, eventually, free_port};

use super::{VALIDATING, apply, laptop};
use crate::{assert_contains, site};

const SECRET: &str = "/api/v1/namespaces/tollgate/secrets/tokens";
const QUICK_ROTATION: &str = "--webhook-token-interval=3s";

/// Gives the HTTP status of a review that is sent to a gateway directly.
async fn post(gateway: &Tollgate, path: &str, review: &Value) -> u16 {
    gateway.client(Protocol::Http1).await.post(path, review.to_string()).await.unwrap().status
}

async fn accepts(gateway: &Tollgate, token: &str) -> bool {
    let path = format!("/validate/{token}");
    match post(gateway, path.trim_end_matches('/'), &create(&pod("forged"))).await {
        200 => true,
        403 => false,
        status => panic!("{path} gave {status}"),
    }
}

/// Creates pods until `is_done`. The policy `none` must judge every one, so no call may fail.
async fn while_judged(cluster: &Cluster, what: &str, mut is_done: impl AsyncFnMut() -> bool) {
    eventually(what, async || {
        assert_contains(cluster.try_create(&pod("web")).await.text(), "none says no");
        is_done().await
    })
    .await;
}

/// Waits until the webhooks have another token, and no gateway accepts the one that they have now.
async fn rotate(cluster: &Cluster, gateways: &[&Tollgate]) {
    let leaked = cluster.webhook_token().await;
    for gateway in gateways {
        while_judged(cluster, "the earlier token is refused", async || !accepts(gateway, &leaked).await).await;
    }
    assert_ne!(cluster.webhook_token().await, leaked);
}

fn site_that_denies() -> Site {
    site(&[validating("none", "false", json!({}))])
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_forged_review_is_turned_away_and_takes_neither_quota_nor_rate() {
    let site = site(&[]);
    let (cluster, server) = laptop(&site, &[]).await;
    for limit in [quota("two", json!({"pods": "2"}), json!({})), rate_limit("three", 3, "24h", json!({}))] {
        cluster.create(&limit).await;
        cluster.wait_for(&limit, "/status/conditions/0/status", "True").await;
    }
    let serial = server.token.split_once('-').unwrap().0;
    for (number, endpoint) in ["/validate", "/mutate", "/check"].repeat(4).into_iter().enumerate() {
        let review = sent_by("admin", create(&pod(&format!("forged-{number}"))));
        for path in [endpoint.to_owned(), format!("{endpoint}/{serial}-{}", "0".repeat(32))] {
            assert_eq!(post(&server, &path, &review).await, 403, "{path}");
        }
    }
    assert_eq!(server.metric("tollgate_refused_requests_total", &["code=\"403\""]).await, Some(24.0));
    cluster.create_all(&[pod("first"), pod("second")]).await;
    assert_contains(cluster.try_create(&pod("third")).await.text(), "exceeded quota");
    let told = server.log() + server.get("/metrics").await.text();
    assert!(!told.contains(&server.token) && !told.contains("forged"), "{told}");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_token_that_a_failed_call_showed_stops_working_and_a_restart_fails_no_call() {
    let (site, cluster, port) = (site_that_denies(), Cluster::start().await, free_port());
    let flags = [
        cluster.kubeconfig("admin"),
        format!("--listen=127.0.0.1:{port}"),
        format!("--webhook-url=https://127.0.0.1:{port}"),
    ];
    let flags = [&flags[0], &flags[1], &flags[2], QUICK_ROTATION];
    let mut server = site.start("serve", &flags).await;
    eventually("the policy is in force", async || cluster.dry_run(&pod("web")).await.status == 422).await;
    rotate(&cluster, &[&server]).await;

    server.kill();
    let shown = cluster.webhook_token().await;
    assert_contains(cluster.try_create(&pod("web")).await.text(), &shown);
    // The Lease is still that of the killed process, so the new one has to take the key from the configuration.
    let server = site.start("serve", &flags).await;
    assert!(accepts(&server, &shown).await && !accepts(&server, "").await);
    rotate(&cluster, &[&server]).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn replicas_of_serve_follow_the_tokens_of_whichever_leads() {
    let (site, cluster) = (site_that_denies(), Cluster::start().await);
    let service = Relay::start(&[([127, 0, 0, 1], free_port()).into()]).await;
    let flags = [cluster.kubeconfig("admin"), register_service(&cluster, &site, service.address.port()).await];
    let flags = [&flags[0], &flags[1], QUICK_ROTATION, "--max-connection-age=1ms", "--shutdown-delay=2s"];
    let (mut first, second) = (site.start("serve", &flags).await, site.start("serve", &flags).await);
    service.point_at(&[first.address, second.address]);
    eventually("the policy is in force", async || cluster.dry_run(&pod("web")).await.status == 422).await;
    rotate(&cluster, &[&first, &second]).await;
    service.point_at(&[second.address]);
    first.signal(Signal::TERM);
    rotate(&cluster, &[&second]).await;
    first.exit().await;
    rotate(&cluster, &[&second]).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_gateway_beside_its_controller_needs_no_flag_and_outlasts_it() {
    let (site, cluster, port) = (site_that_denies(), Cluster::start().await, free_port());
    let (gateway, _workers) = site.start_pools(&["default"], &[&format!("--listen=127.0.0.1:{port}")]).await;
    assert!(accepts(&gateway, "").await, "until tollgate registers the webhooks, somebody else may");
    let url = format!("--webhook-url=https://127.0.0.1:{port}");
    let mut controller = site.start("controller", &[&cluster.kubeconfig("admin"), &url, QUICK_ROTATION]).await;
    eventually("the policy is in force", async || cluster.dry_run(&pod("web")).await.status == 422).await;
    rotate(&cluster, &[&gateway]).await;
    assert!(!accepts(&gateway, "").await);

    controller.kill();
    let stopped = std::time::Instant::now();
    while_judged(&cluster, "the token is overdue twice over", async || stopped.elapsed().as_secs() > 7).await;
    std::fs::remove_file(site.tls().join("webhook-token.json")).unwrap();
    gateway.wait_for_log("who may call stays as it was").await;
    assert!(!accepts(&gateway, "").await);
}

/// Makes the Service `tollgate/tollgate` stand for a port on loopback, and gives the flag that registers webhooks there.
async fn register_service(cluster: &Cluster, site: &Site, port: u16) -> String {
    tollgate_serve::tls::generate_if_empty(&site.tls(), Some("tollgate.tollgate.svc")).unwrap();
    cluster.create(&namespace("tollgate", json!({}))).await;
    cluster
        .create(
            &json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "tollgate", "namespace": "tollgate"},
            "spec": {"type": "ExternalName", "externalName": "localhost"}}),
        )
        .await;
    format!("--webhook-service=tollgate/tollgate:{port}")
}

fn gateway_labels(knows_tokens: bool) -> Value {
    let labels = json!({"app.kubernetes.io/instance": "tollgate", "app.kubernetes.io/component": "gateway"});
    with(labels, json!({"tollgate.dev/webhook-token": knows_tokens.then_some("true")}))
}

/// Does what a kubelet does for a mounted Secret, and tells whether the Secret exists.
async fn sync(cluster: &Cluster, file: &Path) -> bool {
    let secret = cluster.get(SECRET).await.json();
    let Some(text) = secret["data"]["webhook-token.json"].as_str() else { return false };
    let next = file.with_extension("next");
    std::fs::write(&next, base64::engine::general_purpose::STANDARD.decode(text).unwrap()).unwrap();
    std::fs::rename(next, file).unwrap();
    true
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn the_first_token_waits_for_old_pods_and_neither_a_stale_nor_a_lost_secret_fails_a_call() {
    let (site, cluster, port) = (site_that_denies(), Cluster::start().await, free_port());
    cluster.install_kinds(&site).await;
    let service = register_service(&cluster, &site, port).await;
    let gateway_pod = |name, knows_tokens| within("tollgate", labelled(pod(name), gateway_labels(knows_tokens)));
    let old = gateway_pod("old", false);
    cluster.create_all(&[old.clone(), gateway_pod("new", true)]).await;
    let flags = [&service, "--webhook-token-secret=tokens", "--certificate-overlap=4s", QUICK_ROTATION];
    let controller = site.start("controller", &[&[&*cluster.kubeconfig("admin")], &flags[..]].concat()).await;
    let file = site.path("mounted.json");
    eventually("the Secret exists", async || sync(&cluster, &file).await).await;
    let flags = [format!("--listen=127.0.0.1:{port}"), format!("--webhook-token-file={}", file.display())];
    let (gateway, _workers) = site.start_pools(&["default"], &[&flags[0], &flags[1]]).await;
    assert_eq!(apply(&cluster, &validating("any", "true", json!({}))).await["status"], "True");
    let is_refused = async |token: &str| sync(&cluster, &file).await && !accepts(&gateway, token).await;

    controller.wait_for_log("the pod old of an earlier release").await;
    assert_eq!(cluster.webhook_token().await, "");
    assert_eq!(gateway.metric("tollgate_webhook_token_required", &[]).await, Some(0.0));
    cluster.send("DELETE", &Cluster::location(&old), &Value::Null).await;
    while_judged(&cluster, "a call without a token is refused", async || is_refused("").await).await;
    assert_eq!(gateway.metric("tollgate_webhook_token_required", &[]).await, Some(1.0));
    assert!(!cluster.get(VALIDATING).await.text().contains("tollgate.dev/webhook-token"));

    let mut tokens = std::collections::BTreeSet::new();
    while_judged(&cluster, "three tokens have been used, while the mounted Secret was stale", async || {
        tokens.insert(cluster.webhook_token().await);
        tokens.len() == 3
    })
    .await;

    let mut keyring = tollgate_serve::token::Keyring::parse(&std::fs::read_to_string(&file).unwrap()).unwrap();
    keyring.newest += 1000;
    let minted = keyring.token(keyring.newest);
    assert!(accepts(&gateway, &minted).await);
    assert_eq!(cluster.send("DELETE", SECRET, &Value::Null).await.status, 200);
    while_judged(&cluster, "the earlier key is useless", async || is_refused(&minted).await).await;
    let last = cluster.webhook_token().await;
    while_judged(&cluster, "its last token is refused too", async || is_refused(&last).await).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn the_token_is_replaced_ahead_of_time_when_a_gateway_restarts_or_another_controller_leads() {
    let (site, cluster) = (site_that_denies(), Cluster::start().await);
    let flags = [cluster.kubeconfig("admin"), register_service(&cluster, &site, free_port()).await];
    let gateway = within("tollgate", labelled(pod("gateway"), gateway_labels(true)));
    cluster.create(&gateway).await;
    let mut controller = site.start("controller", &[&flags[0], &flags[1]]).await;
    let first = cluster.webhook_token().await;
    let restarted = json!({"status": {"containerStatuses": [{"name": "app", "restartCount": 1}]}});
    assert_eq!(cluster.send("PATCH", &format!("{}/status", Cluster::location(&gateway)), &restarted).await.status, 200);
    eventually("there is a second token", async || cluster.webhook_token().await != first).await;

    let second = cluster.webhook_token().await;
    controller.signal(Signal::INT);
    controller.exit().await;
    let _next = site.start("controller", &[&flags[0], &flags[1]]).await;
    eventually("there is a third token", async || cluster.webhook_token().await != second).await;
}

#[test]
fn a_gateway_that_is_told_to_check_tokens_does_not_start_without_a_keyring() {
    let site = site(&[]);
    let file = site.path("keyring.json");
    let flags = ["--workers=127.0.0.1:1", &format!("--webhook-token-file={}", file.display())];
    for (text, cause) in [(None, "No such file"), (Some("{\"key\": \"not-for-logs\"}"), "is damaged")] {
        text.into_iter().for_each(|text| std::fs::write(&file, text).unwrap());
        let output = site.command("gateway", &flags).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && !message.contains("not-for-logs"), "{message}");
        ["keyring.json", cause].iter().for_each(|part| assert_contains(&message, part));
    }
}
