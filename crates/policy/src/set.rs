//! Documents sorted into policies and cluster state.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::SystemTime;

use crate::kinds::{self, Lowered, resource_quota};
use crate::plugins::{self, RESOURCE_QUOTA};
use crate::{Document, Error, Kind, Policy, foreign, scope};

#[derive(Clone, Debug, Default)]
pub struct Set {
    /// Plugins in their order, and then the others by name and kind.
    pub policies: Vec<Policy>,
    /// The native ResourceQuotas, by name, if their plugin is on.
    pub quotas: Vec<Policy>,
    /// The documents that stand in for cluster state: Namespaces, params and so on.
    pub objects: Vec<Document>,
    /// Legal input that does nothing, such as a policy without a binding.
    pub warnings: Vec<String>,
    /// The objects in the cluster that are not among `policies`.
    pub others: Vec<Other>,
}

/// What a set is made of besides files.
#[derive(Default)]
pub struct Beside<'a> {
    pub plugins: &'a [Policy],
    /// Objects of tollgate's own kinds, and ResourceQuotas.
    pub cluster: &'a [Document],
    /// There is a cluster, and its ResourceQuotas have not been read.
    pub lacks_quotas: bool,
}

/// An exception, or an object that does nothing.
#[derive(Clone, Debug)]
pub struct Other {
    pub kind: String,
    pub name: String,
    pub stored: (String, i64),
    /// Why it does nothing, in a word and in a sentence.
    pub problem: Option<(&'static str, String)>,
    pub expires_at: Option<SystemTime>,
}

fn stored(document: &Document) -> (String, i64) {
    let metadata = &document.json["metadata"];
    (metadata["uid"].as_str().unwrap_or_default().into(), metadata["generation"].as_i64().unwrap_or(0))
}

impl Set {
    pub fn from_documents(documents: Vec<Document>) -> Result<Self, Error> {
        Self::merge(documents, &Beside::default())
    }

    /// Only `files` can be in error. Nobody is there to mend an invalid object in the cluster, so it is kept as a
    /// broken policy. Of two objects with one name, the file's counts.
    pub fn merge(files: Vec<Document>, beside: &Beside<'_>) -> Result<Self, Error> {
        let foreign::Translation { documents, warnings, refusals } = foreign::translate(distinct(files)?);
        refusals.into_iter().next().map_or(Ok(()), Err)?;
        let (mut set, files) = (Self { warnings, ..Self::default() }, distinct(documents)?);
        let (mut lowered, Beside { plugins, cluster, .. }) = (Vec::new(), beside);
        for document in cluster.iter().filter(|document| !resource_quota::is_one(document)) {
            let is_twin = |it: &&Document| {
                (it.api_version(), it.kind(), it.name()) == (document.api_version(), document.kind(), document.name())
            };
            if let Some(twin) = files.iter().find(is_twin) {
                set.warn(
                    document,
                    "metadata.name",
                    format!("is also defined at {}, so this object does nothing", twin.origin),
                );
                set.note(
                    document,
                    Some(("Shadowed", format!("the policy of this name at {} is in force instead", twin.origin))),
                    None,
                );
                continue;
            }
            let mut found = kinds::lower(document).unwrap_or_else(|error| {
                let salvaged = kinds::salvage(document, &error);
                if salvaged.is_none() {
                    set.warnings.push(format!("{error}; this object does nothing"));
                    set.note(document, Some(("Invalid", error.message)), None);
                }
                salvaged.map(|policy| Lowered::Policy(policy.into()))
            });
            match &mut found {
                Some(Lowered::Policy(policy)) => policy.stored = Some(stored(document)),
                Some(Lowered::Exception { policies, exception }) => {
                    let is_named = |other: &Document| {
                        policies.iter().any(|name| name == other.name() || other.json["spec"]["partOf"] == **name)
                            && (other.kind().ends_with("AdmissionPolicy") || other.kind() == "RateLimit")
                    };
                    let names_a_plugin = plugins.iter().any(|plugin| policies.contains(&plugin.name));
                    let problem = (!names_a_plugin && !files.iter().chain(*cluster).any(is_named))
                        .then(|| ("NoSuchPolicy", "it names no policy or rate limit that exists".to_owned()));
                    set.note(document, problem, exception.expires_at);
                }
                _ => {}
            }
            lowered.extend(found.map(|found| (found, document.clone())));
        }
        for document in files {
            match kinds::lower(&document)? {
                Some(found) => {
                    set.warnings.extend(scope::warning(&document));
                    lowered.push((found, document));
                }
                None => set.objects.push(state(document)?),
            }
        }
        set.link(lowered, plugins);
        set.policies.sort_by_key(|policy| policy.plugin().map_or(u32::MAX, plugins::Entry::order));
        set.add_quotas(beside)?;
        Ok(set)
    }

    fn add_quotas(&mut self, beside: &Beside<'_>) -> Result<(), Error> {
        let enforces = |policy: &Policy| policy.plugin().is_some_and(|entry| entry.name == RESOURCE_QUOTA);
        if !self.policies.iter().any(enforces) {
            return Ok(());
        }
        let mut quotas = BTreeMap::new();
        for document in beside.cluster.iter().filter(|document| resource_quota::is_one(document)) {
            match resource_quota::lower(document) {
                Ok(quota) => drop(quotas.insert(quota.name.clone(), quota)),
                Err(error) => {
                    self.warnings.push(format!("{error}; this quota of {} is not enforced", document.namespace()))
                }
            }
        }
        for document in self.objects.iter().filter(|document| resource_quota::is_one(document)) {
            resource_quota::lower(document).map(|quota| quotas.insert(quota.name.clone(), quota))?;
        }
        self.quotas = quotas.into_values().collect();
        for policy in self.policies.iter_mut().filter(|policy| enforces(policy)) {
            resource_quota::widen(policy, &self.quotas, beside.lacks_quotas);
            policy.spec.invalid =
                beside.lacks_quotas.then(|| "plugin: the cluster's ResourceQuotas cannot be read".into());
        }
        Ok(())
    }

    /// Gives the policies their bindings and exceptions.
    fn link(&mut self, mut lowered: Vec<(Lowered, Document)>, plugins: &[Policy]) {
        let mut policies: BTreeMap<_, _> =
            plugins.iter().map(|plugin| ((plugin.name.clone(), plugin.kind), plugin.clone())).collect();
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
                        let is_named = |policy: &&mut Policy| policy.name == name || policy.family() == name;
                        let named = policies.values_mut().filter(is_named).filter(|it| it.kind != Kind::ClusterQuota);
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

    fn note(&mut self, document: &Document, problem: Option<(&'static str, String)>, expires_at: Option<SystemTime>) {
        self.others.push(Other {
            kind: document.kind().to_owned(),
            name: document.name().to_owned(),
            stored: stored(document),
            problem,
            expires_at,
        });
    }

    fn warn(&mut self, document: &Document, field: &str, problem: String) {
        self.warnings.push(document.error(field, problem).to_string());
    }
}

/// Drops exact repeats. Two different documents for one object are an error, since either choice would lose one.
pub(crate) fn distinct(documents: Vec<Document>) -> Result<Vec<Document>, Error> {
    let mut seen = BTreeMap::new();
    for document in documents {
        document.check_type()?;
        if document.is_for_a_tool() {
            continue;
        }
        scope::check(&document)?;
        let group = document.group();
        let namespace = if scope::is_cluster_scoped(&document) { "" } else { document.namespace() };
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
