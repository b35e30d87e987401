//! `check`, `test` and `plan` for policies that act on stored objects.

use super::cleanup::cleanup;
use super::*;
use crate::tools::{check, run, save, stream};

#[test]
fn check_shows_what_would_be_generated_but_no_secret() {
    let site =
        site(&[generating("kept", json!({})), copying("copy", "source"), secret_in("default", "source", "canary")]);
    let result = check(&site, "", &[space("shop", "kept"), space("bank", "copy"), space("other", "none")]);
    result
        .gives(0, &["generate ClusterPolicy/kept (rule): ConfigMap shop/kept", "value: one", "Secret bank/copy"])
        .lacks("canary")
        .lacks("other");
    assert_eq!(
        check(&site, "-o json", &[space("shop", "kept")]).json()["results"][0]["generated"][0]["data"],
        json!({"value": "one"})
    );
    run(&site, "lint policies").gives(0, &[]);
    run(&site, "convert policies").gives(2, &["run it as it is, with --manage-resources"]);

    for (changes, text) in [
        (json!({"kind": null}), "spec.rules[0].generate.kind: is missing"),
        (json!({"clone": {"name": "a"}}), "must have exactly one of data, clone, cloneList, foreach"),
        (json!({"kind": "Configmap"}), "generate.kind: v1 has no kind \"Configmap\""),
        (json!({"namespace": null}), "generate.namespace: is missing"),
        (json!({"synchronise": true}), "generate.synchronise: unknown field"),
        (json!({"synchronize": "yes"}), "generate.synchronize: must be true or false"),
        (json!({"name": "{{serviceAccountName}}"}), "does not support the variable serviceAccountName"),
    ] {
        site.write_documents("policies.yaml", &[generating("bad", changes)]);
        check(&site, "", &[space("shop", "bad")]).gives(2, &[text]);
    }
    run(&site, "convert policies")
        .gives(2, &["does not support the variable serviceAccountName"])
        .lacks("run it as it is");
    let step = generating("own", json!({}))["spec"]["rules"][0]["generate"].take();
    site.write_documents(
        "policies.yaml",
        &[policy("own", json!({"dialect": "KyvernoClusterPolicy", "kyverno": {"generate": step}}))],
    );
    check(&site, "", &[pod("web")]).gives(2, &["spec.kyverno.generate: cannot be used in an AdmissionPolicy"]);
}

#[test]
fn the_empty_maps_that_programs_in_go_write_count_as_absent() {
    let blank = json!({"clone": {}, "cloneList": {}});
    let checking = json!({"generate": blank, "mutate": {}, "validate": {"failureAction": "Enforce", "message": "no entry", "deny": {}}});
    let site = site(&[
        generating("kept", blank),
        with_rule("checks", "Namespace", checking),
        generating("idle", json!({"data": null})),
    ]);
    check(&site, "", &[space("shop", "kept"), space("bank", "checks"), space("zoo", "idle")])
        .gives(1, &["ConfigMap shop/kept", "no entry"])
        .lacks("zoo/idle");
}

#[test]
#[ignore = "needs kyverno"]
fn a_suite_gives_the_results_that_kyvernos_cli_gives() {
    let site = site(&[]);
    let target = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "target"});
    let patch = json!({"data": {"by": "{{request.object.metadata.name}}"}});
    let patching =
        with_rule("patch", "Namespace", json!({"mutate": {"targets": [target], "patchStrategicMerge": patch}}));
    save(&site, "suite/policies.yaml", stream(&[generating("kept", json!({})), copying("copy", "source"), patching]));
    save(&site, "suite/resources.yaml", stream(&[space("shop", "kept"), space("bank", "copy"), space("zoo", "patch")]));
    save(&site, "suite/source.yaml", stream(&[secret_in("default", "source", "1")]));
    save(&site, "suite/target.yaml", stream(&[config_map("target", json!({"a": "b"}))]));
    let results = [
        json!({"policy": "copy", "resources": ["bank"], "kind": "Namespace", "generatedResource": "made.yaml", "cloneSourceResource": "source.yaml"}),
        json!({"policy": "kept", "resources": ["shop"], "kind": "Namespace", "generatedResource": "made.yaml"}),
        json!({"policy": "patch", "resources": ["target"], "kind": "ConfigMap", "patchedResources": "made.yaml"}),
    ];
    let suite = json!({"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Test", "metadata": {"name": "suite"}, "policies": ["policies.yaml"],
        "resources": ["resources.yaml"], "targetResources": ["target.yaml"], "results": results.map(|it| with(it, json!({"rule": "rule", "result": "pass"})))});
    save(&site, "suite/kyverno-test.yaml", stream(&[suite]));
    for wrong in [None, Some(0), Some(1), Some(2)] {
        let mut made = [
            within("shop", config_map("kept", json!({"value": "one"}))),
            secret_in("bank", "copy", "1"),
            config_map("target", json!({"a": "b", "by": "zoo"})),
        ];
        wrong.into_iter().for_each(|position| made[position]["immutable"] = true.into());
        save(&site, "suite/made.yaml", stream(&made));
        let theirs = std::process::Command::new("kyverno").arg("test").arg(site.path("suite")).output().unwrap();
        assert_eq!(theirs.status.success(), wrong.is_none(), "{}", String::from_utf8_lossy(&theirs.stdout));
        run(&site, "test suite")
            .gives(i32::from(wrong.is_some()), &[if wrong.is_some() { "2 passed, 1 failed" } else { "3 passed" }]);
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_plan_lists_what_the_controller_then_does() {
    let (site, cluster) = bare().await;
    let (cluster, server) = (&cluster, controller(&site, &cluster, &[]).await);
    enforce(cluster, &generating("kept", json!({}))).await;
    cluster.create_all(&[space("shop", "kept"), space("bank", "copy"), space("taken", "copy")]).await;
    let old = within("bank", labelled(config_map("old", json!({"state": "old"})), json!({"for": "tidy"})));
    cluster.create_all(&[secret_in("default", "source", "canary"), secret_in("taken", "copy", ""), old.clone()]).await;
    appears(cluster, &map_in("shop", "kept")).await;
    let changed = generating("kept", json!({"data": {"data": {"value": "two"}}}));
    let new = [
        with(copying("copy", "source"), json!({"spec": {"generateExisting": true}})),
        cleanup("ClusterCleanupPolicy", "tidy"),
    ];
    save(&site, "new.yaml", stream(&[&new[..], std::slice::from_ref(&changed)].concat()));
    let plan = |flags: &str| {
        run(&site, &format!("plan {} --adopt=kyverno --policies=new.yaml{flags}", cluster.kubeconfig("admin")))
    };
    let lines = [
        "create: Secret bank/copy",
        "change: ConfigMap shop/kept",
        "two",
        "delete: ConfigMap bank/old",
        "Secret taken/copy exists",
    ];
    plan("").gives(1, &lines).lacks("canary").lacks("Y2FuYXJ5");
    assert_eq!(plan(" -o json").json()["summary"], json!({"create": 1, "change": 1, "delete": 1, "refused": 1}));
    assert!(exists(cluster, &old).await && writes(&server).await == 1.0);

    cluster.create_all(&new).await;
    edit(cluster, &changed, changed.clone()).await;
    server.wait_for_metric("tollgate_task_writes_total", &["success"], 4.0).await;
    assert_eq!(plan(" -o json").json()["summary"], json!({"refused": 1}));
    let mut renamed = changed;
    renamed["spec"]["rules"][0]["name"] = "other".into();
    save(&site, "new.yaml", stream(&[renamed]));
    plan("").gives(0, &["delete: ConfigMap shop/kept"]);
}
