//! From the first registration to the last, with status and drift.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;
use tollgate_rig::{Cluster, Signal, eventually};

use super::{MUTATING, VALIDATING, apply, entry_names, laptop};
use crate::{assert_contains, site};

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn the_registration_follows_the_policies_is_repaired_and_goes_on_exit() {
    let site = site(&[]);
    let (cluster, mut server) = laptop(&site, &[]).await;
    assert_eq!(
        (entry_names(&cluster, VALIDATING).await, cluster.get(MUTATING).await.status),
        (vec!["check.tollgate.dev".into()], 404)
    );
    assert_eq!(cluster.get(VALIDATING).await.json()["webhooks"][0]["failurePolicy"], "Ignore");

    apply(&cluster, &mutating("label", "[JSONPatch{op: 'add', path: '/metadata/labels/a', value: 'b'}]", json!({})))
        .await;
    cluster.create(&validating("named", "object.metadata.name != 'bad'", json!({}))).await;
    cluster.kubectl(&["wait", "--for=condition=Ready", "admissionpolicy/named"]);
    assert_contains(cluster.try_create(&pod("bad")).await.text(), "named says no");
    assert_eq!(cluster.create(&pod("good")).await["metadata"]["labels"], json!({"a": "b"}));
    let entry = cluster.get(MUTATING).await.json()["webhooks"][0].take();
    assert_eq!(
        entry["rules"],
        json!([{"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["pods"], "scope": "*"}])
    );
    assert_eq!(
        [&entry["sideEffects"], &entry["reinvocationPolicy"], &entry["timeoutSeconds"]],
        [&json!("NoneOnDryRun"), &json!("IfNeeded"), &json!(3)]
    );

    let derived = cluster.get(VALIDATING).await.json()["webhooks"].take();
    let is_repaired = async || cluster.get(VALIDATING).await.json()["webhooks"] == derived;
    let writes = || server.log().matches("registering webhooks").count();
    let before = writes();
    cluster
        .send("PATCH", VALIDATING, &json!({"webhooks": [with(derived[0].clone(), json!({"failurePolicy": "Ignore"}))]}))
        .await;
    eventually("an edit is undone", &is_repaired).await;
    cluster.send("DELETE", VALIDATING, &Value::Null).await;
    eventually("a deletion is undone", &is_repaired).await;
    eventually("it has written nothing but those two", async || writes() == before + 2).await;

    let named = validating("named", "", json!({}));
    cluster
        .send(
            "PATCH",
            VALIDATING,
            &json!({"metadata": {"annotations": {"tollgate.dev/suspended": "true"}}, "webhooks": null}),
        )
        .await;
    cluster.wait_for(&named, "/status/conditions/0/reason", "Suspended").await;
    assert_eq!(cluster.dry_run(&pod("bad")).await.status, 201);
    cluster.send("PATCH", VALIDATING, &json!({"metadata": {"annotations": null}})).await;
    cluster.wait_for(&named, "/status/conditions/0/status", "True").await;
    assert_eq!(cluster.dry_run(&pod("bad")).await.status, 422);

    server.signal(Signal::INT);
    assert!(server.exit().await.success());
    assert_eq!((cluster.get(VALIDATING).await.status, cluster.get(MUTATING).await.status), (404, 404));
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_broken_object_is_refused_with_its_field_and_one_that_got_in_says_so() {
    let site = site(&[]);
    let (cluster, _server) = laptop(&site, &[]).await;
    let broken = validating("broken", "object.spec.containers.all(c,\n  c.image ==)", json!({}));
    for (object, expected) in [
        (broken.clone(), "spec.validations[0].expression: "),
        (broken.clone(), "2:13"),
        (quota("q", json!({"pods": "many"}), json!({})), "spec.hard.pods: is not a quantity"),
        (rate_limit("r", 1, "1 minute", json!({})), "spec.limit.per"),
        (
            own("PolicyException", "e", json!({"policies": ["p"], "matchConstraints": {}})),
            "spec.matchConstraints: must have a rule",
        ),
    ] {
        let reply = cluster.try_create(&object).await;
        assert_eq!(reply.status, 422, "{}", reply.text());
        assert_contains(reply.text(), expected);
    }

    cluster
        .send(
            "PATCH",
            VALIDATING,
            &json!({"metadata": {"annotations": {"tollgate.dev/suspended": ""}}, "webhooks": null}),
        )
        .await;
    eventually("the check is off", async || cluster.dry_run(&broken).await.status == 201).await;
    let condition = apply(&cluster, &broken).await;
    assert_eq!(
        [&condition["status"], &condition["reason"], &condition["observedGeneration"]],
        [&json!("False"), &json!("Invalid"), &json!(1)]
    );
    assert_contains(condition["message"].as_str().unwrap(), "2:13");
    cluster.send("PATCH", VALIDATING, &json!({"metadata": {"annotations": null}})).await;
    eventually("the check is on", async || {
        cluster.dry_run(&with(broken.clone(), json!({"metadata": {"name": "other"}}))).await.status == 422
    })
    .await;
    for changes in
        [json!({"metadata": {"labels": {"a": "b"}}}), json!({"spec": {"validations": [{"expression": "true"}]}})]
    {
        assert_eq!(cluster.send("PATCH", &Cluster::location(&broken), &changes).await.status, 200);
    }
    assert_eq!(
        cluster.wait_for(&broken, "/status/observedGeneration", 2).await["status"]["conditions"][0]["status"],
        "True"
    );

    let exception = |name, spec| {
        own(
            "PolicyException",
            name,
            with(
                json!({"policies": ["broken"], "matchConstraints": {"objectSelector": {"matchLabels": {"a": "b"}}}}),
                spec,
            ),
        )
    };
    for (object, reason) in [
        (exception("a", json!({})), "Active"),
        (exception("b", json!({"expiresAt": "2020-01-01T00:00:00Z"})), "Expired"),
        (exception("c", json!({"policies": ["absent"]})), "NoSuchPolicy"),
        (rate_limit("r", 1, "1s", json!({})), "Enforced"),
    ] {
        assert_eq!(apply(&cluster, &object).await["reason"], reason);
    }
}

#[test]
fn a_broken_policy_stops_a_strict_start_and_so_does_a_certificate_for_another_host() {
    let site = site(&[validating("broken", "1 +", json!({}))]);
    let output = site.command("worker", &["--strict-policies"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_contains(&String::from_utf8_lossy(&output.stderr), "AdmissionPolicy/broken: spec.validations[0].expression");

    tollgate_serve::tls::generate_if_empty(&site.tls(), Some("laptop.example")).unwrap();
    assert!(tollgate_serve::tls::check_host(&site.tls(), "laptop.example").is_ok());
    assert_contains(
        &tollgate_serve::tls::check_host(&site.tls(), "10.0.0.1").unwrap_err().to_string(),
        "is not for 10.0.0.1",
    );
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn the_registration_of_a_killed_process_goes_when_its_successor_stops_but_not_when_a_stranger_does() {
    let site = site(&[validating("any", "true", json!({}))]);
    let (cluster, mut server) = laptop(&site, &[]).await;
    server.kill();
    for (address, expected) in [("127.0.0.1:1".to_owned(), 200), (server.address.to_string(), 404)] {
        let mut next =
            site.start("serve", &[&cluster.kubeconfig("admin"), &format!("--webhook-url=https://{address}")]).await;
        next.signal(Signal::INT);
        assert!(next.exit().await.success());
        assert_eq!(cluster.get(VALIDATING).await.status, expected, "{address}");
    }
}
