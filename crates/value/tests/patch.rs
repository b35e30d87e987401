//! Patches that are applied without a copy give what the `json-patch` crate gives on a tree.
#![allow(clippy::unwrap_used)]

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value as Json, json};
use tollgate_value::diff::diff;
use tollgate_value::edit::Node;
use tollgate_value::patch::{self, MAX_PATCH_BYTES, Operation};
use tollgate_value::{Arena, Value, json};

/// Some maps are large, because those are searched and small ones are scanned.
fn any_tree() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![(0..3).prop_map(Json::from), "[ab]?".prop_map(Json::from), Just(Json::Null)];
    leaf.prop_recursive(3, 30, 4, |inner| {
        prop_oneof![
            4 => prop::collection::vec(inner.clone(), 0..4).prop_map(Json::from),
            4 => prop::collection::btree_map("[a-c~/]?", inner, 0..4).prop_map(|map| json!(map)),
            1 => prop::collection::btree_map("[a-h]{2}", 0..3, 20..40).prop_map(|map| json!(map)),
        ]
    })
}

/// Lists the paths of all parts of `tree`, and the empty places where a part could be added.
fn paths(tree: &Json, path: &str, filled: &mut Vec<String>, empty: &mut Vec<String>) {
    let children: Vec<_> = match tree {
        Json::Array(items) => items.iter().enumerate().map(|(i, item)| (i.to_string(), item)).collect(),
        Json::Object(map) => map.iter().map(|(key, item)| (key.replace('~', "~0").replace('/', "~1"), item)).collect(),
        _ => return,
    };
    let places =
        if tree.is_array() { ["-".into(), children.len().to_string()] } else { ["bb".into(), "~1new".to_owned()] };
    empty.extend(places.map(|place| format!("{path}/{place}")));
    for (step, child) in children {
        filled.push(format!("{path}/{step}"));
        paths(child, &format!("{path}/{step}"), filled, empty);
    }
}

/// Applies one patch, whose text is gone by the time that the result is read.
fn apply<'k>(arena: &'k Arena, object: Value<'k>, operations: &[Json]) -> Value<'k> {
    let (scratch, mut budget) = (Arena::new(), MAX_PATCH_BYTES);
    let operations = operations.iter().map(|operation| {
        let operation = json::copy(&scratch, operation);
        let [op, path, from] = ["op", "path", "from"].map(|name| operation.get(name).as_str().unwrap());
        Operation::new(&scratch, op, path, from, operation.get("value")).unwrap()
    });
    patch::apply(Node::Kept(object), &Vec::from_iter(operations), false, &mut budget).unwrap().unwrap().finish(arena)
}

fn tree(value: Value<'_>) -> Json {
    json::write(value, &mut { MAX_PATCH_BYTES }).unwrap()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1500, ..Config::default() })]

    #[test]
    fn valid_patches_give_the_same_object_and_leave_the_old_one_alone(
        start in any_tree(),
        patches in prop::collection::vec(prop::collection::vec((0..6usize, any::<[Index; 2]>(), any_tree()), 1..5), 1..4),
    ) {
        let (arena, start) = (Arena::new(), json!({"spec": start, "other": [1, {"a": 2}]}));
        let text = start.to_string();
        let sent = json::parse(&arena, &text).unwrap();
        let (mut ours, mut expected) = (sent, start.clone());
        for choices in patches {
            let mut operations = Vec::new();
            for (verb, [from, path], value) in choices {
                let (mut filled, mut places) = (Vec::new(), Vec::new());
                paths(&expected, "", &mut filled, &mut places);
                places.extend(filled.clone());
                if filled.is_empty() {
                    break;
                }
                let (op, from) = (["add", "move", "copy", "remove", "replace", "test"][verb], from.get(&filled));
                let value = if op == "test" { expected.pointer(from).unwrap().clone() } else { value };
                let path = if verb < 3 { path.get(&places) } else { from };
                let operation = json!({"op": op, "from": from, "path": path, "value": value});
                // A move may take away its own destination, and is then left out.
                if json_patch::patch(&mut expected, &[serde_json::from_value(operation.clone()).unwrap()]).is_ok() {
                    operations.push(operation);
                }
            }
            ours = apply(&arena, ours, &operations);
            prop_assert_eq!(&tree(ours), &expected, "{:?}", operations);
            for (name, value) in ours.fields() {
                prop_assert!(value.fields().all(|(key, field)| value.get(key).same_json(&field)), "{}", name);
            }
        }
        prop_assert_eq!(&tree(sent), &start);
        let mut patched = start;
        json_patch::patch(&mut patched, &diff(sent, ours)).unwrap();
        prop_assert_eq!(patched, expected);
    }
}
