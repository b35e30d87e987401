//! Documents sorted into policies and cluster state.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use super::adoption::Adopted;
use super::targets::{self, Unknown};
use super::tenancy::Tenancy;
use super::{Loader, Translation, Warning, scope};
use serde::Deserialize;

use crate::kinds::{self, Lowered, tenants};
use crate::quota::devices::DeviceClasses;
use crate::{Document, Error, Exception, Kind, Policy};

/// A set is all the documents that were loaded, sorted into policies and cluster state.
#[derive(Clone, Debug, Default)]
pub struct Set {
    /// Those in kube-apiserver's own chain come first in its order, and then the others by name and kind.
    pub policies: Vec<Policy>,

    /// Each of these has a [`Task`](crate::Task).
    pub tasks: Vec<Policy>,
    /// The documents that stand in for cluster state: Namespaces, params and so on.
    pub objects: Vec<Document>,
    /// Legal input that does nothing, such as a policy without a binding.
    pub warnings: Vec<Warning>,
    /// What the policies in files name, and cannot exist.
    pub unknown_targets: Vec<Unknown>,
    /// The objects in the cluster that are not among `policies`.
    pub others: Vec<Other>,
    /// These are the objects of other engines' kinds in the cluster. What was made of them is among `policies`.
    pub adopted: Vec<Arc<Adopted>>,
}

/// The additions are what a set is made of besides the policy files.
#[derive(Default)]
pub struct Additions<'a> {
    /// These policies have no document among the files, such as those that flags have switched on.
    pub built: &'a [Policy],
    /// These are the cluster's objects of tollgate's own kinds, its ResourceQuotas and its DeviceClasses.
    pub cluster: &'a [Document],
    pub adopted: &'a [Arc<Adopted>],
    /// There is a cluster, and its ResourceQuotas have not been read.
    pub lacks_quotas: bool,
    /// There is a cluster, and its DeviceClasses have not been read.
    pub lacks_device_classes: bool,
}

/// This is a loaded object that is no policy: an exception, or an object that does nothing.
#[derive(Clone, Debug)]
pub struct Other {
    pub kind: String,
    /// A tenant's object is named `namespace/name`.
    pub name: String,
    pub stored: (String, i64),
    /// Why it does nothing, in a word and in a sentence.
    pub problem: Option<(&'static str, String)>,
    pub expires_at: Option<SystemTime>,
    /// An exception names these.
    pub policies: Vec<String>,
}

pub(super) fn stored(document: &Document) -> (String, i64) {
    let metadata = &document.json["metadata"];
    (metadata["uid"].as_str().unwrap_or_default().into(), metadata["generation"].as_i64().unwrap_or(0))
}

impl Loader {
    /// Loads the policy files together with the additions. Only `files` can be in error: nobody is there to fix an invalid
    /// object in the cluster, so it is kept as a broken policy. Of two objects with one name, the file's counts.
    pub fn merge(&self, files: Vec<Document>, additions: &Additions<'_>) -> Result<Set, Error> {
        let files = self.distinct(self.without_samples(files))?;
        let unknown_targets = files.iter().flat_map(|document| self.unknown_targets(document)).collect();
        let Translation { documents, mut policies, warnings, refusals } = self.translate(files);
        refusals.into_iter().next().map_or(Ok(()), Err)?;
        policies.extend_from_slice(additions.built);
        policies.extend(additions.adopted.iter().flat_map(|it| &it.policies).cloned());
        let (mut set, files) = (
            Set { warnings, unknown_targets, adopted: additions.adopted.to_vec(), ..Set::default() },
            self.distinct(documents)?,
        );
        let in_files: HashMap<_, _> =
            files.iter().map(|it| ((it.api_version(), it.kind(), tenants::name(it)), it)).collect();
        let tenancy = Tenancy::of(additions.cluster.iter().chain(&files));
        let exceptable = exceptable_names(files.iter().chain(additions.cluster), &policies);
        let mut lowered = Vec::new();
        for document in additions.cluster.iter().filter(|document| document.group() == kinds::OWN_GROUP) {
            set.warnings.extend(self.unknown_targets(document).into_iter().map(|it| Warning::unused(it.error)));
            if let Some(twin) = in_files.get(&(document.api_version(), document.kind(), tenants::name(document))) {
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
            } else if let Some(found) = self.lower_stored(document, &exceptable, &tenancy, &mut set) {
                lowered.push((found, document.clone()));
            }
        }
        for document in files {
            match self.lower(&document)? {
                Some(_) if let Some((_, problem)) = tenancy.obstacle(&document) => {
                    set.warn(&document, "metadata.name", problem)
                }
                Some(found) => {
                    set.warnings.extend(self.namespace_warning(&document));
                    lowered.push((found, document));
                }
                None => set.objects.push(state(document)?),
            }
        }
        set.link(lowered, policies);
        let classes = set.device_classes(additions);
        set.policies.iter_mut().for_each(|policy| policy.count_devices(&classes));
        set.policies.sort_by_key(|policy| policy.spec.chain_position.unwrap_or(u32::MAX));
        self.dialects.iter().try_for_each(|dialect| dialect.finish(&mut set, additions))?;
        set.tasks = set.policies.extract_if(.., |policy| policy.spec.task.is_some()).collect();
        // A task in the files takes the place of the cluster's, since both would claim the same objects.
        set.tasks.dedup_by(|later, first| later.name == first.name);
        Ok(set)
    }

    /// Gives `None` for a document that stands in for cluster state.
    pub(super) fn lower(&self, document: &Document) -> Result<Option<Lowered>, Error> {
        let mut found = kinds::lower(document)?;
        for dialect in &self.dialects {
            match &mut found {
                Some(Lowered::Policy(policy)) => dialect.complete(document, policy)?,
                Some(Lowered::Exception { exception, .. }) => dialect.check_exception(document, exception)?,
                _ => {}
            }
        }
        Ok(found)
    }

    /// Lowers an object in the cluster, and notes in `set` what its status should say if it is not a policy in force.
    fn lower_stored(
        &self,
        document: &Document,
        exceptable: &HashSet<String>,
        tenancy: &Tenancy,
        set: &mut Set,
    ) -> Option<Lowered> {
        let mut found = self.lower(document).unwrap_or_else(|error| {
            let usual_rules = self.dialects.iter().flat_map(|dialect| dialect.rules_of_invalid(document)).collect();
            let salvaged = kinds::salvage(document, &error, usual_rules);
            if salvaged.is_none() {
                let message = format!("{}; this object does nothing", error.message);
                set.warnings.push(Warning::unused(Error::new(error.location, message)));
                set.note(document, Some(("Invalid", error.message)), None);
            }
            salvaged.map(|policy| Lowered::Policy(policy.into()))
        })?;
        if let Some(obstacle) = tenancy.obstacle(document) {
            let expires_at =
                if let Lowered::Exception { exception, .. } = &found { exception.expires_at } else { None };
            set.note(document, Some(obstacle), expires_at);
            return None;
        }
        match &mut found {
            Lowered::Policy(policy) => {
                policy.stored = Some(stored(document));
                policy.note_unknown(&self.unknown_targets(document));
            }
            Lowered::Exception { policies, exception } => {
                let problem = (!policies.iter().any(|name| exceptable.contains(name)))
                    .then(|| ("NoSuchPolicy", "it names no policy or rate limit that exists".to_owned()));
                set.note(document, problem, exception.expires_at);
            }
            Lowered::Approval => set.note(document, None, None),
            Lowered::Binding { .. } => {}
        }
        Some(found)
    }

    /// Drops exact repeats. Two different documents for one object are an error, since either choice would lose one.
    pub(super) fn distinct(&self, documents: Vec<Document>) -> Result<Vec<Document>, Error> {
        let mut seen = BTreeMap::new();
        for document in documents {
            document.check_type()?;
            if document.is_for_a_tool() {
                continue;
            }
            scope::refuse_namespace(&document)?;
            let group = document.group();
            let namespace = if self.is_cluster_scoped(&document) { "" } else { document.namespace() };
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
}

impl Set {
    pub fn device_classes(&self, additions: &Additions<'_>) -> DeviceClasses {
        DeviceClasses::among(self.objects.iter().chain(additions.cluster), additions.lacks_device_classes)
    }
    /// Fails if a policy in the files names nothing that exists.
    pub fn check_targets(&self) -> Result<(), Error> {
        let Some(Unknown { error, .. }) = self.unknown_targets.iter().find(|it| it.voids_policy) else { return Ok(()) };
        let excuse = format!("if the name is right, add the annotation {}: {}", Document::EXCUSES, targets::CHECK);
        Err(Error::new(&error.location, format!("{} (so the policy would never act; {excuse})", error.message)))
    }

    /// Gives the policies their bindings and exceptions. `built` are those that were not lowered from a document.
    fn link(&mut self, mut lowered: Vec<(Lowered, Document)>, built: Vec<Policy>) {
        let mut policies: BTreeMap<_, _> = built.into_iter().map(|policy| (policy.identity(), policy)).collect();
        lowered.sort_by_key(|(found, _)| !matches!(found, Lowered::Policy(_)));
        // Exceptions come after the policies, so the first of them can make this index.
        let mut by_name = None;
        for (found, document) in lowered {
            match found {
                Lowered::Policy(policy) => drop(policies.insert(policy.identity(), *policy)),
                Lowered::Approval => {}
                Lowered::Binding { kind, policy: name, binding } => {
                    match policies.get_mut(&(name.clone(), kind, String::new())) {
                        Some(policy) => policy.bindings.push(*binding),
                        None => self.warn(
                            &document,
                            "spec.policyName",
                            format!("there is no {kind} {name:?}, so this binding does nothing"),
                        ),
                    }
                }
                Lowered::Exception { policies: names, exception } => {
                    let by_name = by_name.get_or_insert_with(|| keys_by_name(policies.values()));
                    for name in names {
                        let keys = by_name.get(&name).map_or(&[][..], Vec::as_slice);
                        except(&mut policies, keys, &exception);
                        if keys.is_empty() {
                            self.warn(&document, "spec.policies", format!("there is no policy or rate limit {name:?}"));
                        }
                    }
                }
            }
        }
        for (names, exception) in self.adopted.iter().flat_map(|it| &it.exceptions) {
            let by_name = by_name.get_or_insert_with(|| keys_by_name(policies.values()));
            names.iter().filter_map(|name| by_name.get(name)).for_each(|keys| except(&mut policies, keys, exception));
        }
        for mut policy in policies.into_values() {
            if policy.parts.is_empty() {
                policy.bindings.sort_by(|a, b| a.name.cmp(&b.name));
            }
            if policy.bindings.is_empty() && policy.kind.is_native() {
                let Policy { origin, kind, name, .. } = &policy;
                self.warnings.push(Warning::unused(Error::new(
                    origin,
                    format!("{kind} {name:?} has no binding, so it does nothing"),
                )));
            }
            self.policies.push(policy);
        }
    }

    fn note(&mut self, document: &Document, problem: Option<(&'static str, String)>, expires_at: Option<SystemTime>) {
        self.others.push(Other {
            kind: document.kind().to_owned(),
            name: tenants::name(document),
            stored: stored(document),
            problem,
            expires_at,
            policies: Vec::deserialize(&document.json["spec"]["policies"]).unwrap_or_default(),
        });
    }

    fn warn(&mut self, document: &Document, field: &str, problem: String) {
        self.warnings.push(Warning::unused(document.error(field, problem)));
    }
}

/// The names by which an exception can refer to something.
fn exceptable_names<'a>(documents: impl Iterator<Item = &'a Document>, built: &'a [Policy]) -> HashSet<String> {
    let units = built.iter().flat_map(|policy| [policy].into_iter().chain(&policy.parts));
    let mut names = HashSet::from_iter(units.flat_map(|it| [it.name.clone(), it.family().to_owned()]));
    for policy in documents.filter(|it| {
        it.kind().ends_with("AdmissionPolicy")
            || matches!(it.kind(), "NamespacePolicy" | "RateLimit" | "UniquenessPolicy")
    }) {
        let parts =
            policy.json["spec"]["parts"].as_array().into_iter().flatten().filter_map(|part| part["name"].as_str());
        names.extend(parts.map(|part| format!("{}.{part}", policy.name())));
        names.extend(
            [tenants::name(policy)].into_iter().chain(policy.json["spec"]["partOf"].as_str().map(str::to_owned)),
        );
    }
    names
}

type Identity = (String, Kind, String);
/// This is the identity of a policy, with the position of a part if only that is meant.
type Meant = (Identity, Option<usize>);

fn except(policies: &mut BTreeMap<Identity, Policy>, meant: &[Meant], exception: &Exception) {
    for (identity, part) in meant {
        let Some(policy) = policies.get_mut(identity) else { continue };
        let parts = policy.parts.iter_mut().enumerate().filter(|(position, _)| part.is_none_or(|it| it == *position));
        parts.for_each(|(_, part)| part.exceptions.push(exception.clone()));
        policy.exceptions.extend(part.is_none().then(|| exception.clone()));
    }
}

/// Gives what an exception can be for: each policy under its own name and under its family's, and each part.
fn keys_by_name<'a>(policies: impl Iterator<Item = &'a Policy>) -> HashMap<String, Vec<Meant>> {
    let mut keys = HashMap::<_, Vec<_>>::new();
    for policy in policies.filter(|it| it.kind != Kind::ClusterQuota) {
        let family = Some(policy.family()).filter(|it| *it != policy.name);
        let whole = [&*policy.name].into_iter().chain(family).map(|name| (name, None));
        for (name, part) in
            whole.chain(policy.parts.iter().enumerate().map(|(position, it)| (&*it.name, Some(position))))
        {
            keys.entry(name.to_owned()).or_default().push((policy.identity(), part));
        }
    }
    keys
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
