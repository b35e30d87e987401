//! Operators, each compiled to a closure of its own so that its common case is inlined.

use std::cmp::Ordering;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators as op};
use tollgate_value::{Name, Value};

use super::{Compiled, Compiler, Problem, all_constant};
use crate::error::Eval;
use crate::node::Node;
use crate::types::{self, BOOL, Type};
use crate::{Error, Frame, operators};

impl<'a> Compiler<'a> {
    /// `None` if the call is not an operator.
    pub(super) fn operator(&mut self, id: u64, call: &'a CallExpr) -> Compiled<Option<Node>> {
        let name = call.func_name.as_str();
        let node = match (name, call.args.as_slice()) {
            (op::LOGICAL_AND | op::LOGICAL_OR, _) => {
                let operands =
                    chain(call).into_iter().map(|tree| self.operand(tree, &BOOL)).collect::<Compiled<_>>()?;
                let node = if name == op::LOGICAL_OR { logic::<true>(operands) } else { logic::<false>(operands) };
                return Ok(Some(self.typed(id, BOOL, node)));
            }
            (op::LOGICAL_NOT, [operand]) => Node::predicate(self.expression(operand)?, |a, frame| Ok(!a.test(frame)?)),
            (op::NEGATE, [operand]) => {
                let operand = self.expression(operand)?;
                let is_constant = all_constant([&operand]);
                let node = Node::value(operand, |a, frame| a.eval(frame).and_then(|a| operators::negate(frame, a)));
                self.fold_if(is_constant, node)
            }
            (op::CONDITIONAL, [condition, yes, no]) => {
                let branches = (self.expression(condition)?, self.expression(yes)?, self.expression(no)?);
                Node::value(branches, |(condition, yes, no), frame| {
                    if condition.test(frame)? { yes } else { no }.eval(frame)
                })
            }
            (op::OPT_SELECT, [operand, key @ IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }]) => {
                return self.optional_field(id, operand, key, field).map(Some);
            }
            (_, [a, b]) if let Some(build) = binary(name) => {
                let operands = [self.expression(a)?, self.expression(b)?];
                match (name, operands[1].constant()) {
                    // kube-apiserver does not evaluate the item then, so its error does not count.
                    (op::IN, Some(Value::List([]))) if matches!(&b.expr, Expr::List(list) if list.elements.is_empty()) => {
                        Node::predicate((), |(), _| Ok(false))
                    }
                    (op::IN, Some(Value::List(items)))
                        if operands[0].constant().is_none()
                            && let Some(texts) = short_texts(items) =>
                    {
                        let [item, _] = operands;
                        is_among(item, texts, true)
                    }
                    _ => self.fold_if(all_constant(&operands), build(operands)),
                }
            }
            _ => return Ok(None),
        };
        self.check_call(
            id,
            name,
            signatures(name).iter().flat_map(|it| types::overloads(it)),
            &Vec::from_iter(&call.args),
            0,
        )?;
        Ok(Some(node))
    }

    /// `operand.?field`.
    fn optional_field(&mut self, id: u64, operand: &'a IdedExpr, key: &'a IdedExpr, field: &str) -> Compiled {
        if let Some((variable, known)) = self.variable(operand, field)? {
            let node = Node::value(variable, |variable, frame| variable.eval(frame).map(|value| frame.some(value)));
            return Ok(self.typed(id, Type::optional(known), node));
        }
        let operands = [self.expression(operand)?, self.expression(key)?];
        let container = match self.type_of(operand) {
            Type::Optional(inner) => *inner,
            other => other,
        };
        let known = container.field(field).map_err(|message| Problem(id, message))?;
        let node = self.fold_if(all_constant(&operands), optional_index(operands));
        Ok(self.typed(id, Type::optional(known), node))
    }
}

fn signatures(operator: &str) -> &'static [&'static str] {
    const WHOLE: &str = "int, int -> int; uint, uint -> uint";
    const REAL: &str = "double, double -> double";
    const SHIFTS: &str = "Duration, Duration -> Duration; Timestamp, Duration -> Timestamp";
    match operator {
        op::LOGICAL_NOT => &["bool -> bool"],
        op::NEGATE => &["int -> int; double -> double"],
        op::CONDITIONAL => &["bool, T, T -> T"],
        op::EQUALS | op::NOT_EQUALS => &["T, T -> bool"],
        op::IN => &["T, list(T) -> bool; K, map(K, T) -> bool"],
        op::ADD => &[
            WHOLE,
            REAL,
            SHIFTS,
            "Duration, Timestamp -> Timestamp; string, string -> string; bytes, bytes -> bytes; list(T), list(T) -> list(T)",
        ],
        op::SUBSTRACT => &[WHOLE, REAL, SHIFTS, "Timestamp, Timestamp -> Duration"],
        op::MULTIPLY | op::DIVIDE => &[WHOLE, REAL],
        op::MODULO => &[WHOLE],
        op::INDEX => &[
            "list(T), int -> T; map(K, T), K -> T; optional(list(T)), int -> optional(T); optional(map(K, T)), K -> dyn",
        ],
        op::OPT_INDEX => &[
            "list(T), int -> optional(T); map(K, T), K -> optional(T); optional(list(T)), int -> optional(T)",
            "optional(map(K, T)), K -> dyn",
        ],
        _ => &[
            "bool, bool -> bool; string, string -> bool; bytes, bytes -> bool",
            "Duration, Duration -> bool; Timestamp, Timestamp -> bool",
            "int, int -> bool; int, uint -> bool; int, double -> bool; uint, int -> bool; uint, uint -> bool",
            "uint, double -> bool; double, int -> bool; double, uint -> bool; double, double -> bool",
        ],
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
        op::EQUALS => equality::<true>,
        op::NOT_EQUALS => equality::<false>,
        op::LESS => |operands| ordering(op::LESS, operands, Ordering::is_lt),
        op::LESS_EQUALS => |operands| ordering(op::LESS_EQUALS, operands, Ordering::is_le),
        op::GREATER => |operands| ordering(op::GREATER, operands, Ordering::is_gt),
        op::GREATER_EQUALS => |operands| ordering(op::GREATER_EQUALS, operands, Ordering::is_ge),
        op::IN => |operands| relation(operands, operators::contains),
        op::ADD => |operands| arithmetic(operands, operators::add),
        op::SUBSTRACT => |operands| arithmetic(operands, operators::subtract),
        op::MULTIPLY => |operands| arithmetic(operands, operators::multiply),
        op::DIVIDE => |operands| arithmetic(operands, operators::divide),
        op::MODULO => |operands| arithmetic(operands, operators::remainder),
        op::INDEX => |operands| arithmetic(operands, |frame, a, b| operators::index(frame, *a, *b)),
        op::OPT_INDEX => optional_index,
        _ => return None,
    })
}

/// The items, if they are a few short strings.
pub(super) fn short_texts(items: &[Value<'_>]) -> Option<Vec<Name>> {
    let items = Some(items).filter(|items| (1..=16).contains(&items.len()))?;
    items.iter().map(|item| item.as_str().filter(|text| text.len() <= 64).map(Name::new)).collect()
}

/// Gives `if_so` if the item is one of the texts.
pub(super) fn is_among(item: Node, texts: Vec<Name>, if_so: bool) -> Node {
    Node::predicate((item, texts), move |(item, texts), frame| {
        let is_one = |it: &Value<'_>| matches!(it, Value::String(it) if texts.iter().any(|text| text.is(it)));
        match item.inspect(frame, |it| Some(is_one(it))) {
            Some(found) => Ok(found == if_so),
            None => Ok(is_one(&item.eval(frame)?) == if_so),
        }
    })
}

/// `==` or `!=`. Most compare a field with a text or a bool that is written out.
fn equality<const IF_SO: bool>(operands: [Node; 2]) -> Node {
    fn with<const IF_SO: bool, S: Send + Sync + 'static>(
        operands: [Node; 2],
        known: S,
        is_it: impl Fn(&S, &Value<'_>) -> Option<bool> + Send + Sync + 'static,
    ) -> Node {
        Node::predicate((known, operands), move |(known, operands), frame| {
            match operands[0].inspect(frame, |value| is_it(known, value)) {
                Some(is_equal) => Ok(is_equal == IF_SO),
                None => in_full::<IF_SO>(operands, frame),
            }
        })
    }

    fn in_full<'a, const IF_SO: bool>([a, b]: &'a [Node; 2], frame: &mut Frame<'a>) -> Eval<'a, bool> {
        let (a, b) = (a.eval(frame)?, b.eval(frame)?);
        if IF_SO { operators::strictly_equal(frame, &a, &b) } else { Ok(!operators::equal(frame, &a, &b)?) }
    }

    match (&operands[0], operands[1].constant()) {
        (Node::Path(_), Some(Value::String(text))) if text.len() <= 64 => {
            let text = Name::new(text);
            with::<IF_SO, _>(operands, text, |text, value| Some(text.is(value.as_str()?)))
        }
        (Node::Path(_), Some(Value::Bool(flag))) => with::<IF_SO, _>(operands, flag, |flag, value| match value {
            Value::Bool(value) => Some(value == flag),
            _ => None,
        }),
        _ => Node::predicate(operands, in_full::<IF_SO>),
    }
}

fn optional_index(operands: [Node; 2]) -> Node {
    arithmetic(operands, |frame, a, b| operators::lookup(frame, *a, *b).map(Value::Optional))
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

fn ordering(name: &'static str, operands: [Node; 2], holds: impl Fn(Ordering) -> bool + Send + Sync + 'static) -> Node {
    relation(operands, move |frame, a, b| operators::compare(frame, name, a, b).map(&holds))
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
