//! Documents sorted into policies and cluster state.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::SystemTime;

use crate::kinds::{self, Lowered, resource_quota};
use crate::plugins::{self, RESOURCE_QUOTA};
use crate::targets::Unknown;
use crate::{Document, Error, Kind, Policy, foreign, scope, targets};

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
    /// What the policies in files name, and cannot exist.
    pub unknown_targets: Vec<Unknown>,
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
        let files = distinct(crate::files::without_samples(files))?;
        let unknown_targets = files.iter().flat_map(targets::unknown).collect();
        let foreign::Translation { documents, warnings, refusals } = foreign::translate(files);
        refusals.into_iter().next().map_or(Ok(()), Err)?;
        let (mut set, files) = (Self { warnings, unknown_targets, ..Self::default() }, distinct(documents)?);
        let (mut lowered, Beside { plugins, cluster, .. }) = (Vec::new(), beside);
        let in_files: HashMap<_, _> = files.iter().map(|it| ([it.api_version(), it.kind(), it.name()], it)).collect();
        let exceptable = exceptable_names(files.iter().chain(*cluster), plugins);
        for document in cluster.iter().filter(|document| !resource_quota::is_one(document)) {
            set.warnings.extend(targets::unknown(document).iter().map(|it| it.error.to_string()));
            if let Some(twin) = in_files.get(&[document.api_version(), document.kind(), document.name()]) {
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
                    let problem = (!policies.iter().any(|name| exceptable.contains(&**name)))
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

    /// Fails if a policy in the files names nothing that exists.
    pub fn check_targets(&self) -> Result<(), Error> {
        let Some(Unknown { error, .. }) = self.unknown_targets.iter().find(|it| it.voids_policy) else { return Ok(()) };
        let excuse = format!("if the name is right, add the annotation {}: {}", targets::IGNORE, targets::CHECK);
        Err(Error::new(&error.location, format!("{} (so the policy would never act; {excuse})", error.message)))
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
        // Exceptions come after the policies, so the first of them can make this index.
        let mut by_name = None;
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
                    let by_name = by_name.get_or_insert_with(|| keys_by_name(policies.values()));
                    for name in names {
                        let keys = by_name.get(&name).map_or(&[][..], Vec::as_slice);
                        for key in keys {
                            policies.get_mut(key).into_iter().for_each(|it| it.exceptions.push((*exception).clone()));
                        }
                        if keys.is_empty() {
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

/// The names by which an exception can refer to something.
fn exceptable_names<'a>(documents: impl Iterator<Item = &'a Document>, plugins: &'a [Policy]) -> HashSet<&'a str> {
    let policies = documents.filter(|it| it.kind().ends_with("AdmissionPolicy") || it.kind() == "RateLimit");
    let names = policies.flat_map(|it| [Some(it.name()), it.json["spec"]["partOf"].as_str()]).flatten();
    names.chain(plugins.iter().map(|plugin| &*plugin.name)).collect()
}

/// The name and kind of each policy that an exception can be for, under its own name and under its family's.
fn keys_by_name<'a>(policies: impl Iterator<Item = &'a Policy>) -> HashMap<String, Vec<(String, Kind)>> {
    let mut keys = HashMap::<_, Vec<_>>::new();
    for policy in policies.filter(|it| it.kind != Kind::ClusterQuota) {
        for name in [&*policy.name].into_iter().chain(Some(policy.family()).filter(|it| *it != policy.name)) {
            keys.entry(name.to_owned()).or_default().push((policy.name.clone(), policy.kind));
        }
    }
    keys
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
