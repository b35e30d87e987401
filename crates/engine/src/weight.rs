//! How much memory a review takes once it is parsed. Two bytes of JSON can become 60, so a large review is weighed first.

use tollgate_cel::{Halt, Value, memory};
use tollgate_policy::scan::{Scanner, Text};

use crate::evaluation::Failure;
use crate::outcome::Cause;
use crate::review::InvalidReview;

/// A review up to this size is parsed without being weighed or waiting for memory.
pub const LIGHT_REVIEW_BYTES: usize = 512 << 10;
/// The most keys and values in a review. kube-apiserver takes objects of up to 3 MiB, and two of those have fewer.
pub(crate) const MAX_PARTS: usize = 3_500_000;

/// A weight is the count of what makes a JSON text large in memory.
#[derive(Default)]
pub(crate) struct Weight {
    /// Keys and values.
    parts: usize,
    maps: usize,
    /// Strings with escapes are copied. Others stay in the text.
    escaped_bytes: usize,
}

impl Weight {
    /// Text that is not JSON is weighed as far as a parser would get, at least.
    pub fn of(text: &str) -> Result<Self, InvalidReview> {
        let (mut weight, mut scanner) = (Self::default(), Scanner::new(text));
        while let Some(byte) = scanner.take() {
            match byte {
                b'"' => match scanner.string() {
                    Some(Text::Escaped(quoted)) => weight.escaped_bytes += quoted.len(),
                    Some(Text::Plain(_)) => {}
                    None => break,
                },
                b',' | b':' | b'[' => weight.parts += 1,
                b'{' => weight.maps += 1,
                _ => {}
            }
            if weight.parts > MAX_PARTS {
                return Err(InvalidReview::TooLarge);
            }
        }
        Ok(weight)
    }

    /// The bytes that the parsed review takes.
    pub fn parsed(&self) -> usize {
        (self.parts + self.maps) * size_of::<Value<'_>>() + self.escaped_bytes
    }

    /// The bytes that parsing takes at its peak. Members wait in a buffer that grows, and a string is unescaped in another.
    pub fn parsing(&self) -> usize {
        self.parsed() * 5 / 2
    }
}

/// Makes room for a review, or says why it cannot be parsed.
pub(crate) fn make_room(bytes: usize) -> Result<(), InvalidReview> {
    memory::reserve(bytes)
        .map_err(|halt| if halt == Halt::Memory { InvalidReview::TooLarge } else { InvalidReview::NoRoom })
}

/// Runs a `job` that reads `review` into JSON trees and copies them, once there is room for that.
pub fn with_room_for_trees<T>(
    review: &[u8],
    deadline: std::time::Instant,
    job: impl FnOnce() -> T,
) -> Result<T, InvalidReview> {
    let weight = Weight::of(str::from_utf8(review).map_err(|error| InvalidReview::Malformed(error.to_string()))?)?;
    let _scope = memory::Scope::enter(deadline);
    make_room(3 * (review.len() + weight.parts * TREE_NODE + weight.maps.min(weight.parts) * TREE_MAP))?;
    Ok(job())
}

/// The bytes of one value in a `serde_json` tree, and of the smallest map that is not empty.
pub(crate) const TREE_NODE: usize = 32;
pub(crate) const TREE_MAP: usize = 600;

/// The bytes that a value takes as a `serde_json` tree. Counting stops soon after `limit`, since values share structure.
pub(crate) fn as_tree(value: Value<'_>, limit: usize) -> usize {
    let (mut total, mut pending) = (0, vec![value]);
    while let Some(value) = pending.pop().filter(|_| total <= limit) {
        let mut add = |part: &Value<'_>| match part {
            Value::String(text) => total += TREE_NODE + text.len(),
            Value::Bytes(bytes) => total += TREE_NODE + 2 * bytes.len(),
            Value::Map(map) if !map.entries().is_empty() => total += TREE_NODE + TREE_MAP,
            Value::Struct(_) => total += TREE_NODE + TREE_MAP,
            _ => total += TREE_NODE,
        };
        let mut visit = |part| {
            add(part);
            let has_parts = match part {
                Value::List(items) => !items.is_empty(),
                Value::Map(map) => !map.entries().is_empty(),
                other => matches!(other, Value::Struct(_) | Value::Optional(_)),
            };
            pending.extend(has_parts.then_some(*part));
        };
        match value {
            Value::List(items) => items.iter().for_each(visit),
            Value::Optional(inner) => inner.into_iter().for_each(visit),
            Value::Map(map) | Value::Struct(&tollgate_cel::Struct { fields: map, .. }) => {
                map.entries().iter().flat_map(|(key, value)| [key, value]).for_each(&mut visit);
            }
            _ => {}
        }
    }
    total
}

/// Makes room for a copy that a policy needs, or gives that policy's failure.
pub(crate) fn reserve(bytes: usize) -> Result<(), Failure> {
    memory::reserve(bytes).map_err(|halt| match halt {
        Halt::Memory => {
            format!("the review and its copies would take more than {} MiB of memory", memory::REVIEW_LIMIT >> 20)
                .into()
        }
        _ => Failure { message: "evaluation timed out while it waited for memory".into(), cause: Cause::Timeout },
    })
}

#[cfg(test)]
mod tests {
    use tollgate_cel::{Arena, json};

    use super::*;

    #[test]
    fn the_weight_of_a_text_covers_what_parsing_it_takes() {
        for member in ["0", "[]", "{}", r#"{"a":1}"#, r#""a\nb""#, r#""[,:{\"""#, r#"[[{"a":[1,2],"b":null}]]"#] {
            let (text, arena) = (format!("[{}]", vec![member; 1000].join(",")), &mut Arena::with_capacity(1 << 20));
            json::parse(arena, &text).unwrap();
            let used: usize = arena.iter_allocated_chunks().map(<[_]>::len).sum();
            let weight = Weight::of(&text).unwrap().parsed();
            assert!(used <= weight && weight <= 2 * used + 100, "{member}: {used} bytes weigh {weight}");
        }
    }
}
