//! What the chart makes of its values: the pods' settings, the permissions for policies, and adoption.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};
use tollgate_policy::built_in;

use crate::{assert_contains, site};

const DEPLOYMENTS: [&str; 4] = ["gateway", "controller", "worker-default", "redis"];

/// The objects of a release named `tollgate`.
#[derive(Debug)]
struct Release(Vec<Value>);

impl Release {
    fn try_new(values: &Value) -> Result<Self, String> {
        let site = site(&[]);
        std::fs::write(site.path("values.json"), values.to_string()).unwrap();
        let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
        let output = Command::new("helm")
            .args(["template", "tollgate", chart, "--namespace=gate", "--kube-version=1.34.0", "--values"])
            .arg(site.path("values.json"))
            .output()
            .unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        let documents = tollgate_policy::files::parse("chart", &output.stdout).unwrap();
        Ok(Self(documents.into_iter().map(|document| document.json).collect()))
    }

    fn new(values: &Value) -> Self {
        Self::try_new(values).unwrap()
    }

    fn object(&self, kind: &str, suffix: &str) -> &Value {
        let name = format!("tollgate-{suffix}");
        self.0.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name.as_str()).unwrap()
    }

    fn pod(&self, suffix: &str) -> &Value {
        &self.object("Deployment", suffix)["spec"]["template"]
    }

    fn arguments(&self, suffix: &str) -> Vec<String> {
        strings(&self.pod(suffix)["spec"]["containers"][0]["args"])
    }

    /// Gives each resource on which the role has the verb, as `group/resource`.
    fn allowed(&self, role: &str, verb: &str) -> BTreeSet<String> {
        let mut allowed = BTreeSet::new();
        for rule in self.object("ClusterRole", role)["rules"].as_array().unwrap() {
            if strings(&rule["verbs"]).iter().any(|it| it == verb) {
                for group in strings(&rule["apiGroups"]) {
                    allowed.extend(strings(&rule["resources"]).iter().map(|resource| format!("{group}/{resource}")));
                }
            }
        }
        allowed
    }
}

fn strings(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

/// Gives the resources on which a role gains a verb through these values, in order and joined with spaces.
fn gained(mut values: Value, role: &str, verb: &str) -> String {
    values["rbac"] = json!({"counted": [], "audited": []});
    let before = Release::new(&json!({"rbac": values["rbac"]})).allowed(role, verb);
    let after = Release::new(&values).allowed(role, verb);
    after.difference(&before).cloned().collect::<Vec<_>>().join(" ")
}

fn with_file(text: &str) -> Value {
    json!({"policies": {"a.yaml": text}})
}

fn audited(text: &str) -> Value {
    json!({"policies": {"a.yaml": text}, "audit": {"interval": "1h"}})
}

#[test]
#[ignore = "needs helm"]
fn only_gateways_use_the_hosts_network_and_they_still_reach_workers_and_redis() {
    let release = Release::new(&json!({"hostNetwork": true, "gateway": {"hostPorts": {"https": 10260}}}));
    for name in DEPLOYMENTS {
        assert_eq!(release.pod(name)["spec"]["hostNetwork"] == true, name == "gateway");
    }
    let pod = &release.pod("gateway")["spec"];
    assert_eq!(pod["dnsPolicy"], "ClusterFirstWithHostNet");
    assert_eq!(
        pod["containers"][0]["ports"],
        json!([{"name": "https", "containerPort": 10260}, {"name": "ops", "containerPort": 19080}])
    );
    assert_contains(&release.arguments("gateway").join(" "), "--listen=:10260");
    assert_contains(&release.arguments("gateway").join(" "), "--ops-listen=:19080");
    let strategy = &release.object("Deployment", "gateway")["spec"]["strategy"];
    assert_eq!(strategy["rollingUpdate"], json!({"maxUnavailable": 1, "maxSurge": 0}));

    let nodes = json!({"ipBlock": {"cidr": "192.0.2.0/24"}});
    let narrowed = Release::new(&json!({"hostNetwork": true, "networkPolicy": {"nodes": [nodes]}}));
    for (role, peers) in [("worker", "/spec/ingress/1/from"), ("redis", "/spec/ingress/0/from")] {
        assert!(release.object("NetworkPolicy", role).pointer(peers).is_none());
        assert!(narrowed.object("NetworkPolicy", role).pointer(peers).unwrap().as_array().unwrap().contains(&nodes));
    }
}

#[test]
#[ignore = "needs helm"]
fn affinity_reaches_every_pod_and_labels_and_annotations_all_but_redis() {
    let term = json!({"matchExpressions": [{"key": "system", "operator": "Exists"}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let release = Release::new(
        &json!({"affinity": affinity, "podLabels": {"cost": 20261231}, "podAnnotations": {"scrape": true}}),
    );
    for name in DEPLOYMENTS {
        let pod = release.pod(name);
        assert_eq!(pod["spec"]["affinity"], affinity);
        assert_eq!(pod["metadata"]["labels"]["cost"] == "20261231", name != "redis");
        assert_eq!(pod["metadata"]["annotations"]["scrape"] == "true", name != "redis");
    }
}

#[test]
#[ignore = "needs helm"]
fn a_value_that_would_break_the_release_is_refused() {
    for (values, expected) in [
        (json!({"podLabels": {"app.kubernetes.io/component": "a"}}), "cannot set app.kubernetes.io/component"),
        (json!({"podLabels": {"tollgate.dev/pool": "a"}}), "cannot set tollgate.dev/pool"),
        (json!({"hostNetwork": true, "gateway": {"hostPorts": {"https": 19080}}}), "must differ"),
        (json!({"gateway": {"hostPorts": {"https": 443}}}), "https"),
        (json!({"adopt": ["kubewarden"]}), "adopt"),
        (json!({"adopt": "gatekeeper,kubewarden"}), "adopt"),
        (json!({"kyverno": {"config": "kyverno"}}), "config"),
    ] {
        assert_contains(&Release::try_new(&values).unwrap_err(), expected);
    }
}

#[test]
#[ignore = "needs helm"]
fn a_release_that_reuses_older_values_renders_as_the_defaults_do() {
    for (adopt, on_host) in [(Value::Null, Value::Null), (json!("gatekeeper,kyverno"), json!(true))] {
        let mut values = json!({"adopt": adopt, "hostNetwork": on_host, "redis": {"passwordSecret": "own"}});
        let usual = Release::new(&values);
        // Helm removes a value that is null.
        for name in [
            "shadow",
            "gatekeeper",
            "kyverno",
            "affinity",
            "podLabels",
            "reports",
            "events",
            "workloadWarnings",
            "namespacePolicies",
        ] {
            values[name] = Value::Null;
        }
        values["gateway"] = json!({"hostPorts": null});
        values["networkPolicy"] = json!({"nodes": null});
        assert_eq!(Release::new(&values).0, usual.0);
    }
}

#[test]
#[ignore = "needs helm"]
fn a_second_rendering_cannot_replace_the_redis_password_and_changes_nothing_else() {
    let [first, second] = [Release::new(&json!({})), Release::new(&json!({}))];
    assert_eq!(first.object("Secret", "redis")["immutable"], true);
    for (one, other) in first.0.iter().zip(&second.0) {
        assert_eq!(one == other, one["kind"] != "Secret");
    }
}

const READERS: [(&str, &str); 9] = [
    (
        "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, spec: {paramKind: {apiVersion: a.io/v1, kind: Proxy}}}",
        "a.io/proxies",
    ),
    (
        "apiVersion: v1\nkind: List\nitems:
- {apiVersion: tollgate.dev/v1, kind: AdmissionPolicy, spec: {parts: [{reads: [{apiVersion: a.io/v1, kind: Mouse}]}]}}
- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {group: a.io, names: {kind: Mouse, plural: mice}}}",
        "a.io/mice",
    ),
    (
        "{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, spec: {sync: {syncOnly: [{kind: Endpoints}, {kind: Secret}]}}}\n---
{apiVersion: syncset.gatekeeper.sh/v1alpha1, kind: SyncSet, spec: {gvks: [{group: apps, kind: Deployment}]}}",
        "/endpoints apps/deployments",
    ),
    (
        r#"apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  annotations:
    metadata.gatekeeper.sh/requires-sync-data: |
      "[[{"groups": ["batch"], "versions": ["v1"], "kinds": ["Job"]}]]"
spec:
  targets:
    - rego: data.inventory.namespace[_][_].Ingress; data.inventory.cluster["a.io/v1"]["Team"]"#,
        "a.io/teams batch/jobs networking.k8s.io/ingresses",
    ),
    (
        "apiVersion: kyverno.io/v1\nkind: ClusterPolicy\nspec:\n  rules:
  - context:
    - apiCall: {urlPath: '/apis/apps/v1/namespaces/{{ a.\"b/c\" }}/deployments?limit=1'}
    - apiCall: {urlPath: /api/v1/namespaces/a/secrets/b}
    - apiCall: {urlPath: /api/v1/nodes/a/proxy}
    - apiCall: {urlPath: '/apis/batch/v1/{{ resource }}'}
    - apiCall: {urlPath: /apis/authentication.k8s.io/v1/tokenreviews, method: POST}
    validate: {foreach: [{context: [{configMap: {name: a}}]}]}",
        "/configmaps apps/deployments",
    ),
    (
        "apiVersion: kyverno.io/v1\nkind: ClusterPolicy\nspec:\n  rules:
  - exclude: {any: [{clusterRoles: [admin]}]}
    mutate: {patchStrategicMerge: {spec: {volumes: [{name: a, configMap: {name: a}}]}}}",
        "rbac.authorization.k8s.io/clusterrolebindings rbac.authorization.k8s.io/rolebindings",
    ),
    (
        "apiVersion: policies.kyverno.io/v1\nkind: ValidatingPolicy\nspec:\n  variables:
  - expression: resource.List(\"v1\", \"pods\", '') + resource.List(resource.ToGVR('apps/v1', 'DaemonSet'), '')
  - expression: resource.Get('v1', 'secrets', 'a', 'b') + resource.List('v1', '*', '')",
        "/pods apps/daemonsets",
    ),
    (
        r#"{"apiVersion": "kyverno.io/v2", "kind": "GlobalContextEntry", "spec": {"kubernetesResource": {"resource": "nodes"}}}"#,
        "/nodes",
    ),
    (
        "a: [\n---\n- 1\n---\n{apiVersion: kyverno.io/v1, kind: Policy, spec: text}\n---
{apiVersion: tollgate.dev/v1, kind: AdmissionPolicy, spec: {parts: 1, reads: [null, {apiVersion: v1, kind: Node}]}}",
        "/nodes",
    ),
];

#[test]
#[ignore = "needs helm"]
fn workers_may_watch_what_the_policies_read_but_no_secret_subresource_or_wildcard() {
    for (text, expected) in READERS {
        assert_eq!(gained(with_file(text), "worker", "watch"), expected, "{text}");
    }
    let library = json!({"library": {"unique-ingress-hosts": {"enabled": true}}});
    assert_eq!(gained(library.clone(), "worker", "watch"), "");
    assert_eq!(gained(library, "controller", "watch"), "networking.k8s.io/ingresses");
}

#[test]
#[ignore = "needs helm"]
fn the_controller_may_watch_what_quotas_count() {
    let quota = "{apiVersion: tollgate.dev/v1, kind: ClusterQuota, spec: {hard: {count/widgets.a.io: 1, secrets: 1, \
        count/secrets: 1, requests.a.io/gpu: 1, services.nodeports: 1, requests.storage: 1, \
        gpu.deviceclass.resource.k8s.io/devices: 1}}}";
    assert_eq!(
        gained(with_file(quota), "controller", "watch"),
        "/persistentvolumeclaims /pods /services a.io/widgets resource.k8s.io/resourceclaims"
    );
    assert_eq!(gained(with_file(quota), "worker", "watch"), "");
}

#[test]
#[ignore = "needs helm"]
fn only_a_controller_that_audits_may_list_what_the_policies_match_and_read() {
    let text = "apiVersion: tollgate.dev/v1\nkind: AdmissionPolicy\nspec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules:
    - {apiGroups: [''], operations: [CREATE], resources: [services, secrets, pods/exec, '*']}
    - {apiGroups: [''], operations: [DELETE], resources: [nodes]}\n---
{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: A, spec: {match: {kinds: [{apiGroups: ['*'], kinds: [Role, '*']}]}}}\n---
apiVersion: kyverno.io/v1\nkind: ClusterPolicy\nspec:\n  rules:
  - {match: {any: [{resources: {kinds: [a.io/v1/Widget, Deployment/scale]}}]}, validate: {message: a}}
  - {match: {resources: {kinds: [Job]}}, mutate: {patchStrategicMerge: {}}}";
    assert_eq!(gained(with_file(text), "controller", "list"), "");
    assert_eq!(
        gained(audited(text), "controller", "list"),
        "/configmaps /services a.io/widgets rbac.authorization.k8s.io/roles"
    );
    assert_eq!(gained(audited(text), "controller", "watch"), "/configmaps");
}

#[test]
#[ignore = "needs helm"]
fn the_chart_knows_the_group_and_the_resource_of_every_stored_built_in_kind() {
    let is_left_out = |kind: &str| kind.ends_with("Review") || ["Binding", "ComponentStatus", "Secret"].contains(&kind);
    let kinds: Vec<(&str, &str)> = built_in::kinds().filter(|(_, kind)| !is_left_out(kind)).collect();
    let names: Vec<&str> = kinds.iter().map(|(_, kind)| *kind).collect();
    let constraint = json!({
        "apiVersion": "constraints.gatekeeper.sh/v1beta1", "kind": "A", "spec": {"match": {"kinds": [{"kinds": names}]}},
    });
    let mut values = audited(&constraint.to_string());
    values["rbac"] = json!({"counted": [], "audited": []});
    let allowed = Release::new(&values).allowed("controller", "list");
    for (group, kind) in kinds {
        assert!(allowed.contains(&format!("{group}/{}", built_in::plural(kind))), "_needs.tpl lacks {kind}");
    }
}

#[test]
#[ignore = "needs helm"]
fn workers_and_the_controller_get_the_flags_of_the_adopted_engines_only() {
    let site = site(&[]);
    let gatekeeper = "--gatekeeper-namespace=gatekeeper-system --gatekeeper-exempt-namespaces=a,b-*";
    let kyverno = "--exception-namespaces=* --kyverno-config=kyverno/filters";
    for (adopt, shadow, expected, audits) in [
        (json!([]), false, String::new(), false),
        (json!(["kyverno"]), false, format!("--adopt=kyverno {kyverno}"), false),
        (json!(["gatekeeper"]), true, format!("--adopt=gatekeeper --shadow {gatekeeper}"), false),
        (json!("gatekeeper,kyverno"), false, format!("--adopt=gatekeeper,kyverno {gatekeeper} {kyverno}"), true),
    ] {
        let release = Release::new(&json!({
            "adopt": adopt, "shadow": shadow, "gatekeeper": {"exemptNamespaces": ["a", "b-*"]},
            "kyverno": {"exceptionNamespaces": ["*"], "config": "kyverno/filters"},
        }));
        for name in ["controller", "worker-default"] {
            let arguments = release.arguments(name);
            let starts = ["--adopt", "--shadow", "--gatekeeper", "--kyverno", "--exception"];
            let mut own = arguments.clone();
            own.retain(|it| starts.iter().any(|start| it.starts_with(*start)));
            assert_eq!(own.join(" "), expected);
            // Flags before --help are checked, and nothing is started.
            let output = site.command(&arguments[0], &[]).args(&arguments[1..]).arg("--help").output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        let worker = release.arguments("worker-default").join(" ");
        assert_contains(&worker, "--controller-user=system:serviceaccount:gate:tollgate-controller");
        assert_eq!(worker.contains("--controller-audits"), audits);
        assert_eq!(release.allowed("controller", "list").contains("apps/daemonsets"), audits);
    }
}

#[test]
#[ignore = "needs helm"]
fn only_the_controller_writes_adopted_objects_and_not_in_shadow_mode() {
    let both = |shadow: bool| json!({"adopt": ["gatekeeper", "kyverno"], "shadow": shadow});
    for role in ["worker", "controller"] {
        let watched = gained(both(true), role, "watch");
        for resource in ["customresourcedefinitions", "constraints.gatekeeper.sh/*", "kyverno.io/clusterpolicies"] {
            assert_contains(&watched, resource);
        }
    }
    for verb in ["create", "update"] {
        assert_eq!(gained(both(true), "controller", verb), "");
        assert_eq!(gained(both(false), "worker", verb), "");
    }
    let kyverno = json!({"adopt": ["kyverno"]});
    assert_eq!(gained(kyverno.clone(), "controller", "update"), "kyverno.io/*/status policies.kyverno.io/*/status");
    assert_eq!(gained(kyverno, "controller", "create"), "");
    assert_contains(&gained(both(false), "controller", "update"), "constraints.gatekeeper.sh/*/status");
    assert_contains(&gained(both(false), "controller", "create"), "customresourcedefinitions");
}

#[test]
#[ignore = "needs helm"]
fn editors_may_write_policies_only_if_the_value_says_so() {
    assert_eq!(Vec::from_iter(Release::new(&json!({})).allowed("edit", "create")), ["tollgate.dev/exceptionrequests"]);
    assert_eq!(gained(json!({"namespacePolicies": true}), "edit", "create"), "tollgate.dev/namespacepolicies");
}
