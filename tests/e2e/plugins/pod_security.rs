//! PodSecurity: its modes, exemptions and namespaces. The controls get their variety in `generated`.

use super::*;

pub fn levels(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(mode, text)| (format!("pod-security.kubernetes.io/{mode}"), json!(text))).collect()
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn modes_exemptions_workloads_and_relabelling() {
    let configuration = json!({"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
        "defaults": {"warn": "baseline", "warn-version": "v1.30"},
        "exemptions": {"usernames": ["trusted"], "namespaces": ["exempt"], "runtimeClasses": ["sandbox"]}});
    let pair = Pair::start("PodSecurity", json!({"PodSecurity": configuration})).await;
    let space = |name, pairs: &[_]| namespace(name, levels(pairs));
    let (risky, named) = (pod_with(json!({"hostNetwork": true})), |name: &str, pod: &Value| {
        with(pod.clone(), json!({"metadata": {"name": name}}))
    });
    pair.store(grant("pods", "trusted", json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}])))
        .await;
    pair.store([
        space("strict", &[("enforce", "restricted")]),
        space(
            "mixed",
            &[("enforce", "baseline"), ("enforce-version", "v1.99"), ("warn", "restricted"), ("warn-version", "v1.22")],
        ),
        space("exempt", &[("enforce", "baseline"), ("audit-version", "v1.2")]),
        named("a", &risky),
        named("b", &risky),
        named("c", &risky),
        pod("d"),
        named("e", &pod_with(json!({"hostPID": true, "runtimeClassName": "sandbox"}))),
    ])
    .await;
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": with(risky["spec"].clone(), json!({"restartPolicy": "Never"}))});
    let job = json!({"template": template});
    let deployment = json!({"selector": {"matchLabels": {"a": "b"}}, "template": with(template.clone(), json!({"spec": {"restartPolicy": null}}))});
    pair.check_new([
        (within("strict", pod("p")), 403),
        (within("mixed", pod("p")), 201),
        (within("mixed", risky.clone()), 403),
        (within("exempt", risky.clone()), 201),
        (within("strict", pod_with(json!({"runtimeClassName": "sandbox"}))), 201),
        (within("strict", object("apps/v1", "Deployment", "w", json!({"spec": deployment}))), 201),
        (
            within(
                "strict",
                object(
                    "batch/v1",
                    "CronJob",
                    "w",
                    json!({"spec": {"schedule": "@daily", "jobTemplate": {"spec": job}}}),
                ),
            ),
            201,
        ),
        (in_default("v1", "PodTemplate", "w", job), 201),
        (space("n", &[("enforce", "strict")]), 422),
        (space("n", &[("audit-version", "1.30"), ("warn", "Baseline"), ("warn-version", "v1.07")]), 422),
    ])
    .await;
    pair.check(post(&within("strict", risky)).by("trusted"), 201).await;

    let relabel = |name, pairs: &[_]| patch_of(&space(name, &[]), "", labelled(json!({}), levels(pairs)));
    for (name, level, status) in [
        ("default", "restricted", 200),
        ("default", "privileged", 200),
        ("default", "x", 422),
        ("strict", "baseline", 200),
        ("exempt", "restricted", 200),
    ] {
        pair.check(relabel(name, &[("enforce", level)]), status).await;
    }
    pair.send(relabel("default", &[("enforce", "baseline")]), 200).await;
    pair.check(
        patch_of(&pod("a"), "", json!({"spec": {"containers": [container("app", json!({"image": "other:1"}))]}})),
        403,
    )
    .await;
    pair.check(patch_of(&pod("a"), "", labelled(json!({}), json!({"a": "b"}))), 200).await;
    for (privileged, status) in [(false, 200), (true, 403)] {
        let debug = container("debug", json!({"securityContext": {"privileged": privileged}}));
        pair.check(
            patch_of(&pod("d"), "/ephemeralcontainers", json!({"spec": {"ephemeralContainers": [debug]}})),
            status,
        )
        .await;
    }
    pair.finish();
}
