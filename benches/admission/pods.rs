//! The pods that are sent.

use serde_json::{Value, json};

pub const NAMESPACE: &str = "shop";
/// How many different ones there are.
pub const COUNT: usize = 64;

pub fn is_careless(i: usize) -> bool {
    i.is_multiple_of(8)
}

/// A hardened pod of two containers, as a client would send it, unless it is a careless one.
pub fn manifest(i: usize) -> Value {
    let mut pod: Value = serde_json::from_str(include_str!("pod.json")).unwrap();
    pod["metadata"]["name"] = json!(format!("checkout-7d9c6b5f4-{i:05}"));
    let first = &mut pod["spec"]["containers"][0];
    first["image"] = json!(format!("registry.example.com/shop/checkout:1.{i}.0"));
    first["env"].as_array_mut().unwrap().rotate_left(i % 6);
    first["resources"]["requests"]["memory"] = json!(format!("{}Mi", 512 + i));
    if is_careless(i) {
        pod["metadata"]["labels"] = json!({"app": "checkout"});
        pod["spec"]["containers"][1]["securityContext"] = json!({"privileged": true});
    }
    pod
}

/// As a webhook sees it.
pub fn pod(i: usize) -> Value {
    managed(manifest(i))
}

/// With ten times the containers, volumes and tolerations, and as many more annotations as make it ten times the size.
pub fn large_pod(i: usize) -> Value {
    let (size, mut large) = (pod(i).to_string().len(), manifest(i));
    for list in ["containers", "volumes", "tolerations"] {
        let items = large["spec"][list].as_array_mut().unwrap();
        *items = items.iter().cycle().take(10 * items.len()).cloned().collect();
        for (number, name) in items.iter_mut().filter_map(|item| item.get_mut("name")).enumerate() {
            *name = json!(format!("{}-{number}", name.as_str().unwrap()));
        }
    }
    for number in 0.. {
        if number % 16 == 0 && managed(large.clone()).to_string().len() >= 10 * size {
            break;
        }
        large["metadata"]["annotations"][format!("example.com/note-{number}")] = json!("a note. ".repeat(8));
    }
    managed(large)
}

pub fn managed(mut pod: Value) -> Value {
    pod["metadata"]["managedFields"].take();
    let fields = json!({"f:metadata": field_set(&pod["metadata"]), "f:spec": field_set(&pod["spec"])});
    pod["metadata"]["managedFields"] = json!([{"manager": "kube-controller-manager", "operation": "Update",
        "apiVersion": "v1", "time": "2026-01-01T00:00:00Z", "fieldsType": "FieldsV1", "fieldsV1": fields}]);
    pod
}

/// The `managedFields` form of a value, which makes up nearly half of a real review.
fn field_set(value: &Value) -> Value {
    let members: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(name, value)| (format!("f:{name}"), value)).collect(),
        Value::Array(items) => {
            items.iter().filter_map(|item| Some((format!("k:{{\"name\":{}}}", item.get("name")?), item))).collect()
        }
        _ => Vec::new(),
    };
    let own = (!members.is_empty()).then(|| (".".to_owned(), json!({})));
    Value::Object(own.into_iter().chain(members.into_iter().map(|(key, value)| (key, field_set(value)))).collect())
}
