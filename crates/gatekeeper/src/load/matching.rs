//! The `match` of a constraint or a mutator. As much as can be goes into rules and selectors, by which gateways route and
//! webhooks are registered; the rest into conditions.

use serde::de::value::StringDeserializer;
use serde::{Deserialize, Deserializer};
use serde_json::{Value as Json, json};
use tollgate_foreign::cel::{self, IS_NAMESPACE, SUBJECT, all, any, fits, fits_one, list, not, quote, selects};
use tollgate_foreign::resources::{Resources, Rules};
use tollgate_policy::load::Draft;
use tollgate_policy::matching::Scope;
use tollgate_policy::selector::{NAMESPACE_NAME_LABEL, Operator, Requirement, Selector};
use tollgate_policy::{Document, Error, GENERATED_UID, GroupVersionKind};

/// The subresources that Gatekeeper's chart registers its validating webhook for, and that are sent their resource's
/// own kind. The mutating webhook has the same but for [`RESIZE`].
const SUBRESOURCES: [(&str, &str); 3] =
    [("Pod", "pods/ephemeralcontainers"), ("Pod", RESIZE), ("Service", "services/status")];
const RESIZE: &str = "pods/resize";

/// These are the operations that reach a constraint or a mutator.
pub(super) struct Operations {
    pub names: Vec<&'static str>,
    /// Otherwise a kind that is only sent with another operation, such as PodExecOptions, asks for that one too.
    pub is_exhaustive: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Match {
    kinds: Vec<Kinds>,
    #[serde(deserialize_with = "empty_as_default")]
    scope: Scope,
    namespaces: Vec<String>,
    excluded_namespaces: Vec<String>,
    label_selector: Selector,
    namespace_selector: Selector,
    name: String,
    #[serde(deserialize_with = "empty_as_default")]
    source: Source,
    /// A mutator's `applyTo`, which must hold too, or the kinds from which a constraint's objects are generated.
    #[serde(skip)]
    pub applies_to: Vec<Kinds>,
    /// Whether a Config leaves out every namespace, which in Gatekeeper leaves out cluster-scoped objects too.
    #[serde(skip)]
    excludes_everything: bool,
    /// The namespaces that a Config leaves out of audits alone.
    #[serde(skip)]
    unaudited: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Kinds {
    pub api_groups: Vec<String>,
    pub kinds: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
enum Source {
    #[default]
    All,
    Original,
    Generated,
}

/// Gatekeeper reads an empty string as a field that is not set, and charts often render one.
pub(super) fn empty_as_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    match String::deserialize(from)? {
        text if text.is_empty() => Ok(T::default()),
        text => T::deserialize(StringDeserializer::new(text)),
    }
}

fn or_any(names: &[String]) -> Vec<&str> {
    if names.is_empty() || names.iter().any(|name| name == "*") {
        vec!["*"]
    } else {
        names.iter().map(String::as_str).collect()
    }
}

impl Kinds {
    /// Only a whole `*` is a wildcard.
    pub fn condition(&self) -> String {
        all([("request.kind.kind", &self.kinds), ("request.kind.group", &self.api_groups)].map(|(field, names)| {
            match or_any(names)[..] {
                ["*"] => "true".into(),
                [only] => format!("{field} == {}", quote(only)),
                _ => format!("{field} in {}", list(names)),
            }
        }))
    }

    fn has_group(&self, group: &str) -> bool {
        or_any(&self.api_groups).iter().any(|it| [group, "*"].contains(it))
    }

    fn has(&self, group: &str, kind: &str) -> bool {
        self.has_group(group) && or_any(&self.kinds).iter().any(|it| [kind, "*"].contains(it))
    }
}

impl Match {
    /// Leaves out the namespaces that a Config excludes from a webhook.
    pub fn exclude(&mut self, namespaces: impl Iterator<Item = String>) {
        for pattern in namespaces {
            self.excludes_everything |= pattern == "*";
            self.excluded_namespaces.push(pattern);
        }
    }

    /// Leaves out, in audits, the namespaces that a Config excludes from them.
    pub fn exclude_from_audits(&mut self, namespaces: impl Iterator<Item = String>) {
        self.unaudited = namespaces.filter(|pattern| !self.excluded_namespaces.contains(pattern)).collect();
    }

    pub fn may_have_group(&self, group: &str) -> bool {
        [&self.applies_to, &self.kinds].iter().all(|all| all.is_empty() || all.iter().any(|it| it.has_group(group)))
    }

    pub fn has_kind(&self, group: &str, kind: &str) -> bool {
        self.kinds.is_empty() || self.kinds.iter().any(|it| it.has(group, kind))
    }

    pub fn takes_originals(&self) -> bool {
        self.source != Source::Generated
    }

    pub fn takes_generated(&self, generated: &GroupVersionKind) -> bool {
        self.source != Source::Original && self.has_kind(&generated.group, &generated.kind)
    }

    fn rules(&self, wanted: &Operations, is_mutator: bool, resources: Resources<'_>) -> Rules {
        let operations = &wanted.names[..];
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
                own.filter(|(_, name)| operations.contains(&"UPDATE") && !(is_mutator && *name == RESIZE))
                    .for_each(|(_, name)| rules.add(&[""], &["UPDATE"], name));
            }
        }
        if wanted.is_exhaustive {
            rules.0.retain(|rule| operations.iter().any(|operation| rule["operations"][0] == *operation));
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
        operations: &Operations,
        resources: Resources<'_>,
    ) -> Result<(), Error> {
        for (name, selector) in
            [("labelSelector", &self.label_selector), ("namespaceSelector", &self.namespace_selector)]
        {
            selector.check().map_err(|error| document.error_under(&format!("spec.match.{name}"), error))?;
        }
        let is_mutator = draft.spec.get("mutations").is_some();
        let (rules, expands) =
            (self.rules(operations, is_mutator, resources).0, draft.spec.get("expansions").is_some());
        if is_mutator && self.source != Source::All {
            let sign = if self.takes_originals() { "!=" } else { "==" };
            draft.require("source", format!("request.?uid.orValue('') {sign} {}", quote(GENERATED_UID)));
        }
        let lists = |rule: &Json, field: &str, name: &str| {
            rule[field].as_array().into_iter().flatten().any(|it| it == name || it == "*")
        };
        let may_be_namespace =
            rules.iter().any(|rule| lists(rule, "apiGroups", "") && lists(rule, "resources", "namespaces"));
        // The options of a connection have no metadata, which Gatekeeper takes for no labels and an objectSelector never selects.
        let may_lack_metadata = rules.iter().any(|rule| lists(rule, "operations", "CONNECT"));
        // As in Gatekeeper's webhooks, an Event is matched only in the API group that the client used.
        draft.spec["matchConstraints"] = json!({"resourceRules": rules, "matchPolicy": "Exact"});
        if self.excludes_everything {
            draft.require("config", "false".into());
        }
        draft.require(
            "kinds",
            if self.kinds.is_empty() { "true".into() } else { any(self.kinds.iter().map(Kinds::condition)) },
        );
        // A constraint matches the old object too, and a mutator does not.
        let either = |selector| match is_mutator {
            true => selects("object", selector),
            false => format!("[object, oldObject].exists(o, o != null && {})", selects("o", selector)),
        };
        if is_mutator || ((may_lack_metadata || expands) && !self.label_selector.is_empty()) {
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
        if !self.unaudited.is_empty() {
            // kube-apiserver chooses the uid of a real request, so no client can pass for an audit.
            let is_audit = "request.?uid.orValue('') == 'audit'".to_owned();
            draft.require("audit", not(&all([is_audit, fits_one(&name, &self.unaudited)])));
        }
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
