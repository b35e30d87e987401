//! Pods: containers, sidecars, init containers, pod-level resources, overhead and resizes.

use std::collections::{BTreeMap, BTreeSet};

use tollgate_policy::quota::{Amount, PODS, Quota};
use tollgate_value::Value;

use super::{Amounts, Usage, amount, combine};

const SIDES: [&str; 2] = ["requests", "limits"];

/// By container name.
type Statuses<'a> = BTreeMap<Option<&'a str>, Value<'a>>;

pub(super) fn usage(pod: Value<'_>, now: i64) -> Usage {
    let spec = pod.get("spec");
    let has_stopped = matches!(pod.get("status").get("phase").as_str(), Some("Succeeded" | "Failed"))
        || released_at(pod).is_some_and(|time| time <= now);
    let mut amounts = Amounts::new();
    if !has_stopped {
        amounts.insert(PODS.into(), Amount::whole(1));
        for side in SIDES {
            amounts.extend(total(pod, side).into_iter().map(|(name, amount)| ([side, ".", &name].concat(), amount)));
        }
    }
    Usage {
        terminating: !spec.get("activeDeadlineSeconds").is_null(),
        best_effort: is_best_effort(pod),
        cross_namespace: has_cross_namespace_affinity(spec.get("affinity")),
        ..Usage::new(amounts, [spec.get("priorityClassName")])
    }
}

/// The Unix second from which a pod that is being deleted counts as stopped, although its node has not said so.
pub fn released_at(pod: Value<'_>) -> Option<i64> {
    let metadata = pod.get("metadata");
    let Value::Int(grace) = metadata.get("deletionGracePeriodSeconds") else { return None };
    let deleted: jiff::Timestamp = metadata.get("deletionTimestamp").as_str()?.parse().ok()?;
    Some(deleted.as_second().saturating_add(grace))
}

fn list(resources: Value<'_>) -> impl Iterator<Item = (String, Amount)> {
    resources.fields().map(|(name, quantity)| (name.to_owned(), amount(quantity)))
}

/// The pod's requests, or its limits.
fn total(pod: Value<'_>, side: &str) -> Amounts {
    let spec = pod.get("spec");
    let (mut running, mut starting) = (Amounts::new(), Amounts::new());
    let [init_statuses, statuses] = ["initContainerStatuses", "containerStatuses"].map(|list| {
        let statuses = pod.get("status").get(list).items().iter().rev();
        statuses.map(|status| (status.get("name").as_str(), *status)).collect::<Statuses<'_>>()
    });
    for container in spec.get("initContainers").items() {
        if container.get("restartPolicy").as_str() == Some("Always") {
            combine(&mut running, resized(*container, &init_statuses, side), Amount::plus);
        } else {
            // What only the sidecars have stays in `running`.
            let beside_sidecars = list(container.get("resources").get(side)).map(|(name, own)| {
                let sum = running.get(&name).map_or(own, |sidecars| sidecars.plus(own));
                (name, sum)
            });
            combine(&mut starting, beside_sidecars, Amount::max);
        }
    }
    for container in spec.get("containers").items() {
        combine(&mut running, resized(*container, &statuses, side), Amount::plus);
    }
    combine(&mut running, starting, Amount::max);
    running.extend(list(spec.get("resources").get(side)).filter(|(name, _)| is_pod_level(name)));
    // No limit stays no limit.
    let adds = |name: &String| side == "requests" || running.get(name).is_some_and(|limit| *limit != Amount::ZERO);
    let overhead: Vec<_> = list(spec.get("overhead")).filter(|(name, _)| adds(name)).collect();
    combine(&mut running, overhead, Amount::plus);
    running
}

/// The larger of what a container asks for and what its node gave it. Kubernetes leaves out the request of an
/// infeasible resize; here it counts, since the resize can still go ahead through a status write that nobody checks.
fn resized<'a>(container: Value<'a>, statuses: &Statuses<'a>, side: &str) -> Amounts {
    let mut amounts = list(container.get("resources").get(side)).collect();
    let status = statuses.get(&container.get("name").as_str());
    if let Some(status) = status.filter(|status| !status.get("resources").is_null()) {
        let allocated = list(status.get("allocatedResources")).filter(|_| side == "requests");
        combine(&mut amounts, list(status.get("resources").get(side)).chain(allocated), Amount::max);
    }
    amounts
}

fn is_pod_level(name: &str) -> bool {
    matches!(name, "cpu" | "memory") || name.starts_with("hugepages-")
}

fn has_pod_level_resources(spec: Value<'_>) -> bool {
    SIDES.iter().any(|side| spec.get("resources").get(side).fields().any(|(name, _)| is_pod_level(name)))
}

fn containers(spec: Value<'_>) -> impl Iterator<Item = &Value<'_>> {
    spec.get("containers").items().iter().chain(spec.get("initContainers").items())
}

/// Whether the pod has no request or limit of CPU or memory.
pub fn asks_for_nothing(spec: Value<'_>) -> bool {
    let asks = |owner: &Value<'_>| {
        let asks_for = |side, name| amount(owner.get("resources").get(side).get(name)) != Amount::ZERO;
        SIDES.iter().any(|side| asks_for(side, "cpu") || asks_for(side, "memory"))
    };
    !asks(&spec) && !containers(spec).any(asks)
}

fn is_best_effort(pod: Value<'_>) -> bool {
    match pod.get("status").get("qosClass").as_str() {
        None | Some("") => asks_for_nothing(pod.get("spec")),
        Some(class) => class == "BestEffort",
    }
}

fn has_cross_namespace_affinity(affinity: Value<'_>) -> bool {
    let crosses =
        |term: Value<'_>| !term.get("namespaces").items().is_empty() || !term.get("namespaceSelector").is_null();
    ["podAffinity", "podAntiAffinity"].map(|kind| affinity.get(kind)).iter().any(|rules| {
        let preferred = rules.get("preferredDuringSchedulingIgnoredDuringExecution").items();
        rules.get("requiredDuringSchedulingIgnoredDuringExecution").items().iter().copied().any(crosses)
            || preferred.iter().any(|weighted| crosses(weighted.get("podAffinityTerm")))
    })
}

/// Under a limit on CPU or memory, every container must state its own. Gives Kubernetes' words for those that do not.
pub(crate) fn unspecified(pod: Value<'_>, quota: &Quota) -> Option<String> {
    let spec = pod.get("spec");
    let missing = quota.limits.iter().filter(|_| !has_pod_level_resources(spec)).filter_map(|limit| {
        let (side, name) =
            limit.measure.as_ref()?.split_once('.').filter(|(_, name)| matches!(*name, "cpu" | "memory"))?;
        let silent = containers(spec).filter(|container| container.get("resources").get(side).get(name).is_null());
        let names: BTreeSet<_> = silent.map(|container| container.get("name").as_str().unwrap_or_default()).collect();
        (!names.is_empty()).then(|| format!("{} for: {}", limit.name, Vec::from_iter(names).join(",")))
    });
    Some(missing.collect::<Vec<_>>())
        .filter(|missing| !missing.is_empty())
        .map(|missing| format!("must specify {}", missing.join("; ")))
}
