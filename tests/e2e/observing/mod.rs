//! Metrics, dashboards, alerts, the decision log and traces.

mod collector;
mod dashboards;
mod decisions;
mod rules;
mod secrets;
mod series;
mod traces;

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

fn path(in_repository: &str) -> String {
    format!("{}/{in_repository}", env!("CARGO_MANIFEST_DIR"))
}

fn read(in_repository: &str) -> String {
    std::fs::read_to_string(path(in_repository)).unwrap()
}

/// `spec`, for the objects whose name starts with `prefix`.
fn named(prefix: &str, spec: Value) -> Value {
    let expression = format!("object.metadata.name.startsWith('{prefix}')");
    with(json!({"matchConditions": [{"name": "named", "expression": expression}]}), spec)
}

fn on(resources: &[&str]) -> Value {
    json!({"matchConstraints": {"resourceRules": [rule("", &["CREATE", "UPDATE"], resources)]}})
}

/// One policy for each thing that a policy can do to a pod, which the pod's name picks.
fn assorted() -> Vec<Value> {
    let label = "[JSONPatch{op: 'add', path: '/metadata/labels', value: {'a': 'b'}}]";
    vec![
        validating("quick", "true", json!({})),
        validating("denier", "false", named("denied", json!({}))),
        validating("warner", "false", named("warned", json!({"validationActions": ["Warn"]}))),
        validating("lenient", "object.missing", named("open", json!({"failurePolicy": "Ignore"}))),
        validating("strict", "object.missing", named("closed", json!({}))),
        mutating("labeller", label, named("mutated", json!({}))),
    ]
}

/// The text between backticks.
fn code_spans(markdown: &str) -> impl Iterator<Item = &str> {
    markdown.split('`').skip(1).step_by(2)
}
