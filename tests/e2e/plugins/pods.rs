//! The plugins that change or refuse a pod by itself, its namespace or its classes.

use super::*;

pub fn priority_class(name: &str, value: i32, fields: Value) -> Value {
    object("scheduling.k8s.io/v1", "PriorityClass", name, with(json!({"value": value}), fields))
}

pub fn runtime_class(name: &str, fields: Value) -> Value {
    object("node.k8s.io/v1", "RuntimeClass", name, with(json!({"handler": "runc"}), fields))
}

pub fn account(name: &str, fields: Value) -> Value {
    in_default("v1", "ServiceAccount", name, fields)
}

pub fn anti_affinity(key: &str) -> Value {
    json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key}]}})
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn pull_policies_tolerations_affinity_priorities_and_runtime_classes() {
    let plugins = "AlwaysAdmit,AlwaysPullImages,DefaultTolerationSeconds,ExtendedResourceToleration,LimitPodHardAntiAffinityTopology,Priority,RuntimeClass";
    let pair = Pair::start(plugins, json!({})).await;
    let scheduling = json!({"nodeSelector": {"pool": "safe"}, "tolerations": [{"key": "safe", "operator": "Exists"}]});
    pair.store([
        pod("plain"),
        priority_class("high", 1000, json!({"preemptionPolicy": "Never"})),
        runtime_class("bare", json!({})),
        runtime_class("safe", json!({"overhead": {"podFixed": {"cpu": "250m"}}, "scheduling": scheduling})),
    ])
    .await;
    let (devices, gpu) =
        (json!({"resources": {"limits": {"example.com/gpu": 1, "b.example/fpga": 2, "cpu": 1}}}), "example.com/gpu");
    pair.check_new([
        (pod_with(json!({"initContainers": [container("init", json!({"imagePullPolicy": "Never"}))], "volumes": [{"name": "v", "image": {"reference": "a:1"}}]})), 201),
        (pod_with(json!({"tolerations": [{"operator": "Exists"}]})), 201),
        (pod_with(json!({"tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoSchedule"}]})), 201),
        (container_with(devices.clone()), 201),
        (with(container_with(devices), json!({"spec": {"tolerations": [{"key": gpu, "operator": "Exists", "effect": "NoSchedule"}]}})), 201),
        (pod_with(json!({"affinity": anti_affinity("kubernetes.io/hostname")})), 201),
        (pod_with(json!({"affinity": anti_affinity("topology.kubernetes.io/zone")})), 403),
        (pod_with(json!({"priorityClassName": "high"})), 201),
        (pod_with(json!({"priorityClassName": "system-node-critical"})), 201),
        (pod_with(json!({"priorityClassName": "high", "priority": 5})), 403),
        (pod_with(json!({"priorityClassName": "high", "preemptionPolicy": "PreemptLowerPriority"})), 403),
        (with(pod_with(json!({"priorityClassName": "absent"})), json!({"metadata": {"name": null, "generateName": "job-"}})), 403),
        (pod_with(json!({"runtimeClassName": "bare"})), 201),
        (pod_with(json!({"runtimeClassName": "safe", "tolerations": [{"key": "safe", "operator": "Equal", "value": "x"}]})), 201),
        (pod_with(json!({"runtimeClassName": "safe", "overhead": {"cpu": "0.25"}})), 201),
        (pod_with(json!({"runtimeClassName": "safe", "overhead": {"cpu": "1"}})), 403),
        (pod_with(json!({"runtimeClassName": "safe", "nodeSelector": {"pool": "other"}})), 403),
        (pod_with(json!({"runtimeClassName": "bare", "overhead": {"cpu": "1"}})), 403),
        (pod_with(json!({"runtimeClassName": "absent"})), 403),
    ])
    .await;
    pair.check(
        patch_of(&pod("plain"), "", json!({"spec": {"priority": null, "preemptionPolicy": null, "tolerations": null}})),
        200,
    )
    .await;

    let usual = priority_class("usual", 10, json!({"globalDefault": true}));
    pair.store([usual.clone()]).await;
    pair.check_new([(priority_class("rival", 20, json!({"globalDefault": true})), 403)]).await;
    assert_eq!(pair.check(post(&pod("p")), 201).await["spec"]["priorityClassName"], "usual");
    pair.check(patch_of(&usual, "", json!({"description": "most pods"})), 200).await;
    pair.finish();
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn service_accounts() {
    let pair = Pair::start("ServiceAccount", json!({})).await;
    pair.check_new([(pod("p"), 403)]).await;
    let strict = json!({"secrets": [{"name": "listed"}], "imagePullSecrets": [{"name": "registry"}]});
    let strict = annotated(account("strict", strict), json!({"kubernetes.io/enforce-mountable-secrets": "true"}));
    let of_strict = |spec| with(pod_with(spec), json!({"spec": {"serviceAccountName": "strict"}}));
    pair.store([
        account("default", json!({})),
        account("quiet", json!({"automountServiceAccountToken": false})),
        strict,
        of_strict(json!({})),
    ])
    .await;
    let named = |pod: Value| with(pod, json!({"metadata": {"name": "other"}}));
    let mirror = |spec| {
        annotated(with(pod_with(spec), json!({"spec": {"nodeName": "n"}})), json!({"kubernetes.io/config.mirror": "x"}))
    };
    let (by_key, whole) = (
        json!({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]}),
        json!({"envFrom": [{"secretRef": {"name": "s"}}]}),
    );
    let own_mount = container(
        "app",
        json!({"volumeMounts": [{"name": "v", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]}),
    );
    let cases = [
        (pod_with(json!({"initContainers": [container("init", json!({}))]})), 201),
        (pod_with(json!({"serviceAccountName": "quiet"})), 201),
        (pod_with(json!({"serviceAccount": "quiet", "automountServiceAccountToken": true})), 201),
        (pod_with(json!({"containers": [own_mount], "volumes": [{"name": "v"}]})), 201),
        (pod_with(json!({"volumes": [{"name": "kube-api-access-mine"}]})), 201),
        (pod_with(json!({"serviceAccountName": "absent"})), 403),
        (of_strict(json!({"volumes": [{"name": "v", "secret": {"secretName": "listed"}}]})), 201),
        (of_strict(json!({"volumes": [{"name": "v", "secret": {"secretName": "s"}}]})), 403),
        (of_strict(json!({"containers": [container("app", by_key.clone())]})), 403),
        (of_strict(json!({"initContainers": [container("init", whole.clone())]})), 403),
        (of_strict(json!({"imagePullSecrets": [{"name": "registry"}, {"name": "s"}]})), 403),
        (mirror(json!({})), 201),
        (mirror(json!({"serviceAccountName": "default"})), 403),
        (mirror(json!({"containers": [container("app", whole)]})), 403),
        (
            mirror(
                json!({"volumes": [{"name": "v", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}}]}),
            ),
            403,
        ),
    ];
    pair.check_new(cases.map(|(pod, status)| (named(pod), status))).await;
    for (fields, status) in [(json!({}), 200), (by_key, 500)] {
        pair.check(
            patch_of(
                &pod("p"),
                "/ephemeralcontainers",
                json!({"spec": {"ephemeralContainers": [container("debug", fields)]}}),
            ),
            status,
        )
        .await;
    }
    pair.finish();
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn node_selectors_and_toleration_restrictions() {
    let tolerate = |key: &str| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"});
    let configurations = json!({
        "PodNodeSelector": {"podNodeSelectorPluginConfig": {"clusterDefaultNodeSelector": "pool=shared", "listed": "pool=shared, disk=ssd"}},
        "PodTolerationRestriction": {"apiVersion": "podtolerationrestriction.admission.k8s.io/v1alpha1", "kind": "Configuration",
            "default": [tolerate("shared")], "whitelist": [tolerate("shared"), tolerate("spot")]},
    });
    let pair = Pair::start("PodNodeSelector,PodTolerationRestriction", configurations).await;
    let space = |name, annotations: &[(&str, &str)]| {
        let annotations =
            annotations.iter().map(|(key, text)| (format!("scheduler.alpha.kubernetes.io/{key}"), json!(text)));
        annotated(namespace(name, json!({})), annotations.collect())
    };
    let own = [
        ("node-selector", "pool=own,zone=a"),
        ("defaultTolerations", r#"[{"Key": "own", "Operator": "Exists"}]"#),
        ("tolerationsWhitelist", r#"[{"KEY": "own", "operator": "Exists", "value": null}]"#),
    ];
    let free = [("node-selector", ""), ("defaultTolerations", ""), ("tolerationsWhitelist", "")];
    pair.store([
        space("own", &own),
        space("free", &free),
        space("listed", &[]),
        space("broken", &[("node-selector", "pool")]),
        pod("stored"),
    ])
    .await;
    let (selecting, tolerating) =
        (|labels| pod_with(json!({"nodeSelector": labels})), |all| pod_with(json!({"tolerations": all})));
    let burstable = requesting("p", json!({"cpu": "1"}));
    pair.check_new([
        (selecting(json!({"disk": "hdd"})), 201),
        (selecting(json!({"pool": "own"})), 403),
        (with(selecting(json!({"pool": "own"})), json!({"metadata": {"name": null, "generateName": "job-"}})), 403),
        (within("own", selecting(json!({"zone": "a"}))), 201),
        (within("free", selecting(json!({"pool": "own"}))), 201),
        (within("listed", selecting(json!({"disk": "ssd"}))), 201),
        (within("listed", selecting(json!({"disk": "hdd"}))), 403),
        (within("broken", pod("p")), 500),
        (within("absent", pod("p")), 500),
        (
            tolerating(
                json!([tolerate("spot"), {"key": "shared", "value": "x", "operator": "Equal", "effect": "NoSchedule"}]),
            ),
            201,
        ),
        (tolerating(json!([tolerate("own")])), 500),
        (burstable.clone(), 500),
        (within("free", burstable), 201),
        (within("own", tolerating(json!([tolerate("own")]))), 201),
        (within("own", tolerating(json!([tolerate("spot")]))), 500),
    ])
    .await;
    for (key, status) in [("spot", 200), ("own", 500)] {
        pair.check(
            patch_of(&pod("stored"), "", json!({"spec": {"tolerations": [tolerate("shared"), tolerate(key)]}})),
            status,
        )
        .await;
    }
    pair.finish();
}
