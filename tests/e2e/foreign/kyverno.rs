//! Kyverno's policies.

mod audit_mode;
mod cli;
mod controllers;
mod filters;
mod libraries;
mod rules;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use super::{assert_refused, findings, fixture, image, object};
use crate::site;
use crate::tools::{check, deployment, run, save};

fn on_pods(kind: &str, spec: Value) -> Value {
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["pods"]});
    object("policies.kyverno.io/v1", kind, "it", with(json!({"matchConstraints": {"resourceRules": [rule]}}), spec))
}

fn requiring(expression: &str) -> Value {
    on_pods("ValidatingPolicy", json!({"validations": [{"expression": expression, "message": "no"}]}))
}

fn cluster_policy(rule: Value) -> Value {
    let usual = json!({"name": "The rule", "match": {"resources": {"kinds": ["Pod"]}}, "validate": {"cel": {"expressions": [{"expression": "false"}]}, "message": "no"}});
    object(
        "kyverno.io/v1",
        "ClusterPolicy",
        "it",
        json!({"validationFailureAction": "Enforce", "rules": [with(usual, rule)]}),
    )
}

fn exception(policy: &str, condition: &str) -> Value {
    let spec = json!({"policyRefs": [{"kind": "ValidatingPolicy", "name": policy}],
        "matchConditions": [{"name": "applies", "expression": condition}]});
    within("default", object("policies.kyverno.io/v1", "PolicyException", "pardon", spec))
}

fn workloads(pod: &Value) -> [Value; 3] {
    let job = json!({"spec": {"template": {"metadata": {}, "spec": pod["spec"]}}});
    [
        pod.clone(),
        deployment("web", 1, pod),
        object("batch/v1", "CronJob", "nightly", json!({"schedule": "@daily", "jobTemplate": job})),
    ]
}

#[test]
fn a_policy_on_pods_also_judges_their_controllers() {
    let pinned = "object.metadata.namespace == 'default' && object.spec.containers.all(c, c.image != 'object.spec')";
    let (good, bad) = (workloads(&pod("web")), workloads(&image(pod("web"), "object.spec")));
    let older = cluster_policy(json!({"validate": {"cel": {"expressions": [{"expression": pinned}]}}}));
    for policy in [requiring(pinned), older.clone()] {
        assert_eq!(findings(std::slice::from_ref(&policy), "", &good), [""; 3]);
        assert_eq!(findings(&[policy], "", &bad), ["deny no"; 3]);
    }
    let some = with(requiring(pinned), json!({"spec": {"autogen": {"podControllers": {"controllers": ["cronjobs"]}}}}));
    assert_eq!(findings(&[some], "", &bad), ["deny no", "", "deny no"]);
    let none =
        with(older, json!({"metadata": {"annotations": {"pod-policies.kyverno.io/autogen-controllers": "none"}}}));
    assert_eq!(findings(&[none], "", &bad), ["deny no", "", ""]);
    let pardon = own(
        "PolicyException",
        "all",
        json!({"policies": ["it"], "matchConstraints": {"resourceRules": [rule("*", &["*"], &["*"])]}}),
    );
    assert_eq!(findings(&[requiring(pinned), pardon], "", &bad), ["excepted all"; 3]);
}

#[test]
fn a_mutation_of_pods_reaches_their_templates() {
    check(&site(&fixture("kyverno/team.yaml")), "", &workloads(&pod("web"))).gives(
        0,
        &[
            "+ metadata.labels: {\"team\":\"default\"}",
            "+ spec.template.metadata.labels.team: \"default\"",
            "+ spec.jobTemplate.spec.template.metadata.labels: {\"team\":\"default\"}",
        ],
    );
}

#[test]
fn its_functions_and_lookups_give_what_kyverno_gives() {
    let digest = "0".repeat(64);
    let settings = labelled(config_map("settings", json!({"a": "b"})), json!({"kind": "real"}));
    for expression in [
        "[image('nginx').registry(), image('nginx').repository(), image('nginx').tag()] == ['index.docker.io', 'library/nginx', 'latest']",
        "image('localhost:5000/a/b:1').registry() == 'localhost:5000' && image('docker.io/a/b:1').identifier() == '1'",
        &format!(
            "cel.bind(i, parseImageReference('a.io/bb:1@sha256:{digest}'), i.containsDigest() && i.tag() == '' && i.identifier() == i.digest())"
        ),
        "isImage('a.io/bb') && !isImage('a.io/B') && !isImage('aa@sha256:1') && !isImage('')",
        "cel.bind(it, parseServiceAccount(request.userInfo.username), [it.Name, it.Namespace] == ['ci', 'tools']) && parseServiceAccount('alice').Name == ''",
        "object.spec.?missing.orValue(1) == 1 && object.spec.containers.orValue([]).size() == 1",
        "time.now() > timestamp('2026-01-01T00:00:00Z')",
        "resource.Get('v1', 'configmaps', object.metadata.namespace, 'settings').data.a == 'b'",
        "resource.Get(\"v1\",\n \"configmaps\", 'default', 'settings') != null // resource.Post(",
        "resource.List('v1', 'configmaps', '').items.size() == 1 && resource.List('v1', 'configmaps', 'default', {'kind': 'fake'}).items == []",
    ] {
        let flags = "--user system:serviceaccount:tools:ci";
        assert_eq!(findings(&[requiring(expression), settings.clone()], flags, &[pod("web")]), [""], "{expression}");
    }
    let conditions = json!({"spec": {"variables": [{"name": "tier", "expression": "namespaceObject.metadata.labels.tier"}],
        "matchConditions": [{"name": "live", "expression": "variables.tier == 'live'"}]}});
    for (flags, expected) in [("--namespace-labels=tier=live", "deny no"), ("--namespace-labels=tier=test", "")] {
        assert_eq!(findings(&[with(requiring("false"), conditions.clone())], flags, &[pod("web")]), [expected]);
    }
    check(&site(&[validating("own", "isImage('a')", json!({}))]), "", &[pod("web")])
        .gives(2, &["undeclared reference to 'isImage'"]);
}

#[test]
fn a_lookup_of_a_missing_object_is_an_error_that_denies() {
    let lookup = requiring("resource.Get('v1', 'configmaps', 'open').?data.orValue({}).size() == 0");
    let confined = with(lookup, json!({"kind": "NamespacedValidatingPolicy", "spec": {"failurePolicy": "Ignore"}}));
    for (namespace, code, said) in
        [("default", 0, "allowed"), ("shop", 1, r#"failed to get resource: "open" not found"#)]
    {
        let site = site(&[within(namespace, confined.clone()), config_map("open", json!({}))]);
        check(&site, "", &[within(namespace, pod("web"))]).gives(code, &[said]);
    }
}

#[test]
fn a_rule_matches_and_excludes_as_in_kyverno() {
    let annotated =
        with(pod("web-1"), json!({"metadata": {"labels": {"app": "shop"}, "annotations": {"a.io/b": "c"}}}));
    let objects = [annotated, within("live-1", pod("db")), within("live-1", config_map("web-2", json!({})))];
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "admins"},
        "roleRef": {"kind": "ClusterRole", "name": "admin"}, "subjects": [{"kind": "Group", "name": "ops"}]});
    let (pods, resources) =
        (json!({"resources": {"kinds": ["Pod"]}}), |description| json!({"match": {"resources": description}}));
    for (rule, expected) in [
        (resources(json!({"kinds": ["*"], "names": ["web-?"]})), "101"),
        (resources(json!({"kinds": ["v1/Config*"]})), "001"),
        (resources(json!({"namespaces": ["live-*"]})), "010"),
        (resources(json!({"annotations": {"a.io/*": "c"}})), "100"),
        (resources(json!({"selector": {"matchLabels": {"app": "sh*"}}})), "100"),
        (resources(json!({"namespaceSelector": {"matchLabels": {"tier": "live"}}})), "010"),
        (resources(json!({"operations": ["UPDATE"]})), "000"),
        (json!({"match": {"resources": null, "any": [pods, {"resources": {"kinds": ["ConfigMap"]}}]}}), "111"),
        (json!({"match": {"resources": null, "all": [pods, {"resources": {"names": ["db"]}}]}}), "010"),
        (json!({"exclude": {"any": [{"resources": {"namespaces": ["default"]}}]}}), "010"),
        (
            json!({"exclude": {"all": [{"resources": {"names": ["db"]}}, {"subjects": [{"kind": "Group", "name": "op?"}]}]}}),
            "100",
        ),
        (json!({"exclude": {"clusterRoles": ["admin"]}}), "000"),
        (json!({"exclude": {"clusterRoles": ["view"]}}), "110"),
        (json!({"celPreconditions": [{"name": "db", "expression": "object.metadata.name == 'db'"}]}), "010"),
    ] {
        let documents = [cluster_policy(rule.clone()), binding.clone(), namespace("live-1", json!({"tier": "live"}))];
        let said = findings(&documents, "--group ops", &objects);
        assert_eq!(
            said.iter()
                .map(|it| if it.is_empty() {
                    "0"
                } else if it == "deny no" {
                    "1"
                } else {
                    it
                })
                .collect::<String>(),
            expected,
            "{rule}"
        );
    }
    let exec = [cluster_policy(resources(json!({"kinds": ["Pod/exec"]})))];
    assert_eq!(
        [findings(&exec, "--subresource exec", &objects[..1]), findings(&exec, "", &objects[..1])].concat(),
        ["deny no", ""]
    );
    let overriding = json!({"validate": {"failureAction": "Audit", "failureActionOverrides": [{"action": "Enforce", "namespaces": ["live-*"]}]}});
    assert_eq!(findings(&[cluster_policy(overriding)], "", &objects), ["audit no", "deny no", ""]);
    let on_object = json!({"validate": {"cel": {"expressions": [{"expression": "object.spec.hostname == 'a'"}]}}});
    assert_eq!(findings(&[cluster_policy(on_object)], "--operation DELETE", &objects[..1]), [""]);
    let deletions = json!({"match": {"resources": null, "all": [pods, {"resources": {"operations": ["DELETE"]}}]}});
    assert_eq!(findings(&[cluster_policy(deletions)], "--operation DELETE", &objects[..1]), ["deny no"]);
}

#[test]
fn namespaced_policies_and_exceptions_reach_only_what_they_name() {
    let pods = [pod("web"), within("shop", pod("web"))];
    let lookup = "resource.List('v1', 'configmaps').items.size() > 0";
    let confined = within("shop", with(requiring(lookup), json!({"kind": "NamespacedValidatingPolicy"})));
    assert_eq!(findings(&[confined, config_map("open", json!({}))], "", &pods), ["", "deny no"]);
    let is_closed = "resource.List('v1', 'configmaps', request.namespace).items == []";
    for (end, expected) in [("2999-01-01T00:00:00Z", ""), ("2001-01-01T00:00:00Z", "deny no")] {
        let newer = json!({"policyRefs": [{"kind": "ValidatingPolicy", "name": "it"}], "expiresAt": end,
            "matchConditions": [{"name": "a", "expression": is_closed}]});
        let exception = object("policies.kyverno.io/v1", "PolicyException", "a", newer);
        assert_eq!(
            findings(&[requiring("false"), exception, config_map("open", json!({}))], "", &pods),
            ["deny no", expected]
        );
    }
    for (pattern, expected) in [("The rule", "excepted a"), ("*e r?le", "excepted a"), ("*e r?", "deny no")] {
        let older = json!({"exceptions": [{"policyName": "it", "ruleNames": [pattern]}], "match": {"any": [{"resources": {"namespaces": ["shop"]}}]}});
        let documents = [cluster_policy(json!({})), object("kyverno.io/v2", "PolicyException", "a", older)];
        assert_eq!(findings(&documents, "", &pods), ["deny no", expected]);
    }
}

#[test]
fn rules_whose_names_differ_only_in_case_and_punctuation_both_run() {
    let rules = ["Check_A", "check-a"].map(|name| cluster_policy(json!({"name": name}))["spec"]["rules"][0].take());
    let policy = with(cluster_policy(json!({})), json!({"spec": {"rules": rules}}));
    assert_eq!(findings(&[policy], "", &[pod("web")]), ["deny no; deny no"]);
}

#[test]
fn a_suite_sees_past_the_filters_and_skips_a_policy_whose_condition_is_ignored() {
    let condition = json!([{"name": "host", "expression": "object.spec.hostname == 'a'"}]);
    let site =
        site(&[with(requiring("false"), json!({"spec": {"failurePolicy": "Ignore", "matchConditions": condition}}))]);
    let pods = [with(within("kube-system", pod("named")), json!({"spec": {"hostname": "a"}})), pod("plain")];
    save(&site, "pods.yaml", crate::tools::stream(&pods));
    let results = [("named", "fail"), ("plain", "skip")]
        .map(|(pod, result)| json!({"policy": "it", "resources": [pod], "result": result}));
    let suite = json!({"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Test", "policies": ["policies"], "resources": ["pods.yaml"], "results": results});
    save(&site, "suite.yaml", suite.to_string());
    run(&site, "test suite.yaml").gives(0, &["2 passed"]);
}

#[test]
fn a_suite_gives_its_user_the_roles_that_it_names() {
    let site = site(&[cluster_policy(json!({"match": {"clusterRoles": ["dev"], "roles": ["shop:edit"]}}))]);
    save(&site, "pod.yaml", pod("web").to_string());
    let user = json!({"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "UserInfo", "clusterRoles": ["dev"], "roles": ["shop:edit"]});
    save(&site, "user.yaml", user.to_string());
    let suite = json!({"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Test", "policies": ["policies"], "resources": ["pod.yaml"],
        "userinfo": "user.yaml", "results": [{"policy": "it", "rule": "The rule", "result": "fail"}]});
    save(&site, "suite.yaml", suite.to_string());
    run(&site, "test suite.yaml").gives(0, &["1 passed"]);
}

#[test]
fn what_does_not_carry_over_is_refused_with_the_policy_the_field_and_the_reason() {
    for (document, field, reason) in [
        (cluster_policy(json!({"exclud": {}})), "spec.rules[0].exclud", "unknown field"),
        (requiring("resource.ToGVR('v1', object.kind) != null"), "spec.validations[0].expression", "literals"),
        (cluster_policy(json!({"match": {"resources": {"kinds": ["pod"]}}})), "spec.rules[0].match", "small letter"),
        (on_pods("ValidatingPolicy", json!({"mutations": []})), "spec.mutations", "unknown field"),
    ] {
        assert_refused(&[document], &["policies.yaml:", &format!("Policy \"it\": {field}: "), reason]);
    }
}
