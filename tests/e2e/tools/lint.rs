//! `tollgate lint`.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use super::{ROOT, on, run, save};
use crate::site;

/// The checks that find something, and the report.
fn lint(documents: &[Value]) -> (Vec<String>, String) {
    let result = run(&site(documents), "lint policies -o json");
    let rows = result.json()["results"].as_array().unwrap().clone();
    assert!(rows.iter().all(|row| row["file"] == "policies/policies.yaml" && row["line"].is_u64()), "{rows:?}");
    assert_eq!(result.code == 0, rows.is_empty());
    (rows.iter().map(|row| row["findings"][0]["rule"].as_str().unwrap().to_owned()).collect(), result.out)
}

#[test]
fn a_file_that_would_stop_a_server_for_having_no_documents_is_found() {
    let site = site(&[validating("a", "true", json!({}))]);
    save(&site, "policies/kustomization.yaml", "");
    run(&site, "lint policies").gives(0, &[]);
    for text in ["", "# Later.\n", "\u{feff}---\r\n"] {
        save(&site, "policies/later.yaml", text);
        run(&site, "lint policies").gives(1, &["policies/later.yaml", "empty-file"]);
    }
}

#[test]
fn each_kind_of_mistake_is_found() {
    let images = "object.spec.containers.all(c, c.image != '')";
    let append = "[JSONPatch{op: 'add', path: '/spec/containers/-', value: {'name': 'proxy', 'image': 'a'}}]";
    let replicas = |resources| {
        validating("a", "object.spec.?replicas.orValue(0) <= 5", on("apps", &["CREATE", "UPDATE"], resources))
    };
    let [unbound, _] = native("a", json!({"validations": [{"expression": "true"}]}), json!({}));
    let variables = json!({"variables": [{"name": "all", "expression": "object.spec.containers"}]});
    for (document, check, part) in [
        (validating("a", "1 +", json!({})), "compile", "spec.validations[0].expression"),
        (validating("a", "true", json!({"failurPolicy": "Fail"})), "invalid", "failurPolicy"),
        (validating("a", "!has(object.spec.hostNetwrok)", json!({})), "unknown-field", "did you mean hostNetwork?"),
        (validating("a", "variables.all.all(c, has(c.livenessProbe.httpGt))", variables), "unknown-field", "httpGet"),
        (validating("a", "true", on("", &["CREATE"], &["pod"])), "unknown-resource", "pods"),
        (validating("a", "true", on("", &["CREATE"], &["deployments"])), "unknown-resource", "apps"),
        (quota("a", json!({"pods": 1, "count/deployments": 0}), json!({})), "unknown-resource", "apps"),
        (
            own("UniquenessPolicy", "a", json!({"resources": ["ingresses"], "keys": "['a']"})),
            "unknown-resource",
            "networking",
        ),
        (unbound, "unbound", "binding"),
        (mutating("a", append, json!({})), "not-idempotent", "/spec/containers"),
        (validating("a", images, json!({})), "subresource-bypass", "pods/ephemeralcontainers"),
        (replicas(&["deployments"]), "subresource-bypass", "deployments/scale"),
    ] {
        let (checks, report) = lint(&[document]);
        assert!(checks == [check] && report.contains(part), "{check}, {part}: {report}");
    }
    assert_eq!(lint(&[replicas(&["deployments", "deployments/scale"])]).0, [""; 0]);
    let excuse = json!({"metadata": {"annotations": {"lint.tollgate.dev/ignore": "subresource-bypass"}}});
    assert_eq!(lint(&[with(replicas(&["deployments"]), excuse)]).0, [""; 0]);
}

#[test]
fn a_kyverno_mutation_is_tried_twice_however_its_rule_narrows_the_match() {
    let selector = json!({"matchLabels": {"team": "shop"}});
    let narrowings = [
        json!({}),
        json!({"names": ["web"]}),
        json!({"selector": selector}),
        json!({"namespaceSelector": selector}),
        json!({"annotations": {"team": "shop"}}),
        json!({"namespaces": ["sh*"]}),
    ];
    let appends = json!({"patchesJson6902": "[{op: add, path: /spec/containers/-, value: {name: proxy, image: a}}]"});
    let sets = json!({"patchStrategicMerge": {"spec": {"automountServiceAccountToken": false}}});
    for narrowing in narrowings {
        for (mutate, expected) in [(&appends, &["not-idempotent"][..]), (&sets, &[])] {
            let resources = with(json!({"kinds": ["Pod"]}), narrowing.clone());
            let policy = json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy",
                "metadata": {"name": "a", "annotations": {"pod-policies.kyverno.io/autogen-controllers": "none"}},
                "spec": {"rules": [{"name": "b", "match": {"any": [{"resources": resources}]}, "mutate": mutate}]}});
            assert_eq!(lint(&[policy]).0, expected, "{narrowing}");
        }
    }
}

#[test]
fn one_mistake_hides_no_other() {
    let ended = json!({"policies": ["b"], "expiresAt": "2020-01-01T00:00:00Z", "matchConstraints": on("", &["*"], &["pods"])["matchConstraints"]});
    let documents = [
        validating("a", "true", json!({"pol": 1})),
        validating("b", "1 +", json!({})),
        own("PolicyException", "c", ended),
    ];
    assert_eq!(lint(&documents).0, ["invalid", "compile", "expired"]);
    run(&site(&documents), "lint policies").gives(2, &["3 problems"]);
    run(&site(&[pod("web")]), "lint policies").gives(2, &["no policy"]);
}

#[test]
fn the_library_and_the_examples_are_clean() {
    for folder in ["deploy/library", "examples"] {
        super::feed(super::tool(&site(&[]), "lint").arg(format!("{ROOT}/{folder}")), "").gives(0, &["0 problems"]);
    }
}
