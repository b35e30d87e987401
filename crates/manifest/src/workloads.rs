//! What a controller would create for a workload.

use serde_json::{Value as Json, json};
use tollgate_policy::{Document, Error};

use super::{Intent, Kind, SUFFIX, User, Write, fill, items, text};

/// Stands for the hash of a template.
const HASH: &str = "0000000000";

/// The pod of a workload, or the Job of a CronJob, and how many of them there are at once.
pub fn child(parent: &Write) -> Option<Result<(Write, u64), Error>> {
    let (spec, metadata) = (&parent.object["spec"], &parent.object["metadata"]);
    let (name, replicas) = (text(&metadata["name"]), spec["replicas"].as_u64().unwrap_or(1));
    let (controller, copies, more) = match (&*parent.kind.group, &*parent.kind.kind) {
        _ if !parent.stores() || parent.is_verbatim => return None,
        ("apps", "Deployment") => {
            ("replicaset", replicas, json!({"metadata": {"labels": {"pod-template-hash": HASH}}}))
        }
        ("apps", "ReplicaSet") => ("replicaset", replicas, json!({})),
        ("", "ReplicationController") => ("replication", replicas, json!({})),
        ("apps", "StatefulSet") => ("statefulset", replicas, first_of_set(name, spec)),
        ("apps", "DaemonSet") => (
            "daemon-set",
            1,
            json!({"metadata": {"labels": {"controller-revision-hash": HASH, "pod-template-generation": "1"}}}),
        ),
        ("batch", "Job") => {
            let at_once = ["parallelism", "completions"].iter().filter_map(|field| spec[field].as_u64()).min();
            ("job", at_once.unwrap_or(1), json!({"metadata": {"finalizers": ["batch.kubernetes.io/job-tracking"]}}))
        }
        ("batch", "CronJob") => ("cronjob", 1, json!({"metadata": {"name": format!("{name}-{SUFFIX}")}})),
        _ => return None,
    };
    let (field, kind) = match controller {
        "cronjob" => ("jobTemplate", Kind::usual("batch/v1", "Job")),
        _ => ("template", Kind::usual("v1", "Pod")),
    };
    let template = spec.get(field).filter(|template| template["spec"].is_object())?;
    let (owner_kind, owner) = match &*parent.kind.kind {
        "Deployment" => ("ReplicaSet", format!("{name}-{HASH}")),
        own => (own, name.to_owned()),
    };
    let reference = json!({"apiVersion": parent.kind.api_version(), "kind": owner_kind, "name": owner, "uid": metadata["uid"],
        "controller": true, "blockOwnerDeletion": true});
    let mut object = json!({"apiVersion": kind.api_version(), "kind": kind.kind,
        "metadata": {"namespace": metadata["namespace"], "ownerReferences": [reference]}});
    object["spec"] = template["spec"].clone();
    if controller != "cronjob" {
        object["metadata"]["generateName"] = format!("{owner}-").into();
    }
    for field in ["labels", "annotations", "finalizers"] {
        object["metadata"][field] = template["metadata"][field].clone();
    }
    fill(&mut object, &more);
    match controller {
        "statefulset" => add_claims(&mut object["spec"], name, spec),
        "daemon-set" => tolerate_node_conditions(&mut object["spec"]),
        _ => {}
    }
    let user = User::new(&format!("system:serviceaccount:kube-system:{controller}-controller"), &[]);
    let document = Document { json: object, origin: parent.origin.under(&format!("spec.{field}")) };
    let write = Write::new(document, None, kind, &Intent { user, ..Intent::default() });
    Some(write.map(|mut write| {
        // The parent has been told of them.
        write.unknown_fields.clear();
        (write, copies)
    }))
}

fn first_of_set(name: &str, spec: &Json) -> Json {
    let labels = json!({"statefulset.kubernetes.io/pod-name": format!("{name}-0"), "apps.kubernetes.io/pod-index": "0",
        "controller-revision-hash": format!("{name}-{HASH}")});
    json!({"metadata": {"name": format!("{name}-0"), "labels": labels},
        "spec": {"hostname": format!("{name}-0"), "subdomain": spec["serviceName"]}})
}

/// A claim takes the place of a volume of its name.
fn add_claims(pod: &mut Json, set: &str, spec: &Json) {
    let names: Vec<_> =
        items(&spec["volumeClaimTemplates"]).iter().map(|claim| text(&claim["metadata"]["name"])).collect();
    let claims = names
        .iter()
        .map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": format!("{name}-{set}-0")}}));
    let others = items(&pod["volumes"]).iter().filter(|volume| !names.contains(&text(&volume["name"]))).cloned();
    pod["volumes"] = claims.chain(others).collect();
}

fn tolerate_node_conditions(pod: &mut Json) {
    let evicting = ["not-ready", "unreachable"].map(|taint| (taint, "NoExecute"));
    let barring =
        ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"].map(|taint| (taint, "NoSchedule"));
    let network = (pod["hostNetwork"] == true).then_some(("network-unavailable", "NoSchedule"));
    let mut tolerations = items(&pod["tolerations"]).to_vec();
    for (taint, effect) in evicting.into_iter().chain(barring).chain(network) {
        let added = json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": effect});
        match tolerations
            .iter()
            .position(|own| ["key", "operator", "effect"].iter().all(|field| own[field] == added[field]))
        {
            Some(position) => tolerations[position] = added,
            None => tolerations.push(added),
        }
    }
    pod["tolerations"] = tolerations.into();
}
