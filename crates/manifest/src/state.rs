//! The objects among the policy files, as a cluster would give them to a policy.

use std::collections::HashMap;

use serde_json::Value as Json;
use tollgate_policy::FieldError;
use tollgate_policy::load::{Set, Warning};

use super::Kind;
use super::decode::decode;
use super::misfits::Misfits;

/// Reads the objects of a set as kube-apiserver would, and warns of what it would drop or refuse. Nothing is made up, such
/// as a uid or an address, so every process that reads the same files has the same objects.
pub fn with_defaults(mut set: Set) -> Set {
    let definitions =
        set.objects.iter().filter(|it| (it.group(), it.kind()) == ("apiextensions.k8s.io", "CustomResourceDefinition"));
    let mut kinds: HashMap<_, _> = definitions
        .flat_map(|definition| Kind::defined_by(&definition.json))
        .map(|kind| ([kind.api_version(), kind.kind.clone()], kind))
        .collect();
    for object in &mut set.objects {
        let key = [object.api_version(), object.kind()].map(str::to_owned);
        let kind = kinds.entry(key).or_insert_with_key(|[api_version, kind]| Kind::usual(api_version, kind));
        let problems = read(&mut object.json, kind);
        set.warnings.extend(problems.into_iter().map(|it| Warning::unused(object.error(&it.field, it.message))));
    }
    set
}

/// Decodes an object, and gives what to warn of. Values of the wrong type stay as they are written, since policies that
/// take their params from files may count on that.
fn read(object: &mut Json, kind: &Kind) -> Vec<FieldError> {
    let (mut decoded, mut problems) = (object.clone(), Vec::new());
    let unknown = decode(&mut decoded, kind).or_else(|FieldError { field, message }| {
        let outcome = "a cluster would refuse this object, and here each such value is used as written";
        problems.push(FieldError::new(field, format!("{message}; {outcome}")));
        decoded = object.take();
        let misfits = Misfits::take(&mut decoded, kind);
        let unknown = decode(&mut decoded, kind);
        misfits.into_iter().for_each(|it| it.restore(&mut decoded));
        unknown
    });
    *object = decoded;
    problems.extend(unknown.map_or_else(|error| vec![error], |all| all.into_iter().map(|it| it.error).collect()));
    problems
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Gives the object as policies see it, and the fields that are warned of.
    fn stored(mut object: Json) -> (Json, Vec<String>) {
        let kind = Kind::usual(crate::text(&object["apiVersion"]), crate::text(&object["kind"]));
        let fields = read(&mut object, &kind).into_iter().map(|it| it.field.to_string()).collect();
        (object, fields)
    }

    fn pointers(value: &Json, own: &str) -> Vec<String> {
        let fields = value.as_object().into_iter().flatten().map(|(name, inner)| (name.clone(), inner));
        let items = crate::items(value).iter().enumerate().map(|(i, inner)| (i.to_string(), inner));
        let below = fields.chain(items).flat_map(|(step, inner)| pointers(inner, &format!("{own}/{step}")));
        below.chain([own.to_owned()]).collect()
    }

    #[test]
    fn a_wrong_value_anywhere_stays_and_the_rest_gets_its_defaults() {
        let container = json!({"name": "a", "image": "a:1", "args": ["x", "y"], "ports": [{"containerPort": 80}],
            "resources": {"limits": {"cpu": "0.5"}}, "stdin": true});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "labels": {"a": "b"}},
            "spec": {"containers": [container, container], "initContainers": [container], "hostNetwork": true}});
        let mut refused = 0;
        for pointer in pointers(&pod, "").into_iter().filter(|it| it.starts_with("/spec/") || it.starts_with("/meta")) {
            for wrong in [json!(7), json!("?"), json!(true), json!([[]]), json!({"name": []})] {
                let mut written = pod.clone();
                *written.pointer_mut(&pointer).unwrap() = wrong.clone();
                let is_refused = decode(&mut written.clone(), &Kind::usual("v1", "Pod")).is_err();
                let (object, fields) = stored(written);
                assert_eq!(object["spec"]["restartPolicy"], "Always", "{wrong} at {pointer}");
                if is_refused && !wrong.is_object() {
                    refused += 1;
                    assert_eq!((object.pointer(&pointer), fields.len()), (Some(&wrong), 1), "{pointer}");
                }
            }
        }
        assert!(refused > 100, "{refused}");
    }

    #[test]
    fn wrong_items_keep_their_places_among_items_with_defaults() {
        let ports = json!([1, {"port": 80}, 2, {"port": 81, "name": 3}, {"port": 82}]);
        let (service, fields) = stored(json!({"apiVersion": "v1", "kind": "Service", "spec": {"ports": ports}}));
        let port = |number| json!({"port": number, "protocol": "TCP", "targetPort": number});
        let mut named = port(81);
        named["name"] = json!(3);
        assert_eq!(service["spec"]["ports"], json!([1, port(80), 2, named, port(82)]));
        assert_eq!(fields, ["spec.ports[0]"]);
    }

    #[test]
    fn a_secret_keeps_what_is_not_base64_or_no_string() {
        let (secret, fields) = stored(json!({"apiVersion": "v1", "kind": "Secret", "data": {"a": "?", "b": "eA=="},
            "stringData": {"c": 5, "d": "y"}}));
        assert_eq!(secret["data"], json!({"a": "?", "b": "eA==", "d": "eQ=="}));
        assert_eq!((&secret["stringData"], &secret["type"], fields.len()), (&json!({"c": 5}), &json!("Opaque"), 1));
    }
}
