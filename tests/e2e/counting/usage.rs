//! Usage is what a native ResourceQuota reports, on generated objects.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use tollgate_policy::quota::Amount;
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Redis, Stack, short_or_full};

use crate::site;

const POD_LIMITS: [&str; 14] = [
    "pods",
    "count/pods",
    "cpu",
    "memory",
    "ephemeral-storage",
    "requests.cpu",
    "requests.memory",
    "requests.ephemeral-storage",
    "limits.cpu",
    "limits.memory",
    "limits.ephemeral-storage",
    "hugepages-2Mi",
    "requests.hugepages-2Mi",
    "requests.example.com/gpu",
];
const OTHER_LIMITS: [&str; 10] = [
    "services",
    "count/services",
    "services.loadbalancers",
    "services.nodeports",
    "persistentvolumeclaims",
    "count/persistentvolumeclaims",
    "requests.storage",
    "gold.storageclass.storage.k8s.io/requests.storage",
    "gold.storageclass.storage.k8s.io/persistentvolumeclaims",
    "configmaps",
];

fn pick(random: &mut Rng, choices: Value) -> Value {
    random.choice(choices.as_array().unwrap()).unwrap().clone()
}

fn resources(random: &mut Rng) -> Value {
    let requests = json!({"cpu": pick(random, json!([null, "100m", "0.25", "1", "0"])), "memory": pick(random, json!([null, "64Mi", "1e8", "1.5Gi", "123k"])),
        "ephemeral-storage": pick(random, json!([null, null, "1G"]))});
    let mut limits = json!({"cpu": pick(random, json!([null, "1", "2500m"])), "memory": pick(random, json!([null, "2Gi", "3G"])),
        "ephemeral-storage": pick(random, json!([null, null, "2Gi"])), "example.com/gpu": pick(random, json!([null, null, "1", "3"]))});
    if limits["memory"].is_string() {
        limits["hugepages-2Mi"] = pick(random, json!([null, "4Mi"]));
    }
    with(json!({}), json!({"requests": requests, "limits": limits}))
}

/// An object, and the status to give it.
fn generate_pod(random: &mut Rng, name: &str) -> (Value, Value) {
    let is_plain = random.u8(..6) == 0;
    let container = |random: &mut Rng, name: String| json!({"name": name, "image": "app", "resources": if is_plain { json!({}) } else { resources(random) }});
    let containers: Vec<_> = (0..random.u8(1..4)).map(|i| container(random, format!("app-{i}"))).collect();
    let inits: Vec<_> = (0..random.u8(..4))
        .map(|i| {
            with(
                container(random, format!("init-{i}")),
                json!({"restartPolicy": pick(random, json!([null, "Always"]))}),
            )
        })
        .collect();
    let term = json!({"topologyKey": "zone", "namespaces": pick(random, json!([[], ["other"]]))});
    let affinity = json!([null, null, {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
        {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]}}]);
    let pod_level = json!([null, null, null, {"requests": {"cpu": "9"}}, {"limits": {"memory": "30Gi"}}, {"requests": {"memory": "20Gi"}, "limits": {"cpu": "20", "memory": "30Gi"}}]);
    let spec = json!({"containers": containers, "initContainers": inits, "affinity": pick(random, affinity), "resources": pick(random, pod_level),
        "activeDeadlineSeconds": pick(random, json!([null, 600])), "priorityClassName": pick(random, json!([null, "high", "low"])),
        "runtimeClassName": pick(random, json!([null, null, "heavy"]))});
    let running = |random: &mut Rng, container: &Value| {
        let allocated = pick(random, json!([{}, {"cpu": "1750m"}]));
        json!({"name": container["name"], "image": "app", "imageID": "app", "resources": resources(random), "allocatedResources": allocated})
    };
    let status = match random.u8(..6) {
        0 => json!({"phase": pick(random, json!(["Succeeded", "Failed"]))}),
        1 | 2 => {
            let [apps, inits] = [&containers, &inits]
                .map(|list| list.iter().map(|container| running(random, container)).collect::<Value>());
            json!({"phase": "Running", "containerStatuses": apps, "initContainerStatuses": inits})
        }
        _ => Value::Null,
    };
    (with(pod(name), json!({"spec": spec})), status)
}

fn generate_service(random: &mut Rng, name: &str, number: usize) -> (Value, Value) {
    let kind = pick(random, json!(["ClusterIP", "NodePort", "LoadBalancer", "LoadBalancer"]));
    let allocates = if kind == "LoadBalancer" { pick(random, json!([null, false])) } else { Value::Null };
    let mut ports: Vec<_> =
        (1..random.u8(2..5)).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    if allocates == false && number < 80 && random.bool() {
        ports[0]["nodePort"] = json!(30_000 + number);
    }
    (
        with(
            pod(name),
            json!({"kind": "Service", "spec": {"containers": null, "type": kind, "ports": ports, "allocateLoadBalancerNodePorts": allocates}}),
        ),
        Value::Null,
    )
}

fn generate_claim(random: &mut Rng, name: &str) -> (Value, Value) {
    let spec = json!({"containers": null, "accessModes": ["ReadWriteOnce"], "storageClassName": pick(random, json!([null, "gold", "tin"])),
        "volumeAttributesClassName": pick(random, json!([null, "fast", "slow"])), "resources": {"requests": {"storage": pick(random, json!(["1Gi", "5G", "1500m", "3Ti"]))}}});
    let annotations =
        json!({"volume.beta.kubernetes.io/storage-class": pick(random, json!([null, null, null, "gold"]))});
    let annotations = if spec["storageClassName"].is_null() { annotations } else { Value::Null };
    let status = pick(
        random,
        json!([null, {"allocatedResources": {"storage": "4Gi"}}, {"currentVolumeAttributesClassName": "fast"}]),
    );
    (
        with(
            pod(name),
            json!({"kind": "PersistentVolumeClaim", "metadata": {"annotations": annotations}, "spec": spec}),
        ),
        status,
    )
}

/// Each quota's name and spec.
fn specs() -> Vec<(String, Value)> {
    let hard = |names: &[&str]| names.iter().map(|name| (*name, "1T")).collect::<Value>();
    let scoped = |names: &[&str], scope: &str, operator: &str, values: &[&str]| {
        let spec = json!({"hard": hard(names), "scopeSelector": {"matchExpressions": [{"scopeName": scope, "operator": operator, "values": values}]}});
        (format!("{scope}-{operator}").to_lowercase(), spec)
    };
    let compute = ["pods", "requests.cpu", "limits.memory"];
    vec![
        ("all".into(), json!({"hard": hard(&[&POD_LIMITS[..], &OTHER_LIMITS].concat())})),
        ("two-scopes".into(), json!({"hard": hard(&compute), "scopes": ["NotTerminating", "NotBestEffort"]})),
        scoped(&compute, "Terminating", "Exists", &[]),
        scoped(&["pods"], "BestEffort", "Exists", &[]),
        scoped(&compute, "CrossNamespacePodAffinity", "Exists", &[]),
        scoped(&compute, "PriorityClass", "In", &["high"]),
        scoped(&compute, "PriorityClass", "NotIn", &["high"]),
        scoped(&compute, "PriorityClass", "Exists", &[]),
        scoped(&compute, "PriorityClass", "DoesNotExist", &[]),
        scoped(&["requests.storage"], "VolumeAttributesClass", "In", &["fast"]),
        scoped(&["requests.storage"], "VolumeAttributesClass", "NotIn", &["fast"]),
        scoped(&["persistentvolumeclaims"], "VolumeAttributesClass", "DoesNotExist", &[]),
    ]
}

fn numbers(used: &Value) -> BTreeMap<String, u64> {
    let used = used.as_object().into_iter().flatten();
    used.map(|(name, quantity)| (name.clone(), Amount::parse(quantity.as_str().unwrap()).counted(name).unwrap()))
        .filter(|(_, number)| *number > 0)
        .collect()
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager, kubectl and redis-server"]
async fn usage_equals_a_native_quotas_on_generated_pods_services_and_claims() {
    let redis = Redis::start(&[]).await;
    let stack = Stack::start(site(&[]), &redis.url(), "60s", 1, json!([])).await;
    let (cluster, mut random) = (&stack.cluster, Rng::with_seed(1));
    for (name, value) in [("high", 9), ("low", 1)] {
        cluster.create(&json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value})).await;
    }
    let overhead = json!({"podFixed": {"cpu": "250m", "memory": "120Mi"}});
    cluster.create(&json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "heavy"}, "handler": "h", "overhead": overhead})).await;
    // Few objects share a namespace, so that errors cannot cancel out. Status shows 100 partitions.
    let namespaces: Vec<_> = (0..short_or_full(25, 100)).map(|i| format!("ns-{i}")).collect();
    cluster
        .create_all(&namespaces.iter().map(|name| namespace(name, json!({"generated": "yes"}))).collect::<Vec<_>>())
        .await;
    for (number, name) in namespaces.iter().enumerate() {
        let mut objects: Vec<_> =
            (0..short_or_full(6, 12)).map(|i| generate_pod(&mut random, &format!("pod-{i}"))).collect();
        objects.extend([generate_service(&mut random, "a", number), generate_service(&mut random, "b", 99)]);
        objects.extend(
            ["a", "b"]
                .map(|name| generate_claim(&mut random, name))
                .into_iter()
                .chain([(config_map("a", json!({})), Value::Null)]),
        );
        for (object, status) in objects {
            let stored = cluster.create(&within(name, object)).await;
            if !status.is_null() {
                let reply = cluster
                    .send("PATCH", &format!("{}/status", Cluster::location(&stored)), &json!({"status": status}))
                    .await;
                assert_eq!(reply.status, 200, "{}", reply.text());
            }
        }
    }

    let native = |namespace: &str, name: &str, spec: &Value| json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name, "namespace": namespace}, "spec": spec});
    for (name, spec) in specs() {
        cluster
            .create_all(&namespaces.iter().map(|namespace| native(namespace, &name, &spec)).collect::<Vec<_>>())
            .await;
    }
    let _native_controller = cluster.start_quota_controller();
    let mut compared = 0;
    for (name, spec) in specs() {
        let split = json!({"namespaceSelector": {"matchLabels": {"generated": "yes"}}, "partitionBy": "namespaceObject.metadata.name"});
        let ours = own("ClusterQuota", &name, with(spec.clone(), split));
        stack.add_quota(&ours).await;
        let partitions = cluster.get(&Cluster::location(&ours)).await.json()["status"]["partitions"].take();
        for namespace in &namespaces {
            let theirs = cluster.wait_for(&native(namespace, &name, &spec), "/status/hard", spec["hard"].clone()).await
                ["status"]["used"]
                .take();
            assert_eq!(theirs.as_object().unwrap().len(), spec["hard"].as_object().unwrap().len());
            let found = partitions
                .as_array()
                .unwrap()
                .iter()
                .find(|partition| partition["key"] == **namespace)
                .unwrap_or(&Value::Null);
            assert_eq!(numbers(&found["used"]), numbers(&theirs), "{name} in {namespace}");
            compared += numbers(&theirs).len();
        }
    }
    println!("{compared} figures above zero agree");
    assert!(compared > 30 * namespaces.len());
}
