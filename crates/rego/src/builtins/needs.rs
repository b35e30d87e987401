//! The most memory that a call of a built-in function takes, worked out before the call.
//!
//! A figure may be a few times too high, but never too low. Most are a multiple of the result's size, since a string is
//! built in a buffer that grows and is then copied. Arguments of the wrong type count as empty: the call is undefined.

use std::collections::BTreeSet;

use regorus::Value;
use tollgate_value::memory::EVALUATION_LIMIT;

use crate::meter::NEGLIGIBLE;
use crate::size::{HEADER, SLOT, deep, members, shallow};

/// A string's size while it is built, as a multiple of its length.
pub(super) const GROWTH: usize = 3;
/// The bytes of a short string in an array that grows.
pub(super) const PIECE: usize = HEADER + 2 * SLOT;

pub(super) fn text(value: &Value) -> &str {
    if let Value::String(text) = value { text } else { "" }
}

/// For a function that allocates nothing, or that reserves memory itself.
pub(super) fn nothing(_: &[Value]) -> usize {
    0
}

/// For a function that takes up to `TIMES` the size of its arguments, not counting their members.
pub(super) fn times<const TIMES: usize>(values: &[Value]) -> usize {
    TIMES * values.iter().map(shallow).sum::<usize>()
}

/// For a function that gathers the members of its arguments' members.
pub(super) fn flattened(values: &[Value]) -> usize {
    times::<3>(values) + 3 * values.iter().flat_map(members).map(shallow).sum::<usize>()
}

/// For a function that may copy every collection in its arguments.
pub(super) fn copied(values: &[Value]) -> usize {
    let size = |part: &Value, _| if let Value::String(_) = part { SLOT } else { SLOT + 2 * shallow(part) };
    values.iter().map(|value| deep(value, &size)).fold(0, usize::saturating_add)
}

/// `json.filter` and `json.remove` split their paths into steps.
pub(super) fn selected(values: &[Value]) -> usize {
    copied(&values[..1])
        + deep(&values[1], &|path, _| PIECE * (1 + text(path).matches('/').count()) + 2 * shallow(path))
}

/// Each `copy` operation may double the document.
pub(super) fn patched(values: &[Value]) -> usize {
    let copies = members(&values[1]).filter(|operation| text(&operation["op"]) == "copy").count();
    (2 * selected(values)).saturating_mul(2usize.saturating_pow(copies.try_into().unwrap_or(u32::MAX)))
}

/// `object.union` copies only the objects that both sides have.
pub(super) fn merged(values: &[Value]) -> usize {
    fn add(first: &Value, second: &Value, total: &mut usize) {
        let (Value::Object(_), Value::Object(fields)) = (first, second) else { return };
        *total += 2 * (shallow(first) + shallow(second));
        for (key, value) in fields.iter() {
            if *total <= EVALUATION_LIMIT {
                add(&first[key], value, total);
            }
        }
    }
    let mut total = 0;
    add(&values[0], &values[1], &mut total);
    total
}

pub(super) fn concatenated(values: &[Value]) -> usize {
    let separator = text(&values[0]).len();
    members(&values[1]).map(|item| SLOT + 2 * (text(item).len() + separator)).fold(0, usize::saturating_add)
}

/// The bytes for `each` place at which `part` is in `whole`. They are not counted if the most is negligible.
fn for_each_match(whole: &str, part: &str, each: usize) -> usize {
    let most = (whole.len() / part.len().max(1) + 1).saturating_mul(each);
    if most <= NEGLIGIBLE { most } else { (whole.matches(part).count() + 1).saturating_mul(each) }
}

pub(super) fn replaced(values: &[Value]) -> usize {
    let [whole, old, new] = [0, 1, 2].map(|position| text(&values[position]));
    for_each_match(whole, old, new.len()).saturating_add(whole.len()).saturating_mul(GROWTH)
}

pub(super) fn split(values: &[Value]) -> usize {
    text(&values[0]).len() + for_each_match(text(&values[0]), text(&values[1]), PIECE)
}

/// Matches may overlap, so each place with the first character counts.
pub(super) fn positions(values: &[Value]) -> usize {
    let part = text(&values[1]);
    times::<8>(values) + for_each_match(text(&values[0]), &part[..part.ceil_char_boundary(1)], 2 * SLOT)
}

/// The bytes of a value as text, in which each level is indented by `indent` bytes.
fn written(value: &Value, indent: usize, copies: usize) -> usize {
    deep(value, &|part, depth| {
        let margin = indent.saturating_mul(depth + 1);
        let own = match part {
            Value::String(text) => {
                let escapes =
                    text.bytes().filter(|byte| matches!(byte, ..b' ' | b'"' | b'&' | b'<' | b'>' | b'\\' | 0x7f..));
                escapes.count().saturating_mul(5 + margin).saturating_add(text.len() + 4)
            }
            Value::Number(number) if number.as_i64().is_none() => number.format_decimal().len() + 2,
            Value::Number(_) => 22,
            _ => 8,
        };
        own.saturating_add(margin.saturating_mul(2)).saturating_mul(copies)
    })
}

/// `sprintf` reserves more itself, since a template may print a value many times.
pub(super) fn printed(values: &[Value]) -> usize {
    let operand = |value: &Value| if let Value::String(text) = value { text.len() } else { written(value, 0, GROWTH) };
    let operands = members(&values[1]).try_fold(0, |total: usize, value| {
        Some(total.saturating_add(PIECE + GROWTH * operand(value))).filter(|total| *total <= EVALUATION_LIMIT)
    });
    operands.map_or(usize::MAX, |total| total + GROWTH * text(&values[0]).len())
}

pub(super) fn as_json(values: &[Value]) -> usize {
    let margin = |options: &Value| 1 + text(&options["indent"]).len() + text(&options["prefix"]).len();
    written(&values[0], values.get(1).map_or(0, margin), GROWTH + 1)
}

pub(super) fn as_yaml(values: &[Value]) -> usize {
    written(&values[0], 2, GROWTH + 1)
}

/// Each key is written again for each of its values.
pub(super) fn as_query(values: &[Value]) -> usize {
    let Value::Object(fields) = &values[0] else { return 0 };
    let pairs = fields.iter().flat_map(|(key, value)| members(value).chain([value]).map(move |value| (key, value)));
    let mut total = 0;
    for (key, value) in pairs {
        total += 3 * GROWTH * (shallow(key) + shallow(value));
        if total > EVALUATION_LIMIT {
            break;
        }
    }
    total
}

pub(super) fn from_query(values: &[Value]) -> usize {
    times::<12>(values) + for_each_match(text(&values[0]), "&", 5 * PIECE)
}

/// Each key and value is parsed into one form, and converted into another.
pub(super) fn from_json(values: &[Value]) -> usize {
    let (json, mut parts, mut scanner) = (text(&values[0]), 0, tollgate_value::scan::Scanner::new(text(&values[0])));
    while let Some(byte) = scanner.take() {
        parts += match byte {
            b'"' if scanner.string().is_none() => break,
            b',' | b':' => 3 * SLOT,
            b'"' | b'[' | b'{' => HEADER,
            _ => 0,
        };
    }
    GROWTH * json.len() + parts
}

pub(super) fn range(values: &[Value]) -> usize {
    let [Value::Number(first), Value::Number(last), rest @ ..] = values else { return 0 };
    let step = rest.first().and_then(|step| step.as_f64().ok()).unwrap_or(1.0).max(1.0);
    let distance = last.sub(first).ok().and_then(|distance| distance.as_f64()).unwrap_or(f64::INFINITY);
    let digits = if first.as_i64().and(last.as_i64()).is_some() { 0 } else { PIECE + last.format_decimal().len() };
    (distance.abs() / step * (2 * SLOT + digits) as f64) as usize
}

/// `walk` gives a pair for each part, with the whole path to it.
pub(super) fn walked(values: &[Value]) -> usize {
    deep(&values[0], &|_, depth| 2 * PIECE + SLOT * depth)
}

/// A graph can have exponentially many paths, so they are followed here without being kept.
pub(super) fn paths(values: &[Value]) -> usize {
    let (graph, mut total, mut on_path) = (&values[0], 0, BTreeSet::new());
    let mut path = vec![(None, members(&values[1]))];
    while let Some((node, neighbours)) = path.last_mut().filter(|_| total <= EVALUATION_LIMIT) {
        match neighbours.next() {
            Some(next) => {
                total += PIECE + SLOT * path.len();
                if on_path.insert(next) {
                    path.push((Some(next), members(&graph[next])));
                }
            }
            None => {
                node.iter().for_each(|node| _ = on_path.remove(node));
                path.pop();
            }
        }
    }
    total
}
