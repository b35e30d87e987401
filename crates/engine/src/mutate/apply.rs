//! A mutation's `Object{...}`: read from CEL, and merged into the object by the rules of server-side apply.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;
use tollgate_value::{Quoted, Value, json};

use super::conformity::{self, identity};
use crate::schema::{Form, List, Schemas, Shape};

/// Each `Object.a.b{...}` must be named for the path at which it stands. `value` has been written, so it is not too deep.
pub(super) fn check_type_names(value: Value<'_>, expected: &str) -> Result<(), String> {
    match value {
        Value::Struct(object) if object.name != expected => Err(format!(
            "type mismatch: unexpected type name {}, expected {}, which matches field name path from root Object type",
            Quoted(object.name),
            Quoted(expected)
        )),
        Value::Struct(object) => Value::Map(object.fields)
            .fields()
            .try_for_each(|(name, field)| check_type_names(field, &format!("{expected}.{name}"))),
        Value::List(items) => items.iter().try_for_each(|item| check_type_names(*item, expected)),
        Value::Map(_) => value.fields().try_for_each(|(_, field)| check_type_names(field, expected)),
        _ => Ok(()),
    }
}

/// Its size is taken out of `budget`.
pub(super) fn read(result: Value<'_>, budget: &mut usize) -> Result<Json, String> {
    let Value::Struct(object) = result else {
        return Err(format!("unsupported return type from ApplyConfiguration expression: {}", result.type_name()));
    };
    let mut configuration = json::write(result, budget).map_err(|error| error.to_string())?;
    check_type_names(result, if object.name.starts_with("Object") { object.name } else { "Object" })?;
    // They are always the object's own.
    configuration
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|name, _| name != "apiVersion" && name != "kind"));
    Ok(configuration)
}

pub(super) struct Merger<'a> {
    pub schemas: &'a Schemas,
    /// As Kubernetes 1.34 does, refuse an object that has two items with one key.
    pub refuses_duplicates: bool,
}

impl Merger<'_> {
    pub fn apply(&self, shape: &Shape, object: &Json, configuration: Json) -> Result<Json, String> {
        conformity::check(self.schemas, shape, &configuration, true)
            .map_err(|misfit| format!("failed to convert patch object to typed object: {misfit}"))?;
        let mut atomic = Vec::new();
        conformity::atomic_parts(self.schemas, shape, &configuration, "", &mut atomic);
        if !atomic.is_empty() {
            return Err(format!(
                "invalid ApplyConfiguration: may not mutate atomic arrays, maps or structs: {}",
                atomic.join(", ")
            ));
        }
        if self.refuses_duplicates {
            conformity::check(self.schemas, shape, object, false)
                .map_err(|misfit| format!("failed to convert original object to typed object: {misfit}"))?;
        }
        Ok(self.merge(shape, object.clone(), configuration))
    }

    fn merge(&self, shape: &Shape, old: Json, new: Json) -> Json {
        match (self.schemas.form(shape, &new), old, new) {
            (Form::Map { map, atomic: false }, old, Json::Object(new)) => {
                let mut fields = if let Json::Object(fields) = old { fields } else { Default::default() };
                for (name, value) in new {
                    let old = fields.remove(&name).unwrap_or_default();
                    let merged = if let Some(shape) = map.field(&name) { self.merge(shape, old, value) } else { value };
                    fields.insert(name, merged);
                }
                fields.into()
            }
            (Form::List(list @ List { keys: Some(_), .. }), old, Json::Array(new)) => {
                self.merge_items(list, if let Json::Array(items) = old { items } else { Vec::new() }, new).into()
            }
            (_, _, new) => new,
        }
    }

    /// The result has the new items in their order. An item that only the old list has comes as early as it can without
    /// passing the next item that both have.
    fn merge_items(&self, list: &List, old: Vec<Json>, new: Vec<Json>) -> Vec<Json> {
        let key = |item: &Json| identity(list, item).unwrap_or_default();
        let new: Vec<_> = new.into_iter().map(|item| (key(&item), item)).collect();
        let named: HashSet<_> = new.iter().map(|(key, _)| key.clone()).collect();
        // The items that both have wait here. Of several with one key, nothing is kept.
        let mut shared = HashMap::<String, Json>::new();
        let set_aside = old.into_iter().map(|item| match key(&item) {
            key if named.contains(&key) => {
                shared.entry(key.clone()).and_modify(|known| *known = Json::Null).or_insert(item);
                Err(key)
            }
            _ => Ok(item),
        });
        let mut old = set_aside.collect::<Vec<_>>().into_iter().peekable();
        let order: Vec<_> = new.iter().map(|(key, _)| key.clone()).filter(|key| shared.contains_key(key)).collect();
        let (mut order, mut merged) = (order.into_iter().peekable(), Vec::new());
        for (key, item) in new {
            while let Some(passed) = old.next_if(|it| it.as_ref().err().is_none_or(|key| Some(key) != order.peek())) {
                merged.extend(passed);
            }
            if order.next_if_eq(&key).is_some() {
                old.next();
            }
            merged.push(self.merge(&list.items, shared.remove(&key).unwrap_or_default(), item));
        }
        merged.extend(old.flatten());
        merged
    }
}
