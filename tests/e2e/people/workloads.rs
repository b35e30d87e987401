//! Warnings for workloads whose pods would be refused.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Signal, eventually};

use super::{annotated, on, wanting};
use crate::adoption::{cluster_policy, constraint, template};
use crate::tools::deployment;
use crate::{assert_contains, laptop, site};

fn workloads(labels: Value) -> Vec<Value> {
    let web = with(deployment("web", 1, &pod("")), json!({"spec": {"template": {"metadata": {"labels": labels}}}}));
    let template = with(web["spec"]["template"].clone(), json!({"spec": {"restartPolicy": "Never"}}));
    let job =
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": web["metadata"], "spec": {"template": template}});
    let cron = json!({"kind": "CronJob", "spec": {"template": null, "schedule": "@daily", "jobTemplate": {"spec": job["spec"]}}});
    let changes = [
        json!({}),
        json!({"kind": "ReplicaSet"}),
        json!({"kind": "StatefulSet"}),
        json!({"kind": "DaemonSet", "spec": {"replicas": null}}),
        json!({"apiVersion": "v1", "kind": "ReplicationController", "spec": {"selector": null}}),
    ];
    changes.into_iter().map(|it| with(web.clone(), it)).chain([with(job.clone(), cron), job]).collect()
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn every_workload_is_warned_of_in_every_dialect_after_mutations_and_nothing_is_charged() {
    let adds = r#"[JSONPatch{op: "add", path: "/metadata/labels/added", value: "yes"}]"#;
    let [native, binding] =
        native("native", json!({"validations": wanting("a", json!({}))["spec"]["validations"]}), json!({}));
    let site = site(&[
        annotated(wanting("a", json!({"pool": "other"})), json!({"info.tollgate.dev/link": "https://example.com/a"})),
        native,
        binding,
        template("Labels"),
        constraint("gatekeeper", "a", json!({})),
        annotated(
            cluster_policy("kyverno", "a", json!({})),
            json!({"pod-policies.kyverno.io/autogen-controllers": "none"}),
        ),
        mutating("adds", adds, json!({"pool": "mutations"})),
        wanting("added", json!({})),
        wanting("audited", json!({"validationActions": ["Audit"]})),
        wanting("hushed", json!({"workloads": "Ignore"})),
        validating("by-a-controller", "request.userInfo.username.endsWith('-controller')", json!({})),
        rate_limit("once", 1, "24h", json!({})),
    ]);
    let (cluster, server) = laptop(&site, &[]).await;

    for workload in workloads(json!({})) {
        let reply = cluster.try_create(&workload).await;
        let (kind, warnings) = (workload["kind"].as_str().unwrap(), reply.warnings());
        assert_eq!((reply.status, warnings.len()), (201, 4), "{kind}: {warnings:#?} {}", reply.text());
        assert!(warnings.iter().all(|it| it.contains(&format!("the pods of {kind}"))), "{warnings:#?}");
        for part in [
            "AdmissionPolicy 'a': a says no (see https://example.com/a)",
            "'native': a says no",
            "gatekeeper': it lacks a",
            "(rule label): validation error: it lacks a",
        ] {
            assert_contains(&warnings.concat(), part);
        }
    }
    for workload in workloads(json!({"a": "b"})) {
        let reply = cluster.dry_run(&with(workload, json!({"metadata": {"name": "good"}}))).await;
        assert_eq!((reply.status, reply.warnings()), (201, Vec::new()), "{}", reply.text());
    }
    assert_eq!(server.metric("tollgate_policy_evaluations_total", &[]).await, Some(0.0));
    assert_eq!(server.metric("tollgate_ledger_charges_total", &[]).await, Some(0.0));
    assert_eq!(server.metric("tollgate_workload_previews_total", &["warned"]).await, Some(7.0));

    server.signal(Signal::KILL);
    assert_eq!(cluster.try_create(&deployment("late", 1, &pod(""))).await.status, 201);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_policy_can_deny_a_new_template_and_none_speaks_twice_or_of_its_own_timeout() {
    let slow =
        json!({"timeout": "1ms", "workloads": "Deny", "validations": vec![json!({"expression": busywork(50_000)}); 9]});
    let site = site(&[policy("slow", slow)]);
    let (cluster, server) = laptop(&site, &[]).await;
    let old = deployment("old", 2, &pod(""));
    assert_eq!(cluster.try_create(&old).await.warnings(), [""; 0]);

    let strict = annotated(constraint("strict", "a", json!({})), json!({"tollgate.dev/workloads": "Deny"}));
    site.write_documents(
        "policies.yaml",
        &[template("Labels"), strict, cluster_policy("kyverno", "b", json!({})), wanting("c", on("batch", &["jobs"]))],
    );
    server.wait_for_metric("tollgate_policy_file_reloads_total", &["success"], 1.0).await;
    let [no_a, no_b] = ["b", "a"].map(|label| workloads(json!({label: "x"})));
    eventually("Kyverno's rule for controllers is sent", async || cluster.dry_run(&no_b[0]).await.status != 201).await;
    assert_eq!(cluster.dry_run(&no_b[0]).await.warnings(), [""; 0]);
    let reply = cluster.dry_run(&no_a[0]).await;
    assert_eq!(reply.status, 403);
    assert_contains(reply.text(), "the pods of Deployment \\\"web\\\" would be refused by AdmissionPolicy 'strict'");
    let cron = workloads(json!({"a": "x", "b": "x"})).remove(5);
    assert_contains(&cluster.dry_run(&cron).await.warnings().concat(), "the jobs of CronJob");

    let change = async |change: Value| cluster.send("PATCH", &Cluster::location(&old), &change).await;
    let scaled = change(json!({"spec": {"replicas": 1}})).await;
    assert_eq!(scaled.status, 200, "{}", scaled.text());
    assert_contains(&scaled.warnings().concat(), "it lacks a");
    assert!(
        !change(json!({"metadata": {"labels": {"x": "y"}}})).await.warnings().concat().contains("would be refused")
    );
    let again = cluster.send("PATCH", &format!("{}?dryRun=All", Cluster::location(&old)), &json!({})).await;
    assert_contains(&again.warnings().concat(), "it lacks a");
    assert_eq!(change(json!({"spec": {"template": {"metadata": {"labels": {"b": "x"}}}}})).await.status, 403);
}
