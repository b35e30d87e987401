//! Rules that a subresource gets around: what they guard can also be changed through it, and they do not name it.

use tollgate_cel::{Selection, Step};
use tollgate_policy::matching::{Attributes, Match, Operation, Resource};
use tollgate_policy::{Phase, Policy};

use super::{Flaw, Traced};

const SCALED: [(&str, &str); 4] =
    [("apps", "deployments"), ("apps", "statefulsets"), ("apps", "replicasets"), ("", "replicationcontrollers")];
/// The fields of a container that a debug container cannot have, or that say nothing of what it may do.
const NOT_IN_DEBUG: [&str; 9] = [
    "lifecycle",
    "livenessProbe",
    "name",
    "ports",
    "readinessProbe",
    "resizePolicy",
    "resources",
    "restartPolicy",
    "startupProbe",
];

fn covers(policy: &Policy, operation: Operation, (group, resource): (&str, &str), subresource: &str) -> bool {
    let resource = Resource { group, version: "v1", resource };
    let request = Attributes { operation, resource, requested: resource, subresource, name: "", namespace: "any" };
    policy.spec.constraints.matches_rules(&request) == Match::Yes
        && (policy.bindings.is_empty()
            || policy.bindings.iter().any(|it| it.resources.matches_rules(&request) != Match::No))
}

/// The fields that are selected from `parent`, which is written with dots and `[]`.
fn selected<'a>(traced: &'a [Traced], parent: &'a str) -> impl Iterator<Item = &'a str> {
    let word = |step: &Step| if let Step::Field(name) = step { format!(".{name}") } else { "[]".to_owned() };
    let is_under =
        move |it: &&Selection| it.parents.iter().any(|path| path.iter().map(word).collect::<String>() == parent);
    traced.iter().flat_map(|(_, selections)| selections).filter(is_under).map(|selection| &*selection.field)
}

/// The scaled resources that have a policy for `scale` alone, as is usual, since its object is of another kind.
pub(super) fn with_scale_policy(all: &[Policy]) -> Vec<&'static str> {
    let guards = |it: &Policy, resource: (&str, &str)| {
        it.spec.acts_in(Phase::Validate)
            && !it.counts()
            && names(it, resource.1, "scale")
            && !covers(it, Operation::Update, resource, "")
    };
    SCALED.into_iter().filter(|resource| all.iter().any(|it| guards(it, *resource))).map(|(_, name)| name).collect()
}

/// `scale_guarded` is what [`with_scale_policy`] gives.
pub(super) fn bypasses(policy: &Policy, traced: &[Traced], scale_guarded: &[&str]) -> Vec<Flaw> {
    if policy.counts() || !policy.spec.acts_in(Phase::Validate) {
        return Vec::new();
    }
    let (pods, mut found) = (("", "pods"), Vec::new());
    let is_written =
        |resource| [Operation::Create, Operation::Update].iter().any(|it| covers(policy, *it, resource, ""));
    let in_spec = |name| selected(traced, ".spec").any(|field| field == name);
    let of_containers = || selected(traced, ".spec.containers[]").chain(selected(traced, ".spec.initContainers[]"));
    let mut expect = |is_guarded: bool, operation: Operation, resource: (&str, &str), subresource: &str, how: &str| {
        let has_twin = subresource == "scale" && scale_guarded.contains(&resource.1);
        if is_guarded && !has_twin && !covers(policy, operation, resource, subresource) {
            found.push(format!(
                "{how} through {}/{subresource}, which needs a rule for {}",
                resource.1,
                operation.as_str()
            ));
        }
    };
    let guards_containers =
        is_written(pods) && (in_spec("ephemeralContainers") || of_containers().any(|it| !NOT_IN_DEBUG.contains(&it)));
    expect(guards_containers, Operation::Update, pods, "ephemeralcontainers", "debug containers are added");
    let guards_sizes = is_written(pods) && of_containers().any(|field| field == "resources");
    expect(guards_sizes, Operation::Update, pods, "resize", "requests and limits are changed");
    for resource in SCALED {
        expect(
            is_written(resource) && in_spec("replicas"),
            Operation::Update,
            resource,
            "scale",
            "replicas are changed",
        );
    }
    let names_deletes = names(policy, "pods", "") && covers(policy, Operation::Delete, pods, "") && !is_written(pods);
    expect(names_deletes, Operation::Create, pods, "eviction", "pods are also deleted");
    expect(
        covers(policy, Operation::Connect, pods, "exec"),
        Operation::Connect,
        pods,
        "attach",
        "a container's input is also reached",
    );
    if guards_containers
        && !in_spec("ephemeralContainers")
        && covers(policy, Operation::Update, pods, "ephemeralcontainers")
        && names(policy, "pods", "ephemeralcontainers")
    {
        found.push("the rules name pods/ephemeralcontainers, but no expression reads spec.ephemeralContainers".into());
    }
    let flaw =
        |message| Flaw { check: "subresource-bypass", field: "spec.matchConstraints.resourceRules".into(), message };
    found.into_iter().map(flaw).collect()
}

/// Whether a rule has the name itself, and not through a wildcard.
fn names(policy: &Policy, resource: &str, subresource: &str) -> bool {
    let mut names = policy.spec.constraints.resource_rules.iter().flat_map(|rule| &rule.resources);
    names.any(|name| name.split_once('/').unwrap_or((name, "")) == (resource, subresource))
}
