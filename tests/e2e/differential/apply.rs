//! Mutation by `ApplyConfiguration`, and the table of built-in schemas.

use serde_json::{Value, json};
use tollgate_engine::Schemas;
use tollgate_rig::Cluster;
use tollgate_rig::fixtures::*;

use super::{Twins, case, for_case};

fn steps(expressions: &[&str]) -> Value {
    json!({"mutations": expressions.iter().map(|expression| apply_configuration(expression)).collect::<Value>()})
}

fn in_spec(fields: &str) -> Value {
    steps(&[&format!("Object{{spec: Object.spec{{{fields}}}}}")])
}

fn in_metadata(fields: &str) -> Value {
    steps(&[&format!("Object{{metadata: Object.metadata{{{fields}}}}}")])
}

/// Containers, each with these fields.
fn containers(each: &[&str]) -> Value {
    let containers: Vec<_> = each.iter().map(|fields| format!("Object.spec.containers{{{fields}}}")).collect();
    in_spec(&format!("containers: [{}]", containers.join(", ")))
}

fn widgets() -> Value {
    let (string, integer) = (json!({"type": "string"}), json!({"type": "integer"}));
    let list = |kind: &str, items: &Value| json!({"type": "array", "x-kubernetes-list-type": kind, "items": items});
    let keyed = |keys: &[&str], fields: Value| {
        with(
            list("map", &json!({"type": "object", "required": [keys[0]], "properties": fields})),
            json!({"x-kubernetes-list-map-keys": keys}),
        )
    };
    let rules = keyed(&["id"], json!({"id": integer, "note": string}));
    let routes = keyed(
        &["host", "port"],
        json!({"host": string, "port": {"type": "integer", "default": 443}, "weight": integer, "rules": rules}),
    );
    let fields = json!({
        "routes": routes, "tags": list("set", &string), "steps": {"type": "array", "items": string}, "size": integer, "ratio": {"type": "number"},
        "sealed": {"type": "object", "x-kubernetes-map-type": "atomic", "additionalProperties": string},
        "groups": {"type": "object", "additionalProperties": {"type": "array", "items": string}},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        "port": {"x-kubernetes-int-or-string": true},
        "template": {"type": "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true},
    });
    definition("Widget", &["v1"], json!({"type": "object", "properties": fields}))
}

/// Each policy with its binding, the object that it is tried on, and the status that both sides must give.
fn cases() -> Vec<(Value, Value, Value, u16)> {
    let app = json!({"name": "app", "image": "app:1", "args": ["a"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
        "ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}], "resources": {"limits": {"cpu": "1"}}});
    let spec = json!({"containers": [app, {"name": "logs", "image": "logs:1"}, {"name": "proxy", "image": "proxy:1"}],
        "hostname": "h", "tolerations": [{"operator": "Exists"}], "volumes": [{"name": "v", "emptyDir": {}}]});
    let pod = with(pod("p"), json!({"metadata": {"finalizers": ["example.com/a", "example.com/b"]}, "spec": spec}));
    let mut repeated = pod.clone();
    repeated["spec"]["containers"][0]["env"][1]["name"] = "A".into();
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": pod["metadata"],
        "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": spec}}});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": pod["metadata"], "spec": {"ports": [{"name": "a", "port": 80}]}});
    let widget = custom(
        "Widget",
        "w",
        json!({
            "routes": [{"host": "a", "rules": [{"id": 1}, {"id": 2}]}, {"host": "a", "port": 80}], "tags": ["x", "y"], "steps": ["one"],
            "sealed": {"k": "v"}, "groups": {"g": ["old"]}, "free": {"deep": {"kept": 1, "list": [1, 2]}}, "size": 9_007_199_254_740_993_i64,
            "template": {"apiVersion": "v1", "kind": "Pod", "metadata": {"finalizers": ["example.com/a"]}},
        }),
    );
    let env = |entries: &[&str]| {
        let entries: Vec<_> =
            entries.iter().map(|name| format!("Object.spec.containers.env{{name: '{name}', value: 'new'}}")).collect();
        containers(&[&format!("name: 'app', env: [{}]", entries.join(", "))])
    };
    let count = "Object{metadata: Object.metadata{annotations: {'n': string(int(object.metadata.?annotations.n.orValue('0')) + 1)}}}";
    let (label, atomic) =
        ("Object{metadata: Object.metadata{labels: {'done': 'yes'}}}", "Object{spec: Object.spec{tolerations: []}}");
    let plain = [
        (steps(&["Object{}"]), &pod, 201),
        (steps(&[label]), &pod, 201),
        (steps(&["Object{kind: 'Secret', metadata: Object.metadata{annotations: {'a.b/c': object.kind}}}"]), &pod, 201),
        (in_metadata("finalizers: ['example.com/c']"), &pod, 201),
        (in_metadata("finalizers: ['example.com/b', 'example.com/c', 'example.com/a']"), &pod, 201),
        (in_metadata("labels: {}, finalizers: []"), &pod, 201),
        (in_metadata("labels: null"), &pod, 403),
        (in_metadata("?generateName: object.metadata.?generateName"), &pod, 201),
        (in_spec("hostname: null"), &pod, 403),
        (in_spec("volumes: null"), &pod, 403),
        (in_spec("priority: null"), &pod, 403),
        (
            in_spec("activeDeadlineSeconds: 60, securityContext: Object.spec.securityContext{runAsNonRoot: true}"),
            &pod,
            201,
        ),
        (
            in_spec(
                "initContainers: [Object.spec.initContainers{name: 'init', image: 'i:1', restartPolicy: 'Always'}]",
            ),
            &pod,
            201,
        ),
        (
            in_spec(
                "volumes: [Object.spec.volumes{name: 'v', emptyDir: Object.spec.volumes.emptyDir{medium: 'Memory'}}]",
            ),
            &pod,
            201,
        ),
        (
            in_spec(
                "containers: object.spec.containers.map(c, Object.spec.containers{name: c.name, image: 'mirror/' + c.image})",
            ),
            &pod,
            201,
        ),
        (in_spec("volumes: object.spec.volumes"), &pod, 201),
        (containers(&["name: 'new', image: 'n:1'"]), &pod, 201),
        (containers(&["name: 'new', image: 'n:1'", "name: 'app'"]), &pod, 201),
        (containers(&["name: 'logs'", "name: 'new', image: 'n:1'"]), &pod, 201),
        (containers(&["name: 'new', image: 'n:1'", "name: 'proxy'"]), &pod, 201),
        (containers(&["name: 'proxy'", "name: 'app'"]), &pod, 201),
        (containers(&["name: 'logs'", "name: 'new', image: 'n:1'", "name: 'app', tty: true"]), &pod, 201),
        (
            containers(&["name: 'app', resources: Object.spec.containers.resources{limits: {'memory': '1Gi'}}"]),
            &pod,
            201,
        ),
        (
            containers(&["name: 'app', ports: [Object.spec.containers.ports{containerPort: 53, name: 'tcp'}]"]),
            &pod,
            201,
        ),
        (
            containers(&[
                "name: 'app', ports: [Object.spec.containers.ports{containerPort: 53, protocol: 'UDP', name: 'udp'}]",
            ]),
            &pod,
            201,
        ),
        (env(&["C"]), &pod, 201),
        (env(&["B", "A"]), &pod, 201),
        (env(&["C", "B"]), &pod, 201),
        (steps(&[count, count]), &pod, 201),
        (with(steps(&[count]), json!({"reinvocationPolicy": "IfNeeded"})), &pod, 201),
        (with(steps(&[label, atomic, count]), json!({"failurePolicy": "Ignore"})), &pod, 201),
        (
            json!({"mutations": [apply_configuration(count), json_patch("[JSONPatch{op: 'copy', from: '/metadata/annotations/n', path: '/metadata/labels/n'}]")]}),
            &pod,
            201,
        ),
        (steps(&[atomic]), &pod, 403),
        (containers(&["name: 'app', args: ['b']"]), &pod, 403),
        (in_spec("nodeSelector: {'a': 'b'}"), &pod, 403),
        (in_spec("hostnme: 'x'"), &pod, 403),
        (in_spec("hostname: 1"), &pod, 403),
        (in_spec("activeDeadlineSeconds: 'x'"), &pod, 403),
        (in_spec("hostPID: 'x'"), &pod, 403),
        (in_spec("containers: 'x'"), &pod, 403),
        (steps(&["Object{spec: Object.metadata{}}"]), &pod, 403),
        (in_spec("hostname: object.missing"), &pod, 403),
        (env(&["C", "C"]), &pod, 403),
        (steps(&[label]), &repeated, 403),
        (
            in_spec(
                "replicas: 3, template: Object.spec.template{spec: Object.spec.template.spec{containers: [Object.spec.template.spec.containers{name: 'logs', image: 'l:2'}]}}",
            ),
            &deployment,
            201,
        ),
        (in_spec("selector: Object.spec.selector{matchLabels: {'c': 'd'}}"), &deployment, 403),
        (
            in_spec("ports: [Object.spec.ports{port: 80, targetPort: 'http'}, Object.spec.ports{name: 'b', port: 81}]"),
            &service,
            201,
        ),
        (steps(&["Object{data: {'b': '2'}, immutable: true}"]), &config_map("c", json!({"a": "1"})), 201),
        (in_spec("routes: [Object.spec.routes{host: 'a', weight: 5}]"), &widget, 201),
        (
            in_spec(
                "routes: [Object.spec.routes{host: 'b', port: 1}, Object.spec.routes{host: 'a', port: 80, weight: 1}]",
            ),
            &widget,
            201,
        ),
        (
            in_spec(
                "routes: [Object.spec.routes{host: 'a', rules: [Object.spec.routes.rules{id: 3}, Object.spec.routes.rules{id: 2, note: 'n'}]}]",
            ),
            &widget,
            201,
        ),
        (in_spec("tags: ['z', 'y'], ratio: 0.5, port: 'http'"), &widget, 201),
        (in_spec("free: Object.spec.free{deep: Object.spec.free.deep{list: [3], added: true}}"), &widget, 201),
        (in_spec("groups: Object.spec.groups{g: ['new']}"), &widget, 201),
        (
            in_spec(
                "template: Object.spec.template{metadata: Object.spec.template.metadata{finalizers: ['example.com/b']}}",
            ),
            &widget,
            201,
        ),
        (in_metadata("labels: {'a': 'b'}, finalizers: ['example.com/a']"), &widget, 201),
        (in_spec("steps: ['two']"), &widget, 403),
        (in_spec("sealed: {'a': 'b'}"), &widget, 403),
        (in_spec("tags: ['z', 'z']"), &widget, 403),
        (in_spec("colour: 'red'"), &widget, 403),
    ];
    let mut cases: Vec<_> =
        plain.into_iter().map(|(spec, object, status)| (spec, json!({}), object.clone(), status)).collect();
    let with_params =
        with(in_metadata("annotations: params.data"), json!({"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}}));
    for (reference, status) in
        [(json!({"name": "one"}), 201), (json!({"selector": {}}), 201), (json!({"name": "absent"}), 403)]
    {
        let binding = json!({"paramRef": with(reference, json!({"parameterNotFoundAction": "Deny"}))});
        cases.push((with_params.clone(), binding, pod.clone(), status));
    }
    cases
}

async fn compare_all(attached: bool) {
    let (cases, rules) = (cases(), json!({"matchConstraints": {"resourceRules": [rule("*", &["CREATE"], &["*"])]}}));
    let policies = cases
        .iter()
        .enumerate()
        .map(|(i, (spec, binding, ..))| case(&format!("a{i}"), with(spec.clone(), rules.clone()), binding.clone()));
    let state = [widgets(), config_map("one", json!({"one": "1"})), config_map("two", json!({"two": "2"}))];
    let (twins, refused) = Twins::start_as(attached, &state, &policies.collect::<Vec<_>>()).await;
    assert_eq!(refused, [0; 0]);
    twins
        .assert_agree(
            cases
                .iter()
                .enumerate()
                .map(|(i, (.., object, status))| (for_case(&format!("a{i}"), object.clone()), *status)),
        )
        .await;

    let in_front =
        cases.iter().position(|case| case.0 == containers(&["name: 'new', image: 'n:1'", "name: 'app'"])).unwrap();
    let response = twins.server.mutate(&create(&for_case(&format!("a{in_front}"), cases[in_front].2.clone()))).await;
    assert_eq!(
        patch(&response),
        json!([{"op": "add", "path": "/spec/containers/0", "value": {"name": "new", "image": "n:1"}}])
    );
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn the_same_objects_are_stored_with_schemas_from_the_table_and_files() {
    compare_all(false).await;
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn the_same_objects_are_stored_with_schemas_from_the_cluster() {
    compare_all(true).await;
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn the_table_of_built_in_schemas_is_what_kube_apiserver_publishes() {
    let (cluster, mut schemas) = (Cluster::start().await, Schemas::default());
    let is_whole = async || cluster.get("/openapi/v3").await.text().contains("apis/apiregistration.k8s.io/v1");
    tollgate_rig::eventually("every group is published", is_whole).await;
    for name in
        cluster.get("/openapi/v3").await.json()["paths"].as_object().unwrap().keys().filter(|name| name.contains("/v"))
    {
        schemas.add_document(&cluster.get(&format!("/openapi/v3/{name}")).await.json());
    }
    let (path, table) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/crates/policy/src/shapes/built_in.json"), schemas.to_table());
    if std::env::var_os("TOLLGATE_REGENERATE").is_some() {
        std::fs::write(path, &table).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == table,
        "it is out of date; run this test with TOLLGATE_REGENERATE=1"
    );
}
