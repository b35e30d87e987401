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
use crate::error::fixed;
use crate::{Error, Frame};

/// About a millisecond in the worst case.
const MAX_UNINTERRUPTED: usize = 1 << 17;
/// Finding the groups of a match cannot be interrupted, and may take this much.
const MAX_GROUP_WORK: usize = 1 << 26;

/// This is a compiled regular expression in Go's dialect.
pub struct GoRegex {
    whole: meta::Regex,
    /// How many positions of the pattern a search can be in at once.
    width: usize,
    source: String,
    stepwise: OnceLock<Option<Box<hybrid::regex::Regex>>>,
}

/// A searcher is the evaluation whose budget pays for a search.
pub trait Searcher {
    type Error;

    fn work(&mut self, work: usize) -> Result<(), Self::Error>;

    /// Gives the error for a pattern that is too large for a text this long.
    fn too_large() -> Self::Error;
}

impl<'a> Searcher for Frame<'a> {
    type Error = Error<'a>;

    fn work(&mut self, work: usize) -> Result<(), Error<'a>> {
        Frame::work(self, work)
    }

    fn too_large() -> Error<'a> {
        fixed!("the regular expression is too large for a text this long")
    }
}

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
                    kind => matches!(
                        kind,
                        ast::ErrorKind::GroupNameDuplicate { .. }
                            | ast::ErrorKind::GroupNameInvalid
                            | ast::ErrorKind::NestLimitExceeded(_)
                            | ast::ErrorKind::CaptureLimitExceeded
                    ),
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

fn width(tree: &Hir) -> usize {
    let inner = tree.kind().subs().iter().map(width).fold(0, usize::saturating_add);
    match tree.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(times) => inner.saturating_mul(times.max.unwrap_or(times.min).max(1) as usize),
        _ => inner.max(1),
    }
}

impl GoRegex {
    /// `[\pL\pN]{1,253}` takes 13 MiB.
    pub fn literal(text: &str) -> Result<Self, InvalidPattern> {
        Self::new(text, 64 << 20)
    }

    pub(crate) fn new(text: &str, max_bytes: usize) -> Result<Self, InvalidPattern> {
        Self::compile(text, max_bytes, false)
    }

    /// Compiles a pattern for [`GoRegex::groups`].
    pub fn with_groups(text: &str, max_bytes: usize) -> Result<Self, InvalidPattern> {
        Self::compile(text, max_bytes, true)
    }

    fn compile(text: &str, max_bytes: usize, keeps_groups: bool) -> Result<Self, InvalidPattern> {
        let source = go_dialect::translate(text, keeps_groups).map_err(|problem| InvalidPattern::new(text, problem))?;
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

    pub fn is_match<S: Searcher>(&self, searcher: &mut S, text: &str) -> Result<bool, S::Error> {
        if self.is_quick(text.len()) {
            return searcher.work(text.len() * self.width / 16).map(|()| self.whole.is_match(text));
        }
        Ok(self.find_stepwise(searcher, Input::new(text).earliest(true), text)?.is_some())
    }

    /// The first match that starts at `at` or later.
    pub fn find<S: Searcher>(&self, searcher: &mut S, text: &str, at: usize) -> Result<Option<Range<usize>>, S::Error> {
        if at > text.len() {
            return Ok(None);
        }
        let input = Input::new(text).range(text.ceil_char_boundary(at)..);
        if self.is_quick(text.len() - at) {
            return searcher
                .work((text.len() - at) * self.width / 16)
                .map(|()| self.whole.find(input).map(|found| found.range()));
        }
        self.find_stepwise(searcher, input, text)
    }

    /// Gives the text of each group in a match, and first that of the whole. A group that took no part is empty.
    pub fn groups<'t, S: Searcher>(
        &self,
        searcher: &mut S,
        text: &'t str,
        found: Range<usize>,
    ) -> Result<Vec<&'t str>, S::Error> {
        let work = (1 + found.len()).saturating_mul(self.width + self.whole.captures_len());
        searcher.work(if work <= MAX_GROUP_WORK { 8 + work } else { return Err(S::too_large()) })?;
        let mut captures = self.whole.create_captures();
        self.whole.search_captures(&Input::new(text).range(found).anchored(Anchored::Yes), &mut captures);
        Ok(captures.iter().map(|group| group.map_or("", |span| &text[span.range()])).collect())
    }

    pub fn group_named(&self, name: &str) -> Option<usize> {
        self.whole.group_info().to_index(regex_automata::PatternID::ZERO, name)
    }

    /// Counts the matches. This cannot be interrupted, so it is not for a request.
    pub fn count(&self, text: &str) -> usize {
        self.whole.find_iter(text).count()
    }

    fn find_stepwise<S: Searcher>(
        &self,
        searcher: &mut S,
        mut input: Input<'_>,
        text: &str,
    ) -> Result<Option<Range<usize>>, S::Error> {
        let build = || {
            hybrid::regex::Builder::new()
                .dfa(hybrid::dfa::Config::new().skip_cache_capacity_check(true))
                .thompson(thompson::Config::new().which_captures(thompson::WhichCaptures::None))
                .build(&self.source)
                .ok()
                .map(Box::new)
        };
        let regex = self.stepwise.get_or_init(build).as_ref().ok_or_else(S::too_large)?;
        let mut cache = regex.create_cache();
        let (forward, backward) = cache.as_parts_mut();
        let end = loop {
            match self.walk(searcher, regex.forward(), forward, &input)? {
                // Only an empty match can split a character.
                Some(end) if !text.is_char_boundary(end) => input.set_start(text.ceil_char_boundary(end)),
                Some(end) => break end,
                None => return Ok(None),
            }
        };
        let before = input.clone().range(input.start()..end).anchored(Anchored::Yes);
        let start = self.walk(searcher, regex.reverse(), backward, &before)?.ok_or_else(S::too_large)?;
        Ok(Some(start..end))
    }

    /// The far end of the match, in the automaton's direction. An automaton shows a match one byte late.
    fn walk<S: Searcher>(
        &self,
        searcher: &mut S,
        dfa: &DFA,
        cache: &mut Cache,
        input: &Input<'_>,
    ) -> Result<Option<usize>, S::Error> {
        let (bytes, backward) = (input.haystack(), dfa.get_nfa().is_reverse());
        let state =
            if backward { dfa.start_state_reverse(cache, input) } else { dfa.start_state_forward(cache, input) };
        let (mut state, mut found) = (state.map_err(|_| S::too_large())?, None);
        for step in 0..=input.get_span().len() {
            if step % 16 == 0 {
                searcher.work(4 * self.width)?;
            }
            let at = if backward { input.end() - step } else { input.start() + step };
            state = match bytes.get(if backward { at.wrapping_sub(1) } else { at }) {
                Some(byte) => dfa.next_state(cache, state, *byte),
                None => dfa.next_eoi_state(cache, state),
            }
            .map_err(|_| S::too_large())?;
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
            let pattern = GoRegex::literal(source).unwrap();
            for text in ["", "a", "aab", "béé ab\nba", "aéa"] {
                for (at, _) in text.char_indices().chain([(text.len(), ' ')]) {
                    let stepwise = pattern.find_stepwise(frame, Input::new(text).range(at..), text).unwrap();
                    assert_eq!(stepwise, pattern.find(frame, text, at).unwrap(), "{source:?} in {text:?} from {at}");
                }
            }
        }
    }
}
