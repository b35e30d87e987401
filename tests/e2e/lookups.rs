//! Policies that read other objects.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, eventually};

use crate::{assert_contains, site};

fn ingress(namespace: &str, name: &str, host: &str) -> Value {
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name, "namespace": namespace}, "spec": {"rules": [{"host": host}]}})
}

fn reading(name: &str, api_version: &str, kind: &str) -> Value {
    json!({"reads": [{"name": name, "apiVersion": api_version, "kind": kind}]})
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn the_example_keeps_ingress_hosts_unique_and_a_kind_that_is_not_served_fails_its_policy() {
    let site = site(&[validating(
        "blind",
        "cluster.widgets.list().size() == 0",
        reading("widgets", "example.com/v1", "Widget"),
    )]);
    site.write("hosts.yaml", include_str!("../../examples/lookups/unique-hosts.yaml"));
    let cluster = Cluster::start().await;
    Cluster::certify(&site);
    cluster.create(&namespace("other", json!({}))).await;
    let server = site.start("serve", &[&cluster.kubeconfig("admin")]).await;
    let rules = json!([rule("networking.k8s.io", &["*"], &["ingresses"]), rule("", &["*"], &["pods"])]);
    cluster.register("tollgate", &server, rules, json!({})).await;

    let (first, rival) = (ingress("default", "shop", "shop.example.com"), ingress("other", "shop", "shop.example.com"));
    cluster.create(&first).await;
    let taken = "shop.example.com is taken by default/shop";
    eventually("the host is taken", async || cluster.dry_run(&rival).await.text().contains(taken)).await;
    assert_eq!(cluster.dry_run(&ingress("other", "shop", "blog.example.com")).await.status, 201);
    assert_eq!(
        cluster.send("PATCH", &Cluster::location(&first), &labelled(json!({}), json!({"a": "b"}))).await.status,
        200
    );
    cluster.send("DELETE", &Cluster::location(&first), &Value::Null).await;
    eventually("the host is free", async || cluster.dry_run(&rival).await.status == 201).await;

    assert_contains(
        cluster.dry_run(&pod("web")).await.text(),
        "failed to find resource referenced by reads: 'example.com/v1, Kind=Widget'",
    );
}

#[tokio::test]
async fn a_lookup_by_name_or_namespace_costs_only_what_it_finds() {
    let maps = (0..3000)
        .map(|i| within(&format!("n{}", i % 1000), config_map(&format!("c{}", i / 1000), json!({"i": i.to_string()}))));
    let (of_maps, many) = (reading("maps", "v1", "ConfigMap"), |lookup| format!("lists.range(1000).all(i, {lookup})"));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "namespace": "a"}, "data": {"key": "aHVzaA=="}});
    let policies = [
        validating(
            "by-name",
            &many("cluster.maps.get('n' + string(i), 'c2').value().data.i == string(2000 + i)"),
            of_maps.clone(),
        ),
        validating(
            "by-namespace",
            &many("cluster.maps.list('n' + string(i)).map(it, it.metadata.name) == ['c0', 'c1', 'c2']"),
            of_maps.clone(),
        ),
        validating(
            "absent",
            "!cluster.maps.get('n0', 'x').hasValue() && !cluster.maps.get('c0').hasValue() && cluster.maps.list('') == []",
            of_maps.clone(),
        ),
        validating("scoped", "cluster.places.get('shop').hasValue()", reading("places", "v1", "Namespace")),
        validating("scanning", &many("cluster.maps.list().size() == 3000"), of_maps.clone()),
        validating(
            "secretive",
            "{'a': 1}[cluster.secrets.get('a', 's').value().data.key] == 1",
            reading("secrets", "v1", "Secret"),
        ),
        validating("undeclared", "cluster.pods.list() == []", of_maps),
    ];
    let site = site(&maps.chain(policies).chain([secret, namespace("shop", json!({}))]).collect::<Vec<_>>());
    let response = site.start("serve", &["--budget=20s"]).await.validate(&create(&pod("web"))).await;
    let causes = response["status"]["details"]["causes"].as_array().unwrap();
    assert_eq!(causes.len(), 3, "{response}");
    for (cause, expected) in
        causes.iter().zip(["cost limit exceeded", "the cause is withheld", "'pods' is not among the policy's `reads`"])
    {
        assert_contains(cause["message"].as_str().unwrap(), expected);
    }
}
