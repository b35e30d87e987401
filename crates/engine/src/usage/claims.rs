//! PersistentVolumeClaims and ResourceClaims.

use tollgate_policy::quota::devices::BY_CLASS;
use tollgate_policy::quota::{Amount, DEVICE_CLASS, Quota, RESOURCE_CLAIMS, STORAGE_CLASS, VOLUME_CLAIMS};
use tollgate_value::Value;

use super::{Amounts, Usage, amount, combine};

/// The most devices that one claim can be allocated.
const ALL_DEVICES: Amount = Amount::whole(32);

pub(super) fn volume(claim: Value<'_>) -> Usage {
    let (spec, status) = (claim.get("spec"), claim.get("status"));
    let requested = amount(spec.get("resources").get("requests").get("storage"));
    let storage = requested.max(amount(status.get("allocatedResources").get("storage")));
    let mut amounts = Amounts::from([("requests.storage".into(), storage)]);
    // The annotation came before the field, and still wins over it.
    let annotated = claim.get("metadata").get("annotations").get("volume.beta.kubernetes.io/storage-class");
    if let Some(class) = annotated.as_str().or(spec.get("storageClassName").as_str()) {
        amounts.insert(format!("{class}{STORAGE_CLASS}requests.storage"), storage);
        amounts.insert(format!("{class}{STORAGE_CLASS}{VOLUME_CLAIMS}"), Amount::whole(1));
    }
    let target = status.get("modifyVolumeStatus").get("targetVolumeAttributesClassName");
    Usage::new(amounts, [spec.get("volumeAttributesClassName"), status.get("currentVolumeAttributesClassName"), target])
}

/// Tells whether a ResourceClaim says that the scheduler made it, for a pod that asks for an extended resource. The pod
/// is then charged for that resource, and the claim is not.
pub(crate) fn is_for_a_pod(claim: Value<'_>) -> bool {
    claim.get("metadata").get("annotations").get("resource.kubernetes.io/extended-resource-claim").as_str()
        == Some("true")
}

/// Tells whether a claim would take more of a quota if it were not [for a pod](is_for_a_pod).
pub(crate) fn spares_devices(claim: Value<'_>, quota: &Quota) -> bool {
    let limits = |is_for_a_pod| devices_of(claim, is_for_a_pod).under(quota, RESOURCE_CLAIMS).count();
    is_for_a_pod(claim) && limits(false) > limits(true)
}

pub(super) fn devices(claim: Value<'_>) -> Usage {
    devices_of(claim, is_for_a_pod(claim))
}

/// Which of several alternatives is allocated is not known ahead, so each class is charged its worst case.
fn devices_of(claim: Value<'_>, is_for_a_pod: bool) -> Usage {
    let wanted = |choice: &Value<'_>| {
        let count = match (choice.get("allocationMode").as_str(), choice.get("count")) {
            (Some("All"), _) => ALL_DEVICES,
            (_, Value::Null) => Amount::whole(1),
            (_, count) => amount(count),
        };
        Some((choice.get("deviceClassName").as_str()?.to_owned(), count))
    };
    let mut amounts = Amounts::new();
    for request in claim.get("spec").get("devices").get("requests").items() {
        // v1beta1 has the fields of `exactly` in the request itself.
        let (single, mut worst) = ([*request, request.get("exactly")], Amounts::new());
        combine(&mut worst, single.iter().chain(request.get("firstAvailable").items()).filter_map(wanted), Amount::max);
        combine(&mut amounts, worst, Amount::plus);
    }
    let extended =
        amounts.iter().filter(|_| !is_for_a_pod).map(|(class, count)| (format!("{BY_CLASS}{class}"), *count));
    Usage::new(
        amounts.iter().map(|(class, count)| (format!("{class}{DEVICE_CLASS}"), *count)).chain(extended).collect(),
        [],
    )
}
