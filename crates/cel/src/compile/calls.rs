//! Calls of library functions.

use cel::common::ast::CallExpr;

use super::{Compiled, Compiler, Problem, all_constant, undeclared};
use crate::Value;
use crate::library::{self, Body, Style, regex};
use crate::node::Node;

impl<'a> Compiler<'a> {
    pub(super) fn call(&mut self, id: u64, call: &'a CallExpr) -> Compiled {
        if let Some(node) = self.operator(call)? {
            return Ok(node);
        }
        if let Some(node) = self.expand(call)? {
            return Ok(node);
        }
        // `sets.contains(a, b)` parses as a method of `sets`.
        let prefix = call.target.as_deref().and_then(|target| self.free_name(target));
        let qualified = prefix.map(|prefix| format!("{prefix}.{}", call.func_name)).filter(|name| library::has(name));
        let receiver = call.target.as_deref().filter(|_| qualified.is_none());
        let name = qualified.as_deref().unwrap_or(call.func_name.trim_start_matches('.'));
        let operands = self.expressions(receiver.into_iter().chain(&call.args))?;
        let style = if receiver.is_some() { Style::Method } else { Style::Global };
        let Some(body) = library::find(name, style, operands.len()) else {
            let message = match library::has(name) {
                true => format!("found no matching overload for '{name}' applied to {} arguments", call.args.len()),
                false => undeclared(name),
            };
            return Err(Problem(id, message));
        };
        let is_constant = all_constant(&operands);
        let node = self
            .apply(body, operands)
            .map_err(|message| Problem(call.args.last().map_or(id, |arg| arg.id), message))?;
        // kube-apiserver refuses a policy in which a literal cannot be converted.
        if is_constant && matches!(name, "bool" | "double" | "duration" | "int" | "timestamp" | "uint") {
            return self.try_fold(node).map_err(|(_, message)| Problem(id, message));
        }
        Ok(self.fold_if(is_constant, node))
    }

    fn apply(&mut self, body: Body, operands: Vec<Node>) -> Result<Node, String> {
        Ok(match body {
            Body::Value(function) => with_operands(operands, (), move |(), frame, values| function(frame, values)),
            Body::Regex(function) => {
                let literal = operands.get(1).and_then(Node::constant).and_then(|pattern| pattern.as_str());
                let literal = literal.map(|text| self.literal_pattern(text)).transpose()?;
                with_operands(operands, literal, move |literal, frame, values| {
                    regex::call(frame, literal.as_ref(), values, function)
                })
            }
        })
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
