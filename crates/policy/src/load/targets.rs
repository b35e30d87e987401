//! Kinds and resources that a policy names and that cannot exist, such as `kinds: [Pods]`. Kubernetes, Gatekeeper and
//! Kyverno accept them, and the policy then never sees the objects that it was written for.

use serde_json::Value as Json;

use super::{Loader, is_near};
use crate::{Document, Doubt, Error, Policy, built_in};

/// The name of this check, by which an annotation can excuse a policy from it.
pub const CHECK: &str = "unknown-resource";

/// Policies name what Kubernetes has removed, for the sake of older clusters.
const REMOVED_GROUP: &str = "extensions";
const REMOVED_KINDS: [&str; 2] = ["PodSecurityPolicy", "EphemeralContainers"];
/// Admission sees these kinds, which have no resource of their own. So it does those that end in `Options`.
const SENT_KINDS: [&str; 3] = ["Eviction", "Scale", "TokenRequest"];

/// An unknown target is a name in a policy that no request can have.
#[derive(Clone, Debug)]
pub struct Unknown {
    pub error: Error,
    /// Whether it is a kind, and not a resource.
    pub is_kind: bool,
    /// Whether the policy names nothing that exists, and so does nothing.
    pub voids_policy: bool,
}

/// A target is one name that a policy matches by.
pub struct Target<'a> {
    /// This is where the name stands in the document.
    pub field: String,
    /// An empty list stands for any group.
    pub groups: Vec<&'a str>,
    pub versions: Vec<&'a str>,
    pub name: &'a str,
    /// The name is a kind, and not a resource.
    pub is_kind: bool,
}

impl Policy {
    pub(super) fn note_unknown(&mut self, unknown: &[Unknown]) {
        let doubt = |it: &Unknown| Doubt {
            message: it.error.clone().into_field_error().to_string(),
            voids_policy: it.voids_policy,
        };
        self.doubts = unknown.iter().take(20).map(doubt).collect();
    }
}

impl Loader {
    /// Gives the unknown targets of a policy or a binding, in any dialect.
    pub fn unknown_targets(&self, document: &Document) -> Vec<Unknown> {
        if !self.is_in_a_policy_group(document) || document.excused_checks().any(|check| check == CHECK) {
            return Vec::new();
        }
        let spec = &document.json["spec"];
        let in_rules = |field: &str| {
            let names = ["apiGroups", "apiVersions", "resources"];
            Target::in_list(&format!("spec.{field}.resourceRules"), &spec[field]["resourceRules"], names)
        };
        let of_dialects = self.dialects.iter().flat_map(|dialect| dialect.targets(spec));
        let targets: Vec<_> = ["matchConstraints", "matchResources"]
            .into_iter()
            .flat_map(in_rules)
            .chain(of_dialects)
            .chain(counted(document))
            .collect();
        let wrong: Vec<_> = targets.iter().filter_map(|target| Some((target, target.problem()?))).collect();
        let voids_policy = wrong.len() == targets.len();
        let unknown = |(target, problem): (&Target<'_>, _)| Unknown {
            error: document.error(&target.field, problem),
            is_kind: target.is_kind,
            voids_policy,
        };
        wrong.into_iter().map(unknown).collect()
    }
}

/// Gives what a UniquenessPolicy or a ClusterQuota names as `resource.group`. Any other limit stands for some resource.
fn counted(document: &Document) -> Vec<Target<'_>> {
    fn target(field: String, written: &str) -> Target<'_> {
        let (name, group) = written.split_once('.').unwrap_or((written, ""));
        Target { field, groups: vec![group], versions: Vec::new(), name, is_kind: false }
    }
    let spec = &document.json["spec"];
    match document.kind() {
        "UniquenessPolicy" => texts(&spec["resources"])
            .into_iter()
            .enumerate()
            .map(|(i, it)| target(format!("spec.resources[{i}]"), it))
            .collect(),
        "ClusterQuota" => {
            let limits = spec["hard"].as_object().into_iter().flat_map(|hard| hard.keys());
            limits.map(|name| target(format!("spec.hard.{name}"), name.strip_prefix("count/").unwrap_or("*"))).collect()
        }
        _ => Vec::new(),
    }
}

fn texts(list: &Json) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(Json::as_str).collect()
}

/// Whether it has the form of `v1` or `v2beta3`.
pub fn is_version(text: &str) -> bool {
    let stage = text.strip_prefix('v').filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    stage.is_some_and(|rest| matches!(rest.trim_matches(|c: char| c.is_ascii_digit()), "" | "alpha" | "beta"))
}

impl<'a> Target<'a> {
    /// Reads a list whose entries each have lists of groups, versions and names, under these three keys. The names are
    /// kinds if their key is `kinds`.
    pub fn in_list(field: &str, entries: &'a Json, [groups, versions, names]: [&str; 3]) -> Vec<Self> {
        let mut targets = Vec::new();
        for (i, entry) in entries.as_array().into_iter().flatten().enumerate() {
            // An entry without names matches all of them.
            let written = Some(texts(&entry[names])).filter(|it| !it.is_empty()).unwrap_or(vec!["*"]);
            targets.extend(written.into_iter().enumerate().map(|(j, name)| Target {
                field: format!("{field}[{i}].{names}[{j}]"),
                groups: texts(&entry[groups]),
                versions: texts(&entry[versions]),
                name,
                is_kind: names == "kinds",
            }));
        }
        targets
    }

    fn problem(&self) -> Option<String> {
        let (name, subresource) = self.name.split_once('/').unwrap_or((self.name, ""));
        let noun = if self.is_kind { "kind" } else { "resource" };
        if !self.versions.is_empty()
            && !self.versions.iter().any(|it| *it == "*" || is_version(it))
            && self.is_built_in(name)
        {
            return Some(format!("Kubernetes has no version {:?}; versions look like v1", self.versions[0]));
        }
        if name.contains(['*', '?']) || name.is_empty() || self.is_unlisted(name) {
            return None;
        }
        if self.is_built_in(name) {
            let is_known =
                subresource.is_empty() || built_in::SUBRESOURCES.contains(&subresource) || !self.is_closed(name);
            return (!is_known).then(|| format!("Kubernetes has no subresource {subresource:?}"));
        }
        let slips = |(_, kind): &(&str, &str)| {
            name.eq_ignore_ascii_case(kind) || name.eq_ignore_ascii_case(&built_in::plural(kind))
        };
        let typos = if self.is_closed(name) { 2 } else { usize::from(name.len() >= 7) };
        let near = |(_, kind): &(&str, &str)| is_near(name, &self.spelling(kind), typos);
        let is_any_group = self.groups.is_empty() || self.groups.contains(&"*");
        let meant = built_in::kinds().find(slips).or_else(|| built_in::kinds().find(near));
        match meant {
            Some((group, kind)) if self.is_closed(name) || is_any_group => Some(format!(
                "no request can have the {noun} {name:?} here; did you mean {} in the group {group:?}?",
                self.spelling(kind)
            )),
            // Groups with a dot gain kinds with most releases of Kubernetes.
            _ if self.is_closed(name) && self.groups.iter().all(|group| !group.contains('.')) => {
                Some(format!("Kubernetes has no {noun} {name:?} in the group {:?}", self.groups[0]))
            }
            _ if !self.is_kind && name.contains(char::is_uppercase) => Some(format!(
                "no request can have the resource {name:?}; resources are in lower case, and mostly plural"
            )),
            _ => None,
        }
    }

    fn spelling(&self, kind: &str) -> String {
        if self.is_kind { kind.to_owned() } else { built_in::plural(kind) }
    }

    /// The groups of the built-in kinds that have this name.
    fn homes(&self, name: &str) -> impl Iterator<Item = &'static str> {
        let has_name = move |kind: &str| match self.is_kind {
            true => kind == name,
            false => {
                kind.as_bytes().first().map(u8::to_ascii_lowercase) == name.bytes().next()
                    && built_in::plural(kind) == name
            }
        };
        built_in::kinds().filter(move |(_, kind)| has_name(kind)).map(|(group, _)| group)
    }

    fn is_built_in(&self, name: &str) -> bool {
        self.homes(name)
            .any(|home| self.groups.is_empty() || self.groups.iter().any(|it| *it == home || it.contains('*')))
    }

    /// Whether it is Kubernetes' own, although it is not among the built-in kinds.
    fn is_unlisted(&self, name: &str) -> bool {
        REMOVED_KINDS.iter().any(|kind| self.spelling(kind) == name)
            || (self.is_kind && (SENT_KINDS.contains(&name) || name.ends_with("Options")))
            || (self.groups.contains(&REMOVED_GROUP) && self.homes(name).next().is_some())
    }

    /// Whether no custom resource can be meant, since each group is Kubernetes' own, or a misspelling of the name's.
    fn is_closed(&self, name: &str) -> bool {
        let is_own = |group: &&str| {
            !group.contains('*') && (built_in::has_group(group) || self.homes(name).any(|home| is_near(group, home, 1)))
        };
        !self.groups.is_empty() && self.groups.iter().all(is_own)
    }
}
