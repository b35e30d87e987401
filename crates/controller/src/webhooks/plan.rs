//! Sharing the wanted requests out between webhooks, so that each goes to exactly one.
//!
//! Webhooks that fail closed come before those that fail open, and each leaves out what an earlier one takes. Policies that
//! select no namespace by a label stay out of the cells if they fail closed. kube-apiserver reads a Namespace anew for each
//! webhook, so a request could miss all cells while its namespace is being relabelled.

use std::collections::{BTreeMap, BTreeSet};

use tollgate_policy::Phase;
use tollgate_policy::matching::Scope;

use super::cells::{self, Cell};
use super::pattern::{Pattern, join};
use super::selection::{Fact, Formula};
use super::wants::Want;

/// kube-apiserver parses expressions of up to 100,000 characters, and etcd stores objects of up to 1.5 MiB.
pub(super) const MAX_CONDITION_BYTES: usize = 90 << 10;
const MAX_TOTAL_BYTES: usize = 512 << 10;
/// kube-apiserver compiles all conditions when they change, and the next request waits for that. This is about half a second.
const MAX_COMPILE_COST: usize = 3_000_000;

/// CEL's type checker copies what it knows about every generic operator at each step, so its time grows with the product.
fn compile_cost(expression: &str) -> usize {
    let count = |signs: &[&str]| signs.iter().map(|sign| expression.matches(sign).count()).sum::<usize>();
    let generic = count(&[" == ", " != ", " in ", "["]);
    generic * (generic + count(&["&&", "||", "("]))
}

/// This is one webhook, apart from its name, its address and the exemptions.
pub(super) struct Webhook {
    pub is_closed: bool,
    pub cell: Cell,
    pub patterns: BTreeSet<Pattern>,
    /// Each has a name and an expression.
    pub conditions: Vec<(&'static str, String)>,
}

type Wanted = BTreeMap<Pattern, Formula>;

/// A layer is a webhook before it is fitted to the others.
struct Layer {
    is_closed: bool,
    /// This is a position among the cells. Without one, the layer is for all namespaces and for what is outside them.
    cell: Option<usize>,
    wanted: Wanted,
}

fn overlap(a: &Pattern, b: &Pattern) -> bool {
    a.and(b).or(b.and(a)).is_some()
}

fn merge(wants: impl IntoIterator<Item = (Pattern, Formula)>) -> Wanted {
    let mut by_pattern = BTreeMap::<_, Vec<_>>::new();
    wants.into_iter().for_each(|(pattern, formula)| by_pattern.entry(pattern).or_default().push(formula));
    let merged = by_pattern.into_iter().map(|(pattern, formulas)| (pattern, Formula::any(formulas)));
    merged.filter(|(_, formula)| *formula != Formula::FALSE).collect()
}

fn has_labels(formula: &Formula) -> bool {
    formula.find(&Fact::namespace_label).is_some()
}

fn in_scope(wanted: &Wanted, scope: Scope) -> impl Iterator<Item = (Pattern, Formula)> {
    wanted.iter().filter(move |(pattern, _)| pattern.may_be(scope)).map(move |(pattern, formula)| {
        let pattern = Pattern { scope, ..pattern.clone() };
        let known = pattern.known();
        let formula = formula.assuming(|fact| fact.under(&known));
        (pattern, formula)
    })
}

fn layers(wants: &[Want], is_dropped: fn(&Fact) -> bool) -> (Vec<Layer>, Vec<Cell>) {
    let all = Vec::from_iter(wants.iter().map(|want| (want, want.formula.without(is_dropped))));
    let group = |is_in: &dyn Fn(&Want, &Formula) -> bool| {
        merge(
            all.iter()
                .filter(|(want, formula)| is_in(want, formula))
                .map(|(want, it)| (want.pattern.clone(), it.clone())),
        )
    };
    let plain = group(&|want, formula| want.is_closed && !has_labels(formula));
    let is_taken = |want: &Want, formula: &Formula| {
        let covering = plain
            .iter()
            .filter(|(pattern, _)| pattern.covers(&want.pattern) && pattern.versions == want.pattern.versions);
        covering.into_iter().any(|(_, wider)| wider.conjuncts().is_subset(&formula.conjuncts()))
    };
    let labelled = group(&|want, formula| want.is_closed && has_labels(formula) && !is_taken(want, formula));
    let open = group(&|want, formula| !(want.is_closed || (has_labels(formula) && is_taken(want, formula))));
    let layer = |is_closed, cell, wanted| Layer { is_closed, cell, wanted };
    if labelled.is_empty() && !open.values().any(has_labels) {
        return (vec![layer(true, None, plain), layer(false, None, open)], Vec::new());
    }
    let mut layers = vec![
        layer(true, None, merge(plain.into_iter().chain(in_scope(&labelled, Scope::Cluster)))),
        layer(false, None, merge(in_scope(&open, Scope::Cluster))),
    ];
    let [closed, open] = [labelled, open].map(|wanted| merge(in_scope(&wanted, Scope::Namespaced)));
    let cells = cells::part(&Vec::from_iter(closed.values().chain(open.values())));
    for (position, cell) in cells.iter().enumerate() {
        let fitted =
            |wanted: &Wanted| merge(wanted.iter().map(|(pattern, formula)| (pattern.clone(), cell.fit(formula))));
        layers.extend([layer(true, Some(position), fitted(&closed)), layer(false, Some(position), fitted(&open))]);
    }
    (layers, cells)
}

/// Gives a formula that holds for exactly these requests, in whatever API version.
fn condition<'a>(wanted: impl IntoIterator<Item = (&'a Pattern, Formula)>) -> Formula {
    let mut by_formula = BTreeMap::<_, BTreeSet<_>>::new();
    wanted
        .into_iter()
        .for_each(|(pattern, formula)| _ = by_formula.entry(formula).or_default().insert(pattern.condition()));
    let term = |(formula, patterns)| Formula::all([Fact::Rule(join("||", patterns).into()).into(), formula]);
    Formula::any(by_formula.into_iter().map(term))
}

/// Gives `earlier` as it reads for requests that meet one of `later`, or `None` if there are no such requests.
fn within<'a>(earlier: &Formula, later: impl Iterator<Item = &'a Formula>) -> Option<Formula> {
    let given = later.map(Formula::conjuncts).reduce(|a, b| &a & &b)?;
    let known = |fact: &Fact| [true, false].into_iter().find(|it| given.contains(&Formula::Fact(fact.clone(), *it)));
    Some(earlier.assuming(known))
}

impl Layer {
    /// Gives the patterns of `later` that share requests with `pattern`, which is one of this layer's.
    fn shared<'a>(
        &self,
        pattern: &'a Pattern,
        later: &'a Self,
    ) -> impl Iterator<Item = (&'a Pattern, &'a Formula)> + use<'a> {
        let share_namespaces = self.cell.is_none() || self.cell == later.cell;
        later.wanted.iter().filter(move |(other, _)| share_namespaces && overlap(pattern, other))
    }
}

fn fit(mut layers: Vec<Layer>, cells: &[Cell], phase: Phase) -> Vec<Webhook> {
    layers.retain(|layer| !layer.wanted.is_empty());
    // A webhook's mutation could make its own condition false, and a later webhook would then get the request again.
    for position in (0..layers.len()).filter(|_| phase == Phase::Mutate) {
        let (layer, later) = (&layers[position], &layers[position + 1..]);
        let is_removal = |formula: &Formula| formula.conjuncts().contains(&Fact::OnlyRemovesFinalizers.into());
        let steady = layer.wanted.iter().map(|(pattern, formula)| {
            let is_shared = later.iter().flat_map(|later| layer.shared(pattern, later)).any(|(_, it)| !is_removal(it));
            (pattern.clone(), if is_shared { formula.without(Fact::is_about_object) } else { formula.clone() })
        });
        layers[position].wanted = steady.collect();
    }
    let webhook = |(position, layer): (usize, &Layer)| {
        let (earlier, later) = (&layers[..position], &layers[position + 1..]);
        // Conditions ignore versions, so the rules must take all that a later webhook gives up.
        let yielded = layer.wanted.keys().flat_map(|it| later.iter().flat_map(|later| layer.shared(it, later)));
        let yielded = BTreeSet::from_iter(yielded.map(|(pattern, _)| pattern));
        let is_narrower =
            layer.wanted.iter().any(|(pattern, formula)| *formula != Formula::TRUE || !pattern.names.is_empty());
        let own = (is_narrower || !yielded.is_empty())
            .then(|| ("wanted", condition(layer.wanted.iter().map(|(pattern, it)| (pattern, it.clone()))).cel()));
        let taken = condition(earlier.iter().flat_map(|earlier| {
            earlier.wanted.iter().filter_map(move |(pattern, formula)| {
                Some((pattern, within(formula, earlier.shared(pattern, layer).map(|(_, it)| it))?))
            })
        }));
        let taken = (taken != Formula::FALSE).then(|| ("not-taken", format!("!({})", taken.cel())));
        Webhook {
            is_closed: layer.is_closed,
            cell: layer.cell.map(|position| cells[position].clone()).unwrap_or_default(),
            patterns: layer.wanted.keys().chain(yielded).cloned().collect(),
            conditions: own.into_iter().chain(taken).collect(),
        }
    };
    layers.iter().enumerate().map(webhook).collect()
}

/// If the conditions would be too long, they lose more and more of their facts, so that more requests are sent and more fail
/// closed. The result tells whether that has happened.
pub(super) fn webhooks(wants: &[Want], phase: Phase) -> (Vec<Webhook>, bool) {
    let losses: [fn(&Fact) -> bool; 4] = [
        |_| false,
        |fact| !fact.is_about_finalizers() && !fact.is_about_namespace_name() && fact.namespace_label().is_none(),
        |fact| !fact.is_about_finalizers() && !fact.is_about_namespace_name(),
        |fact| !fact.is_about_finalizers(),
    ];
    for (position, is_dropped) in losses.into_iter().enumerate() {
        let (layers, cells) = layers(wants, is_dropped);
        let webhooks = fit(layers, &cells, phase);
        let texts = || webhooks.iter().flat_map(|webhook| &webhook.conditions).map(|(_, text)| text);
        if texts().all(|text| text.len() <= MAX_CONDITION_BYTES)
            && texts().map(String::len).sum::<usize>() <= MAX_TOTAL_BYTES
            && texts().map(|text| compile_cost(text)).sum::<usize>() <= MAX_COMPILE_COST
        {
            return (webhooks, position > 0);
        }
    }
    let (is_closed, patterns) =
        (wants.iter().any(|it| it.is_closed), wants.iter().map(|it| it.pattern.clone()).collect());
    (vec![Webhook { is_closed, cell: Cell::default(), patterns, conditions: Vec::new() }], true)
}
