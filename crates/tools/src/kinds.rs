//! Finding the resource and the scope of a manifest's kind.

use std::collections::HashMap;

use serde_json::Value as Json;
use tollgate_engine::{Engine, Fact, Place, Want};
use tollgate_policy::{Document, Error, built_in};

use crate::{nearest, notice};
use tollgate_manifest::Kind;

const MAX_KINDS: usize = 10_000;

/// By `apiVersion` and kind.
#[derive(Default)]
pub(crate) struct Kinds(HashMap<[String; 2], Kind>);

impl Kinds {
    /// Takes in a CustomResourceDefinition.
    pub fn define(&mut self, definition: &Json) {
        self.0.extend(Kind::defined_by(definition).map(|kind| ([kind.api_version(), kind.kind.clone()], kind)));
    }

    pub async fn resolve(&mut self, document: &Document, engine: &Engine) -> Result<Kind, Error> {
        document.check_type()?;
        let key = [document.api_version(), document.kind()].map(str::to_owned);
        if let Some(known) = self.0.get(&key) {
            return Ok(known.clone());
        }
        let mut kind = Kind::usual(&key[0], &key[1]);
        let is_known =
            built_in::is_namespaced(&kind.group, &kind.kind).is_some() && Place::built_in(&key[0], &key[1]).is_some();
        if !is_known {
            match served(&key, engine).await {
                Some(found) => (kind.resource, kind.is_namespaced) = found,
                None => guess(document, &mut kind, engine)?,
            }
        }
        if self.0.len() < MAX_KINDS {
            self.0.insert(key, kind.clone());
        }
        Ok(kind)
    }
}

/// The resource, and whether it is namespaced, if there is a cluster that has the kind.
async fn served(key: &[String; 2], engine: &Engine) -> Option<(String, bool)> {
    let Fact::Objects(Ok(found)) = engine.read(Want::Mapping(key.clone()), std::time::Duration::MAX).await? else {
        return None;
    };
    let mapping = found.objects.values().first()?;
    Some((
        mapping.get("resource").as_str()?.to_owned(),
        matches!(mapping.get("namespaced"), tollgate_value::Value::Bool(true)),
    ))
}

/// A mistake in the type would take the object past the policies that were meant for it.
fn guess(document: &Document, kind: &mut Kind, engine: &Engine) -> Result<(), Error> {
    if built_in::has_group(&kind.group) {
        let name = nearest(&kind.kind, built_in::kinds().map(|(_, name)| name));
        let meant = Place::built_in_kinds().filter(|(_, known)| Some(*known) == name).last();
        // A later Kubernetes may have more kinds, and stable versions of those that are beta here.
        let may_be_newer = |(known, _): (&str, &str)| {
            known.contains("beta") && built_in::is_namespaced(&kind.group, &kind.kind).is_some()
        };
        return match meant {
            Some(meant) if !may_be_newer(meant) => {
                let field = if meant.1 == kind.kind { "apiVersion" } else { "kind" };
                Err(document
                    .error(field, format!("Kubernetes has no such type; did you mean {} {}?", meant.0, meant.1)))
            }
            None if !kind.group.contains('.') && built_in::is_namespaced(&kind.group, &kind.kind).is_none() => {
                Err(document.error("kind", format!("Kubernetes has no such kind in {}", document.api_version())))
            }
            _ => Ok(()),
        };
    }
    let rules = engine.policies().iter().flat_map(|compiled| &compiled.policy.spec.constraints.resource_rules);
    let named: Vec<_> =
        rules.filter(|rule| rule.api_groups.contains(&kind.group)).flat_map(|rule| rule.parent_resources()).collect();
    if named.is_empty() || named.contains(&kind.resource.as_str()) || kind.group == "tollgate.dev" {
        return Ok(());
    }
    let singular = kind.kind.to_lowercase();
    match named.into_iter().find(|name| *name == singular || name.strip_suffix('s') == Some(&singular)) {
        Some(resource) => kind.resource = resource.to_owned(),
        None => notice(&format!(
            "{}: {} is taken for the namespaced resource {}; if it is not, add its CustomResourceDefinition",
            document.origin, kind.kind, kind.resource
        )),
    }
    Ok(())
}
