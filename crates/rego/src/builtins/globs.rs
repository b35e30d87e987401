//! Globs, and whether two simple regular expressions have a text in common.

use std::collections::HashSet;
use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::str::Chars;

use tollgate_value::Value::{self, Bool};

use super::collections::array;
use super::patterns::{compiled, quoted};
use super::{Builtin, OrUndefined, builtin, require};
use crate::values::{Heap, Outcome};

pub(super) const ALL: &[Builtin] = &[
    // An empty list of delimiters stands for a dot, and null for none.
    builtin("glob.match", |heap, [glob, delimiters, text, _]| {
        let (glob, text, mut stops) = (heap.text(glob)?, heap.text(text)?, String::new());
        match delimiters {
            Value::Null => {}
            Value::List([]) => stops.push('.'),
            _ => {
                for delimiter in array(delimiters)? {
                    stops.push(heap.text(delimiter)?.parse().or_undefined()?);
                }
            }
        }
        let key = format!("){}:{stops}{glob}", stops.len());
        compiled(heap, &key, Some(&|heap| translate(heap, glob, &stops)))?.is_match(heap, text).map(Bool)
    }),
    builtin("glob.quote_meta", |heap, [text, ..]| {
        let text = heap.text(text)?;
        heap.room(6 * text.len())?;
        heap.string(&String::from_iter(
            text.chars().flat_map(|c| "*?\\[]{}".contains(c).then_some('\\').into_iter().chain([c])),
        ))
    }),
    builtin("regex.globs_match", |heap, [a, b, ..]| {
        let (a, b) = (pieces(heap, a)?, pieces(heap, b)?);
        intersect(heap, &a, &b).map(Bool)
    }),
];

/// Translates what follows a glob's `[`. It is one range, or else a list of characters in which `-` is not special.
fn class(rest: &mut Peekable<Chars<'_>>) -> Option<String> {
    let start = if rest.next_if_eq(&'!').is_some() { "[^" } else { "[" };
    let mut next = rest.next()?;
    if rest.next_if_eq(&'-').is_some() {
        let last = rest.next().filter(|last| *last >= next)?;
        return rest.next_if_eq(&']').map(|_| format!("{start}{}-{}]", quoted(next), quoted(last)));
    }
    let mut members = String::new();
    while next != ']' {
        members += &quoted(if next == '\\' { rest.next()? } else { next });
        next = rest.next()?;
    }
    (!members.is_empty()).then(|| format!("{start}{members}]"))
}

/// Gives a regular expression in which `*` and `?` stop at a delimiter, and `**` does not.
fn translate(heap: &mut Heap<'_>, glob: &str, delimiters: &str) -> Outcome<String> {
    heap.room(24 * (glob.len() + delimiters.len()))?;
    let one = if delimiters.is_empty() {
        ".".into()
    } else {
        format!("[^{}]", String::from_iter(delimiters.chars().map(quoted)))
    };
    let (mut rest, mut pattern, mut depth) = (glob.chars().peekable(), "(?s)^".to_owned(), 0);
    while let Some(c) = rest.next() {
        let piece = match c {
            '*' if rest.next_if_eq(&'*').is_some() => ".*".into(),
            '*' => format!("{one}*"),
            '?' => one.clone(),
            '[' => class(&mut rest).or_undefined()?,
            '{' => "(?:".into(),
            ',' if depth > 0 => "|".into(),
            '}' if depth > 0 => ")".into(),
            '\\' => rest.next().map(quoted).unwrap_or_default(),
            c => quoted(c),
        };
        heap.append(&mut pattern, &piece)?;
        depth = (depth + i32::from(c == '{') - i32::from(c == '}')).max(0);
    }
    Ok(pattern + "$")
}

/// A piece is one character out of some ranges. If it repeats, it may stand any number of times, or not at all.
#[derive(Clone)]
struct Piece {
    ranges: Vec<RangeInclusive<char>>,
    repeats: bool,
}

fn set(rest: &mut Peekable<Chars<'_>>) -> Option<Vec<RangeInclusive<char>>> {
    let mut ranges = Vec::new();
    while rest.next_if_eq(&']').is_none() {
        let member = |rest: &mut Peekable<Chars<'_>>| match rest.next()? {
            '\\' => rest.next(),
            c => Some(c).filter(|c| !"]-".contains(*c)),
        };
        let first = member(rest)?;
        ranges.push(
            first..=if rest.next_if_eq(&'-').is_some() { member(rest).filter(|last| *last >= first)? } else { first },
        );
    }
    Some(ranges)
}

fn pieces<'a>(heap: &mut Heap<'a>, pattern: &Value<'a>) -> Outcome<Vec<Piece>> {
    let pattern = heap.text(pattern)?;
    heap.room(200 * pattern.len())?;
    let (mut rest, mut pieces) = (pattern.chars().peekable(), Vec::new());
    while let Some(c) = rest.next() {
        require(!"]*+".contains(c))?;
        let ranges = match c {
            '.' => vec![char::MIN..=char::MAX],
            '[' => set(&mut rest).or_undefined()?,
            '\\' => rest.next().map(|c| vec![c..=c]).or_undefined()?,
            c => vec![c..=c],
        };
        let flag = rest.next_if(|c| "*+".contains(*c));
        pieces.extend((flag != Some('*')).then(|| Piece { ranges: ranges.clone(), repeats: false }));
        pieces.extend(flag.map(|_| Piece { ranges, repeats: true }));
    }
    Ok(pieces)
}

/// Searches the pairs of positions that one text can reach in both patterns.
fn intersect(heap: &mut Heap<'_>, a: &[Piece], b: &[Piece]) -> Outcome<bool> {
    let (mut pending, mut seen) = (vec![(0, 0)], HashSet::new());
    while let Some((i, j)) = pending.pop() {
        if (i, j) == (a.len(), b.len()) {
            return Ok(true);
        } else if !seen.insert((i, j)) {
            continue;
        } else if seen.len().is_power_of_two() {
            heap.room(128 * seen.len())?;
        }
        pending.extend(a.get(i).filter(|piece| piece.repeats).map(|_| (i + 1, j)));
        pending.extend(b.get(j).filter(|piece| piece.repeats).map(|_| (i, j + 1)));
        let (Some(own), Some(other)) = (a.get(i), b.get(j)) else { continue };
        heap.work(8 + own.ranges.len() * other.ranges.len())?;
        if own.ranges.iter().any(|x| other.ranges.iter().any(|y| x.start() <= y.end() && y.start() <= x.end())) {
            pending.push((i + usize::from(!own.repeats), j + usize::from(!other.repeats)));
        }
    }
    Ok(false)
}
