//! Which requests a policy wants, by resource and operation.

use schemars::JsonSchema;
use serde::Deserialize;
use tollgate_value::text::is_same;

use crate::selector::Selector;
use crate::{FieldError, built_in};

/// An operation is what a request does to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
    // Only in rules.
    #[serde(rename = "*")]
    All,
}

impl Operation {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
            Self::All => "*",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Create, Self::Update, Self::Delete, Self::Connect, Self::All].into_iter().find(|op| op.as_str() == name)
    }
}

/// A resource is named by its API group, its version and its plural.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resource<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
}

/// `resource`, or `resource.group`.
impl std::fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.resource, if self.group.is_empty() { "" } else { "." }, self.group)
    }
}

/// The attributes are the parts of a review that rules look at.
#[derive(Clone, Copy, Debug)]
pub struct Attributes<'a> {
    pub operation: Operation,
    /// The version in which the objects were sent.
    pub resource: Resource<'a>,
    /// The version that the client used.
    pub requested: Resource<'a>,
    pub subresource: &'a str,
    pub name: &'a str,
    pub namespace: &'a str,
}

impl Attributes<'_> {
    /// Whether the object is itself a Namespace. Its `namespace` is then its own name.
    pub fn is_namespace(&self) -> bool {
        self.resource.group.is_empty() && self.resource.resource == "namespaces"
    }

    pub fn is_secret(&self) -> bool {
        self.resource.group.is_empty() && self.resource.resource == "secrets"
    }

    pub fn is_namespaced(&self) -> bool {
        !self.namespace.is_empty() && !self.is_namespace()
    }

    /// Whether kube-apiserver hides this resource from policies: the policy kinds and the review kinds.
    pub fn is_exempt(&self) -> bool {
        matches!(
            (self.resource.group, self.resource.resource),
            ("authentication.k8s.io", "tokenreviews" | "selfsubjectreviews")
                | (
                    "authorization.k8s.io",
                    "subjectaccessreviews"
                        | "localsubjectaccessreviews"
                        | "selfsubjectaccessreviews"
                        | "selfsubjectrulesreviews"
                )
                | (
                    "admissionregistration.k8s.io",
                    "validatingadmissionpolicies"
                        | "validatingadmissionpolicybindings"
                        | "mutatingadmissionpolicies"
                        | "mutatingadmissionpolicybindings"
                )
        )
    }
}

/// These fields select the requests to act on. A request must match a rule, no exclusion, and both selectors.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct MatchResources {
    /// Selects by the labels of the object's namespace.
    pub namespace_selector: Selector,
    /// Selects by the labels of the old or the new object.
    pub object_selector: Selector,
    /// A request must match one of these.
    pub resource_rules: Vec<Rule>,
    /// A request must match none of these.
    pub exclude_resource_rules: Vec<Rule>,
    /// Whether rules also match other API versions of their resources. Equivalent by default.
    pub match_policy: MatchPolicy,
}

/// This says whether a rule also matches a request for another version of the resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum MatchPolicy {
    Exact,
    #[default]
    Equivalent,
}

/// A rule matches requests by their resource and operation.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    /// API groups, or `*`. The core group is the empty string.
    pub api_groups: Vec<String>,
    /// API versions, or `*`.
    pub api_versions: Vec<String>,
    /// Operations, or `*`.
    pub operations: Vec<Operation>,
    /// Such as `pods`, `pods/exec`, `pods/*` or `*`.
    pub resources: Vec<String>,
    /// Only objects of these names. All by default.
    pub resource_names: Vec<String>,
    /// Only cluster-scoped or only namespaced objects. Both by default.
    pub scope: Scope,
}

/// A scope limits a rule to namespaced or to cluster-scoped resources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
pub enum Scope {
    Cluster,
    Namespaced,
    #[default]
    #[serde(rename = "*")]
    All,
}

/// This tells whether rules match a request, as far as that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    /// It depends on which versions of a custom resource are served, and that is not known.
    Unknown,
    /// The rules want this resource, but in an API version other than the one that was sent.
    OtherVersion,
    Yes,
}

/// These are the versions in which a custom resource is served. Without its definition, it may be any.
pub type Served<'a> = Option<&'a [String]>;

fn lists(names: &[String], name: &str) -> bool {
    names.iter().any(|listed| is_same(listed, name) || listed == "*")
}

/// Whether a name fits a pattern in Gatekeeper's manner, where a `*` at the start or the end stands for any text.
pub fn fits_wildcard(pattern: &str, name: &str) -> bool {
    let inner = pattern.trim_matches('*');
    match (pattern.starts_with('*'), pattern.ends_with('*')) {
        (true, true) => name.contains(inner),
        (true, false) => name.ends_with(inner),
        (false, true) => name.starts_with(inner),
        (false, false) => name == inner,
    }
}

impl Rule {
    /// The resources that this rule names, without their subresources. `*` stands for all.
    pub fn parent_resources(&self) -> impl Iterator<Item = &str> {
        self.resources.iter().map(|name| name.split_once('/').map_or(name.as_str(), |(parent, _)| parent))
    }

    fn matches(&self, request: &Attributes<'_>, policy: MatchPolicy, served: Served<'_>) -> Match {
        if !self.matches_but_for_version(request) {
            return Match::No;
        }
        let names = |r: &Resource<'_>| lists(&self.api_groups, r.group) && lists(&self.api_versions, r.version);
        let sent = names(&request.resource);
        if sent && policy == MatchPolicy::Equivalent {
            return Match::Yes;
        }
        match (sent, names(&request.requested), policy) {
            (true, true, _) => Match::Yes,
            (false, true, _) => Match::OtherVersion,
            (false, false, MatchPolicy::Equivalent) => self.match_equivalent(&request.resource, served),
            _ => Match::No,
        }
    }

    fn matches_but_for_version(&self, request: &Attributes<'_>) -> bool {
        let initial = request.resource.resource.bytes().next();
        let names_resource = |name: &String| {
            // Most rules are for other resources.
            if name.bytes().next().is_some_and(|first| first != b'*' && Some(first) != initial) {
                return false;
            }
            let slash = name.bytes().position(|byte| byte == b'/');
            let (resource, subresource) = slash.map_or((&**name, ""), |at| (&name[..at], &name[at + 1..]));
            (resource == "*" || is_same(resource, request.resource.resource))
                && (subresource == "*" || is_same(subresource, request.subresource))
        };
        self.operations.iter().any(|op| *op == request.operation || *op == Operation::All)
            && self.resources.iter().any(names_resource)
            && (self.scope == Scope::All || (self.scope == Scope::Namespaced) == request.is_namespaced())
            && (self.resource_names.is_empty() || self.resource_names.iter().any(|name| name == request.name))
    }

    /// Whether the rule names another version under which the same objects may be served. Of the built-in resources,
    /// only autoscalers and events have two by default. A custom resource may have any.
    fn match_equivalent(&self, sent: &Resource<'_>, served: Served<'_>) -> Match {
        let names = |group, version| lists(&self.api_groups, group) && lists(&self.api_versions, version);
        let found = match (sent.group, sent.resource, served) {
            ("autoscaling", ..) => names("autoscaling", "v1") || names("autoscaling", "v2"),
            ("" | "events.k8s.io", "events", _) => names("", "v1") || names("events.k8s.io", "v1"),
            (group, _, Some(versions)) => versions.iter().any(|version| names(group, version)),
            (group, _, None) if lists(&self.api_groups, group) && !built_in::has_group(group) => return Match::Unknown,
            _ => false,
        };
        if found { Match::OtherVersion } else { Match::No }
    }

    fn check(&self) -> Result<(), (&'static str, &'static str)> {
        let required = [
            ("apiGroups", self.api_groups.is_empty()),
            ("apiVersions", self.api_versions.is_empty() || self.api_versions.iter().any(String::is_empty)),
            ("operations", self.operations.is_empty()),
            ("resources", self.resources.is_empty() || self.resources.iter().any(String::is_empty)),
        ];
        required.iter().find(|(_, missing)| *missing).map_or(Ok(()), |(field, _)| Err((field, "must not be empty")))
    }
}

impl MatchResources {
    /// Applies the rules and exclusions, but not the selectors. No rules at all match everything.
    pub fn matches_rules(&self, request: &Attributes<'_>) -> Match {
        self.matches_rules_among(request, None)
    }

    pub fn matches_rules_among(&self, request: &Attributes<'_>, served: Served<'_>) -> Match {
        let verdict = |rule: &Rule| rule.matches(request, self.match_policy, served);
        let at_best = match self.exclude_resource_rules.iter().map(verdict).max() {
            None | Some(Match::No) => Match::Yes,
            Some(Match::Unknown) => Match::Unknown,
            Some(_) => return Match::No,
        };
        let mut best = if self.resource_rules.is_empty() { Match::Yes } else { Match::No };
        for rule in &self.resource_rules {
            best = best.max(verdict(rule));
            if best == Match::Yes {
                break;
            }
        }
        best.min(at_best)
    }

    /// Finds the first malformed field.
    pub fn check(&self) -> Result<(), FieldError> {
        for (name, rules) in
            [("resourceRules", &self.resource_rules), ("excludeResourceRules", &self.exclude_resource_rules)]
        {
            for (i, rule) in rules.iter().enumerate() {
                rule.check().map_err(|(field, problem)| FieldError::new(format!("{name}[{i}].{field}"), problem))?;
            }
        }
        for (name, selector) in
            [("namespaceSelector", &self.namespace_selector), ("objectSelector", &self.object_selector)]
        {
            selector.check().map_err(|error| FieldError::new(format!("{name}.{}", error.field), error.message))?;
        }
        Ok(())
    }
}

/// An index finds the entries of a list by the resource and the operation that each wants, so that a request passes
/// over the rest.
#[derive(Debug, Default)]
pub struct Index {
    by_resource: foldhash::HashMap<String, Lists>,
    wildcard: Lists,
}

/// By operation, and then for the resource itself and for its subresources.
#[derive(Clone, Debug, Default)]
struct Lists([[Vec<usize>; 2]; 5]);

impl Lists {
    fn add(&mut self, position: usize, operations: &[Operation], subresource: &str) {
        let is_wanted = |i: usize| operations.iter().any(|it| *it as usize == i || *it == Operation::All);
        for (_, lists) in self.0.iter_mut().enumerate().filter(|(i, _)| is_wanted(*i)) {
            let wanted = [matches!(subresource, "" | "*"), !subresource.is_empty()];
            for (list, _) in
                lists.iter_mut().zip(wanted).filter(|(list, is_wanted)| *is_wanted && list.last() != Some(&position))
            {
                list.push(position);
            }
        }
    }
}

impl Index {
    pub fn new<'a>(entries: impl IntoIterator<Item = &'a MatchResources>) -> Self {
        let mut index = Self::default();
        for (position, entry) in entries.into_iter().enumerate() {
            if entry.resource_rules.is_empty() {
                index.add(position, &[Operation::All], "*/*");
            }
            for rule in &entry.resource_rules {
                rule.resources.iter().for_each(|name| index.add(position, &rule.operations, name));
            }
        }
        index
    }

    fn add(&mut self, position: usize, operations: &[Operation], name: &str) {
        let (resource, subresource) = name.split_once('/').unwrap_or((name, ""));
        let add = |lists: &mut Lists| lists.add(position, operations, subresource);
        match resource {
            "*" => self.by_resource.values_mut().chain([&mut self.wildcard]).for_each(add),
            _ => add(self.by_resource.entry(resource.to_owned()).or_insert_with(|| self.wildcard.clone())),
        }
    }

    /// The entries that may match, in their original order.
    pub fn candidates(&self, request: &Attributes<'_>) -> &[usize] {
        if request.is_exempt() {
            return &[];
        }
        let lists = self.by_resource.get(request.resource.resource).unwrap_or(&self.wildcard);
        &lists.0[request.operation as usize][usize::from(!request.subresource.is_empty())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_gives_exactly_the_entries_that_match_by_resource_and_operation() {
        let operations = [Operation::Create, Operation::Delete, Operation::All];
        let rule = |name: &str, operation| Rule {
            api_groups: vec!["*".into()],
            api_versions: vec!["*".into()],
            operations: vec![operation],
            resources: vec![name.into()],
            ..Rule::default()
        };
        let names = ["pods", "*", "pods/exec", "pods/*", "*/exec", "*/*", "nodes"];
        let rules: Vec<_> = names.iter().flat_map(|name| operations.map(|operation| rule(name, operation))).collect();
        let pairs = rules.iter().flat_map(|first| rules.iter().map(|second| vec![first.clone(), second.clone()]));
        let entry = |resource_rules| MatchResources { resource_rules, ..MatchResources::default() };
        let entries: Vec<_> = pairs.chain([Vec::new()]).map(entry).collect();
        let index = Index::new(&entries);
        for (resource, subresource) in [("pods", ""), ("pods", "exec"), ("nodes", ""), ("jobs", ""), ("jobs", "exec")] {
            for operation in [Operation::Create, Operation::Update, Operation::Delete, Operation::Connect] {
                let resource = Resource { group: "", version: "v1", resource };
                let request =
                    Attributes { operation, resource, requested: resource, subresource, name: "", namespace: "" };
                let matching = (0..entries.len()).filter(|i| entries[*i].matches_rules(&request) != Match::No);
                assert_eq!(index.candidates(&request), matching.collect::<Vec<_>>(), "{request:?}");
            }
        }
    }
}
