//! Reading a file of any length, one document at a time.

use std::io::{BufRead, Read};

use super::part::{Part, Visitor};
use super::{MAX_FILE_BYTES, decode, undecodable};
use crate::{Error, Origin};

/// Each byte that is read gives this much back to the alias budget, so that a long file can use anchors throughout.
const ALIAS_ALLOWANCE: usize = 32;

/// Gives `visitor` the documents that [`parse`](super::parse) would find. One whose text is not `wanted` is not parsed.
/// The limit of 64 MiB is on each document, but on the whole of a file in UTF-16.
pub fn stream(
    name: &str,
    mut input: impl BufRead,
    wanted: impl Fn(&str) -> bool,
    visitor: Visitor<'_>,
) -> Result<(), Error> {
    let failed = |error| Error::new(name, error);
    let mut start = Vec::new();
    input.by_ref().take(2).read_to_end(&mut start).map_err(failed)?;
    if !matches!(start[..], [0xFF, 0xFE] | [0xFE, 0xFF]) {
        return split(name, start.chain(input), &wanted, visitor);
    }
    if input.take(MAX_FILE_BYTES).read_to_end(&mut start).map_err(failed)? as u64 == MAX_FILE_BYTES {
        return Err(Error::new(format!("{name}:1"), "a file in UTF-16 may have 64 MiB"));
    }
    split(name, decode(&start).map_err(|line| undecodable(name, line))?.as_bytes(), &wanted, visitor)
}

/// In YAML, `---` at the start of a line begins a document wherever it stands.
fn split(
    name: &str,
    mut input: impl BufRead,
    wanted: &dyn Fn(&str) -> bool,
    visitor: Visitor<'_>,
) -> Result<(), Error> {
    let origin = Origin::new(name);
    let (mut part, mut lines_before, mut lines, mut copied) = (Vec::new(), 0, 0, 0usize);
    let mut is_after_directive = false;
    loop {
        let end = part.len();
        let room = MAX_FILE_BYTES + 1 - end as u64;
        input.by_ref().take(room).read_until(b'\n', &mut part).map_err(|error| Error::new(name, error))?;
        if part.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::new(format!("{name}:{}", lines_before + 1), "the document is larger than 64 MiB"));
        }
        let line = &part[end..];
        let is_marker = matches!(line, [b'-', b'-', b'-'] | [b'-', b'-', b'-', b' ' | b'\t' | b'\r' | b'\n', ..]);
        let (is_last, is_next) = (line.is_empty(), is_marker && !is_after_directive);
        if !matches!(line.trim_ascii_start(), [] | [b'#', ..]) {
            is_after_directive = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).starts_with(b"%");
        }
        if is_last || is_next {
            let text = decode(&part[..end]).map_err(|line| undecodable(name, lines_before + line))?;
            copied = copied.saturating_sub(ALIAS_ALLOWANCE * end);
            if wanted(&text) {
                Part { origin: &origin, text: &text, lines_before }.visit(&mut copied, visitor)?;
            }
            part.drain(..end);
            lines_before = lines;
        }
        if is_last {
            return Ok(());
        }
        lines += 1;
    }
}
