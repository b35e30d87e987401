//! Writing the steps that make the value of a term, and those that match a pattern.

use std::collections::BTreeMap;

use tollgate_value::Value;

use super::body::{Dead, Effects, Live, Place, Writer};
use crate::check::Term;
use crate::code::{Operand, Operation};
use crate::syntax::Collection;

impl<'a> Writer<'_, '_, 'a> {
    pub fn is_ground(&self, term: &Term<'a>) -> bool {
        term.is_ground(&|variable| self.places[variable].is_some())
    }

    /// The term must be ground.
    pub fn place(&mut self, term: &Term<'a>) -> Live<Place<'a>> {
        let collection = match term {
            Term::Scalar(value) => return Ok(Operand::Constant(*value).into()),
            Term::Variable(variable) => return self.places[*variable].ok_or(Dead),
            Term::Array(_) => Collection::Array,
            Term::Set(_) => Collection::Set,
            Term::Object(_) => Collection::Object,
        };
        let operands = self.operands(term.parts())?;
        let effects = Effects::default().reading(&operands);
        let field = |pair: &[Operand<'a>]| match *pair {
            [Operand::Constant(Value::String(name)), value] if collection == Collection::Object => Some((name, value)),
            _ => None,
        };
        let operation = match operands.chunks(2).map(field).collect::<Option<BTreeMap<_, _>>>() {
            Some(fields) if !fields.is_empty() => Operation::Record(self.keep(&Vec::from_iter(fields))),
            _ => Operation::Make(collection, self.keep(&operands)),
        };
        self.value(operation, effects).map(Place::from)
    }

    pub fn load(&mut self, place: Place<'a>) -> Live<Operand<'a>> {
        match place {
            Place::Operand(operand) => Ok(operand),
            Place::Unloaded(slot) => self.value(Operation::Load(slot), self.effects_of_data()),
            Place::Input => self.value(Operation::Input(&[]), Effects::VARIES),
        }
    }

    pub fn operand(&mut self, term: &Term<'a>) -> Live<Operand<'a>> {
        self.place(term).and_then(|place| self.load(place))
    }

    pub fn operands(&mut self, terms: &[Term<'a>]) -> Live<Vec<Operand<'a>>> {
        terms.iter().map(|term| self.operand(term)).collect()
    }

    /// Matches a pattern with a value. Its new variables get their places, and its other parts are compared.
    pub fn bind(&mut self, pattern: &Term<'a>, place: Place<'a>) -> Live<()> {
        if let Term::Variable(variable) = *pattern
            && self.places[variable].is_none()
        {
            self.places[variable] = Some(place);
            self.bound.push(variable);
            return Ok(());
        }
        let value = self.load(place)?;
        let (collection, parts): (_, Vec<_>) = match pattern {
            _ if self.is_ground(pattern) => return self.operand(pattern).and_then(|own| self.equal(value, own)),
            Term::Array(items) => {
                (Collection::Array, (0..).map(|at| Term::Scalar(Value::Int(at))).zip(items).collect())
            }
            Term::Object(entries) => (Collection::Object, entries.iter().map(|[key, it]| (key.clone(), it)).collect()),
            _ => return Err(Dead),
        };
        self.test(Operation::HasSize(collection, value, parts.len()), Effects::default().reading([&value]))?;
        for (key, part) in parts {
            let found = self.follow(value.into(), &[key])?;
            self.bind(part, found)?;
        }
        Ok(())
    }
}
