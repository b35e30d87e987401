//! Splitting an expression into tokens.

use std::fmt;

use tollgate_value::Arena;

use super::Comparison::{self, Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
use super::{SyntaxError, mistake, read_json};

/// The names are those that Kyverno's messages have after a `t`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    And,
    Colon,
    Comma,
    Compare(Comparison),
    Current,
    Dot,
    End,
    Expref,
    Filter,
    Flatten,
    JsonLiteral,
    Lbrace,
    Lbracket,
    Lparen,
    Not,
    Number,
    Or,
    Pipe,
    QuotedIdentifier,
    Rbrace,
    Rbracket,
    Rparen,
    Star,
    StringLiteral,
    /// This is a single `=`.
    Unknown,
    UnquotedIdentifier,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compare(which) => f.write_str(["tEQ", "tNE", "tLT", "tLTE", "tGT", "tGTE"][*which as usize]),
            Self::End => f.write_str("tEOF"),
            Self::JsonLiteral => f.write_str("tJSONLiteral"),
            _ => write!(f, "t{self:?}"),
        }
    }
}

/// A token has its text as it was written, with any quotes. The exception is a quoted name, whose text is decoded.
pub(super) type Token<'a> = (Kind, &'a str);

/// Quoted names are decoded here, since Kyverno reports a bad escape in one before any mistake of grammar.
pub(super) fn tokens<'a>(arena: &'a Arena, mut text: &'a str) -> Result<Vec<Token<'a>>, SyntaxError> {
    let mut tokens = Vec::with_capacity(16);
    loop {
        text = text.trim_start_matches([' ', '\t', '\n', '\r']);
        if text.is_empty() {
            return Ok(tokens);
        }
        let (kind, length) = first_token(text)?;
        let (written, rest) = text.split_at(length);
        tokens.push(match kind {
            Kind::QuotedIdentifier => (kind, read_json(arena, written)?.as_str().unwrap_or_default()),
            _ => (kind, written),
        });
        text = rest;
    }
}

fn first_token(text: &str) -> Result<(Kind, usize), SyntaxError> {
    let run = |goes_on: fn(&u8) -> bool| 1 + text.bytes().skip(1).take_while(goes_on).count();
    Ok(match text.as_bytes() {
        [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => {
            (Kind::UnquotedIdentifier, run(|byte| byte.is_ascii_alphanumeric() || *byte == b'_'))
        }
        [b'0'..=b'9' | b'-', ..] => (Kind::Number, run(u8::is_ascii_digit)),
        [b'"', ..] => (Kind::QuotedIdentifier, quoted_length(text, b'"')?),
        [b'\'', ..] => (Kind::StringLiteral, quoted_length(text, b'\'')?),
        [b'`', ..] => (Kind::JsonLiteral, quoted_length(text, b'`')?),
        [b'[', b'?', ..] => (Kind::Filter, 2),
        [b'[', b']', ..] => (Kind::Flatten, 2),
        [b'|', b'|', ..] => (Kind::Or, 2),
        [b'&', b'&', ..] => (Kind::And, 2),
        [b'=', b'=', ..] => (Kind::Compare(Equal), 2),
        [b'!', b'=', ..] => (Kind::Compare(NotEqual), 2),
        [b'<', b'=', ..] => (Kind::Compare(LessOrEqual), 2),
        [b'>', b'=', ..] => (Kind::Compare(GreaterOrEqual), 2),
        _ => (sign(text.chars().next().unwrap_or_default())?, 1),
    })
}

fn sign(c: char) -> Result<Kind, SyntaxError> {
    Ok(match c {
        '.' => Kind::Dot,
        '*' => Kind::Star,
        ',' => Kind::Comma,
        ':' => Kind::Colon,
        '@' => Kind::Current,
        '[' => Kind::Lbracket,
        ']' => Kind::Rbracket,
        '{' => Kind::Lbrace,
        '}' => Kind::Rbrace,
        '(' => Kind::Lparen,
        ')' => Kind::Rparen,
        '|' => Kind::Pipe,
        '&' => Kind::Expref,
        '!' => Kind::Not,
        '=' => Kind::Unknown,
        '<' => Kind::Compare(Less),
        '>' => Kind::Compare(Greater),
        ' '..='~' => return mistake(format!("Unknown char: {c:?}")),
        ..'\u{80}' => return mistake(format!("Unknown char: '\\x{:02x}'", u32::from(c))),
        ..'\u{10000}' => return mistake(format!("Unknown char: '\\u{:04x}'", u32::from(c))),
        _ => return mistake(format!("Unknown char: '\\U{:08x}'", u32::from(c))),
    })
}

/// In single quotes a backslash escapes only a quote. In the others it escapes any character.
fn quoted_length(text: &str, quote: u8) -> Result<usize, SyntaxError> {
    let mut at = 1;
    loop {
        at += match text.as_bytes()[at..] {
            [] => return mistake(format!("Unclosed delimiter: {}", char::from(quote))),
            [first, ..] if first == quote => return Ok(at + 1),
            [b'\\', next, ..] if next == quote || quote != b'\'' => 2,
            _ => 1,
        };
    }
}
