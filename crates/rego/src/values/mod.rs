//! Rego's values, on the value type that all of tollgate shares.
//!
//! | Rego | [`Value`] |
//! | --- | --- |
//! | number | `Int`; `Double` from a review; otherwise `Decimal`, which keeps its text as OPA does |
//! | string | `String`, or `Bytes` if a decoder gave something that is not UTF-8 |
//! | array | `List` |
//! | set | `Set`, sorted and without repeats |
//! | object | `Map`, or `Dictionary` if a key is not a `String` |

mod collections;
mod float;
mod heap;
mod number;
mod order;
mod text;

use tollgate_value::Value;

pub(crate) use self::collections::{entries, members};
pub(crate) use self::float::Float;
pub use self::heap::{Conflict, MAX_DEPTH, MAX_STEPS};
pub(crate) use self::heap::{Heap, Outcome, Stop};
pub(crate) use self::number::{Arithmetic, as_int, is_in_range, is_number, number_text};
pub(crate) use self::text::JsonStyle;

pub(crate) fn type_name(value: &Value<'_>) -> &'static str {
    ["null", "boolean", "number", "string", "array", "object", "set"][order::rank(value)]
}

pub(crate) fn is_object(value: &Value<'_>) -> bool {
    matches!(value, Value::Map(_) | Value::Dictionary(_))
}
