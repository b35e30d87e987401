//! Reduces a template's Rego to terms, and collects its references into `data.inventory`.

use foldhash::{HashMap, HashSet};
use serde_json::Value as Json;
use tollgate_rego::syntax::{self, Kind, Literal, Membership, Module, Rule, Statement, Term as Tree};

use super::Reading;
use super::flow::{Contents, Flow, Term};

const INVENTORY: &str = "data.inventory";
/// A reference is followed through this many names that stand for another reference.
const MAX_ALIASES: usize = 8;
const COMPARISONS: [&str; 8] = ["equal", "neq", "lt", "lte", "gt", "gte", "internal.member_2", "internal.member_3"];

/// A name, and the steps from it. A step that is not a constant is empty.
type Reference = (String, Vec<String>);

#[derive(Default)]
struct Reader {
    /// The whole name of every rule, such as `data.lib.exempt.is_exempt`.
    rules: HashSet<String>,
    /// The paths that the current module's imports and rules stand for.
    globals: HashMap<String, Vec<String>>,
    /// The number of the current rule, which keeps its variables apart from those of others.
    scope: usize,
    /// The variables that earlier statements have given a value.
    bound: HashSet<String>,
    fresh_names: usize,
    flow: Flow,
    references: Vec<Reference>,
    aliases: HashMap<String, Reference>,
}

/// `rego` has a `source` and `libs`.
pub(super) fn read(rego: &Json) -> Reading {
    let sources = [&rego["source"]].into_iter().chain(rego["libs"].as_array().into_iter().flatten());
    let parsed = sources.enumerate().map(|(position, text)| syntax::parse(position, text.as_str().unwrap_or_default()));
    let Ok(modules) = parsed.collect::<Result<Vec<_>, _>>() else { return Reading::default() };
    let names = modules.iter().flat_map(|module| module.rules.iter().map(|rule| whole_name(module, rule).join(".")));
    let mut reader = Reader { rules: names.collect(), ..Reader::default() };
    modules.iter().for_each(|module| reader.module(module, &modules));
    let violation = Term::Name(format!("data.{}.violation", modules[0].package.join(".")));
    Reading {
        compared: reader.flow.compared_with_operation(&violation),
        inventory: reader.references.iter().filter_map(|reference| reader.in_inventory(reference)).collect(),
    }
}

fn whole_name(module: &Module, rule: &Rule) -> Vec<String> {
    [&["data".to_owned()], &module.package[..], std::slice::from_ref(&rule.name)].concat()
}

impl Reader {
    fn module(&mut self, module: &Module, all: &[Module]) {
        let siblings = all.iter().filter(|other| other.package == module.package).flat_map(|other| &other.rules);
        let rules = siblings.map(|rule| (rule.name.clone(), whole_name(module, rule)));
        let imports = module.imports.iter().map(|import| (import.name.clone(), import.path.clone()));
        let roots = ["data", "input"].map(|root| (root.to_owned(), vec![root.to_owned()]));
        self.globals = rules.chain(imports).chain(roots).collect();
        for rule in &module.rules {
            self.scope += 1;
            self.rule(&whole_name(module, rule).join("."), rule);
        }
    }

    fn rule(&mut self, name: &str, rule: &Rule) {
        let keys = rule.keys.iter().filter(|key| key.as_string().is_none());
        let values = rule.branches.iter().map(|it| &it.value).filter(|it| !matches!(it.kind, Kind::Bool(true)));
        // The conditions of a rule that chooses between values can work either way.
        let is_plain = rule.branches.len() == 1 && (rule.is_member || values.clone().next().is_none());
        keys.chain(values).for_each(|value| self.assign(name.to_owned(), value));
        let mut conditions: Vec<_> = rule.branches.iter().map(|branch| self.body(&branch.body)).collect();
        for (position, parameter) in rule.parameters.iter().enumerate() {
            conditions.push(self.bind(parameter, Term::Name(format!("{name}#{position}"))));
        }
        self.flow.define(name.to_owned(), if is_plain { Term::Conditions(conditions) } else { discarded(conditions) });
    }

    fn local(&self, name: &str) -> String {
        format!("{}/{name}", self.scope)
    }

    /// Gives a name that stands for nothing else.
    fn fresh(&mut self) -> String {
        self.fresh_names += 1;
        format!("#{}", self.fresh_names)
    }

    /// The name of the variable that this expression gives its first value, if it is one.
    fn first_use(&mut self, tree: &Tree) -> Option<String> {
        let name = tree.as_name().filter(|name| *name != "_" && !self.globals.contains_key(*name))?;
        Some(self.local(name)).filter(|name| self.bound.insert(name.clone()))
    }

    fn assign(&mut self, name: String, value: &Tree) {
        let (term, reference) = self.reference(value);
        self.aliases.extend(reference.map(|reference| (name.clone(), reference)));
        self.flow.define(name, term);
    }

    /// Gives a value to the variables of a pattern. The result is the test that its constants make.
    fn bind(&mut self, pattern: &Tree, value: Term) -> Term {
        if let Some(name) = pattern.as_name() {
            if name != "_" {
                self.bound.insert(self.local(name));
                self.flow.define(self.local(name), value);
            }
            return Term::constant();
        }
        let whole = self.fresh();
        self.flow.define(whole.clone(), value);
        let parts: Vec<_> = match &pattern.kind {
            Kind::Array(items) => items.iter().collect(),
            Kind::Object(entries) => entries.iter().map(|[_, value]| value).collect(),
            _ => return Term::Test(vec![self.term(pattern), Term::Name(whole)]),
        };
        Term::Conditions(parts.into_iter().map(|part| self.bind(part, Term::Name(whole.clone()))).collect())
    }

    fn body(&mut self, literals: &[Literal]) -> Term {
        let read = |literal: &Literal| {
            let term = self.statement(&literal.statement);
            if literal.is_negated { term.negated() } else { term }
        };
        Term::Conditions(literals.iter().map(read).collect())
    }

    fn statement(&mut self, statement: &Statement) -> Term {
        match statement {
            Statement::Declare(_) => Term::constant(),
            Statement::Term(tree) => self.term(tree),
            Statement::Not(literals) => self.body(literals).negated(),
            Statement::Assign(pattern, value) => self.assignment(pattern, value, true),
            // `=` both assigns and compares, and its variable may be on either side.
            Statement::Unify(left, right) if left.as_name().is_none() && right.as_name().is_some() => {
                self.assignment(right, left, false)
            }
            Statement::Unify(left, right) => self.assignment(left, right, false),
            Statement::SomeIn(Membership { key, value, collection }) => {
                let (name, collection) = (self.fresh(), self.term(collection));
                self.flow.define(name.clone(), collection);
                let tests = key.iter().chain([value]).map(|pattern| self.bind(pattern, Term::Name(name.clone())));
                Term::Conditions(tests.chain([discarded(vec![Term::Name(name.clone())])]).collect())
            }
            Statement::Every(Membership { value, collection, .. }, literals) => {
                let name = self.local(value.as_name().unwrap_or_default());
                self.bound.insert(name.clone());
                self.assign(name.clone(), collection);
                Term::Conditions(vec![discarded(vec![Term::Name(name)]), self.body(literals)])
            }
        }
    }

    fn terms<'t>(&mut self, trees: impl IntoIterator<Item = &'t Tree>) -> Vec<Term> {
        trees.into_iter().map(|tree| self.term(tree)).collect()
    }

    fn term(&mut self, tree: &Tree) -> Term {
        match &tree.kind {
            Kind::String(text) => Term::Leaf(Contents::of_text(text)),
            Kind::Name(_) | Kind::Reference(..) => self.reference(tree).0,
            Kind::Array(items) | Kind::Set(items) | Kind::Template(items) => Term::Made(self.terms(items)),
            Kind::Object(entries) => Term::Made(self.terms(entries.as_flattened())),
            Kind::Comprehension(_, head, literals) => {
                Term::Made(self.terms(head).into_iter().chain([self.body(literals)]).collect())
            }
            Kind::Call(function, operands) => self.call(function, operands),
            Kind::Operator("neq", operands) => Term::Test(self.terms(operands)).negated(),
            Kind::Operator(_, operands) => Term::Test(self.terms(operands)),
            Kind::Null | Kind::Bool(_) | Kind::Number(_) => Term::constant(),
        }
    }

    /// A statement `declares` its variables if it has `:=`.
    fn assignment(&mut self, pattern: &Tree, value: &Tree, declares: bool) -> Term {
        let Some(name) = pattern.as_name().filter(|name| declares || !self.globals.contains_key(*name)) else {
            return match (self.term(value), pattern.as_name()) {
                (value, Some(_)) => Term::Test(vec![self.term(pattern), value]),
                (value, None) => self.bind(pattern, value),
            };
        };
        let (name, own) = (self.local(name), self.fresh());
        self.assign(own.clone(), value);
        self.aliases.insert(name.clone(), (own.clone(), Vec::new()));
        self.flow.define(name.clone(), Term::Name(own.clone()));
        let is_new = self.bound.insert(name.clone());
        match value.kind {
            _ if !declares && !is_new => Term::Test(vec![Term::Name(name), Term::Name(own)]),
            // A comparison always has a value, so it counts only where the variable is used.
            Kind::Operator(operator, _) if COMPARISONS.contains(&operator) => Term::constant(),
            _ => discarded(vec![Term::Name(own)]),
        }
    }

    /// A new variable as the last operand takes the result.
    fn call(&mut self, function: &[String], operands: &[Tree]) -> Term {
        if let [inputs @ .., last] = operands
            && !inputs.is_empty()
            && let Some(name) = self.first_use(last)
        {
            let result = self.call(function, inputs);
            self.flow.define(name.clone(), result);
            return discarded(vec![Term::Name(name)]);
        }
        let own = function.split_first().and_then(|(first, rest)| Some([self.globals.get(first)?, rest].concat()));
        let mut names = own.iter().flat_map(|path| (1..=path.len()).map(|length| path[..length].join(".")));
        if let Some(name) = names.find(|name| self.rules.contains(name)) {
            for (position, operand) in operands.iter().enumerate() {
                self.assign(format!("{name}#{position}"), operand);
            }
            return Term::Name(name);
        }
        match (&*function.join("."), operands) {
            ("object.get", [object, key, default]) => {
                let keys = if let Kind::Array(items) = &key.kind { &items[..] } else { std::slice::from_ref(key) };
                let start = self.term(object);
                let found = keys.iter().fold(start, |term, key| match key.as_string() {
                    Some(name) => term.field(name),
                    None => Term::Test(vec![term, self.term(key)]),
                });
                Term::Made(vec![found, self.term(default)])
            }
            ("sprintf" | "concat" | "print" | "trace", _) => Term::Made(self.terms(operands)),
            _ => Term::Test(self.terms(operands)),
        }
    }

    /// The term for any expression, and where it leads if it is a reference from a name.
    fn reference(&mut self, tree: &Tree) -> (Term, Option<Reference>) {
        let (root, keys) = tree.split();
        if keys.is_empty() && root.as_name().is_none() {
            return (self.term(root), None);
        }
        let start = root.as_name().and_then(|name| self.globals.get(name)).cloned().unwrap_or_default();
        let texts = start.iter().map(String::as_str).chain(keys.iter().map(|key| key.as_string().unwrap_or_default()));
        let texts = Vec::from_iter(texts);
        let (mut term, taken) = match (root.as_name(), &texts[..]) {
            (None, _) => (self.term(root), 0),
            (Some(name), _) if start.is_empty() => (Term::Name(self.local(name)), 0),
            (_, ["input", ..]) => (Term::Leaf(Contents::INPUT), 1),
            (_, ["data", "inventory", ..]) => (Term::Name(INVENTORY.into()), 2),
            _ => {
                let taken =
                    (1..texts.len()).find(|it| self.rules.contains(&texts[..*it].join("."))).unwrap_or(texts.len());
                (Term::Name(texts[..taken].join(".")), taken)
            }
        };
        let reference = match &term {
            Term::Name(name) => Some((name.clone(), texts[taken..].iter().map(|it| (*it).to_owned()).collect())),
            _ => None,
        };
        self.references.extend(reference.clone());
        for (position, text) in texts.iter().enumerate().skip(taken) {
            term = match position.checked_sub(start.len()).map(|at| &keys[at]).filter(|key| key.as_string().is_none()) {
                None => term.field(text),
                // A new variable takes each key, and each member of a set.
                Some(key) if let Some(name) = self.first_use(key) => {
                    self.flow.define(name.clone(), term);
                    Term::Made(vec![Term::Name(name)])
                }
                Some(key) => Term::Test(vec![term, self.term(key)]),
            };
        }
        (term, reference)
    }

    /// The steps from `data.inventory`, if the reference leads there.
    fn in_inventory(&self, reference: &Reference) -> Option<Vec<String>> {
        let (mut name, mut steps) = (&reference.0, reference.1.clone());
        for _ in 0..MAX_ALIASES {
            if name == INVENTORY {
                return Some(steps);
            }
            let (target, before) = self.aliases.get(name)?;
            (name, steps) = (target, [&before[..], &steps].concat());
        }
        None
    }
}

/// Terms that are evaluated, with an effect that is not known, and whose values go no further.
fn discarded(terms: Vec<Term>) -> Term {
    Term::Conditions(vec![Term::Made(terms)])
}
