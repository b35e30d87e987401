//! Calls of library functions.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr};
use tollgate_value::Value;

use super::{Compiled, Compiler, Problem, all_constant, undeclared};
use crate::library::{self, Body, Style, format, lists, regex};
use crate::node::Node;
use crate::types::{self, Type};
use crate::{Error, Frame, operators};

impl<'a> Compiler<'a> {
    pub(super) fn call(&mut self, id: u64, call: &'a CallExpr) -> Compiled {
        if let Some(node) = self.operator(id, call)? {
            return Ok(node);
        }
        if let Some(node) = self.expand(id, call)? {
            return Ok(node);
        }
        let added = &self.environment.functions;
        // `sets.contains(a, b)` parses as a method of `sets`.
        let prefix = call.target.as_deref().and_then(|target| self.free_name(target));
        let qualified = prefix.map(|prefix| format!("{prefix}.{}", call.func_name));
        let qualified = qualified.filter(|name| library::find(name, Style::Global, added).is_some());
        let receiver = call.target.as_deref().filter(|_| qualified.is_none());
        let name = qualified.as_deref().unwrap_or(call.func_name.trim_start_matches('.'));
        let trees: Vec<_> = receiver.into_iter().chain(&call.args).collect();
        let operands = self.expressions(trees.iter().copied())?;
        let function = library::find(name, if receiver.is_some() { Style::Method } else { Style::Global }, added);
        if library::named(name, added).next().is_none() {
            return Err(Problem(id, undeclared(name)));
        }
        // Those that take any number of operands are checked as taking each alone.
        let is_variadic =
            function.is_some_and(|function| matches!(function.body, Body::Variadic(_))) && trees.len() > 1;
        for trees in trees.chunks(if is_variadic { 1 } else { usize::MAX }).chain(trees.is_empty().then_some(&[][..])) {
            let overloads = function.iter().flat_map(|function| types::overloads(function.signatures));
            self.check_call(id, name, overloads, trees, usize::from(receiver.is_some()))?;
        }
        let function = function.ok_or_else(|| Problem(id, undeclared(name)))?;
        if is_variadic {
            self.types.remove(&id);
        }
        if name == "format" {
            self.check_template(&trees, &operands)?;
        }
        let body = match (name, trees.first().map(|tree| self.type_of(tree))) {
            ("sum", Some(Type::List(item))) => lists::sum_of(&item).map_or(function.body, Body::Value),
            _ => function.body,
        };
        let is_constant = all_constant(&operands) && !matches!(body, Body::Unpredictable(_) | Body::OfHost);
        let node = self
            .apply(function.name, body, operands)
            .map_err(|message| Problem(call.args.last().map_or(id, |arg| arg.id), message))?;
        // kube-apiserver refuses a policy in which a literal cannot be converted.
        let is_conversion = matches!(name, "bool" | "double" | "duration" | "int" | "string" | "timestamp" | "uint");
        if is_conversion && matches!(call.args[..], [IdedExpr { expr: Expr::Literal(_), .. }]) {
            return self.try_fold(node).map_err(|(_, message)| Problem(id, message));
        }
        Ok(self.fold_if(is_constant, node))
    }

    /// A literal template must suit a literal list.
    fn check_template(&self, trees: &[&IdedExpr], operands: &[Node]) -> Compiled<()> {
        let (
            [template @ IdedExpr { expr: Expr::Literal(_), .. }, IdedExpr { expr: Expr::List(list), .. }],
            Some(Value::String(text)),
        ) = (trees, operands[0].constant())
        else {
            return Ok(());
        };
        let types: Vec<_> = list.elements.iter().map(|tree| self.type_of(tree)).collect();
        format::check(text, &types)
            .map_err(|(position, message)| Problem(list.elements.get(position).unwrap_or(template).id, message))
    }

    fn apply(&mut self, name: &'static str, body: Body, operands: Vec<Node>) -> Result<Node, String> {
        Ok(match body {
            Body::Value(function) | Body::Unpredictable(function) => {
                with_operands(operands, (), move |(), frame, values| {
                    function(frame, values).map_err(|error| explain(frame, error, name, values))
                })
            }
            Body::OfHost => with_operands(operands, (), move |(), frame, values| {
                frame.host()?.call(name, frame, values).map_err(|error| explain(frame, error, name, values))
            }),
            Body::Variadic(function) => Node::value(operands, move |operands, frame| {
                let mut values = frame.buffer(operands.len())?;
                for operand in operands {
                    values.push(operand.eval(frame)?);
                }
                function(frame, &values).map_err(|error| explain(frame, error, name, &values))
            }),
            Body::Regex(function) => {
                let literal = operands.get(1).and_then(Node::constant).and_then(|pattern| pattern.as_str());
                if literal.is_none() && self.environment.is_confined {
                    return Err("a regular expression must be a plain string in this kind of policy".into());
                }
                let literal = literal.map(|text| self.literal_pattern(text)).transpose()?;
                with_operands(operands, literal, move |literal, frame, values| {
                    let result = regex::call(frame, name, literal.as_deref(), values, function);
                    result.map_err(|error| if literal.is_some() { error } else { explain(frame, error, name, values) })
                })
            }
        })
    }
}

/// Words the lack of an overload as kube-apiserver does for this function.
#[cold]
fn explain<'a>(frame: &Frame<'a>, error: Error<'a>, name: &str, operands: &[Value<'a>]) -> Error<'a> {
    match (name, operands) {
        _ if !error.is_no_overload() => error,
        ("contains" | "startsWith" | "endsWith", _) => error,
        ("size" | "matches" | "sort", [first, ..]) => operators::unfit(frame, name, first, false),
        ("flatten", [first, rest @ ..]) => {
            let first = if let Value::Map(_) = first { "map(dyn, dyn)" } else { first.type_name() };
            frame
                .error(format_args!("no such overload: {first}.flatten({})", rest.first().map_or("", Value::type_name)))
        }
        _ => {
            let types: Vec<_> = operands.iter().map(Value::type_name).collect();
            frame.error(format_args!("no such overload: {name}({})", types.join(", ")))
        }
    }
}

/// Evaluates the operands into an array on the stack.
fn with_operands<S: Send + Sync + 'static>(
    operands: Vec<Node>,
    state: S,
    run: impl for<'a> Fn(&'a S, &mut crate::Frame<'a>, &[Value<'a>]) -> crate::error::Eval<'a> + Send + Sync + 'static,
) -> Node {
    Node::value((operands, state), move |(operands, state), frame| match operands.as_slice() {
        [a] => {
            let values = [a.eval(frame)?];
            run(state, frame, &values)
        }
        [a, b] => {
            let values = [a.eval(frame)?, b.eval(frame)?];
            run(state, frame, &values)
        }
        operands => {
            let mut values = [Value::Null; library::MAX_OPERANDS];
            for (value, operand) in values.iter_mut().zip(operands) {
                *value = operand.eval(frame)?;
            }
            run(state, frame, &values[..operands.len()])
        }
    })
}
