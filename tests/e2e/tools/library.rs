//! The policy library: in its own suites, in `check`, and in a cluster.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Reply, Site, eventually};

use super::{ROOT, check, deployment, feed, library, library_names, save, stream, tool};
use crate::{apply, assert_contains, join, laptop, site};

#[test]
fn every_policy_has_a_suite_that_passes_and_a_line_in_the_manual() {
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/library.md")).unwrap();
    let result = feed(tool(&site(&[]), "test").arg(format!("{ROOT}/deploy/library")), "");
    for name in library_names() {
        result.gives(0, &[&format!("passed: {name}: ")]);
        assert_eq!(library(&name)["metadata"]["name"], name);
        assert_contains(&manual, &format!("`{name}`"));
    }
}

/// A case of a suite, with its objects whole.
struct Case {
    written: Value,
    given: Vec<Value>,
    object: Value,
    old: Option<Value>,
}

fn cases(name: &str) -> Vec<Case> {
    let suite = tollgate_policy::files::read(&[format!("{ROOT}/deploy/library/{name}/test.yaml").into()])
        .unwrap()
        .remove(0)
        .json;
    let whole = |written: &Value| {
        let object =
            if written.get("kind").is_some() { written.clone() } else { with(suite["base"].clone(), written.clone()) };
        let kind = object["kind"].as_str().unwrap();
        let has_none =
            ["Namespace", "PriorityClass", "ClusterRole", "ClusterRoleBinding", "PersistentVolume", "DeviceClass"]
                .contains(&kind);
        if has_none || object["metadata"]["namespace"].is_string() { object } else { within("default", object) }
    };
    let case = |written: &Value| Case {
        given: [&suite["given"], &written["given"]]
            .into_iter()
            .filter_map(Value::as_array)
            .flatten()
            .map(whole)
            .collect(),
        object: whole(&written["object"]),
        old: written.get("oldObject").map(whole),
        written: written.clone(),
    };
    suite["cases"].as_array().unwrap().iter().map(case).collect()
}

async fn send_as(cluster: &Cluster, user: &str, groups: &[&str], method: &str, path: &str, body: &Value) -> Reply {
    let media_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let mut headers = vec![("authorization", "Bearer admin"), ("content-type", media_type), ("impersonate-user", user)];
    headers.extend(groups.iter().map(|group| ("impersonate-group", *group)));
    let body = if body.is_null() { String::new() } else { body.to_string() };
    cluster.client().await.send(method, path, &headers, body).await.unwrap()
}

/// No policy sees what kube-apiserver's own user does.
async fn unseen(cluster: &Cluster, method: &str, path: &str, body: &Value) {
    let reply = send_as(cluster, "system:apiserver", &["system:masters"], method, path, body).await;
    assert!(reply.status < 300, "{method} {path}: {}", reply.text());
}

impl Case {
    fn field(&self, name: &str) -> &str {
        self.written[name].as_str().unwrap_or_default()
    }

    fn groups(&self) -> Vec<&str> {
        self.written["groups"].as_array().into_iter().flatten().map(|group| group.as_str().unwrap()).collect()
    }

    /// What must be in the cluster before the request.
    fn stored(&self) -> impl Iterator<Item = &Value> {
        let is_there = !self.field("operation").is_empty() || !self.field("subresource").is_empty();
        self.given.iter().chain(self.old.as_ref().or(is_there.then_some(&self.object)))
    }

    /// The row of `check` for the object.
    fn check(&self, site: &Site, policy: &Value) -> Value {
        save(site, "case/policy.yaml", stream(&[std::slice::from_ref(policy), &self.given].concat()));
        save(site, "old.yaml", stream(self.old.as_slice()));
        let named = ["operation", "subresource"].into_iter().filter(|flag| !self.field(flag).is_empty());
        let mut flags: Vec<_> = named.map(|flag| format!("--{flag}={}", self.field(flag))).collect();
        flags.extend(self.groups().iter().map(|group| format!("--group={group}")));
        flags.push("--policies=case --old=old.yaml --namespace-labels= --explain -o json".into());
        check(site, &flags.join(" "), std::slice::from_ref(&self.object)).json()["results"][0].take()
    }

    async fn set_up(&self, cluster: &Cluster) {
        for object in self.stored() {
            let (mut plain, location) = (object.clone(), Cluster::location(object));
            let debug = plain
                .get_mut("spec")
                .and_then(Value::as_object_mut)
                .and_then(|spec| spec.remove("ephemeralContainers"));
            if object["kind"] == "Namespace" && cluster.get(&location).await.status == 200 {
                unseen(cluster, "PUT", &location, object).await;
            } else {
                unseen(cluster, "POST", &Cluster::collection(object), &plain).await;
            }
            if let Some(debug) = debug {
                unseen(
                    cluster,
                    "PATCH",
                    &format!("{location}/ephemeralcontainers"),
                    &json!({"spec": {"ephemeralContainers": debug}}),
                )
                .await;
            }
        }
    }

    /// Nothing here would finish the deletion of a Namespace.
    async fn tear_down(&self, cluster: &Cluster) {
        for object in self.stored().filter(|object| object["kind"] != "Namespace") {
            unseen(cluster, "DELETE", &Cluster::location(object), &json!({"propagationPolicy": "Background"})).await;
        }
    }

    async fn dry_run(&self, cluster: &Cluster) -> Reply {
        let (location, subresource) = (Cluster::location(&self.object), self.field("subresource"));
        let (method, path, body) = match (self.field("operation"), subresource) {
            ("DELETE", _) => ("DELETE", location, Value::Null),
            (_, "exec" | "attach") => ("POST", format!("{location}/{subresource}?stdout=true&command=sh"), Value::Null),
            (_, "scale") => {
                ("PATCH", format!("{location}/scale"), json!({"spec": {"replicas": self.object["spec"]["replicas"]}}))
            }
            (_, "") if self.old.is_none() => ("POST", Cluster::collection(&self.object), self.object.clone()),
            _ => {
                let change = difference(self.old.as_ref().unwrap(), &self.object);
                ("PATCH", format!("{location}/{subresource}").trim_end_matches('/').into(), change)
            }
        };
        let path = if path.contains('?') { path } else { format!("{path}?dryRun=All") };
        send_as(cluster, "tollgate-user", &self.groups(), method, &path, &body).await
    }
}

/// The merge patch from one to the other.
fn difference(old: &Value, new: &Value) -> Value {
    let (Some(before), Some(after)) = (old.as_object(), new.as_object()) else { return new.clone() };
    let changed = before.keys().chain(after.keys()).filter(|name| old[name] != new[name]);
    changed.map(|name| (name.clone(), difference(&old[name], &new[name]))).collect()
}

/// How the cluster's answer differs from the row of `check`, if it does.
fn disagreement(row: &Value, reply: &Reply) -> Option<String> {
    let is_denied = reply.text().contains("denied the request");
    let mut denials = row["findings"].as_array().unwrap().iter().filter(|it| it["level"] == "deny");
    let agrees = match row["verdict"].as_str().unwrap() {
        "denied" => {
            is_denied
                && denials.all(|it| reply.json()["message"].as_str().unwrap().contains(it["message"].as_str().unwrap()))
        }
        "allowed" if row["object"]["kind"] == "Pod" && reply.status < 300 => {
            ["/spec", "/metadata/labels"].iter().all(|part| row["object"].pointer(part) == reply.json().pointer(part))
        }
        "allowed" => reply.status < 300 || reply.text().contains("does not have a host assigned"),
        _ => false,
    };
    (!agrees).then(|| format!("check: {row}\ncluster: {}", reply.text()))
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn check_and_a_cluster_agree_on_every_fixture() {
    let flags = ["--disable-admission-plugins=ServiceAccount,Priority,DefaultTolerationSeconds", "--allow-privileged"];
    let (site, cluster) = (site(&[]), Cluster::start_with(&["--unsafe-no-fsync"], &flags).await);
    cluster.kubectl(&["create", "clusterrolebinding", "tester", "--clusterrole=cluster-admin", "--user=tollgate-user"]);
    for kind in ["HTTPRoute", "GRPCRoute"] {
        let group = "gateway.networking.k8s.io";
        let open = definition(kind, &["v1"], json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
        let metadata = json!({"name": format!("{}s.{group}", kind.to_lowercase()), "annotations": {"api-approved.kubernetes.io": "unapproved"}});
        cluster.define(&with(open, json!({"metadata": metadata, "spec": {"group": group}}))).await;
    }
    let server = join(&cluster, &site, &["--quota-horizon=1s"]).await;
    // The tests in `outside` run the first two with a real registry, and those in `resources` the others.
    const ELSEWHERE: [&str; 4] = ["pin-digests", "signed-images", "copy-pull-secret", "default-network-policy"];
    for name in library_names().into_iter().filter(|name| !ELSEWHERE.contains(&&**name)) {
        let policy = library(&name);
        apply(&cluster, &policy).await;
        if policy["kind"] == "RateLimit" {
            storm(&cluster, cases(&name)).await;
        } else {
            let mut rows: Vec<_> = cases(&name).into_iter().map(|case| (case.check(&site, &policy), case)).collect();
            // The first shows that the policy is in force.
            rows.sort_by_key(|(row, _)| row["findings"] == json!([]));
            assert_ne!(rows[0].0["findings"], json!([]), "{name}");
            for (row, case) in rows {
                assert_eq!(row["verdict"] == "denied", case.written["expect"]["verdict"] == "deny", "{name}: {row}");
                case.set_up(&cluster).await;
                let start = std::time::Instant::now();
                while let Some(difference) = disagreement(&row, &case.dry_run(&cluster).await) {
                    assert!(start.elapsed().as_secs() < 20, "{name}: {}\n{difference}", case.field("name"));
                    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                }
                case.tear_down(&cluster).await;
            }
        }
        unseen(&cluster, "DELETE", &Cluster::location(&policy), &Value::Null).await;
        // Otherwise it could pass for the next.
        eventually("the policy is gone", async || server.metric("tollgate_policies", &[]).await == Some(0.0)).await;
    }
}

/// `check` has no clock and so no rate limits; a suite has them. Each try has a namespace, and so a bucket, of its own.
async fn storm(cluster: &Cluster, mut cases: Vec<Case>) {
    cases.sort_by_key(|case| case.written["expect"]["verdict"] != "deny");
    for case in cases {
        eventually(case.field("name"), async || {
            let name = format!("storm-{}", fastrand::u32(..));
            cluster.create(&namespace(&name, json!({}))).await;
            let jobs = vec![within(&name, case.object.clone()); case.written["times"].as_u64().unwrap() as usize];
            let refused = cluster.try_create_all(&jobs, 1).await.iter().filter(|reply| reply.status != 201).count();
            refused == usize::from(case.written["expect"]["verdict"] == "deny")
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn debug_containers_are_judged_and_earlier_ones_left_alone() {
    let site = site(&[library("trusted-registries")]);
    let (cluster, _server) = laptop(&site, &[]).await;
    eventually("it is enforced", async || cluster.dry_run(&pod("web")).await.status != 201).await;
    let web =
        with(pod("web"), json!({"spec": {"containers": [{"name": "app", "image": "registry.example.com/app:1"}]}}));
    cluster.create(&web).await;
    let path = format!("{}/ephemeralcontainers", Cluster::location(&web));
    let debug = async |name: &str, image: &str| {
        let mut pod = cluster.get(&path).await.json();
        let mut all = pod["spec"]["ephemeralContainers"].as_array().cloned().unwrap_or_default();
        all.push(json!({"name": name, "image": image}));
        pod["spec"]["ephemeralContainers"] = all.into();
        cluster.send("PUT", &path, &pod).await
    };
    assert_contains(debug("foreign", "busybox:1").await.text(), "busybox:1 must come from registry.example.com");
    assert_eq!(debug("first", "registry.example.com/debug:1").await.status, 200);
    apply(&cluster, &library("inject-variable")).await;
    eventually("it mutates", async || {
        cluster.dry_run(&with(web.clone(), json!({"metadata": {"name": "b"}}))).await.text().contains("CLUSTER_NAME")
    })
    .await;
    for name in ["second", "third"] {
        assert_eq!(debug(name, "registry.example.com/debug:1").await.status, 200);
    }
    let stored = cluster.get(&path).await.json();
    let variables = stored["spec"]["ephemeralContainers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["env"].as_array().map_or(0, Vec::len));
    assert_eq!(variables.collect::<Vec<_>>(), [0, 1, 1]);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn scaling_is_judged_and_a_scale_of_zero_passes() {
    let bounds = library("replica-bounds").to_string().replace("\"20\"", "\"5\"").parse().unwrap();
    let (site, web) = (site(&[bounds]), deployment("web", 2, &pod("")));
    let (cluster, _server) = laptop(&site, &[]).await;
    eventually("it is enforced", async || cluster.dry_run(&deployment("web", 6, &pod(""))).await.status != 201).await;
    cluster.create(&web).await;
    let scale = async |spec: Value| {
        let scale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": web["metadata"], "spec": spec});
        cluster.send("PUT", &format!("{}/scale", Cluster::location(&web)), &scale).await
    };
    assert_contains(scale(json!({"replicas": 40})).await.text(), "40 replicas are more than 5");
    assert_eq!(scale(json!({})).await.status, 200);
    cluster.wait_for(&web, "/spec/replicas", 0).await;
}
