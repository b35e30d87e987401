//! Ordering the statements of a body so that each variable has a value before it is needed.
//!
//! As in OPA, statements keep their order as far as they can. A variable that no order gives a value is *unsafe*.

use std::collections::{BTreeSet, HashMap};

use super::goals::{Goal, Kind, Override, Replacement, Root, Term, Variable, solve};
use crate::syntax::Mistake;

/// A statement is some goals that move together.
pub(super) struct Statement<'a> {
    pub parts: Vec<Part<'a>>,
    pub overrides: Vec<Override<'a>>,
    /// The parts from this one on are negated.
    pub negated_from: Option<usize>,
}

pub(super) enum Part<'a> {
    Goal(Goal<'a>),
    /// This is a goal whose body is still to be ordered and put into it.
    Closure(Goal<'a>, Vec<Statement<'a>>),
}

impl<'a> Part<'a> {
    fn goal(&self) -> &Goal<'a> {
        let (Self::Goal(goal) | Self::Closure(goal, _)) = self;
        goal
    }
}

impl Statement<'_> {
    fn replacements(&self) -> impl Iterator<Item = &Term<'_>> {
        self.overrides
            .iter()
            .filter_map(|it| if let Replacement::Value(term) = &it.replacement { Some(term) } else { None })
    }

    /// Visits the variables that stand outside any closure.
    fn visit_own(&self, visit: &mut dyn FnMut(Variable)) {
        self.replacements().for_each(|term| term.visit_variables(visit));
        for part in &self.parts {
            let terms: Vec<_> = match &part.goal().kind {
                Kind::Unify(a, b) => vec![a, b],
                Kind::Test(term) | Kind::Collect { out: term, .. } | Kind::Every { domain: term, .. } => vec![term],
                Kind::Lookup { root, keys, out, .. } => {
                    if let Root::Variable(variable) = root {
                        visit(*variable);
                    }
                    keys.iter().chain([out]).collect()
                }
                Kind::Call { operands, out, .. } => operands.iter().chain(out).collect(),
                Kind::Not(_) | Kind::With(..) => Vec::new(),
            };
            terms.into_iter().for_each(|term| term.visit_variables(visit));
        }
    }

    /// Visits the variables inside closures.
    fn visit_enclosed(&self, visit: &mut dyn FnMut(Variable)) {
        for part in &self.parts {
            let Part::Closure(goal, body) = part else { continue };
            if let Kind::Collect { head, .. } = &goal.kind {
                head.iter().for_each(|term| term.visit_variables(visit));
            }
            for statement in body {
                statement.visit_own(visit);
                statement.visit_enclosed(visit);
            }
        }
    }
}

struct Safety<'s> {
    names: &'s [(&'s str, usize)],
    is_bound: Vec<bool>,
    /// These are the bound variables, in the order in which they got their values.
    trail: Vec<Variable>,
}

/// An error names a variable that lacks a value.
type Bound = Result<(), Variable>;

/// Orders a rule's body. `names` has each variable's name and place, and the `head` must be left without unsafe ones.
pub(super) fn order<'a>(
    names: &[(&str, usize)],
    parameters: &[Term<'a>],
    body: Vec<Statement<'a>>,
    head: &[&Term<'a>],
) -> Result<Vec<Goal<'a>>, Mistake> {
    let mut safety = Safety { names, is_bound: vec![false; names.len()], trail: Vec::new() };
    let ordered = parameters.iter().try_for_each(|term| safety.bind(term)).and_then(|()| safety.body(body, head));
    ordered.map_err(|variable| match names[variable] {
        ("", at) => Mistake::new(at, "this expression is unsafe"),
        (name, at) => Mistake::new(at, format!("var {name} is unsafe")),
    })
}

impl Safety<'_> {
    fn require(&self, term: &Term<'_>) -> Bound {
        let mut missing = None;
        term.visit_variables(&mut |variable| missing = missing.or(Some(variable).filter(|it| !self.is_bound[*it])));
        missing.map_or(Ok(()), Err)
    }

    /// Gives the variables of a pattern their values. A set, and the keys of an object, are no patterns.
    fn bind(&mut self, pattern: &Term<'_>) -> Bound {
        match pattern {
            Term::Variable(variable) if !self.is_bound[*variable] => {
                self.is_bound[*variable] = true;
                self.trail.push(*variable);
                Ok(())
            }
            Term::Array(items) => items.iter().try_for_each(|item| self.bind(item)),
            Term::Object(entries) => {
                entries.iter().try_for_each(|[key, value]| self.require(key).and_then(|()| self.bind(value)))
            }
            _ => self.require(pattern),
        }
    }

    /// A pattern gets no values from a term that is written out with another shape.
    fn bind_to<'a>(&mut self, ground: &Term<'a>, pattern: &Term<'a>) -> Bound {
        match (ground, pattern) {
            (Term::Variable(_), _) | (_, Term::Variable(_)) => self.bind(pattern),
            _ => ground.paired(pattern).into_iter().flatten().try_for_each(|[ground, part]| self.bind_to(ground, part)),
        }
    }

    fn undo(&mut self, length: usize) {
        self.trail.drain(length..).for_each(|variable| self.is_bound[variable] = false);
    }

    fn run(&mut self, goal: &Goal<'_>) -> Bound {
        match &goal.kind {
            Kind::Unify(a, b) => {
                solve(self, [a, b], |it, variable| it.is_bound[variable], Self::bind_to)?;
                self.require(b).and(self.require(a))
            }
            Kind::Test(term) | Kind::Every { domain: term, .. } => self.require(term),
            Kind::Lookup { root: Root::Variable(variable), .. } if !self.is_bound[*variable] => Err(*variable),
            Kind::Lookup { keys, out, .. } => keys.iter().chain([out]).try_for_each(|term| self.bind(term)),
            Kind::Call { operands, out, .. } => {
                operands.iter().try_for_each(|term| self.require(term))?;
                out.iter().try_for_each(|term| self.bind(term))
            }
            Kind::Collect { out, .. } => self.bind(out),
            Kind::Not(_) | Kind::With(..) => Ok(()),
        }
    }

    /// Finds a variable that keeps a statement from running now. A closure waits for those that it `shares` with its body.
    fn try_statement(&mut self, statement: &Statement<'_>, shared: &BTreeSet<Variable>) -> Bound {
        let (length, mut missing) = (self.trail.len(), None);
        let mut wait_for = |variable: Variable| missing = missing.or(Some(variable).filter(|it| !self.is_bound[*it]));
        statement.visit_enclosed(&mut |variable| {
            if shared.contains(&variable) {
                wait_for(variable)
            }
        });
        if statement.negated_from.is_some() {
            statement.visit_own(&mut |variable| {
                if !self.names[variable].0.is_empty() {
                    wait_for(variable)
                }
            });
        }
        missing.map_or(Ok(()), Err)?;
        statement.replacements().try_for_each(|term| self.require(term))?;
        let result = statement.parts.iter().try_for_each(|part| self.run(part.goal()));
        self.undo(length);
        result
    }

    fn body<'a>(&mut self, statements: Vec<Statement<'a>>, head: &[&Term<'a>]) -> Result<Vec<Goal<'a>>, Variable> {
        // Each variable is here with the statements that it stands in, which are tried again when it gets a value.
        let (mut users, mut shared) = (HashMap::<Variable, Vec<usize>>::new(), BTreeSet::new());
        for (position, statement) in statements.iter().enumerate() {
            statement.visit_own(&mut |variable| _ = shared.insert(variable));
            statement.visit_own(&mut |variable| users.entry(variable).or_default().push(position));
            statement.visit_enclosed(&mut |variable| users.entry(variable).or_default().push(position));
        }
        let (mut due, mut next, mut goals) = (BTreeSet::from_iter(0..statements.len()), 0, Vec::new());
        let mut waiting = Vec::from_iter(statements.into_iter().map(Some));
        while let Some(position) = due.range(next..).next().or(due.first()).copied() {
            due.remove(&position);
            next = position + 1;
            if let Some(statement) = waiting[position].take_if(|it| self.try_statement(it, &shared).is_ok()) {
                let length = self.trail.len();
                goals.extend(self.statement(statement)?);
                due.extend(self.trail[length..].iter().filter_map(|variable| users.get(variable)).flatten());
            }
        }
        let missing = Vec::from_iter(waiting.iter().flatten().filter_map(|it| self.try_statement(it, &shared).err()));
        if let Some(variable) = missing.iter().find(|it| !self.names[**it].0.is_empty()).or(missing.first()) {
            return Err(*variable);
        }
        head.iter().try_for_each(|term| self.require(term)).map(|()| goals)
    }

    fn statement<'a>(&mut self, statement: Statement<'a>) -> Result<Vec<Goal<'a>>, Variable> {
        let (at, mut goals) = (statement.parts[0].goal().at, Vec::new());
        for part in statement.parts {
            let goal = match part {
                Part::Goal(goal) => goal,
                Part::Closure(goal, body) => self.closure(goal, body)?,
            };
            self.run(&goal)?;
            goals.push(goal);
        }
        if let Some(first) = statement.negated_from {
            let negated = goals.split_off(first);
            goals.push(Goal { at, kind: Kind::Not(negated) });
        }
        Ok(if statement.overrides.is_empty() {
            goals
        } else {
            vec![Goal { at, kind: Kind::With(statement.overrides, goals) }]
        })
    }

    fn closure<'a>(&mut self, mut goal: Goal<'a>, statements: Vec<Statement<'a>>) -> Result<Goal<'a>, Variable> {
        let length = self.trail.len();
        match &mut goal.kind {
            Kind::Collect { head, body, .. } => *body = self.body(statements, &Vec::from_iter(&*head))?,
            Kind::Every { key, value, body, .. } => {
                [*key, *value].into_iter().try_for_each(|variable| self.bind(&Term::Variable(variable)))?;
                *body = self.body(statements, &[])?;
            }
            kind => *kind = Kind::Not(self.body(statements, &[])?),
        }
        self.undo(length);
        Ok(goal)
    }
}
