//! What is generated for controllers gives the verdict of their pods, also where Kyverno 1.17 errs.

use serde_json::{Value, json};
use tollgate_rig::fixtures::*;

use super::{cluster_policy, exception, findings, image, requiring, workloads};

/// A pod of the Deployment `web`, that Deployment, and a CronJob whose template has no metadata.
fn running(name: &str) -> [Value; 3] {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
    let owned = with(pod("web-1"), json!({"metadata": {"generateName": "web-", "ownerReferences": [owner]}}));
    let mut all = workloads(&image(owned, name));
    all[2]["spec"]["jobTemplate"]["spec"]["template"].as_object_mut().unwrap().remove("metadata");
    all
}

#[test]
fn every_way_to_select_a_pods_fields_reaches_the_template() {
    let is_good = ".all(c, c.image == 'good')";
    for expression in [
        format!("object.?spec.?containers.value(){is_good}"),
        format!("object['spec']['containers']{is_good}"),
        format!("object\n  .spec\n  .containers{is_good}"),
        format!("(object != null ? object : oldObject).spec.containers{is_good}"),
        format!("cel.bind(pod, object, pod.spec.containers{is_good})"),
        format!("object.metadata.name != '' && object.spec.containers{is_good}"),
        format!("object.metadata.?namespace.orValue('') == 'default' && object.spec.containers{is_good}"),
        format!("object.metadata['namespace'] == 'default' && object.spec.containers{is_good}"),
        format!("object.metadata.generateName.endsWith('-') && object.spec.containers{is_good}"),
        format!("object.metadata.ownerReferences[0].controller && object.spec.containers{is_good}"),
        format!("!has(object.metadata.annotations) && object.spec.containers{is_good}"),
        format!(
            "(object.kind == 'Pod' ? object.spec : object.kind == 'CronJob' ? object.spec.jobTemplate.spec.template.spec \
             : object.spec.template.spec).containers{is_good}"
        ),
    ] {
        let older = cluster_policy(json!({"validate": {"cel": {"expressions": [{"expression": expression}]}}}));
        let objects = [running("good"), running("bad")].concat();
        let expected = [[""; 3], ["deny no; deny no"; 3]].concat();
        let older = with(older, json!({"metadata": {"name": "older"}}));
        assert_eq!(findings(&[requiring(&expression), older], "", &objects), expected, "{expression}");
    }
}

#[test]
fn the_labels_are_those_of_the_template_and_not_of_the_workload() {
    let objects = running("good").map(|it| labelled(it, json!({"app": "other"})));
    let policy = requiring("object.?metadata.?labels.?app.orValue('') != 'web'");
    assert_eq!(findings(&[policy], "", &objects), ["", "deny no", ""]);
}

#[test]
fn an_exception_may_be_written_for_the_pods_or_for_the_workload() {
    let (no, objects) = ("deny no", [running("toolbox"), running("other")].concat());
    for (condition, expected) in [
        ("object.spec.containers.exists(c, c.image == 'toolbox')", ["", "", "", no, no, no]),
        (
            "object.kind == 'Deployment' && object.spec.template.spec.containers[0].image == 'toolbox'",
            [no, "", no, no, no, no],
        ),
        ("object.kind == 'Deployment' && object.spec.replicas == 1", [no, "", no, no, "", no]),
        ("object.metadata.name.startsWith('web')", ["", "", no, "", "", no]),
        ("object.kind != 'Pod' && object.spec.nodeName == 'a'", [no; 6]),
    ] {
        assert_eq!(findings(&[requiring("false"), exception("it", condition)], "", &objects), expected, "{condition}");
    }
}
