//! A Secret's contents stay out of every report, wherever they stand and however the Secret is wrapped.

use serde_json::{Value, json};
use tollgate_rig::Site;
use tollgate_rig::fixtures::*;

use super::{check, deployment, feed, on, run, save, secret, stream, tool};
use crate::site;

const PLAIN: &str = "planted-0451";
const ENCODED: &str = "cGxhbnRlZC0wNDUx";

fn assert_private(site: &Site, object: &Value) {
    for format in ["text", "json", "junit", "sarif"] {
        let report = check(site, &format!("--explain --output {format}"), std::slice::from_ref(object));
        assert!(report.code < 2, "{}{}", report.out, report.err);
        report.lacks(PLAIN).lacks(ENCODED);
    }
}

#[test]
fn a_secret_shows_only_its_safe_fields() {
    let site = site(&[validating("any", "true", on("*", &["*"], &["*"]))]);
    let misplaced = json!({"stringdata": {"key": PLAIN}, "password": PLAIN, "spec": {"data": [PLAIN]}, "type": "Opaque",
        "metadata": {"data": {"key": ENCODED}, "labels": {"app": "shop", "copy": PLAIN}, "annotations": {"note": PLAIN}}});
    let mut object = with(secret("db", PLAIN), misplaced);
    object["stringData"][format!("key:{PLAIN}")] = Value::Null;
    object[format!("password={PLAIN}")] = "".into();
    assert_private(&site, &object);

    let mut shown = check(&site, "--explain --output json", &[object]).json()["results"][0]["object"].take();
    shown = with(shown, json!({"metadata": {"uid": null, "creationTimestamp": null}}));
    let metadata = json!({"name": "db", "namespace": "default", "labels": {"app": "shop", "copy": ""}, "annotations": {"note": ""}});
    assert_eq!(
        shown,
        json!({"apiVersion": "v1", "kind": "Secret", "type": "Opaque", "data": {"key": ""}, "metadata": metadata})
    );
}

#[test]
fn a_wrapped_or_misspelt_secret_is_not_shown_or_quoted() {
    let quoted = "[object, oldObject].filter(it, it != null).map(it, it.?inner.orValue(it).?data.key.orValue(''))[0]";
    let (all, fails) = (on("*", &["*"], &["*"]), format!("{{'': true}}[{quoted}]"));
    let site = site(&[
        policy(
            "quoter",
            with(all.clone(), json!({"validations": [{"expression": "false", "messageExpression": quoted}]})),
        ),
        validating("failing", &fails, all.clone()),
        validating("open", &fails, with(all, json!({"failurePolicy": "Ignore"}))),
    ]);
    let stored = with(secret("db", ""), json!({"stringData": null, "data": {"key": ENCODED}}));
    let about_pods = json!({"request": {"kind": {"kind": "Pod"}, "resource": {"resource": "pods"}}});
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": json!({"inner": stored}).to_string()});
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "List", "items": [stored]}),
        custom("Wrapper", "db", json!({"inner": {"apiVersion": "v1", "kind": "Secret", "strngData": stored["data"]}})),
        json!({"apiVersion": "v1", "kind": "SecretList", "items": [with(stored.clone(), json!({"kind": null}))]}),
        with(stored.clone(), json!({"apiVersion": "example.com/v1"})),
        with(custom("Wrapper", "db", json!({})), json!({"inner": stored, "metadata": {"annotations": applied}})),
        with(create(&stored), about_pods.clone()),
        with(review("DELETE", &Value::Null, &stored), about_pods),
    ];
    objects.extend(["secret", "SECRETS", "Secert"].map(|kind| create(&with(stored.clone(), json!({"kind": kind})))));
    objects.iter().for_each(|object| assert_private(&site, object));

    let reference = custom("Wrapper", "db", json!({"certificate": {"kind": "Secret", "name": "tls-keys"}}));
    check(&site, "--explain --output json", &[reference]).gives(1, &["tls-keys"]);
}

#[test]
fn what_a_mutation_copies_from_a_secret_is_not_shown() {
    let reads = json!({"paramKind": {"apiVersion": "v1", "kind": "Secret"}, "paramRef": {"name": "db"}});
    let copy = "[JSONPatch{op: 'add', path: '/spec/template/metadata/labels/copy', value: params.data.key}]";
    let quoting = json!({"validations": [{"expression": "false", "messageExpression": "object.metadata.labels.copy"}]});
    let site = site(&[
        with(secret("db", ""), json!({"stringData": null, "data": {"key": ENCODED}})),
        mutating("copier", copy, with(reads, on("apps", &["CREATE"], &["deployments"]))),
        mutating(
            "keyed",
            "[JSONPatch{op: 'add', path: '/' + object.data.key, value: 'x'}]",
            on("", &["CREATE"], &["secrets"]),
        ),
        policy("quoter", quoting),
    ]);
    assert_private(&site, &deployment("web", 1, &pod("web")));
    assert_private(&site, &secret("other", PLAIN));
}

#[test]
fn a_mistake_in_a_secrets_yaml_is_reported_without_its_text() {
    let site = site(&[validating("any", "true", json!({}))]);
    let head = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\n";
    for body in [
        format!("stringData: {{key={PLAIN}: a, key={PLAIN}: [b]}}"),
        format!("data: {{key={PLAIN}: '!'}}"),
        format!("stringData: {{key={PLAIN}: [a]}}"),
        format!("stringData:\n  key: @{PLAIN}"),
        format!("stringData:\n  key: *{PLAIN}"),
        format!("stringData:\n  key: \"\\{PLAIN}\""),
    ] {
        feed(&mut tool(&site, "check -"), format!("{head}{body}\n")).gives(2, &["<stdin>:"]).lacks(PLAIN).lacks("@");
    }
}

#[test]
fn convert_prints_no_param_that_has_a_secret() {
    let takes = json!({"paramKind": {"apiVersion": "example.com/v1", "kind": "Wrapper"}, "paramRef": {"name": "db"}});
    let site = site(&[validating("any", "true", takes)]);
    save(&site, "param.yaml", stream(&[custom("Wrapper", "db", secret("db", PLAIN))]));
    run(&site, "convert policies param.yaml").gives(0, &["AdmissionPolicy"]).lacks(PLAIN);
}
