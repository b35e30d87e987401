//! Validating policies.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use super::{Twins, case, for_case};

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn validating_policies_give_the_same_codes_messages_and_warnings() {
    let config = |namespace: &str, name: &str, limit: &str| {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"limit": limit},
            "metadata": {"name": name, "namespace": namespace, "labels": {"limits": "yes"}}})
    };
    let state = [
        namespace("gold", json!({"tier": "gold"})),
        config("default", "low", "0"),
        config("default", "high", "9"),
        config("gold", "low", "5"),
    ];
    let check = |expression: &str| json!({"validations": [{"expression": expression}]});
    let says = |fields: Value| json!({"validations": [with(json!({"expression": "false"}), fields)]});
    let (deny, broken, none) = (check("false"), check("object.missing == 1"), json!({}));
    let (ignore, warn) = (json!({"failurePolicy": "Ignore"}), json!({"validationActions": ["Warn"]}));
    let when = |conditions: &[&str]| {
        let named = conditions
            .iter()
            .enumerate()
            .map(|(i, expression)| json!({"name": format!("c{i}"), "expression": expression}));
        with(deny.clone(), json!({"matchConditions": named.collect::<Value>()}))
    };
    let takes = |spec: Value| with(spec, json!({"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}}));
    let limited = takes(check("int(params.data.limit) > 1"));
    let param = |fields: Value| json!({"paramRef": with(json!({"parameterNotFoundAction": "Deny"}), fields)});
    let narrow = |resources: Value| json!({"matchResources": resources});
    let gold = json!({"namespaceSelector": {"matchLabels": {"tier": "gold"}}});
    let on_namespaces = json!({"matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["namespaces"])]}});
    let variables = json!({"variables": [{"name": "bad", "expression": "object.missing"}, {"name": "name", "expression": "object.metadata.name"}]});
    let annotate = |expression| json!({"auditAnnotations": [{"key": "k", "valueExpression": expression}]});
    let named = |name| with(rule("", &["*"], &["pods"]), json!({"resourceNames": [name]}));
    let (here, there) = (pod("p"), with(pod("p"), json!({"metadata": {"namespace": "gold"}})));
    let cases = [
        (check("  1 > 2 "), none.clone(), &here, 422),
        (says(json!({"message": " plain ", "reason": "Forbidden"})), none.clone(), &here, 403),
        (
            says(json!({"messageExpression": "' of ' + object.kind", "reason": "RequestEntityTooLarge"})),
            none.clone(),
            &here,
            413,
        ),
        (says(json!({"messageExpression": "'a\\nb'", "message": "one line"})), none.clone(), &here, 422),
        (says(json!({"messageExpression": "'' + object.missing", "message": "fallback"})), none.clone(), &here, 422),
        (says(json!({"messageExpression": "' '"})), none.clone(), &here, 422),
        (
            json!({"validations": [{"expression": "true"}, {"expression": "false", "message": "second"}, {"expression": "false"}]}),
            warn.clone(),
            &here,
            201,
        ),
        (deny.clone(), json!({"validationActions": ["Audit"]}), &here, 201),
        (broken.clone(), none.clone(), &here, 422),
        (broken.clone(), warn.clone(), &here, 201),
        (with(broken.clone(), ignore.clone()), none.clone(), &here, 201),
        (
            with(
                json!({"validations": [{"expression": "object.missing == 1"}, {"expression": "false"}]}),
                ignore.clone(),
            ),
            none.clone(),
            &here,
            422,
        ),
        (when(&["true", "request.operation == 'CREATE'"]), none.clone(), &here, 422),
        (when(&["object.missing == 1", "false"]), none.clone(), &here, 201),
        (when(&["object.missing == 1", "object.absent == 1"]), none.clone(), &here, 422),
        (with(when(&["object.missing == 1"]), ignore.clone()), none.clone(), &here, 201),
        (when(&["namespaceObject != null"]), none.clone(), &there, 201),
        (with(check("variables.name == 'p'"), variables.clone()), none.clone(), &here, 201),
        (with(check("variables.bad == 1"), variables), none.clone(), &here, 422),
        (
            check("namespaceObject.metadata.labels.tier == 'gold' && request.namespace == 'gold'"),
            none.clone(),
            &there,
            201,
        ),
        (limited.clone(), param(json!({"name": "low"})), &here, 422),
        (limited.clone(), param(json!({"name": "low"})), &there, 201),
        (limited.clone(), param(json!({"name": "low", "namespace": "gold"})), &here, 201),
        (limited.clone(), param(json!({"selector": {"matchLabels": {"limits": "yes"}}})), &here, 422),
        (limited.clone(), param(json!({"selector": {}})), &there, 201),
        (limited.clone(), with(param(json!({"name": "absent"})), warn.clone()), &here, 422),
        (limited.clone(), param(json!({"name": "absent", "parameterNotFoundAction": "Allow"})), &here, 201),
        (with(limited.clone(), ignore), param(json!({"name": "absent"})), &here, 201),
        (takes(check("params == null")), none.clone(), &here, 201),
        (
            with(deny.clone(), json!({"paramKind": {"apiVersion": "acme.io/v1", "kind": "Absent"}})),
            none.clone(),
            &here,
            422,
        ),
        (with(limited, on_namespaces.clone()), param(json!({"name": "low"})), &namespace("new", json!({})), 422),
        (deny.clone(), narrow(gold.clone()), &here, 201),
        (deny.clone(), narrow(gold.clone()), &there, 422),
        (
            with(check("namespaceObject != null"), on_namespaces.clone()),
            narrow(gold.clone()),
            &namespace("new", json!({"tier": "gold"})),
            422,
        ),
        (with(deny.clone(), on_namespaces), narrow(gold), &namespace("new", json!({})), 201),
        (
            deny.clone(),
            narrow(
                json!({"objectSelector": {"matchExpressions": [{"key": "x", "operator": "NotIn", "values": ["y"]}]}}),
            ),
            &here,
            422,
        ),
        (deny.clone(), narrow(json!({"resourceRules": [named("other")]})), &here, 201),
        (deny.clone(), narrow(json!({"excludeResourceRules": [named("p")]})), &here, 201),
        (
            deny.clone(),
            narrow(json!({"resourceRules": [with(rule("*", &["*"], &["*"]), json!({"scope": "Cluster"}))]})),
            &here,
            201,
        ),
        (annotate("'' + object.missing"), warn, &here, 422),
        (annotate("null"), none, &here, 201),
    ];
    let policies =
        cases.iter().enumerate().map(|(i, (spec, binding, ..))| case(&format!("v{i}"), spec.clone(), binding.clone()));
    let (twins, refused) = Twins::start(&state, &policies.collect::<Vec<_>>()).await;
    assert_eq!(refused, [0; 0]);
    let requests = cases
        .iter()
        .enumerate()
        .map(|(i, (.., object, status))| (for_case(&format!("v{i}"), (*object).clone()), *status));
    twins.assert_agree(requests).await;
}
