//! Controllers that are killed, paused or away, and policies that go without anybody meaning their objects to.

use std::collections::BTreeMap;

use tollgate_rig::{Signal, short_or_full};

use super::*;

/// Gives the data of each object of a resource, by its namespace and name.
async fn contents(cluster: &Cluster, resource: &str) -> BTreeMap<String, Value> {
    let list = cluster.get(&format!("/api/v1/{resource}")).await.json();
    let name = |it: &Value| {
        format!("{}/{}", it["metadata"]["namespace"].as_str().unwrap(), it["metadata"]["name"].as_str().unwrap())
    };
    let items = list["items"].as_array().unwrap().iter().map(|it| (name(it), it["data"].clone()));
    items.filter(|(name, _)| name.starts_with("team-")).collect()
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn killing_the_controller_at_random_ends_in_the_same_objects() {
    let (site, cluster) = bare().await;
    let (cluster, mut random) = (&cluster, fastrand::Rng::with_seed(24));
    let for_all = |mut policy: Value| {
        policy["spec"]["rules"][0]["match"] = labelled_for("Namespace", "all");
        policy
    };
    let policies =
        [generating("kept", json!({})), generating("once", json!({"synchronize": false})), copying("copy", "source")];
    let source = cluster.create(&secret_in("default", "source", "0")).await;
    cluster.create_all(&policies.map(for_all)).await;
    let (rounds, each) = short_or_full((6, 10), (25, 40));
    let (mut maps, mut secrets, mut bystanders, mut names) = (BTreeMap::new(), BTreeMap::new(), Vec::new(), Vec::new());
    for round in 0..rounds {
        let mut doomed = controller(&site, cluster, &[]).await;
        let new = Vec::from_iter((0..each).map(|i| format!("team-{round}-{i}")));
        cluster.create_all(&Vec::from_iter(new.iter().map(|name| space(name, "all")))).await;
        bystanders.push(cluster.create(&map_in(&new[0], "bystander")).await);
        maps.insert(format!("{}/bystander", new[0]), Value::Null);
        names.extend(new);
        edit(cluster, &source, json!({"stringData": {"key": round.to_string()}})).await;
        tokio::time::sleep(Duration::from_millis(random.u64(..1200))).await;
        doomed.kill();

        let [edited, deleted] =
            [(); 2].map(|()| Cluster::location(&map_in(&names[random.usize(..names.len())], "kept")));
        cluster.send("PATCH", &edited, &json!({"data": {"value": "edited"}})).await;
        cluster.send("DELETE", &deleted, &Value::Null).await;
    }
    let data = appears(cluster, &source).await["data"].take();
    for name in &names {
        maps.extend(["kept", "once"].map(|policy| (format!("{name}/{policy}"), json!({"value": "one"}))));
        secrets.insert(format!("{name}/copy"), data.clone());
    }
    let mut last = controller(&site, cluster, &[]).await;
    eventually("all is as the policies say", async || {
        contents(cluster, "configmaps").await == maps && contents(cluster, "secrets").await == secrets
    })
    .await;
    for bystander in &bystanders {
        assert_eq!(appears(cluster, bystander).await, *bystander);
    }

    // A new leader writes nothing that is there, and does not bring back what was made once.
    eventually("the work is on record", async || {
        let records =
            appears(cluster, &map_in("default", "tollgate-default-resources")).await["data"]["tasks-v1"].take();
        let newest =
            cluster.get("/api/v1/namespaces").await.json()["items"].as_array().unwrap().iter().map(version).max();
        let record = records.as_str().unwrap().parse::<Value>().unwrap()["ClusterPolicy/once (rule)"].take();
        record["handled"]["namespaces"]["version"].as_u64() == newest && record["owed"] == json!({})
    })
    .await;
    last.kill();
    delete(cluster, &map_in(&names[0], "once")).await;
    let next = controller(&site, cluster, &[]).await;
    next.wait_for_metric("tollgate_tasks", &["working"], 3.0).await;
    cluster.create(&space("last", "all")).await;
    for object in [map_in("last", "kept"), map_in("last", "once"), secret_in("last", "copy", "")] {
        appears(cluster, &object).await;
    }
    next.wait_for_metric("tollgate_task_writes_total", &[], 3.0).await;
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn deletions_during_an_outage_count_but_a_broken_or_uninstalled_policy_deletes_nothing() {
    let (site, cluster) = bare().await;
    let (cluster, mut first) = (&cluster, controller(&site, &cluster, &[]).await);
    let [deleted, broken, working] = ["deleted", "broken", "working"].map(|name| generating(name, json!({})));
    let child = json!({"apiVersion": "v1", "kind": "Secret", "namespace": "default", "name": "child", "synchronize": true, "data": {}});
    for policy in [&deleted, &broken, &working, &with_rule("parent", "ConfigMap", json!({"generate": child}))] {
        enforce(cluster, policy).await;
    }
    let parent = cluster.create(&labelled(map_in("default", "parent"), json!({"for": "parent"}))).await;
    for name in ["deleted", "broken", "working"] {
        cluster.create(&space(name, name)).await;
        appears(cluster, &map_in(name, name)).await;
    }
    let child = appears(cluster, &secret_in("default", "child", "")).await;
    first.kill();
    delete(cluster, &deleted).await;
    delete(cluster, &parent).await;
    edit(
        cluster,
        &broken,
        generating("broken", json!({"name": "{{ no expression"  , "data": {"data": {"value": "{{ ( }}"}}})),
    )
    .await;
    let second = controller(&site, cluster, &[]).await;
    goes(cluster, &map_in("deleted", "deleted")).await;
    goes(cluster, &child).await;
    says(cluster, &broken, "Invalid").await;
    catch_up(cluster, &working).await;

    cluster.kubectl(&["delete", "customresourcedefinition", "clusterpolicies.kyverno.io"]);
    cluster.wait_for(&map_in("default", "tollgate-default-resources"), "/data/tasks-v1", "{}").await;
    assert!(exists(cluster, &map_in("broken", "broken")).await && exists(cluster, &map_in("working", "working")).await);
    assert_eq!(second.metric("tollgate_task_writes_total", &["delete"]).await, Some(2.0));
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_leader_that_wakes_up_without_its_lease_writes_nothing() {
    let (site, cluster) = bare().await;
    let (cluster, paused) = (&cluster, controller(&site, &cluster, &[]).await);
    enforce(cluster, &generating("kept", json!({}))).await;
    paused.signal(Signal::STOP);
    cluster.create(&space("shop", "kept")).await;
    // This one runs no task, so any write would be the first one's.
    let idle = site.start("controller", &[&cluster.kubeconfig("admin")]).await;
    idle.wait_for_metric("tollgate_controller_leader", &[], 1.0).await;
    paused.signal(Signal::CONT);
    paused.wait_for_metric("tollgate_controller_leader", &[], 0.0).await;
    assert_eq!(writes(&paused).await, 0.0);
    assert!(!exists(cluster, &map_in("shop", "kept")).await);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_restart_takes_no_write_of_a_task_for_a_trigger_and_no_missing_file_for_a_deletion() {
    let (site, cluster) = bare().await;
    let (cluster, kept) = (&cluster, generating("kept", json!({})));
    let old = cluster.create(&space("old", "kept")).await;
    // Times in objects are whole seconds.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    site.write_documents("policies.yaml", &[generating("filed", json!({}))]);
    let mut first = controller(&site, cluster, &[&format!("--policies={}", site.policies().display())]).await;
    enforce(cluster, &kept).await;
    cluster.create(&space("filed", "filed")).await;
    let filed = appears(cluster, &map_in("filed", "filed")).await;
    let mutate = json!({"mutateExistingOnPolicyUpdate": true, "targets": [{"apiVersion": "v1", "kind": "Namespace", "name": "old"}],
        "patchStrategicMerge": {"metadata": {"labels": {"seen": "yes"}}}});
    let labelling = with_rule("filed", "Namespace", json!({"mutate": mutate}));
    cluster.create(&with(labelling, json!({"metadata": {"name": "labels"}}))).await;
    cluster.wait_for(&old, "/metadata/labels/seen", "yes").await;
    first.kill();

    site.write_documents("policies.yaml", &[validating("other", "true", json!({}))]);
    let _second = controller(&site, cluster, &[]).await;
    catch_up(cluster, &kept).await;
    let record = map_in("default", "tollgate-default-resources");
    eventually("the file's task is forgotten", async || {
        !appears(cluster, &record).await.to_string().contains("ClusterPolicy/filed")
    })
    .await;
    assert!(!exists(cluster, &map_in("old", "kept")).await);
    assert_eq!(appears(cluster, &filed).await, filed);
    edit(cluster, &old, json!({"metadata": {"labels": {"by": "hand"}}})).await;
    appears(cluster, &map_in("old", "kept")).await;

    let missing = generating("missing", json!({"apiVersion": "example.com/v1", "kind": "Widget"}));
    says(cluster, &cluster.create(&missing).await, "NoSuchKind").await;
}
