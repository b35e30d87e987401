//! The requests that the policies want, and what must become of each while tollgate is down.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tollgate_engine::{Compiled, Engine, Spared};
use tollgate_policy::matching::{MatchPolicy, MatchResources};
use tollgate_policy::selector::Selector;
use tollgate_policy::{Binding, Phase, Policy};

use super::exemptions::Exemptions;
use super::pattern::Pattern;
use super::selection::{self, Conditions, Fact, Formula};

/// A want is the requests that match a pattern and meet a formula.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Want {
    pub pattern: Pattern,
    /// They are refused while tollgate is down.
    pub is_closed: bool,
    /// Their policy needs the objects in a version that it names, whichever the client used.
    pub needs_conversion: bool,
    pub formula: Formula,
}

/// Gives the patterns that both the policy's rules and the binding's match.
pub(super) fn patterns(policy: &Policy, binding: &Binding) -> Vec<Pattern> {
    let (own, narrowing) = (Pattern::of(&policy.spec.constraints.resource_rules), &binding.resources.resource_rules);
    if narrowing.is_empty() {
        return own;
    }
    let narrowing = Pattern::of(narrowing);
    own.iter().flat_map(|pattern| narrowing.iter().filter_map(|other| pattern.and(other))).collect()
}

/// Gives the formula for the requests that pass while `unit` cannot be asked, although it fails closed.
fn spared(unit: &Compiled) -> Formula {
    let removal = Formula::from(Fact::OnlyRemovesFinalizers);
    match unit.spared_in_outages() {
        Spared::Nobody => Formula::FALSE,
        Spared::Kubernetes => Formula::all([Fact::IsByKubernetes.into(), removal]),
        Spared::Anyone => removal,
    }
}

/// Gives the wants of one policy or part, with formulas that are not yet fitted to their patterns.
fn of_unit(whole: &Compiled, unit: &Compiled, phase: Phase, conditions: &mut Conditions) -> Vec<Want> {
    let mut wants = Vec::new();
    for binding in unit.policy.bindings_in(phase) {
        let filters = [&unit.policy.spec.constraints, &binding.resources];
        // All webhooks share a limit on their conditions, which no tenant may use up.
        let formula = match whole.policy.is_a_tenants() {
            true => {
                selection::of_selectors(&MatchResources { object_selector: Selector::default(), ..filters[0].clone() })
            }
            false => Formula::all(filters.map(selection::of_selectors).into_iter().chain([conditions.of(whole, unit)])),
        };
        let excluded = Vec::from_iter(filters.iter().flat_map(|filter| Pattern::of(&filter.exclude_resource_rules)));
        let needs_conversion =
            filters[0].match_policy == MatchPolicy::Equivalent && !unit.conventions().reads_any_version;
        let (fails_closed, spared) = (unit.policy.fails_closed(phase, binding), spared(unit));
        for pattern in patterns(&unit.policy, binding) {
            let exclusions = excluded.iter().filter(|other| pattern.and(other).is_some());
            let exclusions = exclusions.map(|other| Formula::from(Fact::Rule(other.strict_condition().into())).not());
            let formula = Formula::all(exclusions.chain([formula.clone()]));
            let is_closed = fails_closed && !(pattern.subresource == "status" && unit.spares_status_in_outages());
            let mut add =
                |pattern, is_closed, formula| wants.push(Want { pattern, is_closed, needs_conversion, formula });
            // Removals are rare, so they are sent whatever else the policy selects by. That halves the conditions.
            if is_closed && !unit.policy.spares_finalizer_removal() && pattern.operations.contains("UPDATE") {
                add(Pattern { operations: ["UPDATE"].into(), ..pattern.clone() }, false, spared.clone());
            }
            add(pattern, is_closed, if is_closed { Formula::all([formula, spared.not()]) } else { formula });
        }
    }
    wants
}

/// This keeps the wants of each policy in one phase from one set of policies to the next, since few policies change at once.
#[derive(Default)]
pub(super) struct Memory {
    /// These are by a policy's key, the position of a part, and the hash of what it selects. With the key in it, no policy
    /// can be made to stand for another.
    units: HashMap<(String, usize, u64), Vec<Arc<Want>>>,
    /// Most policies have the patterns and the conditions of another, so formulas are fitted to patterns only once.
    fitted: HashMap<Want, Arc<Want>>,
}

impl Memory {
    pub fn wants(
        &mut self,
        engine: &Engine,
        phase: Phase,
        exemptions: &Exemptions,
        conditions: &mut Conditions,
    ) -> Vec<Want> {
        let mut earlier = std::mem::take(&mut self.units);
        for whole in engine.policies() {
            for (position, unit) in
                whole.units().iter().enumerate().filter(|(_, it)| it.policy.bindings_in(phase).next().is_some())
            {
                let key = (whole.key.clone(), position, whole.selection_of(unit));
                let fit = |want: &Want| {
                    let known = want.pattern.known();
                    Arc::new(Want { formula: want.formula.assuming(|fact| fact.under(&known)), ..want.clone() })
                };
                let wants = earlier.remove(&key).unwrap_or_else(|| {
                    let wants = of_unit(whole, unit, phase, conditions).into_iter();
                    wants.map(|want| self.fitted.entry(want).or_insert_with_key(fit).clone()).collect()
                });
                self.units.insert(key, wants);
            }
        }
        drop(earlier);
        self.fitted.retain(|_, fitted| Arc::strong_count(fitted) > 1);
        let is_exempt =
            |pattern: &Pattern| exemptions.0.iter().flat_map(|it| &it.patterns).any(|exempt| exempt.covers(pattern));
        let wants = self.fitted.values().filter(|want| want.formula != Formula::FALSE && !is_exempt(&want.pattern));
        BTreeSet::from_iter(wants).into_iter().map(|want| Want::clone(want)).collect()
    }
}
