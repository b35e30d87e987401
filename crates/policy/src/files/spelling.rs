//! The places where kubectl's YAML 1.1 is spelt differently from the parser's YAML 1.2.

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError};

/// An edit makes the parser read a text as kubectl does. It keeps every line where it is.
pub(super) struct Edit {
    at: usize,
    old: &'static str,
    new: &'static str,
}

impl Edit {
    /// The edit for an error that kubectl would not give.
    pub fn for_error(error: &ScanError, text: &str) -> Option<Self> {
        let at = error.marker().byte_offset()?;
        let rest = text.get(at..)?;
        let edit = match error.kind() {
            ErrorKind::CommentNotSeparated => Self { at, old: "#", new: " #" },
            ErrorKind::PlainScalarStartsWithDashFlowIndicator => Self { at, old: "-", new: "'-'" },
            ErrorKind::UnknownQuotedScalarEscape => Self { at: at + escaped_apostrophe(rest)?, old: "\\'", new: "'" },
            _ => return None,
        };
        text[edit.at..].starts_with(edit.old).then_some(edit)
    }

    pub fn apply(&self, text: &mut String) {
        text.replace_range(self.at..self.at + self.old.len(), self.new);
    }
}

/// Where the first `\'` is in the double-quoted scalar that `text` starts with.
fn escaped_apostrophe(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (_, b'"') => return None,
            (at, b'\\') if bytes.next()?.1 == b'\'' => return Some(at),
            _ => {}
        }
    }
}

/// The line of the first character outside quotes that is a line break to kubectl alone. What follows such a character
/// can be a field for kubectl, and a comment or a text for the parser and for people.
pub(super) fn hidden_line_break(text: &str) -> Option<usize> {
    if text.is_ascii() {
        return None;
    }
    let mut quoted = Parser::new_from_str(text).map_while(Result::ok).filter_map(|(event, span)| match event {
        Event::Scalar { style: ScalarStyle::SingleQuoted { .. } | ScalarStyle::DoubleQuoted { .. }, .. } => {
            Some(span.start.byte_offset()?..span.end.byte_offset()?)
        }
        _ => None,
    });
    let mut last = 0..0;
    let (at, _) = text.match_indices(['\u{85}', '\u{2028}', '\u{2029}']).find(|(at, _)| {
        if last.end <= *at {
            last = quoted.find(|span| span.end > *at).unwrap_or(0..0);
        }
        !last.contains(at)
    })?;
    Some(text[..at].split('\n').count())
}
