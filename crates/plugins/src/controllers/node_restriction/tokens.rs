//! A kubelet gets tokens only for its own pods, and for audiences that they have a use for.

use tollgate_policy::built_in::BuiltInKind;
use tollgate_value::{Quoted, Value};

use super::pods::pod;
use crate::call::{Admission, Call};
use crate::objects::pods::{projections, volumes};
use crate::objects::{Fields, aggregate};

const CLAIMS: &BuiltInKind = &BuiltInKind::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
const DRIVERS: &BuiltInKind = &BuiltInKind::new("storage.k8s.io/v1", "CSIDriver", "csidrivers");
const VOLUMES: &BuiltInKind = &BuiltInKind::new("v1", "PersistentVolume", "persistentvolumes");

/// In-tree volume types, and the CSI drivers that serve them.
const MIGRATED: [(&str, &str); 7] = [
    ("awsElasticBlockStore", "ebs.csi.aws.com"),
    ("azureDisk", "disk.csi.azure.com"),
    ("azureFile", "file.csi.azure.com"),
    ("cinder", "cinder.csi.openstack.org"),
    ("gcePersistentDisk", "pd.csi.storage.gke.io"),
    ("portworxVolume", "pxd.portworx.com"),
    ("vsphereVolume", "csi.vsphere.vmware.com"),
];

pub(super) fn check(call: &Call<'_>, node: &str) -> Admission {
    let [api_version, kind, name, uid] =
        ["apiVersion", "kind", "name", "uid"].map(|field| call.spec().get("boundObjectRef").text(field));
    if (api_version, kind) != ("v1", "Pod") || name.is_empty() {
        return call.forbid("node requested token not bound to a pod");
    }
    if uid.is_empty() {
        return call.forbid("node requested token with a pod binding without a uid");
    }
    let pod = pod(call, name)?;
    if pod.get("metadata").text("uid") != uid {
        return call.forbid(format_args!(
            "the UID in the bound object reference ({uid}) does not match the UID in record. The object might have been deleted and then recreated"
        ));
    }
    if pod.get("spec").text("nodeName") != node {
        return call.forbid("node requested token bound to a pod scheduled on a different node");
    }
    match call.spec().get("audiences").items() {
        [_, _, ..] => call.forbid("node may only request 0 or 1 audiences"),
        audiences => check_audience(call, pod, audiences.first().and_then(Value::as_str).unwrap_or_default()),
    }
}

fn check_audience(call: &Call<'_>, pod: Value<'_>, audience: &str) -> Admission {
    let is_for_it = |request: Value<'_>| !request.is_null() && request.text("audience") == audience;
    if projections(pod.get("spec")).any(|source| is_for_it(source.get("serviceAccountToken"))) {
        return Ok(());
    }
    // Every volume is followed before any failure counts, so that their reads go out together.
    let mut missing = Vec::new();
    let drivers: Vec<_> = volumes(pod.get("spec")).map(|volume| driver(call, pod, volume, &mut missing)).collect();
    if drivers
        .iter()
        .flatten()
        .flatten()
        .any(|driver| driver.at("spec.tokenRequests").items().iter().copied().any(is_for_it))
    {
        return Ok(());
    }
    drivers.into_iter().try_for_each(|driver| driver.map(drop))?;
    if let Some(errors) = aggregate(missing) {
        return call.forbid(format_args!("error validating audience {}: {errors}", Quoted(audience)));
    }
    if call
        .may("request-serviceaccounts-token-audience", ["", audience, ""], call.request.namespace, call.request.name)?
        .allowed
    {
        return Ok(());
    }
    call.forbid(format_args!(
        "audience {} not found in pod spec volume, {} is not authorized to request tokens for this audience",
        Quoted(audience),
        call.user().text("username")
    ))
}

/// The CSIDriver behind a volume. What does not exist on the way is noted in `missing`.
fn driver<'a>(
    call: &Call<'a>,
    pod: Value<'_>,
    volume: Value<'_>,
    missing: &mut Vec<String>,
) -> Admission<Option<Value<'a>>> {
    let mut find = |kind: &'static BuiltInKind, shown: &str, namespace: &str, name: &str| {
        call.find(kind, namespace, name)
            .inspect(|found| missing.extend(found.is_none().then(|| format!("{shown} {} not found", Quoted(name)))))
    };
    let claim = match volume.at("persistentVolumeClaim.claimName").as_str() {
        None => volume
            .get("ephemeral")
            .has("volumeClaimTemplate")
            .then(|| format!("{}-{}", pod.name(), volume.text("name"))),
        name => name.map(str::to_owned),
    };
    let mut source = volume;
    if let Some(name) = claim {
        let Some(claim) = find(CLAIMS, "persistentvolumeclaim", call.request.namespace, &name)? else {
            return Ok(None);
        };
        let Some(bound) = find(VOLUMES, "persistentvolume", "", claim.get("spec").text("volumeName"))? else {
            return Ok(None);
        };
        source = bound.get("spec");
    }
    let migrated = MIGRATED.iter().find(|(sort, _)| source.has(sort)).map(|(_, driver)| *driver);
    source
        .at("csi.driver")
        .as_str()
        .or(migrated)
        .map_or(Ok(None), |name| find(DRIVERS, "csidriver.storage.k8s.io", "", name))
}
