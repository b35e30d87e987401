//! What kube-apiserver's registries add to a new object, and take from it, between mutation and validation.

use serde_json::{Value as Json, json};
use tollgate_policy::built_in;
use tollgate_value::quantity::Quantity;
use twox_hash::XxHash3_128;

use super::{Kind, SUFFIX, fill, items, items_mut, services, text};

const GROUPS_WITH_GENERATIONS: [&str; 7] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apps",
    "batch",
    "discovery.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "policy",
];
const KINDS_WITH_GENERATIONS: [&str; 7] =
    ["Ingress", "IngressClass", "NetworkPolicy", "Pod", "PodTemplate", "PriorityClass", "ReplicationController"];
const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";

/// Takes out what a client cannot set in a new object, such as the status of one that was exported from a cluster.
pub(super) fn reset(object: &mut Json, kind: &Kind) {
    for field in ["deletionGracePeriodSeconds", "deletionTimestamp", "selfLink"] {
        object["metadata"].as_object_mut().map(|metadata| metadata.remove(field));
    }
    if has_generation(kind) {
        object["metadata"]["generation"] = 1.into();
    }
    // A kubelet registers its Node with a status, and a custom kind without a definition may have no subresource.
    let is_known = kind.schema.is_some() || built_in::has_group(&kind.group);
    if !kind.has_status || !is_known || kind.is("", "Node") {
        return;
    }
    object.as_object_mut().map(|fields| fields.remove("status"));
    if kind.schema.is_none() {
        super::defaults::restore_status(object, kind);
    }
}

fn has_generation(kind: &Kind) -> bool {
    GROUPS_WITH_GENERATIONS.contains(&&*kind.group)
        || KINDS_WITH_GENERATIONS.contains(&&*kind.kind)
        || !built_in::has_group(&kind.group)
}

/// Adds what kube-apiserver does when it first stores an object.
pub(super) fn store(object: &mut Json, kind: &Kind) {
    let name = json!(format!("{}{SUFFIX}", text(&object["metadata"]["generateName"])));
    fill(&mut object["metadata"]["name"], &name);
    let metadata = &object["metadata"];
    let hash =
        XxHash3_128::oneshot([&kind.kind, text(&metadata["namespace"]), text(&metadata["name"])].join("/").as_bytes());
    let hex = format!("{hash:032x}");
    let uid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    fill(&mut object["metadata"], &json!({"uid": uid, "creationTimestamp": format!("{:.0}", jiff::Timestamp::now())}));
    if has_generation(kind) {
        fill(&mut object["metadata"]["generation"], &1.into());
    }
    let more = match (&*kind.group, &*kind.kind) {
        ("", "Pod") => json!({"status": {"phase": "Pending", "qosClass": qos_class(&object["spec"])}}),
        ("", "Namespace") if object["metadata"].get("deletionTimestamp").is_none() => {
            return add_to(&mut object["spec"]["finalizers"], json!("kubernetes"));
        }
        ("", "Service") => return services::allocate(&mut object["spec"], hash),
        ("", "PersistentVolumeClaim") => return mirror_data_source(&mut object["spec"]),
        ("apps", "DaemonSet") => {
            json!({"metadata": {"annotations": {"deprecated.daemonset.template.generation": "1"}}})
        }
        ("batch", "Job") if object["spec"]["manualSelector"] != true => {
            let (name, uid) = (&object["metadata"]["name"], &object["metadata"]["uid"]);
            let labels = json!({"batch.kubernetes.io/controller-uid": uid, "controller-uid": uid, "batch.kubernetes.io/job-name": name, "job-name": name});
            let selector = json!({"matchLabels": {"batch.kubernetes.io/controller-uid": uid}});
            json!({"spec": {"selector": selector, "template": {"metadata": {"labels": labels}}}})
        }
        _ => return,
    };
    fill(object, &more);
    if kind.is("", "Pod") {
        copy_app_armor(object);
        select_by_label_keys(object);
    }
}

/// Adds an item to a list that may be absent, unless the item is there.
fn add_to(list: &mut Json, item: Json) {
    match list {
        Json::Array(items) if items.contains(&item) => {}
        Json::Array(items) => items.push(item),
        absent => *absent = json!([item]),
    }
}

/// A claim has its source in both of two fields.
fn mirror_data_source(spec: &mut Json) {
    let source = spec.get("dataSource").or(spec.get("dataSourceRef").filter(|it| it.get("namespace").is_none()));
    if let Some(source) = source.cloned() {
        fill(spec, &json!({"dataSource": source, "dataSourceRef": source}));
    }
}

/// A container without an AppArmor profile gets that of its annotation, unless the pod has the same.
fn copy_app_armor(pod: &mut Json) {
    let annotations = pod["metadata"]["annotations"].clone();
    let of_pod = pod["spec"]["securityContext"]["appArmorProfile"].clone();
    for list in ["containers", "initContainers"] {
        for container in items_mut(pod["spec"].get_mut(list)) {
            let profile = match text(&annotations[format!("{APP_ARMOR}{}", text(&container["name"]))]) {
                "unconfined" => json!({"type": "Unconfined"}),
                "runtime/default" => json!({"type": "RuntimeDefault"}),
                other if let Some(name) = other.strip_prefix("localhost/") => {
                    json!({"type": "Localhost", "localhostProfile": name})
                }
                _ => continue,
            };
            if profile != of_pod && container["securityContext"].get("appArmorProfile").is_none() {
                container["securityContext"]["appArmorProfile"] = profile;
            }
        }
    }
}

/// `matchLabelKeys` and `mismatchLabelKeys` become requirements on the pod's own values of those labels.
fn select_by_label_keys(pod: &mut Json) {
    let labels = pod["metadata"]["labels"].clone();
    let extend = |term: &mut Json| {
        for (field, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
            for key in items(&term[field]).to_vec() {
                if let Some((value, selector)) = labels.get(text(&key)).zip(term.get_mut("labelSelector")) {
                    add_to(
                        &mut selector["matchExpressions"],
                        json!({"key": key, "operator": operator, "values": [value]}),
                    );
                }
            }
        }
    };
    items_mut(pod.pointer_mut("/spec/topologySpreadConstraints")).for_each(extend);
    for affinity in ["podAffinity", "podAntiAffinity"] {
        let list = |when| format!("/spec/affinity/{affinity}/{when}DuringSchedulingIgnoredDuringExecution");
        items_mut(pod.pointer_mut(&list("required"))).for_each(extend);
        items_mut(pod.pointer_mut(&list("preferred"))).filter_map(|it| it.get_mut("podAffinityTerm")).for_each(extend);
    }
}

fn qos_class(spec: &Json) -> &'static str {
    let containers = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
    let holders: Vec<_> =
        if spec["resources"].as_object().is_some_and(|it| !it.is_empty()) { vec![spec] } else { containers.collect() };
    let amounts = holders.iter().flat_map(|holder| {
        ["cpu", "memory"].map(|name| {
            ["requests", "limits"].map(|side| {
                text(&holder["resources"][side][name]).parse::<Quantity>().ok().filter(|it| it.signum() > 0)
            })
        })
    });
    match amounts.collect::<Vec<_>>() {
        amounts if amounts.iter().flatten().all(Option::is_none) => "BestEffort",
        amounts if amounts.iter().all(|[request, limit]| limit.is_some() && request == limit) => "Guaranteed",
        _ => "Burstable",
    }
}
