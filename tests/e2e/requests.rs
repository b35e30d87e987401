//! Requests with no object, or no name.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use crate::{assert_contains, site};

#[tokio::test]
async fn a_delete_is_judged_by_the_old_object_and_never_patched() {
    let every_operation = json!({"resourceRules": [rule("", &["*"], &["pods"])]});
    let selectors = json!({"objectSelector": {"matchLabels": {"protected": "true"}},
        "namespaceSelector": {"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]}});
    let site = site(&[
        validating(
            "protect",
            "request.operation != 'DELETE'",
            json!({"matchConstraints": with(every_operation.clone(), selectors)}),
        ),
        mutating(
            "label",
            "[JSONPatch{op: 'add', path: '/metadata/labels/a', value: object.kind}]",
            json!({"matchConstraints": every_operation}),
        ),
        namespace("default", json!({})),
        namespace("sandbox", json!({"exempt": ""})),
    ]);
    let (gateway, workers) = site.start_pools(&["default"], &[]).await;
    let protected = labelled(pod("db"), json!({"protected": "true"}));
    let exempt = with(protected.clone(), json!({"metadata": {"namespace": "sandbox"}}));
    for (old_object, refused) in [(protected, true), (pod("web"), false), (exempt, false)] {
        let delete = review("DELETE", &Value::Null, &old_object);
        assert_eq!(patch(&gateway.mutate(&delete).await), Value::Null);
        assert_eq!(denial(&gateway.validate(&delete).await).contains("protect says no"), refused);
    }
    gateway.wait_for_log("AdmissionPolicy/protect").await;
    let logs = gateway.log() + &workers[0].log();
    assert!(!logs.contains("ERROR") && !logs.contains("WARN"), "{logs}");
}

#[tokio::test]
async fn a_generated_name_is_matched_by_its_prefix_and_shown_in_logs() {
    let is_batch = "object.metadata.?name.or(object.metadata.?generateName).orValue('').startsWith('batch-')";
    let when_batch = json!({"matchConditions": [{"name": "batch", "expression": is_batch}]});
    let by_name = json!({"matchConstraints": {"resourceRules": [with(rule("", &["*"], &["pods"]), json!({"resourceNames": ["batch-", "batch-7"]}))]}});
    let add = |label| format!("[JSONPatch{{op: 'add', path: '/metadata/labels/{label}', value: 'yes'}}]");
    let site = site(&[
        mutating("by-prefix", &add("batch"), when_batch.clone()),
        mutating("by-name", &add("named"), by_name.clone()),
        validating("labelled", "has(object.metadata.labels.batch)", when_batch),
        validating("seventh", "false", by_name),
    ]);
    let server = site.start("serve", &["--log-level=debug"]).await;
    let unnamed = with(pod(""), json!({"metadata": {"name": null, "generateName": "batch-"}}));
    for i in 0..20 {
        let mutated = patched(&unnamed, &server.mutate(&create(&unnamed)).await);
        assert_eq!(mutated["metadata"]["labels"], json!({"batch": "yes"}));
        let named = with(mutated, json!({"metadata": {"name": format!("batch-{i}")}}));
        assert_eq!(denial(&server.validate(&create(&named)).await).is_empty(), i != 7);
    }
    server.wait_for_log("\"name\":\"batch-19\"").await;
    assert_eq!(server.log().matches("\"name\":\"batch-\"").count(), 20);
    assert!(!server.log().contains("ERROR"));
}

#[tokio::test]
async fn a_secret_is_quoted_in_no_error_and_no_log() {
    let secrets = json!({"matchConstraints": {"resourceRules": [rule("", &["*"], &["secrets"])]}});
    let site = site(&[validating("leaky", "{'a': 1}[object.data.key] == 1", secrets)]);
    let server = site.start("serve", &["--log-level=trace"]).await;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "line\nbreak", "namespace": "default"}, "data": {"key": "c2VjcmV0"}});
    let response = server.validate(&create(&secret)).await;
    assert_contains(denial(&response), "withheld");
    server.wait_for_log(r#""name":"line\nbreak""#).await;
    assert!(!(server.log() + &response.to_string()).contains("c2VjcmV0"));
}
