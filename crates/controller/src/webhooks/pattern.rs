//! Rules taken apart into single patterns, which can be intersected, compared, and written as rules or as CEL.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};
use tollgate_policy::matching::{Operation, Rule, Scope};

const OPERATIONS: [Operation; 4] = [Operation::Create, Operation::Update, Operation::Delete, Operation::Connect];

/// This is true for a request whose object is in a namespace. A Namespace has its own name there.
pub(super) const NAMESPACED: &str = r#"(has(request.namespace) && !(request.requestResource.group == "" && request.requestResource.resource == "namespaces"))"#;

/// Any text may be `*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Pattern {
    pub group: String,
    pub resource: String,
    /// Empty for the resource itself.
    pub subresource: String,
    pub scope: Scope,
    pub versions: BTreeSet<String>,
    pub operations: BTreeSet<&'static str>,
    /// Empty for all.
    pub names: BTreeSet<String>,
}

fn narrower<T: PartialEq + Clone>(a: &T, b: &T, is_any: impl Fn(&T) -> bool) -> Option<T> {
    if is_any(a) { Some(b.clone()) } else { (is_any(b) || a == b).then(|| a.clone()) }
}

/// A CEL list. JSON's escapes are CEL's too.
pub(super) fn list<T: serde::Serialize>(items: impl IntoIterator<Item = T>) -> String {
    json!(Vec::from_iter(items)).to_string()
}

/// Joins CEL terms with `&&` or `||`.
pub(super) fn join(operator: &str, terms: impl IntoIterator<Item = String>) -> String {
    match &Vec::from_iter(terms)[..] {
        [] => (operator == "&&").to_string(),
        [only] => only.clone(),
        terms => format!("({})", terms.join(&format!(" {operator} "))),
    }
}

impl Pattern {
    pub fn of(rules: &[Rule]) -> Vec<Self> {
        let mut patterns = Vec::new();
        for rule in rules {
            let is_listed = |operation: &&Operation| {
                rule.operations.contains(operation) || rule.operations.contains(&Operation::All)
            };
            for (group, name) in
                rule.api_groups.iter().flat_map(|group| rule.resources.iter().map(move |name| (group, name)))
            {
                let (resource, subresource) = name.split_once('/').unwrap_or((name, ""));
                patterns.push(Self {
                    group: group.clone(),
                    resource: resource.into(),
                    subresource: subresource.into(),
                    scope: rule.scope,
                    versions: rule
                        .api_versions
                        .iter()
                        .filter(|version| *version == "*" || !rule.api_versions.contains(&"*".into()))
                        .cloned()
                        .collect(),
                    operations: OPERATIONS.iter().filter(is_listed).map(|operation| operation.as_str()).collect(),
                    names: rule.resource_names.iter().cloned().collect(),
                });
            }
        }
        // What is left of an invalid policy can have empty lists, and kube-apiserver would refuse all for one.
        patterns.retain(|it| {
            !it.resource.is_empty() && !it.operations.is_empty() && !it.versions.is_empty() && !it.versions.contains("")
        });
        patterns
    }

    /// Events are served in two groups.
    fn groups(&self) -> Vec<&str> {
        if self.resource == "events" && matches!(&*self.group, "" | "events.k8s.io") {
            vec!["", "events.k8s.io"]
        } else {
            vec![&self.group]
        }
    }

    /// What both match. Versions are this one's, since kube-apiserver converts between them.
    pub fn and(&self, other: &Self) -> Option<Self> {
        let text = |a: &String, b: &String| narrower(a, b, |text| text == "*");
        let resource = text(&self.resource, &other.resource)?;
        let has_events = |pattern: &Self| matches!(&*pattern.group, "" | "events.k8s.io");
        let (group, resource) = match text(&self.group, &other.group) {
            Some(group) => (group, resource),
            None if has_events(self) && has_events(other) => (self.group.clone(), text(&resource, &"events".into())?),
            None => return None,
        };
        let both = Self {
            group,
            resource,
            subresource: text(&self.subresource, &other.subresource)?,
            scope: narrower(&self.scope, &other.scope, |scope| *scope == Scope::All)?,
            versions: self.versions.clone(),
            operations: &self.operations & &other.operations,
            names: if self.names.is_empty() { &other.names } else { &self.names }.clone(),
        };
        Some(both).filter(|both| !both.operations.is_empty())
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.and(self).as_ref() == Some(other) && (self.names.is_empty() || other.names.is_subset(&self.names))
    }

    /// True for every request that it matches, in whatever version. It reads the resource as the client named it, which
    /// is the same for all webhooks.
    pub fn condition(&self) -> String {
        let events = if self.resource == "*" && matches!(&*self.group, "" | "events.k8s.io") {
            r#" || request.requestResource.resource == "events""#
        } else {
            ""
        };
        let terms = [
            (self.resource != "*").then(|| format!("request.requestResource.resource == {}", json!(self.resource))),
            (self.group != "*").then(|| format!("(request.requestResource.group in {}{events})", list(self.groups()))),
            match &*self.subresource {
                "*" => None,
                "" => Some("!has(request.requestSubResource)".into()),
                name => {
                    Some(format!("has(request.requestSubResource) && request.requestSubResource == {}", json!(name)))
                }
            },
            (self.operations.len() < OPERATIONS.len())
                .then(|| format!("request.operation in {}", list(&self.operations))),
            (self.scope != Scope::All)
                .then(|| format!("{}{NAMESPACED}", if self.scope == Scope::Cluster { "!" } else { "" })),
            (!self.names.is_empty()).then(|| format!("has(request.name) && request.name in {}", list(&self.names))),
        ];
        join("&&", terms.into_iter().flatten())
    }

    /// True only for requests that it matches.
    pub fn strict_condition(&self) -> String {
        let group = (self.group != "*").then(|| format!("request.requestResource.group == {}", json!(self.group)));
        let version = (!self.versions.contains("*"))
            .then(|| format!("request.requestResource.version in {}", list(&self.versions)));
        join("&&", [Self { group: "*".into(), ..self.clone() }.condition()].into_iter().chain(group).chain(version))
    }
}

/// Webhook rules, as kube-apiserver stores them. It refuses a wildcard beside what that covers, so each has one resource.
pub(super) fn rules<'a>(patterns: impl IntoIterator<Item = &'a Pattern>) -> Json {
    let mut merged = BTreeMap::<_, BTreeSet<_>>::new();
    for Pattern { group, resource, subresource, scope, versions, operations, .. } in patterns {
        let resource = if subresource.is_empty() { resource.clone() } else { format!("{resource}/{subresource}") };
        merged.entry((group, resource, versions, *scope)).or_default().extend(operations.iter().copied());
    }
    let rule = |((group, resource, versions, scope), operations)| {
        let scope = if scope == Scope::All { "*".into() } else { format!("{scope:?}") };
        json!({"apiGroups": [group], "apiVersions": versions, "resources": [resource], "operations": operations, "scope": scope})
    };
    merged.into_iter().map(rule).collect()
}

#[cfg(test)]
mod tests {
    use crate::webhooks::exemptions::patterns;

    #[test]
    fn the_two_groups_of_events_meet_in_events_alone() {
        let both = |resource| patterns("", &[resource], &[])[0].and(&patterns("events.k8s.io", &["*"], &[])[0]);
        assert_eq!(
            [both("*"), both("events"), both("pods")],
            [patterns("", &["events"], &[]).pop(), patterns("", &["events"], &[]).pop(), None]
        );
    }
}
