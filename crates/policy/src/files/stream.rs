//! Reading a file of any length, one document at a time.

use std::io::{BufRead, Read};
use std::ops::ControlFlow;

use super::other_tools::Tolerance;
use super::part::{Part, Piece};
use super::{MAX_FILE_BYTES, decode, undecodable};
use crate::{Document, Error, Origin};

/// Each byte that is read gives this much back to the alias budget, so that a long file can use anchors throughout.
const ALIAS_ALLOWANCE: usize = 32;
/// How many of a file's problems are kept until it is known whether the file is another tool's.
const MAX_HELD: usize = 16;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// A reader holds the rules by which one file is read.
#[derive(Clone, Copy)]
pub struct Reader {
    pub purpose: Purpose,
    pub tolerance: Tolerance,
}

/// A file's purpose decides what happens where kubectl silently makes a choice.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A key with two values is an error, and a param may have a field named `items`. The documents are kept in memory,
    /// so the whole file has one alias budget.
    Policies,
    /// The documents are those that kubectl would send.
    Manifests,
}

/// This is what a reader finds in a file.
pub enum Found {
    Document(Document),
    /// A document is read as kubectl reads it, which may not be what its author meant.
    Warning(Error),
    /// A document cannot be read. Reading goes on with the next.
    Unreadable(Error),
}

/// A visitor takes what is found, and says whether to read on.
pub type Visitor<'a> = &'a mut dyn FnMut(Found) -> ControlFlow<()>;

/// Holds back what may be another tool's, until the file turns out to have an object.
struct Sorter<'a> {
    reader: Reader,
    visitor: Visitor<'a>,
    held: Vec<Found>,
    has_objects: bool,
}

impl Reader {
    /// Visits the documents, apart from those whose text is not `wanted`, and tells whether the file was passed over as
    /// another tool's. An error means that the rest of the file could not be read. The limit of 64 MiB is on each
    /// document, but on the whole of a file in UTF-16.
    pub fn stream(
        self,
        name: &str,
        mut input: impl BufRead,
        wanted: impl Fn(&str) -> bool,
        visitor: Visitor<'_>,
    ) -> Result<bool, Error> {
        let failed = |error| Error::new(name, error);
        let mut sorter = Sorter { reader: self, visitor, held: Vec::new(), has_objects: false };
        let mut start = Vec::new();
        input.by_ref().take(2).read_to_end(&mut start).map_err(failed)?;
        if !matches!(start[..], [0xFF, 0xFE] | [0xFE, 0xFF]) {
            sorter.split(name, start.chain(input), &wanted)?;
        } else if input.take(MAX_FILE_BYTES).read_to_end(&mut start).map_err(failed)? as u64 == MAX_FILE_BYTES {
            return Err(Error::new(format!("{name}:1"), "a file in UTF-16 may have 64 MiB"));
        } else {
            sorter.split(name, decode(&start).map_err(|line| undecodable(name, line))?.as_bytes(), &wanted)?;
        }
        Ok(!sorter.held.is_empty())
    }
}

impl Sorter<'_> {
    /// Cuts the input at each line that starts with `---`, as kubectl does before it parses anything.
    fn split(&mut self, name: &str, mut input: impl BufRead, wanted: &dyn Fn(&str) -> bool) -> Result<(), Error> {
        let (origin, purpose) = (Origin::new(name), self.reader.purpose);
        let (mut part, mut lines_before, mut lines, mut copied) = (Vec::new(), 0, 0, 0usize);
        let (mut has_content, mut is_after_directive) = (false, false);
        loop {
            let end = part.len();
            let room = MAX_FILE_BYTES + 1 - end as u64;
            let is_last =
                input.by_ref().take(room).read_until(b'\n', &mut part).map_err(|error| Error::new(name, error))? == 0;
            if part.len() as u64 > MAX_FILE_BYTES {
                let problem = "the document is larger than 64 MiB, so the rest of the file was not read";
                return Err(Error::new(format!("{name}:{}", lines_before + 1), problem));
            }
            // Where files were joined, each may have brought its byte order mark along.
            if part[end..].strip_prefix(BOM).is_some_and(|line| !has_content || line.starts_with(b"---")) {
                part.drain(end..end + BOM.len());
            }
            let line = &part[end..];
            let is_bare = is_bare_marker(line);
            let is_marker = is_bare || matches!(line, [b'-', b'-', b'-', b' ' | b'\t' | b'\r', ..]);
            let is_next = is_marker && !is_after_directive;
            if !matches!(line.trim_ascii_start(), [] | [b'#', ..]) {
                (has_content, is_after_directive) = (!is_bare, line.starts_with(b"%"));
            }
            if is_next && is_bare {
                part.splice(end.., [b'\n']);
            }
            if is_last && part.last().is_some_and(|byte| *byte != b'\n') {
                // kubectl ends every line, which shows in a block scalar at the end of a file.
                part.push(b'\n');
            }
            if is_last || is_next {
                let bytes = if is_last { &part[..] } else { &part[..end] };
                if purpose == Purpose::Manifests {
                    copied = copied.saturating_sub(ALIAS_ALLOWANCE * end);
                }
                let is_tolerated = self.reader.tolerance.passes_text(bytes);
                let mut take = |piece| self.take(piece, is_tolerated);
                let flow = match decode(bytes) {
                    Ok(text) if !wanted(&text) => ControlFlow::Continue(()),
                    Ok(text) => {
                        Part { origin: &origin, text: &text, lines_before, purpose }.visit(&mut copied, &mut take)
                    }
                    Err(line) => take(Piece::Unreadable(undecodable(name, lines_before + line))),
                };
                if is_last || flow.is_break() {
                    return Ok(());
                }
                part.drain(..end);
                lines_before = lines;
            }
            lines += 1;
        }
    }

    fn take(&mut self, piece: Piece, is_text_tolerated: bool) -> ControlFlow<()> {
        let (may_pass, found) = match piece {
            Piece::Value(document) => (self.reader.tolerance.passes(&document.json), object(document)),
            Piece::Ambiguity(error) if self.reader.purpose == Purpose::Policies => (true, Found::Unreadable(error)),
            Piece::Ambiguity(Error { location, message, .. }) => {
                (true, Found::Warning(Error::new(location, format!("{message}; the last value counts, as in kubectl"))))
            }
            Piece::Remark(remark) => (false, Found::Warning(remark)),
            Piece::Unreadable(error) => (is_text_tolerated, Found::Unreadable(error)),
        };
        if may_pass && !self.has_objects && self.reader.tolerance != Tolerance::None {
            self.held.extend((self.held.len() < MAX_HELD).then_some(found));
            return ControlFlow::Continue(());
        }
        self.has_objects = true;
        self.held.drain(..).chain([found]).try_for_each(&mut *self.visitor)
    }
}

fn object(document: Document) -> Found {
    if document.json.is_object() {
        return Found::Document(document);
    }
    Found::Unreadable(Error::new(document.origin, "expected a Kubernetes object, with apiVersion and kind"))
}

/// Whether the line has `---`, and after it a comment at most. A carriage return would end that comment.
fn is_bare_marker(line: &[u8]) -> bool {
    line.strip_prefix(b"---").is_some_and(|rest| {
        let rest = String::from_utf8_lossy(rest);
        matches!(rest.trim().chars().next(), None | Some('#')) && !rest.trim().contains('\r')
    })
}
