//! Scalar, list, map and struct literals.

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, IdedEntryExpr, ListExpr, LiteralValue};
use tollgate_value::{Map, Struct, Value};

use super::{Compiled, Compiler, Problem, all_constant, constant, undeclared};
use crate::Frame;
use crate::error::{Eval, NO_OVERLOAD};
use crate::node::Node;
use crate::types::Type;

pub(super) fn scalar(literal: &LiteralValue) -> Value<'_> {
    match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(flag) => Value::Bool(**flag),
        LiteralValue::Int(n) => Value::Int(**n),
        LiteralValue::UInt(n) => Value::Uint(**n),
        LiteralValue::Double(n) => Value::Double(**n),
        LiteralValue::String(text) => Value::String(text),
        LiteralValue::Bytes(bytes) => Value::Bytes(bytes),
    }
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
    fn member(&mut self, tree: &'a IdedExpr, optional: bool, wanted: Type) -> Compiled<(Member, Type)> {
        let node = self.operand(tree, &if optional { Type::optional(wanted) } else { wanted })?;
        let known = match (optional, self.type_of(tree)) {
            (false, known) => known,
            (true, Type::Optional(known)) => *known,
            (true, _) => Type::Dyn,
        };
        Ok((Member { node, optional }, known))
    }

    pub(super) fn list(&mut self, id: u64, list: &'a ListExpr) -> Compiled {
        let members = list
            .elements
            .iter()
            .enumerate()
            .map(|(i, tree)| self.member(tree, list.optional_indices.contains(&i), Type::Dyn));
        let (members, types): (Vec<_>, Vec<_>) = members.collect::<Compiled<_>>()?;
        let is_constant = all_constant(members.iter().map(|member| &member.node));
        self.types.insert(id, Type::list(Type::common(types)));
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
        let type_name = type_name.map(|name| name.trim_start_matches('.'));
        let known = match type_name {
            None => Type::Dyn,
            Some("JSONPatch") => Type::parse("JSONPatch"),
            Some(name) if name.split('.').next() == Some("Object") => Type::Object,
            Some(name) => return Err(Problem(id, undeclared(name))),
        };
        let (mut entries, mut keys, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for entry in written {
            let (key, (member, value)) = match &entry.expr {
                EntryExpr::MapEntry(entry) => {
                    let key = self.expression(&entry.key)?;
                    keys.push(self.type_of(&entry.key));
                    (key, self.member(&entry.value, entry.optional, Type::Dyn)?)
                }
                EntryExpr::StructField(field) => {
                    let wanted = known.field(&field.field).map_err(|message| Problem(entry.id, message))?;
                    (constant(Value::String(&field.field)), self.member(&field.value, field.optional, wanted)?)
                }
            };
            entries.push((key, member));
            values.push(value);
        }
        self.types
            .insert(id, if type_name.is_some() { known } else { Type::map(Type::common(keys), Type::common(values)) });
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
