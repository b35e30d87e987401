//! PersistentVolumeClaims and ResourceClaims.

use tollgate_policy::quota::{Amount, DEVICE_CLASS, STORAGE_CLASS, VOLUME_CLAIMS};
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

/// Which of several alternatives is allocated is not known ahead, so each class is charged its worst case.
pub(super) fn devices(claim: Value<'_>) -> Usage {
    let wanted = |choice: &Value<'_>| {
        let count = match (choice.get("allocationMode").as_str(), choice.get("count")) {
            (Some("All"), _) => ALL_DEVICES,
            (_, Value::Null) => Amount::whole(1),
            (_, count) => amount(count),
        };
        Some((format!("{}{DEVICE_CLASS}", choice.get("deviceClassName").as_str()?), count))
    };
    let mut amounts = Amounts::new();
    for request in claim.get("spec").get("devices").get("requests").items() {
        // v1beta1 has the fields of `exactly` in the request itself.
        let (single, mut worst) = ([*request, request.get("exactly")], Amounts::new());
        combine(&mut worst, single.iter().chain(request.get("firstAvailable").items()).filter_map(wanted), Amount::max);
        combine(&mut amounts, worst, Amount::plus);
    }
    Usage::new(amounts, [])
}
