//! A mutation's `Object{...}`, which is read from CEL and merged into the object by the rules of server-side apply.

use std::collections::{HashMap, HashSet};

use tollgate_value::edit::{Fields, Node};
use tollgate_value::json::{self, Unwritable};
use tollgate_value::{Arena, Map, Quoted, Value, patch};

use super::conformity::{self, Misfit, identity};
use tollgate_policy::shapes::{Form, List, Schemas, Shape};

/// This error says, in kube-apiserver's words, why the result of a mutation's expression cannot be applied.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error("type mismatch: JSONPatchType.expression should evaluate to array")]
    NotAList,
    #[error("type mismatch: JSONPatchType.expression should evaluate to array of JSONPatch, got element of {0}")]
    NotAPatch(String),
    #[error("type mismatch: the {0} of a JSONPatch must be a string")]
    NotAString(&'static str),
    #[error("JSON Patch: {0}")]
    Operation(#[from] patch::Error),
    #[error("unsupported return type from ApplyConfiguration expression: {0}")]
    NotAnObject(String),
    #[error(
        "type mismatch: unexpected type name {}, expected {}, which matches field name path from root Object type",
        Quoted(.found),
        Quoted(.expected)
    )]
    TypeName { found: String, expected: String },
    #[error(transparent)]
    Unwritable(#[from] Unwritable),
    #[error("failed to convert patch object to typed object: {0}")]
    Configuration(Misfit),
    #[error("failed to convert original object to typed object: {0}")]
    Object(Misfit),
    #[error("invalid ApplyConfiguration: may not mutate atomic arrays, maps or structs: {}", .0.join(", "))]
    Atomic(Vec<String>),
}

/// Each `Object.a.b{...}` must be named for the path at which it stands. `value` has been normalized, so it is not too deep.
pub(super) fn check_type_names(value: Value<'_>, expected: &str) -> Result<(), Unusable> {
    match value {
        Value::Struct(object) if object.name != expected => {
            Err(Unusable::TypeName { found: object.name.into(), expected: expected.into() })
        }
        Value::Struct(object) => Value::Map(object.fields)
            .fields()
            .try_for_each(|(name, field)| check_type_names(field, &format!("{expected}.{name}"))),
        Value::List(items) => items.iter().try_for_each(|item| check_type_names(*item, expected)),
        Value::Map(_) => value.fields().try_for_each(|(_, field)| check_type_names(field, expected)),
        _ => Ok(()),
    }
}

/// Gives the configuration that an expression made, and takes its size out of `budget`.
pub(super) fn read<'f>(arena: &'f Arena, result: Value<'f>, budget: &mut usize) -> Result<Value<'f>, Unusable> {
    let Value::Struct(object) = result else { return Err(Unusable::NotAnObject(result.type_name().into())) };
    let configuration = json::normalize(arena, result, budget)?;
    check_type_names(result, if object.name.starts_with("Object") { object.name } else { "Object" })?;
    // These two are always the object's own.
    let fields = configuration.fields().filter(|(name, _)| !matches!(*name, "apiVersion" | "kind"));
    let entries: Vec<_> = fields.map(|(name, value)| (Value::String(name), value)).collect();
    Ok(Value::Map(Map::new(arena.alloc_slice_copy(&entries))))
}

/// Checks that a configuration fits its schema, and changes nothing that is atomic.
pub(super) fn check(schemas: &Schemas, shape: &Shape, configuration: Value<'_>) -> Result<(), Unusable> {
    conformity::check(schemas, shape, configuration).map_err(Unusable::Configuration)?;
    let mut atomic = Vec::new();
    conformity::atomic_parts(schemas, shape, configuration, "", &mut atomic);
    if atomic.is_empty() { Ok(()) } else { Err(Unusable::Atomic(atomic)) }
}

pub(super) struct Merger<'a> {
    pub schemas: &'a Schemas,
}

/// This is an item of the list that a configuration is merged into.
enum OldItem<'k> {
    /// The configuration has no item with its key.
    Unnamed(Value<'k>),
    /// The configuration has an item with this key too.
    Named(String),
}

impl Merger<'_> {
    pub fn merge<'k: 'n, 'n>(&self, shape: &Shape, old: Value<'k>, new: Value<'n>) -> Node<'k, 'n> {
        match (self.schemas.form(shape, new), new) {
            (Form::Map { map, atomic: false }, Value::Map(_)) => {
                let mut fields = if let Value::Map(kept) = old { Fields::of(kept) } else { Fields::default() };
                for (name, value) in new.fields() {
                    fields.insert(
                        name,
                        map.field(name).map_or(Node::New(value), |shape| self.merge(shape, old.get(name), value)),
                    );
                }
                Node::Map(fields)
            }
            (Form::List(list @ List { keys: Some(_), .. }), Value::List(new)) => {
                Node::List(self.merge_items(list, old.items(), new))
            }
            _ => Node::New(new),
        }
    }

    /// The result has the new items in their order. An item that only the old list has comes as early as it can without
    /// passing the next item that both have.
    fn merge_items<'k: 'n, 'n>(&self, list: &List, old: &[Value<'k>], new: &[Value<'n>]) -> Vec<Node<'k, 'n>> {
        let key = |item: Value<'_>| identity(list, item).unwrap_or_default();
        let new: Vec<_> = new.iter().map(|item| (key(*item), *item)).collect();
        let named: HashSet<_> = new.iter().map(|(key, _)| key.clone()).collect();
        // The items that both have wait here. Of several with one key, nothing is kept.
        let mut shared = HashMap::<String, Value<'k>>::new();
        let set_aside = old.iter().map(|item| match key(*item) {
            key if named.contains(&key) => {
                shared.entry(key.clone()).and_modify(|known| *known = Value::Null).or_insert(*item);
                OldItem::Named(key)
            }
            _ => OldItem::Unnamed(*item),
        });
        let mut old = set_aside.collect::<Vec<_>>().into_iter().peekable();
        let order: Vec<_> = new.iter().map(|(key, _)| key.clone()).filter(|key| shared.contains_key(key)).collect();
        let (mut order, mut merged) = (order.into_iter().peekable(), Vec::new());
        let unnamed = |item| if let OldItem::Unnamed(item) = item { Some(Node::Kept(item)) } else { None };
        for (key, item) in new {
            while let Some(passed) = old.next_if(|it| !matches!(it, OldItem::Named(key) if Some(key) == order.peek())) {
                merged.extend(unnamed(passed));
            }
            if order.next_if_eq(&key).is_some() {
                old.next();
            }
            merged.push(self.merge(&list.items, shared.remove(&key).unwrap_or(Value::Null), item));
        }
        merged.extend(old.filter_map(unnamed));
        merged
    }
}
