//! Macros: the calls that bind names or leave operands unevaluated.

use std::ops::ControlFlow;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr};

use super::operators::Undecided;
use super::{Compiled, Compiler, Problem};
use crate::error::{Eval, NO_OVERLOAD};
use crate::library::lists;
use crate::node::Node;
use crate::{Frame, Map, Value, operators};

/// What every comprehension has.
struct Loop {
    range: Node,
    slot: usize,
    two_variables: bool,
    filter: Option<Node>,
    body: Node,
    /// The number of nodes that one turn may evaluate.
    size: usize,
}

impl Loop {
    /// Calls `turn` with the key and the first loop variable of each element that passes the filter. kube-apiserver
    /// counts at least `cost` for a turn.
    #[inline(always)]
    fn run<'a>(
        &'a self,
        frame: &mut Frame<'a>,
        cost: usize,
        mut turn: impl FnMut(&mut Frame<'a>, Value<'a>) -> Eval<'a, ControlFlow<()>>,
    ) -> Eval<'a, ControlFlow<()>> {
        let range = self.range.eval(frame)?;
        let length = match range {
            Value::List(items) => items.len(),
            Value::Map(map) => map.entries().len(),
            other => return Err(frame.error(format_args!("got '{}', expected iterable type", other.type_name()))),
        };
        for i in 0..length {
            let (first, second) = match range {
                Value::List(items) if self.two_variables => (Value::Int(i as i64), items[i]),
                Value::List(items) => (items[i], Value::Null),
                Value::Map(map) => map.entries()[i],
                _ => break,
            };
            frame.slots[self.slot] = first;
            if self.two_variables {
                frame.slots[self.slot + 1] = second;
            }
            frame.charge(cost, self.size)?;
            if let Some(filter) = &self.filter
                && !filter.test(frame)?
            {
                continue;
            }
            if turn(frame, first)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(NEXT)
    }

    fn collect<'a, T>(
        &'a self,
        frame: &mut Frame<'a>,
        element: impl Fn(&mut Frame<'a>, Value<'a>) -> Eval<'a, Option<T>>,
    ) -> Eval<'a, &'a mut [T]> {
        let mut elements = frame.buffer(4)?;
        let _ = self.run(frame, 0, |frame, first| {
            frame.count(1);
            if let Some(element) = element(frame, first)? {
                frame.push(&mut elements, element)?;
            }
            Ok(NEXT)
        })?;
        Ok(elements.into_bump_slice_mut())
    }
}

const NEXT: ControlFlow<()> = ControlFlow::Continue(());

impl<'a> Compiler<'a> {
    /// `None` if the call is not a macro.
    pub(super) fn expand(&mut self, call: &'a CallExpr) -> Compiled<Option<Node>> {
        let (name, args) = (call.func_name.as_str(), call.args.as_slice());
        let Some(target) = call.target.as_deref() else {
            return if let ("has", [selection]) = (name, args) { self.has(selection).map(Some) } else { Ok(None) };
        };
        let (variables, build): (usize, fn(Loop) -> Node) = match (name, args.len()) {
            ("all", n @ (2 | 3)) => (n - 1, quantifier::<false>),
            ("exists", n @ (2 | 3)) => (n - 1, quantifier::<true>),
            ("exists_one" | "existsOne", n @ (2 | 3)) => (n - 1, exists_one),
            ("filter", 2) => (1, filter),
            ("map", 2 | 3) => (1, transform_list),
            ("sortBy", 2) => (1, sort_by),
            ("transformList", 3 | 4) => (2, transform_list),
            ("transformMap", 3 | 4) => (2, transform_map),
            ("transformMapEntry", 3 | 4) => (2, transform_map_entry),
            ("optMap" | "optFlatMap", 2) => return self.opt_map(target, args, name == "optMap").map(Some),
            ("or" | "orValue", 1) => return self.or(target, &args[0], name == "orValue").map(Some),
            _ => return Ok(None),
        };
        let range = self.expression(target)?;
        let (names, steps) = args.split_at(variables);
        self.binding(names, |compiler, slot| {
            let before = compiler.size;
            let filter = if let [filter, _] = steps { Some(compiler.expression(filter)?) } else { None };
            let body = compiler.expression(&args[args.len() - 1])?;
            let size = compiler.size - before;
            Ok(Some(build(Loop { range, slot, two_variables: variables == 2, filter, body, size })))
        })
    }

    fn has(&mut self, selection: &'a IdedExpr) -> Compiled {
        let Expr::Select(select) = &selection.expr else {
            return Err(Problem(selection.id, "invalid argument to has() macro".into()));
        };
        if let Some(variable) = self.variable(&select.operand, &select.field)? {
            return Ok(Node::predicate(variable, |variable, frame| variable.eval(frame).map(|_| true)));
        }
        let state = (self.expression(&select.operand)?.into_path(), select.field.clone());
        Ok(Node::predicate(state, |(path, field), frame| match path.eval(frame)? {
            Value::Map(map) => Ok(map.field(field).is_some()),
            other => Ok(operators::lookup(frame, other, Value::String(field))?.is_some()),
        }))
    }

    fn opt_map(&mut self, target: &'a IdedExpr, args: &'a [IdedExpr], wrap: bool) -> Compiled {
        let target = self.expression(target)?;
        self.binding(&args[..1], |compiler, slot| {
            Ok(Node::value((target, compiler.expression(&args[1])?), move |(target, body), frame| {
                match target.eval(frame)? {
                    Value::Optional(Some(value)) => frame.slots[slot] = *value,
                    none @ Value::Optional(None) => return Ok(none),
                    _ => return Err(NO_OVERLOAD),
                }
                body.eval(frame).map(|result| if wrap { frame.some(result) } else { result })
            }))
        })
    }

    fn or(&mut self, target: &'a IdedExpr, fallback: &'a IdedExpr, unwrap: bool) -> Compiled {
        let operands = (self.expression(target)?, self.expression(fallback)?);
        Ok(Node::value(operands, move |(target, fallback), frame| match target.eval(frame)? {
            Value::Optional(Some(value)) if unwrap => Ok(*value),
            Value::Optional(None) => fallback.eval(frame),
            // As in cel-go, what is not an optional is passed on.
            other => Ok(other),
        }))
    }
}

fn quantifier<const DECISIVE: bool>(each: Loop) -> Node {
    Node::predicate(each, |each, frame| {
        let mut state = Undecided::<DECISIVE>::default();
        let flow = each.run(frame, 3, |frame, _| {
            Ok(if state.settled_by(each.body.test(frame))? { ControlFlow::Break(()) } else { NEXT })
        })?;
        if flow.is_break() { Ok(DECISIVE) } else { state.finish() }
    })
}

fn exists_one(each: Loop) -> Node {
    Node::predicate(each, |each, frame| {
        let mut count = 0;
        let _ = each
            .run(frame, 0, |frame, _| each.body.test(frame).map(|found| count += usize::from(found)).map(|()| NEXT))?;
        Ok(count == 1)
    })
}

fn filter(each: Loop) -> Node {
    Node::value(each, |each, frame| {
        Ok(Value::List(each.collect(frame, |frame, item| Ok(each.body.test(frame)?.then_some(item)))?))
    })
}

fn transform_list(each: Loop) -> Node {
    Node::value(each, |each, frame| Ok(Value::List(each.collect(frame, |frame, _| each.body.eval(frame).map(Some))?)))
}

fn transform_map(each: Loop) -> Node {
    Node::value(each, |each, frame| {
        Ok(Value::Map(Map::new(each.collect(frame, |frame, key| Ok(Some((key, each.body.eval(frame)?))))?)))
    })
}

fn transform_map_entry(each: Loop) -> Node {
    Node::value(each, |each, frame| {
        let mut entries = frame.buffer(4)?;
        let _ = each.run(frame, 0, |frame, _| {
            let Value::Map(map) = each.body.eval(frame)? else { return Err(NO_OVERLOAD) };
            map.entries().iter().try_for_each(|entry| frame.push(&mut entries, *entry)).map(|()| NEXT)
        })?;
        let written = entries.len();
        let map = Map::distinct(entries.into_bump_slice_mut());
        if map.entries().len() < written {
            return Err(frame.error(format_args!("insert failed: key already exists")));
        }
        Ok(Value::Map(map))
    })
}

fn sort_by(each: Loop) -> Node {
    Node::value(each, |each, frame| {
        let keyed = each.collect(frame, |frame, item| Ok(Some((each.body.eval(frame)?, item))))?;
        lists::sort_by_key(frame, keyed, |(key, _)| key)?;
        frame.list(keyed.iter().map(|(_, item)| *item))
    })
}
