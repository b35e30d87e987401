//! Small objects, policies and reviews for tests to adapt.

use base64::Engine;
use serde_json::{Value, json};

/// `base` with `changes` applied as a JSON merge patch.
pub fn with(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

pub fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

pub fn pod(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"},
        "spec": {"containers": [{"name": "app", "image": "example.com/app:1"}]}})
}

pub fn labelled(object: Value, labels: Value) -> Value {
    with(object, json!({"metadata": {"labels": labels}}))
}

pub fn rule(group: &str, operations: &[&str], resources: &[&str]) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["*"], "operations": operations, "resources": resources})
}

fn on_pods(spec: Value) -> Value {
    with(json!({"matchConstraints": {"resourceRules": [rule("", &["CREATE", "UPDATE"], &["pods"])]}}), spec)
}

/// An `AdmissionPolicy`, on pod writes unless `spec` says otherwise.
pub fn policy(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "tollgate.dev/v1", "kind": "AdmissionPolicy", "metadata": {"name": name}, "spec": on_pods(spec)})
}

/// An `AdmissionPolicy` with one validation, whose message is `<name> says no`.
pub fn validating(name: &str, expression: &str, spec: Value) -> Value {
    policy(name, with(json!({"validations": [{"expression": expression, "message": format!("{name} says no")}]}), spec))
}

pub fn json_patch(expression: &str) -> Value {
    json!({"patchType": "JSONPatch", "jsonPatch": {"expression": expression}})
}

/// An `AdmissionPolicy` with one mutation.
pub fn mutating(name: &str, expression: &str, spec: Value) -> Value {
    policy(name, with(json!({"mutations": [json_patch(expression)]}), spec))
}

/// A native policy and its binding, `<name>-binding`. It is a mutating one if `spec` has mutations.
pub fn native(name: &str, spec: Value, binding: Value) -> [Value; 2] {
    let (version, kind, spec, binding) = match spec.get("mutations") {
        Some(_) => ("v1beta1", "MutatingAdmissionPolicy", with(json!({"reinvocationPolicy": "Never"}), spec), binding),
        None => ("v1", "ValidatingAdmissionPolicy", spec, with(json!({"validationActions": ["Deny"]}), binding)),
    };
    let version = format!("admissionregistration.k8s.io/{version}");
    [
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": on_pods(spec)}),
        json!({"apiVersion": version, "kind": format!("{kind}Binding"), "metadata": {"name": format!("{name}-binding")},
            "spec": with(json!({"policyName": name}), binding)}),
    ]
}

/// A review as kube-apiserver sends it. Either object may be null.
pub fn review(operation: &str, object: &Value, old_object: &Value) -> Value {
    let known = if object.is_null() { old_object } else { object };
    let api_version = known["apiVersion"].as_str().unwrap();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let collection = crate::Cluster::collection(known);
    let resource = json!({"group": group, "version": version, "resource": collection.rsplit('/').next()});
    let kind = json!({"group": group, "version": version, "kind": known["kind"]});
    let mut request = json!({
        "uid": "0e7b0c1a-5d55-4a2e-9d0b-6f1c2a3b4c5d", "kind": kind, "resource": resource, "requestKind": kind,
        "requestResource": resource, "operation": operation, "object": object, "oldObject": old_object, "dryRun": false,
        "userInfo": {"username": "deployer", "groups": ["system:authenticated"]},
    });
    for field in ["name", "namespace"] {
        if let Some(value) = known["metadata"].get(field) {
            request[field] = value.clone();
        }
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

pub fn create(object: &Value) -> Value {
    review("CREATE", object, &Value::Null)
}

/// The message of a denial; empty if the request was allowed.
pub fn denial(response: &Value) -> &str {
    assert_eq!(response["allowed"].as_bool(), Some(response["status"].is_null()), "{response}");
    response["status"]["message"].as_str().unwrap_or_default()
}

/// The decoded patch of an allowed request; null if it has none.
pub fn patch(response: &Value) -> Value {
    assert_eq!(denial(response), "");
    assert_eq!(response["patchType"].as_str(), response.get("patch").map(|_| "JSONPatch"));
    let decode =
        |text| serde_json::from_slice(&base64::engine::general_purpose::STANDARD.decode(text).unwrap()).unwrap();
    response["patch"].as_str().map_or(Value::Null, decode)
}

pub fn patched(object: &Value, response: &Value) -> Value {
    let operations: Option<json_patch::Patch> = serde_json::from_value(patch(response)).unwrap();
    let mut object = object.clone();
    json_patch::patch(&mut object, &operations.unwrap_or_default()).unwrap();
    object
}

/// An object of one of tollgate's own kinds.
pub fn own(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "tollgate.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn quota(name: &str, hard: Value, spec: Value) -> Value {
    own("ClusterQuota", name, with(json!({"hard": hard}), spec))
}

/// A `RateLimit`, on pod writes unless `spec` says otherwise.
pub fn rate_limit(name: &str, requests: u32, per: &str, spec: Value) -> Value {
    own("RateLimit", name, on_pods(with(json!({"limit": {"requests": requests, "per": per}}), spec)))
}

pub fn within(namespace: &str, object: Value) -> Value {
    with(object, json!({"metadata": {"namespace": namespace}}))
}

pub fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}, "data": data})
}

/// A pod whose one container has these requests.
pub fn requesting(name: &str, requests: Value) -> Value {
    let mut pod = pod(name);
    pod["spec"]["containers"][0]["resources"] = json!({"requests": requests});
    pod
}

/// CEL that is true, after `steps` steps.
pub fn busywork(steps: usize) -> String {
    format!("lists.range({steps}).all(n, object.kind != string(n))")
}

/// A native policy that would take minutes on a pod whose name starts with `slow`, and passes over others.
pub fn endless(name: &str, metadata: Value, spec: Value) -> Vec<Value> {
    let conditions = json!([{"name": "slow", "expression": "object.metadata.name.startsWith('slow')"}]);
    let validations = vec![json!({"expression": busywork(50_000)}); 20];
    let [policy, binding] =
        native(name, with(json!({"matchConditions": conditions, "validations": validations}), spec), json!({}));
    // Each binding has a cost budget of its own.
    let bindings = (0..500).map(|i| with(binding.clone(), json!({"metadata": {"name": format!("{name}-{i:03}")}})));
    [with(policy, json!({"metadata": metadata}))].into_iter().chain(bindings).collect()
}

pub fn sent_by(user: &str, review: Value) -> Value {
    with(review, json!({"request": {"userInfo": {"username": user}}}))
}

/// A CustomResourceDefinition of `example.com`. The first version is the one stored.
pub fn definition(kind: &str, versions: &[&str], spec_schema: Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec_schema}}});
    let versions = versions
        .iter()
        .enumerate()
        .map(|(i, name)| json!({"name": name, "served": true, "storage": i == 0, "schema": schema}));
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.example.com")},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions.collect::<Value>()}})
}

/// An object of a [`definition`].
pub fn custom(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": spec})
}

pub fn apply_configuration(expression: &str) -> Value {
    json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}})
}
