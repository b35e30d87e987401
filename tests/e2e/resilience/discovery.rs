//! Following a name through a real DNS server.

use std::process::Command;

use futures_util::future::join_all;
use tollgate_rig::{Process, Service, Signal, Tollgate, eventually};

use super::{owner_policy, under_traffic};
use crate::site;

const INSIDE: &str = "TOLLGATE_TEST_IN_NAMESPACE";

fn run(program: &str, arguments: &[&str]) {
    let status = Command::new(program).args(arguments).env(INSIDE, "1").status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{program} {arguments:?}: {status:?}");
}

/// Waits until `workers` have even shares of the calls, give or take a quarter.
async fn wait_until_even(workers: &[Tollgate]) {
    let counts = async || {
        join_all(
            workers.iter().map(async |worker| worker.metric("tollgate_policy_evaluations_total", &[]).await.unwrap()),
        )
        .await
    };
    eventually("the shares are even", async || {
        let before = counts().await;
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let calls: Vec<_> = counts().await.iter().zip(before).map(|(after, before)| after - before).collect();
        let mean = calls.iter().sum::<f64>() / calls.len() as f64;
        mean > 10.0 && calls.iter().all(|count| (count - mean).abs() < mean / 4.0)
    })
    .await;
}

/// The gateway uses the system's resolver, so this test runs itself again in network and mount namespaces of its own.
#[tokio::test]
#[ignore = "needs coredns, unshare and ip"]
async fn a_pool_grows_shrinks_and_outlasts_its_dns_server() {
    if std::env::var_os(INSIDE).is_none() {
        let (program, name) = (std::env::current_exe().unwrap(), std::thread::current().name().unwrap().to_owned());
        assert!(name.ends_with("its_dns_server"));
        return run(
            "unshare",
            &["--map-root-user", "--net", "--mount", program.to_str().unwrap(), "--ignored", "--exact", &name],
        );
    }
    let site = site(&[owner_policy()]);
    let (resolver, hosts, config) = (site.path("resolv.conf"), site.path("hosts"), site.path("Corefile"));
    std::fs::write(&resolver, "nameserver 127.0.0.53\noptions timeout:1 attempts:1\n").unwrap();
    std::fs::write(
        &config,
        format!(".:53 {{\n bind 127.0.0.53\n hosts {} {{\n reload 100ms\n }}\n}}\n", hosts.display()),
    )
    .unwrap();
    run("ip", &["link", "set", "lo", "up"]);
    run("mount", &["--bind", resolver.to_str().unwrap(), "/etc/resolv.conf"]);
    let publish = |workers: &[Tollgate]| {
        std::fs::write(
            site.path("next"),
            workers.iter().map(|worker| format!("{} workers.test\n", worker.address.ip())).collect::<String>(),
        )
        .unwrap();
        std::fs::rename(site.path("next"), &hosts).unwrap();
    };
    let workers =
        join_all((1..=7).map(async |i| {
            site.start("worker", &[&format!("--listen=127.0.1.{i}:9443"), "--shutdown-delay=0s"]).await
        }))
        .await;
    publish(&workers[..2]);
    let mut dns = Process::start(Command::new("coredns").arg("-conf").arg(&config));
    let gateway = site.start("gateway", &["--workers=workers.test:9443", "--max-connection-age=1h"]).await;

    under_traffic(&Service::new(&gateway), async {
        wait_until_even(&workers[..2]).await;
        publish(&workers[..6]);
        wait_until_even(&workers[..6]).await;
        // They stop before the name says so, as pods can.
        workers[3..6].iter().for_each(|worker| worker.signal(Signal::TERM));
        publish(&workers[..3]);
        wait_until_even(&workers[..3]).await;
        publish(&workers[6..]);
        gateway.wait_for_metric("tollgate_pool_workers", &[], 1.0).await;
        publish(&[]);
        gateway.wait_for_log("cannot resolve workers").await;
        wait_until_even(&workers[6..]).await;
        dns.kill();
        wait_until_even(&workers[6..]).await;
    })
    .await;
    assert_eq!(gateway.metric("tollgate_connections_total", &[]).await, Some(8.0));
}
