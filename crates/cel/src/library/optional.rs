//! Optional values. `or`, `orValue`, `optMap` and `optFlatMap` are lazy, so they are compiled as macros.

use tollgate_value::Value::{self, *};

use super::{Function, Native, global, method, overloads};
use crate::error::{NO_OVERLOAD, fixed};

const UNWRAP: Native = overloads! { frame =>
    [List(items)] => {
        let mut present = frame.buffer(items.len())?;
        for item in items {
            let Optional(value) = item else { return Err(NO_OVERLOAD) };
            present.extend(value.copied());
        }
        Ok(List(present.into_bump_slice()))
    },
};

pub(super) const FUNCTIONS: &[Function] = &[
    global("optional.none", "-> optional", overloads! { _ => [] => Ok(Optional(None)) }),
    global("optional.of", "T -> optional(T)", overloads! { frame => [value] => Ok(frame.some(value)) }),
    global(
        "optional.ofNonZeroValue",
        "T -> optional(T)",
        overloads! { frame =>
            [value] => Ok(if is_zero(value) { Optional(None) } else { frame.some(value) }),
        },
    ),
    global("optional.unwrap", "list(optional(T)) -> list(T)", UNWRAP),
    method("unwrapOpt", "list(optional(T)) -> list(T)", UNWRAP),
    method("hasValue", "optional -> bool", overloads! { _ => [Optional(value)] => Ok(Bool(value.is_some())) }),
    method(
        "value",
        "optional(T) -> T",
        overloads! { _ =>
            [Optional(value)] => value.copied().ok_or(fixed!("optional.none() dereference")),
        },
    ),
    method("first", "list(T) -> optional(T)", overloads! { _ => [List(items)] => Ok(Optional(items.first())) }),
    method("last", "list(T) -> optional(T)", overloads! { _ => [List(items)] => Ok(Optional(items.last())) }),
];

fn is_zero(value: Value<'_>) -> bool {
    match value {
        Null | Bool(false) | Int(0) | Uint(0) | Double(0.0) | Duration(0) | String("") | Bytes([]) | List([]) => true,
        Map(map) => map.entries().is_empty(),
        Struct(value) => value.fields.entries().is_empty(),
        Timestamp(at) => (at.seconds, at.nanos) == (*super::time::RANGE.start(), 0),
        _ => false,
    }
}
