//! The tests that OPA's rule index makes before it runs a body.
//!
//! A body that fails one of them has no solution, so they matter only if the body could end in a conflict first. OPA then
//! never sees that conflict. They are on paths of `input` and `data` that are written out, at the top level of the body.

use super::body::{Effects, Live, Writer};
use crate::check::{Callee, Goal, Kind, Root, Term};
use crate::code::{Operand, Operation};
use crate::syntax::Collection;

impl<'a> Writer<'_, '_, 'a> {
    /// This binds variables, so write it in a block of its own.
    pub fn guards(&mut self, goals: &[Goal<'a>], parameters: &[Term<'a>]) -> Live<()> {
        for (slot, parameter) in parameters.iter().enumerate().filter(|(_, it)| matches!(it, Term::Variable(_))) {
            self.bind(parameter, Operand::Slot(slot).into())?;
        }
        for goal in goals {
            match &goal.kind {
                Kind::Lookup { root, keys, out, is_compared: false }
                    if self.is_indexed(*root, keys) && is_simple(out) =>
                {
                    let place = self.lookup(*root, keys)?;
                    match *out {
                        Term::Variable(variable) if self.places[variable].is_some() => {}
                        Term::Variable(_) => self.bind(out, place)?,
                        _ => self.load(place).and_then(|value| self.fits(value, out))?,
                    }
                }
                Kind::Unify(a, b) => self.compare(a, b)?,
                Kind::Call { callee: Callee::Builtin(builtin), operands, out: None } if builtin.name == "equal" => {
                    self.compare(&operands[0], &operands[1])?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn is_indexed(&self, root: Root, keys: &[Term<'a>]) -> bool {
        let Some(path) = keys.iter().map(Term::as_scalar).collect::<Option<Vec<_>>>() else { return false };
        let tree = &self.compiler.code.tree;
        let has_rules = |length| tree.find(&path[..length]).is_some_and(|node| !tree.nodes[node].rules.is_empty());
        root == Root::Input || (root == Root::Data && tree.find(&path).is_none() && !(0..path.len()).any(has_rules))
    }

    fn compare(&mut self, a: &Term<'a>, b: &Term<'a>) -> Live<()> {
        for (own, other) in [(a, b), (b, a)] {
            if matches!(own, Term::Variable(_)) && self.is_ground(own) && is_simple(other) {
                self.operand(own).and_then(|value| self.fits(value, other))?;
            }
        }
        Ok(())
    }

    /// Tests a value against a simple term, in which a variable stands for anything.
    fn fits(&mut self, value: Operand<'a>, term: &Term<'a>) -> Live<()> {
        match term {
            Term::Scalar(scalar) => self.equal(value, Operand::Constant(*scalar)),
            Term::Array(items) => {
                self.test(
                    Operation::HasSize(Collection::Array, value, items.len()),
                    Effects::default().reading([&value]),
                )?;
                (0..).zip(items).try_for_each(|(at, item)| {
                    let found = self.follow(value.into(), &[Term::Scalar(tollgate_value::Value::Int(at))])?;
                    self.load(found).and_then(|found| self.fits(found, item))
                })
            }
            _ => Ok(()),
        }
    }
}

/// Tells whether the term is a scalar, a variable, or an array of those.
fn is_simple(term: &Term<'_>) -> bool {
    let is_flat = |term: &Term<'_>| matches!(term, Term::Scalar(_) | Term::Variable(_));
    is_flat(term) || matches!(term, Term::Array(items) if items.iter().all(is_flat))
}
