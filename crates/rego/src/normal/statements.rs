//! The statements of a body.

use regorus::unstable::{AssignOp, BoolOp, Expr, Literal, LiteralStmt, Query};

use super::names::{Meaning, Step, steps, variable};
use super::rules::collected;
use super::terms::{Before, is_scalar};
use super::{Rewritten, Writer};

/// Whether it is a pattern with an object in it, and not just a constant.
pub(super) fn has_object(tree: &Expr) -> bool {
    fn has_variable(tree: &Expr) -> bool {
        match tree {
            Expr::Array { items, .. } => items.iter().any(|item| has_variable(item)),
            Expr::Object { fields, .. } => fields.iter().any(|(.., value)| has_variable(value)),
            other => variable(other).is_some(),
        }
    }
    match tree {
        Expr::Array { items, .. } => items.iter().any(|item| has_object(item)),
        other => matches!(other, Expr::Object { .. }) && has_variable(other),
    }
}

impl Writer<'_> {
    pub(super) fn block(lines: Vec<String>) -> String {
        format!("{{\n{}\n}}", Self::sequence(lines))
    }

    pub(super) fn sequence(lines: Vec<String>) -> String {
        if lines.is_empty() { "true".into() } else { lines.join(";\n") }
    }

    /// What they declare stays in scope.
    pub(super) fn statements(&mut self, query: &Query, lines: &mut Vec<String>) -> Rewritten<()> {
        for LiteralStmt { span, literal, with_mods, .. } in &query.stmts {
            let mut modifiers = String::new();
            for it in with_mods {
                self.uses.with = true;
                modifiers += &format!(" with {} as {}", self.target(&it.refr)?, self.term(&it.r#as)?);
            }
            let mut own = Vec::new();
            let last = self.statement(literal, &mut own)?;
            let all = own.into_iter().chain(last).chain(std::mem::take(&mut self.checks));
            lines.extend(all.map(|line| format!("\n#{}\n{line}{modifiers}", span.line)));
        }
        Ok(())
    }

    fn statement(&mut self, literal: &Literal, before: &mut Vec<String>) -> Rewritten<Option<String>> {
        let outer = self.names.locals.len();
        Ok(Some(match literal {
            Literal::SomeVars { vars, .. } => {
                vars.iter().for_each(|name| drop(self.names.declare(name.text())));
                return Ok(None);
            }
            // As an index, since the interpreter fails on what is no collection.
            Literal::SomeIn { key, value, collection, .. } => {
                let (collection, names) =
                    (self.named(collection, before)?, ["key", "item"].map(|it| self.names.fresh(it)));
                before.push(format!("{} := {collection}[{}]", names[1], if key.is_some() { &names[0] } else { "_" }));
                for (pattern, name) in
                    [key.as_ref(), Some(value)].into_iter().zip(names).filter_map(|(it, name)| Some((it?, name)))
                {
                    self.names.declare_all(pattern, outer);
                    let text = self.pattern(pattern)?;
                    before.extend(Self::declaration(pattern, text, &name));
                }
                self.iterates = true;
                return Ok(None);
            }
            // As a search for an item that fails, since regorus does not see what the body of an `every` needs.
            Literal::Every { key, value, domain, query, .. } => {
                let domain = self.named(domain, before)?;
                let index = key.as_ref().map_or("_".to_owned(), |name| self.names.declare(name.text()));
                let item = self.names.declare(value.text());
                self.names.bound.extend([index.clone(), item.clone()]);
                let mut one = String::new();
                let body = Self::sequence(self.nested(outer, |this, lines| {
                    this.statements(query, lines).map(|()| one = collected("1".into(), this.iterates))
                })?);
                before.push(format!("{{\"array\", \"object\", \"set\"}}[type_name({domain})]"));
                format!("count([1 | {item} := {domain}[{index}]; count([{one} | {body}]) == 0]) == 0")
            }
            Literal::Expr { expr, .. } => match &**expr {
                Expr::AssignExpr { op, lhs, rhs, .. } => {
                    let (pattern, other) = if has_object(rhs) && *op == AssignOp::Eq && !has_object(lhs) {
                        (rhs, lhs)
                    } else {
                        (lhs, rhs)
                    };
                    let walked = if let Expr::Call { fcn, params, .. } = &**other
                        && variable(fcn) == Some("walk")
                    {
                        params.first()
                    } else {
                        None
                    };
                    self.iterates |= walked.is_some();
                    let value = match walked {
                        Some(root) => self.term(root)?,
                        None if has_object(pattern) && !has_object(other) => self.simple(other, before)?,
                        None => self.term(other)?,
                    };
                    if *op == AssignOp::ColEq {
                        self.names.declare_all(pattern, outer);
                    }
                    let text = self.pattern(pattern)?;
                    before.extend(match op {
                        _ if walked.is_some() => vec![format!("walk({value}, {text})")],
                        AssignOp::ColEq => Self::declaration(pattern, text, &value),
                        AssignOp::Eq => Self::unification(pattern, text, &value),
                    });
                    return Ok(None);
                }
                other => self.bare(other, &mut None)?,
            },
            // An operand that is undefined fails the body, unless it is a reference on one side of an equality.
            Literal::NotExpr { expr, .. } => match &**expr {
                Expr::AssignExpr { lhs, rhs, .. } | Expr::BoolExpr { op: BoolOp::Eq, lhs, rhs, .. } => {
                    format!("not {} == {}", self.side(lhs, before)?, self.side(rhs, before)?)
                }
                other => format!("not {}", self.bare(other, &mut Some(before))?),
            },
        }))
    }

    /// Writes a body inside another. The variables from `outer` on are its own.
    pub(super) fn nested(
        &mut self,
        outer: usize,
        write: impl FnOnce(&mut Self, &mut Vec<String>) -> Rewritten<()>,
    ) -> Rewritten<Vec<String>> {
        let (checks, iterates, mut lines) =
            (std::mem::take(&mut self.checks), std::mem::take(&mut self.iterates), Vec::new());
        write(self, &mut lines)?;
        lines.extend(std::mem::replace(&mut self.checks, checks));
        self.iterates = iterates;
        self.names.locals.truncate(outer);
        Ok(lines)
    }

    /// Its wildcards get names, so that it can be compared once it is matched.
    pub(super) fn pattern(&mut self, tree: &Expr) -> Rewritten {
        Ok(match tree {
            _ if variable(tree) == Some("_") => self.names.fresh("any"),
            Expr::Array { items, .. } => {
                format!("[{}]", items.iter().map(|it| self.pattern(it)).collect::<Rewritten<Vec<_>>>()?.join(", "))
            }
            Expr::Object { fields, .. } => {
                let entries =
                    fields.iter().map(|(_, key, value)| Ok(format!("{}: {}", self.term(key)?, self.pattern(value)?)));
                format!("{{{}}}", entries.collect::<Rewritten<Vec<_>>>()?.join(", "))
            }
            _ => self.term(tree)?,
        })
    }

    /// The virtual machine lets `:=` take an undefined value. No other variable has the name, so `=` means the same.
    pub(super) fn assignment(name: &str, value: &str) -> String {
        format!("{name} = {value}")
    }

    /// Matches a pattern that was just declared. Unless it is a variable, `value` must be simple.
    pub(super) fn declaration(pattern: &Expr, text: String, value: &str) -> Vec<String> {
        if variable(pattern).is_some() {
            vec![Self::assignment(&text, value)]
        } else {
            Self::unification(pattern, text, value)
        }
    }

    /// The virtual machine lets an object have more fields than its pattern.
    pub(super) fn unification(pattern: &Expr, text: String, value: &str) -> Vec<String> {
        let signs = if has_object(pattern) { &["=", "=="][..] } else { &["="] };
        signs.iter().map(|sign| format!("{text} {sign} {value}")).collect()
    }

    fn side(&mut self, tree: &Expr, before: &mut Vec<String>) -> Rewritten {
        match tree {
            Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } => self.bare(tree, &mut Some(before)),
            _ => self.simple(tree, before),
        }
    }

    /// A variable or a constant with the term's value, for which it may add a statement.
    pub(super) fn simple(&mut self, tree: &Expr, lines: &mut Vec<String>) -> Rewritten {
        if is_scalar(tree) { self.term(tree) } else { self.named(tree, lines) }
    }

    fn named(&mut self, tree: &Expr, lines: &mut Vec<String>) -> Rewritten {
        let text = self.term(tree)?;
        if variable(tree).is_some_and(|name| matches!(self.names.meaning(name), Meaning::Local(_))) {
            return Ok(text);
        }
        let name = self.names.fresh("value");
        self.names.bound.push(name.clone());
        lines.push(Self::assignment(&name, &text));
        Ok(name)
    }

    pub(super) fn operand(&mut self, tree: &Expr, before: &mut Before<'_>) -> Rewritten {
        match before {
            Some(lines) => self.simple(tree, lines),
            None => self.term(tree),
        }
    }

    /// What `with` replaces.
    fn target(&mut self, tree: &Expr) -> Rewritten {
        let (root, steps) = steps(tree);
        match variable(root).and_then(|name| self.names.global(name)) {
            Some(_) if steps.iter().all(|step| matches!(step, Step::Field(_))) => self.term(tree),
            _ => Err(super::problem(tree.span(), "`with` can replace only input and data")),
        }
    }
}
