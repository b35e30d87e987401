//! A reader of JSON's tokens for the two passes that every review takes, at twice the speed of serde's. It only tells that
//! a text is wrong; [`explain`] says why.

use serde::de::{Error, IgnoredAny};
use wide::u8x16;

/// Arrays and objects in a review may nest this deep.
pub const MAX_DEPTH: usize = 500;

/// A scanner reads the tokens of a JSON text, one at a time.
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    is_too_deep: bool,
}

/// This is a JSON string as the scanner found it, with or without escapes.
pub enum Text<'a> {
    Plain(&'a str),
    /// With its quotes. Its escapes are well formed, but surrogates may be unpaired.
    Escaped(&'a str),
}

/// What is wrong with a text, if a scanner does not pass it. It quotes none of it.
pub fn explain(text: &str) -> Option<serde_json::Error> {
    let mut scanner = Scanner::new(text);
    let is_passed = scanner.take().and_then(|first| scanner.pass(first, 0)).is_some() && scanner.is_at_end();
    let too_deep = || Error::custom(format_args!("nested more than {MAX_DEPTH} levels deep"));
    match scanner.is_too_deep {
        _ if is_passed => None,
        true => Some(too_deep()),
        false => {
            Some(serde_json::from_str::<IgnoredAny>(text).err().unwrap_or_else(|| Error::custom("malformed JSON")))
        }
    }
}

/// Tells whether a text is refused for its nesting.
pub fn is_too_deep(text: &str) -> bool {
    let mut scanner = Scanner::new(text);
    scanner.take().and_then(|first| scanner.pass(first, 0)).is_none() && scanner.is_too_deep
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, is_too_deep: false }
    }

    pub fn is_at_end(&mut self) -> bool {
        self.take().is_none()
    }

    /// The text of the value whose first byte has been taken, and which `pass` passes.
    #[inline]
    pub fn span(&mut self, pass: impl FnOnce(&mut Self) -> Option<()>) -> Option<&'a str> {
        let start = self.at - 1;
        pass(self).and_then(|()| self.text.get(start..self.at))
    }

    #[inline(always)]
    fn byte(&self, at: usize) -> Option<u8> {
        self.text.as_bytes().get(at).copied()
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub fn take(&mut self) -> Option<u8> {
        loop {
            let byte = self.byte(self.at)?;
            self.at += 1;
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\t' | b'\r') {
                return Some(byte);
            }
        }
    }

    /// Where the next quote, backslash or control character is.
    #[inline(always)]
    fn special(&self, mut from: usize) -> Option<usize> {
        while let Some(chunk) = self.text.as_bytes().get(from..)?.first_chunk() {
            let chunk = u8x16::from_array(*chunk);
            let is = |byte| chunk.simd_eq(u8x16::splat(byte));
            let found = (is(b'"') | is(b'\\') | chunk.min(u8x16::splat(0x1f)).simd_eq(chunk)).to_bitmask();
            if found != 0 {
                return Some(from + found.trailing_zeros() as usize);
            }
            from += 16;
        }
        Some(from + self.text.as_bytes()[from..].iter().position(|byte| matches!(byte, b'"' | b'\\' | ..0x20))?)
    }

    /// Passes the rest of a string, and tells whether it has escapes.
    #[inline(always)]
    fn pass_string(&mut self) -> Option<bool> {
        let mut is_escaped = false;
        loop {
            let at = self.special(self.at)?;
            if self.byte(at)? == b'"' {
                self.at = at + 1;
                return Some(is_escaped);
            }
            is_escaped = true;
            self.at = at
                + match self.text.as_bytes()[at..] {
                    [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                    [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
                    _ => return None,
                };
        }
    }

    /// The string whose opening quote has been taken.
    #[inline(always)]
    pub fn string(&mut self) -> Option<Text<'a>> {
        let (start, is_escaped) = (self.at, self.pass_string()?);
        match is_escaped {
            true => self.text.get(start - 1..self.at).map(Text::Escaped),
            false => self.text.get(start..self.at - 1).map(Text::Plain),
        }
    }

    /// The number, `true`, `false` or `null` whose first byte has been taken.
    #[inline]
    pub fn word(&mut self) -> Option<&'a str> {
        let (start, bytes) = (self.at - 1, self.text.as_bytes());
        let digits = |from: usize| {
            Some(from + bytes.get(from..)?.iter().take_while(|it| it.is_ascii_digit()).count())
                .filter(|end| *end > from)
        };
        self.at = match bytes[start..] {
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => start + 4,
            [b'f', b'a', b'l', b's', b'e', ..] => start + 5,
            _ => {
                let first = start + usize::from(bytes[start] == b'-');
                let mut end = if self.byte(first)? == b'0' { first + 1 } else { digits(first)? };
                if self.byte(end) == Some(b'.') {
                    end = digits(end + 1)?;
                }
                if matches!(self.byte(end), Some(b'e' | b'E')) {
                    end = digits(end + 1 + usize::from(matches!(self.byte(end + 1), Some(b'+' | b'-'))))?;
                }
                end
            }
        };
        self.text.get(start..self.at)
    }

    /// Calls `member` with the first byte of each item or key, up to the bracket `end`.
    #[inline(always)]
    pub fn members(&mut self, end: u8, mut member: impl FnMut(&mut Self, u8) -> Option<()>) -> Option<()> {
        let mut first = self.take()?;
        if first == end {
            return Some(());
        }
        loop {
            member(self, first)?;
            match self.take()? {
                b',' => first = self.take()?,
                other => return (other == end).then_some(()),
            }
        }
    }

    /// Takes the colon after a key, and the first byte of the value.
    #[inline(always)]
    pub fn colon(&mut self) -> Option<u8> {
        (self.take()? == b':').then(|| self.take())?
    }

    /// Passes the value that starts with `first`, inside `depth` arrays and objects.
    #[inline(always)]
    pub fn pass(&mut self, first: u8, depth: usize) -> Option<()> {
        match first {
            b'"' => self.pass_string().map(drop),
            b'{' | b'[' if depth == MAX_DEPTH => {
                self.is_too_deep = true;
                None
            }
            b'{' if self.byte(self.at) == Some(b'}') => {
                self.at += 1;
                Some(())
            }
            b'{' | b'[' => self.pass_members(first, depth + 1),
            _ => self.word().map(drop),
        }
    }

    fn pass_members(&mut self, bracket: u8, depth: usize) -> Option<()> {
        self.members(
            if bracket == b'{' { b'}' } else { b']' },
            #[inline(always)]
            |scanner, mut first| {
                if bracket == b'{' {
                    (first == b'"').then(|| scanner.pass_string())??;
                    first = scanner.colon()?;
                }
                scanner.pass(first, depth)
            },
        )
    }
}
