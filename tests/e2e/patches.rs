//! Mutation across policies and pools.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use crate::{assert_contains, site};

fn in_pool(pool: &str) -> Value {
    json!({"pool": pool})
}

/// Objects with annotations absent, null, empty and filled; each with its patch and the annotations that it should get.
async fn annotate_every_shape() -> Vec<(Value, Value, Value)> {
    let anything = json!({"matchConstraints": {"resourceRules": [rule("*", &["CREATE"], &["*"])]}});
    let widgets =
        json!({"matchConstraints": {"resourceRules": [rule("acme.io", &["CREATE"], &["widgets"])]}, "pool": "b"});
    let add = |key| {
        format!("[JSONPatch{{op: 'add', path: '/metadata/annotations/' + jsonpatch.escapeKey('{key}'), value: 'v'}}]")
    };
    let guarded = format!(
        "has(object.metadata.annotations) ? {} : [JSONPatch{{op: 'add', path: '/metadata/annotations', value: {{'acme.io/owner': 'v'}}}}]",
        add("acme.io/owner")
    );
    let [owner, binding] =
        native("owner", with(anything.clone(), json!({"mutations": [json_patch(&guarded)]})), json!({}));
    let tildes = mutating("tildes", &format!("{} + {}", add("a~b"), add("a~1b")), widgets);
    let site = site(&[owner, binding, mutating("tier", &add("acme.io/tier"), with(anything, in_pool("z"))), tildes]);
    let (gateway, _workers) = site.start_pools(&["b", "default", "z"], &[]).await;
    let mut results = Vec::new();
    let widget = with(pod("w"), json!({"apiVersion": "acme.io/v1", "kind": "Widget"}));
    for (base, extra) in [(pod("p"), json!({})), (widget, json!({"a~b": "v", "a~1b": "v"}))] {
        for annotations in [None, Some(Value::Null), Some(json!({})), Some(json!({"old": "kept", "a/b": "kept"}))] {
            let mut object = base.clone();
            annotations.iter().for_each(|annotations| object["metadata"]["annotations"] = annotations.clone());
            let expected = with(
                with(annotations.unwrap_or_default(), extra.clone()),
                json!({"acme.io/owner": "v", "acme.io/tier": "v"}),
            );
            let response = gateway.mutate(&create(&object)).await;
            results.push((object, response, expected));
        }
    }
    results
}

#[tokio::test]
async fn annotations_arrive_whether_their_map_is_absent_null_empty_or_filled() {
    for (object, response, expected) in annotate_every_shape().await {
        assert_eq!(patched(&object, &response)["metadata"]["annotations"], expected);
    }
}

#[tokio::test]
#[ignore = "needs kubectl"]
async fn an_independent_rfc_6902_library_applies_those_patches() {
    for (object, response, expected) in annotate_every_shape().await {
        let mut kubectl = Command::new("kubectl");
        kubectl.args([
            "patch",
            "--local",
            "--filename=-",
            "--type=json",
            "--output=json",
            "--patch",
            &patch(&response).to_string(),
        ]);
        let mut child =
            kubectl.env("KUBECONFIG", "/dev/null").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(object.to_string().as_bytes()).unwrap();
        let result: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(result["metadata"]["annotations"], expected);
    }
}

#[tokio::test]
async fn array_edits_on_different_workers_all_land_in_a_fixed_order() {
    let append = |name| {
        format!(
            "(has(object.spec.imagePullSecrets) ? [] : [JSONPatch{{op: 'add', path: '/spec/imagePullSecrets', value: []}}]) + \
             [JSONPatch{{op: 'add', path: '/spec/imagePullSecrets/-', value: {{'name': '{name}'}}}}]"
        )
    };
    let remove = "[3, 1].map(i, JSONPatch{op: 'remove', path: '/spec/tolerations/' + string(i)})";
    let site = site(&[
        mutating("remove", remove, in_pool("a")),
        mutating("z-first", &append("from-a"), in_pool("a")),
        mutating("a-second", &append("from-b"), in_pool("b")),
    ]);
    let (gateway, _workers) = site.start_pools(&["b", "a"], &[]).await;
    let tolerations = |keys: &[u8]| keys.iter().map(|key| json!({"key": key.to_string()})).collect::<Value>();
    let object = with(pod("web"), json!({"spec": {"tolerations": tolerations(&[1, 2, 3, 4, 5])}}));
    let expected = json!({"spec": {"tolerations": tolerations(&[1, 3, 5]), "imagePullSecrets": [{"name": "from-a"}, {"name": "from-b"}]}});
    for _ in 0..20 {
        assert_eq!(patched(&object, &gateway.mutate(&create(&object)).await), with(object.clone(), expected.clone()));
    }
}

#[tokio::test]
async fn a_second_pass_changes_nothing_and_a_third_only_what_is_new() {
    let sidecar = "object.spec.containers.exists(c, c.name == 'proxy') ? [] : \
                   [JSONPatch{op: 'add', path: '/spec/containers/-', value: {'name': 'proxy', 'image': 'proxy:1'}}]";
    let prefix = "object.spec.containers.transformList(i, c, JSONPatch{op: 'replace', path: '/spec/containers/' + string(i) + '/image', \
                  value: c.image.startsWith('mirror/') ? c.image : 'mirror/' + c.image})";
    // The prefix comes first by name, so it sees the sidecar only by being invoked again: in one pool, and across two.
    for sidecar_pool in ["default", "later"] {
        let policies = [
            mutating("prefix", prefix, json!({"reinvocationPolicy": "IfNeeded"})),
            mutating("sidecar", sidecar, in_pool(sidecar_pool)),
        ];
        let site = site(&policies);
        let (gateway, _workers) = site.start_pools(&["default", "later"], &[]).await;
        let mut object = patched(&pod("web"), &gateway.mutate(&create(&pod("web"))).await);
        let expected =
            json!([{"name": "app", "image": "mirror/example.com/app:1"}, {"name": "proxy", "image": "mirror/proxy:1"}]);
        assert_eq!(object["spec"]["containers"], expected);
        assert_eq!(patch(&gateway.mutate(&create(&object)).await), Value::Null);

        object["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "late", "image": "late:1"}));
        let only = json!([{"op": "replace", "path": "/spec/containers/2/image", "value": "mirror/late:1"}]);
        assert_eq!(patch(&gateway.mutate(&create(&object)).await), only);
    }
}

#[tokio::test]
async fn a_patch_touches_only_what_the_policies_changed() {
    let label = "[JSONPatch{op: 'add', path: '/metadata/labels/seen', value: string(object.spec.big)}]";
    let site = site(&[
        mutating("add", "[JSONPatch{op: 'add', path: '/spec/scratch', value: 1}]", in_pool("a")),
        mutating("label", label, in_pool("b")),
        mutating("undo", "[JSONPatch{op: 'remove', path: '/spec/scratch'}]", in_pool("b")),
    ]);
    let (gateway, _workers) = site.start_pools(&["a", "b"], &[]).await;
    let env = json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
    let spec = json!({"invented": {"ratio": 1.0, "none": null}, "big": 9007199254740993u64, "huge": u64::MAX,
        "initContainers": [{"name": "proxy", "restartPolicy": "Always", "env": env}]});
    let object = labelled(with(pod("web"), json!({"spec": spec})), json!({"app": "web"}));
    let response = gateway.mutate(&create(&object)).await;
    assert_eq!(patch(&response), json!([{"op": "add", "path": "/metadata/labels/seen", "value": "9007199254740993"}]));
    assert_eq!(patch(&gateway.mutate(&create(&patched(&object, &response))).await), Value::Null);
}

#[tokio::test]
async fn a_failed_mutation_denies_without_a_patch_and_a_runaway_one_is_bounded() {
    let label = "[JSONPatch{op: 'add', path: '/metadata/labels/a', value: 'b'}]";
    let doubling = "lists.range(40).map(i, JSONPatch{op: 'copy', from: '/spec', path: '/spec/' + string(i)})";
    let site = site(&[mutating("first", label, json!({})), mutating("second", doubling, json!({}))]);
    let response = site.start("serve", &["--budget=30s"]).await.mutate(&create(&pod("web"))).await;
    assert_contains(
        denial(&response),
        "AdmissionPolicy 'second' denied request: JSON Patch: the patches add more than 32 MiB",
    );
    assert_eq!((response.get("patch"), &response["status"]["code"]), (None, &json!(403)));
}
