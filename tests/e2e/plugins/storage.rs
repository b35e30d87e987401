//! Storage, ingress classes and external IPs.

use super::*;

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn classes_finalizers_resizing_and_external_ips() {
    let plugins = "DefaultStorageClass,PersistentVolumeClaimResize,StorageObjectInUseProtection,DefaultIngressClass,DenyServiceExternalIPs";
    let pair = Pair::start(plugins, json!({})).await;
    let storage = |name, grows| {
        object(
            "storage.k8s.io/v1",
            "StorageClass",
            name,
            json!({"provisioner": "example.com/disk", "allowVolumeExpansion": grows}),
        )
    };
    let class = |name| {
        let class =
            object("networking.k8s.io/v1", "IngressClass", name, json!({"spec": {"controller": "example.com/edge"}}));
        annotated(class, json!({"ingressclass.kubernetes.io/is-default-class": "true"}))
    };
    let ingress = in_default(
        "networking.k8s.io/v1",
        "Ingress",
        "i",
        json!({"spec": {"defaultBackend": {"service": {"name": "s", "port": {"number": 80}}}}}),
    );
    let service = |addresses| {
        in_default("v1", "Service", "s", json!({"spec": {"ports": [{"port": 80}], "externalIPs": addresses}}))
    };
    pair.check_new([(service(json!(["192.0.2.1"])), 403), (claim("c", "1Gi", json!({})), 201), (ingress.clone(), 201)])
        .await;
    pair.store([
        annotated(storage("a-fixed", false), json!({"storageclass.kubernetes.io/is-default-class": "true"})),
        class("a-old"),
        service(json!([])),
    ])
    .await;
    // Creation times are in seconds.
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    pair.store([
        annotated(storage("b-elastic", true), json!({"storageclass.beta.kubernetes.io/is-default-class": "true"})),
        class("b-new"),
    ])
    .await;

    let volume = json!({"spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}}});
    pair.check_new([
        (claim("c", "1Gi", json!({"storageClassName": ""})), 201),
        (annotated(claim("c", "1Gi", json!({})), json!({"volume.beta.kubernetes.io/storage-class": "a-fixed"})), 201),
        (object("v1", "PersistentVolume", "v", volume), 201),
        (
            object(
                "storage.k8s.io/v1",
                "VolumeAttributesClass",
                "v",
                json!({"driverName": "example.com", "parameters": {"a": "b"}}),
            ),
            201,
        ),
        (with(ingress.clone(), json!({"spec": {"ingressClassName": "own"}})), 201),
        (annotated(ingress.clone(), json!({"kubernetes.io/ingress.class": "own"})), 201),
    ])
    .await;
    assert_eq!(pair.check(post(&claim("c", "1Gi", json!({}))), 201).await["spec"]["storageClassName"], "b-elastic");
    assert_eq!(pair.check(post(&ingress), 201).await["spec"]["ingressClassName"], "b-new");
    pair.check(patch_of(&service(json!([])), "", json!({"spec": {"externalIPs": ["192.0.2.1"]}})), 403).await;

    for (name, class, status) in
        [("elastic", "b-elastic", 200), ("fixed", "a-fixed", 403), ("classless", "", 403), ("lost", "absent", 403)]
    {
        let claim = claim(name, "1Gi", json!({"storageClassName": class, "volumeName": name}));
        pair.store([claim.clone()]).await;
        pair.send(patch_of(&claim, "/status", json!({"status": {"phase": "Bound"}})), 200).await;
        pair.check(patch_of(&claim, "", labelled(json!({}), json!({"a": "b"}))), 200).await;
        pair.check(patch_of(&claim, "", json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}})), status)
            .await;
    }
    pair.finish();
}
