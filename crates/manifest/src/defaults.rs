//! API defaults. Those that depend on nothing are in `defaults.json`, by the name of their type. The end-to-end tests hold
//! all of them to what kube-apiserver sends.

use std::sync::LazyLock;

use base64::Engine;
use foldhash::HashMap;
use serde_json::{Value as Json, json};
use tollgate_policy::selector::NAMESPACE_NAME_LABEL;
use tollgate_policy::shapes::Place;
use tollgate_value::quantity::Quantity;

use super::{Kind, fill, items, items_mut, text};

static CONSTANT: LazyLock<HashMap<String, Json>> =
    LazyLock::new(|| serde_json::from_str(include_str!("defaults.json")).expect("the table is valid"));

/// `value` is a map whose fields have the right types, and their own defaults.
pub(super) fn of_built_in(type_name: &str, value: &mut Json) {
    CONSTANT.get(type_name).into_iter().for_each(|defaults| fill(value, defaults));
    let spec = &value["spec"];
    let is_rolling = |field: &str| spec[field]["type"] == "RollingUpdate";
    let more = match type_name {
        "core.v1.Container" | "core.v1.EphemeralContainer" => {
            json!({"imagePullPolicy": pull_policy(text(&value["image"]))})
        }
        "core.v1.ImageVolumeSource" => json!({"pullPolicy": pull_policy(text(&value["reference"]))}),
        "core.v1.Volume" if value.as_object().is_some_and(|fields| fields.keys().all(|it| it == "name")) => {
            json!({"emptyDir": {}})
        }
        "core.v1.PodSpec" => return service_account(value),
        "core.v1.Pod" => return pod(&mut value["spec"]),
        "core.v1.LimitRangeItem" if value["type"] == "Container" => return container_limits(value),
        "autoscaling.v2.HorizontalPodAutoscalerBehavior" => {
            let policy = |kind, value| json!({"periodSeconds": 15, "type": kind, "value": value});
            json!({"scaleDown": {"policies": [policy("Percent", 100)], "selectPolicy": "Max"},
                "scaleUp": {"policies": [policy("Pods", 4), policy("Percent", 100)], "selectPolicy": "Max", "stabilizationWindowSeconds": 0}})
        }
        "resource.v1.ExactDeviceRequest" | "resource.v1.DeviceSubRequest"
            if value["allocationMode"] == "ExactCount" =>
        {
            json!({"count": 1})
        }
        name if name.ends_with(".CustomResourceDefinitionSpec") => {
            let kind = text(&value["names"]["kind"]);
            json!({"conversion": {"strategy": "None"}, "names": {"listKind": format!("{kind}List"), "singular": kind.to_lowercase()}})
        }
        name if name.ends_with(".ServiceReference") => json!({"port": 443}),
        "core.v1.Secret" => return secret(value),
        "core.v1.Service" => return service(&mut value["spec"]),
        "core.v1.Namespace" if value["metadata"]["name"].is_string() => {
            return value["metadata"]["labels"][NAMESPACE_NAME_LABEL] = value["metadata"]["name"].clone();
        }
        "core.v1.ReplicationController" => return inherit_labels(value, true),
        "apps.v1.Deployment" if is_rolling("strategy") => {
            json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}}})
        }
        "apps.v1.DaemonSet" if is_rolling("updateStrategy") => {
            json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}})
        }
        "apps.v1.StatefulSet" => return stateful_set(&mut value["spec"]),
        "batch.v1.Job" => return job(value),
        "networking.v1.NetworkPolicy" => {
            json!({"spec": {"policyTypes": if items(&spec["egress"]).is_empty() { &["Ingress"][..] } else { &["Ingress", "Egress"] }}})
        }
        "rbac.v1.Subject" if value["kind"] != "ServiceAccount" => json!({"apiGroup": "rbac.authorization.k8s.io"}),
        _ => return,
    };
    fill(value, &more);
}

/// Gives an object whose status was taken out the status that a new one has.
pub(super) fn restore_status(object: &mut Json, kind: &Kind) {
    let defaults = Place::built_in(&kind.api_version(), &kind.kind).and_then(|place| CONSTANT.get(place.name()));
    if let Some(status) = defaults.and_then(|defaults| defaults.get("status")) {
        object["status"] = status.clone();
    }
}

/// In a LimitRange, the maximum is the default limit, and that or else the minimum is the default request.
fn container_limits(item: &mut Json) {
    for (field, source) in [("default", "max"), ("defaultRequest", "default"), ("defaultRequest", "min")] {
        item.get(source).cloned().into_iter().for_each(|amounts| fill(&mut item[field], &amounts));
    }
}

/// A pod with limits of its own requests what its containers do, or else those limits.
fn pod_requests(spec: &mut Json) {
    let Some(limits) = spec["resources"].get("limits").cloned() else { return };
    for name in ["cpu", "memory"] {
        if let Some(total) = requested(spec, name) {
            fill(&mut spec["resources"]["requests"][name], &total.into());
        }
    }
    fill(&mut spec["resources"]["requests"], &limits);
}

/// The most of a resource that the containers ask for at one time. Sidecars run beside all that start after them.
fn requested(spec: &Json, name: &str) -> Option<String> {
    let millis =
        |container: &Json| text(&container["resources"]["requests"][name]).parse::<Quantity>().ok()?.as_millis();
    let add = |a: Option<u128>, b: Option<u128>| a.zip(b).map(|(a, b)| a.saturating_add(b)).or(a).or(b);
    let (mut lasting, mut peak) = (None, None);
    for container in items(&spec["initContainers"]) {
        let together = add(lasting, millis(container));
        peak = peak.max(together);
        if container["restartPolicy"] == "Always" {
            lasting = together;
        }
    }
    let total = items(&spec["containers"]).iter().map(millis).fold(lasting, add).max(peak)?;
    let is_binary = name == "memory" && total.is_multiple_of(1_024_000);
    tollgate_value::quantity::canonical(&if is_binary {
        format!("{}Ki", total / 1_024_000)
    } else {
        format!("{total}m")
    })
    .ok()
}

fn pull_policy(image: &str) -> &'static str {
    let (name, has_digest) = image.split_once('@').map_or((image, false), |(name, _)| (name, true));
    match name.rsplit('/').next().and_then(|last| last.split_once(':')) {
        Some((_, "latest")) => "Always",
        None if !has_digest && !image.is_empty() => "Always",
        _ => "IfNotPresent",
    }
}

/// One field is the other's old name.
fn service_account(spec: &mut Json) {
    if let Some(name) = spec.get("serviceAccountName").or(spec.get("serviceAccount")).cloned() {
        (spec["serviceAccountName"], spec["serviceAccount"]) = (name.clone(), name);
    }
}

/// A template gets none of these.
fn pod(spec: &mut Json) {
    let is_on_host = spec["hostNetwork"] == true;
    for list in ["containers", "initContainers"] {
        for container in items_mut(spec.get_mut(list)) {
            if let Some(limits) = container["resources"].get("limits").cloned() {
                fill(&mut container["resources"]["requests"], &limits);
            }
            for port in
                items_mut(container.get_mut("ports")).filter(|port| is_on_host && port["containerPort"].is_number())
            {
                fill(port, &json!({"hostPort": port["containerPort"]}));
            }
        }
    }
    pod_requests(spec);
}

fn secret(secret: &mut Json) {
    let Some(Json::Object(plain)) = secret.as_object_mut().and_then(|fields| fields.remove("stringData")) else {
        return;
    };
    for (key, value) in plain {
        secret["data"][key] = base64::engine::general_purpose::STANDARD.encode(text(&value)).into();
    }
}

fn service(spec: &mut Json) {
    for port in items_mut(spec.get_mut("ports")) {
        if [Json::Null, json!(0), json!("")].contains(&port["targetPort"]) {
            port["targetPort"] = port["port"].clone();
        }
    }
    if spec["sessionAffinity"] == "None" {
        spec.as_object_mut().map(|fields| fields.remove("sessionAffinityConfig"));
    }
    let kind = text(&spec["type"]).to_owned();
    let is_external =
        matches!(&*kind, "NodePort" | "LoadBalancer") || (kind == "ClusterIP" && spec.get("externalIPs").is_some());
    let defaults = [
        (is_external, "externalTrafficPolicy", json!("Cluster")),
        (kind != "ExternalName", "internalTrafficPolicy", json!("Cluster")),
        (kind == "LoadBalancer", "allocateLoadBalancerNodePorts", json!(true)),
        (
            spec["sessionAffinity"] == "ClientIP",
            "sessionAffinityConfig",
            json!({"clientIP": {"timeoutSeconds": 10800}}),
        ),
    ];
    defaults.iter().filter(|(applies, ..)| *applies).for_each(|(_, field, default)| fill(&mut spec[field], default));
}

fn stateful_set(spec: &mut Json) {
    let strategy = &mut spec["updateStrategy"];
    if strategy["type"].is_null() {
        fill(strategy, &json!({"type": "RollingUpdate", "rollingUpdate": {}}));
    }
    strategy.get_mut("rollingUpdate").into_iter().for_each(|rolling| fill(rolling, &json!({"partition": 0})));
    for claim in items_mut(spec.get_mut("volumeClaimTemplates")) {
        fill(claim, &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "status": {"phase": "Pending"}}));
    }
}

fn job(job: &mut Json) {
    inherit_labels(job, false);
    let spec = &mut job["spec"];
    if spec.get("completions").or(spec.get("parallelism")).is_none() {
        spec["completions"] = 1.into();
    }
    let backoff = if spec.get("backoffLimitPerIndex").is_some() { i32::MAX } else { 6 };
    let replacement = if spec.get("podFailurePolicy").is_some() { "Failed" } else { "TerminatingOrFailed" };
    fill(spec, &json!({"parallelism": 1, "backoffLimit": backoff, "podReplacementPolicy": replacement}));
}

/// A workload without labels takes its template's.
fn inherit_labels(workload: &mut Json, as_selector_too: bool) {
    let Some(labels) = workload.pointer("/spec/template/metadata/labels").cloned() else { return };
    if as_selector_too && workload["spec"].get("selector").is_none() {
        workload["spec"]["selector"] = labels.clone();
    }
    if workload["metadata"].get("labels").is_none() {
        workload["metadata"]["labels"] = labels;
    }
}
