//! The kinds that a policy's rules name, and rules that name nothing.

use std::sync::Arc;

use serde_json::Value as Json;
use tollgate_engine::Place;
use tollgate_policy::built_in::{self, SUBRESOURCES};
use tollgate_policy::load::targets;
use tollgate_policy::matching::Rule;
use tollgate_policy::{Document, Policy};

use crate::{Flaw, suggestion};

/// This is a kind in one API version.
pub struct Kind {
    pub api_version: String,
    pub group: String,
    pub version: String,
    pub kind: String,
    pub resource: String,
    /// A custom kind has the schema of its definition.
    pub schema: Option<Arc<Json>>,
    pub is_namespaced: bool,
}

/// The catalogue has the built-in kinds, and those that the files define.
pub struct Catalogue(Vec<Kind>);

impl Kind {
    fn new(api_version: String, kind: &str, resource: String) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let is_namespaced = built_in::is_namespaced(group, kind) != Some(false);
        Self {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
            resource,
            schema: None,
            is_namespaced,
            api_version,
        }
    }

    fn defined(definition: &Document) -> impl Iterator<Item = Self> {
        let spec = &definition.json["spec"];
        spec["versions"].as_array().into_iter().flatten().filter_map(|version| {
            let api_version = format!("{}/{}", spec["group"].as_str()?, version["name"].as_str()?);
            let kind =
                Self::new(api_version, spec["names"]["kind"].as_str()?, spec["names"]["plural"].as_str()?.into());
            let schema = Some(version["schema"]["openAPIV3Schema"].clone().into());
            Some(Self { schema, is_namespaced: spec["scope"] == "Namespaced", ..kind })
        })
    }
}

fn lists(names: &[String], name: &str) -> bool {
    names.iter().any(|listed| listed == name || listed == "*")
}

impl Catalogue {
    pub fn new(objects: &[Document]) -> Self {
        let defined = objects.iter().filter(|it| it.kind() == "CustomResourceDefinition").flat_map(Kind::defined);
        let all = Place::built_in_kinds()
            .map(|(api_version, kind)| Kind::new(api_version.into(), kind, built_in::plural(kind)));
        Self(all.filter(|it| built_in::is_namespaced(&it.group, &it.kind).is_some()).chain(defined).collect())
    }

    /// Those of which `rule` names `resource`, which may be `*`.
    pub fn named<'a>(&'a self, rule: &'a Rule, resource: &'a str) -> impl Iterator<Item = &'a Kind> {
        self.0.iter().filter(move |kind| {
            lists(&rule.api_groups, &kind.group)
                && lists(&rule.api_versions, &kind.version)
                && (resource == "*" || resource == kind.resource)
        })
    }

    /// Whether all the resources of the group are here.
    pub fn knows(&self, group: &str) -> bool {
        group != "*" && built_in::has_group(group)
    }
}

/// A rule may be the product of several groups and resources, so each resource need only be in one of them.
pub fn unknown(policy: &Policy, catalogue: &Catalogue) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    let rules = policy.spec.constraints.resource_rules.iter().enumerate();
    for (i, rule) in rules.filter(|_| !policy.kind.is_tallied()) {
        for (j, name) in rule.resources.iter().enumerate() {
            let (resource, subresource) = name.split_once('/').unwrap_or((name, ""));
            let is_closed = rule.api_groups.iter().all(|group| catalogue.knows(group));
            let elsewhere =
                catalogue.0.iter().rfind(|it| it.resource == resource || it.kind.eq_ignore_ascii_case(resource));
            let is_unlisted_kind = built_in::kinds()
                .any(|(group, kind)| lists(&rule.api_groups, group) && built_in::plural(kind) == resource);
            let message = match (catalogue.named(rule, resource).next(), elsewhere) {
                (Some(kind), _)
                    if kind.schema.is_none() && !subresource.is_empty() && !SUBRESOURCES.contains(&subresource) =>
                {
                    format!("there is no subresource {subresource:?}{}", suggestion(subresource, SUBRESOURCES))
                }
                (Some(_), _) => continue,
                (None, Some(kind))
                    if is_closed
                        || kind.resource != resource
                        || lists(&rule.api_groups, &kind.group) && kind.schema.is_some() =>
                {
                    format!(
                        "the rule matches no {resource:?}; there are {} in the group {:?}, version {}",
                        kind.resource, kind.group, kind.version
                    )
                }
                (None, _) if is_closed && !is_unlisted_kind => {
                    format!(
                        "the rule matches no {resource:?}{}",
                        suggestion(resource, catalogue.0.iter().map(|it| &*it.resource))
                    )
                }
                (None, _) => continue,
            };
            flaws.push(Flaw {
                check: targets::CHECK,
                field: format!("spec.matchConstraints.resourceRules[{i}].resources[{j}]"),
                message,
            });
        }
    }
    flaws
}
