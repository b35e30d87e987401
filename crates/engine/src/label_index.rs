//! Passes over the policies whose selectors want a label that a request lacks, without matching each of them.

use foldhash::HashMap;
use tollgate_policy::Policy;
use tollgate_policy::matching::MatchResources;
use tollgate_policy::selector::NAMESPACE_NAME_LABEL;
use tollgate_value::Value;

use crate::review::Review;

/// Positions of policies, by a label's name and value.
type ByLabel = HashMap<String, HashMap<String, Vec<usize>>>;

/// The index finds policies by the labels that their selectors require.
#[derive(Default)]
pub(crate) struct LabelIndex {
    of_objects: ByLabel,
    of_namespaces: ByLabel,
    /// For each policy. It is empty if all would be [`Needs::Nothing`].
    needs: Vec<Needs>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Needs {
    Nothing,
    ObjectLabel,
    /// Or one of the object, under another binding.
    NamespaceLabel,
}

fn needed(resources: &MatchResources) -> Option<(Needs, &str, &[String])> {
    let selectors =
        [(Needs::ObjectLabel, &resources.object_selector), (Needs::NamespaceLabel, &resources.namespace_selector)];
    selectors.into_iter().find_map(|(needs, selector)| selector.required().map(|(name, values)| (needs, name, values)))
}

/// A request must have one of these labels. The bindings count only if the policy cannot fail before it comes to them.
fn labels(Policy { spec, bindings, .. }: &Policy) -> Option<Vec<(Needs, &str, &[String])>> {
    match needed(&spec.constraints) {
        Some(own) => Some(vec![own]),
        None if spec.param_kind.is_some() || !spec.constraints.namespace_selector.is_empty() => None,
        None => bindings.iter().map(|binding| needed(&binding.resources)).collect(),
    }
}

impl LabelIndex {
    pub fn new<'a>(policies: impl Iterator<Item = &'a Policy>) -> Self {
        let mut index = Self::default();
        for (position, policy) in policies.enumerate() {
            let labels = labels(policy).unwrap_or_default();
            index.needs.push(labels.iter().map(|(needs, ..)| *needs).max().unwrap_or(Needs::Nothing));
            for (needs, name, values) in labels {
                let table = if needs == Needs::ObjectLabel { &mut index.of_objects } else { &mut index.of_namespaces };
                let by_value = table.entry(name.to_owned()).or_default();
                values.iter().for_each(|value| by_value.entry(value.clone()).or_default().push(position));
            }
        }
        if index.needs.iter().all(|needs| *needs == Needs::Nothing) {
            index.needs.clear();
        }
        index
    }

    /// Tells whether the policy at a position may validate the review.
    pub fn for_review(&self, review: &Review<'_>) -> impl Fn(&usize) -> bool + use<'_> {
        let mut needs = self.needs.clone();
        let mut find = |table: &ByLabel, name: &str, value: &str| {
            let found = table.get(name).and_then(|by_value| by_value.get(value));
            found.into_iter().flatten().for_each(|position| needs[*position] = Needs::Nothing);
        };
        let mut find_all = |table: &ByLabel, object: Value<'_>| {
            let labels = object.get("metadata").get("labels").fields();
            labels.for_each(|(name, value)| find(table, name, value.as_str().unwrap_or_default()));
        };
        if !self.of_objects.is_empty() {
            [review.object, review.old_object].into_iter().for_each(|object| find_all(&self.of_objects, object));
        }
        let namespace = (!self.of_namespaces.is_empty()).then(|| review.known_namespace()).flatten();
        if let Some(namespace) = namespace {
            find_all(&self.of_namespaces, namespace);
            find(&self.of_namespaces, NAMESPACE_NAME_LABEL, review.attributes.namespace);
        }
        let has_namespace = namespace.is_some();
        move |position| match needs.get(*position) {
            None | Some(Needs::Nothing) => true,
            Some(Needs::ObjectLabel) => false,
            Some(Needs::NamespaceLabel) => !has_namespace,
        }
    }
}
