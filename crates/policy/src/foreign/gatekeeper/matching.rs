//! The `match` of a constraint or a mutator. As much as can be goes into rules and selectors, by which gateways route and
//! webhooks are registered; the rest into conditions.

use serde::Deserialize;
use serde_json::json;

use crate::foreign::cel::{self, IS_NAMESPACE, SUBJECT, all, any, fits, fits_one, not, selects};
use crate::foreign::draft::Draft;
use crate::foreign::resources::{Resources, Rules};
use crate::foreign::unsupported;
use crate::matching::Scope;
use crate::selector::{NAMESPACE_NAME_LABEL, Operator, Requirement, Selector};
use crate::{Document, Error};

/// The subresources that Gatekeeper's webhooks are registered for and that are sent their resource's own kind.
const SUBRESOURCES: [(&str, &str); 3] =
    [("Pod", "pods/ephemeralcontainers"), ("Pod", "pods/resize"), ("Service", "services/status")];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Match {
    kinds: Vec<Kinds>,
    scope: Scope,
    namespaces: Vec<String>,
    excluded_namespaces: Vec<String>,
    label_selector: Selector,
    namespace_selector: Selector,
    name: String,
    source: Source,
    /// A mutator's `applyTo`, which must hold too.
    #[serde(skip)]
    pub applies_to: Vec<Kinds>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Kinds {
    pub api_groups: Vec<String>,
    pub kinds: Vec<String>,
}

#[derive(Default, PartialEq, Deserialize)]
enum Source {
    #[default]
    All,
    Original,
    Generated,
}

fn or_any(names: &[String]) -> Vec<&str> {
    if names.is_empty() || names.iter().any(|name| name == "*") {
        vec!["*"]
    } else {
        names.iter().map(String::as_str).collect()
    }
}

impl Kinds {
    pub fn condition(&self) -> String {
        all([fits_one("request.kind.kind", &self.kinds), fits_one("request.kind.group", &self.api_groups)])
    }
}

impl Match {
    pub fn exclude(&mut self, namespaces: impl Iterator<Item = String>) {
        self.excluded_namespaces.extend(namespaces);
    }

    fn rules(&self, operations: &[&str], resources: Resources<'_>) -> Rules {
        let (mut rules, everything) = (Rules::default(), [Kinds::default()]);
        let entries = [&self.applies_to[..], &self.kinds].into_iter().find(|it| !it.is_empty()).unwrap_or(&everything);
        for (entry, kind) in
            entries.iter().flat_map(|entry| or_any(&entry.kinds).into_iter().map(move |kind| (entry, kind)))
        {
            rules.add_subresources(kind, operations);
            for group in or_any(&entry.api_groups) {
                rules.add(&[group], operations, &resources.of_kind(group, kind));
                let own =
                    SUBRESOURCES.iter().filter(|(own, _)| [own, "*"].contains(&kind) && ["", "*"].contains(&group));
                own.filter(|_| operations.contains(&"UPDATE"))
                    .for_each(|(_, name)| rules.add(&[""], &["UPDATE"], name));
            }
        }
        rules
            .0
            .iter_mut()
            .filter(|_| self.scope != Scope::All)
            .for_each(|rule| rule["scope"] = json!(format!("{:?}", self.scope)));
        rules
    }

    pub fn apply(
        mut self,
        document: &Document,
        draft: &mut Draft,
        operations: &[&str],
        resources: Resources<'_>,
    ) -> Result<(), Error> {
        if self.source == Source::Generated {
            return Err(unsupported(document, "spec.match.source", "the expansion of workloads"));
        }
        for (name, selector) in
            [("labelSelector", &self.label_selector), ("namespaceSelector", &self.namespace_selector)]
        {
            selector
                .check()
                .map_err(|(field, problem)| document.error(&format!("spec.match.{name}.{field}"), problem))?;
        }
        let rules = self.rules(operations, resources).0;
        let may_be_namespace = rules.iter().any(|rule| {
            let lists = |field: &str, name: &str| {
                rule[field].as_array().into_iter().flatten().any(|it| it == name || it == "*")
            };
            lists("apiGroups", "") && lists("resources", "namespaces")
        });
        draft.spec["matchConstraints"] = json!({"resourceRules": rules});
        draft.require(
            "kinds",
            if self.kinds.is_empty() { "true".into() } else { any(self.kinds.iter().map(Kinds::condition)) },
        );
        // A constraint matches the old object too, and a mutator does not.
        let is_mutator = draft.spec.get("mutations").is_some();
        let either = |selector| match is_mutator {
            true => selects("object", selector),
            false => format!("[object, oldObject].exists(o, o != null && {})", selects("o", selector)),
        };
        if is_mutator {
            draft.require("labelSelector", either(&self.label_selector));
        } else if !self.label_selector.is_empty() {
            draft.spec["matchConstraints"]["objectSelector"] = json!(self.label_selector);
        }
        if may_be_namespace && !self.namespace_selector.is_empty() {
            let (own, around) =
                (either(&self.namespace_selector), selects("namespaceObject", &self.namespace_selector));
            draft.require("namespaceSelector", format!("{IS_NAMESPACE} ? {own} : namespaceObject == null || {around}"));
        }
        let name = cel::namespace_name(may_be_namespace);
        for (field, patterns, operator) in [
            ("namespaces", self.namespaces, Operator::In),
            ("excludedNamespaces", self.excluded_namespaces, Operator::NotIn),
        ] {
            let is_listed = fits_one(&name, &patterns);
            if may_be_namespace || patterns.iter().any(|it| it.contains('*')) {
                let holds = if operator == Operator::In || patterns.is_empty() { is_listed } else { not(&is_listed) };
                draft.require(field, any([format!("{name} == ''"), holds]));
            } else if !patterns.is_empty() {
                self.namespace_selector.match_expressions.push(Requirement {
                    key: NAMESPACE_NAME_LABEL.into(),
                    operator,
                    values: patterns,
                });
            }
        }
        if !may_be_namespace && !self.namespace_selector.is_empty() {
            draft.spec["matchConstraints"]["namespaceSelector"] = json!(self.namespace_selector);
        }
        if !self.name.is_empty() {
            let fields = ["name", "generateName"].into_iter().take(if self.name.ends_with('*') { 2 } else { 1 });
            draft.require(
                "name",
                any(fields.map(|field| fits(&format!("{SUBJECT}.?metadata.?{field}.orValue('')"), &self.name))),
            );
        }
        Ok(())
    }
}
