//! From an object in a file to the requests that admission would see. `kinds` finds its resource, `decode` and `defaults`
//! read it as kube-apiserver does, or `custom` if it has a definition. `write` makes the request, `creation` and `services`
//! add what the registries do, and `workloads` makes the pod that a controller would create.

mod creation;
mod custom;
mod decode;
mod defaults;
mod kinds;
mod services;
mod workloads;
mod write;

use serde_json::Value as Json;

pub(crate) use self::decode::UnknownField;
pub(crate) use self::kinds::{Kind, Kinds};
pub(crate) use self::workloads::child;
pub use self::write::User;
pub(crate) use self::write::{Intent, Write};

/// Stands for the random end of a generated name.
const SUFFIX: &str = "xxxxx";

fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn items_mut(list: Option<&mut Json>) -> impl Iterator<Item = &mut Json> {
    list.and_then(Json::as_array_mut).into_iter().flatten()
}

/// Gives `value` whatever `defaults` has and it lacks, at any depth.
fn fill(value: &mut Json, defaults: &Json) {
    match (value, defaults) {
        (value @ Json::Null, _) => *value = defaults.clone(),
        (Json::Object(fields), Json::Object(defaults)) => {
            for (name, default) in defaults {
                match fields.get_mut(name) {
                    Some(field) => fill(field, default),
                    None => drop(fields.insert(name.clone(), default.clone())),
                }
            }
        }
        _ => {}
    }
}
