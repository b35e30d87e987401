//! A kubelet creates mirror pods, and touches no pod of another node.

use tollgate_policy::built_in::BuiltInKind;
use tollgate_policy::matching::Operation;
use tollgate_value::{Quoted, Value};

use crate::call::{Admission, Call, Rejection};
use crate::objects::pods::{MIRROR, refers_to_config_maps, refers_to_secrets, volumes};
use crate::objects::{Fields, same};

const NODES: &BuiltInKind = &BuiltInKind::new("v1", "Node", "nodes");
const PODS: &BuiltInKind = &BuiltInKind::new("v1", "Pod", "pods");

/// Volume sources and projections that bring in other objects, with what a refusal calls those.
const REFERRING: [(&str, &str); 7] = [
    ("csi", "csidrivers (via CSI volumes)"),
    ("glusterfs", "endpoints (via glusterFS volumes)"),
    ("persistentVolumeClaim", "persistentvolumeclaims"),
    ("ephemeral", "persistentvolumeclaims (via ephemeral volumes)"),
    ("serviceAccountToken", "serviceaccounts (via projected volumes)"),
    ("clusterTrustBundle", "clustertrustbundles"),
    ("podCertificate", "podcertificates"),
];
/// Those that are known to bring in none, unless they name a secret. Any that a later Kubernetes adds is refused.
const SELF_CONTAINED: &str = "name projected awsElasticBlockStore azureDisk cephfs cinder downwardAPI emptyDir fc flexVolume flocker \
    gcePersistentDisk gitRepo hostPath image iscsi nfs photonPersistentDisk portworxVolume quobyte rbd scaleIO storageos vsphereVolume";

pub(super) fn pod<'a>(call: &Call<'a>, name: &str) -> Admission<Value<'a>> {
    call.find(PODS, call.request.namespace, name)?.ok_or_else(|| Rejection::not_found("pod", name))
}

pub(super) fn check(call: &Call<'_>, node: &str) -> Admission {
    let (quoted, operation) = (Quoted(node), call.request.operation);
    let is_elsewhere = |pod: Value<'_>| pod.get("spec").text("nodeName") != node;
    let changes = |path| !same(call.old.at(path), call.object.at(path));
    let complaint = match (call.request.subresource, operation) {
        ("", Operation::Create) => return check_mirror(call, node),
        ("", Operation::Delete) if is_elsewhere(call.old) => {
            format!("node {quoted} can only delete pods with spec.nodeName set to itself")
        }
        ("", Operation::Update) => {
            format!("unexpected operation \"UPDATE\", node {quoted} can only create and delete mirror pods")
        }
        ("status", _) if is_elsewhere(call.old) => {
            format!("node {quoted} can only update pod status for pods with spec.nodeName set to itself")
        }
        ("status", _) if changes("metadata.labels") => format!("node {quoted} cannot update labels through pod status"),
        ("status", _) if changes("status.resourceClaimStatuses") => {
            format!("node {quoted} cannot update resource claim statues")
        }
        ("status", _) if changes("status.extendedResourceClaimStatus") => {
            format!("node {quoted} cannot update extended resource claim status")
        }
        ("eviction", _) if is_elsewhere(pod(call, call.request.name)?) => {
            format!("node {node} can only evict pods with spec.nodeName set to itself")
        }
        ("" | "status" | "eviction", _) => return Ok(()),
        (other, _) => format!("unexpected pod subresource {}, only 'status' and 'eviction' are allowed", Quoted(other)),
    };
    call.forbid(complaint)
}

fn check_mirror(call: &Call<'_>, node: &str) -> Admission {
    let (spec, quoted) = (call.spec(), Quoted(node));
    let only = |what: &str| call.forbid(format_args!("node {quoted} can only create pods with {what} set to itself"));
    if call.object.annotation(MIRROR).is_none() {
        return call.forbid(format_args!(
            "pod does not have \"{MIRROR}\" annotation, node {quoted} can only create mirror pods"
        ));
    }
    let owner = match call.object.at("metadata.ownerReferences").items() {
        _ if spec.text("nodeName") != node => return only("spec.nodeName"),
        [_, _, ..] => return only("a single owner reference"),
        [owner] if ["apiVersion", "kind", "name"].map(|field| owner.text(field)) == ["v1", "Node", node] => owner,
        _ => return only("an owner reference"),
    };
    if !owner.is_true("controller") {
        return only("a controller owner reference");
    }
    if owner.is_true("blockOwnerDeletion") {
        return call.forbid(format_args!("node {quoted} must not set blockOwnerDeletion on an owner reference"));
    }
    let uid =
        call.find(NODES, "", node)?.ok_or_else(|| Rejection::not_found("node", node))?.get("metadata").text("uid");
    if owner.text("uid") != uid {
        return call.forbid(format_args!("node {node} UID mismatch: expected {} got {uid}", owner.text("uid")));
    }
    references(spec)
        .map_or(Ok(()), |what| call.forbid(format_args!("node {quoted} can not create pods that reference {what}")))
}

/// A kubelet may read what its pods refer to, so a mirror pod must refer to nothing.
fn references(spec: Value<'_>) -> Option<&'static str> {
    let direct = [
        (!spec.text("serviceAccountName").is_empty(), "serviceaccounts"),
        (refers_to_secrets(spec), "secrets"),
        (refers_to_config_maps(spec), "configmaps"),
        (!spec.get("resourceClaims").items().is_empty(), "resourceclaims"),
    ];
    let sources = volumes(spec)
        .flat_map(|volume| [volume].into_iter().chain(volume.at("projected.sources").items().iter().copied()));
    let mut unsafe_sources = sources
        .flat_map(|source| source.fields())
        .filter(|(sort, _)| !SELF_CONTAINED.split_whitespace().any(|it| it == *sort));
    direct.into_iter().find(|(refers, _)| *refers).map(|(_, what)| what).or_else(|| {
        let (sort, _) = unsafe_sources.next()?;
        Some(REFERRING.iter().find(|(known, _)| *known == sort).map_or("unknown objects", |(_, what)| what))
    })
}
