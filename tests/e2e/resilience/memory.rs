//! Requests that would take a process's memory.

use bytes::Bytes;
use futures_util::future::{join_all, select_all};
use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Protocol, Site, Tollgate, short_or_full};

use super::owner_policy;
use crate::{assert_contains, site};

/// The machine may be busy with other tests.
const PATIENT: &str = "--budget=30s";

fn on_config_maps(name: &str, spec: Value) -> Value {
    let rules = [rule("", &["CREATE", "UPDATE"], &["configmaps"])];
    policy(name, with(json!({"matchConstraints": {"resourceRules": rules}}), spec))
}

/// A policy that denies the ConfigMap of its own name if `condition` holds of its data `d`.
fn rego(name: &str, condition: &str) -> Value {
    let source = format!(
        "package p\nviolation[{{\"msg\": \"{name} says no\"}}] {{ input.review.name == \"{name}\"; d := input.review.object.data; {condition} }}"
    );
    on_config_maps(name, json!({"rego": {"source": source}}))
}

fn cel(name: &str, spec: Value) -> Value {
    let condition = json!({"name": "own", "expression": format!("request.name == '{name}'")});
    on_config_maps(name, with(json!({"matchConditions": [condition]}), spec))
}

/// A gateway, and its two workers.
async fn start(site: &Site) -> (Tollgate, [Tollgate; 2]) {
    let workers = [site.start("worker", &[PATIENT]).await, site.start("worker", &[PATIENT]).await];
    let [first, second] = workers.each_ref().map(|worker| worker.address);
    (site.start("gateway", &[&format!("--workers={first},{second}"), PATIENT]).await, workers)
}

async fn send(front: &Tollgate, path: &str, body: Bytes) -> String {
    let reply = front.client(Protocol::Http1).await.post(path, body).await.unwrap();
    assert_eq!(reply.status, 200, "{}", reply.text());
    denial(&reply.json()["response"]).to_owned()
}

/// Runs `job`, and checks ordinary reviews until it ends.
async fn beside_ordinary_reviews<T>(front: &Tollgate, job: impl Future<Output = T>) -> T {
    let (mut client, review) = (front.client(Protocol::Http1).await, create(&pod("web")));
    let ordinary = async {
        loop {
            assert_contains(denial(&client.review("/validate", &review).await), "owner says no");
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::select! { biased; never = ordinary => never, result = job => result }
}

fn assert_peak_below(mebibytes: u64, process: &Tollgate) {
    let peak = process.memory().1 >> 20;
    println!("a peak of {peak} MiB");
    assert!(peak < mebibytes, "a process took {peak} MiB");
}

/// The review of a ConfigMap whose `list` has `count` zeros.
fn zeros(name: &str, count: usize) -> Bytes {
    let review = create(&with(config_map(name, json!({})), json!({"list": "LIST"}))).to_string();
    review.replace("\"LIST\"", &format!("[{}0]", "0,".repeat(count - 1))).into()
}

#[tokio::test]
async fn a_policy_that_would_take_too_much_memory_fails_alone_and_on_one_worker() {
    let copy = "JSONPatch{op: 'copy', from: '/data', path: '/data/' + string(n)}";
    let in_cel = |expression: &str| json!({"validations": [{"expression": expression}]});
    let site = site(&[
        owner_policy(),
        rego("replace", r#"count(replace(d.template, "{{v}}", d.value)) > 0"#),
        rego("concat", r#"count(concat(d.value, split(d.template, "{{v}}"))) > 0"#),
        rego("range", r#"count([numbers.range(1, count(d.value)) | split(d.template, "{{v}}")[_]]) > 0"#),
        cel("cel-replace", in_cel("object.data.template.replace('{{v}}', object.data.value) != ''")),
        cel("cel-map", in_cel("object.data.template.split('{{v}}').map(x, object.data.value + x + '.').size() > 0")),
        cel("patch", json!({"mutations": [json_patch(&format!("lists.range(40).map(n, {copy})"))]})),
    ]);
    let ((gateway, workers), serve) = (start(&site).await, site.start("serve", &[PATIENT]).await);
    let data = json!({"template": "{{v}}".repeat(10_000), "value": "x".repeat(50_000)});
    let cases = [
        ("replace", "/validate", "more than its 128 MiB of memory"),
        ("concat", "/validate", "more than its 128 MiB of memory"),
        ("range", "/validate", "more than its 128 MiB of memory"),
        ("cel-replace", "/validate", "memory limit exceeded"),
        ("cel-map", "/validate", "memory limit exceeded"),
        ("patch", "/mutate", "the patches add more than 32 MiB"),
    ];
    for front in [&gateway, &serve] {
        // Different users in different namespaces each get threads of their own.
        let requests = cases.iter().cycle().take(2 * cases.len()).enumerate().map(async |(i, (name, path, cause))| {
            let review = create(&within(&format!("team-{i}"), config_map(name, data.clone())));
            let message = send(front, path, sent_by(&format!("user-{i}"), review).to_string().into()).await;
            assert_contains(&message, &format!("AdmissionPolicy '{name}' denied request"));
            assert_contains(&message, cause);
        });
        beside_ordinary_reviews(front, join_all(requests)).await;
    }
    assert_eq!(gateway.metric("tollgate_pool_retries_total", &["\"error\""]).await.unwrap_or(0.0), 0.0);
    [&gateway, &serve].into_iter().chain(&workers).for_each(|process| assert_peak_below(300, process));
}

#[tokio::test]
async fn reviews_too_large_to_parse_fall_to_the_failure_policy_and_legal_ones_are_judged() {
    let label = json_patch("[JSONPatch{op: 'add', path: '/metadata/labels', value: {'seen': 'yes'}}]");
    let site = site(&[
        owner_policy(),
        rego("long", "count(input.review.object.list) > 1000"),
        rego("text", r#"contains(json.marshal(d), "a\\n")"#),
        on_config_maps("label", json!({"mutations": [label]})),
    ]);
    let ((gateway, workers), serve) = (start(&site).await, site.start("serve", &[PATIENT]).await);
    let (huge, longest) = (zeros("long", 15_000_000), zeros("long", 1_500_000));
    let text = config_map("text", json!({"a": format!("{}a\n", "a".repeat(78)).repeat(75_000)}));
    let update = review("UPDATE", &text, &text);
    for front in [&gateway, &serve] {
        let at_once = async |path, body: &Bytes, count| {
            beside_ordinary_reviews(front, join_all((0..count).map(|_| send(front, path, body.clone())))).await
        };
        for message in at_once("/validate", &huge, 2).await {
            assert_contains(&message, "refused the review, which has too many keys and values");
        }
        for message in at_once("/validate", &longest, short_or_full(2, 8)).await {
            assert_contains(&message, "long says no");
        }
        assert_contains(denial(&front.validate(&update).await), "text says no");
        assert_eq!(patched(&text, &front.mutate(&update).await)["metadata"]["labels"], json!({"seen": "yes"}));
    }
    assert_eq!(gateway.metric("tollgate_pool_retries_total", &["\"error\""]).await.unwrap_or(0.0), 0.0);
    [&gateway, &serve].into_iter().chain(&workers).for_each(|process| assert_peak_below(512, process));
}

#[tokio::test]
async fn a_worker_sheds_the_large_reviews_that_it_has_no_room_to_receive() {
    let site = site(&endless("endless", json!({}), json!({})));
    let worker = site.start("worker", &[PATIENT]).await;
    let flags = [&format!("--workers={}", worker.address), PATIENT];
    let gateways = [site.start("gateway", &flags).await, site.start("gateway", &flags).await];
    // Three fit, and are held until their deadline. So the first answer is that of the fourth.
    let requests = (0..4).map(|i| {
        let large = within(&format!("team-{i}"), with(pod("slow"), json!({"text": "TEXT"})));
        let review = sent_by(&format!("user-{i}"), create(&large)).to_string().replace("TEXT", &"x".repeat(26 << 20));
        Box::pin(send(&gateways[i % 2], "/validate", review.into()))
    });
    assert_contains(&select_all(requests).await.0, "pool 'default' is overloaded");
}
