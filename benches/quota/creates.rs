//! Pod creates through kube-apiserver, under a ClusterQuota and under a native ResourceQuota.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Redis, Site, Tollgate, eventually};

use crate::{median, site};

const CONNECTIONS: usize = 32;

fn hard() -> Value {
    json!({"pods": "1M", "requests.cpu": "1M"})
}

fn sample(namespace: &str, name: &str) -> Value {
    within(namespace, requesting(name, json!({"cpu": "100m"})))
}

/// The first process takes the calls. Only the validating webhook is registered, for one namespace.
async fn deploy(cluster: &Cluster, redis: &Redis, name: &str) -> (Vec<Tollgate>, Site) {
    let (site, only) = (
        site(),
        |names: Value| json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": names}]}),
    );
    if name != "empty" {
        site.write_documents("quota.yaml", &[quota(name, hard(), json!({"namespaceSelector": only(json!([name]))}))]);
    }
    Cluster::certify(&site);
    let (kubeconfig, redis, ledger) =
        (cluster.kubeconfig("admin"), format!("--redis={}", redis.url()), format!("--ledger={name}"));
    let processes = if name == "empty" {
        vec![site.start("serve", &[]).await]
    } else if name == "memory" {
        vec![site.start("serve", &[&kubeconfig, &ledger]).await]
    } else if name == "serve" {
        vec![site.start("serve", &[&kubeconfig, &redis, &ledger]).await]
    } else {
        let worker = site.start("worker", &[&kubeconfig]).await;
        let gateway = site.start("gateway", &[&format!("--workers={}", worker.address), &redis, &ledger]).await;
        vec![gateway, worker, site.start("controller", &[&kubeconfig, &redis, &ledger]).await]
    };
    cluster
        .register(
            name,
            &processes[0],
            json!([rule("", &["CREATE"], &["pods"])]),
            json!({"namespaceSelector": only(json!(["default", name]))}),
        )
        .await;
    cluster
        .send(
            "DELETE",
            &format!("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{name}"),
            &Value::Null,
        )
        .await;
    eventually("the quota is counted", async || cluster.dry_run(&sample(name, "probe")).await.status == 201).await;
    (processes, site)
}

pub async fn measure(rounds: u8, pods: usize) {
    let (cluster, redis) = (Cluster::start_with(&[], &[]).await, Redis::start(&[]).await);
    let subjects = [
        ("none", "None"),
        ("native", "ResourceQuota"),
        ("empty", "None, and a webhook without policies"),
        ("memory", "ClusterQuota, `serve`"),
        ("serve", "ClusterQuota, `serve` + Redis"),
        ("split", "ClusterQuota, gateway + worker + controller + Redis"),
    ];
    cluster.create_all(&subjects.map(|(name, _)| namespace(name, json!({})))).await;
    cluster.install_kinds(&site()).await;
    let native = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "native", "namespace": "native"}, "spec": {"hard": hard()}});
    cluster.create(&native).await;
    let _native_controller = cluster.start_quota_controller();
    cluster.wait_for(&native, "/status/used/pods", "0").await;
    let mut deployments = Vec::new();
    for (name, _) in &subjects[2..] {
        deployments.push(deploy(&cluster, &redis, name).await);
    }
    let cpu = |subject: usize| {
        let ours = subject.checked_sub(2).map(|i| {
            deployments[i].0.iter().map(|process| process.cpu_time()).sum::<Duration>() + redis.process.cpu_time()
        });
        [cluster.apiserver.cpu_time() + cluster.etcd.cpu_time(), ours.unwrap_or_default()]
    };
    let mut spent = subjects.map(|_| [Duration::ZERO; 2]);

    let (mut rates, mut conflicts, mut failures) =
        (subjects.map(|_| Vec::new()), subjects.map(|_| 0), subjects.map(|_| 0));
    for round in 0..=rounds {
        for (i, (name, _)) in subjects.iter().enumerate() {
            let objects: Vec<_> = (0..pods).map(|number| sample(name, &format!("pod-{round}-{number}"))).collect();
            let (before, start) = (cpu(i), Instant::now());
            let replies = cluster.try_create_all(&objects, CONNECTIONS).await;
            let with_status = |status| replies.iter().filter(|reply| reply.status == status).count();
            // Round 0 warms up.
            rates[i].extend((round > 0).then(|| with_status(201) as f64 / start.elapsed().as_secs_f64()));
            spent[i] = [0, 1].map(|j| spent[i][j] + cpu(i)[j] - before[j]);
            conflicts[i] += with_status(409);
            failures[i] += pods - with_status(201) - with_status(409);
        }
    }
    println!(
        "| Quota | Creates/s | Against ResourceQuota | 409s | Other failures | CPU of kube-apiserver and etcd (us) | CPU of tollgate and Redis (us) |\n| --- | --- | --- | --- | --- | --- | --- |"
    );
    let rates = rates.map(median);
    for (i, (_, title)) in subjects.iter().enumerate() {
        let [theirs, ours] = spent[i].map(|time| time.as_micros() / (pods as u128 * (u128::from(rounds) + 1)));
        println!(
            "| {title} | {:.0} | {:.2} | {} | {} | {theirs} | {ours} |",
            rates[i],
            rates[i] / rates[1],
            conflicts[i],
            failures[i]
        );
    }
    println!();
}
