//! `tollgate test`.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use super::{Run, run};
use crate::site;

fn suite(cases: Value) -> Value {
    json!({"apiVersion": "tollgate.dev/v1", "kind": "PolicyTest", "metadata": {"name": "pods"}, "base": pod("web"), "cases": cases})
}

fn test(suite: Value) -> Run {
    let site = site(&[
        validating("named", "object.metadata.name != 'bad'", json!({})),
        validating("gentle", "object.metadata.name != 'odd'", json!({"validationActions": ["Warn"]})),
        mutating("owner", "[JSONPatch{op: 'add', path: '/metadata/labels/owner', value: 'nobody'}]", json!({})),
    ]);
    site.write("test.yaml", format!("{suite:#}"));
    super::save(&site, "bad.yaml", pod("bad").to_string());
    run(&site, "test policies")
}

fn case(name: &str, expect: Value) -> Value {
    json!({"name": name, "object": {"metadata": {"name": name}}, "expect": expect})
}

#[test]
fn right_expectations_pass() {
    test(suite(json!([
        case("web", json!({"verdict": "allow", "mutated": true, "object": {"metadata": {"labels": {"owner": "nobody", "x": null}}}})),
        case("odd", json!({"verdict": "warn", "message": "gentle says"})),
        {"name": "from a file", "object": "../bad.yaml", "expect": {"verdict": "deny", "messages": ["named", "says no"]}},
    ])))
    .gives(0, &["passed: pods: from a file", "3 cases: 3 passed"]);
}

#[test]
fn each_wrong_expectation_fails_and_says_how() {
    for (name, expect, difference) in [
        ("bad", json!({"verdict": "allow"}), "the verdict is deny, not allow"),
        ("odd", json!({"verdict": "allow"}), "the verdict is warn, not allow"),
        ("web", json!({"verdict": "deny"}), "the verdict is allow, not deny"),
        ("bad", json!({"verdict": "deny", "message": "other"}), "no message has \"other\""),
        ("web", json!({"verdict": "allow", "mutated": false}), "something was mutated"),
        (
            "web",
            json!({"verdict": "allow", "object": {"metadata": {"labels": {"owner": "me"}}}}),
            "owner is \"nobody\", not \"me\"",
        ),
        ("web", json!({"verdict": "allow", "object": {"metadata": {"labels": {"owner": null}}}}), "not absent"),
        ("web", json!({"verdict": "allow", "pod": {"spec": {"containers": []}}}), "pod.spec.containers is"),
    ] {
        test(suite(json!([case(name, expect)]))).gives(1, &["policies/test.yaml:", difference, "1 failed"]);
    }
}

#[test]
fn a_suite_that_would_test_nothing_is_an_error() {
    let good = suite(json!([case("web", json!({"verdict": "allow"}))]));
    for (changes, cause) in [
        (json!({"cases": []}), "at least one case"),
        (json!({"kind": "PolicyTests"}), "the kind PolicyTest"),
        (json!({"cases": [case("web", json!({"verdict": "allow", "mesage": "x"}))]}), "mesage"),
        (json!({"cases": [case("web", json!({}))]}), "verdict"),
        (json!({"policies": ["../bad.yaml"]}), "no policy in force"),
        (json!({"policies": ["gone.yaml"]}), "gone.yaml"),
        (json!({"base": {"spec": {"hostNetwrok": true}}}), "did you mean hostNetwork?"),
    ] {
        test(with(good.clone(), changes)).gives(2, &[cause]);
    }
    run(&site(&[validating("alone", "true", json!({}))]), "test policies")
        .gives(2, &["no document of the kind PolicyTest"]);
}
