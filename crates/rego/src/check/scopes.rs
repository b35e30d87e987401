//! What each name in a rule stands for.

use std::collections::{HashMap, HashSet};

use super::goals::Variable;
use crate::syntax::{Kind, Literal, Mistake, Module, Statement, Term};

/// These are the names of a module's imports and its package's rules, each with its path from `data` or `input`.
pub(super) type Globals = HashMap<String, Vec<String>>;

pub(super) fn globals(all: &[Module], module: &Module) -> Result<Globals, Mistake> {
    let mut globals = Globals::from(["data", "input"].map(|root| (root.to_owned(), vec![root.to_owned()])));
    for rule in all.iter().filter(|other| other.package == module.package).flat_map(|other| &other.rules) {
        let path = ["data"].into_iter().chain(module.package.iter().chain([&rule.name]).map(String::as_str));
        globals.entry(rule.name.clone()).or_insert_with(|| path.map(str::to_owned).collect());
    }
    if let Some(rule) = module.rules.iter().find(|rule| module.is_v1 && is_root(&rule.name)) {
        return Err(Mistake::new(rule.at, format!("a rule must not hide `{}`", rule.name)));
    }
    let mut imported = HashSet::new();
    for import in &module.imports {
        if !imported.insert(&import.name) && module.is_v1 {
            return Err(Mistake::new(import.at, format!("an earlier import has the name `{}`", import.name)));
        }
        globals.insert(import.name.clone(), import.path.clone());
    }
    Ok(globals)
}

pub(super) fn is_root(name: &str) -> bool {
    matches!(name, "data" | "input")
}

/// Gives the names to which a pattern gives a value.
pub(super) fn pattern_names(pattern: &Term) -> Vec<&Term> {
    match &pattern.kind {
        Kind::Name(_) => vec![pattern],
        Kind::Array(items) => items.iter().flat_map(pattern_names).collect(),
        Kind::Object(entries) => entries.iter().flat_map(|[_, value]| pattern_names(value)).collect(),
        _ => Vec::new(),
    }
}

fn declared_names(literal: &Literal) -> Vec<&Term> {
    match &literal.statement {
        Statement::Assign(pattern, _) => pattern_names(pattern),
        Statement::Declare(names) => names.iter().collect(),
        Statement::SomeIn(it) => it.key.iter().chain([&it.value]).flat_map(pattern_names).collect(),
        _ => Vec::new(),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Parameter,
    Assigned,
    Declared,
}

/// A scope is one body.
#[derive(Default)]
struct Scope<'m> {
    /// The body declares these somewhere, so nowhere in it do they stand for a rule or an import.
    hiding: HashSet<&'m str>,
    declared: HashMap<&'m str, (Variable, Origin)>,
    /// These have been used without a declaration.
    seen: HashSet<&'m str>,
    /// `some` has declared these, at these places, and nothing has used them yet.
    unused: HashMap<Variable, usize>,
}

/// These are the variables of one branch of a rule, and the bodies that are being read, outermost first.
#[derive(Default)]
pub(super) struct Scopes<'m> {
    open: Vec<Scope<'m>>,
    /// A name that is not declared is the same variable wherever it stands.
    undeclared: HashMap<&'m str, Variable>,
    /// This has each variable's name and its first place. One that the compiler made has no name.
    pub variables: Vec<(&'m str, usize)>,
}

impl<'m> Scopes<'m> {
    pub fn open(&mut self, body: &'m [Literal], more: Vec<&'m Term>) {
        let hiding = body.iter().flat_map(declared_names).chain(more).filter_map(Term::as_name).collect();
        self.open.push(Scope { hiding, ..Scope::default() });
    }

    pub fn close(&mut self) -> Result<(), Mistake> {
        let Some((variable, at)) = self.open.pop().and_then(|scope| scope.unused.into_iter().min()) else {
            return Ok(());
        };
        Err(Mistake::new(at, format!("declared var {} unused", self.variables[variable].0)))
    }

    pub fn fresh(&mut self, name: &'m str, at: usize) -> Variable {
        self.variables.push((name, at));
        self.variables.len() - 1
    }

    /// Tells whether the name is a variable here, even if a rule or an import has it too.
    pub fn hides(&self, name: &str) -> bool {
        self.is_declared(name) || (!is_root(name) && self.open.iter().any(|scope| scope.hiding.contains(name)))
    }

    pub fn is_declared(&self, name: &str) -> bool {
        self.open.iter().any(|scope| scope.declared.contains_key(name))
    }

    pub fn declare(&mut self, name: &'m str, at: usize, origin: Origin) -> Result<Variable, Mistake> {
        let variable = self.fresh(name, at);
        let Some(scope) = self.open.last_mut().filter(|_| name != "_") else { return Ok(variable) };
        let problem = match scope.declared.get(name) {
            Some((earlier, Origin::Parameter)) if origin == Origin::Parameter => return Ok(*earlier),
            Some((_, Origin::Parameter)) => format!("arg {name} redeclared"),
            Some((_, Origin::Assigned)) => format!("var {name} assigned above"),
            Some((_, Origin::Declared)) => format!("var {name} declared above"),
            None if scope.seen.contains(name) => format!("var {name} referenced above"),
            None => {
                scope.declared.insert(name, (variable, origin));
                scope.unused.extend((origin == Origin::Declared).then_some((variable, at)));
                return Ok(variable);
            }
        };
        Err(Mistake::new(at, problem))
    }

    /// Gives the variable that a name stands for where it is used.
    pub fn variable(&mut self, name: &'m str, at: usize) -> Variable {
        for scope in self.open.iter_mut().rev() {
            if let Some((variable, _)) = scope.declared.get(name) {
                scope.unused.remove(variable);
                return *variable;
            }
        }
        self.open.last_mut().map(|scope| scope.seen.insert(name));
        if let Some(variable) = self.undeclared.get(name).filter(|_| name != "_") {
            return *variable;
        }
        let variable = self.fresh(name, at);
        self.undeclared.insert(name, variable);
        variable
    }
}
