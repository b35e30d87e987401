//! A compiled pattern, and searches that mind the deadline.
//!
//! A search can take the length of the text times the width of the pattern, and the regex engine cannot be
//! interrupted. Where that product is large, the search is made here, a byte at a time.

use std::ops::Range;
use std::sync::OnceLock;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::{Anchored, Input, hybrid, meta};
use regex_syntax::ast;
use regex_syntax::hir::{self, Hir, HirKind};

use super::go_dialect;
use crate::error::{Eval, fixed};
use crate::{Error, Frame};

/// About a millisecond in the worst case.
const MAX_UNINTERRUPTED: usize = 1 << 17;
const FAILED: Error<'static> = fixed!("the regular expression is too large for a text this long");

pub(crate) struct Pattern {
    whole: meta::Regex,
    /// How many positions of the pattern a search can be in at once.
    width: usize,
    source: String,
    stepwise: OnceLock<Option<Box<hybrid::regex::Regex>>>,
}

/// This is a regular expression in Go's dialect, for use outside CEL. Its searches cannot be interrupted.
pub struct GoRegex(Pattern);

/// This error says why a pattern does not compile, in the form of Go's message.
#[derive(Debug, thiserror::Error)]
#[error("error parsing regexp: {problem}: `{pattern}`")]
pub struct InvalidPattern {
    problem: String,
    /// This is the start of the pattern.
    pattern: String,
    /// The pattern passed a limit of this compiler, or uses something that only Go has. Go may accept it.
    pub may_compile_in_go: bool,
}

impl InvalidPattern {
    fn new(text: &str, problem: &str) -> Self {
        Self { problem: problem.to_owned(), pattern: format!("{text:.256}"), may_compile_in_go: false }
    }

    fn of_parser(text: &str, error: &regex_syntax::Error) -> Self {
        let (problem, may_compile_in_go) = match error {
            regex_syntax::Error::Parse(error) => {
                let may_compile = match error.kind() {
                    // Go lets flags stand between a term and its repetition, as in `a(?i)*`.
                    ast::ErrorKind::RepetitionMissing => text.contains("(?"),
                    kind => matches!(kind, ast::ErrorKind::NestLimitExceeded(_) | ast::ErrorKind::CaptureLimitExceeded),
                };
                (error.kind().to_string(), may_compile)
            }
            regex_syntax::Error::Translate(error) => {
                use hir::ErrorKind::{UnicodePropertyNotFound, UnicodePropertyValueNotFound};
                (
                    error.kind().to_string(),
                    matches!(error.kind(), UnicodePropertyNotFound | UnicodePropertyValueNotFound),
                )
            }
            other => (other.to_string(), true),
        };
        Self { may_compile_in_go, ..Self::new(text, &problem) }
    }
}

impl GoRegex {
    pub const MAX_BYTES: usize = 16 << 20;

    pub fn new(text: &str) -> Result<Self, InvalidPattern> {
        Pattern::new(text, Self::MAX_BYTES).map(Self)
    }

    /// Translates a pattern into the dialect of the `regex` crate.
    pub fn translate(text: &str) -> Result<String, InvalidPattern> {
        go_dialect::translate(text, true).map_err(|problem| InvalidPattern::new(text, problem))
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.0.whole.is_match(text)
    }

    /// How often it matches, without overlaps.
    pub fn count(&self, text: &str) -> usize {
        self.0.whole.find_iter(text).count()
    }

    pub fn memory(&self) -> usize {
        self.0.memory()
    }
}

fn width(tree: &Hir) -> usize {
    let inner = tree.kind().subs().iter().map(width).fold(0, usize::saturating_add);
    match tree.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(times) => inner.saturating_mul(times.max.unwrap_or(times.min).max(1) as usize),
        _ => inner.max(1),
    }
}

impl Pattern {
    /// `[\pL\pN]{1,253}` takes 13 MiB.
    pub fn literal(text: &str) -> Result<Self, InvalidPattern> {
        Self::new(text, 64 << 20)
    }

    pub(super) fn new(text: &str, max_bytes: usize) -> Result<Self, InvalidPattern> {
        let source = go_dialect::translate(text, false).map_err(|problem| InvalidPattern::new(text, problem))?;
        let tree = regex_syntax::parse(&source).map_err(|error| InvalidPattern::of_parser(text, &error))?;
        let config = meta::Config::new().nfa_size_limit(Some(max_bytes)).hybrid_cache_capacity(max_bytes.min(1 << 20));
        let whole = meta::Builder::new().configure(config).build_from_hir(&tree);
        let whole = whole.map_err(|_| InvalidPattern {
            may_compile_in_go: true,
            ..InvalidPattern::new(text, "expression too large")
        })?;
        Ok(Self { whole, width: width(&tree), source, stepwise: OnceLock::new() })
    }

    pub fn memory(&self) -> usize {
        self.whole.memory_usage()
    }

    fn is_quick(&self, bytes: usize) -> bool {
        bytes.saturating_mul(self.width) <= MAX_UNINTERRUPTED
    }

    pub(super) fn is_match<'a>(&self, frame: &mut Frame<'a>, text: &str) -> Eval<'a, bool> {
        if self.is_quick(text.len()) {
            return frame.work(text.len() * self.width / 16).map(|()| self.whole.is_match(text));
        }
        Ok(self.find_stepwise(frame, Input::new(text).earliest(true), text)?.is_some())
    }

    /// The first match that starts at `at` or later.
    pub(super) fn find<'a>(&self, frame: &mut Frame<'a>, text: &str, at: usize) -> Eval<'a, Option<Range<usize>>> {
        if at > text.len() {
            return Ok(None);
        }
        let input = Input::new(text).range(text.ceil_char_boundary(at)..);
        if self.is_quick(text.len() - at) {
            return frame
                .work((text.len() - at) * self.width / 16)
                .map(|()| self.whole.find(input).map(|found| found.range()));
        }
        self.find_stepwise(frame, input, text)
    }

    fn find_stepwise<'a>(
        &self,
        frame: &mut Frame<'a>,
        mut input: Input<'_>,
        text: &str,
    ) -> Eval<'a, Option<Range<usize>>> {
        let build = || {
            hybrid::regex::Builder::new()
                .dfa(hybrid::dfa::Config::new().skip_cache_capacity_check(true))
                .thompson(thompson::Config::new().which_captures(thompson::WhichCaptures::None))
                .build(&self.source)
                .ok()
                .map(Box::new)
        };
        let regex = self.stepwise.get_or_init(build).as_ref().ok_or(FAILED)?;
        let mut cache = regex.create_cache();
        let (forward, backward) = cache.as_parts_mut();
        let end = loop {
            match self.walk(frame, regex.forward(), forward, &input)? {
                // Only an empty match can split a character.
                Some(end) if !text.is_char_boundary(end) => input.set_start(text.ceil_char_boundary(end)),
                Some(end) => break end,
                None => return Ok(None),
            }
        };
        let before = input.clone().range(input.start()..end).anchored(Anchored::Yes);
        let start = self.walk(frame, regex.reverse(), backward, &before)?.ok_or(FAILED)?;
        Ok(Some(start..end))
    }

    /// The far end of the match, in the automaton's direction. An automaton shows a match one byte late.
    fn walk<'a>(
        &self,
        frame: &mut Frame<'a>,
        dfa: &DFA,
        cache: &mut Cache,
        input: &Input<'_>,
    ) -> Eval<'a, Option<usize>> {
        let (bytes, backward) = (input.haystack(), dfa.get_nfa().is_reverse());
        let state =
            if backward { dfa.start_state_reverse(cache, input) } else { dfa.start_state_forward(cache, input) };
        let (mut state, mut found) = (state.or(Err(FAILED))?, None);
        for step in 0..=input.get_span().len() {
            if step % 16 == 0 {
                frame.work(4 * self.width)?;
            }
            let at = if backward { input.end() - step } else { input.start() + step };
            state = match bytes.get(if backward { at.wrapping_sub(1) } else { at }) {
                Some(byte) => dfa.next_state(cache, state, *byte),
                None => dfa.next_eoi_state(cache, state),
            }
            .or(Err(FAILED))?;
            if state.is_match() {
                found = Some(at);
            }
            if state.is_dead() || (found.is_some() && input.get_earliest()) {
                break;
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tollgate_value::{Arena, Limits};

    use crate::Environment;

    #[test]
    fn a_stepwise_search_finds_what_the_engine_finds() {
        let (environment, arena) = (Environment::new(&[]), Arena::new());
        let frame = &mut Frame::new(&environment, &arena, &[], Limits::default());
        for source in ["", "a*", "a+?b", "^a", "b$", r"\bé|\B", "(?m)^b.*$", "ab|a|é+", "[^a]{2}", "x"] {
            let pattern = Pattern::literal(source).unwrap();
            for text in ["", "a", "aab", "béé ab\nba", "aéa"] {
                for (at, _) in text.char_indices().chain([(text.len(), ' ')]) {
                    let stepwise = pattern.find_stepwise(frame, Input::new(text).range(at..), text).unwrap();
                    assert_eq!(stepwise, pattern.find(frame, text, at).unwrap(), "{source:?} in {text:?} from {at}");
                }
            }
        }
    }
}
