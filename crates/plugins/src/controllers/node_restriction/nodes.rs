//! What a kubelet may change of its Node: nothing by which it could draw pods to itself.

use std::collections::BTreeSet;

use tollgate_policy::matching::Operation;
use tollgate_value::{Quoted, Value};

use crate::call::{Admission, Call};
use crate::objects::{Fields, same};

const KUBELET_LABELS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

fn is_reserved(label: &str) -> bool {
    let prefix = label.split_once('/').map_or("", |(prefix, _)| prefix);
    let is_under =
        |domain| prefix.strip_suffix(domain).is_some_and(|rest: &str| rest.is_empty() || rest.ends_with('.'));
    (is_under("kubernetes.io") || is_under("k8s.io"))
        && !(KUBELET_LABELS.contains(&label) || is_under("kubelet.kubernetes.io") || is_under("node.kubernetes.io"))
}

pub(super) fn check(call: &Call<'_>, node: &str) -> Admission {
    let refuse = |deed: &str| call.forbid(format_args!("node {} is not allowed to {deed}", Quoted(node)));
    if call.request.name != node {
        return refuse(&format!("modify node {}", Quoted(call.request.name)));
    }
    let changes = |path| !same(call.old.at(path), call.object.at(path));
    let [new, old] = [call.object, call.old].map(|it| it.at("metadata.labels"));
    let differs = |key: &&str| !same(new.get(key), old.get(key));
    let reserved: BTreeSet<_> = [new, old]
        .iter()
        .flat_map(Value::fields)
        .map(|(key, _)| key)
        .filter(|key| is_reserved(key))
        .filter(differs)
        .collect();
    let reserved = Vec::from_iter(reserved).join(", ");
    match call.request.operation {
        Operation::Create if call.spec().has("configSource") => refuse("create pods with a non-nil configSource"),
        Operation::Create if !reserved.is_empty() => refuse(&format!("set the following labels: {reserved}")),
        Operation::Update if call.spec().has("configSource") && changes("spec.configSource") => {
            refuse("update configSource to a new non-nil configSource")
        }
        Operation::Update if changes("spec.taints") => refuse("modify taints"),
        Operation::Update if changes("metadata.ownerReferences") => refuse("modify ownerReferences"),
        Operation::Update if !reserved.is_empty() => {
            call.forbid(format_args!("is not allowed to modify labels: {reserved}"))
        }
        _ => Ok(()),
    }
}
