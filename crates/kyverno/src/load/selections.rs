//! Finding the request's objects in an expression.

use std::ops::Range;

use tollgate_cel::syntax::{self, Expr, IdedExpr, Syntax, Visit, operators as op};

/// Gives the place of the visited node, if it is `object` or `oldObject`, alone or as a field of `request`.
pub(super) fn object(syntax: &Syntax<'_>, visit: Visit<'_, '_>) -> Option<Range<usize>> {
    let name = match &visit.node().expr {
        Expr::Select(select) if matches!(&select.operand.expr, Expr::Ident(name) if name == "request") => {
            // `has` needs the selection as it is written.
            let is_tested =
                visit.parent().is_some_and(|it| matches!(&it.node().expr, Expr::Call(call) if call.func_name == "has"));
            Some(select.field.as_str()).filter(|_| !is_tested && !visit.is_declared("request"))?
        }
        _ => visit.free_name()?,
    };
    syntax.span(visit.node()).filter(|_| matches!(name, "object" | "oldObject"))
}

/// Kyverno gives a ValidatingPolicy an empty map for `oldObject` on a creation and for `object` on a deletion, where
/// Kubernetes gives null. This makes the ways to test for that map work, and leaves comparisons with null as they are.
pub(super) fn with_absent_objects_as_empty(expression: &str) -> String {
    syntax::rewrite(expression, |syntax, visit| {
        let span = object(syntax, visit).filter(|_| is_tested_as_map(visit))?;
        let name = &expression[span.clone()];
        Some((span, format!("({name} == null ? dyn({{}}) : {name})")))
    })
}

fn is_tested_as_map(visit: Visit<'_, '_>) -> bool {
    let Some(Expr::Call(call)) = visit.parent().map(|parent| &parent.node().expr) else { return false };
    let is_empty_map = |node: &IdedExpr| matches!(&node.expr, Expr::Map(map) if map.entries.is_empty());
    match (call.func_name.as_str(), &call.args[..]) {
        ("size", _) => true,
        (op::IN, [_, map]) => map.id == visit.node().id,
        (op::EQUALS | op::NOT_EQUALS, operands) => operands.iter().any(is_empty_map),
        _ => false,
    }
}
