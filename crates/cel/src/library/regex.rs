//! `matches`, `find` and `findAll`.

use std::cell::RefCell;
use std::rc::Rc;

use regex::{Regex, RegexBuilder};

use super::strings::at_most;
use super::{Body, Function, Style, go_regex};
use crate::Frame;
use crate::error::{Eval, NO_OVERLOAD};
use crate::value::Value::{self, Bool, Int};

/// Takes the text, the pattern and any further operands.
pub(crate) type Native = for<'a> fn(&mut Frame<'a>, &'a str, &Regex, &[Value<'a>]) -> Eval<'a>;

const MATCHES: Body = Body::Regex(|_, text, regex, _| Ok(Bool(regex.is_match(text))));

pub(super) const FUNCTIONS: &[Function] = &[
    Function { name: "matches", style: Style::Global, operands: 2..=2, body: MATCHES },
    Function { name: "matches", style: Style::Method, operands: 2..=2, body: MATCHES },
    Function {
        name: "find",
        style: Style::Method,
        operands: 2..=2,
        body: Body::Regex(|_, text, regex, _| Ok(Value::String(regex.find(text).map_or("", |found| found.as_str())))),
    },
    Function { name: "findAll", style: Style::Method, operands: 2..=3, body: Body::Regex(find_all) },
];

/// Patterns that each thread keeps compiled, of those that come from params or objects.
const CACHED_PATTERNS: usize = 256;
const CACHED_PATTERN_BYTES: usize = 32 << 10;
/// Limits on the automata of one pattern. The cache holds only those that fit the small one.
const SMALL: usize = 128 << 10;
const LARGE: usize = 10 << 20;

fn find_all<'a>(frame: &mut Frame<'a>, text: &'a str, regex: &Regex, rest: &[Value<'a>]) -> Eval<'a> {
    let limit = match rest {
        [] => usize::MAX,
        [Int(limit)] => at_most(*limit),
        _ => return Err(NO_OVERLOAD),
    };
    let mut found = frame.buffer(2)?;
    for each in regex.find_iter(text).take(limit) {
        // Finding one match may read all the text that is left.
        frame.work((text.len() - each.end()) / 64)?;
        frame.push(&mut found, Value::String(each.as_str()))?;
    }
    Ok(Value::List(found.into_bump_slice()))
}

pub(crate) fn compile(pattern: &str) -> Result<Regex, String> {
    build(pattern, LARGE)
}

fn build(pattern: &str, size: usize) -> Result<Regex, String> {
    let describe = |problem: &str| format!("error parsing regexp: {problem}: `{pattern:.256}`");
    let translated = go_regex::translate(pattern).map_err(describe)?;
    RegexBuilder::new(&translated)
        .size_limit(size)
        .dfa_size_limit(size.min(1 << 20))
        .build()
        .map_err(|error| describe(error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ")))
}

pub(crate) fn call<'a>(
    frame: &mut Frame<'a>,
    literal: Option<&Regex>,
    operands: &[Value<'a>],
    body: Native,
) -> Eval<'a> {
    let [Value::String(text), Value::String(pattern), rest @ ..] = operands else { return Err(NO_OVERLOAD) };
    frame.charge((text.len() / 40).saturating_mul(pattern.len().div_ceil(16)), 8 + text.len() / 4)?;
    match literal {
        Some(regex) => body(frame, text, regex, rest),
        None => cached(frame, pattern).and_then(|regex| body(frame, text, &regex, rest)),
    }
}

#[derive(Default)]
struct Cache {
    patterns: foldhash::HashMap<Box<str>, Rc<Regex>>,
    bytes: usize,
}

fn cached<'a>(frame: &mut Frame<'a>, pattern: &str) -> Eval<'a, Rc<Regex>> {
    thread_local!(static CACHE: RefCell<Cache> = RefCell::default());
    CACHE.with_borrow_mut(|cache| {
        if let Some(regex) = cache.patterns.get(pattern) {
            return Ok(regex.clone());
        }
        // Compiling takes long enough to warrant a look at the clock.
        frame.work(usize::MAX)?;
        if pattern.len() > CACHED_PATTERN_BYTES {
            return Err(frame.error(format_args!("error parsing regexp: expression too large")));
        }
        let Ok(regex) = build(pattern, SMALL).map(Rc::new) else {
            return compile(pattern).map(Rc::new).map_err(|message| frame.error(format_args!("{message}")));
        };
        if cache.patterns.len() >= CACHED_PATTERNS || cache.bytes + pattern.len() > CACHED_PATTERN_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += pattern.len();
        cache.patterns.insert(pattern.into(), regex.clone());
        Ok(regex)
    })
}
