//! Finding out which policies may now give other verdicts on objects that have stayed the same.

use std::collections::{BTreeSet, HashMap};
use std::time::SystemTime;

use tollgate_engine::{Compiled, Engine};
use tollgate_policy::{ParamKind, Phase, Policy};

/// A policy that names more namespaces than this is judged with one list of all.
const MAX_NAMED: usize = 20;

/// These are the namespaces in which a policy can apply. `None` stands for all.
pub(super) type Reach = Option<BTreeSet<String>>;

/// A source is a kind that a policy reads, with the name of its one param.
type Source = (ParamKind, Option<String>);

struct Basis {
    revision: u64,
    reach: Reach,
    /// Its exceptions end at these times.
    expiries: Vec<SystemTime>,
    sources: BTreeSet<Source>,
}

#[derive(Default)]
pub(super) struct Changes {
    policies: HashMap<u64, Basis>,
    sources: HashMap<Source, Option<u64>>,
    namespaces: HashMap<String, u64>,
}

fn reach(policy: &Policy) -> Reach {
    let (own, mut all) = (policy.spec.constraints.namespace_selector.namespace_names().0, BTreeSet::new());
    for binding in policy.bindings_in(Phase::Validate) {
        let of_binding = binding.resources.namespace_selector.namespace_names().0;
        all.extend([of_binding, own.clone()].into_iter().find(|names| !names.is_empty())?);
    }
    Some(all).filter(|all| all.len() <= MAX_NAMED)
}

impl Basis {
    fn of(compiled: &Compiled) -> Self {
        let (units, mut sources) = (|| compiled.units().iter().map(|unit| &unit.policy), BTreeSet::new());
        for Policy { spec, bindings, .. } in units() {
            let names = bindings
                .iter()
                .filter_map(|it| it.param_ref.as_ref())
                .map(|it| Some(it.name.clone()).filter(|name| !name.is_empty()));
            sources.extend(names.filter_map(|name| Some((spec.param_kind.clone()?, name))));
            sources.extend(spec.reads.iter().map(|read| (read.as_kind(), None)));
        }
        let ends = units().flat_map(|it| &it.exceptions).filter_map(|exception| exception.expires_at);
        let expiries = ends.filter(|end| *end > SystemTime::now()).collect();
        Self { revision: compiled.revision(), reach: reach(&compiled.policy), expiries, sources }
    }
}

impl Changes {
    /// Takes in the next engine, and gives the policies that are new or different, each with where it applies or did.
    pub fn of_policies(&mut self, engine: &Engine) -> HashMap<u64, Reach> {
        let (mut earlier, mut changed) = (std::mem::take(&mut self.policies), HashMap::new());
        for compiled in engine.policies().iter().filter(|it| it.policy.is_audited()) {
            let basis = match earlier.remove(&compiled.id) {
                Some(known) if known.revision == compiled.revision() => known,
                known => {
                    let (basis, before) = (Basis::of(compiled), known.map_or(Some(BTreeSet::new()), |it| it.reach));
                    changed.insert(compiled.id, basis.reach.as_ref().zip(before).map(|(now, before)| now | &before));
                    basis
                }
            };
            self.policies.insert(compiled.id, basis);
        }
        let mut earlier = std::mem::take(&mut self.sources);
        for source in self.policies.values().flat_map(|basis| &basis.sources) {
            let digest = |source: &Source| {
                earlier.remove(source).unwrap_or_else(|| engine.digest_of_objects(&source.0, source.1.as_deref()))
            };
            self.sources.entry(source.clone()).or_insert_with_key(digest);
        }
        changed
    }

    /// Gives the policies of which an exception has just ended.
    pub fn of_exceptions(&mut self) -> HashMap<u64, Reach> {
        let now = SystemTime::now();
        let ended = |(id, basis): (&u64, &mut Basis)| {
            (basis.expiries.extract_if(.., |end| *end <= now).count() > 0).then(|| (*id, basis.reach.clone()))
        };
        self.policies.iter_mut().filter_map(ended).collect()
    }

    /// Gives the policies whose params, or other objects that they read, have changed.
    pub fn of_sources(&mut self, engine: &Engine) -> HashMap<u64, Reach> {
        let mut changed = BTreeSet::new();
        for (source, known) in &mut self.sources {
            let digest = engine.digest_of_objects(&source.0, source.1.as_deref());
            changed.extend((std::mem::replace(known, digest) != digest).then(|| source.clone()));
        }
        let reading = self.policies.iter().filter(|(_, basis)| !basis.sources.is_disjoint(&changed));
        reading.map(|(id, basis)| (*id, basis.reach.clone())).collect()
    }

    /// Gives the Namespaces that are new, or whose labels or annotations have changed.
    pub fn of_namespaces(&mut self, engine: &Engine) -> Vec<String> {
        let earlier = std::mem::replace(&mut self.namespaces, engine.digests_of_namespaces());
        self.namespaces
            .iter()
            .filter(|(name, digest)| earlier.get(*name) != Some(digest))
            .map(|(name, _)| name.clone())
            .collect()
    }
}
