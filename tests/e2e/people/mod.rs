//! What tollgate does for the people whom policies act on: developers, namespace owners and auditors.

mod events;
mod findings;
mod owners;
mod reports;
mod roles;
mod workloads;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, eventually};

fn annotated(policy: Value, annotations: Value) -> Value {
    with(policy, json!({"metadata": {"annotations": annotations}}))
}

fn on(group: &str, resources: &[&str]) -> Value {
    json!({"matchConstraints": {"resourceRules": [rule(group, &["CREATE", "UPDATE"], resources)]}})
}

/// Gives a policy that wants a label on pods.
fn wanting(label: &str, spec: Value) -> Value {
    validating(label, &format!("'{label}' in object.metadata.?labels.orValue({{}})"), spec)
}

fn namespace_policy(namespace: &str, policy: Value) -> Value {
    within(namespace, with(policy, json!({"kind": "NamespacePolicy"})))
}

fn request(namespace: &str, policy: &str, spec: Value) -> Value {
    let usual = json!({"policies": [policy], "reason": "it is being moved", "expiresAt": "2100-01-01T00:00:00Z"});
    within(namespace, own("ExceptionRequest", policy, with(usual, spec)))
}

fn approval(stored: &Value) -> Value {
    let reviewed = ["namespace", "name", "uid", "generation"].map(|field| (field, stored["metadata"][field].clone()));
    own(
        "ExceptionApproval",
        stored["metadata"]["name"].as_str().unwrap(),
        json!({"request": Value::from_iter(reviewed)}),
    )
}

async fn state(cluster: &Cluster, object: &Value, reason: &str) -> Value {
    cluster.wait_for(object, "/status/conditions/0/reason", reason).await
}

async fn list(cluster: &Cluster, path: &str) -> Vec<Value> {
    let reply = cluster.get(path).await;
    if reply.status == 200 { serde_json::from_value(reply.json()["items"].take()).unwrap() } else { Vec::new() }
}

/// Waits until `read` gives what is expected.
async fn becomes(expected: &[&str], read: impl AsyncFn() -> Vec<String>) {
    let start = std::time::Instant::now();
    eventually("it is as expected", async || {
        let mut found = read().await;
        found.sort();
        assert!(found == expected || start.elapsed().as_secs() < 50, "{found:#?} is not {expected:#?}");
        found == expected
    })
    .await;
}

fn words(object: &Value, places: &[&str]) -> String {
    let texts = places
        .iter()
        .filter_map(|place| object.pointer(place))
        .map(|it| it.as_str().map_or(it.to_string(), str::to_owned));
    Vec::from_iter(texts).join(" ")
}
