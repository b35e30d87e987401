//! This crate makes the request that admission would see for an object, for the tools and for the gateway's previews of
//! pods. It does no I/O.
//!
//! `decode` and `defaults` read an object of some [`Kind`] as kube-apiserver does, or `custom` if it has a definition.
//! [`Write`] is the request, `creation` and `services` add what the registries do, and [`child`] makes the pod that a
//! controller would create. [`with_defaults`] does the reading for the objects among the policy files.

mod creation;
mod custom;
mod decode;
mod defaults;
mod kind;
mod misfits;
mod services;
mod state;
mod workloads;
mod write;

use serde_json::Value as Json;

pub use self::decode::UnknownField;
pub use self::kind::Kind;
pub use self::state::with_defaults;
pub use self::workloads::child;
pub use self::write::{Intent, PatchError, User, Write};

/// Stands for the random end of a generated name.
const SUFFIX: &str = "xxxxx";

pub fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &Json) -> &[Json] {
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
