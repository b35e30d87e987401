//! NodeRestriction and TaintNodesByCondition.

use super::requests::*;
use super::*;

const KUBELET: &str = "system:node:own";

fn node(name: &str) -> Value {
    object("v1", "Node", name, json!({}))
}

fn on(node: &str, name: &str, spec: Value) -> Value {
    with(pod(name), json!({"spec": with(json!({"nodeName": node}), spec)}))
}

async fn start() -> Pair {
    let pair = Pair::start("NodeRestriction,TaintNodesByCondition", json!({})).await;
    pair.store(grant(
        "nodes",
        "system:nodes",
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["create", "patch", "delete"]}]),
    ))
    .await;
    pair.store([node("own"), node("other"), on("other", "far", json!({}))]).await;
    pair
}

async fn check_all(pair: &Pair, cases: impl IntoIterator<Item = (Ask, u16)>) {
    for (ask, status) in cases {
        pair.check(ask.by(KUBELET), status).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_kubelet_and_its_own_objects() {
    let pair = start().await;
    let lease = |namespace, name| within(namespace, object("coordination.k8s.io/v1", "Lease", name, json!({})));
    let drivers = |name| object("storage.k8s.io/v1", "CSINode", name, json!({"spec": {"drivers": []}}));
    let slice = |name, node| {
        let spec = json!({"driver": "example.com", "nodeName": node, "pool": {"name": "p", "generation": 1, "resourceSliceCount": 1}});
        object("resource.k8s.io/v1", "ResourceSlice", name, json!({"spec": spec}))
    };
    let (claim, serving) = (claim("c", "1Gi", json!({})), "kubernetes.io/kubelet-serving");
    pair.store([claim.clone(), lease("kube-node-lease", "other"), slice("theirs", "other"), slice("ours", "own")])
        .await;
    let (own, relabel) = (node("own"), |labels| patch_of(&node("own"), "", labelled(json!({}), labels)));
    let named = |tag, name| attribute(COMMON_NAME, tag, name);
    let owners = json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "other", "uid": "uid-of-other"}]}});
    check_all(
        &pair,
        [
            (post(&node("third")), 403),
            (patch_of(&node("other"), "/status", json!({"status": {"phase": "Running"}})), 403),
            (patch_of(&own, "/status", json!({"status": {"phase": "Running"}})), 200),
            (patch_of(&own, "", json!({"spec": {"taints": null}})), 403),
            (patch_of(&own, "", owners), 403),
            (relabel(json!({"team": "a", "kubernetes.io/os": "linux", "x.node.kubernetes.io/a": "b", "notkubernetes.io/a": "b"})), 200),
            (relabel(json!({"node-role.kubernetes.io/control-plane": "", "node-restriction.kubernetes.io/a": "b", "k8s.io/a": "b"})), 403),
            (delete(&node("other")), 403),
            (post(&lease("kube-node-lease", "own")), 201),
            (post(&lease("default", "own")), 403),
            (patch_of(&lease("kube-node-lease", "other"), "", json!({"spec": {"holderIdentity": "own"}})), 403),
            (delete(&lease("kube-node-lease", "other")), 403),
            (post(&drivers("own")), 201),
            (post(&drivers("other")), 403),
            (post(&slice("new", "own")), 201),
            (post(&slice("new", "other")), 403),
            (delete(&slice("ours", "")), 200),
            (delete(&slice("theirs", "")), 403),
            (patch_of(&claim, "/status", json!({"status": {"capacity": {"storage": "2Gi"}}})), 200),
            (patch_of(&claim, "/status", json!({"status": {"phase": "Bound"}})), 403),
            (patch_of(&claim, "", labelled(json!({}), json!({"a": "b"}))), 403),
            (delete(&claim), 403),
            (post(&signing_request("r", serving, [KUBELET, "system:nodes"])), 201),
            (post(&signing_request("r", serving, ["system:node:other", "system:nodes"])), 403),
            (post(&request_for("r", serving, &[&named(UTF8, KUBELET), EMPTY_SET, &named(UTF8, "system:node:other")])), 403),
            (post(&request_for("r", serving, &[&named(UTF8, "system:node:other"), &named(OCTETS, KUBELET)])), 403),
            (post(&config_map("c", json!({}))), 201),
        ],
    )
    .await;
    pair.check(post(&node("third")).by("system:node:third"), 201).await;
    pair.check(post(&labelled(node("third"), json!({"kubernetes.io/role": "a"}))).by("system:node:third"), 403).await;
    pair.check(post(&node("third")).by("system:node:"), 403).await;
    pair.finish();
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_kubelet_its_pods_and_their_tokens() {
    let pair = start().await;
    let volumes = json!([
        {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "t", "audience": "projected"}}]}},
        {"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}},
    ]);
    let (near, far) = (on("own", "near", json!({"serviceAccountName": "app", "volumes": volumes})), pod("far"));
    let lost = on(
        "own",
        "lost",
        json!({"serviceAccountName": "app", "volumes": [{"name": "v", "csi": {"driver": "absent.example.com"}}]}),
    );
    let volume = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "csi": {"driver": "example.com", "volumeHandle": "h"}});
    let account = pods::account("app", json!({}));
    pair.store([near.clone(), lost, account.clone(), claim("disk", "1Gi", json!({"volumeName": "volume"}))]).await;
    pair.store([
        object("v1", "PersistentVolume", "volume", json!({"spec": volume})),
        object(
            "storage.k8s.io/v1",
            "CSIDriver",
            "example.com",
            json!({"spec": {"tokenRequests": [{"audience": "driver"}]}}),
        ),
    ])
    .await;
    let rule = json!({"apiGroups": [""], "resources": ["granted"], "resourceNames": ["app"], "verbs": ["request-serviceaccounts-token-audience"]});
    pair.store(grant("audience", "system:nodes", json!([rule]))).await;

    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "own", "uid": "uid-of-own", "controller": true});
    let mirror = |owners: Value, spec| {
        post(&with(
            on("own", "m", spec),
            json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}, "ownerReferences": owners}}),
        ))
    };
    let (owned, having) =
        (|changes| mirror(json!([with(owner.clone(), changes)]), json!({})), |spec| mirror(json!([owner]), spec));
    let mounting = |source| having(json!({"volumes": [with(json!({"name": "v"}), source)]}));
    let evict = |name| Ask::post_to(&pod(name), "/eviction", in_default("policy/v1", "Eviction", name, json!({})));
    let token = |name: &str, uid: &str, audiences: &[&str]| {
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid});
        Ask::post_to(&account, "/token", json!({"spec": {"audiences": audiences, "boundObjectRef": bound}}))
    };
    check_all(
        &pair,
        [
            (post(&on("own", "m", json!({}))), 403),
            (having(json!({})), 201),
            (having(json!({"nodeName": "other"})), 403),
            (mirror(json!([]), json!({})), 403),
            (
                mirror(json!([owner, with(owner.clone(), json!({"uid": "another", "controller": false}))]), json!({})),
                403,
            ),
            (owned(json!({"name": "other"})), 403),
            (owned(json!({"controller": false})), 403),
            (owned(json!({"blockOwnerDeletion": true})), 403),
            (owned(json!({"uid": "wrong"})), 403),
            (having(json!({"serviceAccountName": "app"})), 403),
            (having(json!({"imagePullSecrets": [{"name": "s"}]})), 403),
            (
                having(
                    json!({"containers": [container("app", json!({"envFrom": [{"configMapRef": {"name": "c"}}]}))]}),
                ),
                403,
            ),
            (having(json!({"resourceClaims": [{"name": "c", "resourceClaimName": "c"}]})), 403),
            (mounting(json!({"hostPath": {"path": "/etc"}})), 201),
            (mounting(json!({"projected": {"sources": [{"downwardAPI": {}}]}})), 201),
            (mounting(json!({"configMap": {"name": "c"}})), 403),
            (mounting(json!({"rbd": {"monitors": ["m"], "image": "i", "secretRef": {"name": "s"}}})), 403),
            (mounting(json!({"csi": {"driver": "example.com"}})), 403),
            (mounting(json!({"glusterfs": {"endpoints": "e", "path": "p"}})), 403),
            (mounting(json!({"ephemeral": {}})), 403),
            (mounting(volumes[0].clone()), 403),
            (mounting(volumes[1].clone()), 403),
            (patch_of(&near, "", labelled(json!({}), json!({"a": "b"}))), 403),
            (patch_of(&near, "/status", json!({"status": {"phase": "Running"}})), 200),
            (patch_of(&near, "/status", labelled(json!({}), json!({"a": "b"}))), 403),
            (patch_of(&near, "/status", json!({"status": {"resourceClaimStatuses": [{"name": "c"}]}})), 403),
            (patch_of(&far, "/status", json!({"status": {"phase": "Running"}})), 403),
            (patch_of(&near, "/resize", json!({})), 403),
            (delete(&near), 200),
            (delete(&far), 403),
            (evict("near"), 201),
            (evict("far"), 403),
            (evict("absent"), 404),
            (token("near", "uid-of-near", &["projected"]), 201),
            (token("near", "uid-of-near", &["driver"]), 201),
            (token("near", "uid-of-near", &["granted"]), 201),
            (token("near", "uid-of-near", &["other"]), 403),
            (token("near", "uid-of-near", &[]), 403),
            (token("near", "uid-of-near", &["projected", "driver"]), 403),
            (token("lost", "uid-of-lost", &["driver"]), 403),
            (token("near", "wrong", &[]), 403),
            (token("near", "", &[]), 403),
            (token("", "", &[]), 403),
            (token("far", "uid-of-far", &[]), 403),
            (token("absent", "wrong", &[]), 404),
        ],
    )
    .await;
    pair.finish();
}
