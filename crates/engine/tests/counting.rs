//! What quotas, rate limits and exceptions make of a review.
#![allow(clippy::unwrap_used)]

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tollgate_engine::{AdmissionReview, Dialects, Engine, Finding, Request};
use tollgate_policy::{Document, Origin, Phase};
use tollgate_rig::fixtures::*;

fn load(documents: &[Value]) -> Result<Engine, String> {
    let documents = documents.iter().map(|json| Document { json: json.clone(), origin: Origin::new("test") });
    let engine = Engine::new(
        Dialects::default(),
        Dialects::default().loader().load(documents.collect()).map_err(|error| error.to_string())?,
        None,
    );
    engine.problems().first().map(ToString::to_string).map_or(Ok(engine), Err)
}

fn findings(documents: &[Value], review: &Value) -> Vec<Finding> {
    let (review, deadline) = (AdmissionReview::new(review.to_string()), Instant::now() + Duration::from_secs(60));
    let request = Request { pool: "default", ..Request::new(Phase::Validate, &review, deadline) };
    load(documents).unwrap().evaluate(&request).unwrap().findings().cloned().collect()
}

/// The amounts that grow under one quota, and whether it may refuse them.
fn reserved(quota: &Value, review: &Value) -> Option<(Vec<u64>, bool)> {
    findings(std::slice::from_ref(quota), review).pop().map(|finding| match finding {
        Finding::Reservation(it) => {
            (it.amounts.iter().filter(|it| it.grows).map(|it| it.amount).collect(), it.refusable)
        }
        other => panic!("{other:?}"),
    })
}

/// It is stored in the ledger. A release that changed it would close every quota while old and new workers run.
#[test]
fn a_definition_is_stable_and_does_not_depend_on_the_limits() {
    let spec = json!({"scopes": ["BestEffort"], "partitionBy": "'a'", "namespaceSelector": {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "Exists"}]}});
    let definition = |hard, changes| {
        load(&[quota("q", hard, with(spec.clone(), changes))]).unwrap().policies()[0].definition().to_owned()
    };
    let stored = "882c2e4b71dd3758";
    assert_eq!(definition(json!({"pods": 1}), json!({})), stored);
    assert_eq!(definition(json!({"pods": 9}), json!({"failurePolicy": "Ignore", "pool": "other"})), stored);
    assert_ne!(definition(json!({"pods": 1, "count/pods": 1}), json!({})), stored);
    for field in ["scopes", "partitionBy", "namespaceSelector"] {
        assert_ne!(definition(json!({"pods": 1}), json!({field: null})), stored);
    }
}

#[test]
fn an_update_needs_the_ledger_only_if_it_grows_or_enters_a_scope() {
    let sized = |cpu| requesting("web", json!({"cpu": cpu}));
    let cpu = quota("q", json!({"pods": 1, "requests.cpu": 1}), json!({}));
    assert_eq!(reserved(&cpu, &review("UPDATE", &sized("2"), &sized("1"))), Some((vec![2000], true)));
    assert_eq!(reserved(&cpu, &review("UPDATE", &sized("1"), &sized("2"))), None);
    assert_eq!(
        reserved(&cpu, &review("UPDATE", &pod("web"), &pod("web"))),
        None,
        "an old pod need not state its requests"
    );
    let (terminating, ending) = (
        quota("q", json!({"pods": 1}), json!({"scopes": ["Terminating"]})),
        with(pod("web"), json!({"spec": {"activeDeadlineSeconds": 9}})),
    );
    assert_eq!(reserved(&terminating, &create(&pod("web"))), None);
    assert_eq!(reserved(&terminating, &review("UPDATE", &ending, &pod("web"))), Some((vec![1], true)));
}

#[test]
fn a_claims_status_is_held_and_never_refused() {
    let claim = with(
        pod("data"),
        json!({"kind": "PersistentVolumeClaim", "spec": {"resources": {"requests": {"storage": "1"}}}}),
    );
    let update =
        review("UPDATE", &with(claim.clone(), json!({"status": {"allocatedResources": {"storage": "5"}}})), &claim);
    let update = with(update, json!({"request": {"subResource": "status"}}));
    assert_eq!(reserved(&quota("q", json!({"requests.storage": 1}), json!({})), &update), Some((vec![5], false)));
}

#[test]
fn a_resource_claim_is_charged_its_worst_case() {
    let gpus = |fields| with(json!({"deviceClassName": "gpu"}), fields);
    let requests = json!([{"exactly": gpus(json!({}))}, {"exactly": gpus(json!({"allocationMode": "All"}))},
        {"firstAvailable": [gpus(json!({"count": 2})), gpus(json!({"count": 3})), {"deviceClassName": "other", "count": 9}]}]);
    let claim = with(
        pod("devices"),
        json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "spec": {"devices": {"requests": requests}}}),
    );
    assert_eq!(
        reserved(&quota("q", json!({"gpu.deviceclass.resource.k8s.io/devices": 1}), json!({})), &create(&claim)),
        Some((vec![36], true))
    );
}

#[test]
fn an_exception_lets_past_only_what_it_names_and_never_a_quota() {
    let exception = |spec| {
        own(
            "PolicyException",
            "e",
            with(
                json!({"policies": ["p"], "matchConstraints": {"objectSelector": {"matchLabels": {"legacy": "yes"}}}}),
                spec,
            ),
        )
    };
    let legacy = labelled(pod("web"), json!({"legacy": "yes"}));
    let is_excepted = |policy: &Value, spec, review: &Value| {
        let found = findings(&[policy.clone(), exception(spec)], review);
        assert_eq!(found.len(), 1, "{found:?}");
        matches!(&found[0], Finding::Exception(name) if name == "e")
    };
    for policy in [validating("p", "false", json!({})), rate_limit("p", 1, "1s", json!({}))] {
        assert!(is_excepted(&policy, json!({"expiresAt": "2999-01-01T00:00:00Z"}), &create(&legacy)));
        assert!(!is_excepted(&policy, json!({"expiresAt": "2001-01-01T00:00:00Z"}), &create(&legacy)));
        assert!(!is_excepted(&policy, json!({"policies": ["other"]}), &create(&legacy)));
        assert!(!is_excepted(&policy, json!({}), &review("UPDATE", &pod("web"), &legacy)), "the label must stay");
    }
    assert!(!is_excepted(&quota("p", json!({"pods": 1}), json!({})), json!({}), &create(&legacy)));
}

#[test]
fn a_limit_that_could_never_work_is_refused_by_name() {
    let pods = |spec| quota("q", json!({"pods": 1}), spec);
    for (document, expected) in [
        (quota("q", json!({"pod": 1}), json!({})), "spec.hard.pod: is nothing that a quota counts"),
        (quota("q", json!({"limits.nvidia.com/gpu": 1}), json!({})), "is nothing that a quota counts"),
        (quota("q", json!({"cpu": "1 core"}), json!({})), "spec.hard.cpu: is not a quantity"),
        (quota("q", json!({"memory": -1}), json!({})), "spec.hard.memory: is negative"),
        (quota("q", json!({"memory": "8Pi"}), json!({})), "spec.hard.memory: is beyond the range"),
        (quota("q", json!({"pods": null}), json!({})), "spec.hard.pods: has no value"),
        (quota("q", json!({"services": 1}), json!({"scopes": ["BestEffort"]})), "would never count"),
        (pods(json!({"scopes": ["Terminating", "NotTerminating"]})), "spec.scopes: conflict"),
        (pods(json!({"partitionBy": "request.userInfo.username"})), "a recount has no request"),
        (rate_limit("r", 0, "1s", json!({})), "spec.limit.requests: must be at least 1"),
        (rate_limit("r", 1, "1", json!({})), "spec.limit.per"),
        (
            own("PolicyException", "e", json!({"policies": ["p"], "matchConstraints": {}})),
            "must have a rule or a selector",
        ),
    ] {
        let error = load(&[document]).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}
