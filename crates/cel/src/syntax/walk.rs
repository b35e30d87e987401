//! Visiting the nodes of a syntax tree, each with the nodes around it.

use super::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators as op};

/// A visit is one node, with the nodes that enclose it.
#[derive(Clone, Copy)]
pub struct Visit<'p, 't> {
    /// The root comes first, and the visited node last.
    path: &'p [&'t IdedExpr],
}

/// Gives the text of a string literal.
pub fn string(node: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &node.expr { Some(text.inner()) } else { None }
}

/// Gives the operand and the field of `a.b`, `a.?b`, `a['b']` or `a[?'b']`.
pub fn selection(node: &IdedExpr) -> Option<(&IdedExpr, &str)> {
    match &node.expr {
        Expr::Select(select) => Some((&select.operand, &select.field)),
        Expr::Call(CallExpr { func_name, args, .. }) => match (func_name.as_str(), &args[..]) {
            (op::INDEX | op::OPT_INDEX | op::OPT_SELECT, [operand, key]) => Some((operand, string(key)?)),
            _ => None,
        },
        _ => None,
    }
}

/// Gives the arguments of a macro that declare its variables.
fn declarations(call: &CallExpr) -> &[IdedExpr] {
    let count = match (call.func_name.as_str(), call.args.len()) {
        _ if call.target.is_none() => 0,
        ("all" | "exists" | "exists_one" | "existsOne", count @ (2 | 3)) => count - 1,
        ("filter" | "sortBy" | "optMap" | "optFlatMap", 2) | ("map", 2 | 3) | ("bind", 3) => 1,
        ("transformList" | "transformMap" | "transformMapEntry", 3 | 4) => 2,
        _ => 0,
    };
    &call.args[..count]
}

impl<'t> Visit<'_, 't> {
    pub fn node(&self) -> &'t IdedExpr {
        self.path[self.path.len() - 1]
    }

    pub fn parent(&self) -> Option<Self> {
        Some(Self { path: &self.path[..self.path.len() - 1] }).filter(|parent| !parent.path.is_empty())
    }

    /// Gives the node's name, if it is a name that no enclosing macro declares.
    pub fn free_name(&self) -> Option<&'t str> {
        let Expr::Ident(name) = &self.node().expr else { return None };
        Some(name.as_str()).filter(|name| !self.is_declared(name))
    }

    /// Tells whether an enclosing macro has a variable of this name.
    pub fn is_declared(&self, name: &str) -> bool {
        self.path.iter().zip(&self.path[1..]).any(|(outer, inner)| {
            let Expr::Call(call) = &outer.expr else { return false };
            let position = call.args.iter().position(|argument| argument.id == inner.id);
            // The value of `cel.bind` is outside its variable's scope.
            position.is_some_and(|position| call.func_name != "bind" || position != 1)
                && declarations(call).iter().any(|it| matches!(&it.expr, Expr::Ident(declared) if declared == name))
        })
    }

    /// If the parent selects a field from this node, this gives the parent and the field.
    pub fn selected_field(&self) -> Option<(Self, &'t str)> {
        let parent = self.parent()?;
        let (operand, field) = selection(parent.node())?;
        (operand.id == self.node().id).then_some((parent, field))
    }
}

pub(super) fn walk<'t>(path: &mut Vec<&'t IdedExpr>, visitor: &mut impl FnMut(Visit<'_, 't>)) {
    let visit = Visit { path };
    let node = visit.node();
    visitor(visit);
    let mut descend = |inner: &'t IdedExpr| {
        path.push(inner);
        walk(path, visitor);
        path.pop();
    };
    let entries = match &node.expr {
        Expr::Select(select) => return descend(&select.operand),
        Expr::Call(call) => return call.target.as_deref().into_iter().chain(&call.args).for_each(descend),
        Expr::List(list) => return list.elements.iter().for_each(descend),
        Expr::Map(map) => &map.entries,
        Expr::Struct(value) => &value.entries,
        _ => return,
    };
    for entry in entries {
        match &entry.expr {
            EntryExpr::MapEntry(entry) => [&entry.key, &entry.value].into_iter().for_each(&mut descend),
            EntryExpr::StructField(field) => descend(&field.value),
        }
    }
}
