//! Measures the tools, and the start of a server, on a small input and on ten times as many.
#![allow(clippy::unwrap_used)]

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use clap::Parser;
use serde_json::{Value, json};
use tollgate_rig::fixtures::{mutating, namespace, own, rule, validating, with};
use tollgate_rig::{Cluster, Process, Site};

/// Measures check, lint and loading on files, and audit on a real kube-apiserver. Linux only.
#[derive(Parser)]
#[command(name = "scripts/bench tools", bin_name = "scripts/bench tools")]
struct Flags {
    /// The policies to judge by
    #[arg(long, default_value = "deploy/library")]
    policies: PathBuf,
    /// Divides every size, for a quick run
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=50))]
    shrink: u8,
    /// Measures only how CPU time grows, which needs no kube-apiserver
    #[arg(long)]
    only_growth: bool,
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

/// Gives the median CPU time of three runs, in seconds. `is_done` is given the output so far, and whether the run has ended.
fn cpu_seconds(command: &mut Command, is_done: impl Fn(&str, bool) -> bool) -> f64 {
    let mut runs = [(); 3].map(|()| {
        let process = Process::start(command);
        // A process that has exited keeps its times until it is waited for.
        loop {
            let has_ended = process.peak_while_running().is_none();
            if is_done(&process.log(), has_ended) {
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        process.cpu_time().as_secs_f64()
    });
    runs.sort_by(f64::total_cmp);
    runs[1]
}

/// A tool must end with `summary` in its output.
fn tool_seconds(site: &Site, arguments: &[&str], summary: &str) -> f64 {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tollgate"));
    cpu_seconds(command.current_dir(site.path("")).args(arguments), |log, has_ended| {
        assert!(!has_ended || log.contains(summary), "{log}");
        has_ended
    })
}

/// A set of about `size` policies in tollgate's kinds. One in ten mutates, and as many have an exception.
fn many_policies(size: usize) -> Vec<Value> {
    let label = "[JSONPatch{op: 'add', path: '/spec/hostname', value: 'web'}]";
    let policy = |i: usize| match i % 10 {
        0 => mutating(&format!("policy-{i}"), label, json!({})),
        _ => validating(&format!("policy-{i}"), &format!("object.metadata.name != 'name-{i}'"), json!({})),
    };
    let exception = |i: usize| {
        let spec = json!({"policies": [format!("policy-{i}")], "matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["pods"])]}});
        own("PolicyException", &format!("exception-{i}"), spec)
    };
    (0..size).map(policy).chain((0..size).step_by(10).map(exception)).collect()
}

/// Conditions in Rego on the Ingresses of the inventory. One loops over them all, and the other has no loop of its own.
const SAME_HOST: &str = "ingresses[_].spec.rules[_].host == input.review.object.spec.rules[_].host";
const SAME_NAME: &str = "ingresses[input.review.name]";

/// The site's policy refuses an Ingress if the condition holds.
fn with_inventory(condition: &str) -> Site {
    let ingresses = "ingresses := data.inventory.namespace[_][\"networking.k8s.io/v1\"].Ingress";
    let rego = format!("package hosts\nviolation[{{\"msg\": \"it is taken\"}}] {{\n{ingresses}\n{condition}\n}}");
    let spec = json!({"dialect": "Gatekeeper", "rego": {"source": rego},
        "matchConstraints": {"resourceRules": [rule("networking.k8s.io", &["CREATE"], &["ingresses"])]}});
    let site = Site::new(env!("CARGO_BIN_EXE_tollgate"));
    site.write_documents("hosts.yaml", &[own("AdmissionPolicy", "hosts", spec)]);
    site
}

/// Prints how CPU time grows with the input. A policy that compares each Ingress with all others has a hundred times the
/// work to do for ten times as many.
fn growth(shrink: usize) {
    println!("\n| Job | Fewer | More | CPU time, fewer (s) | CPU time, more (s) | Ratio |");
    println!("| --- | --- | --- | --- | --- | --- |");
    let row = |job: &str, sizes: [usize; 2], measure: &dyn Fn(usize) -> f64| {
        let sizes = sizes.map(|size| size / shrink);
        let [fewer, more] = sizes.map(measure);
        println!("| {job} | {} | {} | {fewer:.2} | {more:.2} | {:.1} |", sizes[0], sizes[1], more / fewer);
    };
    let with_policies = |size| {
        let site = Site::new(env!("CARGO_BIN_EXE_tollgate"));
        site.write_documents("policies.yaml", &many_policies(size));
        std::fs::write(site.path("pod.json"), pod(0).to_string()).unwrap();
        site
    };
    let policies = [2_000, 20_000];
    row("`lint` of policies", policies, &|size| {
        tool_seconds(&with_policies(size), &["lint", "policies"], "0 problems")
    });
    row("`check` of a pod under policies", policies, &|size| {
        tool_seconds(&with_policies(size), &["check", "--budget=25s", "--policies=policies", "pod.json"], "1 allowed")
    });
    row("Loading policies in a server", policies, &|size| {
        let site = with_policies(size);
        cpu_seconds(&mut site.command("serve", &[]), |log, has_ended| {
            assert!(!has_ended, "{log}");
            log.contains("loaded policies")
        })
    });
    let library = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/library/unique-ingress-hosts");
    let cases = [
        ("`unique-ingress-hosts`", library, SAME_HOST),
        ("a loop over Rego's inventory", "policies", SAME_HOST),
        ("one lookup in Rego's inventory", "policies", SAME_NAME),
    ];
    for (name, policies, condition) in cases {
        row(&format!("`check` of Ingresses under {name}"), [300, 3_000], &|size| {
            let ingress = |i| {
                json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": format!("web-{i}")},
                    "spec": {"rules": [{"host": format!("web-{i}.example.com")}]}})
            };
            let site = with_inventory(condition);
            std::fs::write(
                site.path("all.yaml"),
                (0..size).map(|i| format!("---\n{}\n", ingress(i))).collect::<String>(),
            )
            .unwrap();
            tool_seconds(&site, &["check", "--policies", policies, "all.yaml"], &format!("{size} allowed"))
        });
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Flags { policies, shrink, only_growth, .. } = Flags::parse();
    if only_growth {
        return growth(shrink.into());
    }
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
    growth(shrink.into());
}
