//! What `check` shows to policies, against what kube-apiserver sends to a webhook.

use std::process::Command;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Process, eventually};

use super::{ROOT, check, on, run};
use crate::{assert_contains, join, site};

/// Without what is random or hashed from a template. Of what is allocated, only its presence is kept.
fn settled(object: &Value) -> Value {
    const ALLOCATED: [&str; 4] = ["clusterIP", "clusterIPs", "healthCheckNodePort", "nodePort"];
    const UNSETTLED: [&str; 8] = [
        "batch.kubernetes.io/controller-uid",
        "controller-revision-hash",
        "controller-uid",
        "creationTimestamp",
        "lastPhaseTransitionTime",
        "managedFields",
        "pod-template-hash",
        "uid",
    ];
    match object {
        Value::Array(items) => items.iter().map(settled).collect(),
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(name, _)| !UNSETTLED.contains(&name.as_str()));
            let all = kept.map(|(name, value)| {
                (name.clone(), if ALLOCATED.contains(&&**name) { json!("allocated") } else { settled(value) })
            });
            all.filter(|(name, value)| name != "annotations" || *value != json!({})).collect()
        }
        other => other.clone(),
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager and kubectl"]
async fn objects_and_their_pods_look_as_they_do_in_a_cluster() {
    let manifests = tollgate_policy::files::read(&[format!("{ROOT}/tests/e2e/tools/defaults.yaml").into()]).unwrap();
    let manifests: Vec<_> = manifests.into_iter().map(|document| document.json).collect();
    let site = site(&[validating("all", "request.name != 'probe'", on("*", &["CREATE"], &["*"]))]);
    let plugins =
        "--disable-admission-plugins=ServiceAccount,Priority,DefaultTolerationSeconds,StorageObjectInUseProtection";
    let cluster = Cluster::start_with(&["--unsafe-no-fsync"], &[plugins]).await;
    let _server = join(&cluster, &site, &[&format!("--record={}", site.path("recording").display())]).await;
    eventually("it is called", async || cluster.dry_run(&pod("probe")).await.status != 201).await;
    cluster.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "one"}})).await;
    cluster.send("PATCH", "/api/v1/nodes/one", &json!({"spec": {"taints": null}})).await;
    for manifest in &manifests {
        if manifest["kind"] == "CustomResourceDefinition" {
            cluster.define(manifest).await
        } else {
            drop(cluster.create(manifest).await)
        }
    }
    let controllers = "--controllers=deployment,replicaset,replicationcontroller,statefulset,daemonset,job";
    let flags = [&cluster.kubeconfig("admin"), controllers, "--leader-elect=false", "--secure-port=0"];
    let _controllers = Process::start(Command::new("kube-controller-manager").args(flags));

    let (report, mut differences) =
        (check(&site, "--explain -o json", &manifests).gives(0, &[]).lacks("no such field\"").json(), Vec::new());
    // No CronJob is due, and a Secret is withheld from both.
    let is_comparable = |row: &&Value| {
        !row["subject"].as_str().unwrap().contains("of CronJob")
            && !matches!(row["kind"].as_str(), Some("Secret" | "CustomResourceDefinition"))
    };
    for row in report["results"].as_array().unwrap().iter().filter(is_comparable) {
        let (mut ours, mut theirs) = (settled(&row["object"]), Value::Null);
        let is_child = ours["metadata"].get("ownerReferences").is_some();
        let stem = |object: &Value| object["metadata"]["name"].as_str().unwrap().split('-').next().unwrap().to_owned();
        eventually(&format!("{} is recorded", row["subject"]), async || {
            let recording = run(&site, "recording recording").out;
            let mut objects =
                recording.lines().map(|line| line.parse::<Value>().unwrap()["review"]["request"]["object"].take());
            theirs =
                settled(&objects.find(|it| it["kind"] == ours["kind"] && stem(it) == stem(&ours)).unwrap_or_default());
            !theirs.is_null()
        })
        .await;
        for object in [&mut ours, &mut theirs].into_iter().filter(|_| is_child) {
            let owner = with(object["metadata"]["ownerReferences"][0].take(), json!({"name": null}));
            // A DaemonSet's pod is tied to its node.
            *object = with(
                object.take(),
                json!({"metadata": {"name": null, "generateName": null, "ownerReferences": [owner]}, "spec": {"affinity": null}}),
            );
        }
        if ours != theirs {
            differences.push(format!("{}: {}", row["subject"], json_patch::diff(&ours, &theirs)));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn an_updated_service_keeps_its_address_and_gets_the_node_ports_that_it_lacks() {
    let holds = "object.spec.clusterIP == '10.0.0.7' && object.spec.ports[0].nodePort == 31000 && object.spec.ports[1].nodePort >= 30000";
    let site = site(&[validating("kept", holds, on("", &["UPDATE"], &["services"]))]);
    let service = |spec| {
        with(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"type": "NodePort"}}),
            json!({"spec": spec}),
        )
    };
    let old = service(json!({"clusterIP": "10.0.0.7", "ports": [{"name": "a", "port": 80, "nodePort": 31000}]}));
    super::save(&site, "old.json", old.to_string());
    let new = service(json!({"ports": [{"name": "a", "port": 80}, {"name": "b", "port": 81}]}));
    check(&site, "--old old.json --explain", &[new]).gives(0, &["kept"]).lacks("skipped");
}

#[test]
fn a_misplaced_field_is_dropped_and_one_that_a_later_kubernetes_may_have_stays() {
    let holds = "!has(object.spec.securityContext.privileged) && object.spec.somethingNew";
    let pod = with(pod("web"), json!({"spec": {"securityContext": {"privileged": false}, "somethingNew": true}}));
    check(&site(&[validating("fields", holds, json!({}))]), "", &[pod])
        .gives(0, &["privileged: Kubernetes 1.34 has no such field, so it is dropped", "spec.somethingNew"]);
}

#[tokio::test]
async fn objects_among_the_policy_files_get_their_defaults_in_tools_and_servers() {
    let takes = |name, api_version, kind, expression| {
        let spec = json!({"paramKind": {"apiVersion": api_version, "kind": kind}, "paramRef": {"name": "given"}});
        validating(name, expression, spec)
    };
    let site = site(&[
        takes("typed", "v1", "Service", "params.spec.?type.orValue('') != 'ClusterIP' || object.metadata.name != 'a'"),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "given", "namespace": "default"}, "spec": {"ports": [{"port": 80}]}}),
        takes(
            "partly",
            "v1",
            "Pod",
            "params.spec.?restartPolicy.orValue('') != 'Always' || object.metadata.name != 'e'",
        ),
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "given", "namespace": "default"}, "spec": {"nodeSelector": {"year": 2020}}}),
        takes("sized", "example.com/v1", "Mouse", "params.spec.?size.orValue(0) != 3 || object.metadata.name != 'b'"),
        definition(
            "Mouse",
            &["v1"],
            json!({"type": "object", "properties": {"size": {"type": "integer", "default": 3}}}),
        ),
        custom("Mouse", "given", json!({})),
        takes("unquoted", "v1", "ConfigMap", "params.data.most != 5 || object.metadata.name != 'c'"),
        config_map("given", json!({"most": 5})),
    ]);
    let server = site.start("serve", &[]).await;
    for (name, policy) in [("a", "typed"), ("b", "sized"), ("c", "unquoted"), ("e", "partly")] {
        let message = format!("{policy} says no");
        check(&site, "", &[pod(name)]).gives(1, &[&message, "data.most: must be a string", "used as written"]);
        assert_contains(denial(&server.validate(&create(&pod(name))).await), &message);
        let suite = json!({"apiVersion": "tollgate.dev/v1", "kind": "PolicyTest", "metadata": {"name": "s"}, "policies": ["policies"],
            "cases": [{"name": name, "object": pod(name), "expect": {"verdict": "deny", "message": message}}]});
        super::save(&site, "suite.json", suite.to_string());
        run(&site, "test suite.json").gives(0, &["1 passed"]);
    }
    check(&site, "", &[pod("d")]).gives(0, &[]);
}

#[test]
fn lint_tries_a_mutation_on_a_param_with_its_defaults() {
    let appends = r#"params.spec.?type.orValue('') == 'ClusterIP'
        ? [JSONPatch{op: 'add', path: '/spec/containers/-', value: {'name': 'more', 'image': 'more'}}] : []"#;
    let spec = json!({"paramKind": {"apiVersion": "v1", "kind": "Service"}, "paramRef": {"name": "given", "namespace": "default"}});
    let site = site(&[
        mutating("appends", appends, spec),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "given", "namespace": "default"}, "spec": {"ports": [{"port": 80}]}}),
    ]);
    run(&site, "lint policies").gives(1, &["the mutations are not idempotent"]);
}
