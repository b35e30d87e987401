//! Modules and rules.

use regorus::unstable::{Expr, Literal, Module, Ref, Rule, RuleAssign, RuleBody, RuleHead};

use super::names::{MARK, Step, field, head, in_data, path, spelt, steps, string, variable};
use super::terms::is_scalar;
use super::{Rewritten, Writer};
use crate::builtins::results::{COLLECT, ONLY, RECALL};

pub(super) const PARAMETER: &str = "p";

/// A head with one body, and those that follow it after `else`.
struct Definition {
    line: u32,
    /// With its parameters, or with `contains` and its key.
    head: String,
    /// For each body, the value and the statements. A set has no value.
    branches: Vec<(Option<String>, Vec<String>)>,
    /// The parameters that are constants.
    constants: Vec<Option<String>>,
    iterates: bool,
    /// It gives a constant for one string, without conditions.
    is_entry: bool,
}

impl Definition {
    /// With the head of `first`.
    fn single(first: &Self, value: String, lines: Vec<String>) -> Self {
        let (head, branches) = (first.head.clone(), vec![(Some(value), lines)]);
        Self { line: first.line, head, branches, constants: Vec::new(), iterates: false, is_entry: false }
    }

    fn values(&self) -> impl Iterator<Item = &str> {
        self.branches.iter().flat_map(|(value, _)| value.as_deref())
    }

    /// The virtual machine does not go on to `else` from a loop that finds nothing.
    fn loses_else(&self) -> bool {
        self.iterates && self.branches.len() > 1
    }

    fn excludes(&self, other: &Self) -> bool {
        self.constants.iter().zip(&other.constants).any(|pair| matches!(pair, (Some(a), Some(b)) if a != b))
    }

    fn text(self) -> String {
        let branches = self.branches.into_iter().map(|(value, mut lines)| {
            // The virtual machine loads `input` once in a body, at its first use, even if that is in a loop that never runs.
            // A statement without variables is never moved behind another.
            if lines.iter().chain(&value).chain([&self.head]).any(|line| line.contains("input.")) {
                lines.insert(0, "input".into());
            }
            format!("{} if {}", value.map(|it| format!(" := {it}")).unwrap_or_default(), Writer::block(lines))
        });
        format!("#{}\n{}{}\n", self.line, self.head, branches.collect::<Vec<_>>().join(" else"))
    }
}

/// A member of a collection, which counts towards the memory of the evaluation if a loop may add any number.
pub(super) fn collected(member: String, is_in_loop: bool) -> String {
    if is_in_loop { format!("{COLLECT}({member})") } else { member }
}

fn is_entry(head: &RuleHead, chain: &[RuleBody]) -> bool {
    let RuleHead::Func { args, assign: Some(assign), .. } = head else { return false };
    let is_true = |it: &Literal| matches!(it, Literal::Expr { expr, .. } if expr.span().text() == "true");
    matches!(&args[..], [only] if string(only).is_some())
        && is_scalar(&assign.value)
        && chain.iter().all(|body| !body.is_else && body.query.stmts.iter().all(|it| is_true(&it.literal)))
}

/// Whether the definitions of one name could give different values.
fn may_conflict(all: &[Definition]) -> bool {
    let is_constant = |value: &str| value.starts_with('"') || !value.contains(MARK);
    let values: Vec<_> = all.iter().flat_map(Definition::values).collect();
    let overlap = |(i, one): (usize, &Definition)| all[..i].iter().any(|other| !one.excludes(other));
    !values.iter().all(|value| is_constant(value) && *value == values[0])
        && (all.iter().enumerate().any(overlap) || all.iter().any(|it| it.iterates && !it.values().all(is_constant)))
}

impl Writer<'_> {
    pub(super) fn module(&mut self, module: &Module, all: &[Module]) -> Rewritten {
        let mut text = format!("package {}\n", in_data(&self.names.package).trim_start_matches("data."));
        let mut groups: Vec<(Vec<String>, Vec<Definition>)> = Vec::new();
        for rule in &module.policy {
            let name = path(head(rule).0);
            let others =
                all.iter().filter(|it| !std::ptr::eq(*it, module) && path(&it.package.refr) == self.names.package);
            let is_shared = others.flat_map(|it| &it.policy).any(|other| path(head(other).0) == name);
            self.uses.interpreter |= is_shared || !steps(head(rule).0).1.is_empty();
            match &**rule {
                Rule::Default { refr, args, value, .. } => {
                    self.uses.interpreter |= !args.is_empty();
                    let parameters =
                        if args.is_empty() { String::new() } else { format!("({})", vec!["_"; args.len()].join(", ")) };
                    text += &format!(
                        "default {}{parameters} := {}\n",
                        self.name(refr, &mut Vec::new())?,
                        self.term(value)?
                    );
                }
                Rule::Spec { span, head, bodies } => {
                    let chains = bodies.chunk_by(|_, next| next.is_else).chain(bodies.is_empty().then_some(&[][..]));
                    let definitions =
                        chains.map(|chain| self.definition(span.line, head, chain)).collect::<Rewritten<Vec<_>>>()?;
                    match groups.iter_mut().find(|(own, _)| *own == name) {
                        Some((_, known)) => known.extend(definitions),
                        None => groups.push((name, definitions)),
                    }
                }
            }
        }
        for (_, definitions) in groups {
            if definitions.iter().all(|it| it.is_entry) && !may_conflict(&definitions) {
                text += &self.table(&definitions).text();
            } else if !self.uses.interpreter
                && (may_conflict(&definitions) || definitions.iter().any(Definition::loses_else))
            {
                text += &self.collecting(&definitions).text();
            } else {
                text.extend(definitions.into_iter().map(Definition::text));
            }
        }
        Ok(text)
    }

    fn table(&mut self, all: &[Definition]) -> Definition {
        let entries = all.iter().flat_map(|it| it.constants.iter().flatten().zip(it.values()));
        let (entries, value) =
            (Vec::from_iter(entries.map(|(key, value)| format!("{key}: {value}"))), self.names.fresh("value"));
        let lookup = format!("{value} = {{{}}}[{MARK}{PARAMETER}0_]", entries.join(", "));
        Definition::single(&all[0], value, vec![lookup])
    }

    /// Binds the variables of a set's member to the only strings that are asked for.
    fn narrow(&mut self, head: &RuleHead, lines: &mut Vec<String>) {
        let RuleHead::Set { refr, key: Some(key), .. } = head else { return };
        let Expr::Object { fields, .. } = &**key else { return };
        let rule = in_data(&[self.names.package.clone(), path(refr)].concat());
        for (field, name) in fields.iter().filter_map(|(_, field, value)| string(field).zip(variable(value))) {
            let is_free = self.names.global(name).is_none() && self.names.locals.iter().all(|(own, _)| own != name);
            if let Some(values) = self.demands.values(&rule, field).filter(|_| is_free && steps(refr).1.is_empty()) {
                let new = self.names.declare(name);
                lines.push(Self::assignment(&new, &format!("{}[_]", serde_json::json!(values))));
                self.names.bound.push(new);
            }
        }
    }

    /// One definition for all, which gathers the values of each body in a set. A function first looks whether it has been called
    /// with the same arguments.
    fn collecting(&mut self, all: &[Definition]) -> Definition {
        let (mut lines, mut sets) = (Vec::new(), Vec::new());
        for definition in all {
            let first = sets.len();
            for (value, body) in definition.branches.iter().cloned() {
                let (set, earlier) =
                    (self.names.fresh("values"), sets[first..].iter().map(|it| format!("count({it}) == 0")));
                lines.push(format!(
                    "{set} := {{{} | {}}}",
                    collected(value.unwrap_or_default(), definition.iterates),
                    Self::sequence(earlier.chain(body).collect())
                ));
                sets.push(set);
            }
        }
        let value = self.names.fresh("value");
        self.uses.collected += 1;
        let arguments = (0..all[0].constants.len()).map(|i| format!(", {MARK}{PARAMETER}{i}_")).collect::<String>();
        let is_recalled = !arguments.is_empty() && !self.uses.with;
        let call = if is_recalled { format!("[{}{arguments}]", self.uses.collected) } else { "null".to_owned() };
        lines.push(format!("{value} = {ONLY}([{call}, {}])", sets.join(", ")));
        let mut single = Definition::single(&all[0], value, lines);
        if is_recalled {
            let known = self.names.fresh("known");
            single.branches.insert(0, (Some(known.clone()), vec![format!("{known} = {RECALL}({call})")]));
        }
        single
    }

    fn definition(&mut self, line: u32, head: &RuleHead, chain: &[RuleBody]) -> Rewritten<Definition> {
        let written = if let RuleHead::Func { args, .. } = head { &args[..] } else { &[] };
        let (parameters, unpacking) = self.parameters(written)?;
        let constants = written.iter().map(|it| self.term(it).ok().filter(|_| is_scalar(it))).collect();
        let mut definition = Definition {
            line,
            head: String::new(),
            branches: Vec::new(),
            constants,
            iterates: false,
            is_entry: is_entry(head, chain),
        };
        let shared = self.names.locals.len();
        self.iterates = false;
        for body in chain.iter().map(Some).chain(chain.is_empty().then_some(None)) {
            let mut lines = unpacking.clone();
            self.narrow(head, &mut lines);
            if let Some(body) = body {
                self.statements(&body.query, &mut lines)?;
            }
            let value = match (body.filter(|it| it.is_else), head) {
                (Some(body), _) => Some(self.value(&body.assign, &mut lines)?),
                (None, RuleHead::Set { refr, key: Some(key), .. }) => {
                    let (name, key) = (self.name(refr, &mut lines)?, self.simple(key, &mut lines)?);
                    definition.head = format!("{name} contains {}", collected(key, self.iterates));
                    None
                }
                (None, RuleHead::Set { refr, key: None, .. }) => {
                    let name = self.name(refr, &mut lines)?;
                    definition.head = name
                        .rsplit_once('.')
                        .map_or(name.clone(), |(set, member)| format!("{set} contains {member:?}"));
                    None
                }
                (None, RuleHead::Compr { refr, assign, .. } | RuleHead::Func { refr, assign, .. }) => {
                    definition.head = self.name(refr, &mut lines)? + &parameters;
                    let is_partial = steps(refr).1.iter().any(|step| matches!(step, Step::Index(_)));
                    Some(collected(self.value(assign, &mut lines)?, is_partial))
                }
            };
            lines.append(&mut self.checks);
            definition.branches.push((value, lines));
            self.names.locals.truncate(shared);
        }
        self.names.locals.clear();
        self.names.bound.clear();
        self.names.used.clear();
        Ok(Definition { iterates: self.iterates, ..definition })
    }

    /// The list of parameters, which is the same in every definition, and the statements that match them to the patterns
    /// that were written.
    fn parameters(&mut self, written: &[Ref<Expr>]) -> Rewritten<(String, Vec<String>)> {
        let (names, mut lines): (Vec<_>, _) =
            ((0..written.len()).map(|i| format!("{MARK}{PARAMETER}{i}_")).collect(), Vec::new());
        for (pattern, name) in written.iter().zip(&names) {
            match variable(pattern).filter(|it| *it == "_" || self.names.locals.iter().all(|(own, _)| own != it)) {
                Some(own) => self.names.locals.push((own.to_owned(), name.clone())),
                None => {
                    self.names.declare_all(pattern, 0);
                    let text = self.pattern(pattern)?;
                    lines.extend(Self::unification(pattern, text, name));
                }
            }
        }
        self.names.bound.extend(names.iter().cloned());
        Ok((if names.is_empty() { String::new() } else { format!("({})", names.join(", ")) }, lines))
    }

    fn name(&mut self, tree: &Expr, lines: &mut Vec<String>) -> Rewritten {
        let (root, steps) = steps(tree);
        let mut text = spelt(variable(root).unwrap_or_default());
        for step in steps {
            text += &match step {
                Step::Field(name) => field(&spelt(name)),
                Step::Index(key) => format!("[{}]", self.simple(key, lines)?),
            };
        }
        Ok(text)
    }

    fn value(&mut self, assign: &Option<RuleAssign>, lines: &mut Vec<String>) -> Rewritten {
        assign.as_ref().map_or(Ok("true".into()), |assign| self.simple(&assign.value, lines))
    }
}
