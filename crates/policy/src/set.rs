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
        Self::merge(documents, &[])
    }

    /// Only `files` can be in error. Nobody is there to mend an invalid object in the cluster, so it is kept as a
    /// broken policy. Of two objects with one name, the file's counts.
    pub fn merge(files: Vec<Document>, cluster: &[Document]) -> Result<Self, Error> {
        let (mut set, files) = (Self::default(), distinct(files)?);
        let mut lowered = Vec::new();
        for document in cluster {
            let is_twin = |it: &&Document| {
                (it.api_version(), it.kind(), it.name()) == (document.api_version(), document.kind(), document.name())
            };
            if let Some(twin) = files.iter().find(is_twin) {
                set.warn(
                    document,
                    "metadata.name",
                    format!("is also defined at {}, so this object does nothing", twin.origin),
                );
                continue;
            }
            let mut found = kinds::lower(document).unwrap_or_else(|error| {
                let salvaged = kinds::salvage(document, &error);
                set.warnings.extend(salvaged.is_none().then(|| format!("{error}; this object does nothing")));
                salvaged.map(|policy| Lowered::Policy(policy.into()))
            });
            if let (Some(Lowered::Policy(policy)), metadata) = (&mut found, &document.json["metadata"]) {
                policy.stored = Some((
                    metadata["uid"].as_str().unwrap_or_default().into(),
                    metadata["generation"].as_i64().unwrap_or(0),
                ));
            }
            lowered.extend(found.map(|found| (found, document.clone())));
        }
        for document in files {
            match kinds::lower(&document)? {
                Some(found) => lowered.push((found, document)),
                None => set.objects.push(state(document)?),
            }
        }
        set.link(lowered);
        Ok(set)
    }

    /// Gives the policies their bindings and exceptions.
    fn link(&mut self, mut lowered: Vec<(Lowered, Document)>) {
        let mut policies = BTreeMap::new();
        lowered.sort_by_key(|(found, _)| !matches!(found, Lowered::Policy(_)));
        for (found, document) in lowered {
            match found {
                Lowered::Policy(policy) => drop(policies.insert((policy.name.clone(), policy.kind), *policy)),
                Lowered::Binding { kind, policy: name, binding } => match policies.get_mut(&(name.clone(), kind)) {
                    Some(policy) => policy.bindings.push(*binding),
                    None => self.warn(
                        &document,
                        "spec.policyName",
                        format!("there is no {kind} {name:?}, so this binding does nothing"),
                    ),
                },
                Lowered::Exception { policies: names, exception } => {
                    for name in names {
                        let from =
                            policies.range_mut((name.clone(), Kind::AdmissionPolicy)..).map(|(_, policy)| policy);
                        let named = from
                            .take_while(|policy| policy.name == name)
                            .filter(|policy| policy.kind != Kind::ClusterQuota);
                        if named.map(|policy| policy.exceptions.push((*exception).clone())).count() == 0 {
                            self.warn(&document, "spec.policies", format!("there is no policy or rate limit {name:?}"));
                        }
                    }
                }
            }
        }
        for mut policy in policies.into_values() {
            policy.bindings.sort_by(|a, b| a.name.cmp(&b.name));
            if policy.bindings.is_empty() && policy.kind.is_native() {
                let Policy { origin, kind, name, .. } = &policy;
                self.warnings.push(format!("{origin}: {kind} {name:?} has no binding, so it does nothing"));
            }
            self.policies.push(policy);
        }
    }

    fn warn(&mut self, document: &Document, field: &str, problem: String) {
        self.warnings.push(document.error(field, problem).to_string());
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
