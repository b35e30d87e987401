//! Compiling rules once more for one place where they are used, with what is constant there.
//!
//! - A function is compiled for the constants among its operands. If one body without a loop is left, it is written in place
//!   of the call.
//! - In `found[{"field": "containers", "msg": msg}]`, the rules of the set `found` are compiled for that field alone.
//! - A set's rule that starts with a loop over a few constants is compiled for each of them.

use std::mem::{discriminant, replace, take};

use tollgate_value::Value;

use super::body::{Live, Writer};
use super::{Compiler, Source};
use crate::check::{Branch, Kind, NodeId, Term};
use crate::code::{Operand, Operation, Unit};

/// A program may have this many of its goals compiled again.
pub(super) const SPARE_GOALS: usize = 20_000;
/// A loop is unrolled if it has this many rounds at most, and comes after this many steps at most.
const MAX_ROUNDS: usize = 8;
const MAX_STEPS_BEFORE: usize = 6;

/// A spot is a part of a rule's head.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spot<'a> {
    Operand(usize),
    Member,
    FieldOfMember(&'a str),
}

pub(super) type Given<'a> = (Spot<'a>, Value<'a>);

/// This says which round of a loop over constants a body is compiled for.
#[derive(Clone, Copy, Default)]
pub(super) struct Round {
    pub position: usize,
    /// Once a loop is chosen, this has its number among the body's loops, and how many rounds it has.
    pub chosen: Option<(usize, usize)>,
    pub loops_seen: usize,
}

impl Spot<'_> {
    /// Gives the term at this spot, if the head spells it out.
    pub fn of<'t, 'a>(self, branch: &'t Branch<'a>) -> Option<&'t Term<'a>> {
        match (self, &branch.value) {
            (Self::Operand(position), _) => branch.parameters.get(position),
            (Self::Member, member) => Some(member),
            (Self::FieldOfMember(name), Term::Object(entries)) => {
                let mut candidates =
                    entries.iter().filter(|[key, _]| key.as_scalar().is_none_or(|key| key.as_str() == Some(name)));
                let [key, value] = candidates.next()?;
                (key.as_scalar().is_some() && candidates.next().is_none()).then_some(value)
            }
            _ => None,
        }
    }

    /// Tells whether a constant here makes a branch fail at once, or spares it a loop.
    fn spares_work(self, branch: &Branch<'_>) -> bool {
        self.of(branch).is_some_and(|term| {
            let has_key =
                |kind: &Kind<'_>| matches!(kind, Kind::Lookup { keys, .. } if keys.iter().any(|it| it.is_same(term)));
            term.as_scalar().is_some()
                || matches!(term, Term::Variable(_)) && branch.body.iter().any(|goal| has_key(&goal.kind))
        })
    }
}

fn is_same(a: &Given<'_>, b: &Given<'_>) -> bool {
    a.0 == b.0
        && match (a.1, b.1) {
            (Value::String(a), Value::String(b)) => a == b,
            (Value::Int(a), Value::Int(b)) => a == b,
            (Value::Bool(a), Value::Bool(b)) => a == b,
            (a, b) => discriminant(&a) == discriminant(&b) && a.shares_memory(&b),
        }
}

impl<'a> Compiler<'_, 'a> {
    /// Takes what it costs to compile some branches again, if that much is left.
    pub(super) fn affords<'b>(&mut self, branches: impl IntoIterator<Item = &'b Branch<'a>>) -> bool
    where
        'a: 'b,
    {
        let mut cost = 0;
        for branch in branches.into_iter().take_while(|_| self.spare_goals > 0) {
            cost += 10 + branch.variables;
            branch.body.iter().for_each(|goal| goal.visit(&mut |_| cost += 1));
        }
        self.spare_goals = self.spare_goals.saturating_sub(cost);
        self.spare_goals > 0
    }

    fn with_given(&mut self, node: NodeId, given: Vec<Given<'a>>) -> Source {
        let is_it = |(other, own): &(NodeId, Vec<Given<'a>>)| {
            *other == node && own.len() == given.len() && own.iter().zip(&given).all(|(a, b)| is_same(a, b))
        };
        if let Some(position) = self.specialized.iter().position(is_it) {
            return Source::Specialized(position);
        } else if given.is_empty() || !self.affords(self.rules_at(node).iter().flat_map(|rule| &rule.branches)) {
            return Source::Node(node);
        }
        self.specialized.push((node, given));
        Source::Specialized(self.specialized.len() - 1)
    }

    pub(super) fn function_for(&mut self, node: NodeId, operands: &[Operand<'a>]) -> Source {
        let constant = |(position, operand): (usize, &Operand<'a>)| match operand {
            Operand::Constant(value) => Some((Spot::Operand(position), *value)),
            Operand::Slot(_) => None,
        };
        self.with_given(node, operands.iter().enumerate().filter_map(constant).collect())
    }

    /// Gives the source of a document that has at least those members of a node's set that match `pattern`.
    pub(super) fn document_for(&mut self, node: NodeId, pattern: &Term<'a>) -> Source {
        let text = |term: &Term<'a>| term.as_scalar().filter(|it| it.as_str().is_some());
        let field = |[key, value]: &[Term<'a>; 2]| Some((Spot::FieldOfMember(text(key)?.as_str()?), text(value)?));
        let mut given: Vec<_> = match pattern {
            Term::Object(entries) => entries.iter().filter_map(field).collect(),
            _ => text(pattern).map(|whole| (Spot::Member, whole)).into_iter().collect(),
        };
        let rules = &self.code.tree.nodes[node].rules;
        let rules = || rules.iter().map(|rule| &self.rules[*rule]);
        given.retain(|(spot, _)| {
            self.spare_goals > 0 && rules().all(|it| it.is_member && spot.spares_work(&it.branches[0]))
        });
        self.with_given(node, given)
    }
}

/// Gives the position of a function's only live rule, if that is one body without a loop.
fn straight_rule(unit: &Unit<'_>) -> Option<usize> {
    let [only] = &unit.definitions[..] else { return None };
    let [body] = &only.bodies[..] else { return None };
    let has_loop = body.iter().any(|step| matches!(step.operation, Operation::Each { .. }));
    (!has_loop && unit.default.is_none()).then_some(only.rule)
}

impl<'a> Writer<'_, '_, 'a> {
    /// Writes a function's body in place of its call, and gives its value. It gives `None` if the call must stay.
    pub fn inline(&mut self, unit: usize, operands: &[Operand<'a>]) -> Option<Live<Operand<'a>>> {
        let rule = &self.compiler.rules[straight_rule(&self.compiler.code.units[unit])?];
        let [branch] = &rule.branches[..] else { return None };
        self.compiler.affords([branch]).then_some(())?;
        let outer = (replace(&mut self.places, vec![None; branch.variables]), take(&mut self.bound), self.round.take());
        let bound =
            branch.parameters.iter().zip(operands).try_for_each(|(pattern, it)| self.bind(pattern, (*it).into()));
        let value = bound.and_then(|()| self.goals(&branch.body)).and_then(|()| self.operand(&branch.value));
        (self.places, self.bound, self.round) = outer;
        Some(value)
    }

    /// Gives the key and the value of the round that the body is compiled for, if this is the loop to unroll.
    pub fn round_of(&mut self, collection: &Operand<'a>) -> Option<[Operand<'a>; 2]> {
        let Round { position, chosen, loops_seen } = self.round.as_mut()?;
        *loops_seen += 1;
        let Operand::Constant(all @ (Value::List(items) | Value::Set(items))) = collection else { return None };
        if (2..=MAX_ROUNDS).contains(&items.len()) && self.steps.len() <= MAX_STEPS_BEFORE {
            chosen.get_or_insert((*loops_seen, items.len()));
        }
        let (position, item) =
            (*position, *items.get(*position).filter(|_| *chosen == Some((*loops_seen, items.len())))?);
        Some(
            [if matches!(all, Value::Set(_)) { item } else { Value::Int(position as i64) }, item]
                .map(Operand::Constant),
        )
    }
}
