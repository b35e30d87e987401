//! Which requests a policy selects, as far as kube-apiserver can tell by itself.
//!
//! A policy's selectors and conditions become a [`Formula`] that is true for at least every request which the policy would
//! judge or fail on. Whatever is not understood counts as true. No text of a policy reaches kube-apiserver as code, since
//! one expression that it refuses would keep all webhooks from being updated.

mod conditions;
mod fact;
mod formula;

use std::collections::HashMap;

use tollgate_engine::Compiled;
use tollgate_policy::matching::MatchResources;
use tollgate_policy::quota::writes::CHANGES_METADATA;
use tollgate_policy::selector::{NAMESPACE_NAME_LABEL, Operator, Selector};

pub(super) use self::fact::{Fact, Test};
pub(super) use self::formula::Formula;

/// This keeps the formula of each condition, by its text and by whether it sees the Namespace, from one set of policies to
/// the next.
#[derive(Default)]
pub(crate) struct Conditions {
    earlier: HashMap<(String, bool), Formula>,
    current: HashMap<(String, bool), Formula>,
}

impl Conditions {
    /// Forgets the conditions that have not been asked for since the last call.
    pub fn turn_over(&mut self) {
        self.earlier = std::mem::take(&mut self.current);
    }

    fn get(&mut self, source: &str, sees_namespace: bool) -> Formula {
        if source == CHANGES_METADATA {
            return Fact::MayMoveInQuota.into();
        }
        let read = |key: &_| self.earlier.remove(key).unwrap_or_else(|| conditions::may_hold(source, sees_namespace));
        self.current.entry((source.to_owned(), sees_namespace)).or_insert_with_key(read).clone()
    }

    /// Gives the formula of the conditions of `unit`, which is `whole` or one of its parts.
    pub(super) fn of(&mut self, whole: &Compiled, unit: &Compiled) -> Formula {
        let (spec, sees_namespace) = (&unit.policy.spec, unit.conventions().conditions_see_namespace);
        // Missing params fail before any match condition is asked, and those of an expansion are about another object.
        let own = spec.conditions.iter().filter(|_| spec.param_kind.is_none() && spec.expansions.is_empty());
        let sources = own.map(|condition| &condition.expression).chain(&whole.policy.spec.admission_condition);
        let sources = sources.filter(|_| unit.has_its_conditions() && whole.has_its_conditions());
        Formula::all(sources.map(|source| self.get(source, sees_namespace)))
    }
}

/// `label` gives the formula for a test of the label with some key.
fn of_selector(selector: &Selector, label: impl Fn(&str, Test) -> Formula) -> Formula {
    let exact = selector.match_labels.iter().map(|(key, value)| label(key, Test::one_of([value])));
    Formula::all(exact.chain(selector.match_expressions.iter().map(|it| match it.operator {
        Operator::In => label(&it.key, Test::one_of(&it.values)),
        Operator::NotIn => label(&it.key, Test::one_of(&it.values)).not(),
        Operator::Exists => label(&it.key, Test::Exists),
        Operator::DoesNotExist => label(&it.key, Test::Exists).not(),
    })))
}

fn on_either_object(selector: &Selector) -> Formula {
    if selector.is_empty() {
        return Formula::TRUE;
    }
    Formula::any(["object", "oldObject"].map(|root| {
        let labels = of_selector(selector, |key, test| Formula::of(&[root, "metadata", "labels", key], test));
        Formula::all([Formula::of(&[root], Test::Exists), labels])
    }))
}

/// Gives the formula of the two selectors. A Namespace is selected by its own labels, and another cluster-scoped object
/// always.
pub(super) fn of_selectors(MatchResources { namespace_selector, object_selector, .. }: &MatchResources) -> Formula {
    let (mut by_label, mut by_name) = (namespace_selector.clone(), namespace_selector.clone());
    by_label.match_labels.retain(|key, _| key != NAMESPACE_NAME_LABEL);
    by_label.match_expressions.retain(|it| it.key != NAMESPACE_NAME_LABEL);
    by_name.match_labels.retain(|key, _| key == NAMESPACE_NAME_LABEL);
    by_name.match_expressions.retain(|it| it.key == NAMESPACE_NAME_LABEL);

    let name = |test| Formula::of(&["request", "namespace"], test);
    let named = Formula::any([name(Test::Exists).not(), of_selector(&by_name, |_, test| name(test))]);
    let is_namespaced = Formula::of(&["namespaceObject"], Test::Exists);
    let around = of_selector(&by_label, |key, test| Formula::of(&["namespaceObject", "metadata", "labels", key], test));
    let is_namespace = Formula::of(&["request", "resource", "resource"], Test::one_of(["namespaces"]));
    let outside = Formula::any([is_namespace.not(), on_either_object(&by_label)]);
    let labelled = match by_label.is_empty() {
        true => Formula::TRUE,
        false => {
            Formula::any([Formula::all([is_namespaced.clone(), around]), Formula::all([is_namespaced.not(), outside])])
        }
    };
    Formula::all([named, labelled, on_either_object(object_selector)])
}
