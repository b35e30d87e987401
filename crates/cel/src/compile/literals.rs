//! Scalar, list, map and struct literals.

use cel::common::ast::{EntryExpr, IdedEntryExpr, ListExpr, LiteralValue};

use super::{Compiled, Compiler, Problem, all_constant, constant, undeclared};
use crate::error::{Eval, NO_OVERLOAD};
use crate::node::Node;
use crate::{Frame, Map, Struct, Value};

pub(super) fn scalar(literal: &LiteralValue) -> Node {
    constant(match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(flag) => Value::Bool(**flag),
        LiteralValue::Int(n) => Value::Int(**n),
        LiteralValue::UInt(n) => Value::Uint(**n),
        LiteralValue::Double(n) => Value::Double(**n),
        LiteralValue::String(text) => Value::String(text),
        LiteralValue::Bytes(bytes) => Value::Bytes(bytes),
    })
}

/// A list item or a map value. One that is marked with `?` is left out when it has no value.
struct Member {
    node: Node,
    optional: bool,
}

impl Member {
    fn eval<'a>(&'a self, frame: &mut Frame<'a>) -> Eval<'a, Option<Value<'a>>> {
        match (self.optional, self.node.eval(frame)?) {
            (false, value) => Ok(Some(value)),
            (true, Value::Optional(value)) => Ok(value.copied()),
            (true, _) => Err(NO_OVERLOAD),
        }
    }
}

impl<'a> Compiler<'a> {
    pub(super) fn list(&mut self, list: &'a ListExpr) -> Compiled {
        let nodes = self.expressions(&list.elements)?;
        let is_constant = all_constant(&nodes);
        let mut members: Vec<_> = nodes.into_iter().map(|node| Member { node, optional: false }).collect();
        list.optional_indices.iter().for_each(|i| members[*i].optional = true);
        let node = Node::value(members, |members, frame| {
            let mut items = frame.buffer(members.len())?;
            for member in members {
                items.extend(member.eval(frame)?);
            }
            Ok(Value::List(items.into_bump_slice()))
        });
        Ok(self.fold_if(is_constant, node))
    }

    /// A map, or a struct if it has a type name.
    pub(super) fn entries(&mut self, id: u64, type_name: Option<&str>, written: &'a [IdedEntryExpr]) -> Compiled {
        if let Some(name) =
            type_name.filter(|name| !matches!(*name, "JSONPatch" | "Object") && !name.starts_with("Object."))
        {
            return Err(Problem(id, undeclared(name)));
        }
        let mut entries = Vec::new();
        for entry in written {
            let (key, value, optional) = match &entry.expr {
                EntryExpr::MapEntry(entry) => (self.expression(&entry.key)?, &entry.value, entry.optional),
                EntryExpr::StructField(field) => {
                    let name = field.field.as_str();
                    if type_name == Some("JSONPatch") && !matches!(name, "op" | "path" | "from" | "value") {
                        return Err(Problem(entry.id, format!("undefined field '{name}'")));
                    }
                    (constant(Value::String(name)), &field.value, field.optional)
                }
            };
            entries.push((key, Member { node: self.expression(value)?, optional }));
        }
        let is_constant = all_constant(entries.iter().flat_map(|(key, member)| [key, &member.node]));
        let node = Node::value((type_name.map(str::to_owned), entries), |(type_name, entries), frame| {
            let mut built = frame.buffer(entries.len())?;
            for (key, member) in entries {
                let key = key.eval(frame)?;
                if !Map::is_key(&key) {
                    return Err(frame.error(format_args!("unsupported key type: {}", key.type_name())));
                }
                built.extend(member.eval(frame)?.map(|value| (key, value)));
            }
            let fields = Map::distinct(built.into_bump_slice_mut());
            Ok(match type_name {
                Some(name) => Value::Struct(frame.arena.alloc(Struct { name, fields })),
                None => Value::Map(fields),
            })
        });
        Ok(self.fold_if(is_constant, node))
    }
}
