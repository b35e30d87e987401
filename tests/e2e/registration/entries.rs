//! Every request that a policy wants is sent once, and under the right `failurePolicy`.

use fastrand::Rng;
use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Signal, eventually, short_or_full};

use super::{VALIDATING, entry_names, laptop};
use crate::site;

fn generate(random: &mut Rng, name: &str) -> Value {
    let mut pick = |choices: Value| random.choice(choices.as_array().unwrap()).unwrap().clone();
    let mut rules = || {
        json!([{"apiGroups": pick(json!([[""], ["*"], ["", "apps"], ["events.k8s.io"]])), "apiVersions": pick(json!([["v1"], ["*"]])),
            "operations": pick(json!([["CREATE"], ["UPDATE", "DELETE"], ["*"]])), "scope": pick(json!(["*", "*", "Namespaced", "Cluster"])),
            "resources": pick(json!([["pods"], ["*"], ["*/*"], ["pods/*", "configmaps"], ["*/status", "namespaces"], ["events", "pods"]])),
            "resourceNames": pick(json!([[], [], [], ["a"], ["a\"\\ é"]]))}])
    };
    let (wanted, narrowed, excluded) = (rules(), rules(), rules());
    let by_name = |operator| json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": operator, "values": ["a"]}]});
    let constraints = json!({"resourceRules": wanted, "excludeResourceRules": pick(json!([null, null, excluded])), "namespaceSelector": pick(json!([null, null, by_name("In"), by_name("NotIn")]))});
    let spec = json!({"matchConstraints": constraints, "matchResources": pick(json!([null, null, {"resourceRules": narrowed}])), "failurePolicy": pick(json!(["Fail", "Ignore"]))});
    validating(name, "false", spec)
}

/// Each as a method, a path and a body, and as the review that it leads to.
fn requests() -> Vec<(&'static str, String, Value, Value)> {
    let mut requests = Vec::new();
    for name in ["a", "b"] {
        let object = |kind, version, fields| {
            with(json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": name}}), fields)
        };
        let event = object("Event", "v1", json!({"involvedObject": {"namespace": name}}));
        for object in [
            within(name, pod(name)),
            object("ConfigMap", "v1", json!({})),
            namespace(name, json!({"kubernetes.io/metadata.name": name})),
            event,
        ] {
            let fresh = with(object.clone(), json!({"metadata": {"name": "fresh"}}));
            let fresh = if object["kind"] == "Namespace" {
                namespace("fresh", json!({"kubernetes.io/metadata.name": "fresh"}))
            } else {
                fresh
            };
            let (at, update) = (Cluster::location(&object), review("UPDATE", &object, &object));
            requests.push(("POST", Cluster::collection(&object), fresh.clone(), create(&fresh)));
            requests.push(("PATCH", at.clone(), json!({}), update.clone()));
            requests.push(("DELETE", at.clone(), Value::Null, review("DELETE", &Value::Null, &object)));
            if matches!(object["kind"].as_str(), Some("Pod" | "Namespace")) {
                requests.push((
                    "PATCH",
                    format!("{at}/status"),
                    json!({}),
                    with(update, json!({"request": {"subResource": "status"}})),
                ));
            }
        }
    }
    requests
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn random_policies_are_reached_exactly_once_and_fail_as_they_ask() {
    let site = site(&[]);
    // Its own Events would be among the calls that are counted.
    let (cluster, server) = laptop(&site, &["--disable-events"]).await;
    let mut creates: Vec<_> = requests()
        .into_iter()
        .filter(|request| request.0 == "DELETE")
        .map(|request| request.3["request"]["oldObject"].clone())
        .collect();
    creates.sort_by_key(|object| object["kind"] != "Namespace");
    for object in &creates {
        cluster.create(object).await;
    }
    let (mut random, mut seen) = (Rng::with_seed(1), [0; 3]);
    for round in 1..=short_or_full(15, 150) {
        let mut policies: Vec<_> = (0..4).map(|i| generate(&mut random, &format!("p{i}"))).collect();
        // Once this one is enforced, so is the round.
        let marker = format!("round-{round}");
        let only_marker = json!({"matchConstraints": {"resourceRules": [with(rule("node.k8s.io", &["CREATE"], &["runtimeclasses"]), json!({"resourceNames": [marker]}))]}});
        policies.push(validating("marker", "false", only_marker));
        site.write_documents("policies.yaml", &policies);
        server.wait_for_metric("tollgate_policy_file_reloads_total", &["success"], round.into()).await;
        let probe = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": marker}, "handler": "h"});
        eventually("the round is registered", async || {
            cluster.get(VALIDATING).await.text().contains(&marker)
                && cluster.dry_run(&probe).await.text().contains("marker says no")
        })
        .await;
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;

        for (method, path, body, review) in requests() {
            let direct = server.validate(&review).await;
            let denying = |policy: &&Value| {
                denial(&direct).contains(&format!("{} says no", policy["metadata"]["name"].as_str().unwrap()))
            };
            let is_closed =
                policies[..4].iter().filter(denying).any(|policy| policy["spec"]["failurePolicy"] == "Fail");
            let calls = async || server.metric("tollgate_requests_total", &[]).await.unwrap();
            let before = calls().await;
            let reply = cluster.send(method, &format!("{path}?dryRun=All"), &body).await;
            let context = format!("round {round}, {method} {path}: {}\n{}", reply.text(), json!(policies));
            // The direct review has one form of an event. A policy on the other form cannot judge that, but gets its own
            // form if kube-apiserver converts the event for the webhook.
            let was_passed_over = !direct["auditAnnotations"]["failed-open"].is_null();
            assert!(!was_passed_over || path.contains("/events"), "{context}");
            if direct["allowed"] == false || !was_passed_over {
                assert_eq!(reply.text().contains("denied the request"), direct["allowed"] == false, "{context}");
            }
            assert!(!denial(&direct).contains("says no") || reply.text().contains("says no"), "{context}");
            // An Event is sent in each API group that a policy names, and the client hears of only one refusal.
            let may_convert = path.contains("/events");
            assert!(!is_closed || may_convert || reply.text().contains("validate-closed"), "{context}");
            // kube-apiserver asks again about a refused update, in case its cache was stale.
            assert!(method != "POST" || calls().await - before <= if may_convert { 2.0 } else { 1.0 }, "{context}");
            seen[usize::from(direct["allowed"] == false) + usize::from(reply.text().contains("validate-closed"))] += 1;
        }
    }
    assert!(seen.iter().all(|count| *count > 20), "{seen:?}");
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn only_what_a_closed_policy_wants_is_refused_while_tollgate_is_down() {
    let on = |resources| json!({"resourceRules": [rule("", &["CREATE"], resources)]});
    let only_default =
        with(on(&["pods"]), json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}}}));
    let tenant = |i| {
        quota(
            &format!("q{i}"),
            json!({"requests.cpu": 1}),
            json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": format!("tenant-{i}")}}}),
        )
    };
    let site = site(&[
        validating("closed", "true", json!({"matchConstraints": only_default})),
        validating("open", "true", json!({"matchConstraints": on(&["*"]), "failurePolicy": "Ignore"})),
        validating("warns", "true", json!({"matchConstraints": on(&["configmaps"]), "validationActions": ["Warn"]})),
        rate_limit("once", 1, "24h", json!({"failurePolicy": "Ignore"})),
    ]);
    site.write_documents("tenants.yaml", &Vec::from_iter((0..300).map(tenant)));
    let (cluster, server) = laptop(&site, &[]).await;
    assert_eq!(
        entry_names(&cluster, VALIDATING).await,
        ["validate-closed.tollgate.dev", "validate-open.tollgate.dev", "workloads.tollgate.dev", "check.tollgate.dev"]
    );
    assert_eq!(
        (cluster.try_create(&pod("a")).await.status, cluster.try_create(&pod("b")).await.status),
        (201, 429),
        "one token, taken once"
    );
    server.signal(Signal::KILL);
    for (object, status) in [(pod("c"), 500), (within("kube-public", pod("c")), 201), (config_map("c", json!({})), 201)]
    {
        assert_eq!(cluster.try_create(&object).await.status, status, "{object}");
    }
}
