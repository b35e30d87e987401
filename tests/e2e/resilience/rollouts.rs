//! Starting, draining, and workers of two versions.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Client, Protocol, Service, Signal, eventually};

use super::{owner_policy, under_traffic};
use crate::{assert_contains, site};

#[tokio::test]
async fn a_replica_answers_from_the_moment_it_is_ready_until_its_drain_ends() {
    let site = site(&[owner_policy()]);
    let worker = site.start("worker", &[]).await;
    for (role, flag) in [("serve", "--budget=2s".to_owned()), ("gateway", format!("--workers={}", worker.address))] {
        let mut server = site.spawn(role, &[&flag, "--shutdown-delay=1m"]).await;
        while !server.is_ready().await {}
        let review = create(&pod("web"));
        let (mut old, mut old_http2) = (server.client(Protocol::Http1).await, server.client(Protocol::Http2).await);
        assert_contains(denial(&old.review("/validate", &review).await), "owner says no");
        assert_contains(denial(&old_http2.review("/validate", &review).await), "owner says no");

        under_traffic(&Service::new(&server), async {
            server.signal(Signal::TERM);
            eventually("it is unready", async || !server.is_ready().await).await;
            // Long enough for the keep-alive connections to go and come many times.
            tokio::time::sleep(Duration::from_secs(tollgate_rig::short_or_full(1, 5))).await;
        })
        .await;
        let reply = old.post("/validate", review.to_string()).await.unwrap();
        assert_eq!((reply.status, reply.headers["connection"].as_bytes()), (200, &b"close"[..]));
        assert!(old_http2.post("/validate", review.to_string()).await.is_err(), "it has had a GOAWAY");
        assert_contains(
            denial(&server.client(Protocol::Http2).await.review("/validate", &review).await),
            "owner says no",
        );
        assert_eq!(server.get("/livez").await.status, 200);
        server.signal(Signal::TERM);
        assert!(server.exit().await.success());
    }
}

#[tokio::test]
async fn a_request_under_way_is_answered_and_a_stalled_one_does_not_hold_up_the_exit() {
    use tokio::io::AsyncWriteExt;
    let site = site(&endless("endless", json!({}), json!({})));
    let mut server = site.start("serve", &["--shutdown-delay=0s"]).await;
    let mut stalled = tollgate_rig::connect_tls(server.address, &site.tls(), None, Protocol::Http1).await.unwrap();
    stalled.write_all(b"POST /validate HTTP/1.1\r\n").await.unwrap();
    let (mut client, before) =
        (Client::tls(server.address, &site.tls(), Protocol::Http1).await.unwrap(), server.cpu_time());
    let review = create(&pod("slow"));
    let stop = async {
        eventually("it is computing", async || server.cpu_time() > before + Duration::from_millis(100)).await;
        server.signal(Signal::TERM);
    };
    assert_contains(denial(&tokio::join!(client.review("/validate", &review), stop).0), "timed out");
    assert!(server.exit().await.success());
}

#[tokio::test]
async fn no_call_is_lost_when_all_workers_but_one_stop_at_once() {
    let site = site(&[owner_policy()]);
    let staying = site.start("worker", &[]).await;
    for _ in 0..tollgate_rig::short_or_full(3, 30) {
        let mut leaving = join_all((0..8).map(|_| site.start("worker", &["--shutdown-delay=0s"]))).await;
        let addresses: Vec<_> = leaving.iter().chain([&staying]).map(|worker| worker.address.to_string()).collect();
        let gateway = site.start("gateway", &[&format!("--workers={}", addresses.join(","))]).await;
        under_traffic(&Service::new(&gateway), async {
            eventually("it is busy", async || {
                gateway.metric("tollgate_pool_call_duration_seconds_count", &[]).await > Some(50.0)
            })
            .await;
            leaving.iter().for_each(|worker| worker.signal(Signal::TERM));
            for worker in &mut leaving {
                assert!(worker.exit().await.success());
            }
        })
        .await;
    }
}

#[tokio::test]
async fn old_connections_move_to_a_new_gateway() {
    let site = site(&[owner_policy()]);
    let (old, new) = (site.start("serve", &["--max-connection-age=300ms"]).await, site.start("serve", &[]).await);
    let service = Service::new(&old);
    under_traffic(&service, async {
        eventually("all have called", async || old.metric("tollgate_connections_total", &[]).await >= Some(8.0)).await;
        service.point_at(&new);
        new.wait_for_metric("tollgate_connections_total", &[], 8.0).await;
    })
    .await;
}

#[tokio::test]
async fn a_policy_that_moves_between_pools_is_never_skipped_while_versions_differ() {
    let version = |pool| site(&[with(owner_policy(), json!({"spec": {"pool": pool}}))]);
    let (old, new) = (version("a"), version("b"));
    let tls = format!("--tls-dir={}", old.tls().display());
    // Each pool's worker believes that the policy is the other's.
    let (a, b) = (new.start("worker", &[&tls, "--pool=a"]).await, old.start("worker", &["--pool=b"]).await);
    let gateway =
        old.start("gateway", &[&format!("--workers=a={}", a.address), &format!("--workers=b={}", b.address)]).await;
    under_traffic(&Service::new(&gateway), async {
        for (site, worker, pool) in [(&old, &b, "b"), (&new, &a, "a")] {
            eventually("it has judged", async || {
                worker.metric("tollgate_policy_evaluations_total", &[]).await > Some(20.0)
            })
            .await;
            site.write_documents("policies.yaml", &[with(owner_policy(), json!({"spec": {"pool": pool}}))]);
            worker.wait_for_metric("tollgate_policy_file_reloads_total", &["success"], 1.0).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_mutation_that_moves_between_pools_runs_once() {
    let prefix = "[JSONPatch{op: 'replace', path: '/metadata/name', value: 'x-' + object.metadata.name}]";
    let (old, new) = (
        site(&[mutating("prefix", prefix, json!({"pool": "a"}))]),
        site(&[mutating("prefix", prefix, json!({"pool": "b"}))]),
    );
    let (a, b) = (
        old.start("worker", &["--pool=a"]).await,
        new.start("worker", &[&format!("--tls-dir={}", old.tls().display()), "--pool=b"]).await,
    );
    let gateway =
        old.start("gateway", &[&format!("--workers=a={}", a.address), &format!("--workers=b={}", b.address)]).await;
    assert_eq!(patched(&pod("web"), &gateway.mutate(&create(&pod("web"))).await), pod("x-web"));
}
