//! The three namespace plugins, and AlwaysDeny.

use super::*;

fn map_in(namespace: &str) -> Value {
    within(namespace, config_map("c", json!({})))
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn lifecycle() {
    let pair = Pair::start("NamespaceLifecycle", json!({})).await;
    let leaving = namespace("leaving", json!({}));
    pair.store([leaving.clone(), map_in("leaving")]).await;
    pair.check_new([(map_in("absent"), 404)]).await;
    pair.check(delete(&namespace("default", json!({}))), 403).await;
    pair.check(delete(&namespace("kube-system", json!({}))), 403).await;
    pair.send(delete(&leaving), 200).await;
    let refusal = pair.check(post(&within("leaving", pod("p"))), 403).await;
    assert_eq!(refusal["details"]["causes"][0]["field"], "metadata.namespace");
    pair.check(patch_of(&map_in("leaving"), "", json!({"data": {"a": "b"}})), 200).await;
    pair.check(delete(&map_in("leaving")), 200).await;

    // The watch cannot have delivered this one yet.
    for i in 0..20 {
        pair.gated.create(&namespace(&format!("new-{i}"), json!({}))).await;
        pair.gated.create(&map_in(&format!("new-{i}"))).await;
    }
    pair.finish();
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn existence() {
    let pair = Pair::start("NamespaceExists,PodTolerationRestriction", json!({})).await;
    pair.check_new([(map_in("absent"), 404), (map_in("default"), 201), (namespace("absent", json!({})), 201)]).await;
    // The other plugin mutates, so it meets the missing namespace first.
    pair.check_new([(within("absent", pod("p")), 404)]).await;
    pair.finish();
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn provisioning() {
    let pair = Pair::start("NamespaceAutoProvision,PodNodeSelector", json!({})).await;
    let exists = async |name| {
        let path = format!("/api/v1/namespaces/{name}");
        [pair.native.get(&path).await.status, pair.gated.get(&path).await.status]
    };
    pair.check_new([(within("dry", pod("p")), 500), (map_in("dry"), 201)]).await;
    pair.send(post(&within("wet", pod("p"))), 201).await;
    assert_eq!([exists("dry").await, exists("wet").await], [[404; 2], [200; 2]]);
    pair.finish();
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn always_deny() {
    let pair = Pair::start("AlwaysDeny", json!({})).await;
    pair.check_new([(pod("p"), 403), (namespace("n", json!({})), 403)]).await;
    pair.check(patch_of(&namespace("default", json!({})), "", labelled(json!({}), json!({"a": "b"}))), 403).await;
    pair.check(delete(&namespace("kube-public", json!({}))), 403).await;
    pair.finish();
}
