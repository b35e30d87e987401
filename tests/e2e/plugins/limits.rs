//! LimitRanger.

use super::*;

pub fn limit_range(namespace: &str, limits: Value) -> Value {
    within(namespace, object("v1", "LimitRange", "limits", json!({"spec": {"limits": limits}})))
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn defaults_and_bounds() {
    let pair = Pair::start("LimitRanger", json!({})).await;
    let of_containers = json!({"type": "Container", "min": {"cpu": "100m"}, "max": {"cpu": "2", "memory": "1Gi"},
        "defaultRequest": {"cpu": "500m"}, "maxLimitRequestRatio": {"cpu": "4"}});
    let of_claims = json!({"type": "PersistentVolumeClaim", "min": {"storage": "1Gi"}, "max": {"storage": "10Gi"}});
    let of_pods = json!({"type": "Pod", "min": {"memory": "64Mi"}, "max": {"cpu": "3", "memory": "1536Mi"}, "maxLimitRequestRatio": {"memory": "1500m"}});
    pair.store([
        namespace("whole", json!({})),
        limit_range("default", json!([of_containers, of_claims])),
        limit_range("whole", json!([of_pods])),
    ])
    .await;
    let sized =
        |name, requests, limits| container(name, json!({"resources": {"requests": requests, "limits": limits}}));
    let alone = |requests, limits| pod_with(json!({"containers": [sized("app", requests, limits)]}));
    let fixed = |name, cpu, memory| sized(name, json!({}), json!({"cpu": cpu, "memory": memory}));
    let sidecar = with(fixed("side", "1500m", "1G"), json!({"restartPolicy": "Always"}));
    pair.check_new([
        (alone(json!({"cpu": "10m"}), json!({"cpu": "20m"})), 403),
        (pod_with(json!({"initContainers": [container("init", json!({}))]})), 201),
        (alone(json!({}), json!({"cpu": "1"})), 201),
        (alone(json!({}), json!({"cpu": "2001m", "memory": "2e9"})), 403),
        (alone(json!({"cpu": "300m"}), json!({})), 403),
        (claim("c", "5Gi", json!({})), 201),
        (claim("c", "500Mi", json!({})), 403),
        (claim("c", "11G", json!({})), 403),
        (within("whole", pod("p")), 403),
        (within("whole", pod_with(json!({"containers": [fixed("a", "1", "512Mi"), fixed("b", "2", "1Gi")]}))), 201),
        (within("whole", pod_with(json!({"containers": [fixed("a", "1", "1Gi"), fixed("b", "2500m", "1Gi")]}))), 403),
        (within("whole", pod_with(json!({"containers": [fixed("a", "1", "128Mi")], "initContainers": [sidecar, fixed("init", "2", "1Gi")]}))), 403),
        (within("whole", pod_with(json!({"resources": {"limits": {"cpu": "4", "memory": "1Gi"}}}))), 403),
    ])
    .await;
    pair.store([pod("stored"), claim("stored", "5Gi", json!({}))]).await;
    for (cpu, status) in [("1", 200), ("3", 403)] {
        let containers = [sized("app", json!({"cpu": "900m", "memory": "1Gi"}), json!({"cpu": cpu, "memory": "1Gi"}))];
        pair.check(patch_of(&pod("stored"), "/resize", json!({"spec": {"containers": containers}})), status).await;
    }
    pair.send(
        patch_of(
            &limit_range("default", json!([])),
            "",
            json!({"spec": {"limits": [{"type": "PersistentVolumeClaim", "max": {"storage": "1Gi"}}]}}),
        ),
        200,
    )
    .await;
    pair.check(patch_of(&claim("stored", "", json!({})), "", labelled(json!({}), json!({"a": "b"}))), 403).await;
    pair.finish();
}
