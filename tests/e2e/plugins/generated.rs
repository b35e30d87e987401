//! Seeded random pods, under all the pod plugins at once.

use std::collections::BTreeMap;

use fastrand::Rng;
use tollgate_rig::short_or_full;

use super::limits::limit_range;
use super::pod_security::levels;
use super::pods::{account, anti_affinity, priority_class, runtime_class};
use super::*;

const MUTATING: [&str; 9] = [
    "LimitRanger",
    "ServiceAccount",
    "AlwaysPullImages",
    "PodNodeSelector",
    "Priority",
    "DefaultTolerationSeconds",
    "PodTolerationRestriction",
    "ExtendedResourceToleration",
    "RuntimeClass",
];
const STANDARDS: [(&str, &str); 12] = [
    ("privileged", "latest"),
    ("privileged", "v1.30"),
    ("baseline", "latest"),
    ("baseline", "v1.0"),
    ("baseline", "v1.26"),
    ("baseline", "v1.31"),
    ("restricted", "latest"),
    ("restricted", "v1.7"),
    ("restricted", "v1.18"),
    ("restricted", "v1.21"),
    ("restricted", "v1.22"),
    ("restricted", "v1.24"),
];

/// `choices` has a list of values for each field. One in `rarity` fields gets one of them.
fn vary(rng: &mut Rng, rarity: u8, choices: Value) -> Value {
    let fields = choices.as_object().unwrap().iter().filter_map(|(field, values)| {
        Some((field.clone(), rng.choice(values.as_array().unwrap()).filter(|_| rng.u8(..rarity) == 0)?.clone()))
    });
    fields.collect()
}

fn some_of(rng: &mut Rng, choices: Value) -> Value {
    let mut chosen: Vec<_> = choices.as_array().unwrap().iter().filter(|_| rng.u8(..5) == 0).cloned().collect();
    rng.shuffle(&mut chosen);
    chosen.into()
}

fn shared_context(rng: &mut Rng) -> Value {
    let profiles =
        json!([{"type": "Unconfined"}, {"type": "RuntimeDefault"}, {"type": "Localhost", "localhostProfile": "p"}]);
    let se_linux =
        json!([{"type": "container_engine_t"}, {"type": "spc_t", "role": "r"}, {"user": "u"}, {"level": "s0"}]);
    vary(
        rng,
        9,
        json!({"runAsNonRoot": [true, false], "runAsUser": [0, 1000], "seccompProfile": profiles, "appArmorProfile": profiles, "seLinuxOptions": se_linux}),
    )
}

fn random_container(rng: &mut Rng, name: &str, is_hardened: bool) -> Value {
    let capabilities = json!([{"add": ["NET_RAW", "CHOWN"]}, {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}, {"drop": ["ALL"], "add": ["KILL"]}]);
    let own = vary(
        rng,
        9,
        json!({"privileged": [true, false], "allowPrivilegeEscalation": [true], "capabilities": capabilities, "procMount": ["Default", "Unmasked"]}),
    );
    let hardened = if is_hardened {
        json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}})
    } else {
        json!({})
    };
    let context = with(with(hardened, own), shared_context(rng));
    let requests = vary(rng, 3, json!({"cpu": ["50m", "250m", "0.5"], "memory": ["32Mi", "100M", "1e8"]}));
    let limits =
        vary(rng, 3, json!({"cpu": ["500m", "1", "3"], "memory": ["128Mi", "1Gi", "1.5G"], "example.com/gpu": [1]}));
    let port = rng.u16(8000..9000);
    let fields = json!({"imagePullPolicy": ["Never", "Always"], "ports": [[{"containerPort": port}], [{"containerPort": port, "hostPort": port}]],
        "envFrom": [[{"secretRef": {"name": "listed"}}], [{"secretRef": {"name": "other"}}]]});
    container(
        name,
        with(
            vary(rng, 6, fields),
            json!({"securityContext": context, "resources": {"requests": requests, "limits": limits}}),
        ),
    )
}

fn random_pod(rng: &mut Rng) -> Value {
    let is_hardened = rng.bool();
    let mut containers: Vec<_> =
        ["web", "app"][..rng.usize(1..=2)].iter().map(|name| random_container(rng, name, is_hardened)).collect();
    let probes = json!({"livenessProbe": [{"tcpSocket": {"port": 80, "host": "10.0.0.1"}}, {"httpGet": {"port": 80}}],
        "lifecycle": [{"preStop": {"httpGet": {"port": 80, "host": "example.com"}}}]});
    containers.iter_mut().for_each(|container| *container = with(container.take(), vary(rng, 12, probes.clone())));
    let init = ["side", "init"][..rng.usize(..=2)]
        .iter()
        .map(|name| with(random_container(rng, name, is_hardened), vary(rng, 2, json!({"restartPolicy": ["Always"]}))));
    let init: Vec<_> = init.collect();
    let tolerations = json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30}, {"key": "safe", "value": "yes"},
        {"key": "safe", "operator": "Equal", "value": "yes"}, {"key": "team", "operator": "Exists", "effect": "NoSchedule"},
        {"key": "example.com/gpu", "operator": "Exists"}, {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}]);
    let volumes = json!([{"name": "a"}, {"name": "b", "secret": {"secretName": "listed"}}, {"name": "c", "image": {"reference": "a:1"}}]);
    let risky_volumes = json!([[{"name": "d", "hostPath": {"path": "/"}}], [{"name": "e", "nfs": {"server": "s", "path": "/"}}, {"name": "f", "hostPath": {"path": "/"}}]]);
    let sysctls =
        ["kernel.msgmax", "net.ipv4.tcp_rmem", "net.ipv4.ip_local_reserved_ports", "net.ipv4.tcp_fin_timeout"]
            .map(|name| json!([{"name": name, "value": "1"}]));
    let hardened = if is_hardened {
        json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
    } else {
        json!({})
    };
    let context = with(with(hardened, shared_context(rng)), vary(rng, 10, json!({"sysctls": sysctls})));
    let base = json!({"containers": containers, "initContainers": init, "securityContext": context, "tolerations": some_of(rng, tolerations), "volumes": some_of(rng, volumes)});
    let common = json!({"serviceAccountName": ["default", "strict"], "priorityClassName": ["high"], "runtimeClassName": ["safe"], "hostUsers": [false],
        "automountServiceAccountToken": [true, false], "nodeSelector": [{"disk": "ssd"}, {"pool": "safe"}]});
    let rare = json!({"hostPID": [true], "hostIPC": [true], "priority": [1000], "serviceAccountName": ["absent"], "volumes": risky_volumes, "nodeSelector": [{"zone": "b"}],
        "affinity": [anti_affinity("kubernetes.io/hostname"), anti_affinity("zone")], "overhead": [{"cpu": "250m"}], "imagePullSecrets": [[{"name": "other"}]],
        "os": [{"name": "linux"}], "resources": [{"requests": {"cpu": "3", "memory": "4Gi"}, "limits": {"cpu": "8", "memory": "6Gi"}}]});
    let spec = with(with(base, vary(rng, 4, common)), vary(rng, 25, rare));
    let annotations = json!({"seccomp.security.alpha.kubernetes.io/pod": ["unconfined", "runtime/default"],
        "container.apparmor.security.beta.kubernetes.io/web": ["unconfined", "localhost/p"]});
    within(&format!("n{}", rng.usize(..STANDARDS.len())), annotated(pod_with(spec), vary(rng, 12, annotations)))
}

fn state() -> Vec<Value> {
    let safe = json!({"overhead": {"podFixed": {"cpu": "250m"}}, "scheduling": {"nodeSelector": {"pool": "safe"}, "tolerations": [{"key": "safe", "operator": "Exists"}]}});
    let mut state = vec![
        priority_class("high", 1000, json!({})),
        priority_class("usual", 10, json!({"globalDefault": true})),
        runtime_class("safe", safe),
    ];
    let allowed = json!([{"operator": "Exists", "effect": "NoSchedule"}, {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}, {"key": "safe", "operator": "Exists"}]);
    let annotations = [
        json!({}),
        json!({"scheduler.alpha.kubernetes.io/node-selector": "zone=a"}),
        json!({"scheduler.alpha.kubernetes.io/defaultTolerations": r#"[{"key": "team", "operator": "Exists"}]"#}),
        json!({}),
        json!({"scheduler.alpha.kubernetes.io/tolerationsWhitelist": allowed.to_string()}),
    ];
    let ranges = [
        json!([{"type": "Container", "default": {"cpu": "1", "memory": "512Mi"}, "defaultRequest": {"cpu": "250m"}}]),
        json!([{"type": "Container", "min": {"cpu": "100m"}, "max": {"cpu": "2", "memory": "1Gi"}, "maxLimitRequestRatio": {"cpu": "8"}}]),
        json!([{"type": "Container", "default": {"memory": "256Mi"}}, {"type": "Pod", "max": {"memory": "1Gi"}, "min": {"memory": "200M"}}]),
    ];
    for (i, (level, version)) in STANDARDS.into_iter().enumerate() {
        // A standard that only warns lets the other plugins' results be seen.
        let (name, [mode, of_version]) =
            (format!("n{i}"), if i % 3 == 0 { ["enforce", "enforce-version"] } else { ["warn", "warn-version"] });
        state.push(annotated(
            namespace(&name, levels(&[(mode, level), (of_version, version)])),
            annotations[i % 5].clone(),
        ));
        let strict =
            account("strict", json!({"secrets": [{"name": "listed"}], "imagePullSecrets": [{"name": "registry"}]}));
        let strict = annotated(strict, json!({"kubernetes.io/enforce-mountable-secrets": "true"}));
        state.extend([account("default", json!({})), strict].map(|account| within(&name, account)));
        state.extend(ranges.get(i % 4).map(|limits| limit_range(&name, limits.clone())));
    }
    state
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn random_pods_fare_alike_and_no_plugin_changes_its_own_output() {
    let pair =
        Pair::start(&format!("{},PodSecurity,LimitPodHardAntiAffinityTopology", MUTATING.join(",")), json!({})).await;
    pair.store(state()).await;
    pair.check_new([(within("n10", container_with(json!({"resources": {"limits": {"memory": "2Gi"}}}))), 403)]).await;
    pair.site.write_documents("state.yaml", &state());
    let mut alone = Vec::new();
    for plugin in MUTATING {
        alone.push((plugin, pair.site.start("serve", &[&format!("--enable-admission-plugins={plugin}")]).await, 0));
    }
    let mut rng = Rng::with_seed(std::env::var("TOLLGATE_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let (mut statuses, mut wrong) = (BTreeMap::<u16, usize>::new(), Vec::new());
    for i in 0..short_or_full(400, 5000) {
        let pod = random_pod(&mut rng);
        match pair.compare(&post(&pod), true).await {
            Ok([native, _]) => *statuses.entry(native.status).or_default() += 1,
            Err(difference) => wrong.push(difference),
        }
        for (plugin, server, changes) in alone.iter_mut().filter(|_| i < 200) {
            let first = server.mutate(&create(&pod)).await;
            if first.get("patch").is_some() {
                assert_eq!(
                    patch(&server.mutate(&create(&patched(&pod, &first))).await),
                    Value::Null,
                    "{plugin} on {pod}"
                );
                *changes += 1;
            }
        }
    }
    println!("Pods by status: {statuses:?}");
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong.join("\n"));
    assert!(statuses[&201] > 100 && statuses[&403] > 50 && alone.iter().all(|(.., changes)| *changes > 5));
    pair.finish();
}
