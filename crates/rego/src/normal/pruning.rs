//! Work that cannot change the result, found at load. regorus computes every member of a set and tries every body, where
//! OPA starts from what is asked for.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use regorus::Value;
use regorus::unstable::{AssignOp, Expr, Literal, Module, Query, Rule, RuleHead};

use super::Rewritten;
use super::names::{Names, Step, head, in_data, path, steps, string, variable};

/// What the references to each set rule ask of its members, by its path: the fields to which all of them give a constant
/// string, with those strings.
#[derive(Default)]
pub(super) struct Demands {
    of_rules: HashMap<String, BTreeMap<String, BTreeSet<String>>>,
    /// A reference could be to any rule.
    pub is_open: bool,
}

impl Demands {
    /// `index` is what follows the rule's name in brackets.
    pub fn add(&mut self, rule: String, index: Option<&Expr>) {
        let fields = if let Some(Expr::Object { fields, .. }) = index { &fields[..] } else { &[] };
        let given: BTreeMap<_, _> =
            fields.iter().filter_map(|(_, key, value)| string(key).zip(string(value))).collect();
        let none_yet = || given.keys().map(|name| ((*name).to_owned(), BTreeSet::new())).collect();
        self.of_rules
            .entry(rule)
            .or_insert_with(none_yet)
            .retain(|name, values| given.get(name.as_str()).map(|value| values.insert((*value).to_owned())).is_some());
    }

    pub fn values(&self, rule: &str, field: &str) -> Option<&BTreeSet<String>> {
        self.of_rules.get(rule).filter(|_| !self.is_open)?.get(field)
    }
}

/// The paths of the functions that have no value with these parameters, since each body goes through a list among them
/// that is absent or empty. Exemptions that a constraint does not use are the usual case.
pub(super) fn idle_functions(modules: &[Module], parameters: &Value) -> Rewritten<HashSet<String>> {
    let mut verdicts = HashMap::<String, bool>::default();
    for module in modules {
        let names = Names::new(module, modules)?;
        for rule in &module.policy {
            let is_idle = match &**rule {
                Rule::Spec { head: RuleHead::Func { args, .. }, bodies, .. }
                    if !args.is_empty() && !bodies.is_empty() =>
                {
                    bodies
                        .iter()
                        .all(|body| Known { names: &names, parameters, locals: HashMap::default() }.fails(&body.query))
                }
                _ => false,
            };
            let name = in_data(&[path(&module.package.refr), path(head(rule).0)].concat());
            *verdicts.entry(name).or_insert(true) &= is_idle;
        }
    }
    Ok(verdicts.into_iter().filter_map(|(name, is_idle)| is_idle.then_some(name)).collect())
}

/// The values in one body that follow from the parameters alone. The modules must have no `with`, and no variable named
/// `input`.
struct Known<'a> {
    names: &'a Names,
    parameters: &'a Value,
    locals: HashMap<&'a str, Value>,
}

impl<'a> Known<'a> {
    /// Nothing before the statement that fails may call or name a rule, whose error would be lost.
    fn fails(&mut self, query: &'a Query) -> bool {
        for statement in &query.stmts {
            match &statement.literal {
                Literal::SomeIn { collection, .. } => return self.value(collection).is_some_and(|it| is_empty(&it)),
                Literal::Expr { expr, .. } if let Expr::AssignExpr { op: AssignOp::ColEq, lhs, rhs, .. } = &**expr => {
                    match self.value(rhs) {
                        Some(Value::Undefined) => return true,
                        Some(value) => self.locals.extend(variable(lhs).zip(Some(value))),
                        None if self.is_plain(rhs) => {}
                        None => return false,
                    }
                }
                _ => return false,
            }
        }
        false
    }

    /// A variable or the input, or a field of one.
    fn is_plain(&self, tree: &Expr) -> bool {
        let (root, steps) = steps(tree);
        (self.is_input(root) || variable(root).is_some_and(|name| self.names.global(name).is_none()))
            && steps.iter().all(|step| matches!(step, Step::Field(_)))
    }

    fn is_input(&self, tree: &Expr) -> bool {
        variable(tree) == Some("input") && self.names.global("input").is_some_and(|path| path == ["input"])
    }

    /// `None` if it is not known.
    fn value(&self, tree: &Expr) -> Option<Value> {
        let (root, steps) = steps(tree);
        let mut steps = steps.into_iter();
        let start = match root {
            _ if self.is_input(root) => {
                matches!(steps.next()?, Step::Field("parameters")).then(|| self.parameters.clone())?
            }
            Expr::Var { .. } => self.locals.get(variable(root)?)?.clone(),
            Expr::Array { items, .. } if items.is_empty() => Value::new_array(),
            Expr::Call { fcn, params, .. }
                if path(fcn) == ["object", "get"] && self.names.global("object").is_none() =>
            {
                let [object, key, default] = &params[..] else { return None };
                match string(key)? {
                    "parameters" if self.is_input(object) => self.parameters.clone(),
                    key => self
                        .value(object)?
                        .as_object()
                        .ok()?
                        .get(&key.into())
                        .cloned()
                        .or_else(|| self.value(default))?,
                }
            }
            _ => return None,
        };
        steps.try_fold(start, |value, step| match step {
            _ if is_empty(&value) => Some(Value::Undefined),
            Step::Field(name) => Some(value[name].clone()),
            Step::Index(_) => None,
        })
    }
}

fn is_empty(value: &Value) -> bool {
    *value == Value::Undefined || value.as_array().is_ok_and(|items| items.is_empty())
}
