//! Asks the processor for the objects that a loop will come to next.
//!
//! Thousands of objects do not fit in a core's cache, and a policy that visits them all would wait for memory at each
//! level of each object. These are only hints, and change no result.

use prefetch_index::prefetch_index;

use crate::Value;

/// An object's own fields are fetched this many turns early, and what they hold half as many.
const TURNS: usize = 12;
/// An object of Kubernetes seldom has more fields at its top than these.
const FIELDS: usize = 6;

/// A loop over `items` calls this at each turn, with the position that it is at.
#[inline(always)]
pub fn ahead_of(items: &[Value<'_>], position: usize) {
    if let Some(far @ Value::Map(_)) = items.get(position + TURNS) {
        fetch(far, &items[position + TURNS / 2]);
    }
}

/// Gives the items in order, and fetches ahead of each.
#[inline]
pub fn each<'s, 'a>(items: &'s [Value<'a>]) -> impl Iterator<Item = &'s Value<'a>> {
    items.iter().enumerate().inspect(|(position, _)| ahead_of(items, *position)).map(|(_, item)| item)
}

#[inline(never)]
fn fetch(far: &Value<'_>, near: &Value<'_>) {
    let (Value::Map(far), Value::Map(near)) = (far, near) else { return };
    for position in 0..=far.entries().len().min(FIELDS) {
        prefetch_index(far.entries(), position);
    }
    for (_, value) in near.entries().iter().take(FIELDS) {
        if let Value::Map(inner) = value {
            // An arena is filled downwards, so what a document's map holds lies just before the map's entries.
            for position in [1, 0, -1, -2, -3isize] {
                prefetch_index(inner.entries(), position.cast_unsigned());
            }
        }
    }
}
