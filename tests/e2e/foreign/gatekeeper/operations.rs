//! Which operations reach a constraint.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use super::{cel, constraint, findings, rego, template};

/// Whether deleting a pod is refused, for each template. All of them run at once, each under a kind of its own.
fn refuses_deletion(templates: &[Value], parameters: &Value) -> Vec<bool> {
    let (mut documents, mut pods) = (Vec::new(), Vec::new());
    for (i, template) in templates.iter().enumerate() {
        let (name, kind) = (format!("probe{i}"), format!("Probe{i}"));
        let own = json!({"metadata": {"name": name}, "spec": {"crd": {"spec": {"names": {"kind": kind}}}}});
        let spec = json!({"match": {"name": name}, "parameters": parameters});
        documents.extend([
            with(template.clone(), own),
            with(constraint(spec), json!({"kind": kind, "metadata": {"name": name}})),
        ]);
        pods.push(with(pod(&name), json!({"metadata": {"annotations": {"operation": "DELETE"}}})));
    }
    findings(&documents, "--operation DELETE", &pods).iter().map(|said| !said.is_empty()).collect()
}

fn assert_refusals(cases: &[(&str, bool)], template: impl Fn(&str) -> Value) {
    let templates: Vec<_> = cases.iter().map(|(code, _)| template(code)).collect();
    let found = refuses_deletion(&templates, &json!({"guarded": ["DELETE"], "note": "not checked on DELETE"}));
    assert_eq!(Vec::from_iter(cases.iter().map(|(code, _)| *code).zip(found)), cases);
}

#[test]
fn a_deletion_reaches_rego_only_if_the_code_reports_a_violation_for_it() {
    let library = "package lib.review\nreview := input.review\nis_deletion { review.operation == \"DELETE\" }\n\
        is(operation) { object.get(review, \"operation\", \"\") == operation }";
    let cases = [
        ("violation[{\"msg\": \"no\"}] { true } # not on DELETE: input.review.operation == \"DELETE\"", false),
        (r#"violation[{"msg": "DELETE"}] { input.review.operation }"#, false),
        (r#"violation[{"msg": sprintf("%v is not %v", [input.review.operation, "DELETE"])}] { true }"#, false),
        (r#"violation[{"msg": "no"}] { input.review.object.metadata.annotations.operation == "DELETE" }"#, false),
        (r#"violation[{"msg": "no"}] { input.review.operation != "DELETE" }"#, false),
        (r#"violation[{"msg": "no"}] { not input.review.operation == "DELETE" }"#, false),
        (r#"violation[{"msg": "no"}] { not data.lib.review.is_deletion }"#, false),
        (r#"violation[{"msg": "no"}] { gone := input.review.operation == "DELETE"; not gone }"#, false),
        (r#"violation[{"msg": "no"}] { not input.review.operation in input.parameters.guarded }"#, false),
        (r#"violation[{"msg": msg}] { msg = sprintf("%v/%v", [input.review.operation, "DELETE"]) }"#, false),
        (r#"violation[{"msg": "no"}] { lower(input.review.operation, verb); verb == "delete" }"#, true),
        (r#"violation[{"msg": "no"}] { verbs := {"DELETE"}; verbs[verb]; verb == input.review.operation }"#, true),
        (r#"violation[{"msg": "no"}] { concat(":", [input.review.operation, "Pod"]) == "DELETE:Pod" }"#, true),
        (r#"unused { input.review.operation == "DELETE" }"#, false),
        (r#"violation[{"msg": "no"}] { input.review.operation == "DELETE" }"#, true),
        (r#"violation[{"msg": "no"}] { "DELETE" = input["review"]["operation"] }"#, true),
        (r#"violation[{"msg": "no"}] { verb = input.review.operation; verb = "DELETE" }"#, true),
        (r#"violation[{"msg": "no"}] { verb := lower(input.review.operation); verb == "delete" }"#, true),
        (r#"violation[{"msg": "no"}] { input.review.operation in {"UPDATE", "DELETE"} }"#, true),
        (r#"violation[{"msg": "no"}] { some verb in ["DELETE"]; verb == input.review.operation }"#, true),
        (r#"violation[{"msg": "no"}] { regex.match("^(UPDATE|DELETE)$", input.review.operation) }"#, true),
        (r#"violation[{"msg": "no"}] { input.review.operation == input.parameters.guarded[_] }"#, true),
        ("import data.lib.review as it\nviolation[{\"msg\": \"no\"}] { it.is_deletion }", true),
        ("import data.lib.review\nviolation[{\"msg\": \"no\"}] { review.is(\"DELETE\") }", true),
        ("verbs := {\"DELETE\"}\nviolation[{\"msg\": \"no\"}] { verbs[input.review.operation] }", true),
        ("gone(\"DELETE\")\nviolation[{\"msg\": \"no\"}] { gone(input.review.operation) }", true),
        ("fine { input.review.operation != \"DELETE\" }\nviolation[{\"msg\": \"no\"}] { not fine }", true),
        (
            "fine = false { input.review.operation == \"DELETE\" } else = true { true }\nviolation[{\"msg\": \"no\"}] { not fine }",
            true,
        ),
    ];
    // The last rule refuses whatever reaches the constraint.
    assert_refusals(&cases, |code| {
        let source =
            format!("package probe\nimport future.keywords.in\n{code}\nviolation[{{\"msg\": \"reached\"}}] {{ true }}");
        template(json!({"rego": source, "libs": [library]}))
    });
}

#[test]
fn a_deletion_reaches_cel_only_if_the_code_reports_a_violation_for_it() {
    let cases = [
        ("true // request.operation != 'DELETE'", false),
        ("request.operation == 'DELETE' || has(object.spec)", false),
        ("variables.isDeletion ? true : has(object.spec)", false),
        ("oldObject.metadata.annotations.operation != 'DELETE'", false),
        ("request.operation != 'DELETE'", true),
        ("request.?operation.orValue('') != 'DELETE'", true),
        ("!variables.isDeletion", true),
        ("variables.isDeletion ? has(oldObject.status) : true", true),
        ("!(request.operation in variables.params.guarded)", true),
        ("['DELETE'].all(verb, verb != request.operation)", true),
    ];
    assert_refusals(&cases, |expression| {
        let reached = json!({"expression": "false", "message": "DELETE", "messageExpression": "request.operation != 'DELETE' ? 'a' : 'b'"});
        let variables = json!([{"name": "isDeletion", "expression": "request.operation == 'DELETE'"}]);
        cel(json!({"variables": variables, "validations": [{"expression": expression}, reached]}))
    });
    assert_refusals(
        &[("request.operation == 'DELETE'", true), ("request.operation != 'DELETE'", false)],
        |condition| {
            cel(
                json!({"matchConditions": [{"name": "a", "expression": condition}], "validations": [{"expression": "false"}]}),
            )
        },
    );
}

#[test]
fn the_operations_of_a_template_outrank_its_code_and_the_kinds_of_its_constraint() {
    let listing = |body, operation| {
        let mut template = rego(body);
        template["spec"]["targets"][0]["operations"] = json!([operation]);
        template
    };
    let (always, on_deletion) = ("msg := \"no\"", "input.review.operation == \"DELETE\"; msg := \"no\"");
    let templates = [listing(always, "DELETE"), listing(always, "*"), listing(on_deletion, "CREATE")];
    assert_eq!(refuses_deletion(&templates, &json!({})), [true, true, false]);

    let options = json!({"apiVersion": "v1", "kind": "PodExecOptions", "command": ["sh"]});
    let request = json!({"name": "web", "namespace": "default", "subResource": "exec", "operation": "CONNECT", "object": options,
        "resource": {"group": "", "version": "v1", "resource": "pods"}});
    let exec = [json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})];
    let unlabelled = json!({"matchExpressions": [{"key": "trusted", "operator": "DoesNotExist"}]});
    let on_exec = constraint(json!({"match": {"kinds": [{"kinds": ["PodExecOptions"]}], "labelSelector": unlabelled}}));
    assert_eq!(findings(&[rego(always), on_exec.clone()], "", &exec), ["deny no"]);
    assert_eq!(findings(&[listing(always, "CREATE"), on_exec], "", &exec), [""]);
    assert_eq!(findings(&[rego("msg := \"CONNECT\""), constraint(json!({}))], "", &exec), [""]);
}
