//! Hashes by which other parts notice that the policies, or what they read, have changed.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hasher;

use tollgate_policy::{ParamKind, Phase};
use tollgate_value::{Value, json};
use twox_hash::XxHash3_64;

use super::Engine;
use crate::evaluator::Compiled;

fn digest<'a>(values: impl Iterator<Item = Value<'a>>) -> u64 {
    let mut hasher = XxHash3_64::new();
    for value in values {
        match value.as_str() {
            Some(text) => hasher.write(text.as_bytes()),
            None => hasher.write(json::write(value, &mut { usize::MAX }).unwrap_or_default().to_string().as_bytes()),
        }
        hasher.write_u8(0);
    }
    hasher.finish()
}

fn ever_fails_closed(Compiled { policy, .. }: &&Compiled) -> bool {
    let in_phase = |phase| policy.bindings_in(phase).any(|binding| policy.fails_closed(phase, binding));
    in_phase(Phase::Mutate) || in_phase(Phase::Validate)
}

impl Engine {
    /// Two engines agree in this if the same requests must be refused while their policies cannot be asked. Policies that
    /// are kept to one namespace are left out, so that tenants cannot change it.
    pub fn closed_selection(&self) -> u64 {
        *self.closed_selection.get_or_init(|| {
            let (mut selections, mut hasher) = (BTreeSet::new(), XxHash3_64::new());
            for whole in self.policies() {
                selections.extend(
                    whole
                        .units()
                        .iter()
                        .filter(ever_fails_closed)
                        .filter(|unit| unit.policy.spec.home.is_none())
                        .map(|unit| whole.selection_of(unit)),
                );
            }
            selections.into_iter().for_each(|selection| hasher.write_u64(selection));
            hasher.finish()
        })
    }

    /// This changes with the objects of a kind that policies are given, or with those of one name.
    pub fn digest_of_objects(&self, kind: &ParamKind, name: Option<&str>) -> Option<u64> {
        let objects = self.state.objects(kind, None, name).ok()?;
        Some(digest(objects.values().iter().map(|object| match object.get("metadata").get("resourceVersion") {
            Value::Null => *object,
            version => version,
        })))
    }

    /// Gives a digest of the labels and annotations of each of the cluster's Namespaces.
    pub fn digests_of_namespaces(&self) -> HashMap<String, u64> {
        let table = self.state.live.as_ref().map(|live| live.namespaces.read().clone()).unwrap_or_default();
        let of_one = |(name, namespace): (&str, Value<'_>)| {
            let entries =
                ["labels", "annotations"].into_iter().flat_map(|it| namespace.get("metadata").get(it).fields());
            (name.to_owned(), digest(entries.flat_map(|(key, value)| [Value::String(key), value])))
        };
        table.in_version("v1", "", None).map(of_one).collect()
    }
}
