//! ExpansionTemplates. A constraint gets one more policy for each template that generates a kind that it matches.

use serde::Deserialize;
use tollgate_foreign::resources::Resources;
use tollgate_policy::{ApplyTo, Document, Error, Expansion, GroupVersionKind, decode};

use super::matching::{Kinds, empty_as_default};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ExpansionSpec {
    apply_to: Vec<ApplyTo>,
    template_source: String,
    #[serde(rename = "generatedGVK")]
    generated: GroupVersionKind,
    #[serde(deserialize_with = "empty_as_default")]
    enforcement_action: Override,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Override {
    #[default]
    #[serde(skip)]
    None,
    Deny,
    Warn,
    Dryrun,
}

/// This is one ExpansionTemplate.
pub(super) struct Template<'a> {
    pub document: &'a Document,
    pub expansion: Expansion,
    /// This replaces the action of every constraint, for the objects that the template generates.
    pub action: Option<&'static str>,
}

/// A route is an ExpansionTemplate with all that can generate something for it to expand.
pub(super) struct Route<'a> {
    pub last: &'a Template<'a>,
    /// The template's own expansion is the last of these.
    pub expansions: Vec<&'a Expansion>,
}

impl<'a> Template<'a> {
    pub fn new(document: &'a Document, resources: Resources<'_>) -> Result<Self, Error> {
        if document.kind() != "ExpansionTemplate" {
            return Err(document.unsupported("kind", "this kind"));
        }
        let ExpansionSpec { apply_to, template_source, generated, enforcement_action } = decode(document)?.spec;
        let (name, generated_resource) = (document.name().into(), resources.of_kind(&generated.group, &generated.kind));
        let expansion = Expansion { name, apply_to, template_source, generated, generated_resource };
        expansion.check().map_err(|error| document.error_under("spec", error))?;
        let action = match enforcement_action {
            Override::None => None,
            Override::Deny => Some("Deny"),
            Override::Warn => Some("Warn"),
            Override::Dryrun => Some("Audit"),
        };
        Ok(Self { document, expansion, action })
    }
}

impl<'a> Route<'a> {
    pub fn to(last: &'a Template<'a>, all: &'a [Template<'a>]) -> Result<Self, Error> {
        let (mut expansions, mut next) = (vec![&last.expansion], 0);
        while let Some(&later) = expansions.get(next) {
            for earlier in all.iter().map(|it| &it.expansion).filter(|it| later.applies_to(it.generated.parts())) {
                if earlier.name == last.expansion.name {
                    let problem = format!("is part of a cycle, since it leads back to {:?}", later.name);
                    return Err(last.document.error("spec.generatedGVK", problem));
                } else if expansions.iter().all(|known| known.name != earlier.name) {
                    expansions.push(earlier);
                }
            }
            next += 1;
        }
        expansions.reverse();
        Ok(Self { last, expansions })
    }

    /// Gives the kinds of the requests that lead to a generated object.
    pub fn sources(&self) -> Vec<Kinds> {
        let entries = self.expansions.iter().flat_map(|expansion| &expansion.apply_to);
        entries.map(|it| Kinds { api_groups: it.groups.clone(), kinds: it.kinds.clone() }).collect()
    }
}
