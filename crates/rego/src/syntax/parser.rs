//! The parser's place in the tokens, and which words are keywords there.

use super::lexer::{Kind, Token};
use super::{MAX_NESTING, Mistake};

const KEYWORDS: [&str; 11] =
    ["as", "default", "else", "false", "import", "not", "null", "package", "some", "true", "with"];
/// Rego v0 has these keywords only after an import.
pub(super) const NEWER_KEYWORDS: [&str; 4] = ["contains", "every", "if", "in"];
/// Some forms can only be told apart by trying each. On average, a token may be read this many times.
const MAX_READINGS: usize = 32;

pub(super) type Parsed<T> = Result<T, Mistake>;

pub(super) struct Parser<'t> {
    text: &'t str,
    tokens: &'t [Token],
    pub next: usize,
    pub is_v1: bool,
    /// These are the words that the module has imported from `future.keywords`.
    pub imported: Vec<&'static str>,
    /// The module has used a keyword that it would have had to import in Rego v0.
    pub needs_v1: bool,
    depth: usize,
    readings_left: usize,
}

pub(super) fn too_deep(at: usize) -> Mistake {
    Mistake::new(at, format!("the code is nested more than {MAX_NESTING} levels deep"))
}

impl<'t> Parser<'t> {
    pub fn new(text: &'t str, tokens: &'t [Token], is_v1: bool) -> Self {
        let readings_left = MAX_READINGS * tokens.len();
        Self { text, tokens, next: 0, is_v1, imported: Vec::new(), needs_v1: false, depth: 0, readings_left }
    }

    pub fn token(&self) -> Token {
        self.tokens[self.next]
    }

    pub fn at(&self) -> usize {
        self.token().start
    }

    pub fn text(&self) -> &'t str {
        &self.text[self.token().start..self.token().end]
    }

    /// Moves on, and gives the text of the token that was passed.
    pub fn take(&mut self) -> &'t str {
        let text = self.text();
        self.next = (self.next + 1).min(self.tokens.len() - 1);
        self.readings_left = self.readings_left.saturating_sub(1);
        text
    }

    pub fn is(&self, sign: &str) -> bool {
        self.token().kind == Kind::Sign && self.text() == sign
    }

    /// Tells whether the sign comes next, with no space before it.
    pub fn touches(&self, sign: &str) -> bool {
        self.is(sign) && !self.token().follows_space
    }

    pub fn eat(&mut self, sign: &str) -> bool {
        self.is(sign).then(|| self.take()).is_some()
    }

    pub fn expect(&mut self, sign: &str) -> Parsed<()> {
        if self.eat(sign) { Ok(()) } else { Err(self.expected(&format!("`{sign}`"))) }
    }

    pub fn is_reserved(&self, word: &str) -> bool {
        KEYWORDS.contains(&word) || (NEWER_KEYWORDS.contains(&word) && (self.is_v1 || self.imported.contains(&word)))
    }

    /// Gives the next token if it is a keyword. A keyword that starts a reference, as in `if.a`, is a name.
    pub fn keyword(&self) -> Option<&'t str> {
        let starts_reference = self.text.as_bytes().get(self.token().end).is_some_and(|next| b".[".contains(next));
        (self.token().kind == Kind::Word && self.is_reserved(self.text()) && !starts_reference).then(|| self.text())
    }

    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        let is_next = self.keyword() == Some(keyword);
        if is_next {
            self.needs_v1 |= NEWER_KEYWORDS.contains(&keyword) && !self.imported.contains(&keyword);
            self.take();
        }
        is_next
    }

    pub fn is_name(&self) -> bool {
        self.token().kind == Kind::Word && self.keyword().is_none()
    }

    pub fn expected(&self, what: &str) -> Mistake {
        let found = match self.token().kind {
            Kind::End => "the end of the module".to_owned(),
            Kind::Word if NEWER_KEYWORDS.contains(&self.text()) && !self.is_reserved(self.text()) => {
                format!("`{0}`, which needs `import future.keywords.{0}` in Rego v0", self.text())
            }
            _ => format!("`{:.40}`", self.text()),
        };
        Mistake::new(self.at(), format!("expected {what}, but found {found}"))
    }

    /// Goes one level deeper, until the [`Parser::nested`] around it ends.
    pub fn descend(&mut self) -> Parsed<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(too_deep(self.at()));
        }
        if self.readings_left == 0 {
            return Err(Mistake::new(self.at(), "the code is too ambiguous here; add parentheses"));
        }
        Ok(())
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let depth = self.depth;
        let result = parse(self);
        self.depth = depth;
        result
    }
}
