//! `matches`, `find` and `findAll`.

mod go_dialect;
mod pattern;

use std::cell::RefCell;
use std::rc::Rc;

use tollgate_value::Value::{self, Bool, Int};

use super::strings::at_most;
use super::{Body, Function, Style};
use crate::Frame;
use crate::error::{Eval, NO_OVERLOAD};

pub use self::pattern::{GoRegex, InvalidPattern, Searcher};

/// Takes the text, the pattern and any further operands.
pub(crate) type Native = for<'a> fn(&mut Frame<'a>, &'a str, &GoRegex, &[Value<'a>]) -> Eval<'a>;

const MATCHES: Body = Body::Regex(|frame, text, pattern, _| pattern.is_match(frame, text).map(Bool));

pub(super) const FUNCTIONS: &[Function] = &[
    Function { name: "matches", style: Style::Global, signatures: "string, string -> bool", body: MATCHES },
    Function { name: "matches", style: Style::Method, signatures: "string, string -> bool", body: MATCHES },
    Function {
        name: "find",
        style: Style::Method,
        signatures: "string, string -> string",
        body: Body::Regex(|frame, text, pattern, _| {
            Ok(Value::String(pattern.find(frame, text, 0)?.map_or("", |found| &text[found])))
        }),
    },
    Function {
        name: "findAll",
        style: Style::Method,
        signatures: "string, string -> list(string); string, string, int -> list(string)",
        body: Body::Regex(find_all),
    },
];

/// Patterns that each thread keeps compiled, of those that come from params or objects.
const CACHED_PATTERNS: usize = 256;
const CACHED_PATTERN_BYTES: usize = 32 << 10;
/// The cache holds only patterns with automata this small.
const CACHED_AUTOMATON_BYTES: usize = 128 << 10;

fn find_all<'a>(frame: &mut Frame<'a>, text: &'a str, regex: &GoRegex, rest: &[Value<'a>]) -> Eval<'a> {
    let limit = match rest {
        [] => usize::MAX,
        [Int(limit)] => at_most(*limit),
        _ => return Err(NO_OVERLOAD),
    };
    let mut found = frame.buffer(2)?;
    let (mut at, mut last_end) = (0, None);
    while found.len() < limit
        && let Some(each) = regex.find(frame, text, at)?
    {
        // Finding one match may read all the text that is left.
        frame.work((text.len() - each.end) / 64)?;
        at = each.end + usize::from(each.is_empty());
        // An empty match right after another does not count.
        if last_end.replace(each.end) != Some(each.end) {
            frame.push(&mut found, Value::String(&text[each]))?;
        }
    }
    Ok(Value::List(found.into_bump_slice()))
}

pub(crate) fn call<'a>(
    frame: &mut Frame<'a>,
    name: &str,
    literal: Option<&GoRegex>,
    operands: &[Value<'a>],
    body: Native,
) -> Eval<'a> {
    let [Value::String(text), Value::String(pattern), rest @ ..] = operands else { return Err(NO_OVERLOAD) };
    frame.charge((text.len() / 40).saturating_mul(pattern.len().div_ceil(16)), 8 + text.len() / 4)?;
    match literal {
        Some(regex) => body(frame, text, regex, rest),
        None => match cached(frame, pattern) {
            Err(error) if name != "matches" && error.halt().is_none() => {
                Err(frame.error(format_args!("Illegal regex: {error}")))
            }
            regex => body(frame, text, &*regex?, rest),
        },
    }
}

#[derive(Default)]
struct Cache {
    patterns: foldhash::HashMap<Box<str>, Rc<GoRegex>>,
    bytes: usize,
}

fn cached<'a>(frame: &mut Frame<'a>, pattern: &str) -> Eval<'a, Rc<GoRegex>> {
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
        let Ok(regex) = GoRegex::new(pattern, CACHED_AUTOMATON_BYTES).map(Rc::new) else {
            return GoRegex::new(pattern, 10 << 20)
                .map(Rc::new)
                .map_err(|message| frame.error(format_args!("{message}")));
        };
        if cache.patterns.len() >= CACHED_PATTERNS || cache.bytes + pattern.len() > CACHED_PATTERN_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += pattern.len();
        cache.patterns.insert(pattern.into(), regex.clone());
        Ok(regex)
    })
}
