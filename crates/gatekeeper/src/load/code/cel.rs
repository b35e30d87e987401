//! Reduces a template's CEL to terms.

use serde_json::Value as Json;
use tollgate_cel::syntax::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, Syntax, operators as op, string};

use super::Reading;
use super::flow::{Contents, Flow, Term};

#[derive(Default)]
struct Reader {
    flow: Flow,
    /// The number of the current expression, which keeps its loop variables apart from those of others.
    scope: usize,
}

/// `code` has `variables`, `matchConditions` and `validations`. Their messages are not read.
pub(super) fn read(code: &Json) -> Reading {
    // Parsing is slow, and most templates never look at the operation.
    if !code.to_string().contains("operation") {
        return Reading::default();
    }
    let entries = |list: &str| code[list].as_array().into_iter().flatten();
    let mut reader = Reader::default();
    reader.flow.define("variables.params".into(), Term::Leaf(Contents::PARAMETERS));
    for variable in entries("variables") {
        let term = reader.expression(variable);
        reader.flow.define(format!("variables.{}", variable["name"].as_str().unwrap_or_default()), term);
    }
    let mut violation: Vec<_> = entries("matchConditions").map(|it| reader.expression(it)).collect();
    violation.extend(entries("validations").map(|it| reader.expression(it).negated()));
    Reading { compared: reader.flow.compared_with_operation(&Term::Conditions(violation)), inventory: Vec::new() }
}

fn boolean(tree: &IdedExpr) -> Option<bool> {
    if let Expr::Literal(LiteralValue::Boolean(flag)) = &tree.expr { Some(*flag.inner()) } else { None }
}

impl Reader {
    fn expression(&mut self, entry: &Json) -> Term {
        self.scope += 1;
        let syntax = Syntax::parse(entry["expression"].as_str().unwrap_or_default());
        syntax.map_or_else(|_| Term::constant(), |syntax| self.term(syntax.tree()))
    }

    fn terms<'t>(&mut self, trees: impl IntoIterator<Item = &'t IdedExpr>) -> Vec<Term> {
        trees.into_iter().map(|tree| self.term(tree)).collect()
    }

    fn term(&mut self, tree: &IdedExpr) -> Term {
        match &tree.expr {
            _ if let Some(text) = string(tree) => Term::Leaf(Contents::of_text(text)),
            Expr::Ident(name) if name == "request" => Term::Leaf(Contents::REVIEW),
            Expr::Ident(name) if name == "params" => Term::Leaf(Contents::PARAMETERS),
            Expr::Ident(name) => Term::Name(format!("{}/{name}", self.scope)),
            Expr::Select(select) => self.field(&select.operand, &select.field),
            Expr::Call(call) => self.call(call),
            Expr::List(list) => Term::Made(self.terms(&list.elements)),
            Expr::Map(map) => {
                let entries = map.entries.iter().filter_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => Some([&entry.key, &entry.value]),
                    EntryExpr::StructField(_) => None,
                });
                Term::Made(self.terms(entries.flatten()))
            }
            _ => Term::constant(),
        }
    }

    fn field(&mut self, operand: &IdedExpr, name: &str) -> Term {
        match &operand.expr {
            Expr::Ident(root) if root == "variables" => Term::Name(format!("variables.{name}")),
            _ => self.term(operand).field(name),
        }
    }

    fn call(&mut self, call: &CallExpr) -> Term {
        match (&*call.func_name, call.target.as_deref(), &call.args[..]) {
            (op::LOGICAL_AND | op::LOGICAL_OR, _, operands) => Term::Conditions(self.terms(operands)),
            (op::LOGICAL_NOT, _, [operand]) => self.term(operand).negated(),
            (op::NOT_EQUALS, _, operands) => Term::Test(self.terms(operands)).negated(),
            (op::INDEX | op::OPT_INDEX | op::OPT_SELECT, _, [operand, key]) if let Some(name) = string(key) => {
                self.field(operand, name)
            }
            // With a constant branch it is an "and" or an "or".
            (op::CONDITIONAL, _, [condition, first, second])
                if let Some(is_kept) = boolean(first).or(boolean(second).map(|it| !it)) =>
            {
                let condition = self.term(condition);
                let condition = if is_kept { condition } else { condition.negated() };
                Term::Conditions(vec![condition, self.term(first), self.term(second)])
            }
            (op::CONDITIONAL | op::ADD, _, operands) => Term::Made(self.terms(operands)),
            (name @ (op::ALL | op::EXISTS | op::EXISTS_ONE | op::FILTER | op::MAP), Some(range), [item, rest @ ..])
                if let Expr::Ident(item) = &item.expr =>
            {
                let (item, range) = (format!("{}/{item}", self.scope), self.term(range));
                self.flow.define(item.clone(), range);
                let (item, rest) = (Term::Name(item), Term::Conditions(self.terms(rest)));
                match name {
                    op::ALL | op::EXISTS => Term::Conditions(vec![Term::Made(vec![item]), rest]),
                    _ => Term::Made(vec![item, rest]),
                }
            }
            (_, target, operands) => Term::Test(self.terms(target.into_iter().chain(operands))),
        }
    }
}
