//! The same native policies on two real apiservers: one enforces them itself, and the other calls tollgate.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Reply, Site, Tollgate, eventually};

use crate::site;

struct Twins {
    native: Cluster,
    gated: Cluster,
    _processes: (Site, Tollgate),
}

impl Twins {
    /// Returns the policies that the native side refused.
    async fn start(state: &[Value], policies: &[[Value; 2]]) -> (Self, Vec<usize>) {
        let site = site(&[state, policies.as_flattened(), &[namespace("default", json!({}))]].concat());
        Cluster::certify(&site);
        let (native, gated, server) =
            tokio::join!(Cluster::start(), Cluster::start(), site.start("serve", &["--budget=9s"]));
        for object in state {
            tokio::join!(native.create(object), gated.create(object));
        }
        gated.register("tollgate", &server, json!([rule("", &["*"], &["pods", "namespaces"])]), json!({})).await;
        let mut refused = Vec::new();
        for (i, [policy, binding]) in policies.iter().enumerate() {
            if native.try_create(policy).await.status == 201 {
                drop(native.create(binding).await)
            } else {
                refused.push(i)
            }
        }
        // Policies take effect in the order of their creation, so these two are the last to.
        for spec in [
            json!({"validations": [{"expression": "false"}]}),
            json!({"mutations": [json_patch("[JSONPatch{op: 'no'}]")]}),
        ] {
            let name = if spec.get("mutations").is_some() { "last-mutation" } else { "last-validation" };
            for document in case(name, spec, json!({})) {
                native.create(&document).await;
            }
            let refuses =
                async || native.dry_run(&for_case(name, pod("p"))).await.json()["message"].to_string().contains(name);
            eventually("the native policies are in force", refuses).await;
        }
        (Self { native, gated, _processes: (site, server) }, refused)
    }

    async fn dry_run(&self, object: &Value) -> (Reply, Reply) {
        tokio::join!(self.native.dry_run(object), self.gated.dry_run(object))
    }

    /// Returns the status code, or how the two answers differ.
    async fn compare(&self, object: &Value) -> Result<u16, String> {
        let (native, gated) = self.dry_run(object).await;
        let message = |reply: &Reply| reply.json()["message"].as_str().unwrap_or_default().to_owned();
        // What a JSON Patch library says about a bad patch is its own.
        let expected = message(&native).split("JSON Patch: ").next().unwrap().to_owned();
        let stored = |reply: &Reply| {
            with(reply.json(), json!({"metadata": {"uid": null, "creationTimestamp": null, "managedFields": null}}))
        };
        let same_body = match native.status {
            201 => stored(&native) == stored(&gated),
            _ => message(&gated).contains(&expected) && native.json()["reason"] == gated.json()["reason"],
        };
        if same_body && (native.status, native.warnings()) == (gated.status, gated.warnings()) {
            return Ok(native.status);
        }
        let show =
            |reply: &Reply| format!("{} {:?} {:.900}", reply.status, reply.warnings(), stored(reply).to_string());
        Err(format!("{}\n native: {}\n gated:  {}", object["metadata"], show(&native), show(&gated)))
    }

    async fn assert_agree(&self, requests: impl IntoIterator<Item = (Value, u16)>) {
        let mut wrong = Vec::new();
        for (object, expected) in requests {
            match self.compare(&object).await {
                Ok(status) if status == expected => {}
                Ok(status) => wrong.push(format!("{}: both gave {status}, not {expected}", object["metadata"])),
                Err(difference) => wrong.push(difference),
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

/// A native policy that applies only to the objects of `for_case`.
fn case(name: &str, spec: Value, binding: Value) -> [Value; 2] {
    native(name, with(spec, json!({"matchConstraints": {"objectSelector": {"matchLabels": {"case": name}}}})), binding)
}

fn for_case(name: &str, object: Value) -> Value {
    labelled(object, json!({"case": name}))
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn expressions_have_the_same_results() {
    let lines = include_str!("../../crates/cel/tests/expressions.txt").lines();
    let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let policy = |(i, line): (usize, &&str)| {
        let expression = line.trim_start_matches("error: ").trim_start_matches("refused: ");
        case(&format!("e{i}"), json!({"validations": [{"expression": expression, "message": "false"}]}), json!({}))
    };
    let (twins, refused) = Twins::start(&[], &lines.iter().enumerate().map(policy).collect::<Vec<_>>()).await;
    let pod: Value = serde_json::from_str(include_str!("../../crates/cel/tests/pod.json")).unwrap();
    let mut wrong = Vec::new();
    for (i, line) in lines.iter().enumerate() {
        let (native, gated) = twins.dry_run(&for_case(&format!("e{i}"), pod.clone())).await;
        let result = |reply: &Reply| match reply.status {
            201 => "",
            _ if reply.text().contains("resulted in error") => "error: ",
            _ if reply.text().contains("compilation error") => "refused: ",
            _ => "false",
        };
        let results = [if refused.contains(&i) { "refused: " } else { result(&native) }, result(&gated)];
        let listed = ["error: ", "refused: "].into_iter().find(|mark| line.starts_with(mark)).unwrap_or_default();
        if results != [listed; 2] {
            wrong.push(format!(
                "{line}\n  native and gated: {results:?} {:.400}",
                native.json()["message"].as_str().unwrap_or_default()
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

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

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn json_patch_policies_store_the_same_objects() {
    let steps = |patches: &[&str]| json!({"mutations": patches.iter().map(|patch| json_patch(&format!("[{patch}]"))).collect::<Value>()});
    let label = "JSONPatch{op: 'add', path: '/metadata/labels/done', value: 'yes'}";
    let append =
        "JSONPatch{op: 'add', path: '/spec/containers/0/args/-', value: string(size(object.spec.containers[0].args))}";
    let (missing, args) =
        ("JSONPatch{op: 'add', path: '/metadata/annotations/a', value: 'b'}", "/spec/containers/0/args");
    let cases = [
        (
            steps(&[
                "JSONPatch{op: 'add', path: '/metadata/labels/' + jsonpatch.escapeKey('acme.io/a'), value: object.kind}",
            ]),
            201,
        ),
        (
            steps(&[
                "JSONPatch{op: 'add', path: '/spec/containers/0', value: Object.spec.containers{name: 'first', image: 'i:1'}}",
            ]),
            201,
        ),
        (steps(&["JSONPatch{op: 'add', path: '/spec/activeDeadlineSeconds', value: 2.0 * 30.0}"]), 201),
        (steps(&["JSONPatch{op: 'replace', path: '/metadata/labels/new', value: 'v'}"]), 201),
        (steps(&[&format!("JSONPatch{{op: 'remove', path: '{args}/-1'}}")]), 201),
        (steps(&[&format!("JSONPatch{{op: 'add', path: '{args}/-2', value: 'x'}}")]), 201),
        (steps(&[&format!("JSONPatch{{op: 'move', from: '{args}/0', path: '{args}/2'}}")]), 201),
        (steps(&[&format!("JSONPatch{{op: 'copy', from: '{args}', path: '/spec/containers/0/command'}}")]), 201),
        (steps(&[&format!("JSONPatch{{op: 'test', path: '{args}/0', value: 'a'}}, {label}")]), 201),
        (steps(&[&format!("{label}, JSONPatch{{op: 'test', path: '{args}/0', value: 'z'}}"), append]), 201),
        (steps(&[&format!("JSONPatch{{op: 'test', path: '/spec/nodeName', value: null}}, {label}")]), 201),
        (steps(&[&format!("JSONPatch{{op: 'test', path: '/spec/nodeName', value: 'n'}}, {label}")]), 201),
        (steps(&[append, append]), 201),
        (with(steps(&[append]), json!({"reinvocationPolicy": "IfNeeded"})), 201),
        (with(steps(&[label]), json!({"matchConditions": [{"name": "never", "expression": "false"}]})), 201),
        (with(steps(&[label, missing, append]), json!({"failurePolicy": "Ignore"})), 201),
        (
            with(
                steps(&["JSONPatch{op: 'add', path: '/metadata/labels/in', value: variables.place}"]),
                json!({"variables": [{"name": "place", "expression": "namespaceObject.metadata.name"}]}),
            ),
            201,
        ),
        (steps(&[missing]), 403),
        (steps(&["JSONPatch{op: 'remove', path: '/metadata/labels/absent'}"]), 403),
        (steps(&[&format!("JSONPatch{{op: 'replace', path: '{args}/3', value: 'x'}}")]), 403),
        (steps(&[&format!("JSONPatch{{op: 'test', path: '/spec/affinity/x', value: 'n'}}, {label}")]), 403),
        (steps(&["JSONPatch{op: 'add', path: '/metadata/labels/a', value: object.missing}"]), 403),
    ];
    let policies = cases.iter().enumerate().map(|(i, (spec, _))| case(&format!("m{i}"), spec.clone(), json!({})));
    let (twins, refused) = Twins::start(&[], &policies.collect::<Vec<_>>()).await;
    assert_eq!(refused, [0; 0]);
    let pod =
        with(pod("p"), json!({"spec": {"containers": [{"name": "app", "image": "app:1", "args": ["a", "b", "c"]}]}}));
    twins
        .assert_agree(
            cases.iter().enumerate().map(|(i, (_, status))| (for_case(&format!("m{i}"), pod.clone()), *status)),
        )
        .await;
}
