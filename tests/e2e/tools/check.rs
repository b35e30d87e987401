//! `tollgate check`, without a cluster.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use super::{check, deployment, on, run, save, secret, stream};
use crate::site;

const ADD_OWNER: &str = "[JSONPatch{op: 'add', path: '/metadata/labels/owner', value: 'nobody'}]";

fn verdicts(report: &Value) -> Vec<&str> {
    report["results"].as_array().unwrap().iter().map(|row| row["verdict"].as_str().unwrap()).collect()
}

#[test]
fn mutation_comes_first_then_validation_then_quota() {
    let site = site(&[
        mutating("owner", ADD_OWNER, json!({})),
        validating("owned", "has(object.metadata.labels.owner) && object.metadata.name != 'bad'", json!({})),
        quota("few", json!({"pods": "2"}), json!({})),
    ]);
    // A refused object takes no quota, and one that comes again takes none twice.
    let pods = ["bad", "a", "a", "b", "c"].map(|name| labelled(pod(name), json!({"app": "web"})));
    save(&site, "apps/pods.yaml", stream(&pods));
    assert_eq!(
        verdicts(&run(&site, "check apps -o json").json()),
        ["denied", "allowed", "allowed", "allowed", "denied"]
    );
    run(&site, "check apps").gives(
        1,
        &[
            "apps/pods.yaml:2: denied: Pod default/bad\n",
            "AdmissionPolicy/owned: owned says no",
            "+ metadata.labels.owner: \"nobody\"",
            "apps/pods.yaml:10: denied: Pod default/c\n",
            "exceeded quota: few",
            "5 objects: 3 allowed, 2 denied",
        ],
    );
    check(&site, "", &pods[1..3]).gives(0, &["2 objects: 2 allowed"]);
}

#[test]
fn hundreds_of_mutations_run_in_the_order_of_their_pools_and_names() {
    let pool = |i: usize| ["b", "a"][i % 2];
    let mut policies = Vec::from_iter((0..300).map(|i| {
        let append = format!("[JSONPatch{{op: 'add', path: '/spec/containers/0/args/-', value: '{i}'}}]");
        mutating(&format!("m{i:03}"), &append, json!({"pool": pool(i)}))
    }));
    let order = Vec::from_iter((1..300).step_by(2).chain((0..300).step_by(2)).map(|i| i.to_string()));
    policies.push(validating(
        "in-order",
        &format!("object.spec.containers[0].args == ['first'] + {}", json!(order)),
        json!({}),
    ));
    let mut web = pod("web");
    web["spec"]["containers"][0]["args"] = json!(["first"]);
    check(&site(&policies), "", &[web]).gives(0, &["1 allowed"]);
}

#[test]
fn a_workloads_pod_is_judged_and_counts_once_for_each_replica() {
    let tcp = "object.spec.restartPolicy == 'Always' && request.userInfo.username.endsWith(':replicaset-controller')";
    let site = site(&[validating("usual", tcp, json!({})), quota("few", json!({"pods": "3"}), json!({}))]);
    check(&site, "", &[deployment("web", 3, &pod(""))]).gives(0, &["2 objects"]);
    check(&site, "", &[deployment("web", 4, &pod(""))])
        .gives(1, &["the Pod of Deployment default/web", "requested: pods=4"]);
    let template = json!({"spec": {"restartPolicy": "Never", "containers": pod("")["spec"]["containers"]}});
    let cron = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"},
        "spec": {"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}}});
    assert_eq!(verdicts(&check(&site, "-o json", &[cron]).json()), ["allowed", "allowed", "denied"]);
}

#[test]
fn flags_set_the_user_the_operation_and_the_old_object() {
    let tell = "[request.operation, request.namespace, request.userInfo.username, request.userInfo.groups.join('+'), \
        oldObject == null ? 'new' : oldObject.metadata.?labels.age.orValue('same'), request.?subResource.orValue('')].join(' ')";
    let spec = json!({"validations": [{"expression": "false", "messageExpression": tell}]});
    let site = site(&[policy("tell", with(on("", &["*"], &["pods", "pods/exec"]), spec))]);
    save(&site, "old.yaml", stream(&[labelled(pod("web"), json!({"age": "old"}))]));
    let web = with(pod("web"), json!({"metadata": {"namespace": null}}));
    for (flags, expected) in [
        ("", "CREATE default tollgate-user system:authenticated new"),
        ("-n shop --user alice --group dev", "CREATE shop alice dev+system:authenticated new"),
        ("--old old.yaml", "UPDATE default tollgate-user system:authenticated old"),
        ("--operation update", "UPDATE default tollgate-user system:authenticated same"),
        ("--operation DELETE", "DELETE default tollgate-user system:authenticated same"),
        ("--subresource exec", "CONNECT default tollgate-user system:authenticated new exec"),
    ] {
        check(&site, flags, std::slice::from_ref(&web)).gives(1, &[expected]);
    }
    check(&site, "--old old.yaml --operation UPDATE", &[pod("other")]).gives(2, &["--old has no object"]);
}

#[test]
fn what_cannot_be_judged_is_never_allowed() {
    let selector = json!({"matchConstraints": {"namespaceSelector": {"matchLabels": {"tier": "live"}}}, "failurePolicy": "Ignore"});
    let (site, web) = (site(&[validating("live", "false", selector)]), within("shop", pod("web")));
    let only = std::slice::from_ref(&web);
    check(&site, "", only).gives(2, &["undecided", "needs the Namespace \"shop\""]);
    check(&site, "--namespace-labels tier=live", only).gives(1, &["live says no"]);
    check(&site, "--namespace-labels=", only).gives(0, &[]);
    check(&site, "", &[web.clone(), namespace("shop", json!({"tier": "live"}))]).gives(1, &["live says no"]);
    check(&site, "", &[]).gives(2, &["no object to judge"]);
    run(&site, "check nowhere.yaml").gives(2, &["nowhere.yaml"]);
    site.write_documents("policies.yaml", &[validating("broken", "1 +", json!({"failurePolicy": "Ignore"}))]);
    check(&site, "", only).gives(2, &["policies.yaml:", "spec.validations[0].expression"]);
    site.write_documents("policies.yaml", &[namespace("shop", json!({}))]);
    check(&site, "", only).gives(2, &["no policy in force"]);
}

#[test]
fn explain_tells_why_each_policy_matched_or_not() {
    let site = site(&[
        validating("matching", "true", json!({})),
        validating("other-resource", "false", on("", &["CREATE"], &["services"])),
        validating(
            "other-label",
            "false",
            json!({"matchConstraints": {"objectSelector": {"matchLabels": {"a": "b"}}}}),
        ),
        validating(
            "other-name",
            "false",
            json!({"matchConditions": [{"name": "is-db", "expression": "request.name == 'db'"}]}),
        ),
        validating("pardoned", "false", json!({})),
        own(
            "PolicyException",
            "for-now",
            json!({"policies": ["pardoned"], "matchConstraints": on("", &["*"], &["pods"])["matchConstraints"]}),
        ),
    ]);
    let report = check(&site, "--explain -o json", &[pod("web")]).json();
    let lines = report["results"][0]["explanation"].as_array().unwrap();
    assert_eq!(lines.len(), 5);
    for (name, result, reason) in [
        ("matching", "allow", ""),
        ("other-resource", "skipped", "rule"),
        ("other-label", "skipped", "objectSelector"),
        ("other-name", "skipped", "is-db"),
        ("pardoned", "excepted", "for-now"),
    ] {
        let line = lines.iter().find(|line| line["policy"] == format!("AdmissionPolicy/{name}")).unwrap();
        assert!(line["result"] == result && line["reasons"].to_string().contains(reason), "{line}");
    }
    assert!(lines[0]["micros"].is_u64());
    check(&site, "--explain", &[pod("web")]).gives(0, &[" us  AdmissionPolicy/matching: it matches"]);
}

#[test]
fn a_policy_is_explained_as_skipped_only_if_none_of_its_rules_judged() {
    let rule = |name: &str, pod: &str| {
        json!({"name": name, "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
            "preconditions": {"all": [{"key": "{{request.name}}", "operator": "Equals", "value": pod}]},
            "validate": {"failureAction": "Enforce", "pattern": {"metadata": {"name": "?*"}}}})
    };
    let spec = json!({"background": false, "rules": [rule("of-web", "web"), rule("of-db", "db")]});
    let site = site(&[
        json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "named"}, "spec": spec}),
    ]);
    for (name, result) in [("web", "allow"), ("db", "allow"), ("cache", "skipped")] {
        let report = check(&site, "--explain -o json", &[pod(name)]).json();
        assert_eq!(report["results"][0]["explanation"][0]["result"], result, "{report}");
    }
}

#[test]
fn a_definition_among_the_manifests_gives_its_objects_their_resource_and_defaults() {
    let mut kind = definition(
        "Mouse",
        &["v1"],
        json!({"type": "object", "properties": {"size": {"type": "integer", "default": 3}}}),
    );
    kind["spec"]["names"]["plural"] = json!("mice");
    let site = site(&[validating("small", "object.spec.size < 3", on("example.com", &["CREATE"], &["mice"]))]);
    let objects = [custom("Mouse", "a", json!({})), custom("Mouse", "b", json!({"size": 1})), kind];
    assert_eq!(verdicts(&check(&site, "-o json", &objects).json()), ["allowed", "denied", "allowed"]);
}

#[test]
fn no_report_has_a_secrets_contents() {
    let secrets = on("", &["CREATE"], &["secrets"]);
    let quoting = json!({"validations": [{"expression": "false", "messageExpression": "object.data.key"}]});
    let site = site(&[
        policy("quoter", with(secrets.clone(), quoting)),
        validating("failing", "{'a': 1}[object.data.key] == 1", secrets.clone()),
        mutating(
            "copier",
            "[JSONPatch{op: 'add', path: '/metadata/labels/' + object.data.key, value: object.data.key}]",
            secrets,
        ),
    ]);
    let malformed = with(secret("b", ""), json!({"stringData": null, "data": {"key": "planted!"}}));
    for format in ["text", "json", "junit", "sarif"] {
        check(&site, &format!("--explain -o {format}"), &[secret("a", "planted"), malformed.clone()])
            .gives(2, &["quoter", "must be base64"])
            .lacks("planted")
            .lacks("cGxhbnRl");
    }
}

#[test]
fn policies_with_one_admission_condition_each_get_their_own_value_of_it() {
    let with_condition = |name, condition: &str, is_on: bool| {
        validating(name, "false", json!({"admissionCondition": condition, "parameters": {"on": is_on}}))
    };
    let site = site(&[
        with_condition("a", "params.on", false),
        with_condition("b", "params.on", true),
        with_condition("c", "request.name == 'web'", true),
        with_condition("d", "request.name == 'web'", false),
        with_condition("e", "request.name != 'web'", true),
    ]);
    check(&site, "", &[pod("web")]).gives(1, &["b says no", "c says no", "d says no"]).lacks("a says").lacks("e says");
    check(&site, "", &[pod("db")]).gives(1, &["b says no", "e says no"]).lacks("c says").lacks("d says");
}
