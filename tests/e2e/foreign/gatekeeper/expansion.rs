//! ExpansionTemplates, and `match.source`.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use super::webhooks::{enforcing, says};
use super::{assert_refused, cel, constraint, findings, object, rego};
use crate::tools::{check, deployment, run, save};
use crate::{assert_contains, site};

fn expansion(name: &str, [group, kind]: [&str; 2], source: &str, generated: [&str; 2]) -> Value {
    let spec = json!({"applyTo": [{"groups": [group], "versions": ["v1"], "kinds": [kind]}], "templateSource": source,
        "generatedGVK": {"group": generated[0], "version": "v1", "kind": generated[1]}});
    object("expansion.gatekeeper.sh/v1beta1", "ExpansionTemplate", name, spec)
}

fn of_deployments() -> Value {
    expansion("deployments", ["apps", "Deployment"], "spec.template", ["", "Pod"])
}

fn on_pods(matching: Value) -> Value {
    constraint(json!({"match": with(json!({"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}]}), matching)}))
}

fn names_it() -> Value {
    rego("msg := input.review.object.metadata.name")
}

fn labeller(source: &str) -> Value {
    let spec = json!({"location": "metadata.labels.team", "parameters": {"assign": {"value": "shop"}},
        "match": {"source": source, "kinds": [{"apiGroups": [""], "kinds": ["Pod"]}]}});
    object("mutations.gatekeeper.sh/v1", "AssignMetadata", "team", spec)
}

fn web() -> Value {
    deployment("web", 1, &pod(""))
}

#[test]
fn the_generated_object_has_a_name_a_namespace_and_an_owner_and_its_review_has_no_user_or_operation() {
    let code = rego(
        r#"r := input.review; m := r.object.metadata
        msg := json.marshal([r.object.apiVersion, r.kind.kind, r.name, m.namespace, m.labels, m.ownerReferences, r.operation, r.userInfo])"#,
    );
    let owner = r#"[{"apiVersion":"apps/v1","kind":"Deployment","name":"web","uid":""}]"#;
    assert_eq!(
        findings(&[code, on_pods(json!({"source": "Generated"})), of_deployments()], "", &[web()]),
        [format!(r#"deny [Implied by deployments] ["v1","Pod","web-pod","default",{{"app":"web"}},{owner},"",{{}}]"#)]
    );
}

#[test]
fn a_constraint_is_matched_against_the_generated_object_and_by_its_source() {
    let objects = [labelled(web(), json!({"outer": "yes"})), pod("alone")];
    let (implied, own) = ("deny [Implied by deployments] web-pod", "deny alone");
    for (matching, expected) in [
        (json!({}), [implied, own]),
        (json!({"source": "All"}), [implied, own]),
        (json!({"source": "Generated"}), [implied, ""]),
        (json!({"source": "Original"}), ["", own]),
        (json!({"labelSelector": {"matchLabels": {"app": "web"}}}), [implied, ""]),
        (json!({"labelSelector": {"matchLabels": {"outer": "yes"}}}), ["", ""]),
        (json!({"name": "web-pod"}), [implied, ""]),
        (json!({"name": "web"}), ["", ""]),
        (json!({"namespaces": ["default"]}), [implied, own]),
        (json!({"excludedNamespaces": ["def*"]}), ["", ""]),
        (json!({"kinds": [{"apiGroups": ["apps"], "kinds": ["Deployment"]}]}), ["deny web", ""]),
    ] {
        assert_eq!(
            findings(&[names_it(), on_pods(matching.clone()), of_deployments()], "", &objects),
            expected,
            "{matching}"
        );
    }
    let in_cel = cel(json!({"validations": [{"expression": "false", "messageExpression": "object.metadata.name"}]}));
    assert_eq!(findings(&[in_cel, on_pods(json!({})), of_deployments()], "", &objects), [implied, own]);
    let warns = with(of_deployments(), json!({"spec": {"enforcementAction": "warn"}}));
    assert_eq!(
        findings(&[names_it(), on_pods(json!({})), warns], "", &objects),
        [&implied.replace("deny", "warn"), own]
    );
}

#[test]
fn expansions_follow_each_other_and_a_missing_source_is_an_error() {
    let documents = [
        names_it(),
        on_pods(json!({})),
        expansion("jobs", ["batch", "Job"], "spec.template", ["", "Pod"]),
        expansion("cron", ["batch", "CronJob"], "spec.jobTemplate", ["batch", "Job"]),
        expansion("mice", ["example.com", "Mouse"], "spec.template", ["", "Pod"]),
    ];
    let job = json!({"spec": {"template": {"spec": pod("")["spec"]}}});
    let objects = [
        object("batch/v1", "CronJob", "nightly", json!({"schedule": "0 0 * * *", "jobTemplate": job})),
        object("batch/v1", "Job", "once", job["spec"].clone()),
        custom("Mouse", "m", json!({})),
        custom("Cat", "c", job["spec"].clone()),
    ];
    let said = findings(&documents, "", &objects);
    assert_eq!(said[..2], ["deny [Implied by jobs] nightly-job-pod", "deny [Implied by jobs] once-pod"]);
    assert_contains(&said[2], r#"could not find source field "spec.template" in resource m"#);
    assert_eq!(said[3], "");
}

#[test]
fn mutators_change_a_generated_object_before_it_is_judged_unless_they_are_for_originals() {
    let code = rego(r#"not input.review.object.metadata.labels.team; msg := "no team""#);
    for (source, expected) in [("All", [false, false]), ("Generated", [false, true]), ("Original", [true, false])] {
        let said = findings(
            &[code.clone(), on_pods(json!({})), of_deployments(), labeller(source)],
            "",
            &[web(), pod("alone")],
        );
        assert_eq!(Vec::from_iter(said.iter().map(|it| it.contains("no team"))), expected, "{source}");
    }
}

#[test]
fn a_template_that_gatekeeper_refuses_is_refused() {
    let changed = |spec| [with(of_deployments(), json!({"spec": spec}))];
    assert_refused(&changed(json!({"templateSource": ""})), &["spec.templateSource"]);
    assert_refused(&changed(json!({"applyTo": []})), &["spec.applyTo"]);
    assert_refused(&changed(json!({"generatedGVK": {"group": "apps", "kind": "Deployment"}})), &["spec.generatedGVK"]);
    assert_refused(&changed(json!({"enforcementAction": "Warn"})), &["spec.enforcementAction"]);
    let back = expansion("back", ["", "Pod"], "spec", ["apps", "Deployment"]);
    assert_refused(&[of_deployments(), back], &["spec.generatedGVK", "cycle"]);
    let idle = site(&[names_it(), on_pods(json!({"source": "Generated"})), labeller("All")]);
    check(&idle, "", &[web()]).gives(0, &["no ExpansionTemplate generates a kind that it matches"]);
}

#[test]
fn a_suite_expands_plain_objects_only() {
    let site = site(&[]);
    let files = [
        ("t", names_it()),
        ("c", on_pods(json!({}))),
        ("e", of_deployments()),
        ("plain", web()),
        ("review", create(&web())),
    ];
    for (name, document) in files {
        save(&site, &format!("suite/{name}.yaml"), document.to_string());
    }
    let cases = json!([
        {"name": "plain", "object": "plain.yaml", "assertions": [{"violations": 1, "message": r"^\[Implied by deployments\] web-pod$"}]},
        {"name": "review", "object": "review.yaml", "assertions": [{"violations": 0}]},
    ]);
    let test =
        json!({"name": "it", "template": "t.yaml", "constraint": "c.yaml", "expansion": "e.yaml", "cases": cases});
    let suite = json!({"apiVersion": "test.gatekeeper.sh/v1alpha1", "kind": "Suite", "metadata": {"name": "s"}, "tests": [test]});
    save(&site, "suite/suite.yaml", suite.to_string());
    run(&site, "test suite/suite.yaml").gives(0, &["2 passed"]);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_workload_is_denied_for_its_pod_at_admission_and_is_not_itself_mutated() {
    let code = rego(r#"o := input.review.object; o.spec.hostNetwork; msg := o.metadata.labels.team"#);
    let (cluster, _server, _site) =
        enforcing(&[code, on_pods(json!({})), of_deployments(), labeller("Generated")]).await;
    let on_host = json!({"spec": {"template": {"spec": {"hostNetwork": true}}}});
    says(&cluster, &with(web(), on_host), "denied the request: [it] [Implied by deployments] shop").await;
    assert!(!cluster.dry_run(&web()).await.text().contains("shop"));
    cluster.create(&web()).await;
}
