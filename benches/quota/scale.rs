//! What grows with the number of pods, and what must not.

use std::process::Command;
use std::time::{Duration, Instant};

use redis::Value as Reply;
use serde_json::json;
use tollgate_ledger::{Amount, Charge, Claim, Ledger, Standing};
use tollgate_rig::{Cluster, Process, Redis};

use crate::synthetic::{self, numbered_namespace, numbered_pod};
use crate::{median, site};

pub const NAMESPACES: usize = 5_000;

async fn start_redis() -> Redis {
    Redis::start(&["--slowlog-log-slower-than", "300", "--slowlog-max-len", "100000"]).await
}

async fn wait_until_open(redis: &Redis) {
    let start = Instant::now();
    while redis
        .call::<Option<String>>(&["HGET", "tollgate:v1:{default}:root", "q:teams"])
        .await
        .unwrap_or_default()
        .is_empty()
    {
        assert!(start.elapsed() < Duration::from_secs(300), "the quota was not counted");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Prints a row for a count that began at `start`.
async fn report(events: &str, pods: usize, redis: &Redis, controller: &Process, start: Instant) {
    wait_until_open(redis).await;
    let elapsed = start.elapsed().as_secs_f64();
    assert!(redis.call::<usize>(&["HLEN", "tollgate:v1:{default}:quota:teams"]).await > pods);
    let calls: Vec<Vec<Reply>> = redis.call(&["SLOWLOG", "GET", "-1"]).await;
    let longest = calls.iter().map(|call| redis::from_redis_value_ref::<u64>(&call[2]).unwrap()).max().unwrap_or(0);
    let memory: String = redis.call(&["INFO", "memory"]).await;
    let stored: u64 = memory.lines().find_map(|line| line.strip_prefix("used_memory:")?.parse().ok()).unwrap();

    let (ledger, definition) =
        (synthetic::connect(&redis.url()).await, synthetic::engine().policies()[0].definition().to_owned());
    let mut costs = Vec::new();
    for batch in 0..9 {
        let before = redis.script_use().await;
        for i in 0..200 {
            let amounts = ["pods", "requests.cpu", "requests.memory"]
                .map(|name| Amount { name: name.into(), amount: 1, limit: Some(1 << 50) })
                .into();
            let (object, partition) = (format!("namespace-{i}/pods/new-{batch}"), format!("team-{}", i / 10));
            let claim = Claim {
                quota: "teams".into(),
                definition: definition.clone(),
                uid: object.clone(),
                object,
                partition,
                amounts,
                ..Claim::default()
            };
            assert_eq!(
                ledger.charge(&Charge { claims: vec![claim], ..Charge::default() }).await.unwrap().standings,
                [Standing::Fits]
            );
        }
        let after = redis.script_use().await;
        costs.push((after.1 - before.1) as f64 / (after.0 - before.0) as f64);
    }
    println!(
        "| {events} | {pods} | {elapsed:.2} | {:.0} | {:.1} | {:.0} | {} | {} |",
        1e6 * elapsed / pods as f64,
        longest as f64 / 1e3,
        median(costs),
        controller.memory().1 >> 20,
        stored >> 20,
    );
}

pub async fn measure(shrink: usize) {
    println!(
        "| Events | Pods | Count (s) | Count (us/pod) | Longest Redis call (ms) | Reservation in Redis (us) | Controller's peak (MiB) | Redis (MiB) |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- |");
    for pods in [15_000, 50_000, 150_000].map(|pods| pods / shrink) {
        let (redis, start) = (start_redis().await, Instant::now());
        let controller = Process::start(Command::new(std::env::current_exe().unwrap()).args([
            &format!("--shrink={shrink}"),
            "--synthetic",
            &pods.to_string(),
            &redis.url(),
        ]));
        report("Synthetic", pods, &redis, &controller, start).await;
    }

    let (cluster, redis, site) = (Cluster::start().await, start_redis().await, site());
    let (pods, namespaces) = (15_000 / shrink, NAMESPACES / shrink);
    cluster.install_kinds(&site).await;
    cluster.create_all(&(0..namespaces).map(numbered_namespace).collect::<Vec<_>>()).await;
    cluster.create_all(&(0..pods).map(|i| numbered_pod(i, namespaces)).collect::<Vec<_>>()).await;
    let controller =
        site.start("controller", &[&cluster.kubeconfig("admin"), &format!("--redis={}", redis.url())]).await;
    controller.wait_for_metric("tollgate_controller_leader", &[], 1.0).await;
    let start = Instant::now();
    cluster.create(&synthetic::teams()).await;
    report("kube-apiserver", pods, &redis, &controller, start).await;
}

/// Times the first count of a cluster that has a ResourceQuota and a pod in each namespace.
pub async fn measure_native_quotas(shrink: usize) {
    println!(
        "\n| Namespaces, each with a ResourceQuota | First count (s) | Controller's CPU (s) |\n| --- | --- | --- |"
    );
    let (cluster, site, mut stored) = (
        Cluster::start_with(&["--unsafe-no-fsync"], &["--disable-admission-plugins=ServiceAccount,ResourceQuota"])
            .await,
        site(),
        0,
    );
    cluster.install_kinds(&site).await;
    for (round, namespaces) in [1_000, 10_000].map(|count| count / shrink).into_iter().enumerate() {
        let native = |i| {
            json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "own", "namespace": format!("namespace-{i}")},
                "spec": {"hard": {"pods": "9", "requests.cpu": "9"}}})
        };
        cluster.create_all(&Vec::from_iter((stored..namespaces).map(numbered_namespace))).await;
        cluster
            .create_all(&Vec::from_iter((stored..namespaces).flat_map(|i| [native(i), numbered_pod(i, namespaces)])))
            .await;
        stored = namespaces;
        let redis = Redis::start(&[]).await;
        let flags =
            [cluster.kubeconfig("admin"), format!("--redis={}", redis.url()), format!("--ledger=round-{round}")];
        let flags =
            Vec::from_iter(flags.iter().map(String::as_str).chain(["--enable-admission-plugins=ResourceQuota"]));
        let (start, controller) = (Instant::now(), site.spawn("controller", &flags).await);
        let root = format!("tollgate:v1:{{round-{round}}}:root");
        while redis.call::<Vec<String>>(&["HVALS", &root]).await.iter().filter(|it| it.starts_with('=')).count()
            < namespaces
        {
            assert!(start.elapsed() < Duration::from_secs(300), "the quotas were not counted");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        println!(
            "| {namespaces} | {:.1} | {:.1} |",
            start.elapsed().as_secs_f64(),
            controller.cpu_time().as_secs_f64()
        );
    }
}
