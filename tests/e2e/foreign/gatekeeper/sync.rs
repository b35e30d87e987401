//! The namespaces that a Config leaves out of `data.inventory`.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use super::webhooks::{enforcing, says};
use super::{config, constraint, findings, rego};

/// A constraint on pods whose message lists the ConfigMaps and Namespaces that are named `*shop*`.
fn listing(process: &str) -> Vec<Value> {
    let code = rego(
        r#"maps := [name | data.inventory.namespace[_].v1.ConfigMap[name]; contains(name, "shop")]
        namespaces := [name | data.inventory.cluster.v1.Namespace[name]; contains(name, "shop")]
        msg := concat(" ", array.concat(sort(maps), sort(namespaces)))"#,
    );
    let on_pods = json!({"match": {"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}]}});
    vec![code, constraint(on_pods), config(process, &["old-*"])]
}

fn stored() -> Vec<Value> {
    let both = |name| [namespace(name, json!({})), within(name, config_map(&format!("in-{name}"), json!({})))];
    [both("old-shop"), both("shop")].concat()
}

#[test]
fn only_an_exclusion_from_sync_keeps_objects_out_of_the_inventory() {
    for (process, expected) in [
        ("sync", "deny in-shop shop"),
        ("*", "deny in-shop shop"),
        ("webhook", "deny in-old-shop in-shop old-shop shop"),
    ] {
        assert_eq!(findings(&[listing(process), stored()].concat(), "", &[pod("web")]), [expected], "{process}");
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_namespace_that_is_not_synced_is_missing_from_the_inventory_and_still_guarded() {
    let (cluster, _server, _site) = enforcing(&listing("sync")).await;
    for object in stored() {
        cluster.create(&object).await;
    }
    says(&cluster, &within("old-shop", pod("web")), "[it] in-shop shop\"").await;
    cluster.send("DELETE", "/api/v1/namespaces/shop/configmaps/in-shop", &Value::Null).await;
    says(&cluster, &pod("web"), "[it] shop\"").await;
}
