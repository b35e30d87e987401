//! Measures `tollgate check` and `tollgate audit` on few objects, and on ten times as many.
#![allow(clippy::unwrap_used)]

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use clap::Parser;
use serde_json::{Value, json};
use tollgate_rig::fixtures::{namespace, with};
use tollgate_rig::{Cluster, Process};

/// Measures check on files, and audit on a real kube-apiserver. Linux only.
#[derive(Parser)]
#[command(name = "scripts/bench tools", bin_name = "scripts/bench tools")]
struct Flags {
    /// The policies to judge by
    #[arg(long, default_value = "deploy/library")]
    policies: PathBuf,
    /// Divides every size, for a quick run
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=50))]
    shrink: u8,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn pod(i: usize) -> Value {
    let pod = serde_json::from_str(include_str!("admission/pod.json")).unwrap();
    with(pod, json!({"metadata": {"name": format!("checkout-{i}"), "namespace": "shop"}}))
}

/// Every other one is a Deployment, whose pod is judged too.
fn manifest(i: usize) -> Value {
    let (pod, labels) = (pod(i), pod(i)["metadata"]["labels"].take());
    if i.is_multiple_of(2) {
        return pod;
    }
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": pod["metadata"]["name"], "namespace": "shop"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod["spec"]}}})
}

/// Gives the medians of three runs, in seconds and MiB. Each must judge this many objects.
fn measure(arguments: &[&str], policies: &Path, objects: usize) -> [f64; 2] {
    let run = |_| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tollgate"));
        let (start, process) =
            (Instant::now(), Process::start(command.args(arguments).arg("--policies").arg(policies)));
        let mut peak = 0;
        while let Some(bytes) = process.peak_while_running() {
            peak = bytes;
            std::thread::sleep(Duration::from_millis(2));
        }
        let (seconds, log) = (start.elapsed().as_secs_f64(), process.log());
        let summary = log.lines().rfind(|line| !line.starts_with("tollgate: ")).unwrap_or(&log);
        assert!(summary.starts_with(&format!("{objects} objects: ")) && !summary.contains(" un"), "{summary}");
        [seconds, peak as f64 / f64::from(1 << 20)]
    };
    let runs = [(); 3].map(run);
    [0, 1].map(|figure| {
        let mut all = runs.map(|run| run[figure]);
        all.sort_by(f64::total_cmp);
        all[1]
    })
}

fn print(tool: &str, sizes: [usize; 2], figures: &[[f64; 2]]) {
    for (size, [seconds, memory]) in sizes.iter().zip(figures) {
        let [slower, larger] = [seconds / figures[0][0], memory / figures[0][1]];
        println!("| `{tool}` | {size} | {seconds:.2} | {slower:.1} | {memory:.0} | {larger:.2} |");
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Flags { policies, shrink, .. } = Flags::parse();
    let (dir, shop) = (tempfile::tempdir().unwrap(), namespace("shop", json!({})));
    println!("| Tool | Objects | Time (s) | Against the fewer | Peak memory (MiB) | Against the fewer |");
    println!("| --- | --- | --- | --- | --- | --- |");

    let (path, sizes) = (dir.path().join("manifests.yaml"), [10_000, 100_000].map(|size| size / usize::from(shrink)));
    let figures = sizes.map(|size| {
        let mut file = BufWriter::new(File::create(&path).unwrap());
        (0..size).for_each(|i| write!(file, "---\n{}", serde_saphyr::to_string(&manifest(i)).unwrap()).unwrap());
        file.flush().unwrap();
        measure(&["check", "--namespace-labels=", path.to_str().unwrap()], &policies, size + size / 2)
    });
    print("check", sizes, &figures);

    let (cluster, sizes, mut figures) = (Cluster::start().await, sizes.map(|size| size / 5), Vec::new());
    cluster.create(&shop).await;
    for (from, size) in [0, sizes[0]].into_iter().zip(sizes) {
        cluster.create_all(&(from..size).map(pod).collect::<Vec<_>>()).await;
        figures.push(measure(&["audit", "--namespace=shop", &cluster.kubeconfig("admin")], &policies, size));
    }
    print("audit", sizes, &figures);
}
