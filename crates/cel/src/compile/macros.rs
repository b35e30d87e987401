//! Macros: the calls that bind names or leave operands unevaluated.

use std::ops::ControlFlow;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, operators as op};
use tollgate_value::{Map, Name, Opaque, Value, prefetch};

use super::operators::{Undecided, is_among, short_texts};
use super::{Compiled, Compiler, Problem};
use crate::error::{Eval, NO_OVERLOAD};
use crate::go::{self, Plain};
use crate::library::{kyverno, lists};
use crate::node::Node;
use crate::types::{self, BOOL, INT, Type};
use crate::{Frame, operators};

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
            other if self.two_variables => {
                return Err(
                    frame.error(format_args!("unsupported comprehension range type: {}", go::type_name(&other)))
                );
            }
            other => return Err(frame.error(format_args!("got '{}', expected iterable type", go::type_name(&other)))),
        };
        for i in 0..length {
            prefetch::ahead_of(range.items(), i);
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
        let (mut elements, mut outage) = (frame.buffer(4)?, None);
        let _ = self.run(frame, 0, |frame, first| {
            frame.count(1);
            match element(frame, first) {
                Ok(Some(element)) => frame.push(&mut elements, element)?,
                Ok(None) => {}
                // The loop goes on, so that the host learns of all that is lacking and can fetch it at once.
                Err(error) if error.is_outage() => outage = outage.or(Some(error)),
                Err(error) => return Err(error),
            }
            Ok(NEXT)
        })?;
        outage.map_or(Ok(elements.into_bump_slice_mut()), Err)
    }
}

const NEXT: ControlFlow<()> = ControlFlow::Continue(());

impl<'a> Compiler<'a> {
    /// `None` if the call is not a macro.
    pub(super) fn expand(&mut self, id: u64, call: &'a CallExpr) -> Compiled<Option<Node>> {
        let (name, args) = (call.func_name.as_str(), call.args.as_slice());
        let Some(target) = call.target.as_deref() else {
            let ("has", [selection]) = (name, args) else { return Ok(None) };
            return self.has(selection).map(|node| Some(self.typed(id, BOOL, node)));
        };
        // The body's type, and the result's in terms of the first variable's and the body's.
        let (variables, build, signature): (usize, fn(Loop) -> Node, _) = match (name, args.len()) {
            ("all", n @ (2 | 3)) => (n - 1, quantifier::<false>, "K, bool -> bool"),
            ("exists", n @ (2 | 3)) => (n - 1, quantifier::<true>, "K, bool -> bool"),
            ("exists_one" | "existsOne", n @ (2 | 3)) => (n - 1, exists_one, "K, bool -> bool"),
            ("filter", 2) => (1, filter, "K, bool -> list(K)"),
            ("map", 2 | 3) => (1, transform_list, "K, T -> list(T)"),
            ("sortBy", 2) => (1, sort_by, "K, T -> dyn"),
            ("transformList", 3 | 4) => (2, transform_list, "K, T -> list(T)"),
            ("transformMap", 3 | 4) => (2, transform_map, "K, T -> map(K, T)"),
            ("transformMapEntry", 3 | 4) => (2, transform_map_entry, "dyn, map(K, T) -> map(K, T)"),
            ("optMap" | "optFlatMap", 2) => return self.opt_map(id, target, args, name == "optMap").map(Some),
            ("or" | "orValue", 1) => return self.or(id, name, target, &args[0]).map(Some),
            ("bind", 3) if self.free_name(target).as_deref() == Some("cel") => return self.bind(id, args).map(Some),
            ("holds", 1) if self.environment.is_kyverno && self.free_name(target).as_deref() == Some("tollgate") => {
                return self.holds(id, &args[0]).map(Some);
            }
            ("hasExt" | "getExt", 2)
                if self.environment.is_kyverno && self.free_name(target).as_deref() == Some("proto") =>
            {
                return self.extension_field(id, &args[0], &args[1], name == "hasExt").map(Some);
            }
            _ => return Ok(None),
        };
        let range = self.expression(target)?;
        let types = match (self.type_of(target), variables) {
            (Type::List(item), 1) => [*item, Type::Dyn],
            (Type::List(item), _) => [INT, *item],
            (Type::Map(pair), _) => *pair,
            (Type::Dyn | Type::Record(_), _) => [Type::Dyn, Type::Dyn],
            (other, _) => {
                let message = format!(
                    "expression of type '{other}' cannot be range of a comprehension (must be list, map, or dynamic)"
                );
                return Err(Problem(target.id, message));
            }
        };
        let ((names, steps), last) = (args.split_at(variables), &args[args.len() - 1]);
        let texts = range.constant().and_then(|range| short_texts(range.items()));
        let excluded = texts.zip(Self::compared_field(name, args));
        let node = self.binding(names, &types, false, |compiler, slot| {
            let before = compiler.size;
            let filter = if let [filter, _] = steps { Some(compiler.operand(filter, &BOOL)?) } else { None };
            let (body, found) = (compiler.expression(last)?, compiler.type_of(last));
            let known =
                types::result(types::overloads(signature), &[types[0].clone(), found.clone()]).ok_or_else(|| {
                    let wanted = if signature.contains("bool") { "bool" } else { "map" };
                    Problem(last.id, format!("expected type '{wanted}' but found '{found}'"))
                })?;
            let size = compiler.size - before;
            Ok(Some(compiler.typed(
                id,
                known,
                build(Loop { range, slot, two_variables: variables == 2, filter, body, size }),
            )))
        })?;
        // The loop was compiled all the same, for its errors and its types.
        match excluded {
            Some((texts, field)) => Ok(Some(is_among(self.expression(field)?, texts, false))),
            None => Ok(node),
        }
    }

    /// The `object.kind` of `.all(k, object.kind != k)`, by which many policies pass over other kinds. It needs no loop.
    fn compared_field(name: &str, args: &'a [IdedExpr]) -> Option<&'a IdedExpr> {
        let ("all", [variable, IdedExpr { expr: Expr::Call(body), .. }]) = (name, args) else { return None };
        let (op::NOT_EQUALS, [field, other]) = (body.func_name.as_str(), &body.args[..]) else { return None };
        let Expr::Select(select) = &field.expr else { return None };
        match (&variable.expr, &other.expr, &select.operand.expr) {
            (Expr::Ident(own), Expr::Ident(other), Expr::Ident(root)) if own == other && own != root => Some(field),
            _ => None,
        }
    }

    /// `cel.bind(name, value, body)`. An error of `value` counts only where `name` is used.
    fn bind(&mut self, id: u64, args: &'a [IdedExpr]) -> Compiled {
        let value = self.expression(&args[1])?;
        self.binding(&args[..1], &[self.type_of(&args[1])], true, |compiler, slot| {
            let node = Node::value((value, compiler.expression(&args[2])?), move |(value, body), frame| {
                frame.slots[slot] = match value.eval(frame) {
                    Err(error) if error.halt().is_none() => {
                        let cause = Value::String(frame.print(format_args!("{error}")));
                        frame.opaque(Opaque::Failure, &[cause, Value::Bool(error.is_outage())])
                    }
                    result => result?,
                };
                body.eval(frame)
            });
            Ok(compiler.typed(id, compiler.type_of(&args[2]), node))
        })
    }

    fn has(&mut self, selection: &'a IdedExpr) -> Compiled {
        let Expr::Select(select) = &selection.expr else {
            return Err(Problem(selection.id, "invalid argument to has() macro".into()));
        };
        if let Some((variable, _)) = self.variable(&select.operand, &select.field)? {
            return Ok(Node::predicate(variable, |variable, frame| variable.eval(frame).map(|_| true)));
        }
        let state = (self.expression(&select.operand)?, Name::new(&select.field));
        self.type_of(&select.operand).field(&select.field).map_err(|message| Problem(selection.id, message))?;
        Ok(Node::predicate(state, |(operand, field), frame| {
            let in_map =
                |it: &Value<'_>| if let Value::Map(map) = it { Some(map.named(field).is_some()) } else { None };
            if let Some(has) = operand.inspect(frame, in_map) {
                return Ok(has);
            }
            let value = operand.eval(frame)?;
            Ok(operators::lookup(frame, value, Value::String(field.as_str()))?
                .is_some_and(|it| !kyverno::is_unset(&value, it)))
        }))
    }

    /// To `proto.hasExt` and `proto.getExt`, an extension of a map is a key with dots in it.
    fn extension_field(&mut self, id: u64, map: &'a IdedExpr, name: &IdedExpr, only_tests: bool) -> Compiled {
        let key = dotted(name).filter(|key| key.contains('.'));
        let key = key.ok_or_else(|| Problem(name.id, "invalid extension field".into()))?;
        let state = (self.operand(map, &Type::map(Type::Dyn, Type::Dyn))?, key);
        let node = Node::value(state, move |(map, key), frame| {
            let (map, key) = (map.eval(frame)?, Value::String(key));
            let found = operators::lookup(frame, map, key)?;
            if only_tests {
                Ok(Value::Bool(found.is_some()))
            } else {
                found.copied().ok_or_else(|| frame.no_such_key(key))
            }
        });
        Ok(self.typed(id, if only_tests { BOOL } else { Type::Dyn }, node))
    }

    fn opt_map(&mut self, id: u64, tree: &'a IdedExpr, args: &'a [IdedExpr], wrap: bool) -> Compiled {
        let target = self.operand(tree, &Type::optional(Type::Dyn))?;
        let held = if let Type::Optional(held) = self.type_of(tree) { *held } else { Type::Dyn };
        self.binding(&args[..1], &[held], false, |compiler, slot| {
            let body = compiler.operand(&args[1], &if wrap { Type::Dyn } else { Type::optional(Type::Dyn) })?;
            let node = Node::value((target, body), move |(target, body), frame| {
                match target.eval(frame)? {
                    Value::Optional(Some(value)) => frame.slots[slot] = *value,
                    none @ Value::Optional(None) => return Ok(none),
                    other => return Err(frame.error(format_args!("no such overload: hasValue({})", other.type_name()))),
                }
                body.eval(frame).map(|result| if wrap { frame.some(result) } else { result })
            });
            let known = compiler.type_of(&args[1]);
            Ok(compiler.typed(id, if wrap { Type::optional(known) } else { known }, node))
        })
    }

    /// `tollgate.holds(condition)` is false where the condition errs. Converted exceptions use it, so that an exception
    /// which cannot be evaluated lets nothing past.
    fn holds(&mut self, id: u64, condition: &'a IdedExpr) -> Compiled {
        let node = Node::predicate(self.operand(condition, &BOOL)?, |condition, frame| match condition.test(frame) {
            Err(error) if error.halt().is_none() => Ok(false),
            result => result,
        });
        Ok(self.typed(id, BOOL, node))
    }

    fn or(&mut self, id: u64, name: &str, target: &'a IdedExpr, fallback: &'a IdedExpr) -> Compiled {
        let (operands, unwrap) = ((self.expression(target)?, self.expression(fallback)?), name == "orValue");
        let signature = if unwrap { "optional(T), T -> T" } else { "optional(T), optional(T) -> optional(T)" };
        // Kyverno's checker knows the types of fewer values than ours, and so accepts `orValue` on more of them.
        if !(unwrap && self.environment.is_kyverno) {
            self.check_call(id, name, types::overloads(signature), &[target, fallback], 1)?;
        }
        Ok(Node::value(operands, move |(target, fallback), frame| match target.eval(frame)? {
            Value::Optional(Some(value)) if unwrap => Ok(*value),
            Value::Optional(None) => fallback.eval(frame),
            // As in cel-go, what is not an optional is passed on.
            other => Ok(other),
        }))
    }
}

fn dotted(tree: &IdedExpr) -> Option<String> {
    match &tree.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(select) => Some(format!("{}.{}", dotted(&select.operand)?, select.field)),
        _ => None,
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
        let written: &[_] = frame.arena.alloc_slice_copy(&entries);
        let map = Map::distinct(entries.into_bump_slice_mut());
        if map.entries().len() < written.len() {
            let mut seen = std::collections::HashSet::new();
            let repeated = written.iter().find(|(key, _)| !seen.insert(map.get(key).map(std::ptr::from_ref)));
            let key = Plain(repeated.map_or(Value::Null, |(key, _)| *key));
            return Err(frame.error(format_args!("insert failed: key {key} already exists")));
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
