//! The controller's certificates, through a renewal under traffic. The test stands in for the kubelet.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use base64::Engine;
use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, eventually, free_port, mount};

use super::{VALIDATING, apply};
use crate::{assert_contains, site};

const SECRETS: &str = "/api/v1/namespaces/tollgate/secrets";

fn decode(text: &Value) -> String {
    String::from_utf8(base64::engine::general_purpose::STANDARD.decode(text.as_str().unwrap()).unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_renewal_and_a_lost_authority_fail_no_call() {
    let (site, cluster, port) = (site(&[]), Cluster::start().await, free_port());
    cluster.install_kinds(&site).await;
    cluster.create(&namespace("tollgate", json!({}))).await;
    cluster.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "tollgate", "namespace": "tollgate"}, "spec": {"type": "ExternalName", "externalName": "localhost"}})).await;
    let kubeconfig = cluster.kubeconfig("admin");
    let _controller = site
        .start(
            "controller",
            &[
                &kubeconfig,
                &format!("--webhook-service=tollgate/tollgate:{port}"),
                "--issue-certificates",
                "--certificate-overlap=2s",
            ],
        )
        .await;
    let mounted = Cell::new([Value::Null, Value::Null]);
    let sync = async || {
        let mut last = mounted.take();
        for (role, last) in ["gateway", "worker"].into_iter().zip(&mut last) {
            let data = cluster.get(&format!("{SECRETS}/tollgate-{role}-tls")).await.json()["data"].take();
            if data != *last && !data.is_null() {
                // The gateways' Secret also gets the webhook token's keyring.
                let files =
                    data.as_object().unwrap().keys().filter(|file| role != "gateway" || *file != "webhook-token.json");
                assert_eq!(Vec::from_iter(files), ["ca.crt", "tls.crt", "tls.key"]);
                mount(&site.path(role), |dir| {
                    data.as_object()
                        .unwrap()
                        .iter()
                        .for_each(|(file, text)| std::fs::write(dir.join(file), decode(text)).unwrap())
                });
                *last = data;
            }
        }
        mounted.set(last.clone());
        last
    };
    eventually("both Secrets exist", async || {
        let [gateway, worker] = sync().await;
        gateway.get("webhook-token.json").is_some() && !worker.is_null()
    })
    .await;
    let dir = |role| format!("--tls-dir={}", site.path(role).display());
    let worker = site.start("worker", &[&kubeconfig, &dir("worker"), "--peer-name=tollgate.tollgate.svc"]).await;
    let gateway_flags = [
        &dir("gateway"),
        &format!("--workers={}", worker.address),
        "--peer-name=tollgate-worker",
        "--max-connection-age=1ms",
    ];
    let gateway = site.start("gateway", &[&gateway_flags[..], &[&format!("--listen=127.0.0.1:{port}")]].concat()).await;
    apply(&cluster, &validating("none", "false", json!({}))).await;

    assert_eq!(gateway.metric("tollgate_webhook_token_required", &[]).await, Some(1.0));

    let authority = format!("{SECRETS}/tollgate-ca");
    for (method, body) in
        [("PATCH", json!({"metadata": {"annotations": {"tollgate.dev/rotate": "now"}}})), ("DELETE", Value::Null)]
    {
        let (first, mut stages) = (sync().await[0].clone(), BTreeSet::new());
        assert_eq!(cluster.send(method, &authority, &body).await.status, 200);
        eventually("the old authority is gone", async || {
            assert_contains(cluster.try_create(&pod("web")).await.text(), "none says no");
            tokio::time::sleep(Duration::from_millis(50)).await;
            let [now, _] = sync().await;
            stages.insert((decode(&now["ca.crt"]).matches("BEGIN").count(), now["tls.crt"] != first["tls.crt"]));
            stages.contains(&(1, true))
                && cluster.get(VALIDATING).await.json()["webhooks"][0]["clientConfig"]["caBundle"] == now["ca.crt"]
        })
        .await;
        assert!(stages.contains(&(2, false)) && stages.contains(&(2, true)), "{stages:?}");
        // A new connection between the two works with what they have now.
        site.start("gateway", &gateway_flags).await;
    }
}
