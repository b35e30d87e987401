//! The things that are true or false of a request, and the CEL by which kube-apiserver finds out. That CEL never errs.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use tollgate_policy::built_in;
use tollgate_policy::finalizers::KUBERNETES_USERS;
use tollgate_policy::matching::Scope;
use tollgate_policy::quota::writes::CHANGES_METADATA;

use crate::webhooks::pattern::{NAMESPACED, Pattern, join, list};

/// A path names a field as a policy's CEL would, from `request`, `object`, `oldObject` or `namespaceObject`.
pub(crate) type Path = Arc<[String]>;

/// Like tollgate's own test, this passes over the fields that kube-apiserver changes by itself.
const REMOVES_FINALIZERS: &str = r#"request.operation == "UPDATE" && object != null && oldObject != null
&& has(object.metadata) && has(oldObject.metadata) && has(oldObject.metadata.finalizers)
&& (has(object.metadata.finalizers) ? size(object.metadata.finalizers) : 0) < size(oldObject.metadata.finalizers)
&& (!has(object.metadata.finalizers) || object.metadata.finalizers.all(f, f in oldObject.metadata.finalizers))
&& [[object, oldObject], [oldObject, object]].all(o, o[0].all(k, k == "metadata" || (k in o[1] && o[0][k] == o[1][k]))
&& o[0].metadata.all(k, k in ["finalizers", "managedFields", "resourceVersion", "generation"]
|| (k in o[1].metadata && o[0].metadata[k] == o[1].metadata[k])))"#;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Fact {
    /// The field exists, and passes the test. Of the user's groups, it is enough that one does.
    Field(Path, Test),
    /// This is the CEL of a rule.
    Rule(Arc<str>),
    IsByKubernetes,
    OnlyRemovesFinalizers,
    /// It is no write to a status, or one that a quota has to see.
    MayMoveInQuota,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Test {
    Exists,
    In(Arc<BTreeSet<String>>),
    /// This is `startsWith`, `endsWith` or `contains`, with its argument.
    Method(&'static str, Arc<str>),
}

impl Test {
    pub fn one_of<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> Self {
        Self::In(Arc::new(texts.into_iter().map(|text| text.as_ref().to_owned()).collect()))
    }

    pub fn passes(&self, value: Option<&str>) -> bool {
        value.is_some_and(|value| match self {
            Self::Exists => true,
            Self::In(texts) => texts.contains(value),
            Self::Method("startsWith", text) => value.starts_with(&**text),
            Self::Method("endsWith", text) => value.ends_with(&**text),
            Self::Method(_, text) => value.contains(&**text),
        })
    }

    fn cel(&self, value: &str) -> Option<String> {
        match self {
            Self::Exists => None,
            Self::In(texts) if texts.len() == 1 => Some(format!("{value} == {}", json!(texts.first()))),
            Self::In(texts) => Some(format!("{value} in {}", list(&**texts))),
            Self::Method(name, text) => Some(format!("{value}.{name}({})", json!(&**text))),
        }
    }
}

/// This says how much of what a path leads to is known.
#[derive(PartialEq)]
pub(super) enum Shape {
    Unknown,
    /// It has further fields.
    Container,
    Text,
}

/// Only fields that are the same in every API version are known, since two webhooks may get different ones.
pub(super) fn shape(path: &[&str]) -> Shape {
    match path {
        ["request"] | ["request", "kind" | "resource" | "userInfo"] | ["request", "userInfo", "groups"] => {
            Shape::Container
        }
        ["request", "namespace" | "name" | "operation" | "subResource"]
        | ["request", "kind", "kind" | "group"]
        | ["request", "resource", "resource" | "group"]
        | ["request", "userInfo", "username"]
        | ["object" | "oldObject", "metadata", "name" | "generateName"]
        | ["object" | "oldObject", "metadata", "labels" | "annotations", _]
        | ["namespaceObject", "metadata", "name"]
        | ["namespaceObject", "metadata", "labels", _] => Shape::Text,
        ["object" | "oldObject" | "namespaceObject"]
        | ["object" | "oldObject" | "namespaceObject", "metadata"]
        | ["object" | "oldObject" | "namespaceObject", "metadata", "labels"]
        | ["object" | "oldObject", "metadata", "annotations"] => Shape::Container,
        _ => Shape::Unknown,
    }
}

pub(super) fn steps(path: &[String]) -> Vec<&str> {
    path.iter().map(String::as_str).collect()
}

impl Fact {
    fn root(&self) -> &str {
        if let Self::Field(path, _) = self { &path[0] } else { "" }
    }

    /// A mutation can change such a fact.
    pub fn is_about_object(&self) -> bool {
        self.root() == "object"
    }

    /// Gives the key and the test, if this is about a label of the request's Namespace. Only a webhook's
    /// `namespaceSelector` can ask that.
    pub fn namespace_label(&self) -> Option<(&str, &Test)> {
        match self {
            Self::Field(path, test) if path[0] == "namespaceObject" => Some((path.get(3)?, test)),
            _ => None,
        }
    }

    pub fn is_about_namespace_name(&self) -> bool {
        matches!(self, Self::Field(path, _) if **path == ["request", "namespace"] || **path == ["namespaceObject"])
    }

    pub fn is_about_finalizers(&self) -> bool {
        matches!(self, Self::IsByKubernetes | Self::OnlyRemovesFinalizers)
    }

    /// Tells whether it holds, if that is the same for all requests that match a pattern.
    pub fn under(&self, known: &Known<'_>) -> Option<bool> {
        let Known { pattern, kind, is_namespaced } = *known;
        let only = |operations: &[&str]| pattern.operations.iter().all(|it| operations.contains(it));
        let (path, test) = match self {
            Self::Field(path, test) => (steps(path), test),
            Self::MayMoveInQuota if !["status", "*"].contains(&&*pattern.subresource) => return Some(true),
            Self::OnlyRemovesFinalizers if !pattern.operations.contains("UPDATE") => return Some(false),
            _ => return None,
        };
        let given = |text: &str| (text != "*").then(|| test.passes(Some(text)));
        match path[..] {
            ["request", "operation"] => {
                let passing = pattern.operations.iter().filter(|it| test.passes(Some(it))).count();
                (passing == 0 || passing == pattern.operations.len()).then_some(passing > 0)
            }
            ["request", "subResource"] if pattern.subresource.is_empty() => Some(false),
            ["request", "subResource"] => given(&pattern.subresource),
            ["request", "resource", "resource"] => given(&pattern.resource),
            ["request", "resource", "group"] => given(&pattern.group),
            ["request", "kind", "kind"] => given(kind?),
            ["request", "kind", "group"] => kind.and(given(&pattern.group)),
            ["request", "namespace"] if *test == Test::Exists && is_namespaced? => Some(true),
            ["namespaceObject"] => is_namespaced,
            ["namespaceObject", ..] if !is_namespaced? => Some(false),
            ["object"] if only(&["CREATE", "UPDATE"]) => Some(true),
            ["object", ..] if only(&["DELETE"]) => Some(false),
            ["oldObject", ..] if only(&["CREATE", "CONNECT"]) => Some(false),
            _ => None,
        }
    }

    /// A label of the Namespace must have been decided before.
    pub fn cel(&self) -> String {
        let (path, test) = match self {
            Self::Field(path, test) => (steps(path), test),
            Self::Rule(text) => return text.to_string(),
            Self::OnlyRemovesFinalizers => return format!("({})", REMOVES_FINALIZERS.replace('\n', " ")),
            Self::MayMoveInQuota => return format!("({CHANGES_METADATA})"),
            Self::IsByKubernetes => {
                let starts = KUBERNETES_USERS.map(|start| format!("request.userInfo.username.startsWith({start:?})"));
                return join("&&", ["has(request.userInfo.username)".to_owned(), join("||", starts)]);
            }
        };
        let (exists, value) = match path[..] {
            ["namespaceObject", ..] => return NAMESPACED.into(),
            ["request", "operation"] => (None, "request.operation".to_owned()),
            ["request", "kind", field] => (None, format!("request.requestKind.{field}")),
            ["request", "resource", field] => (None, format!("request.requestResource.{field}")),
            ["request", "userInfo", "groups"] => {
                let some = test.cel("g").map(|test| format!("request.userInfo.groups.exists(g, {test})"));
                return join("&&", ["has(request.userInfo.groups)".to_owned()].into_iter().chain(some));
            }
            ["request", ..] => {
                let field = path.join(".").replace("subResource", "requestSubResource");
                (Some(format!("has({field})")), field)
            }
            // kube-apiserver takes twenty times as long to compile this if it is written with optional values.
            _ => {
                let (mut value, mut guards) = (path[0].to_owned(), vec![format!("{} != null", path[0])]);
                for field in path.iter().take(3).skip(1) {
                    value = format!("{value}.{field}");
                    guards.push(format!("has({value})"));
                }
                if let Some(key) = path.get(3).map(|key| json!(key)) {
                    guards.push(format!("{key} in {value}"));
                    value = format!("{value}[{key}]");
                }
                (Some(guards.join(" && ")), value)
            }
        };
        format!("({})", Vec::from_iter(exists.into_iter().chain(test.cel(&value))).join(" && "))
    }
}

/// This is what all requests that match a pattern have in common.
#[derive(Clone, Copy)]
pub(crate) struct Known<'a> {
    pattern: &'a Pattern,
    kind: Option<&'static str>,
    is_namespaced: Option<bool>,
}

impl Pattern {
    pub fn known(&self) -> Known<'_> {
        let is_it = |(group, kind): &(&str, &str)| *group == self.group && built_in::plural(kind) == self.resource;
        let kind = built_in::kinds().find(is_it).map(|(_, kind)| kind);
        let is_namespaced = match self.scope {
            Scope::All => kind.and_then(|kind| built_in::is_namespaced(&self.group, kind)),
            scope => Some(scope == Scope::Namespaced),
        };
        let has_own_kind = matches!(&*self.subresource, "" | "status" | "ephemeralcontainers" | "resize");
        Known { pattern: self, kind: kind.filter(|_| has_own_kind), is_namespaced }
    }

    /// Tells whether some request that matches it can be of this scope.
    pub fn may_be(&self, scope: Scope) -> bool {
        self.known().is_namespaced.is_none_or(|it| it == (scope == Scope::Namespaced))
    }
}
