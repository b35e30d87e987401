//! Reduces a template's Rego to terms, and collects its references into `data.inventory`.

use foldhash::{HashMap, HashSet};
use regorus::unstable::{AssignOp, BoolOp, Expr, Literal, Module, Query, Ref, Rule, RuleAssign, RuleHead};
use serde_json::Value as Json;
use tollgate_rego::syntax::{Step, head, parse_rego, path, steps, string, variable};

use super::Reading;
use super::flow::{Contents, Flow, Term};

const INVENTORY: &str = "data.inventory";
/// A reference is followed through this many names that stand for another reference.
const MAX_ALIASES: usize = 8;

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
    flow: Flow,
    references: Vec<Reference>,
    aliases: HashMap<String, Reference>,
}

/// `rego` has a `source` and `libs`.
pub(super) fn read(rego: &Json) -> Reading {
    let sources = [&rego["source"]].into_iter().chain(rego["libs"].as_array().into_iter().flatten());
    let parsed = sources.enumerate().map(|(position, text)| parse_rego(position, text.as_str().unwrap_or_default()));
    let Ok(modules) = parsed.collect::<Result<Vec<_>, _>>() else { return Reading::default() };
    let names = modules.iter().flat_map(|module| module.policy.iter().map(|rule| whole_name(module, rule).join(".")));
    let mut reader = Reader { rules: names.collect(), ..Reader::default() };
    modules.iter().for_each(|module| reader.module(module, &modules));
    let violation = Term::Name(format!("data.{}.violation", path(&modules[0].package.refr).join(".")));
    Reading {
        compared: reader.flow.compared_with_operation(&violation),
        inventory: reader.references.iter().filter_map(|reference| reader.in_inventory(reference)).collect(),
    }
}

fn whole_name(module: &Module, rule: &Rule) -> Vec<String> {
    let own = path(head(rule).0).into_iter().take(1);
    ["data".to_owned()].into_iter().chain(path(&module.package.refr)).chain(own).collect()
}

fn is_true(assign: Option<&RuleAssign>) -> bool {
    assign.is_none_or(|it| matches!(&*it.value, Expr::Bool { value, .. } if *value == true.into()))
}

impl Reader {
    fn module(&mut self, module: &Module, all: &[Module]) {
        let package = path(&module.package.refr);
        let siblings = all.iter().filter(|other| path(&other.package.refr) == package).flat_map(|other| &other.policy);
        let rules = siblings.map(|rule| (None, whole_name(module, rule)));
        let imports =
            module.imports.iter().map(|it| (it.r#as.as_ref().map(|name| name.text().to_owned()), path(&it.refr)));
        self.globals = rules
            .chain(imports)
            .chain(["data", "input"].map(|root| (None, vec![root.to_owned()])))
            .filter(|(_, target)| target.first().is_some_and(|root| root == "data" || root == "input"))
            .filter_map(|(alias, target)| Some((alias.or_else(|| target.last().cloned())?, target)))
            .collect();
        for rule in &module.policy {
            self.scope += 1;
            self.rule(&whole_name(module, rule).join("."), rule);
        }
    }

    fn rule(&mut self, name: &str, rule: &Rule) {
        let (head, bodies) = match rule {
            Rule::Spec { head, bodies, .. } => (head, bodies),
            Rule::Default { value, .. } => return self.assign(name.to_owned(), value),
        };
        let (refr, key, parameters, assign) = match head {
            RuleHead::Set { refr, key, .. } => (refr, key.as_ref(), &[][..], None),
            RuleHead::Compr { refr, assign, .. } => (refr, None, &[][..], assign.as_ref()),
            RuleHead::Func { refr, args, assign, .. } => (refr, None, &args[..], assign.as_ref()),
        };
        let keys =
            steps(refr).1.into_iter().filter_map(|step| if let Step::Index(key) = step { Some(key) } else { None });
        let assigned = assign.into_iter().chain(bodies.iter().filter_map(|body| body.assign.as_ref()));
        for value in keys.chain(key.into_iter().chain(assigned.map(|it| &it.value)).map(|it| &**it)) {
            self.assign(name.to_owned(), value);
        }
        let mut conditions: Vec<_> = bodies.iter().map(|body| self.query(&body.query)).collect();
        for (position, parameter) in parameters.iter().enumerate() {
            conditions.push(self.bind(parameter, Term::Name(format!("{name}#{position}"))));
        }
        // The conditions of a rule that chooses between values can work either way.
        let is_plain = is_true(assign) && bodies.iter().all(|body| !body.is_else);
        let conditions = if is_plain { Term::Conditions(conditions) } else { discarded(conditions) };
        self.flow.define(name.to_owned(), conditions);
    }

    fn local(&self, name: &str) -> String {
        format!("{}/{name}", self.scope)
    }

    /// The name of the variable that this expression gives its first value, if it is one.
    fn first_use(&mut self, tree: &Expr) -> Option<String> {
        let name = variable(tree).filter(|name| *name != "_" && !self.globals.contains_key(*name))?;
        Some(self.local(name)).filter(|name| self.bound.insert(name.clone()))
    }

    fn assign(&mut self, name: String, value: &Expr) {
        let (term, reference) = self.reference(value);
        self.aliases.extend(reference.map(|reference| (name.clone(), reference)));
        self.flow.define(name, term);
    }

    /// Gives a value to the variables of a pattern. The result is the test that its constants make.
    fn bind(&mut self, pattern: &Expr, value: Term) -> Term {
        if let Some(name) = variable(pattern) {
            if name != "_" {
                self.bound.insert(self.local(name));
                self.flow.define(self.local(name), value);
            }
            return Term::constant();
        }
        let whole = self.local(&format!("#{}", pattern.eidx()));
        self.flow.define(whole.clone(), value);
        let parts: Vec<_> = match pattern {
            Expr::Array { items, .. } => items.iter().collect(),
            Expr::Object { fields, .. } => fields.iter().map(|(.., value)| value).collect(),
            _ => return Term::Test(vec![self.term(pattern), Term::Name(whole)]),
        };
        Term::Conditions(parts.into_iter().map(|part| self.bind(part, Term::Name(whole.clone()))).collect())
    }

    fn query(&mut self, query: &Query) -> Term {
        Term::Conditions(query.stmts.iter().map(|statement| self.statement(&statement.literal)).collect())
    }

    fn statement(&mut self, literal: &Literal) -> Term {
        match literal {
            Literal::SomeVars { .. } => Term::constant(),
            Literal::Expr { expr, .. } => self.term(expr),
            Literal::NotExpr { expr, .. } => self.term(expr).negated(),
            Literal::SomeIn { key, value, collection, .. } => {
                let (name, collection) = (self.local(&format!("#{}", collection.eidx())), self.term(collection));
                self.flow.define(name.clone(), collection);
                let tests = key.iter().chain([value]).map(|pattern| self.bind(pattern, Term::Name(name.clone())));
                Term::Conditions(tests.chain([discarded(vec![Term::Name(name.clone())])]).collect())
            }
            Literal::Every { value, domain, query, .. } => {
                let name = self.local(value.text());
                self.bound.insert(name.clone());
                self.assign(name.clone(), domain);
                Term::Conditions(vec![discarded(vec![Term::Name(name)]), self.query(query)])
            }
        }
    }

    fn terms<'t>(&mut self, trees: impl IntoIterator<Item = &'t Ref<Expr>>) -> Vec<Term> {
        trees.into_iter().map(|tree| self.term(tree)).collect()
    }

    fn term(&mut self, tree: &Expr) -> Term {
        match tree {
            _ if let Some(text) = string(tree) => Term::Leaf(Contents::of_text(text)),
            Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } => self.reference(tree).0,
            Expr::Array { items, .. } | Expr::Set { items, .. } => Term::Made(self.terms(items)),
            Expr::Object { fields, .. } => Term::Made(self.terms(fields.iter().flat_map(|(_, key, it)| [key, it]))),
            Expr::ArrayCompr { term, query, .. } | Expr::SetCompr { term, query, .. } => {
                Term::Made(vec![self.term(term), self.query(query)])
            }
            Expr::ObjectCompr { key, value, query, .. } => {
                Term::Made(vec![self.term(key), self.term(value), self.query(query)])
            }
            Expr::Call { fcn, params, .. } => self.call(fcn, params),
            Expr::UnaryExpr { expr, .. } => Term::Made(self.terms([expr])),
            Expr::BoolExpr { op: BoolOp::Ne, lhs, rhs, .. } => Term::Test(self.terms([lhs, rhs])).negated(),
            Expr::AssignExpr { op, lhs, rhs, .. } => self.assignment(op, lhs, rhs),
            Expr::BoolExpr { lhs, rhs, .. } | Expr::BinExpr { lhs, rhs, .. } | Expr::ArithExpr { lhs, rhs, .. } => {
                Term::Test(self.terms([lhs, rhs]))
            }
            Expr::Membership { key, value, collection, .. } => {
                Term::Test(self.terms(key.iter().chain([value, collection])))
            }
            _ => Term::constant(),
        }
    }

    /// `=` both assigns and compares, and its variable may be on either side.
    fn assignment(&mut self, op: &AssignOp, lhs: &Expr, rhs: &Expr) -> Term {
        let (pattern, value) = if variable(lhs).is_none() && variable(rhs).is_some() { (rhs, lhs) } else { (lhs, rhs) };
        let Some(name) = variable(pattern).filter(|name| *op == AssignOp::ColEq || !self.globals.contains_key(*name))
        else {
            let (pattern, value) = if *op == AssignOp::ColEq { (lhs, rhs) } else { (pattern, value) };
            return match (self.term(value), pattern) {
                (value, Expr::Var { .. }) => Term::Test(vec![self.term(pattern), value]),
                (value, _) => self.bind(pattern, value),
            };
        };
        let (name, own) = (self.local(name), self.local(&format!("={}", value.eidx())));
        self.assign(own.clone(), value);
        self.aliases.insert(name.clone(), (own.clone(), Vec::new()));
        self.flow.define(name.clone(), Term::Name(own.clone()));
        let is_new = self.bound.insert(name.clone());
        match value {
            _ if *op == AssignOp::Eq && !is_new => Term::Test(vec![Term::Name(name), Term::Name(own)]),
            // A comparison always has a value, so it counts only where the variable is used.
            Expr::BoolExpr { .. } | Expr::Membership { .. } => Term::constant(),
            _ => discarded(vec![Term::Name(own)]),
        }
    }

    /// A new variable as the last operand takes the result.
    fn call(&mut self, function: &Expr, operands: &[Ref<Expr>]) -> Term {
        if let [inputs @ .., last] = operands
            && !inputs.is_empty()
            && let Some(name) = self.first_use(last)
        {
            let result = self.call(function, inputs);
            self.flow.define(name.clone(), result);
            return discarded(vec![Term::Name(name)]);
        }
        let written = path(function);
        let own = written.split_first().and_then(|(first, rest)| Some([self.globals.get(first)?, rest].concat()));
        if let Some(name) = own.map(|path| path.join(".")).filter(|name| self.rules.contains(name)) {
            for (position, operand) in operands.iter().enumerate() {
                self.assign(format!("{name}#{position}"), operand);
            }
            return Term::Name(name);
        }
        match (&*written.join("."), operands) {
            ("object.get", [object, key, default]) => {
                let keys = if let Expr::Array { items, .. } = &**key { &items[..] } else { std::slice::from_ref(key) };
                let start = self.term(object);
                let found = keys.iter().fold(start, |term, key| match string(key) {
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
    fn reference(&mut self, tree: &Expr) -> (Term, Option<Reference>) {
        let (root, written) = steps(tree);
        if written.is_empty() && variable(root).is_none() {
            return (self.term(root), None);
        }
        let start = variable(root).and_then(|name| self.globals.get(name)).cloned().unwrap_or_default();
        let all: Vec<_> = start.iter().map(|name| Step::Field(name)).chain(written).collect();
        let texts: Vec<_> = all.iter().map(|step| if let Step::Field(name) = step { *name } else { "" }).collect();
        let (term, taken) = match (variable(root), &texts[..]) {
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
        let term = all[taken..].iter().fold(term, |term, step| match step {
            Step::Field(name) => term.field(name),
            // A new variable takes each key, and each member of a set.
            Step::Index(index) if let Some(name) = self.first_use(index) => {
                self.flow.define(name.clone(), term);
                Term::Made(vec![Term::Name(name)])
            }
            Step::Index(index) => Term::Test(vec![term, self.term(index)]),
        });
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
