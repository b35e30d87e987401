//! The plugins that ask the authorizer.

use super::requests::*;
use super::*;

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn certificates_and_trust_bundles() {
    let pair = Pair::start(
        "CertificateApproval,CertificateSigning,CertificateSubjectRestriction,ClusterTrustBundleAttest",
        json!({}),
    )
    .await;
    let (someone, client) = (attribute(COMMON_NAME, UTF8, "someone"), "kubernetes.io/kube-apiserver-client");
    let masters = |tag| attribute(ORGANIZATION, tag, "system:masters");
    pair.check_new([
        (request_for("r", client, &[&someone, EMPTY_SET, &masters(UTF8)]), 403),
        (request_for("r", client, &[&someone, EMPTY_SET, &masters(OCTETS)]), 201),
    ])
    .await;
    let group = ["certificates.k8s.io"];
    let writes = json!({"apiGroups": group, "resources": ["*"], "verbs": ["create", "patch"]});
    let signers = |names: &[&str]| json!({"apiGroups": group, "resources": ["signers"], "verbs": ["approve", "sign", "attest"], "resourceNames": names});
    let request = signing_request("r", "example.com/one", ["someone", "system:masters"]);
    let anchor = tollgate_rig::Authority::new("anchor").pem();
    let bundle = |name, signer| {
        object(
            "certificates.k8s.io/v1beta1",
            "ClusterTrustBundle",
            name,
            json!({"spec": {"signerName": signer, "trustBundle": anchor}}),
        )
    };
    for (user, names) in [("exact", ["example.com/one"]), ("domain", ["example.com/*"]), ("other", ["example.org/*"])] {
        pair.store(grant(user, user, json!([writes, signers(&names)]))).await;
    }
    pair.store([request.clone(), bundle("example.com:one:stored", "example.com/one")]).await;

    let client = "kubernetes.io/kube-apiserver-client";
    pair.check_new([
        (signing_request("s", client, ["someone", "system:masters"]), 403),
        (signing_request("s", client, ["system:masters", "team"]), 201),
    ])
    .await;
    let condition = |sort| json!({"status": {"conditions": [{"type": sort, "status": "True"}]}});
    for (user, is_allowed) in [("exact", true), ("domain", true), ("other", false)] {
        let status = |success| if is_allowed { success } else { 403 };
        pair.check(patch_of(&request, "/approval", condition("Approved")).by(user), status(200)).await;
        pair.check(patch_of(&request, "/status", condition("Failed")).by(user), status(200)).await;
        pair.check(patch_of(&request, "/status", json!({})).by(user), 200).await;
        pair.check(post(&bundle("example.com:one:new", "example.com/one")).by(user), status(201)).await;
        pair.check(post(&bundle("unsigned", "")).by(user), 201).await;
        let stored = bundle("example.com:one:stored", "");
        pair.check(patch_of(&stored, "", labelled(json!({}), json!({"a": "b"}))).by(user), status(200)).await;
        pair.check(patch_of(&stored, "", json!({"metadata": {"finalizers": ["example.com/keep"]}})).by(user), 200)
            .await;
    }
    pair.finish();
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn owner_references() {
    let pair = Pair::start("OwnerReferencesPermissionEnforcement", json!({})).await;
    let may = |verbs: &[&str], group: &str, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let writes = may(&["create", "patch"], "", &["configmaps", "pods/status"]);
    pair.store(grant("writer", "writer", json!([writes]))).await;
    pair.store(grant(
        "keeper",
        "keeper",
        json!([writes, may(&["delete"], "", &["configmaps"]), may(&["update"], "apps", &["deployments/finalizers"])]),
    ))
    .await;
    let owner = |version: &str, kind: &str, blocks: bool| json!({"apiVersion": version, "kind": kind, "name": "o", "uid": kind, "blockOwnerDeletion": blocks});
    let owned = |owners: Value| json!({"metadata": {"ownerReferences": owners}});
    let (deployment, node) = (|blocks| owner("apps/v1", "Deployment", blocks), owner("v1", "Node", true));
    let stored = with(config_map("stored", json!({})), owned(json!([node])));
    pair.store([stored.clone(), pod("p")]).await;
    for (user, owners, [created, updated]) in [
        ("writer", json!([deployment(false)]), [201, 403]),
        ("writer", json!([deployment(true)]), [403, 403]),
        ("writer", json!([node]), [403, 200]),
        ("keeper", json!([deployment(true)]), [201, 200]),
        ("keeper", json!([deployment(true), node]), [403, 200]),
        ("keeper", json!([owner("example.com/v1", "Unknown", true)]), [403, 403]),
        ("", json!([owner("example.com/v1", "Unknown", true)]), [201, 200]),
    ] {
        pair.check(post(&with(config_map("new", json!({})), owned(owners.clone()))).by(user), created).await;
        pair.check(patch_of(&stored, "", owned(owners)).by(user), updated).await;
    }
    pair.check(patch_of(&pod("p"), "/status", owned(json!([node]))).by("writer"), 200).await;
    pair.finish();
}
