//! Estimating the memory that JSON takes. Two bytes of text can become 60 once parsed, so a large text is weighed first.

use crate::scan::{Scanner, Text};
use crate::{Struct, Value};

/// The most keys and values in a review. kube-apiserver takes objects of up to 3 MiB, and two of those have fewer.
const MAX_PARTS: usize = 3_500_000;

/// This error says that a text has more keys and values than any review that kube-apiserver sends.
#[derive(Debug, thiserror::Error)]
#[error("the text has too many keys and values")]
pub struct TooManyParts;

/// A weight is the count of what makes a JSON text large in memory.
#[derive(Default)]
pub struct Weight {
    /// Keys and values.
    parts: usize,
    maps: usize,
    /// Strings with escapes are copied. Others stay in the text.
    escaped_bytes: usize,
}

impl Weight {
    /// Text that is not JSON is weighed as far as a parser would get, at least.
    pub fn of(text: &str) -> Result<Self, TooManyParts> {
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
                return Err(TooManyParts);
            }
        }
        Ok(weight)
    }

    /// The bytes that the parsed review takes.
    pub fn parsed(&self) -> usize {
        (self.parts + self.maps) * size_of::<Value<'_>>() + self.escaped_bytes
    }

    /// The bytes that the text takes as a `serde_json` tree, apart from its strings.
    pub fn as_tree(&self) -> usize {
        self.parts * TREE_NODE + self.maps.min(self.parts) * TREE_MAP
    }

    /// The bytes that parsing takes at its peak. Members wait in a buffer that grows, and a string is unescaped in another.
    pub fn parsing(&self) -> usize {
        self.parsed() * 5 / 2
    }
}

/// The bytes of one value in a `serde_json` tree, and of the smallest map that is not empty.
pub const TREE_NODE: usize = 32;
pub const TREE_MAP: usize = 600;

/// The bytes that a value takes as a `serde_json` tree. Counting stops soon after `limit`, since values share structure.
pub fn as_tree(value: Value<'_>, limit: usize) -> usize {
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
            Value::Map(map) | Value::Struct(&Struct { fields: map, .. }) => {
                map.entries().iter().flat_map(|(key, value)| [key, value]).for_each(&mut visit);
            }
            _ => {}
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use crate::{Arena, json};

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
