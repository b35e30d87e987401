//! Renewal, and who is let in.

use std::net::SocketAddr;
use std::path::Path;

use serde_json::json;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Authority, Client, Cluster, Protocol, Service, connect_tls, eventually, mount};

use super::{owner_policy, under_traffic};
use crate::grpc::health;
use crate::{assert_contains, site};

/// Whether the server presents the certificate that is in `dir` now.
async fn presents(address: SocketAddr, dir: &Path) -> bool {
    use rustls::pki_types::pem::PemObject;
    let stream = connect_tls(address, dir, Some(dir), Protocol::Http2).await.unwrap();
    stream.get_ref().1.peer_certificates().unwrap()[0]
        == rustls::pki_types::CertificateDer::from_pem_file(dir.join("tls.crt")).unwrap()
}

#[tokio::test]
async fn renewed_certificates_are_served_on_both_hops_and_bad_ones_are_ignored() {
    let (site, authority) = (site(&[owner_policy()]), Authority::new("authority"));
    let (dir, good) = (site.tls(), site.path("good"));
    mount(&dir, |dir| authority.issue(dir, "tollgate"));
    let (gateway, workers) = site.start_pools(&["default"], &["--max-connection-age=100ms", "--budget=10s"]).await;
    let servers = [&gateway, &workers[0]];
    under_traffic(&Service::new(&gateway), async {
        for (year, expiry) in [(2100, 4_102_444_800.0), (2101, 4_133_980_800.0)] {
            authority.issue_until(&good, "tollgate", year);
            mount(&dir, |dir| {
                for file in ["tls.crt", "tls.key"] {
                    std::fs::copy(good.join(file), dir.join(file)).unwrap();
                }
            });
            for server in servers {
                server
                    .wait_for_metric(
                        "tollgate_certificate_expiry_timestamp_seconds",
                        &["\"server\"", "\"certificate\""],
                        expiry,
                    )
                    .await;
                assert!(presents(server.address, &good).await);
            }
            gateway
                .wait_for_metric(
                    "tollgate_certificate_expiry_timestamp_seconds",
                    &["\"client\"", "\"certificate\""],
                    expiry,
                )
                .await;
        }
        let mismatched: &dyn Fn(&Path) = &|dir| {
            authority.issue(dir, "tollgate");
            std::fs::copy(good.join("tls.key"), dir.join("tls.key")).unwrap();
        };
        let bad_changes = [
            (mismatched, "does not go with tls.crt"),
            (&|dir| authority.issue_until(dir, "tollgate", 2001), "has expired"),
            (&|dir| std::fs::write(dir.join("tls.crt"), "").unwrap(), "holds no valid PEM certificate"),
        ];
        for (i, (change, cause)) in bad_changes.into_iter().enumerate() {
            mount(&dir, change);
            for server in servers {
                server
                    .wait_for_metric(
                        "tollgate_certificate_reloads_total",
                        &["\"server\"", "\"failure\""],
                        i as f64 + 1.0,
                    )
                    .await;
                server.wait_for_log(cause).await;
                assert!(presents(server.address, &good).await);
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_new_authority_is_trusted_and_a_removed_one_is_not() {
    let (site, old, new) = (site(&[]), Authority::new("old"), Authority::new("new"));
    let (of_old, of_new) = (site.path("old"), site.path("new"));
    mount(&site.tls(), |dir| old.issue(dir, "worker"));
    old.issue(&of_old, "gateway");
    new.issue(&of_new, "gateway");
    let worker = site.start("worker", &[]).await;
    let accepted = async || {
        [
            health(worker.address, &of_old, Some(&of_old)).await.is_some(),
            health(worker.address, &of_old, Some(&of_new)).await.is_some(),
        ]
    };
    assert_eq!(accepted().await, [true, false]);
    for (bundle, expected) in [(old.pem() + &new.pem(), [true, true]), (new.pem(), [false, true])] {
        mount(&site.tls(), |dir| std::fs::write(dir.join("ca.crt"), bundle).unwrap());
        eventually("the bundle is in use", async || accepted().await == expected).await;
    }
}

#[tokio::test]
async fn each_side_can_pin_the_name_of_its_peer() {
    let (site, authority) = (site(&[owner_policy()]), Authority::new("authority"));
    let flag = |name: &str| {
        authority.issue(&site.path(name), name);
        format!("--tls-dir={}", site.path(name).display())
    };
    let worker = site.start("worker", &[&flag("worker"), "--peer-name=gateway"]).await;
    let gateway = async |own, peer| {
        site.spawn("gateway", &[&flag(own), "--peer-name", peer, "--workers", &worker.address.to_string()]).await
    };
    gateway("gateway", "worker").await.wait_until_ready().await;
    let (impostor, wary) = (gateway("other-worker", "worker").await, gateway("gateway", "another").await);
    worker.wait_for_log(r#"is for [\"other-worker\""#).await;
    wary.wait_for_log(r#"is for [\"worker\""#).await;
    assert!(!impostor.is_ready().await && !wary.is_ready().await);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn only_a_client_with_the_apiservers_certificate_is_answered() {
    let (site, clients) = (site(&[owner_policy()]), Authority::new("clients"));
    Cluster::certify(&site);
    let [apiserver, kubelet, forged] = ["apiserver", "kubelet", "forged"].map(|name| site.path(name));
    clients.issue(&apiserver, "kube-apiserver");
    clients.issue(&kubelet, "kubelet");
    Authority::new("clients").issue(&forged, "kube-apiserver");
    let server = site
        .start("serve", &[&format!("--client-ca={}/ca.crt", apiserver.display()), "--client-name=kube-apiserver"])
        .await;
    for (identity, is_answered) in
        [(None, false), (Some(&*kubelet), false), (Some(&forged), false), (Some(&apiserver), true)]
    {
        let stream = connect_tls(server.address, &site.tls(), identity, Protocol::Http1).await.unwrap();
        let mut client = Client::over(stream, server.address, Protocol::Http1).await.unwrap();
        assert_eq!(client.post("/validate", "{}").await.is_ok(), is_answered, "{identity:?}");
    }

    let user = json!({"client-certificate": apiserver.join("tls.crt"), "client-key": apiserver.join("tls.key")});
    std::fs::write(
        site.path("credentials"),
        json!({"apiVersion": "v1", "kind": "Config", "users": [{"name": "*", "user": user}]}).to_string(),
    )
    .unwrap();
    let configuration = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": site.path("credentials")});
    let plugins = ["MutatingAdmissionWebhook", "ValidatingAdmissionWebhook"]
        .map(|name| json!({"name": name, "configuration": configuration}));
    std::fs::write(
        site.path("admission"),
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins})
            .to_string(),
    )
    .unwrap();
    let cluster = Cluster::start_with(
        &["--unsafe-no-fsync"],
        &[&format!("--admission-control-config-file={}", site.path("admission").display())],
    )
    .await;
    cluster.register("tollgate", &server, json!([rule("", &["*"], &["pods"])]), json!({})).await;
    assert_contains(cluster.try_create(&pod("web")).await.text(), "owner says no");
}
