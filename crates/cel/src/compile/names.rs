//! What a name stands for: a loop variable, an input, one of the policy's variables, a collection or a type.

use cel::IdedExpr;
use cel::common::ast::{Expr, SelectExpr};
use tollgate_value::{Name, Opaque, Value};

use super::{Compiled, Compiler, Problem, constant, undeclared};
use crate::library::authorizer;
use crate::node::{Node, Root};
use crate::types::{self, Type};

pub(super) struct Local<'a> {
    name: &'a str,
    known: Type,
    /// Its slot may hold an [`Opaque::Failure`].
    may_fail: bool,
}

impl<'a> Compiler<'a> {
    pub(super) fn name(&mut self, id: u64, written: &str) -> Compiled {
        if let Some(position) = self.locals.iter().rposition(|local| local.name == written) {
            let (slot, Local { known, may_fail, .. }) =
                (self.environment.reserved_slots + position, &self.locals[position]);
            let node = match may_fail {
                false => Node::at(Root::Slot(slot)),
                true => Node::value((), move |(), frame| match frame.slots[slot] {
                    Value::Opaque(Opaque::Failure, [Value::String(cause), Value::Bool(true)]) => {
                        Err(frame.outage(cause))
                    }
                    Value::Opaque(Opaque::Failure, [Value::String(cause), _]) => frame.or_error(Err(cause)),
                    value => Ok(value),
                }),
            };
            return Ok(self.typed(id, known.clone(), node));
        }
        let name = written.trim_start_matches('.');
        if let Some(position) = self.input(name) {
            return Ok(self.typed(id, Type::of_input(name), Node::at(Root::Slot(position))));
        }
        let message = match name {
            _ if let Some(name) = types::named(name) => return Ok(self.type_value(id, name)),
            "authorizer" if !self.environment.is_confined => {
                self.input("request");
                return Ok(self.typed(id, Type::parse("Authorizer"), constant(authorizer::OF_REQUESTER)));
            }
            "variables" => "`variables` must be followed by the name of one".into(),
            "cluster" => "`cluster` must be followed by a name from the policy's `reads`".into(),
            _ => undeclared(name),
        };
        Err(Problem(id, message))
    }

    /// Its position. It then counts as read.
    fn input(&mut self, name: &str) -> Option<usize> {
        self.environment.inputs.iter().position(|input| *input == name).inspect(|position| self.inputs |= 1 << position)
    }

    fn type_value(&mut self, id: u64, name: &str) -> Node {
        self.typed(id, Type::Named("type"), constant(Value::Type(name)))
    }

    /// The dotted name that `tree` spells, unless it starts with a loop variable or an input.
    pub(super) fn free_name(&self, tree: &IdedExpr) -> Option<String> {
        match &tree.expr {
            Expr::Ident(name) if self.locals.iter().any(|local| local.name == name) => None,
            Expr::Ident(name) if self.environment.inputs.contains(&name.as_str()) => None,
            Expr::Ident(name) => Some(name.trim_start_matches('.').to_owned()),
            Expr::Select(select) => Some(format!("{}.{}", self.free_name(&select.operand)?, select.field)),
            _ => None,
        }
    }

    fn is_free(&self, tree: &IdedExpr, name: &str) -> bool {
        matches!(tree.expr, Expr::Ident(_)) && self.free_name(tree).as_deref() == Some(name)
    }

    /// `variables.<name>`, if `operand` is `variables`.
    pub(super) fn variable(&mut self, operand: &IdedExpr, name: &str) -> Compiled<Option<(Node, Type)>> {
        if !self.is_free(operand, "variables") {
            return Ok(None);
        }
        let variables = &self.environment.variables;
        let index = variables.iter().position(|variable| variable.name == name);
        let index = index.ok_or_else(|| Problem(operand.id, format!("undefined field '{name}'")))?;
        let program = &variables[index].program.0;
        self.inputs |= program.inputs;
        self.reach(operand.id, self.depth + program.depth)?;
        Ok(Some((Node::at(Root::Variable(index)), program.result.of_variable())))
    }

    pub(super) fn select(&mut self, tree: &'a IdedExpr, SelectExpr { operand, field, .. }: &'a SelectExpr) -> Compiled {
        if let Some((variable, known)) = self.variable(operand, field)? {
            return Ok(self.typed(tree.id, known, variable));
        }
        if field == "requestResource" && !self.environment.is_confined && self.is_free(operand, "authorizer") {
            self.input("request");
            let node = Node::value((), |(), frame| authorizer::request_resource(frame));
            return Ok(self.typed(tree.id, Type::parse("ResourceCheck"), node));
        }
        if self.is_free(operand, "cluster") {
            let position = self.environment.collections.iter().position(|name| name == field);
            let position =
                position.ok_or_else(|| Problem(tree.id, format!("'{field}' is not among the policy's `reads`")))?;
            let collection = constant(Value::Opaque(Opaque::Collection, &[Value::Int(position as i64)]));
            return Ok(self.typed(tree.id, Type::parse("Collection"), collection));
        }
        if field.starts_with(char::is_uppercase)
            && let Some(name) = self.free_name(tree).as_deref().and_then(types::named)
        {
            return Ok(self.type_value(tree.id, name));
        }
        let mut path = self.expression(operand)?.into_path();
        path.fields.push(Name::new(field));
        let known = self.type_of(operand).field(field).map_err(|message| Problem(tree.id, message))?;
        Ok(self.typed(tree.id, known, Node::Path(path)))
    }

    /// Brings variables into scope for `body`, which is given the slot of the first.
    pub(super) fn binding<T>(
        &mut self,
        names: &'a [IdedExpr],
        types: &[Type],
        may_fail: bool,
        body: impl FnOnce(&mut Self, usize) -> Compiled<T>,
    ) -> Compiled<T> {
        let outer = self.locals.len();
        for (tree, known) in names.iter().zip(types) {
            let Expr::Ident(name) = &tree.expr else {
                return Err(Problem(tree.id, "argument must be a simple name".into()));
            };
            if self.locals[outer..].iter().any(|local| local.name == name) {
                return Err(Problem(tree.id, format!("duplicate variable name: {name}")));
            }
            self.locals.push(Local { name, known: known.clone(), may_fail });
        }
        self.slots = self.slots.max(self.environment.reserved_slots + self.locals.len());
        let result = body(self, self.environment.reserved_slots + outer);
        self.locals.truncate(outer);
        result
    }
}
