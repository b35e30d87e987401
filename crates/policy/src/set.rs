//! Documents sorted into policies and cluster state.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::kinds::{self, Lowered};
use crate::{Document, Error, Kind, Policy};

#[derive(Clone, Debug, Default)]
pub struct Set {
    /// Sorted by name, then kind.
    pub policies: Vec<Policy>,
    /// The documents that stand in for cluster state: Namespaces, params and so on.
    pub objects: Vec<Document>,
    /// Legal input that does nothing, such as a policy without a binding.
    pub warnings: Vec<String>,
}

impl Set {
    pub fn from_documents(documents: Vec<Document>) -> Result<Self, Error> {
        let mut set = Self::default();
        let mut policies = BTreeMap::new();
        let mut bindings = Vec::new();
        for document in distinct(documents)? {
            match kinds::lower(&document)? {
                Some(Lowered::Policy(policy)) => drop(policies.insert((policy.name.clone(), policy.kind), *policy)),
                Some(Lowered::Binding { kind, policy, binding }) => bindings.push(((policy, kind), binding, document)),
                None => set.objects.push(state(document)?),
            }
        }
        for (key, binding, document) in bindings {
            match policies.get_mut(&key) {
                Some(policy) => policy.bindings.push(*binding),
                None => {
                    let problem = format!("there is no {} {:?}, so this binding does nothing", key.1, key.0);
                    set.warnings.push(document.error("spec.policyName", problem).to_string());
                }
            }
        }
        for mut policy in policies.into_values() {
            policy.bindings.sort_by(|a, b| a.name.cmp(&b.name));
            if policy.bindings.is_empty() && policy.kind != Kind::AdmissionPolicy {
                let Policy { origin, kind, name, .. } = &policy;
                set.warnings.push(format!("{origin}: {kind} {name:?} has no binding, so it does nothing"));
            }
            set.policies.push(policy);
        }
        Ok(set)
    }
}

/// Drops exact repeats. Two different documents for one object are an error, since either choice would lose one.
fn distinct(documents: Vec<Document>) -> Result<Vec<Document>, Error> {
    let mut seen = BTreeMap::new();
    for document in documents {
        for (field, value) in [("apiVersion", document.api_version()), ("kind", document.kind())] {
            if value.is_empty() {
                return Err(document.error(field, "is missing, so this is not a Kubernetes object"));
            }
        }
        let group = document.api_version().split_once('/').map_or("", |(group, _)| group);
        if group == "kustomize.config.k8s.io" {
            continue;
        }
        let cluster_scoped = matches!(group, "admissionregistration.k8s.io" | "tollgate.dev");
        let namespace = if cluster_scoped { "" } else { document.namespace() };
        match seen.entry([group, document.kind(), namespace, document.name()].map(str::to_owned)) {
            Entry::Vacant(slot) => drop(slot.insert(document)),
            Entry::Occupied(first) if first.get().json == document.json => {}
            Entry::Occupied(first) => {
                let problem = format!("is also defined, differently, at {}", first.get().origin);
                return Err(document.error("metadata.name", problem));
            }
        }
    }
    Ok(seen.into_values().collect())
}

fn state(document: Document) -> Result<Document, Error> {
    if document.name().is_empty() {
        return Err(document.error("metadata.name", "is missing or not a string"));
    }
    for field in ["labels", "annotations"] {
        let entries = document.json["metadata"][field].as_object().into_iter().flatten();
        if let Some((key, _)) = entries.into_iter().find(|(_, value)| !value.is_string() && !value.is_null()) {
            return Err(document.error(&format!("metadata.{field}.{key}"), "must be a string; put it in quotes"));
        }
    }
    Ok(document)
}
