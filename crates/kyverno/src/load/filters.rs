//! The `match` and `exclude` of a ClusterPolicy's rule, as rules that cover them and conditions that are exact.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use tollgate_foreign::cel::{self, IS_NAMESPACE, SUBJECT, all, any, fits, fits_one, has_entry, list, not, selects};
use tollgate_foreign::resources::{Resources, Rules, read};
use tollgate_policy::load::{Draft, Warning};
use tollgate_policy::matching::Operation;
use tollgate_policy::selector::Selector;
use tollgate_policy::{Document, Error};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Either lists of others, or one filter.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Filters {
    any: Vec<Filters>,
    all: Vec<Filters>,
    resources: Description,
    subjects: Vec<Subject>,
    roles: Vec<String>,
    cluster_roles: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Description {
    kinds: Vec<String>,
    name: Option<String>,
    names: Vec<String>,
    namespaces: Vec<String>,
    annotations: BTreeMap<String, String>,
    selector: Option<Selector>,
    namespace_selector: Option<Selector>,
    operations: Vec<Operation>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Subject {
    kind: String,
    name: String,
    #[serde(default)]
    namespace: String,
    api_group: Option<String>,
}

/// The group, version, kind and subresource of a text such as `Pod`, `v1/Pod`, `apps/*/Deployment` or `Pod/exec`.
pub(super) fn parse(text: &str) -> [&str; 4] {
    let mut parts: Vec<_> = text.split('/').collect();
    parts.pop().into_iter().for_each(|last| parts.extend(last.split('.')));
    let is_version = |part: &str| {
        part == "*" || part.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    match parts[..] {
        ["*", last] if !last.contains(char::is_uppercase) => ["*", "*", "*", last],
        [version, kind] if is_version(version) => ["*", version, kind, ""],
        [kind, subresource] => ["*", "*", kind, subresource],
        [version, kind, subresource] if is_version(version) && version != "*" => ["*", version, kind, subresource],
        [group, version, kind] => [group, version, kind, ""],
        [group, version, kind, subresource] => [group, version, kind, subresource],
        _ => ["*", "*", text, ""],
    }
}

/// A request to a subresource has another kind than its parent, which is told by its resource.
fn is_of_kind(text: &str, resources: Resources<'_>) -> String {
    let ([group, version, kind, subresource], sent_to) = (parse(text), "request.?subResource.orValue('')");
    let own = match subresource {
        "" if kind == "Pod" => [fits("request.kind.kind", kind), format!("{sent_to} in ['', 'ephemeralcontainers']")],
        "" => [fits("request.kind.kind", kind), fits(sent_to, "")],
        _ => [fits("request.resource.resource", &resources.of_kind(group, kind)), fits(sent_to, subresource)],
    };
    all(own.into_iter().chain([fits("request.resource.group", group), fits("request.resource.version", version)]))
}

/// Gives a macro's call on the bindings of a kind that have the requester among their subjects, and meet `test`.
fn bound(draft: &mut Draft, kind: &str, r#macro: &str, test: &str) -> String {
    let bindings = read(RBAC, kind);
    draft.push("reads", bindings.clone());
    let is_requester = "s.kind == 'Group' ? s.name in request.userInfo.?groups.orValue([]) : request.userInfo.username == \
        (s.kind == 'User' ? s.name : 'system:serviceaccount:' + s.?namespace.orValue(b.metadata.?namespace.orValue('')) + ':' + s.name)";
    format!(
        "cluster.{}.list().{macro}(b, {test} && b.?subjects.orValue([]).exists(s, {is_requester}))",
        bindings["name"].as_str().unwrap_or_default()
    )
}

/// Gives the CEL for `request.roles` or `request.clusterRoles`.
pub(super) fn roles_of_requester(draft: &mut Draft, field: &str) -> String {
    let mut names = |kind, role, name| {
        format!("{}.map(b, {name})", bound(draft, kind, "filter", &format!("b.roleRef.kind == '{role}'")))
    };
    let all = match field {
        "roles" => names("RoleBinding", "Role", "b.metadata.namespace + ':' + b.roleRef.name"),
        _ => ["ClusterRoleBinding", "RoleBinding"].map(|kind| names(kind, "ClusterRole", "b.roleRef.name")).join(" + "),
    };
    format!("({all}).distinct().sort()")
}

impl Subject {
    fn condition(&self) -> String {
        match &*self.kind {
            "Group" => format!("request.userInfo.?groups.orValue([]).exists(g, {})", fits("g", &self.name)),
            "User" => fits("request.userInfo.username", &self.name),
            "ServiceAccount" => {
                fits("request.userInfo.username", &format!("system:serviceaccount:{}:{}", self.namespace, self.name))
            }
            _ => "false".into(),
        }
    }
}

impl Filters {
    /// Matches a user who has any of these names, groups or roles.
    pub fn of_users(names: Vec<String>, groups: Vec<String>, roles: Vec<String>, cluster_roles: Vec<String>) -> Self {
        let named = names.into_iter().map(|name| ("User", name)).chain(groups.into_iter().map(|name| ("Group", name)));
        let subjects =
            named.map(|(kind, name)| Subject { kind: kind.into(), name, namespace: String::new(), api_group: None });
        let any = vec![
            Self { subjects: subjects.collect(), ..Self::default() },
            Self { roles, ..Self::default() },
            Self { cluster_roles, ..Self::default() },
        ];
        Self { any, ..Self::default() }
    }

    fn leaves(&self) -> &[Self] {
        [&self.any[..], &self.all].into_iter().find(|it| !it.is_empty()).unwrap_or(std::slice::from_ref(self))
    }

    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.leaves().iter().flat_map(|it| &it.resources.kinds).map(String::as_str)
    }

    pub fn names_pods(&self) -> bool {
        self.kinds().any(|kind| matches!(parse(kind), [.., "Pod", ""]))
    }

    /// Whether it has nothing that would mean something else for a pod's controller.
    pub fn suits_controllers(&self) -> bool {
        self.leaves().iter().all(|leaf| {
            let Description { kinds, name, names, annotations, selector, .. } = &leaf.resources;
            name.is_none()
                && names.is_empty()
                && annotations.is_empty()
                && selector.is_none()
                && (kinds.len() < 2 || !leaf.names_pods())
        })
    }

    /// Without the alternatives that are about other kinds than pods.
    pub fn only_on_pods(&self) -> Self {
        let mut result = self.clone();
        result.any.retain(|it| it.names_pods() || it.resources.kinds.is_empty());
        result
    }

    pub fn with_pods_as(&self, kinds: &[String]) -> Self {
        let mut result = self.clone();
        result.any.iter_mut().chain(&mut result.all).for_each(|leaf| *leaf = leaf.with_pods_as(kinds));
        if self.leaves().len() == 1 && self.leaves()[0] == *self && self.names_pods() {
            result.resources.kinds = kinds.to_vec();
        }
        result
    }

    /// An empty filter matches nothing.
    pub fn condition(&self, draft: &mut Draft, resources: Resources<'_>) -> String {
        match self {
            _ if *self == Self::default() => return "false".into(),
            Self { any: filters, .. } if !filters.is_empty() => {
                return any(filters.iter().map(|it| it.condition(draft, resources)));
            }
            Self { all: filters, .. } if !filters.is_empty() => {
                return all(filters.iter().map(|it| it.condition(draft, resources)));
            }
            _ => {}
        }
        let Description { kinds, name, names, namespaces, annotations, selector, namespace_selector, operations } =
            &self.resources;
        let own_name = format!(
            "{SUBJECT}.?metadata.?name.or({SUBJECT}.?metadata.?generateName).orValue(request.?name.orValue(''))"
        );
        let mut terms = vec![
            fits_one("request.operation", &operations.iter().map(|it| it.as_str()).collect::<Vec<_>>()),
            if kinds.is_empty() { "true".into() } else { any(kinds.iter().map(|kind| is_of_kind(kind, resources))) },
            fits_one(&own_name, name.as_slice()),
            fits_one(&own_name, names),
            fits_one(&cel::namespace_name(true), namespaces),
            if self.subjects.is_empty() { "true".into() } else { any(self.subjects.iter().map(Subject::condition)) },
        ];
        terms.extend(annotations.iter().map(|(key, value)| has_entry(SUBJECT, "annotations", key, value)));
        terms.extend(selector.iter().map(|selector| selects(SUBJECT, selector)));
        terms.extend(
            namespace_selector.iter().map(|it| {
                all([not(IS_NAMESPACE), selects("(namespaceObject == null ? {} : dyn(namespaceObject))", it)])
            }),
        );
        if !self.roles.is_empty() {
            let test = format!(
                "b.roleRef.kind == 'Role' && b.metadata.namespace + ':' + b.roleRef.name in {}",
                list(&self.roles)
            );
            terms.push(bound(draft, "RoleBinding", "exists", &test));
        }
        if !self.cluster_roles.is_empty() {
            let test = format!("b.roleRef.kind == 'ClusterRole' && b.roleRef.name in {}", list(&self.cluster_roles));
            terms.push(any(["ClusterRoleBinding", "RoleBinding"].map(|kind| bound(draft, kind, "exists", &test))));
        }
        all(terms)
    }

    /// Tells whether it can match a request only by who makes it.
    pub fn needs_user(&self) -> bool {
        if self.any.is_empty() { self.names_users() } else { self.any.iter().all(Self::names_users) }
    }

    pub fn names_users(&self) -> bool {
        self.leaves().iter().any(|it| !(it.subjects.is_empty() && it.roles.is_empty() && it.cluster_roles.is_empty()))
    }

    pub fn operations(&self) -> Vec<&'static str> {
        self.leaves().iter().flat_map(|it| &it.resources.operations).map(|it| it.as_str()).collect()
    }

    /// `usual` are the operations of a filter that names none.
    pub fn apply(
        &self,
        excluded: &Self,
        mut usual: Vec<&str>,
        draft: &mut Draft,
        resources: Resources<'_>,
    ) -> Result<(), &'static str> {
        // Under `all`, one filter's operations hold for the others' kinds.
        if let Some(named) = self.all.iter().map(|it| &it.resources.operations).find(|it| !it.is_empty()) {
            usual = named.iter().map(|it| it.as_str()).collect();
        }
        for Description { kinds, selector, namespace_selector, .. } in
            self.leaves().iter().chain(excluded.leaves()).map(|it| &it.resources)
        {
            selector
                .iter()
                .chain(namespace_selector)
                .try_for_each(Selector::check)
                .or(Err("has a malformed selector"))?;
            if kinds.iter().any(|kind| parse(kind)[2].starts_with(char::is_lowercase)) {
                return Err("has a kind that starts with a small letter, which none does");
            }
        }
        let mut rules = Rules::default();
        for Description { kinds, operations, .. } in self.leaves().iter().map(|it| &it.resources) {
            let operations =
                if operations.is_empty() { usual.clone() } else { operations.iter().map(|it| it.as_str()).collect() };
            if kinds.is_empty() && self.all.is_empty() {
                return Err("must name kinds");
            }
            for [group, _, kind, subresource] in kinds.iter().map(|kind| parse(kind)) {
                let (group, resource) =
                    (if group.contains(['*', '?']) { "*" } else { group }, resources.of_kind(group, kind));
                match subresource {
                    "" => rules.add(&[group], &operations, &resource),
                    _ if subresource.contains(['*', '?']) => rules.add(&[group], &operations, &format!("{resource}/*")),
                    _ => rules.add(&[group], &operations, &format!("{resource}/{subresource}")),
                }
                if (kind, subresource) == ("Pod", "") && operations.contains(&"UPDATE") {
                    rules.add(&[""], &["UPDATE"], "pods/ephemeralcontainers");
                }
            }
        }
        draft.spec["matchConstraints"] = json!({"resourceRules": rules.0});
        let (wanted, unwanted) = (self.condition(draft, resources), excluded.condition(draft, resources));
        draft.require("match", wanted);
        draft.require("exclude", not(&unwanted));
        Ok(())
    }
}

/// Warns of a kind that is not known and has no group, since every request in the cluster then goes to tollgate.
pub(super) fn unknown_kind(document: &Document, resources: Resources<'_>) -> Option<Warning> {
    let rules = document.json["spec"]["rules"].as_array()?;
    rules.iter().enumerate().find_map(|(i, rule)| {
        let filters = Filters::deserialize(&rule["match"]).ok()?;
        let [_, _, kind, _] = filters.kinds().map(parse).find(|[group, _, kind, _]| {
            *group == "*" && !kind.contains(['*', '?']) && resources.of_kind(group, kind) == "*"
        })?;
        let problem = format!(
            "the kind {kind:?} is not known, so kube-apiserver must send tollgate the requests for every resource; \
             add its CustomResourceDefinition to the files, or write it as <group>/<version>/{kind}"
        );
        let Error { location, message, .. } = document.error(&format!("spec.rules[{i}].match"), problem);
        Some(Warning { check: "unknown-kind", location, message })
    })
}
