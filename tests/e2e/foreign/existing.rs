//! Objects that are older than a policy can be scaled down, finished, fixed and deleted, and nothing more gets through.

use std::process::Command;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Process, Tollgate, eventually};

use super::object;
use crate::{laptop, site, tools};

const OLD: &str = "example.com/app:latest";
const FIXED: &str = "example.com/app:2";
const IS_PINNED: &str = "object.spec.containers.all(c, !c.image.endsWith(':latest'))";
const DEPLOYMENT_CONTROLLER: &str = "system:serviceaccount:kube-system:deployment-controller";

fn validating_policy(name: &str, rules: Value, expression: &str, more: Value) -> Value {
    let spec = json!({"validationActions": ["Deny"], "matchConstraints": {"resourceRules": [rules]},
        "validations": [{"expression": expression, "message": format!("{name} says no")}]});
    object("policies.kyverno.io/v1", "ValidatingPolicy", name, with(spec, more))
}

/// A template whose one violation has these conditions, and a constraint that matches `matching`.
fn constraint(kind: &str, conditions: &str, matching: Value) -> [Value; 2] {
    let name = kind.to_lowercase();
    let rego = format!("package {name}\nviolation[{{\"msg\": \"{name} says no\"}}] {{\n{conditions}\n}}");
    let targets = json!([{"target": "admission.k8s.gatekeeper.sh", "rego": rego}]);
    let template = json!({"crd": {"spec": {"names": {"kind": kind}}}, "targets": targets});
    [
        object("templates.gatekeeper.sh/v1", "ConstraintTemplate", &name, template),
        object("constraints.gatekeeper.sh/v1beta1", kind, &name, json!({"match": matching})),
    ]
}

fn workload(kind: &str, image: &str, more: Value) -> Value {
    let labels = json!({"app": kind.to_lowercase()});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": image}]}});
    let (version, spec) = match kind {
        "Job" => ("batch/v1", json!({"template": with(template, json!({"spec": {"restartPolicy": "Never"}}))})),
        _ => ("apps/v1", json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template})),
    };
    with(within("default", object(version, kind, "web", spec)), more)
}

/// Each enforces pinned images in the namespace of its name.
fn policies() -> Vec<Value> {
    let only = |name: &str| json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let on_pods = rule("", &["*"], &["pods"]);
    let resources = json!({"resources": {"kinds": ["Pod"], "namespaces": ["classic"]}});
    let validate = json!({"failureAction": "Enforce", "allowExistingViolations": false, "cel": {"expressions": [{"expression": IS_PINNED}]}});
    let classic = json!({"rules": [{"name": "pinned", "match": {"any": [resources]}, "validate": validate}]});
    let assign = json!({"applyTo": [{"groups": [""], "versions": ["v1"], "kinds": ["Pod"]}], "match": {"namespaces": ["gatekeeper"]},
        "location": "spec.containers[name: *].workingDir", "parameters": {"assign": {"value": "/srv"}}});
    let mut all = vec![
        validating_policy(
            "pinned",
            on_pods,
            IS_PINNED,
            json!({"matchConstraints": {"namespaceSelector": only("kyverno")}}),
        ),
        object("kyverno.io/v1", "ClusterPolicy", "classic", classic),
        object("mutations.gatekeeper.sh/v1", "Assign", "folder", assign),
        with(
            tools::library("no-latest-tag"),
            json!({"spec": {"matchConstraints": {"namespaceSelector": only("library")}}}),
        ),
    ];
    let kinds = json!([{"apiGroups": ["", "apps", "batch"], "kinds": ["Pod", "Deployment", "ReplicaSet", "StatefulSet", "Job"]}]);
    let is_latest = "spec := object.get(input.review.object.spec, \"template\", input.review.object).spec\nendswith(spec.containers[_].image, \":latest\")";
    all.extend(constraint("Latest", is_latest, json!({"kinds": kinds, "namespaces": ["gatekeeper"]})));
    all
}

/// A namespace of the test cluster, in which the test stands in for the kubelet.
struct Tenant<'a>(&'a Cluster, &'a str);

impl Tenant<'_> {
    async fn list(&self, path: &str) -> Vec<Value> {
        let (group, resource) = path.rsplit_once('/').unwrap();
        let mut list = self.0.get(&format!("{group}/namespaces/{}/{resource}", self.1)).await.json();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    /// Marks the pods of a workload as ready or as succeeded, until they have these images.
    async fn run_until(&self, app: &str, phase: &str, images: &[&str]) {
        eventually(&format!("the pods of the {app} in {} have {images:?}", self.1), async || {
            let pods = self.list(&format!("/api/v1/pods?labelSelector=app%3D{app}")).await;
            for pod in pods.iter().filter(|pod| pod["status"]["phase"] != phase) {
                let status = json!({"status": {"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]}});
                let path =
                    format!("/api/v1/namespaces/{}/pods/{}/status", self.1, pod["metadata"]["name"].as_str().unwrap());
                self.0.send("PATCH", &path, &status).await;
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            pods.iter().map(|pod| &pod["spec"]["containers"][0]["image"]).eq(images)
        })
        .await;
    }

    fn workload(&self, kind: &str, app: &str) -> Value {
        let labels = json!({"app": app});
        let mut more = json!({"metadata": {"name": app, "namespace": self.1}, "spec": {"template": {"metadata": {"labels": labels}}}});
        if kind != "Job" {
            more["spec"]["selector"] = json!({"matchLabels": labels});
        }
        workload(kind, OLD, more)
    }

    async fn change(&self, method: &str, kind: &str, app: &str, subresource: &str, body: Value) {
        let reply = self.0.send(method, &(Cluster::location(&self.workload(kind, app)) + subresource), &body).await;
        assert!(reply.status < 300, "{method} {app} in {}: {}", self.1, reply.text());
    }

    async fn start_workloads(&self) {
        self.0.create(&namespace(self.1, json!({}))).await;
        for (kind, app) in WORKLOADS {
            self.0.create(&self.workload(kind, app)).await;
        }
        for (kind, app) in WORKLOADS {
            self.run_until(app, "Running", if kind == "Job" { &[OLD] } else { &[OLD, OLD] }).await;
        }
    }

    async fn wind_down(&self) {
        let fix = json!({"template": {"spec": {"containers": [{"name": "app", "image": FIXED}]}}});
        let zero = json!({"spec": {"replicas": 0}});
        self.change("PATCH", "Deployment", "fixed", "", json!({"spec": with(fix.clone(), json!({"replicas": 1}))}))
            .await;
        self.change("PATCH", "StatefulSet", "fixed-set", "", json!({"spec": fix})).await;
        self.change("PATCH", "Deployment", "scaled", "/scale", zero.clone()).await;
        self.change("PATCH", "StatefulSet", "scaled-set", "", zero).await;
        self.change("DELETE", "Deployment", "orphaned", "", json!({"propagationPolicy": "Orphan"})).await;
        self.change("DELETE", "Job", "deleted", "", json!({"propagationPolicy": "Foreground"})).await;
        self.run_until("fixed", "Running", &[FIXED]).await;
        self.run_until("fixed-set", "Running", &[FIXED, FIXED]).await;
        self.run_until("finished", "Succeeded", &[OLD]).await;
        for app in ["scaled", "scaled-set", "deleted"] {
            self.run_until(app, "Running", &[]).await;
        }
        self.0.wait_for(&self.workload("Job", "finished"), "/status/succeeded", 1).await;

        for resource in [
            "/apis/apps/v1/deployments",
            "/apis/apps/v1/statefulsets",
            "/apis/batch/v1/jobs",
            "/apis/apps/v1/replicasets",
        ] {
            let (group, name) = resource.rsplit_once('/').unwrap();
            let path = format!("{group}/namespaces/{}/{name}", self.1);
            let reply = self.0.send("DELETE", &path, &json!({"propagationPolicy": "Foreground"})).await;
            assert_eq!(reply.status, 200, "{}", reply.text());
            eventually(&format!("{path} is empty"), async || self.list(resource).await.is_empty()).await;
        }
        eventually("no pod is left", async || self.list("/api/v1/pods").await.is_empty()).await;
    }
}

const WORKLOADS: [(&str, &str); 7] = [
    ("Deployment", "fixed"),
    ("Deployment", "scaled"),
    ("Deployment", "orphaned"),
    ("StatefulSet", "fixed-set"),
    ("StatefulSet", "scaled-set"),
    ("Job", "finished"),
    ("Job", "deleted"),
];

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager and kubectl"]
async fn real_controllers_fix_finish_scale_down_and_delete_workloads_that_a_new_policy_refuses() {
    let site = site(&[validating("first", "true", json!({}))]);
    let (cluster, _server) = laptop(&site, &[]).await;
    let _controllers = Process::start(Command::new("kube-controller-manager").arg(cluster.kubeconfig("admin")).args([
        "--controllers=deployment,replicaset,statefulset,job,garbagecollector",
        "--use-service-account-credentials",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=200",
    ]));
    let tenants = ["kyverno", "classic", "gatekeeper", "library"].map(|name| Tenant(&cluster, name));
    join_all(tenants.iter().map(Tenant::start_workloads)).await;

    site.write_documents("enforced.yaml", &policies());
    for Tenant(_, name) in tenants.iter() {
        let unpinned = super::image(within(name, pod("new")), OLD);
        eventually("the policy is enforced", async || {
            cluster.dry_run(&unpinned).await.text().contains("denied the request")
        })
        .await;
    }
    let violating = within("gatekeeper", workload("Deployment", OLD, json!({})));
    eventually("workloads are judged", async || cluster.dry_run(&violating).await.status == 403).await;
    join_all(tenants.iter().map(Tenant::wind_down)).await;
}

async fn allows(server: &Tollgate, user: &str, old: &Value, changes: Value) -> bool {
    let update = sent_by(user, review("UPDATE", &with(old.clone(), changes), old));
    server.validate(&update).await["allowed"] == true
}

#[tokio::test]
async fn only_an_update_that_does_nothing_but_wind_down_is_excused() {
    let on_deployments = rule("apps", &["CREATE", "UPDATE"], &["deployments"]);
    let pinned = IS_PINNED.replace("spec.", "spec.template.spec.");
    let is_latest = "# It does not read userInfo.\nendswith(input.review.object.spec.template.spec.containers[_].image, \":latest\")";
    let kyverno = vec![validating_policy("pinned", on_deployments.clone(), &pinned, json!({}))];
    let metadata = json!({"finalizers": ["a", "b"], "ownerReferences": [{"name": "owner"}]});
    let old = workload("Deployment", OLD, json!({"metadata": metadata}));
    let applied = json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"}, "generation": 2});
    let other_image = json!({"spec": {"containers": [{"name": "app", "image": "other:latest"}]}});
    let banned = json!({"matchConditions": [{"name": "web", "expression": "object.metadata.name == 'web'"}]});
    let by_condition = vec![validating_policy("banned", on_deployments.clone(), "false", banned)];
    let elsewhere = "namespaceObject.metadata.name != 'default'";
    let by_namespace =
        vec![validating_policy("elsewhere", on_deployments, elsewhere, json!({})), namespace("default", json!({}))];
    for documents in [kyverno, by_condition, by_namespace, constraint("Latest", is_latest, json!({})).into()] {
        let site = site(&documents);
        let server = site.start("serve", &[]).await;
        for (changes, expected) in [
            (json!({"spec": {"replicas": 0}}), true),
            (json!({"spec": {"replicas": 1}, "metadata": applied}), true),
            (json!({"metadata": {"finalizers": ["b"]}}), true),
            (json!({"metadata": {"finalizers": null, "ownerReferences": null}}), true),
            (json!({}), false),
            (json!({"spec": {"replicas": 3}}), false),
            (json!({"spec": {"replicas": 3}, "metadata": {"finalizers": null}}), false),
            (json!({"spec": {"replicas": 1, "template": other_image}}), false),
            (json!({"spec": {"replicas": 1}, "metadata": {"labels": {"a": "b"}}}), false),
            (json!({"spec": {"replicas": 1}, "metadata": {"annotations": {"a": "b"}}}), false),
            (json!({"metadata": {"finalizers": ["c"]}}), false),
        ] {
            assert_eq!(allows(&server, "developer", &old, changes.clone()).await, expected, "{changes}");
        }
    }
}

#[tokio::test]
async fn a_policy_about_the_update_or_about_who_makes_it_still_refuses() {
    let (fewer, unfinalized) = (json!({"spec": {"replicas": 1}}), json!({"metadata": {"finalizers": null}}));
    let old = workload("Deployment", OLD, json!({"metadata": {"finalizers": ["a"]}}));
    let [writes, updates] = [&["CREATE", "UPDATE"][..], &["UPDATE"]].map(|it| rule("apps", it, &["deployments"]));
    let kyverno = |rules: &Value, expression| vec![validating_policy("p", rules.clone(), expression, json!({}))];
    let admins_only = "object.metadata.name != 'web' || request.userInfo.username == 'admin'";
    let is_stranger = "input.review.object.metadata.name == \"web\"\ninput.review.userInfo.username != \"admin\"";
    for (documents, changes, for_controllers) in [
        (kyverno(&writes, "object.spec.replicas >= 2"), &fewer, false),
        (kyverno(&writes, "oldObject == null || has(object.metadata.finalizers)"), &unfinalized, false),
        (kyverno(&writes, "has(object.metadata.labels) && object.spec.replicas >= 2"), &fewer, true),
        (kyverno(&writes, "has(object.metadata.labels) && has(object.metadata.finalizers)"), &unfinalized, true),
        (kyverno(&rule("apps", &["*"], &["deployments"]), "request.namespace != 'default'"), &fewer, true),
        (kyverno(&updates, "object.metadata.name != 'web'"), &fewer, false),
        (kyverno(&writes, "false"), &fewer, true),
        (kyverno(&writes, admins_only), &fewer, true),
        (constraint("Admins", is_stranger, json!({})).into(), &unfinalized, true),
        (native("p", json!({"matchConstraints": {"resourceRules": [writes]}, "validations": [{"expression": "object.metadata.name != 'web'"}]}), json!({})).into(), &fewer, false),
    ] {
        let site = site(&documents);
        let server = site.start("serve", &[]).await;
        assert!(!allows(&server, "developer", &old, changes.clone()).await, "{documents:?}");
        assert_eq!(allows(&server, DEPLOYMENT_CONTROLLER, &old, changes.clone()).await, for_controllers, "{documents:?}");
    }
}

#[tokio::test]
async fn the_deployment_controller_keeps_an_old_replica_set_in_step_but_not_past_a_limit_on_replicas() {
    let old = workload("ReplicaSet", OLD, json!({}));
    let is_outside = "count({input.review.object.spec.replicas} & {3, 4, 5}) == 0";
    for (conditions, changes, expected) in [
        ("input.review.object", json!({"spec": {"minReadySeconds": 5}, "metadata": {"annotations": {"a": "b"}}}), true),
        ("input.review.object", json!({"spec": {"replicas": 900}}), true),
        ("input.review.object", json!({"metadata": {"labels": {"a": "b"}}}), false),
        (is_outside, json!({"spec": {"replicas": 0}}), true),
        (is_outside, json!({"spec": {"replicas": 900}}), false),
    ] {
        let site = site(&constraint("Rule", conditions, json!({})));
        let server = site.start("serve", &[]).await;
        assert_eq!(
            allows(&server, DEPLOYMENT_CONTROLLER, &old, changes.clone()).await,
            expected,
            "{conditions}: {changes}"
        );
    }
}

#[tokio::test]
async fn a_policy_on_every_operation_refuses_a_deletion_only_if_it_is_written_for_one() {
    for (operations, expression, expected) in [
        ("*", IS_PINNED, true),
        ("DELETE", IS_PINNED, false),
        ("*", "false", false),
        ("*", "request.operation != 'DELETE' && has(object.spec)", false),
        ("*", "object != null", false),
    ] {
        let site = site(&[validating_policy("p", rule("", &[operations], &["pods"]), expression, json!({}))]);
        let deletion = review("DELETE", &Value::Null, &super::image(pod("web"), OLD));
        assert_eq!(site.start("serve", &[]).await.validate(&deletion).await["allowed"], expected, "{expression}");
    }
}
