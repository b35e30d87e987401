//! ClusterPolicies in patterns and JMESPath, in what `kyverno apply` cannot show: updates, deletions, users and a cluster's
//! objects. crates/kyverno/tests/apply compares the rest with Kyverno.

use std::process::Command;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use super::{assert_refused, cluster_policy, findings, fixture, object};
use crate::site;
use crate::tools::{ROOT, check, feed, run, save, secret, stream};

fn validating(check: Value) -> Value {
    cluster_policy(json!({"name": "r", "validate": with(json!({"cel": null}), check)}))
}

fn mutating(mutate: Value) -> Value {
    cluster_policy(json!({"name": "r", "validate": null, "mutate": mutate}))
}

fn denying(key: &str, operator: &str, value: Value) -> Value {
    validating(json!({"deny": {"conditions": {"all": [{"key": key, "operator": operator, "value": value}]}}}))
}

fn with_rule(mut policy: Value, fields: Value) -> Value {
    policy["spec"]["rules"][0] = with(policy["spec"]["rules"][0].take(), fields);
    policy
}

fn needing_team() -> Value {
    validating(json!({"pattern": {"metadata": {"labels": {"team": "?*"}}}}))
}

#[test]
#[ignore = "needs kyverno"]
fn both_engines_pass_a_suite_with_every_sort_of_rule() {
    let folder = format!("{ROOT}/tests/e2e/foreign/policies/kyverno-rules");
    feed(Command::new("kyverno").args(["test", &folder]), "")
        .gives(0, &["17 tests passed and 0 tests failed"])
        .lacks("Excluded")
        .lacks("Want ")
        .lacks("Invalid Policy");
    run(&site(&[]), &format!("test {folder}")).gives(0, &["17 cases: 17 passed"]);
}

#[test]
fn a_policy_is_one_object_and_its_exception_another() {
    let documents =
        ["validations", "mutations", "exception"].map(|name| fixture(&format!("kyverno-rules/{name}.yaml"))).concat();
    let converted = run(&site(&documents), "convert policies");
    let count = |kind| converted.out.lines().filter(|line| *line == format!("kind: {kind}")).count();
    assert_eq!([count("AdmissionPolicy"), count("PolicyException")], [2, 1]);

    let objects = fixture("kyverno-rules/.kyverno-test/resources.yaml");
    check(&site(&documents), "", &objects)
        .gives(1, &["AdmissionPolicy/hygiene (autogen-registries): validation failure"]);
    let said = findings(&documents, "", &objects);
    assert_eq!(said[..2], ["mutate", "mutate; excepted shop.agents"]);
    assert!(said[2].contains("deny validation failure: The registry is not allowed."), "{}", said[2]);
}

#[test]
fn an_exception_of_tollgates_own_can_name_the_policy_or_one_part() {
    let excepting = |name| {
        own(
            "PolicyException",
            "it",
            json!({"policies": [name], "matchConstraints": {"resourceRules": [rule("*", &["*"], &["*"])]}}),
        )
    };
    let objects = [pod("web"), crate::tools::deployment("web", 1, &pod("web"))];
    for (name, denied) in [("it", [false, false]), ("it.r", [false, true]), ("it.r.controllers", [true, false])] {
        let said = findings(&[needing_team(), excepting(name)], "", &objects);
        assert_eq!(Vec::from_iter(said.iter().map(|it| it.starts_with("deny"))), denied, "{name}: {said:?}");
    }
}

#[test]
fn converting_for_an_audit_keeps_the_validating_rules_of_a_policy_that_also_mutates() {
    let mut policy = needing_team();
    let mutation =
        with_rule(mutating(json!({"patchStrategicMerge": {"spec": {"hostname": "a"}}})), json!({"name": "s"}));
    policy["spec"]["rules"].as_array_mut().unwrap().push(mutation["spec"]["rules"][0].clone());
    run(&site(&[policy]), "convert --audit policies")
        .gives(0, &["pattern", "- Audit", "left out: the parts of it"])
        .lacks("hostname")
        .lacks("Deny");
}

#[test]
fn an_update_passes_if_the_stored_object_broke_the_rule_too() {
    let (bad, good) = (labelled(pod("web"), json!({"a": "b"})), labelled(pod("web"), json!({"team": "a"})));
    let strict = with_rule(needing_team(), json!({"validate": {"allowExistingViolations": false}}));
    for (policy, old, code) in [(needing_team(), pod("web"), 0), (needing_team(), good, 1), (strict, pod("web"), 1)] {
        let site = site(&[policy]);
        save(&site, "old.yaml", stream(&[old]));
        check(&site, "--old old.yaml", std::slice::from_ref(&bad)).gives(code, &[]);
    }
}

#[test]
fn a_deletion_is_judged_by_deny_on_the_old_object_and_by_no_pattern() {
    let kept = labelled(pod("web"), json!({"keep": "yes"}));
    let policies = [denying("{{ request.object.metadata.labels.keep || '' }}", "Equals", json!("yes"))];
    assert_eq!(findings(&policies, "--operation DELETE", &[kept, pod("other")]), ["deny no", ""]);
    assert_eq!(findings(&[needing_team()], "--operation DELETE", &[pod("web")]), [""]);
    let by_user = cluster_policy(
        json!({"name": "r", "validate": {"cel": {"expressions": [{"expression": "request.userInfo.username == 'root'"}]}}}),
    );
    assert_eq!(findings(&[by_user], "--operation DELETE", &[pod("web")]), ["deny no"]);
}

#[test]
fn a_value_from_the_object_is_never_taken_for_a_variable_or_an_anchor() {
    let sly =
        |text: &str| with(pod("web"), json!({"metadata": {"annotations": {"note": text}}, "spec": {"hostname": text}}));
    let policy = with_rule(
        denying("a", "Equals", json!("a")),
        json!({"validate": {"message": "saw {{ request.object.metadata.annotations.note }}"}}),
    );
    assert_eq!(findings(&[policy], "", &[sly("{{ request.userInfo }}")]), ["deny saw {{ request.userInfo }}"]);
    // Kyverno skips the rule if the text of its failure has these words.
    let said = findings(
        &[validating(json!({"pattern": {"spec": {"hostname": "a"}}}))],
        "",
        &[sly("conditional anchor mismatch")],
    );
    assert_eq!(said, ["deny validation error: no. rule r failed at path /spec/hostname/"]);
}

#[test]
fn every_label_that_fits_a_wildcard_must_match() {
    let policy = validating(json!({"pattern": {"metadata": {"labels": {"team/*": "a"}}}}));
    let pods = [["a", "a"], ["a", "b"], ["b", "a"]]
        .map(|[x, y]| labelled(pod(&format!("{x}{y}")), json!({"team/x": x, "team/y": y})));
    assert_eq!(Vec::from_iter(findings(&[policy], "", &pods).iter().map(String::is_empty)), [true, false, false]);
}

#[test]
fn a_context_reads_config_maps_and_a_namespaced_policy_only_its_own() {
    let map = |namespace| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "hosts", "namespace": namespace}, "data": {"banned": "[\"web\"]"}});
    let reading = |namespace| {
        let context = json!([{"name": "hosts", "configMap": {"name": "hosts", "namespace": namespace}}]);
        with_rule(
            denying("{{ request.object.metadata.name }}", "AnyIn", json!("{{ hosts.data.banned }}")),
            json!({"context": context}),
        )
    };
    assert_eq!(findings(&[reading("other"), map("other")], "", &[pod("web"), pod("db")]), ["deny no", ""]);
    assert!(findings(&[reading("other")], "", &[pod("db")])[0].contains("configmaps \"hosts\" not found"));
    let namespaced = |policy| with(policy, json!({"kind": "Policy", "metadata": {"namespace": "default"}}));
    assert_eq!(findings(&[namespaced(reading("default")), map("default")], "", &[pod("db")]), [""]);
    assert!(
        findings(&[namespaced(reading("other")), map("other")], "", &[pod("db")])[0]
            .contains("only the ConfigMaps of its own namespace")
    );
}

#[test]
fn the_user_gives_a_service_account_and_roles() {
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "b"},
        "roleRef": {"kind": "ClusterRole", "name": "edit"}, "subjects": [{"kind": "ServiceAccount", "namespace": "ci", "name": "bot"}]});
    let message = "{{ serviceAccountNamespace }}/{{ serviceAccountName }} is {{ request.clusterRoles }}";
    let policy = with_rule(denying("a", "Equals", json!("a")), json!({"validate": {"message": message}}));
    assert_eq!(
        findings(&[policy, binding], "--user system:serviceaccount:ci:bot", &[pod("web")]),
        ["deny ci/bot is [\"edit\"]"]
    );
}

#[test]
fn an_error_follows_the_failure_policy_and_takes_back_earlier_mutations() {
    let ignoring = |policy| with(policy, json!({"spec": {"failurePolicy": "Ignore"}}));
    let erring = denying("{{ request.object.spec.gone }}", "Equals", json!("a"));
    assert!(
        findings(std::slice::from_ref(&erring), "", &[pod("web")])[0]
            .starts_with("deny failed to check deny conditions")
    );
    assert!(
        findings(&[ignoring(erring)], "", &[pod("web")])[0]
            .starts_with("error it failed, and its failurePolicy is Ignore")
    );

    let mut policy = mutating(json!({"patchStrategicMerge": {"spec": {"hostname": "a"}}}));
    let second = with(
        policy["spec"]["rules"][0].clone(),
        json!({"name": "s", "mutate": {"patchStrategicMerge": {"spec": {"hostname": "{{ gone }}"}}}}),
    );
    policy["spec"]["rules"].as_array_mut().unwrap().push(second);
    check(&site(std::slice::from_ref(&policy)), "", &[pod("web")]).gives(1, &["Unknown key \"gone\""]);
    check(&site(&[ignoring(policy)]), "", &[pod("web")]).gives(0, &[]).lacks("spec.hostname");
}

#[test]
fn what_tollgate_cannot_evaluate_is_no_missing_list_and_no_default() {
    let query = "is_external_url('https://example.com')";
    let looping = validating(json!({"foreach": [{"list": query, "deny": {}}]}));
    let context = json!([{"name": "external", "variable": {"jmesPath": query, "default": false}}]);
    for policy in [looping, with_rule(denying("{{ external }}", "Equals", json!(true)), json!({"context": context}))] {
        assert!(findings(&[policy], "", &[pod("web")])[0].contains("tollgate cannot"));
    }
}

#[test]
fn no_message_or_error_shows_a_secret() {
    let on_secrets = |policy| with_rule(policy, json!({"match": {"resources": {"kinds": ["Secret"]}}}));
    let quoting =
        with_rule(denying("a", "Equals", json!("a")), json!({"validate": {"message": "{{ request.object.data }}"}}));
    let erring = validating(json!({"pattern": {"(absent)": "a", "=(data)": {"key": "x"}}}));
    let in_any = validating(json!({"anyPattern": [{"^(absent)": [{"a": "b"}], "data": {"key": "x"}}]}));
    for policy in [quoting, erring, in_any] {
        check(&site(&[on_secrets(policy)]), "--explain", &[secret("token", "hunter2")])
            .lacks("aHVudGVyMg")
            .lacks("hunter2");
    }
}

#[test]
fn a_field_that_is_not_honoured_is_refused_by_name() {
    let deep = (0..70).fold(json!("a"), |inner, _| json!({"a": inner}));
    let nested = format!("{}a{}", "{{".repeat(9), " }}".repeat(9)).replace("{{", "{{ ");
    for (policy, said) in [
        (mutating(json!({"targets": [{"kind": "Pod"}]})), "spec.rules[0].mutate: must have exactly one of"),
        (validating(json!({"patern": {}})), "spec.rules[0].validate.patern: unknown field"),
        (
            validating(json!({"foreach": [{"list": "a", "denny": {}}]})),
            "spec.rules[0].validate.foreach[0].denny: unknown field",
        ),
        (with_rule(needing_team(), json!({"validate": {"deny": {}}})), "must have exactly one of"),
        (denying("a", "Equalz", json!("a")), "conditions.all[0].operator: must be one of"),
        (denying("{{ a. }}", "Equals", json!("a")), "conditions.all[0].key: incorrect query a."),
        (denying("{{ lenght(a) }}", "Equals", json!("a")), "unknown function: lenght"),
        (denying(&nested, "Equals", json!("a")), "nested more than 8 levels"),
        (validating(json!({"pattern": deep})), "nested more than 64 levels"),
        (
            validating(json!({"podSecurity": {"level": "baseline", "exclude": [{"controlName": "Root"}]}})),
            "controlName: must be one of",
        ),
    ] {
        assert_refused(&[policy], &[said]);
    }
    let parts = json!({"parts": [{"name": "a", "matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["pods"])]}, "validations": [{"expression": "1 +"}]}]});
    assert_refused(
        &[object("tollgate.dev/v1", "AdmissionPolicy", "it", parts)],
        &["spec.parts[0].validations[0].expression"],
    );
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn nulls_in_patterns_patches_and_parameters_outlast_kubectl_apply() {
    let named = |name: &str, policy: Value| {
        Value::from_iter(
            policy.as_object().unwrap().clone().into_iter().chain([("metadata".into(), json!({"name": name}))]),
        )
    };
    let (mut forbids, mut drops) =
        (needing_team(), mutating(json!({"patchStrategicMerge": {"metadata": {"labels": {"a": "b"}}}})));
    forbids["spec"]["rules"][0]["validate"]["pattern"] = json!({"spec": {"=(volumes)": [{"X(hostPath)": null}]}});
    drops["spec"]["rules"][0]["mutate"]["patchStrategicMerge"]["metadata"]["labels"] = json!({"draft": null});
    let mut reads = tollgate_rig::fixtures::validating("reads", "params.limit == null", json!({}));
    reads["spec"]["parameters"] = json!({"limit": null});
    let (source, site) = (site(&[named("forbids", forbids), named("drops", drops), reads]), site(&[]));
    let (cluster, _server) = crate::laptop(&site, &[]).await;
    save(&site, "converted.yaml", &run(&source, "convert policies").gives(0, &[]).out);
    cluster.kubectl(&["apply", "-f", site.path("converted.yaml").to_str().unwrap()]);
    cluster.kubectl(&["wait", "--for=condition=Ready", "admissionpolicies", "--all"]);

    let mounting = with(pod("web"), json!({"spec": {"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}}));
    let draft = labelled(pod("web"), json!({"draft": "yes", "team": "shop"}));
    tollgate_rig::eventually("both policies act", async || {
        cluster.dry_run(&mounting).await.text().contains("/spec/volumes/0/hostPath/")
            && cluster.dry_run(&draft).await.json()["metadata"]["labels"] == json!({"team": "shop"})
    })
    .await;
}

#[test]
fn a_label_pattern_that_is_no_string_is_refused() {
    let policy = validating(json!({"pattern": {"metadata": {"labels": {"approved": true}}}}));
    assert_refused(&[policy], &["spec.rules[0].validate", "\"approved\" must be a string"]);
}

#[test]
fn a_custom_kind_without_its_group_is_narrowed_by_its_definition_or_warned_about() {
    let policy = with_rule(needing_team(), json!({"match": {"any": [{"resources": {"kinds": ["Widget"]}}]}}));
    run(&site(std::slice::from_ref(&policy)), "convert policies").gives(0, &["the kind \"Widget\" is not known"]);
    run(&site(&[policy, definition("Widget", &["v1"], json!({"type": "object"}))]), "convert policies")
        .gives(0, &["- widgets"])
        .lacks("is not known");
}

#[test]
fn an_empty_any_never_holds_on_a_pod_and_is_left_out_for_its_controllers() {
    let policy = with_rule(needing_team(), json!({"preconditions": {"any": []}}));
    let found = findings(&[policy], "", &[pod("web"), crate::tools::deployment("web", 1, &pod("web"))]);
    assert!(found[0].is_empty() && found[1].starts_with("deny validation error"), "{found:?}");
}

#[test]
fn a_port_is_patched_only_if_both_sides_or_neither_name_its_protocol() {
    let service = object("v1", "Service", "web", json!({"ports": [{"port": 80, "protocol": "TCP", "targetPort": 1}]}));
    for (protocol, is_patched) in [(Value::Null, false), (json!("TCP"), true)] {
        let port = with(json!({"port": 80, "targetPort": 8080}), json!({"protocol": protocol}));
        let policy = mutating(json!({"patchStrategicMerge": {"spec": {"ports": [port]}}}));
        let policy = with_rule(policy, json!({"match": {"any": [{"resources": {"kinds": ["Service"]}}]}}));
        let said = check(&site(&[policy]), "", std::slice::from_ref(&service));
        assert_eq!(said.gives(0, &[]).out.contains("8080"), is_patched, "{}", said.out);
    }
}

#[tokio::test]
async fn the_decision_log_names_each_rule_that_was_broken() {
    let mut policy = needing_team();
    let audited =
        with(policy["spec"]["rules"][0].clone(), json!({"name": "second", "validate": {"failureAction": "Audit"}}));
    let mut other = with(policy.clone(), json!({"metadata": {"name": "other"}}));
    other["spec"]["rules"] = json!([audited]);
    policy["spec"]["rules"][0]["name"] = "first".into();
    let site = site(&[policy, other]);
    let server = site.start("serve", &[]).await;
    server.validate(&create(&pod("web"))).await;
    let expected = json!([{"name": "AdmissionPolicy/it", "result": "deny", "rule": "first"},
        {"name": "AdmissionPolicy/other", "result": "audit", "rule": "second"}]);
    assert_eq!(server.decision("web").await["policies"], expected);
}
