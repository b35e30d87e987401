//! Measures how soon generated objects appear and come back, how a changed source spreads, and what a quiet cluster costs.
#![allow(clippy::unwrap_used)]

use std::time::{Duration, Instant};

use clap::Parser;
use serde_json::{Value, json};
use tollgate_rig::fixtures::{namespace, with, within};
use tollgate_rig::{Cluster, Site, Tollgate};

/// Starts a controller with --manage-resources and the library's two generating policies, on a real kube-apiserver. Linux only.
#[derive(Parser)]
#[command(name = "scripts/bench resources", bin_name = "scripts/bench resources")]
struct Flags {
    /// How many namespaces to make. It first measures a tenth of them
    #[arg(long, default_value_t = 1_000)]
    namespaces: usize,
    /// For how many seconds to leave the cluster quiet
    #[arg(long, default_value_t = 30)]
    quiet: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

const TRIALS: usize = 20;

fn secret(namespace: &str) -> Value {
    within(namespace, json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "pull-secret"}}))
}

fn network_policy(namespace: &str) -> Value {
    within(
        namespace,
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "default"}}),
    )
}

/// The contents have the size of a pull secret for a few registries.
fn contents(version: usize) -> Value {
    json!({"stringData": {"key": format!("{version:>2000}")}})
}

async fn time_until(pause: u64, mut is_done: impl AsyncFnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !is_done().await {
        assert!(start.elapsed() < Duration::from_secs(600), "timed out");
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
    start.elapsed()
}

async fn writes(controller: &Tollgate) -> usize {
    controller.metric("tollgate_task_writes_total", &["success"]).await.unwrap_or_default() as usize
}

/// Makes some more namespaces, changes the source, and waits until every copy has followed.
async fn spread(cluster: &Cluster, controller: &Tollgate, numbers: std::ops::Range<usize>) {
    let (start, before, count) = (Instant::now(), writes(controller).await, numbers.end);
    cluster.create_all(&Vec::from_iter(numbers.clone().map(|i| namespace(&format!("team-{i}"), json!({}))))).await;
    time_until(50, async || writes(controller).await >= before + 2 * numbers.len()).await;
    println!("{} new namespaces have both objects after {:.1?}", numbers.len(), start.elapsed());

    let (before, cpu) = (writes(controller).await, controller.cpu_time());
    let source = cluster.send("PATCH", &Cluster::location(&secret("tollgate")), &contents(count)).await.json();
    // The namespace `default` has a copy too.
    let elapsed = time_until(50, async || writes(controller).await > before + count).await;
    let copies = cluster.get("/api/v1/secrets").await.json();
    let current = copies["items"].as_array().unwrap().iter().filter(|it| it["data"] == source["data"]);
    assert_eq!(current.filter(|it| it["metadata"]["namespace"].as_str().unwrap().starts_with("team-")).count(), count);
    println!(
        "A changed Secret reaches {count} namespaces after {elapsed:.1?} and {:.1?} of CPU, in at most {} MiB",
        controller.cpu_time() - cpu,
        controller.memory().1 >> 20
    );
}

async fn report(what: &str, mut trial: impl AsyncFnMut(usize) -> Duration) {
    let mut times = Vec::new();
    for i in 0..TRIALS {
        times.push(trial(i).await);
    }
    times.sort();
    println!("{what} after {:.0?}, and {:.0?} at worst in {TRIALS} trials", times[TRIALS / 2], times[TRIALS - 1]);
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (flags, site) = (Flags::parse(), Site::new(env!("CARGO_BIN_EXE_tollgate")));
    let cluster = Cluster::start_with(&["--unsafe-no-fsync"], &[]).await;
    cluster.install_kinds(&site).await;
    cluster.create(&namespace("tollgate", json!({}))).await;
    cluster.create(&with(secret("tollgate"), contents(0))).await;
    let [network, copy] = ["default-network-policy", "copy-pull-secret"]
        .map(|name| format!("--policies={}/deploy/library/{name}/policy.yaml", env!("CARGO_MANIFEST_DIR")));
    let controller =
        site.start("controller", &[&cluster.kubeconfig("admin"), "--manage-resources", &network, &copy]).await;
    controller.wait_for_metric("tollgate_tasks", &["working"], 2.0).await;
    let stored = async |object: Value| cluster.get(&Cluster::location(&object)).await;
    time_until(50, async || stored(secret("default")).await.status == 200).await;
    tokio::time::sleep(Duration::from_secs(1)).await;

    spread(&cluster, &controller, 0..flags.namespaces / 10).await;
    spread(&cluster, &controller, flags.namespaces / 10..flags.namespaces).await;

    let name = |i| format!("new-{i}");
    let is_whole = async |i| {
        stored(secret(&name(i))).await.status == 200
            && stored(network_policy(&name(i))).await.json()["spec"]["policyTypes"] == json!(["Ingress"])
    };
    report("A new namespace has both objects", async |i| {
        cluster.create(&namespace(&name(i), json!({}))).await;
        time_until(2, async || is_whole(i).await).await
    })
    .await;
    let edit = json!({"spec": {"policyTypes": ["Egress"]}});
    for (what, method, body) in
        [("An edited object is back", "PATCH", edit), ("A deleted object is back", "DELETE", Value::Null)]
    {
        report(what, async |i| {
            assert_eq!(cluster.send(method, &Cluster::location(&network_policy(&name(i))), &body).await.status, 200);
            time_until(2, async || is_whole(i).await).await
        })
        .await;
    }

    tokio::time::sleep(Duration::from_secs(2)).await;
    let record = "/api/v1/namespaces/default/configmaps/tollgate-default-resources";
    let state =
        async || (writes(&controller).await, cluster.get(record).await.json()["metadata"]["resourceVersion"].take());
    let (before, cpu) = (state().await, controller.cpu_time());
    tokio::time::sleep(Duration::from_secs(flags.quiet)).await;
    assert!(before.1.is_string());
    assert_eq!(state().await, before);
    println!("{} quiet seconds cause no write, and take {:.2?} of CPU", flags.quiet, controller.cpu_time() - cpu);
}
