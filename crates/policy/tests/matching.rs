//! Rules, and the index over them.
#![allow(clippy::unwrap_used)]

use serde_json::{Value, json};
use tollgate_policy::matching::{Attributes, Index, Match, MatchResources, Operation, Resource};

fn request<'a>(group: &'a str, version: &'a str, path: &'a str) -> Attributes<'a> {
    let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
    let resource = Resource { group, version, resource };
    Attributes {
        operation: Operation::Create,
        resource,
        requested: resource,
        subresource,
        name: "web",
        namespace: "shop",
    }
}

fn rules(changes: Value, policy: &str) -> MatchResources {
    let mut rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]});
    rule.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    serde_json::from_value(json!({"resourceRules": [rule], "matchPolicy": policy})).unwrap()
}

#[test]
fn wildcards_treat_subresources_as_kubernetes_does() {
    for (pattern, pods, exec) in
        [("*", true, false), ("pods/*", true, true), ("*/*", true, true), ("*/exec", false, true)]
    {
        let rules = rules(json!({"resources": [pattern]}), "Exact");
        let matches = |path| rules.matches_rules(&request("", "v1", path)) == Match::Yes;
        assert_eq!((matches("pods"), matches("pods/exec")), (pods, exec), "{pattern}");
    }
}

#[test]
fn a_namespace_is_cluster_scoped_although_its_request_has_a_namespace() {
    let cluster = rules(json!({"scope": "Cluster"}), "Exact");
    assert_eq!(cluster.matches_rules(&request("", "v1", "namespaces")), Match::Yes);
    assert_eq!(cluster.matches_rules(&request("", "v1", "pods")), Match::No);
}

#[test]
fn a_version_that_would_need_converting_is_told_apart_from_a_miss() {
    let named = |group, version, policy| rules(json!({"apiGroups": [group], "apiVersions": [version]}), policy);
    let (widget, deployment) = (request("acme.io", "v2", "widgets"), request("apps", "v1", "deployments"));
    assert_eq!(named("acme.io", "v1", "Equivalent").matches_rules(&widget), Match::Unknown);
    assert_eq!(named("acme.io", "v1", "Exact").matches_rules(&widget), Match::No);
    assert_eq!(named("apps", "v1beta1", "Equivalent").matches_rules(&deployment), Match::No);

    let converted = Attributes { requested: Resource { version: "v1", ..widget.resource }, ..widget };
    assert_eq!(named("acme.io", "v2", "Equivalent").matches_rules(&converted), Match::Yes);
    assert_eq!(named("acme.io", "v2", "Exact").matches_rules(&converted), Match::No);
    assert_eq!(named("acme.io", "v1", "Exact").matches_rules(&converted), Match::OtherVersion);
}

#[test]
fn a_version_that_may_not_exist_neither_matches_nor_excludes() {
    let widget = request("acme.io", "v2", "widgets");
    let in_v1 = rules(json!({"apiVersions": ["v1"]}), "Equivalent");
    let outside_v1 =
        MatchResources { exclude_resource_rules: in_v1.resource_rules.clone(), ..MatchResources::default() };
    let both = ["v1", "v2"].map(String::from);
    for (served, expected) in [
        (None, [Match::Unknown; 2]),
        (Some(&both[..]), [Match::OtherVersion, Match::No]),
        (Some(&both[1..]), [Match::No, Match::Yes]),
    ] {
        assert_eq!(
            [&in_v1, &outside_v1].map(|rules| rules.matches_rules_among(&widget, served)),
            expected,
            "{served:?}"
        );
    }
}

#[test]
fn the_index_keeps_order_and_hides_what_policies_never_see() {
    let patterns = [json!(["pods", "pods/exec"]), json!(["*/scale"]), json!(["secrets"]), json!(["pods/*"])];
    let entries = patterns.map(|resources| rules(json!({"resources": resources}), "Exact"));
    let index = Index::new(&entries);
    assert_eq!(index.candidates(&request("", "v1", "pods")), [0, 3]);
    assert_eq!(index.candidates(&request("", "v1", "pods/scale")), [0, 1, 3]);
    assert_eq!(index.candidates(&request("", "v1", "secrets")), [2]);
    assert_eq!(index.candidates(&request("", "v1", "nodes/scale")), [1]);
    let everything = Index::new([&MatchResources::default()]);
    assert_eq!(everything.candidates(&request("", "v1", "nodes")), [0]);
    assert!(everything.candidates(&request("authentication.k8s.io", "v1", "tokenreviews")).is_empty());
}
