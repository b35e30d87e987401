//! Mutation by `JSONPatch`.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use super::{Twins, case, for_case};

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
        (steps(&["JSONPatch{op: 'add', path: '/spec/containers/0/imag', value: 'x'}"]), 500),
        (
            with(
                steps(&["JSONPatch{op: 'add', path: '/spec/extra', value: {'a': 1}}"]),
                json!({"failurePolicy": "Ignore"}),
            ),
            500,
        ),
        (steps(&["JSONPatch{op: 'add', path: '/spec/os', value: Object.spec.os{name: Object.name{}}}"]), 403),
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
