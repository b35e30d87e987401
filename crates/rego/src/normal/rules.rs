//! Modules and rules.

use regorus::unstable::{Expr, Module, Ref, Rule, RuleAssign, RuleBody, RuleHead};

use super::names::{MARK, Step, field, head, in_data, path, spelt, steps, variable};
use super::terms::is_scalar;
use super::{Writer, Written};
use crate::builtins::ONLY;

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
}

impl Definition {
    fn values(&self) -> impl Iterator<Item = &str> {
        self.branches.iter().flat_map(|(value, _)| value.as_deref())
    }

    fn excludes(&self, other: &Self) -> bool {
        self.constants.iter().zip(&other.constants).any(|pair| matches!(pair, (Some(a), Some(b)) if a != b))
    }

    fn text(self) -> String {
        let branches = self.branches.into_iter().map(|(value, lines)| {
            format!("{} if {}", value.map(|it| format!(" := {it}")).unwrap_or_default(), Writer::block(lines))
        });
        format!("#{}\n{}{}\n", self.line, self.head, branches.collect::<Vec<_>>().join(" else"))
    }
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
    pub(super) fn module(&mut self, module: &Module, all: &[Module]) -> Written {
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
                        chains.map(|chain| self.definition(span.line, head, chain)).collect::<Written<Vec<_>>>()?;
                    match groups.iter_mut().find(|(own, _)| *own == name) {
                        Some((_, known)) => known.extend(definitions),
                        None => groups.push((name, definitions)),
                    }
                }
            }
        }
        for (_, definitions) in groups {
            if !self.uses.interpreter && may_conflict(&definitions) {
                text += &self.collecting(definitions).text();
            } else {
                text.extend(definitions.into_iter().map(Definition::text));
            }
        }
        Ok(text)
    }

    /// One definition for all, which gathers the values of each body in a set.
    fn collecting(&mut self, all: Vec<Definition>) -> Definition {
        let (line, head, mut lines, mut sets) = (all[0].line, all[0].head.clone(), Vec::new(), Vec::new());
        for definition in all {
            let first = sets.len();
            for (value, body) in definition.branches {
                let (set, earlier) =
                    (self.names.fresh("values"), sets[first..].iter().map(|it| format!("count({it}) == 0")));
                lines.push(format!(
                    "{set} := {{{} | {}}}",
                    value.unwrap_or_default(),
                    Self::sequence(earlier.chain(body).collect())
                ));
                sets.push(set);
            }
        }
        let value = self.names.fresh("value");
        lines.push(format!("{value} = {ONLY}([{}])", sets.join(", ")));
        Definition { line, head, branches: vec![(Some(value), lines)], constants: Vec::new(), iterates: false }
    }

    fn definition(&mut self, line: u32, head: &RuleHead, chain: &[RuleBody]) -> Written<Definition> {
        let written = if let RuleHead::Func { args, .. } = head { &args[..] } else { &[] };
        let (parameters, unpacking) = self.parameters(written)?;
        let constants = written.iter().map(|it| self.term(it).ok().filter(|_| is_scalar(it))).collect();
        let mut definition = Definition { line, head: String::new(), branches: Vec::new(), constants, iterates: false };
        let shared = self.names.locals.len();
        self.iterates = false;
        for body in chain.iter().map(Some).chain(chain.is_empty().then_some(None)) {
            let mut lines = unpacking.clone();
            if let Some(body) = body {
                self.statements(&body.query, &mut lines)?;
            }
            let value = match (body.filter(|it| it.is_else), head) {
                (Some(body), _) => Some(self.value(&body.assign, &mut lines)?),
                (None, RuleHead::Set { refr, key: Some(key), .. }) => {
                    definition.head =
                        format!("{} contains {}", self.name(refr, &mut lines)?, self.simple(key, &mut lines)?);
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
                    Some(self.value(assign, &mut lines)?)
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
    fn parameters(&mut self, written: &[Ref<Expr>]) -> Written<(String, Vec<String>)> {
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

    fn name(&mut self, tree: &Expr, lines: &mut Vec<String>) -> Written {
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

    fn value(&mut self, assign: &Option<RuleAssign>, lines: &mut Vec<String>) -> Written {
        assign.as_ref().map_or(Ok("true".into()), |assign| self.simple(&assign.value, lines))
    }
}
