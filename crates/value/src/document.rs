//! Values that own their memory.

use std::fmt;

use self_cell::{MutBorrow, self_cell};
use serde_json::Value as Json;

use crate::json::borrow;
use crate::value::copy;
use crate::{Arena, Struct, Value};

self_cell! {
    struct Cell {
        owner: MutBorrow<Arena>,
        #[covariant]
        dependent: Value,
    }
}

/// A document is a value that owns its memory and can be shared between threads, such as a constant, a param or a
/// Namespace.
pub struct Document(Cell);

impl Document {
    pub fn from_json(json: &Json) -> Self {
        Self::new(borrow(&Arena::new(), json))
    }

    pub fn new(value: Value<'_>) -> Self {
        let arena = Arena::with_capacity(footprint(&value, usize::MAX));
        Self(Cell::new(MutBorrow::new(arena), |arena| copy(arena.borrow_mut(), &value)))
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        *self.0.borrow_dependent()
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The contents may be a Secret's.
        f.debug_tuple("Document").field(&self.value().type_name()).finish()
    }
}

/// The bytes that a copy takes. Counting stops soon after `limit`.
pub fn footprint(value: &Value<'_>, limit: usize) -> usize {
    let sum = |values: &mut dyn Iterator<Item = &Value<'_>>| {
        let mut total = 0;
        for value in values {
            total += size_of::<Value<'_>>() + footprint(value, limit.saturating_sub(total));
            if total > limit {
                break;
            }
        }
        total
    };
    match value {
        Value::String(text) | Value::Type(text) => text.len().next_multiple_of(8),
        Value::Bytes(bytes) => bytes.len().next_multiple_of(8),
        Value::List(items) | Value::Opaque(_, items) => sum(&mut items.iter()),
        Value::Optional(inner) => sum(&mut inner.iter().copied()),
        Value::Map(map) | Value::Struct(Struct { fields: map, .. }) => {
            sum(&mut map.entries().iter().flat_map(|(key, value)| [key, value]))
        }
        _ => 0,
    }
}
