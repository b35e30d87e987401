//! Measures the first reports of a cluster, what a quiet cluster costs, and how soon a mended pod leaves its report.
#![allow(clippy::unwrap_used)]

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Parser;
use serde_json::{Value, json};
use tollgate_rig::fixtures::{labelled, namespace, validating, with, within};
use tollgate_rig::{Cluster, Signal, Site, Tollgate};

const REPORTS: &str = "/apis/openreports.io/v1alpha1/reports";
const WRITES: &str = "tollgate_kept_writes_total";

/// Stores pods in a real kube-apiserver, and starts a controller with --reports on them. Linux only.
#[derive(Parser)]
#[command(name = "scripts/bench reports", bin_name = "scripts/bench reports")]
struct Flags {
    /// A folder of policies; repeatable [default: 59 small ones in CEL]. One that wants a label is added
    #[arg(long)]
    policies: Vec<PathBuf>,
    /// How many pods to store. It first measures a tenth of them
    #[arg(long, default_value_t = 20_000)]
    pods: usize,
    #[arg(long, default_value_t = 500)]
    namespaces: usize,
    /// For how many seconds to leave the cluster quiet
    #[arg(long, default_value_t = 40)]
    quiet: u64,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// It is a hardened pod of two containers, unless it is the careless one in eight.
fn pod(flags: &Flags, i: usize) -> Value {
    let mut pod: Value = serde_json::from_str(include_str!("admission/pod.json")).unwrap();
    pod = within(
        &format!("team-{}", i % flags.namespaces),
        with(pod, json!({"metadata": {"name": format!("checkout-7d9c6b5f4-{i:06}")}})),
    );
    if !(i + i / flags.namespaces).is_multiple_of(8) {
        return labelled(pod, json!({"mended": "yes"}));
    }
    pod["spec"]["containers"][1]["securityContext"] = json!({"privileged": true});
    pod
}

fn small_policies() -> impl Iterator<Item = Value> {
    (0..59).map(|i| {
        let test = if i % 8 == 0 {
            "!c.?securityContext.?privileged.orValue(false)".into()
        } else {
            format!("!c.image.endsWith(':{i}')")
        };
        validating(&format!("policy-{i}"), &format!("object.spec.containers.all(c, {test})"), json!({}))
    })
}

async fn time_until(mut is_done: impl AsyncFnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !is_done().await {
        assert!(start.elapsed() < Duration::from_secs(900), "timed out");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    start.elapsed()
}

async fn writes(controller: &Tollgate) -> usize {
    controller.metric(WRITES, &["success"]).await.unwrap_or_default() as usize
}

/// Gives the controller, and the time from its start to its last write.
async fn first_reports(site: &Site, cluster: &Cluster, flags: &Flags, pods: usize) -> (Tollgate, Duration) {
    let mut arguments = Vec::from_iter(
        flags.policies.iter().chain([&site.policies()]).map(|it| format!("--policies={}", it.display())),
    );
    arguments.extend([cluster.kubeconfig("admin"), "--reports".into()]);
    let start = Instant::now();
    let controller = site.start("controller", &Vec::from_iter(arguments.iter().map(String::as_str))).await;
    let judging = time_until(async || controller.metric("tollgate_report_left_out_results", &[]).await.is_some()).await;
    let mut last = (0, Instant::now());
    time_until(async || {
        let count = writes(&controller).await;
        last = if count == last.0 { last } else { (count, Instant::now()) };
        count >= flags.namespaces.min(pods) && last.1.elapsed() > Duration::from_secs(3)
    })
    .await;

    let (reply, elapsed) = (cluster.get(REPORTS).await, last.1 - start);
    assert_eq!(reply.status, 200, "{}", reply.text());
    let list = reply.json();
    let sizes = Vec::from_iter(list["items"].as_array().unwrap().iter().map(|report| report.to_string().len()));
    let sum = |result| {
        list["items"].as_array().unwrap().iter().map(|it| it["summary"][result].as_u64().unwrap()).sum::<u64>()
    };
    println!(
        "{pods} pods: judged after {judging:.1?}, all reports after {elapsed:.1?} and {:.1?} of CPU, in at most {} MiB",
        controller.cpu_time(),
        controller.memory().1 >> 20
    );
    println!(
        "  {} reports of at most {} KiB take {} KiB in etcd. They have {} failures and {} errors, leave out {}, and count {} passes",
        sizes.len(),
        sizes.iter().max().unwrap() >> 10,
        cluster.stored_bytes("/registry/openreports.io/").await >> 10,
        sum("fail"),
        sum("error"),
        controller.metric("tollgate_report_left_out_results", &[]).await.unwrap(),
        sum("pass")
    );
    (controller, elapsed)
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (flags, site) = (Flags::parse(), Site::new(env!("CARGO_BIN_EXE_tollgate")));
    let label = validating("mended", "'mended' in object.metadata.labels", json!({}));
    site.write_documents(
        "policies.yaml",
        &Vec::from_iter(small_policies().filter(|_| flags.policies.is_empty()).chain([label])),
    );
    let cluster = Cluster::start_with(
        &["--unsafe-no-fsync"],
        &["--allow-privileged", "--disable-admission-plugins=ServiceAccount,Priority"],
    )
    .await;
    cluster.install_kinds(&site).await;
    cluster
        .create_all(&Vec::from_iter((0..flags.namespaces).map(|i| namespace(&format!("team-{i}"), json!({})))))
        .await;
    let store = async |numbers: std::ops::Range<usize>| {
        for chunk in Vec::from_iter(numbers).chunks(1_000) {
            cluster.create_all(&Vec::from_iter(chunk.iter().map(|i| pod(&flags, *i)))).await;
        }
    };

    store(0..flags.pods / 10).await;
    let (mut controller, for_few) = first_reports(&site, &cluster, &flags, flags.pods / 10).await;
    controller.signal(Signal::INT);
    controller.exit().await;
    cluster.kubectl(&[
        "delete",
        "customresourcedefinitions",
        "reports.openreports.io",
        "clusterreports.openreports.io",
    ]);
    store(flags.pods / 10..flags.pods).await;
    let (controller, for_all) = first_reports(&site, &cluster, &flags, flags.pods).await;
    println!("Ten times the pods take {:.1} times as long", for_all.as_secs_f64() / for_few.as_secs_f64());

    let (before, cpu) = (writes(&controller).await, controller.cpu_time());
    tokio::time::sleep(Duration::from_secs(flags.quiet)).await;
    let written = writes(&controller).await - before;
    println!(
        "{} quiet seconds cause {written} writes, and take {:.2?} of CPU",
        flags.quiet,
        controller.cpu_time() - cpu
    );
    assert_eq!(written, 0);

    let path = "/apis/openreports.io/v1alpha1/namespaces/team-0/reports";
    let count = async || cluster.get(path).await.text().matches("mended says no").count();
    let before = count().await;
    cluster
        .send("PATCH", &Cluster::location(&pod(&flags, 0)), &json!({"metadata": {"labels": {"mended": "yes"}}}))
        .await;
    println!("A mended pod leaves its report after {:.1?}", time_until(async || count().await < before).await);

    cluster.create(&validating("late", "object.metadata.namespace != 'team-0'", json!({}))).await;
    let late = time_until(async || cluster.get(path).await.text().contains("late says no")).await;
    println!("A new policy on all pods is in the first report after {late:.1?}");
}
