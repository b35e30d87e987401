//! Verdicts that depend on time, on state or on other policies.
#![allow(clippy::unwrap_used)]

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tollgate_engine::{AdmissionReview, Dialects, Engine, Finding, Inspection, Outcome, Progress, Request, Violation};
use tollgate_policy::{Phase, files};
use tollgate_rig::fixtures::*;

fn engine(documents: &[Value]) -> Engine {
    let list = json!({"apiVersion": "v1", "kind": "List", "metadata": {"name": "all"}, "items": documents});
    Engine::new(
        Dialects::default(),
        Dialects::default().loader().load(files::parse("test", list.to_string().as_bytes()).unwrap()).unwrap(),
        None,
    )
}

fn request(phase: Phase, review: &AdmissionReview, time: Duration) -> Request<'_> {
    Request { pool: "default", ..Request::new(phase, review, Instant::now() + time) }
}

/// Evaluates as a worker does: for a millisecond, and then to the end.
fn judge(engine: &Engine, phase: Phase, review: &Value, time: Duration) -> Outcome {
    let review = AdmissionReview::new(review.to_string());
    let request = request(phase, &review, time);
    match engine.begin(&request, Instant::now() + Duration::from_millis(1)).unwrap() {
        Progress::Done(outcome) => outcome,
        Progress::Paused(paused) => engine.finish(&request, paused).unwrap(),
    }
}

fn denials(documents: &[Value], review: &Value) -> String {
    let engine = engine(documents);
    let outcome = judge(&engine, Phase::Validate, review, Duration::from_secs(30));
    engine.denials(&outcome).map(|denial| denial.text).collect()
}

#[test]
fn a_policy_that_needs_more_than_its_share_gets_the_time_that_others_leave() {
    let validations: Vec<_> =
        (0..30).map(|_| busywork(50_000)).chain(["false".into()]).map(|it| json!({"expression": it})).collect();
    let needy = policy("a", json!({"validations": validations, "failurePolicy": "Ignore"}));
    let (review, start) = (create(&pod("web")), Instant::now());
    assert_ne!(denials(std::slice::from_ref(&needy), &review), "");
    let alone = start.elapsed();
    let others = (0..60).map(|i| validating(&format!("b{i}"), &busywork(15_000), json!({})));
    let engine = engine(&[needy].into_iter().chain(others).collect::<Vec<_>>());
    let outcome = judge(&engine, Phase::Validate, &review, 20 * alone);
    assert!(
        matches!(outcome.findings().collect::<Vec<_>>()[..], [Finding::Violation(Violation { cause: None, .. })]),
        "{outcome:?}"
    );
    assert_eq!(Vec::from_iter(engine.denials(&outcome).map(|denial| denial.code)), [422]);
}

#[test]
fn policies_that_had_no_turn_before_the_pause_count_whether_the_review_is_finished_or_shed() {
    let slow = |name, spec| validating(name, &busywork(50_000), spec);
    let engine = engine(&[
        slow("a", json!({})),
        slow("b", json!({"failurePolicy": "Ignore"})),
        validating("c", "false", json!({"failurePolicy": "Ignore"})),
        slow(
            "d",
            json!({"matchConstraints": {"objectSelector": {"matchExpressions": [{"key": "x", "operator": "Exists"}]}}}),
        ),
        slow("e", json!({})),
    ]);
    let review = AdmissionReview::new(create(&pod("web")).to_string());
    let request = request(Phase::Validate, &review, Duration::from_secs(30));
    let pause = || {
        let Progress::Paused(paused) = engine.begin(&request, Instant::now()).unwrap() else { panic!("it ended") };
        assert!(!paused.has_tried_all());
        paused
    };
    let allows = |outcome: Outcome| outcome.reports.iter().map(|it| (it.policy, it.allows())).collect::<Vec<_>>();
    assert_eq!(allows(engine.finish(&request, pause()).unwrap()), [(0, true), (1, true), (2, false), (4, true)]);
    assert_eq!(allows(engine.shed(&request, pause()).unwrap()), [(0, false), (1, true), (2, false), (4, false)]);
}

#[test]
fn a_slow_message_is_not_lost_to_the_pause() {
    let validation =
        json!({"expression": "false", "messageExpression": format!("{} ? 'computed' : ''", busywork(50_000))});
    assert!(
        denials(&[policy("p", json!({"validations": [validation]}))], &create(&pod("web"))).ends_with(": computed")
    );
}

#[test]
fn a_param_kind_that_is_misspelt_or_out_of_scope_is_not_taken_for_one_without_objects() {
    let taking = |kind| {
        let spec = json!({"paramKind": {"apiVersion": "v1", "kind": kind}, "paramRef": {"name": "x", "parameterNotFoundAction": "Allow"},
            "matchConstraints": {"resourceRules": [rule("", &["CREATE"], &["*"])]}});
        [validating("p", "false", spec)]
    };
    let (namespaced, node) =
        (create(&pod("web")), create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}})));
    assert_eq!(denials(&taking("ConfigMap"), &namespaced), "");
    assert!(denials(&taking("ConfigMaps"), &namespaced).contains("failed to find resource referenced by paramKind"));
    assert!(denials(&taking("ConfigMap"), &node).contains("cannot use namespaced paramRef"));
    assert_eq!(denials(&taking("Node"), &node), "");
}

#[test]
fn another_version_fails_only_where_it_may_be_served_and_a_binding_applies() {
    let in_v1 = with(rule("acme.io", &["CREATE"], &["*"]), json!({"apiVersions": ["v1"]}));
    let bound = |spec| validating("p", "true", with(json!({"matchConstraints": {"resourceRules": [in_v1]}}), spec));
    let review = create(&with(pod("web"), json!({"apiVersion": "acme.io/v2", "kind": "Widget"})));
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.acme.io"},
        "spec": {"group": "acme.io", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [{"name": "v1", "served": false}, {"name": "v2"}]}});
    assert!(denials(&[bound(json!({}))], &review).contains("failed to convert object version"));
    assert_eq!(denials(&[bound(json!({})), definition], &review), "");
    assert_eq!(
        denials(&[bound(json!({"matchResources": {"objectSelector": {"matchLabels": {"a": "b"}}}}))], &review),
        ""
    );
}

#[test]
fn a_patch_that_fails_leaves_the_budget_to_the_next_and_a_sprawling_object_is_refused() {
    let add = |path: &str, value: &str| format!("[JSONPatch{{op: 'add', path: '{path}', value: {value}}}]");
    let huge = add("/absent/x", "lists.range(31).map(n, object.text)");
    let engine = engine(&[
        mutating("a", &huge, json!({"failurePolicy": "Ignore"})),
        mutating("b", &add("/copy", "object.text"), json!({})),
    ]);
    let mutate = |changes| judge(&engine, Phase::Mutate, &create(&with(pod("web"), changes)), Duration::from_secs(30));
    assert!(mutate(json!({"text": "x".repeat(1 << 20)})).patch.is_some());
    let sprawling = mutate(json!({"text": "", "parts": vec![json!({"a": 1}); 100_000]}));
    assert!(format!("{sprawling:?}").contains("too many parts"), "{sprawling:?}");
}

#[tokio::test]
async fn passing_over_policies_by_their_labels_changes_no_verdict() {
    let is_in = |key| json!({"matchExpressions": [{"key": key, "operator": "In", "values": ["a", "known"]}]});
    let selectors =
        [json!({}), json!({"matchLabels": {"team": "a"}}), is_in("team"), is_in("kubernetes.io/metadata.name")];
    let choices: Vec<_> = ["objectSelector", "namespaceSelector"]
        .iter()
        .flat_map(|field| selectors.iter().map(move |it| json!({*field: it})))
        .collect();
    let mut documents = vec![namespace("known", json!({"team": "b"})), namespace("other", json!({"team": "a"}))];
    for (own, bound) in choices.iter().flat_map(|own| choices.iter().map(move |bound| (own, bound))) {
        for param_kind in [Value::Null, json!({"apiVersion": "example.com/v1", "kind": "Unknown"})] {
            let spec =
                json!({"matchConstraints": own, "paramKind": param_kind, "validations": [{"expression": "false"}]});
            let [policy, binding] = native(&format!("p{}", documents.len()), spec, json!({"matchResources": bound}));
            let name = format!("b{}", documents.len());
            let second =
                with(binding.clone(), json!({"metadata": {"name": name}, "spec": {"matchResources": choices[1]}}));
            documents.extend([policy, binding].into_iter().chain((documents.len() % 3 == 0).then_some(second)));
        }
    }
    let (engine, mut counts) = (engine(&documents), std::collections::BTreeSet::new());
    let ids: Vec<_> = engine.policies().iter().map(|compiled| compiled.id).collect();
    for namespace in ["known", "other", "missing", "a", ""] {
        for teams in [["a", "b"], ["b", "a"], ["b", "b"]] {
            let [new, old] = teams.map(|team| labelled(within(namespace, pod("web")), json!({"team": team})));
            let review = review("UPDATE", &new, &old).to_string();
            let mut reports = Vec::new();
            // An explanation takes every policy in turn.
            for explains in [false, true] {
                let (phase, review, budget) = (Phase::Validate, review.as_bytes(), Duration::from_secs(30));
                let inspection = Inspection { phase, review, policies: &ids, namespace: None, budget, explains };
                let outcome = engine.inspect(inspection).await.unwrap().outcome;
                reports.push(Vec::from_iter(outcome.reports.into_iter().map(|it| (it.policy, it.findings))));
            }
            assert_eq!(reports[0], reports[1], "{namespace} {teams:?}");
            counts.insert(reports[0].len());
        }
    }
    assert!(counts.len() > 4, "{counts:?}");
}
