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

/// A pod that meets the restricted standard, but for what a user namespace may excuse.
fn isolated(host_users: bool, context: Value) -> Value {
    let restricted = json!({"allowPrivilegeEscalation": false, "runAsNonRoot": true, "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"}});
    let app = container("app", json!({"securityContext": with(restricted, context)}));
    pod_with(json!({"hostUsers": host_users, "containers": [app]}))
}

#[tokio::test]
async fn from_v1_35_a_user_namespace_excuses_root_and_in_the_baseline_an_unmasked_proc() {
    let (root, unmasked) = (json!({"runAsNonRoot": false, "runAsUser": 0}), json!({"procMount": "Unmasked"}));
    let sysctl =
        pod_with(json!({"securityContext": {"sysctls": [{"name": "net.ipv4.tcp_notsent_lowat", "value": "1"}]}}));
    let cases = [
        ("restricted", "v1.35", isolated(false, root.clone()), ""),
        ("restricted", "v1.35", isolated(true, root.clone()), "runAsNonRoot != true"),
        ("restricted", "v1.34", isolated(false, root.clone()), "runAsUser=0"),
        ("restricted", "latest", isolated(false, root), "runAsUser=0"),
        ("baseline", "v1.35", isolated(false, unmasked.clone()), ""),
        ("baseline", "v1.35", isolated(true, unmasked.clone()), "procMount"),
        ("baseline", "v1.34", isolated(false, unmasked.clone()), "procMount"),
        ("restricted", "v1.35", isolated(false, unmasked), "procMount"),
        ("baseline", "v1.36", sysctl.clone(), "forbidden sysctls"),
        ("baseline", "v1.37", sysctl, ""),
    ];
    let spaces = cases.iter().enumerate().map(|(i, (level, version, ..))| {
        namespace(&format!("n{i}"), levels(&[("enforce", level), ("enforce-version", version)]))
    });
    let site = crate::site(&spaces.collect::<Vec<_>>());
    let server = site.start("serve", &["--enable-admission-plugins=PodSecurity"]).await;
    for (i, (_, _, pod, reason)) in cases.into_iter().enumerate() {
        let response = server.validate(&create(&within(&format!("n{i}"), pod))).await;
        assert!(
            denial(&response).contains(reason) && denial(&response).is_empty() == reason.is_empty(),
            "{i}: {response}"
        );
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn latest_and_later_versions_are_those_of_the_attached_cluster() {
    // The probes' hosts are restricted from v1.34 on.
    let cluster = tollgate_rig::Cluster::start().await;
    let emulating = tollgate_rig::Cluster::start_with(&["--unsafe-no-fsync"], EMULATING_1_33).await;
    let probing = container("app", json!({"livenessProbe": {"tcpSocket": {"host": "example.com", "port": 80}}}));
    let pods = [pod_with(json!({"containers": [probing]})), isolated(false, json!({"procMount": "Unmasked"}))];
    for (cluster, expected) in [(cluster, [false, false]), (emulating, [true, false])] {
        let site = crate::site(&[]);
        let server =
            site.start("serve", &[&cluster.kubeconfig("admin"), "--enable-admission-plugins=PodSecurity"]).await;
        for (name, version) in [("latest", "latest"), ("later", "v1.35")] {
            cluster.create(&namespace(name, levels(&[("enforce", "baseline"), ("enforce-version", version)]))).await;
            for (pod, is_allowed) in pods.iter().map(|pod| within(name, pod.clone())).zip(expected) {
                let native = cluster.dry_run(&pod).await;
                assert_eq!(native.status, if is_allowed { 201 } else { 403 }, "{}", native.text());
                assert_eq!(server.validate(&create(&pod)).await["allowed"], is_allowed, "{version}: {pod}");
            }
        }
    }
}

/// The API of mutating policies, which the test cluster switches on, is not served under an earlier version.
const EMULATING_1_33: &[&str] = &[
    "--emulated-version=1.33",
    "--feature-gates=MutatingAdmissionPolicy=false",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=false",
];
