//! Regular expressions in Go's dialect.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use lru::LruCache;
use tollgate_cel::{GoRegex, Searcher};
use tollgate_value::Value::{self, Bool};

use super::{Answer, Builtin, Operands, OrUndefined, builtin, is_defined, require};
use crate::values::{Heap, Outcome, Stop, as_int};

/// Each thread keeps compiled patterns up to this size together. One pattern may have the same size.
const MAX_BYTES: usize = 16 << 20;
/// A compiled pattern counts for this much at least, since its searches keep memory too.
const LEAST_BYTES: usize = 8 << 10;
/// Parsing takes this many bytes for each byte of a pattern, and for each Unicode class in it.
const PARSED_BYTE: usize = 400;
const PARSED_CLASS: usize = 16 << 10;

pub(super) const ALL: &[Builtin] = &[
    builtin("regex.match", is_match),
    builtin("re_match", is_match),
    builtin("regex.is_valid", |heap, [pattern, ..]| is_defined(regex(heap, pattern))),
    builtin("regex.find_n", |heap, [pattern, text, most, _]| {
        let (regex, text) = (regex(heap, pattern)?, heap.text(text)?);
        let found = matches(heap, &regex, text, as_int(most)?)?;
        heap.array(found.iter().map(|range| Value::String(&text[range.clone()])))
    }),
    builtin("regex.find_all_string_submatch_n", |heap, [pattern, text, most, _]| {
        let (regex, text) = (regex(heap, pattern)?, heap.text(text)?);
        let found = matches(heap, &regex, text, as_int(most)?)?;
        let all = heap.map(found, |heap, range| {
            let groups = regex.groups(heap, text, range.clone())?;
            heap.array(groups.into_iter().map(Value::String))
        })?;
        Ok(Value::List(all))
    }),
    builtin("regex.split", |heap, [pattern, text, ..]| {
        let (regex, text, mut pieces) = (regex(heap, pattern)?, heap.text(text)?, heap.list());
        let (mut start, mut last) = (0, 0);
        for range in matches(heap, &regex, text, -1)?.iter().filter(|range| range.end > 0) {
            heap.push(&mut pieces, Value::String(&text[start..range.start]))?;
            (start, last) = (range.end, range.start);
        }
        if last < text.len() || (text.is_empty() && pattern.as_str() != Some("")) {
            heap.push(&mut pieces, Value::String(&text[start..]))?;
        }
        Ok(Value::List(pieces.into_bump_slice()))
    }),
    builtin("regex.replace", |heap, [text, pattern, template, _]| {
        let (regex, text, template) = (regex(heap, pattern)?, heap.text(text)?, heap.text(template)?);
        let (mut out, mut copied) = (String::new(), 0);
        for range in matches(heap, &regex, text, -1)? {
            heap.append(&mut out, &text[copied..range.start])?;
            let groups = if template.contains('$') { regex.groups(heap, text, range.clone())? } else { Vec::new() };
            expand(heap, &mut out, template, &regex, &groups)?;
            copied = range.end;
        }
        heap.append(&mut out, &text[copied..])?;
        heap.string(&out)
    }),
    // This matches a text that has regular expressions between two delimiters, which may nest.
    builtin("regex.template_match", |heap, [template, text, open, close]| {
        let [open, close] =
            [open, close].map(|it| it.as_str().filter(|it| it.len() == 1).and_then(|it| it.chars().next()));
        let (open, close, mut pattern, mut depth) = (open.or_undefined()?, close.or_undefined()?, "^".to_owned(), 0);
        for c in heap.text(template)?.chars() {
            let before = depth;
            depth += if c == open { 1 } else { -i32::from(c == close) };
            let piece = match (before, depth) {
                (_, ..0) => return Err(Stop::Undefined),
                (0, 0) => quoted(c),
                (0, _) => "(".into(),
                (_, 0) => ")".into(),
                _ => c.into(),
            };
            heap.append(&mut pattern, &piece)?;
        }
        require(depth == 0)?;
        let text = heap.text(text)?;
        compiled(heap, &(pattern + "$"), None)?.is_match(heap, text).map(Bool)
    }),
];

impl Searcher for Heap<'_> {
    type Error = Stop;

    fn work(&mut self, work: usize) -> Outcome<()> {
        Heap::work(self, work)
    }

    fn too_large() -> Stop {
        Stop::Unreadable
    }
}

pub(super) fn quoted(c: char) -> String {
    format!("\\x{{{:x}}}", u32::from(c))
}

struct Cache {
    patterns: LruCache<Box<str>, (Rc<GoRegex>, usize), foldhash::fast::RandomState>,
    bytes: usize,
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::new(Cache { patterns: LruCache::unbounded_with_hasher(Default::default()), bytes: 0 });
}

/// This makes the pattern that a key stands for.
pub(super) type Translation<'t, 'a> = &'t dyn Fn(&mut Heap<'a>) -> Outcome<String>;

/// Without a `translation`, the key is the pattern. A key that has one must start with `)`, which no pattern does.
pub(super) fn compiled<'a>(
    heap: &mut Heap<'a>,
    key: &str,
    translation: Option<Translation<'_, 'a>>,
) -> Outcome<Rc<GoRegex>> {
    require(translation.is_some() || !key.starts_with(')'))?;
    if let Some(known) = CACHE.with_borrow_mut(|cache| cache.patterns.get(key).map(|(regex, _)| regex.clone())) {
        return Ok(known);
    }
    let translated = translation.map(|translate| translate(heap)).transpose()?;
    let pattern = translated.as_deref().unwrap_or(key);
    let classes = pattern.matches("\\p").chain(pattern.matches("\\P")).count();
    heap.room(PARSED_BYTE * pattern.len() + PARSED_CLASS * classes)?;
    let regex = GoRegex::with_groups(pattern, MAX_BYTES);
    let regex =
        Rc::new(regex.map_err(|it| {
            if it.may_compile_in_go || translated.is_some() { Stop::Unreadable } else { Stop::Undefined }
        })?);
    let bytes = (3 * pattern.len() + key.len() + regex.memory()).max(LEAST_BYTES);
    CACHE.with_borrow_mut(|cache| {
        cache.bytes += bytes;
        cache.patterns.put(key.into(), (regex.clone(), bytes));
        while cache.bytes > MAX_BYTES && cache.patterns.len() > 1 {
            cache.bytes -= cache.patterns.pop_lru().map_or(0, |(_, (_, bytes))| bytes);
        }
    });
    heap.work(bytes).map(|()| regex)
}

fn regex<'a>(heap: &mut Heap<'a>, pattern: &Value<'a>) -> Outcome<Rc<GoRegex>> {
    heap.text(pattern).and_then(|pattern| compiled(heap, pattern, None))
}

fn is_match<'a>(heap: &mut Heap<'a>, [pattern, text, ..]: &Operands<'a>) -> Answer<'a> {
    let text = heap.text(text)?;
    regex(heap, pattern)?.is_match(heap, text).map(Bool)
}

/// Finds matches that do not overlap, and all of them if `most` is negative. An empty match right after another is none.
fn matches<'a>(heap: &mut Heap<'a>, regex: &GoRegex, text: &str, most: i64) -> Outcome<&'a [Range<usize>]> {
    let (mut found, mut at) = (heap.list::<Range<usize>>(), 0);
    while found.len() as i64 != most
        && let Some(range) = regex.find(heap, text, at)?
    {
        heap.work(4)?;
        at = range.end + usize::from(range.is_empty());
        if !range.is_empty() || found.last().is_none_or(|last| last.end < range.start) {
            heap.push(&mut found, range)?;
        }
    }
    Ok(found.into_bump_slice())
}

/// Writes a replacement, in which `$name` and `${name}` stand for a group, and `$$` for a dollar sign.
fn expand(heap: &mut Heap<'_>, out: &mut String, mut template: &str, regex: &GoRegex, groups: &[&str]) -> Outcome<()> {
    while let Some((plain, after)) = template.split_once('$') {
        heap.work(1 + plain.len() / 32)?;
        heap.append(out, plain)?;
        let inner = after.strip_prefix('{').unwrap_or(after);
        let (name, rest) =
            inner.split_at(inner.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(inner.len()));
        let rest =
            if after.starts_with('{') { rest.strip_prefix('}') } else { Some(rest) }.filter(|_| !name.is_empty());
        let number = name.parse().ok().filter(|_| name == "0" || !name.starts_with('0'));
        let group = number.or_else(|| regex.group_named(name)).and_then(|at| groups.get(at));
        heap.append(out, if rest.is_some() { group.copied().unwrap_or_default() } else { "$" })?;
        template = rest.unwrap_or(after.strip_prefix('$').unwrap_or(after));
    }
    heap.append(out, template)
}
