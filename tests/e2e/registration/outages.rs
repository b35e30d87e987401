//! What still works while tollgate is down.

use std::process::Command;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Process, Signal, eventually};

use super::laptop;
use crate::adoption::{cluster_policy, constraint, template};
use crate::{assert_contains, site};

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager and kubectl"]
async fn writes_that_no_closed_policy_selects_succeed_and_a_finished_job_completes() {
    let in_prod = json!({"namespaceSelector": {"matchLabels": {"stage": "prod"}}});
    let on_maps = json!({"kinds": [{"apiGroups": [""], "kinds": ["ConfigMap", "Service"]}], "excludedNamespaces": ["dev", "test-*"]});
    let on_secrets = json!({"matchConstraints": {"resourceRules": [rule("", &["UPDATE"], &["secrets"])]}});
    let kyvernos = json!({"match": {"any": [{"resources": with(in_prod.clone(), json!({"kinds": ["Pod"]}))}]}});
    let site = site(&[
        validating("own", "true", json!({"matchConstraints": in_prod})),
        cluster_policy("kyverno", "owner", kyvernos),
        template("Labels"),
        constraint("pods", "owner", json!({"match": in_prod})),
        constraint("maps", "owner", json!({"match": on_maps})),
        with(
            validating("guards", "has(object.metadata.finalizers)", on_secrets),
            json!({"spec": {"judgesFinalizerRemoval": true}}),
        ),
    ]);
    let (cluster, server) = laptop(&site, &[]).await;
    let flags = ["--controllers=job-controller", "--leader-elect=false", "--secure-port=0"];
    let _jobs = Process::start(Command::new("kube-controller-manager").arg(cluster.kubeconfig("admin")).args(flags));
    cluster
        .create_all(&[
            namespace("prod", json!({"stage": "prod"})),
            namespace("dev", json!({})),
            namespace("test-a", json!({})),
        ])
        .await;
    let owned = |object: Value| within("prod", labelled(object, json!({"owner": "a"})));
    let held = |kind| {
        owned(with(config_map("held", json!({})), json!({"kind": kind, "metadata": {"finalizers": ["example.com/a"]}})))
    };
    let template = json!({"metadata": {"labels": {"owner": "a"}}, "spec": with(pod("")["spec"].take(), json!({"restartPolicy": "Never"}))});
    let job = owned(
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": {"template": template}}),
    );
    let service = owned(
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}),
    );
    cluster.create_all(&[job.clone(), service.clone(), held("ConfigMap"), held("Secret")]).await;
    let pods = async || cluster.get("/api/v1/namespaces/prod/pods").await.json()["items"][0].clone();
    eventually("the Job has its pod", async || !pods().await.is_null()).await;

    server.signal(Signal::KILL);
    for (namespace, for_pod, for_map) in
        [("prod", 500, 500), ("default", 201, 500), ("dev", 201, 201), ("test-a", 201, 201)]
    {
        let objects = [pod("web"), config_map("web", json!({}))].map(|object| within(namespace, object));
        let replies = [cluster.try_create(&objects[0]).await, cluster.try_create(&objects[1]).await];
        assert_eq!(
            replies.each_ref().map(|reply| reply.status),
            [for_pod, for_map],
            "{namespace}: {}",
            replies[0].text()
        );
    }
    let (address, finished) = (
        json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}),
        json!({"status": {"phase": "Succeeded"}}),
    );
    let [at_map, at_secret] = ["ConfigMap", "Secret"].map(|kind| Cluster::location(&held(kind)));
    let at_pod = format!("/api/v1/namespaces/prod/pods/{}", pods().await["metadata"]["name"].as_str().unwrap());
    for (path, change, status) in [
        (format!("{}/status", Cluster::location(&service)), address, 200),
        (at_map.clone(), json!({"metadata": {"finalizers": null, "labels": {"a": "b"}}}), 500),
        (at_map.clone(), json!({"metadata": {"finalizers": null, "labels": null}}), 500),
        (at_map.clone(), json!({"metadata": {"finalizers": null}, "data": {"a": "b"}}), 500),
        (at_map, json!({"metadata": {"finalizers": null}}), 200),
        (at_secret, json!({"metadata": {"finalizers": null}}), 500),
        (format!("{at_pod}/status"), finished, 200),
    ] {
        let reply = cluster.send("PATCH", &path, &change).await;
        assert_eq!(reply.status, status, "{path} {change}: {}", reply.text());
        assert!(status == 200 || reply.text().contains("failed calling webhook"), "{}", reply.text());
    }
    cluster.wait_for(&job, "/status/succeeded", 1).await;
    assert_contains(
        &cluster.kubectl(&["wait", "--for=condition=Complete", "--namespace=prod", "job/job"]),
        "condition met",
    );
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_selector_that_kubernetes_would_refuse_or_too_many_do_not_stop_the_registration() {
    let selecting = |name: &str, labels: Value| {
        validating(name, "false", json!({"matchConstraints": {"namespaceSelector": {"matchLabels": labels}}}))
    };
    let mut policies = Vec::from_iter((0..40).map(|i| selecting(&format!("p{i}"), json!({format!("key-{i}"): "yes"}))));
    policies.extend([selecting("odd-key", json!({"a b": "c"})), selecting("odd-value", json!({"a": "b c"}))]);
    let site = site(&policies);
    let (cluster, _server) = laptop(&site, &[]).await;
    for i in [0, 17, 39] {
        let name = format!("n{i}");
        cluster.create(&namespace(&name, json!({format!("key-{i}"): "yes"}))).await;
        assert_contains(cluster.dry_run(&within(&name, pod("web"))).await.text(), &format!("p{i} says no"));
    }
    assert_eq!(cluster.dry_run(&pod("web")).await.status, 201);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_pool_without_workers_denies_only_what_its_policy_selects() {
    let in_b = json!({"match": {"any": [{"resources": {"kinds": ["Pod"], "namespaces": ["b"]}}]}});
    let lost =
        with(cluster_policy("lost", "a", in_b), json!({"metadata": {"annotations": {"tollgate.dev/pool": "absent"}}}));
    let site = site(&[lost, validating("watches", "true", json!({"validationActions": ["Audit"]}))]);
    let cluster = Cluster::start().await;
    let (files, address) =
        (format!("--policies={}", site.policies().display()), format!("127.0.0.1:{}", tollgate_rig::free_port()));
    let worker = site.start("worker", &[&files]).await;
    let controller = site
        .start("controller", &[&files, &cluster.kubeconfig("admin"), &format!("--webhook-url=https://{address}")])
        .await;
    let _gateway =
        site.start("gateway", &[&format!("--listen={address}"), &format!("--workers={}", worker.address)]).await;
    cluster.create(&namespace("b", json!({}))).await;
    eventually("the pool is missed", async || {
        cluster.dry_run(&within("b", pod("web"))).await.text().contains("has no workers")
    })
    .await;
    assert_eq!(cluster.dry_run(&pod("web")).await.status, 201);

    // Without a controller, the requests for a new policy still come by the webhook that fails open.
    controller.signal(Signal::KILL);
    site.write_documents("late.yaml", &[validating("late", "false", json!({"pool": "absent"}))]);
    eventually("the new policy fails closed", async || {
        cluster.dry_run(&pod("web")).await.text().contains("'late' denied")
    })
    .await;
}
