//! Operators, each compiled to a closure of its own so that its common case is inlined.

use std::cmp::Ordering;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators as op};

use super::{Compiled, Compiler, all_constant};
use crate::error::Eval;
use crate::node::Node;
use crate::{Error, Frame, Value, operators};

impl<'a> Compiler<'a> {
    /// `None` if the call is not an operator.
    pub(super) fn operator(&mut self, call: &'a CallExpr) -> Compiled<Option<Node>> {
        let name = call.func_name.as_str();
        let node = match (name, call.args.as_slice()) {
            (op::LOGICAL_AND, _) => logic::<false>(self.expressions(chain(call))?),
            (op::LOGICAL_OR, _) => logic::<true>(self.expressions(chain(call))?),
            (op::LOGICAL_NOT, [operand]) => Node::predicate(self.expression(operand)?, |a, frame| Ok(!a.test(frame)?)),
            (op::NEGATE, [operand]) => {
                let operand = self.expression(operand)?;
                self.fold_if(
                    all_constant([&operand]),
                    Node::value(operand, |a, frame| operators::negate(a.eval(frame)?)),
                )
            }
            (op::CONDITIONAL, [condition, yes, no]) => {
                let branches = (self.expression(condition)?, self.expression(yes)?, self.expression(no)?);
                Node::value(branches, |(condition, yes, no), frame| {
                    if condition.test(frame)? { yes } else { no }.eval(frame)
                })
            }
            (op::OPT_SELECT, [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }])
                if let Some(variable) = self.variable(operand, field)? =>
            {
                Node::value(variable, |variable, frame| variable.eval(frame).map(|value| frame.some(value)))
            }
            (_, [a, b]) if let Some(build) = binary(name) => {
                let operands = [self.expression(a)?, self.expression(b)?];
                self.fold_if(all_constant(&operands), build(operands))
            }
            _ => return Ok(None),
        };
        Ok(Some(node))
    }
}

/// The operands of `a && b && c`, however the parser grouped them.
fn chain(call: &CallExpr) -> Vec<&IdedExpr> {
    let (mut operands, mut pending): (_, Vec<_>) = (Vec::new(), call.args.iter().rev().collect());
    while let Some(tree) = pending.pop() {
        match &tree.expr {
            Expr::Call(inner) if inner.func_name == call.func_name => pending.extend(inner.args.iter().rev()),
            _ => operands.push(tree),
        }
    }
    operands
}

/// The state of `||`, `&&`, `exists` or `all`. An error counts only if no other operand is `DECISIVE`.
#[derive(Default)]
pub(super) struct Undecided<'a, const DECISIVE: bool>(Option<Error<'a>>);

impl<'a, const DECISIVE: bool> Undecided<'a, DECISIVE> {
    /// Whether this operand settles the result.
    #[inline(always)]
    pub fn settled_by(&mut self, operand: Eval<'a, bool>) -> Eval<'a, bool> {
        match operand {
            Ok(result) => Ok(result == DECISIVE),
            Err(error) if error.halt().is_some() => Err(error),
            Err(error) => {
                self.0.get_or_insert(error);
                Ok(false)
            }
        }
    }

    #[inline(always)]
    pub fn finish(self) -> Eval<'a, bool> {
        self.0.map_or(Ok(!DECISIVE), Err)
    }
}

fn logic<const DECISIVE: bool>(operands: Vec<Node>) -> Node {
    Node::predicate(operands, |operands, frame| {
        let mut state = Undecided::<DECISIVE>::default();
        for operand in operands {
            if state.settled_by(operand.test(frame))? {
                return Ok(DECISIVE);
            }
        }
        state.finish()
    })
}

fn binary(name: &str) -> Option<fn([Node; 2]) -> Node> {
    Some(match name {
        op::EQUALS => |operands| relation(operands, operators::equal),
        op::NOT_EQUALS => |operands| relation(operands, |frame, a, b| Ok(!operators::equal(frame, a, b)?)),
        op::LESS => |operands| ordering(operands, Ordering::is_lt),
        op::LESS_EQUALS => |operands| ordering(operands, Ordering::is_le),
        op::GREATER => |operands| ordering(operands, Ordering::is_gt),
        op::GREATER_EQUALS => |operands| ordering(operands, Ordering::is_ge),
        op::IN => |operands| relation(operands, operators::contains),
        op::ADD => |operands| arithmetic(operands, operators::add),
        op::SUBSTRACT => |operands| arithmetic(operands, operators::subtract),
        op::MULTIPLY => |operands| arithmetic(operands, operators::multiply),
        op::DIVIDE => |operands| arithmetic(operands, operators::divide),
        op::MODULO => |operands| arithmetic(operands, operators::remainder),
        op::INDEX => |operands| arithmetic(operands, |frame, a, b| operators::index(frame, *a, *b)),
        op::OPT_INDEX | op::OPT_SELECT => {
            |operands| arithmetic(operands, |frame, a, b| operators::lookup(frame, *a, *b).map(Value::Optional))
        }
        _ => return None,
    })
}

fn relation(
    operands: [Node; 2],
    apply: impl for<'a> Fn(&mut Frame<'a>, &Value<'a>, &Value<'a>) -> Eval<'a, bool> + Send + Sync + 'static,
) -> Node {
    Node::predicate(operands, move |[a, b], frame| {
        let (a, b) = (a.eval(frame)?, b.eval(frame)?);
        apply(frame, &a, &b)
    })
}

fn ordering(operands: [Node; 2], holds: impl Fn(Ordering) -> bool + Send + Sync + 'static) -> Node {
    relation(operands, move |frame, a, b| operators::compare(frame, a, b).map(&holds))
}

fn arithmetic(
    operands: [Node; 2],
    apply: impl for<'a> Fn(&mut Frame<'a>, &Value<'a>, &Value<'a>) -> Eval<'a> + Send + Sync + 'static,
) -> Node {
    Node::value(operands, move |[a, b], frame| {
        let (a, b) = (a.eval(frame)?, b.eval(frame)?);
        apply(frame, &a, &b)
    })
}
