//! Splitting a source text into tokens.

use super::{MAX_NESTING, MAX_SOURCE_BYTES, Mistake};

const SIGNS: [&str; 26] = [
    ":=", "==", "!=", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "%", "&", "|", "(", ")", "[", "]", "{", "}", ",",
    ";", ":", ".", "$",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// This is a name or a keyword.
    Word,
    Number,
    /// This is a string with its quotes or backticks.
    String,
    Sign,
    /// A template string is its start, then its texts with an expression in braces between each two, and then its end.
    TemplateStart,
    TemplateText,
    TemplateEnd,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    pub start: usize,
    pub end: usize,
    pub follows_space: bool,
    pub starts_line: bool,
}

struct Lexer<'t> {
    text: &'t str,
    at: usize,
    tokens: Vec<Token>,
    /// Each open brace is here, with the quote of the template string that it interrupts, if it does.
    braces: Vec<Option<u8>>,
}

pub(super) fn tokens(text: &str) -> Result<Vec<Token>, Mistake> {
    if text.len() > MAX_SOURCE_BYTES {
        return Err(Mistake::new(0, format!("a module may have {} MiB at most", MAX_SOURCE_BYTES >> 20)));
    }
    let at = text.len() - text.trim_start_matches('\u{feff}').len();
    let mut lexer = Lexer { text, at, tokens: Vec::new(), braces: Vec::new() };
    loop {
        lexer.pass_space();
        if lexer.at == text.len() {
            lexer.push(Kind::End, 0);
            return Ok(lexer.tokens);
        }
        lexer.token()?;
    }
}

fn digits(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

impl Lexer<'_> {
    fn rest(&self) -> &[u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn push(&mut self, kind: Kind, length: usize) {
        let gap = &self.text[self.tokens.last().map_or(0, |last| last.end)..self.at];
        let (start, end) = (self.at, self.at + length);
        self.tokens.push(Token { kind, start, end, follows_space: !gap.is_empty(), starts_line: gap.contains('\n') });
        self.at = end;
    }

    fn pass_space(&mut self) {
        loop {
            self.at += match self.rest() {
                [b' ' | b'\t' | b'\r' | b'\n', ..] => 1,
                rest @ [b'#', ..] => rest.iter().take_while(|byte| **byte != b'\n').count(),
                _ => return,
            }
        }
    }

    fn token(&mut self) -> Result<(), Mistake> {
        match *self.rest() {
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.push(Kind::Number, self.number()?),
            [first, ..] if is_word_byte(&first) => {
                self.push(Kind::Word, self.rest().iter().take_while(|byte| is_word_byte(byte)).count())
            }
            [quote @ (b'"' | b'`'), ..] => self.push(Kind::String, self.quoted(1, quote, false)? + 1),
            [b'$', quote @ (b'"' | b'`'), ..] => {
                self.push(Kind::TemplateStart, 2);
                self.template_text(quote)?;
            }
            [b'{', ..] => self.open_brace(None)?,
            [b'}', ..] => {
                self.push(Kind::Sign, 1);
                if let Some(quote) = self.braces.pop().flatten() {
                    self.template_text(quote)?;
                }
            }
            _ => {
                let sign = SIGNS.iter().find(|sign| self.rest().starts_with(sign.as_bytes()));
                self.push(
                    Kind::Sign,
                    sign.ok_or_else(|| Mistake::new(self.at, "this character is not allowed here"))?.len(),
                );
            }
        }
        Ok(())
    }

    fn open_brace(&mut self, quote: Option<u8>) -> Result<(), Mistake> {
        if self.braces.len() > MAX_NESTING {
            return Err(super::parser::too_deep(self.at));
        }
        self.braces.push(quote);
        self.push(Kind::Sign, 1);
        Ok(())
    }

    fn number(&self) -> Result<usize, Mistake> {
        let rest = self.rest();
        let (whole, mut end) = (digits(rest), digits(rest));
        let mut is_valid = whole < 2 || rest[0] != b'0';
        if rest.get(end) == Some(&b'.') {
            is_valid &= digits(&rest[end + 1..]) > 0;
            end += 1 + digits(&rest[end + 1..]);
        }
        if matches!(rest.get(end), Some(b'e' | b'E')) {
            end += 1 + usize::from(matches!(rest.get(end + 1), Some(b'+' | b'-')));
            is_valid &= digits(&rest[end..]) > 0;
            end += digits(&rest[end..]);
        }
        is_valid &= !rest.get(end).is_some_and(is_word_byte);
        if is_valid { Ok(end) } else { Err(Mistake::new(self.at, "this number is malformed")) }
    }

    /// Finds the closing quote, or the brace that interrupts a template string.
    fn quoted(&self, mut offset: usize, quote: u8, is_template: bool) -> Result<usize, Mistake> {
        loop {
            offset += match self.rest()[offset..] {
                [byte, ..] if byte == quote || (is_template && byte == b'{') => return Ok(offset),
                [b'\\', next, ..] if (quote == b'"' && next != b'\n') || (is_template && next == b'{') => 2,
                [byte, ..] if byte != b'\n' || quote == b'`' => 1,
                _ => return Err(Mistake::new(self.at, "this string does not end")),
            }
        }
    }

    fn template_text(&mut self, quote: u8) -> Result<(), Mistake> {
        self.push(Kind::TemplateText, self.quoted(0, quote, true)?);
        if self.rest().starts_with(b"{") {
            return self.open_brace(Some(quote));
        }
        self.push(Kind::TemplateEnd, 1);
        Ok(())
    }
}
