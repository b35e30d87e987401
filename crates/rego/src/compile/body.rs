//! Writing the steps of one body.

use tollgate_value::Value;

use super::specialize::Round;
use super::{Compiler, Source, is_dead};
use crate::builtins;
use crate::check::{Callee, Goal, Kind, NodeId, Override, Replacement, Target, Term, Variable, solve};
use crate::code::{Body, Operand, Operation, Step};
use crate::syntax::Collection;

/// This says that the rest of a body can never run.
pub(super) struct Dead;
pub(super) type Live<T> = Result<T, Dead>;

/// Effects say what some steps depend on, and what they may do.
#[derive(Clone, Copy)]
pub(super) struct Effects {
    /// They read the request, `data`, the clock, or anything that `with` replaces.
    pub varies: bool,
    /// They may end in a conflict, so they must run even if their result is not needed.
    pub may_conflict: bool,
    pub has_loop: bool,
    /// This is the lowest slot that they read.
    lowest_slot: usize,
}

impl Default for Effects {
    fn default() -> Self {
        Self { varies: false, may_conflict: false, has_loop: false, lowest_slot: usize::MAX }
    }
}

impl Effects {
    pub const ANY: Self = Self { varies: true, may_conflict: true, has_loop: false, lowest_slot: usize::MAX };
    pub const VARIES: Self = Self { may_conflict: false, ..Self::ANY };

    pub fn with(self, other: Self) -> Self {
        Self {
            varies: self.varies || other.varies,
            may_conflict: self.may_conflict || other.may_conflict,
            has_loop: self.has_loop || other.has_loop,
            lowest_slot: self.lowest_slot.min(other.lowest_slot),
        }
    }

    pub fn reading<'o, 'a: 'o>(self, operands: impl IntoIterator<Item = &'o Operand<'a>>) -> Self {
        let slots = operands.into_iter().filter_map(|it| if let Operand::Slot(slot) = it { Some(*slot) } else { None });
        Self { lowest_slot: slots.fold(self.lowest_slot, usize::min), ..self }
    }

    /// Gives the effects of calling a unit that has these.
    fn called(self) -> Self {
        Self { has_loop: false, lowest_slot: usize::MAX, ..self }
    }
}

/// A place is where the value of a variable is.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Operand(Operand<'a>),
    /// This slot may hold a part of `data` that has not been loaded.
    Unloaded(usize),
    /// This is all of `input`, whose parameters are known.
    Input,
}

impl<'a> From<Operand<'a>> for Place<'a> {
    fn from(operand: Operand<'a>) -> Self {
        Self::Operand(operand)
    }
}

pub(super) struct Writer<'w, 'c, 'a> {
    pub compiler: &'w mut Compiler<'c, 'a>,
    pub places: Vec<Option<Place<'a>>>,
    /// These variables have places, in the order in which they got them.
    pub bound: Vec<Variable>,
    pub steps: Vec<Step<'a>>,
    effects: Effects,
    next_slot: usize,
    pub most_slots: usize,
    /// The order of the solutions shows in an array.
    is_ordered: bool,
    /// This is set only at the top level of a body.
    pub round: Option<Round>,
}

impl<'w, 'c, 'a> Writer<'w, 'c, 'a> {
    pub fn new(compiler: &'w mut Compiler<'c, 'a>, variables: usize, parameters: usize) -> Self {
        let (places, (bound, steps, effects)) = (vec![None; variables], Default::default());
        Self {
            compiler,
            places,
            bound,
            steps,
            effects,
            next_slot: parameters,
            most_slots: parameters,
            is_ordered: false,
            round: None,
        }
    }

    /// Writes a body, whose variables and slots are free again afterwards.
    pub fn block(&mut self, is_ordered: bool, write: impl FnOnce(&mut Self) -> Live<()>) -> (Body<'a>, Effects) {
        let outer =
            (std::mem::take(&mut self.steps), std::mem::take(&mut self.effects), self.next_slot, self.is_ordered);
        let (bound, round) = (self.bound.len(), self.round.take());
        self.is_ordered = is_ordered;
        if write(self).is_err() {
            if !self.effects.may_conflict {
                (self.steps, self.effects) = Default::default();
            }
            self.append(Operation::Fail, 0);
        }
        let written = (self.keep(&self.steps), self.effects);
        ((self.steps, self.effects, self.next_slot, self.is_ordered), self.round) = (outer, round);
        self.bound.drain(bound..).for_each(|variable| self.places[variable] = None);
        written
    }

    pub fn keep<T: Copy>(&self, parts: &[T]) -> &'a [T] {
        self.compiler.arena.alloc_slice_copy(parts)
    }

    /// Appends a step that keeps `kept` slots, and gives its first.
    fn append(&mut self, operation: Operation<'a>, kept: usize) -> usize {
        let slot = self.next_slot;
        self.steps.push(Step { operation, slot });
        (self.next_slot, self.most_slots) = (slot + kept, self.most_slots.max(slot + 2));
        slot
    }

    /// Gives the value of an operation. If it is the same for every request, it is found now and no step is written.
    pub fn value(&mut self, operation: Operation<'a>, effects: Effects) -> Live<Operand<'a>> {
        let step = Step { operation, slot: self.next_slot };
        if !effects.varies
            && effects.lowest_slot >= step.slot
            && let Some(result) = self.compiler.fold(&step, self.most_slots.max(step.slot + 2))
        {
            return result.map(Operand::Constant);
        }
        self.effects = self.effects.with(Effects { has_loop: false, ..effects });
        Ok(Operand::Slot(self.append(step.operation, 1)))
    }

    pub fn test(&mut self, operation: Operation<'a>, effects: Effects) -> Live<()> {
        self.value(operation, effects).map(drop)
    }

    /// Starts a loop, and gives the slot of each value. The next slot has its key.
    pub fn each(&mut self, collection: Operand<'a>, effects: Effects) -> usize {
        self.effects = self.effects.with(Effects { has_loop: true, ..effects }).reading([&collection]);
        self.append(Operation::Each { collection, is_ordered: self.is_ordered }, 2)
    }

    pub fn push(&mut self, operands: Vec<Operand<'a>>) -> Live<()> {
        self.effects = self.effects.reading(&operands);
        self.append(Operation::Push(self.keep(&operands)), 0);
        Ok(())
    }

    pub fn give(&mut self, value: Operand<'a>, is_known: bool) -> Live<()> {
        let is_final = is_known || (matches!(value, Operand::Constant(_)) && !self.effects.may_conflict);
        self.effects.has_loop &= !is_final;
        self.append(Operation::Return { value, is_final }, 0);
        Ok(())
    }

    pub fn goals(&mut self, goals: &[Goal<'a>]) -> Live<()> {
        goals.iter().try_for_each(|goal| self.goal(&goal.kind))
    }

    fn goal(&mut self, goal: &Kind<'a>) -> Live<()> {
        match goal {
            Kind::Unify(a, b) => {
                let unify = |it: &mut Self, ground, pattern| it.place(ground).and_then(|place| it.bind(pattern, place));
                solve(self, [a, b], |it, variable| it.places[variable].is_some(), unify).map(drop)
            }
            Kind::Test(term) => self.operand(term).and_then(|value| self.is_true(value)),
            Kind::Lookup { root, keys, out, .. } => self.lookup(*root, keys).and_then(|place| self.bind(out, place)),
            Kind::Call { callee: Callee::Function(_), operands, .. } if operands.is_empty() => Ok(()),
            Kind::Call { callee, operands, out } => self.call(*callee, operands, out.as_ref()),
            Kind::Collect { collection, head, body, out } => {
                let (body, mut effects) = self.block(*collection == Collection::Array, |it| {
                    it.goals(body)?;
                    it.operands(head).and_then(|head| it.push(head))
                });
                effects.may_conflict |= *collection == Collection::Object && effects.has_loop;
                let value = self.value(Operation::Collect(*collection, body), effects)?;
                self.bind(out, value.into())
            }
            Kind::Every { key, value, domain, body } => {
                let domain = self.operand(domain)?;
                let (body, effects) = self.block(false, |it| {
                    it.bind(&Term::Variable(*value), Operand::Slot(it.next_slot).into())?;
                    it.bind(&Term::Variable(*key), Operand::Slot(it.next_slot + 1).into())?;
                    it.next_slot += 2;
                    it.goals(body)
                });
                self.test(Operation::Every(domain, body), effects.reading([&domain]))
            }
            Kind::Not(goals) => match self.block(false, |it| it.goals(goals)) {
                (body, _) if is_dead(body) => Ok(()),
                (body, effects) => self.test(Operation::Not(body), effects),
            },
            Kind::With(overrides, goals) => self.with(overrides, goals),
        }
    }

    fn is_true(&mut self, value: Operand<'a>) -> Live<()> {
        self.test(Operation::IsTrue(value), Effects::default().reading([&value]))
    }

    pub fn equal(&mut self, a: Operand<'a>, b: Operand<'a>) -> Live<()> {
        self.test(Operation::Equal(a, b), Effects::default().reading([&a, &b]))
    }

    /// The rest of the body must not see what `with` replaces. So all solutions are collected first, and then tried in turn.
    fn with(&mut self, overrides: &[Override<'a>], goals: &[Goal<'a>]) -> Live<()> {
        let mut written = Vec::new();
        for Override { target, replacement } in overrides {
            let replacement = match replacement {
                Replacement::Value(term) => Replacement::Value(self.operand(term)?),
                Replacement::Function(callee) => Replacement::Function(*callee),
            };
            written.push(Override { target: *target, replacement });
        }
        let (before, mut solution) = (self.bound.len(), Term::Array(Vec::new()));
        let (body, _) = self.block(self.is_ordered, |it| {
            it.goals(goals)?;
            solution = Term::Array(it.bound[before..].iter().copied().map(Term::Variable).collect());
            it.operand(&solution).and_then(|values| it.push(vec![values]))
        });
        let is_live = !matches!(body.last(), Some(Step { operation: Operation::Fail, .. }));
        let solutions =
            self.value(Operation::With(self.compiler.arena.alloc_slice_clone(&written), body), Effects::ANY)?;
        let slot = self.each(solutions, Effects::default());
        if is_live { self.bind(&solution, Operand::Slot(slot).into()) } else { Err(Dead) }
    }

    pub fn document(&mut self, source: Source, keys: Vec<Operand<'a>>) -> Live<Operand<'a>> {
        let (id, effects) = self.compiler.unit(source);
        if let Some(constant) = self.compiler.constants.get(&id) {
            return Ok(Operand::Constant(*constant));
        }
        // A document without conflicts is the same whatever is looked up in it.
        let whole = Step { operation: Operation::Document(id, &[]), slot: 0 };
        if let Some(result) = (!effects.varies).then(|| self.compiler.fold(&whole, 2)).flatten() {
            return result.inspect(|value| _ = self.compiler.constants.insert(id, *value)).map(Operand::Constant);
        }
        let effects = effects.called().with(Effects::VARIES);
        self.value(Operation::Document(id, self.keep(&keys)), effects)
    }

    fn call(&mut self, callee: Callee, terms: &[Term<'a>], out: Option<&Term<'a>>) -> Live<()> {
        let is_replaced = self.compiler.targets.iter().any(|it| matches!(it, Target::Function(own) if *own == callee));
        let operands = match (callee, terms) {
            (Callee::Builtin(builtin), [object, key, default])
                if builtin.name == "object.get"
                    && !is_replaced
                    && let Some(input) = self.parameters_in(object, key) =>
            {
                vec![Operand::Constant(input), self.operand(key)?, self.operand(default)?]
            }
            _ => self.operands(terms)?,
        };
        let effects = Effects::default().reading(&operands);
        let value = match callee {
            Callee::Builtin(builtin) if builtin.name == "equal" && out.is_none() => {
                return self.equal(operands[0], operands[1]);
            }
            Callee::Builtin(builtin) if !is_replaced => {
                let may_conflict = *builtin == builtins::TEMPLATE_STRING;
                let effects = Effects { varies: builtin.varies(), may_conflict, ..effects };
                if out.is_none() {
                    return self.test(Operation::Holds(builtin, self.keep(&operands)), effects);
                }
                self.value(Operation::Builtin(builtin, self.keep(&operands)), effects)?
            }
            Callee::Builtin(_) => self.value(Operation::Replaceable(callee, self.keep(&operands)), Effects::ANY)?,
            Callee::Function(node) if is_replaced => {
                self.compiler.unit_at(node);
                self.value(Operation::Replaceable(callee, self.keep(&operands)), Effects::ANY)?
            }
            Callee::Function(node) => self.function(node, operands)?,
        };
        if let Some(out) = out { self.bind(out, value.into()) } else { self.is_true(value) }
    }

    fn function(&mut self, node: NodeId, operands: Vec<Operand<'a>>) -> Live<Operand<'a>> {
        let (mut id, mut own) = self.compiler.unit_at(node);
        let varies = own.varies || operands.iter().any(|operand| matches!(operand, Operand::Slot(_)));
        if varies {
            let source = self.compiler.function_for(node, &operands);
            (id, own) = self.compiler.unit(source);
        }
        let unit = &self.compiler.code.units[id];
        if unit.definitions.is_empty() && unit.default.is_none() {
            return Err(Dead);
        } else if varies
            && !own.may_conflict
            && !unit.is_remembered
            && let Some(value) = self.inline(id, &operands)
        {
            return value;
        }
        let effects = own.called().reading(&operands);
        self.value(Operation::Function(id, self.keep(&operands)), effects)
    }

    /// Gives the known part of `input`, if `object` is all of `input` and `key` leads into its parameters.
    fn parameters_in(&self, object: &Term<'a>, key: &Term<'a>) -> Option<Value<'a>> {
        let first = if let Term::Array(path) = key { path.first()? } else { key };
        let is_input =
            matches!(object, Term::Variable(variable) if matches!(self.places[*variable], Some(Place::Input)));
        self.compiler.fixed_input.filter(|_| is_input && first.is_same(&Term::Scalar(Value::String("parameters"))))
    }
}
