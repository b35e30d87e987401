//! `tollgate convert`. The other tests of this folder hold each converted policy to its original.

use serde_json::{Value, json};
use tollgate_rig::eventually;
use tollgate_rig::fixtures::*;

use super::{findings, fixture, image, object};
use crate::tools::{deployment, feed, run, save, tool};
use crate::{assert_contains, laptop, site};

#[test]
fn a_native_policy_becomes_one_for_each_binding_with_its_params() {
    let spec = json!({"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}, "validations": [{"expression": "object.metadata.name != params.data.name", "message": "no"}]});
    let reference =
        |name| json!({"paramRef": {"name": name, "namespace": "default", "parameterNotFoundAction": "Deny"}});
    let [policy, denying] = native("named", spec, reference("a"));
    let warning = with(
        denying.clone(),
        json!({"metadata": {"name": "gentle"}, "spec": with(reference("b"), json!({"validationActions": ["Warn"]}))}),
    );
    let mutating = native(
        "named",
        json!({"mutations": [json_patch("[JSONPatch{op: 'add', path: '/spec/hostname', value: 'a'}]")]}),
        json!({}),
    );
    let documents = [
        &[policy, denying, warning, config_map("a", json!({"name": "a"})), config_map("b", json!({"name": "b"}))],
        &mutating[..],
    ]
    .concat();
    assert_eq!(findings(&documents, "", &["a", "b", "c"].map(pod)), ["mutate; deny no", "mutate; warn no", "mutate"]);
    run(&site(&documents), "convert policies")
        .gives(0, &["name: named.gentle", "kind: ConfigMap", "watch v1 ConfigMap"]);
    run(&site(&documents), "convert --audit policies").gives(0, &["- Audit", "left out: "]).lacks("mutations");
}

#[test]
fn a_converted_native_policy_still_judges_the_removal_of_a_finalizer() {
    let (old, documents) = (
        tempfile::NamedTempFile::new().unwrap(),
        native("no", json!({"validations": [{"expression": "false", "message": "no"}]}), json!({})),
    );
    std::fs::write(&old, with(pod("web"), json!({"metadata": {"finalizers": ["example.com/keep"]}})).to_string())
        .unwrap();
    assert_eq!(findings(&documents, &format!("--old {}", old.path().display()), &[pod("web")]), ["deny no"]);
}

#[test]
fn what_kubectl_prints_converts_with_its_labels_and_annotations_unless_anything_is_refused() {
    let labels = json!({"team": "shop", "app.kubernetes.io/managed-by": "Helm"});
    let annotations = json!({"example.com/ticket": "7", "meta.helm.sh/release-name": "gate", "tollgate.dev/pool": "slow",
        "kubectl.kubernetes.io/last-applied-configuration": "{}"});
    let metadata = json!({"uid": "0451", "resourceVersion": "7", "managedFields": [], "labels": labels, "annotations": annotations});
    let stored = json!({"metadata": metadata, "status": {"byPod": []}});
    let items: Vec<_> = fixture("gatekeeper/registries.yaml").into_iter().map(|it| with(it, stored.clone())).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let convert = |more: &str| feed(&mut tool(&site(&[]), "convert --audit -"), format!("{list}\n---\n{more}"));
    let result = convert("");
    let [converted] = &tollgate_policy::files::parse("", result.gives(0, &[]).out.as_bytes()).unwrap()[..] else {
        panic!("{}", result.out)
    };
    let annotations = json!({"example.com/ticket": "7", "tollgate.dev/converted-from": format!("{}/own-registry", items[1]["kind"].as_str().unwrap())});
    assert_eq!(
        (&converted.json["metadata"], &converted.json["spec"]["validationActions"]),
        (&json!({"name": "own-registry", "labels": {"team": "shop"}, "annotations": annotations}), &json!(["Audit"]))
    );
    let generating = object("policies.kyverno.io/v1", "GeneratingPolicy", "clone", json!({}));
    for more in [generating.to_string(), validating("broken", "1 +", json!({})).to_string(), "a: [".into()] {
        assert_eq!(convert(&more).gives(2, &["not converted: <stdin>:", "nothing was printed"]).out, "");
    }
    run(&site(&[pod("web")]), "convert policies").gives(2, &["no policy in force"]);
}

#[test]
fn texts_and_numbers_come_back_from_the_yaml_as_they_were() {
    let odd = json!(["yes", "0644", "1_000", "null", "~", "", " a", "a: b", "1e3", "0x1f", "on", "a\n", " a\n\n b ", "\t", "\u{85}", "#", 1.5, 1e21, null, {"y": "n", "1": 2}]);
    let original = validating("odd", "true", json!({"parameters": {"all": odd}}));
    let printed = run(&site(&[original]), "convert policies").out;
    assert_eq!(
        tollgate_policy::files::parse("", printed.as_bytes()).unwrap()[0].json["spec"]["parameters"]["all"],
        odd
    );
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_converted_set_works_in_a_cluster() {
    let names = [
        "gatekeeper/registries.yaml",
        "gatekeeper/selectors.yaml",
        "gatekeeper/pull.yaml",
        "kyverno/team.yaml",
        "kyverno/listed-registries.yaml",
    ];
    let (source, site) = (site(&names.map(fixture).concat()), site(&[]));
    let (cluster, _server) = laptop(&site, &[]).await;
    cluster.create(&namespace("shop", json!({"tier": "live"}))).await;
    cluster.create(&config_map("settings", json!({"registries": "other.example.com"}))).await;
    save(&site, "converted.yaml", &run(&source, "convert policies").gives(0, &[]).out);
    cluster.kubectl(&["apply", "--validate=strict", "-f", site.path("converted.yaml").to_str().unwrap()]);
    cluster.kubectl(&["wait", "--for=condition=Ready", "admissionpolicies", "--all"]);

    let own = within("shop", image(pod("web"), "registry.example.com/web:1"));
    let says = async |object: &Value, part: &str| {
        eventually(part, async || cluster.dry_run(object).await.text().contains(part)).await
    };
    says(&image(pod("web"), "nginx"), "[own-registry] CEL: nginx is not from").await;
    says(&within("shop", deployment("web", 1, &own)), "Policy listed-registries failed: the registry is not listed")
        .await;
    let listed = json!({"data": {"registries": "registry.example.com"}});
    cluster.send("PATCH", "/api/v1/namespaces/default/configmaps/settings", &listed).await;
    says(&own, "\"team\":\"shop\"").await;
    assert_eq!(cluster.create(&own).await["spec"]["containers"][0]["imagePullPolicy"], "Always");

    let service = |name| {
        within("shop", object("v1", "Service", name, json!({"selector": {"app": "web"}, "ports": [{"port": 80}]})))
    };
    cluster.create(&service("first")).await;
    says(&service("second"), "[unique-selectors] first has this selector").await;
    cluster.send("DELETE", "/api/v1/namespaces/shop/services/first", &Value::Null).await;
    says(&service("second"), "clusterIP").await;
    assert_contains(
        &run(&site, &format!("audit {}", cluster.kubeconfig("admin"))).gives(0, &[]).out,
        "AdmissionPolicy/own-registry",
    );
}

#[test]
fn nothing_that_counts_or_mutates_is_printed_for_an_audit() {
    use tollgate_rig::fixtures::{own, quota, rate_limit, validating};
    let site = site(&[
        validating("checks", "false", json!({})),
        quota("counts", json!({"pods": 0}), json!({})),
        rate_limit("paces", 1, "1h", json!({})),
        own("AdmissionPolicy", "pulls", json!({"plugin": {"name": "AlwaysPullImages"}})),
    ]);
    let converted = run(&site, "convert --audit policies");
    converted.gives(0, &["left out: counts", "left out: paces", "left out: pulls"]);
    assert_eq!(converted.out.matches("apiVersion: tollgate.dev/v1").count(), 1, "{}", converted.out);
}
