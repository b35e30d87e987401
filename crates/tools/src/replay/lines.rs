//! Reading recordings line by line.

use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};

use tollgate_policy::Error;

use crate::{input, notice};

/// A gateway writes none over 1 MiB.
const MAX_LINE_BYTES: u64 = 8 << 20;

pub(super) struct Lines {
    pending: std::vec::IntoIter<PathBuf>,
    current: Option<Box<dyn BufRead>>,
    name: String,
    number: usize,
    line: Vec<u8>,
}

fn files_of(path: &Path) -> io::Result<Vec<PathBuf>> {
    if path == "-" || !std::fs::metadata(path)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    let mut files: Vec<_> =
        entries.into_iter().filter(|entry| entry.extension().is_some_and(|it| it == "jsonl")).collect();
    files.sort();
    Ok(files)
}

impl Lines {
    /// A folder stands for its `.jsonl` files, oldest first.
    pub fn new(paths: &[PathBuf]) -> Result<Self, Error> {
        let files = paths.iter().map(|path| files_of(path).map_err(|error| Error::new(path.display(), error)));
        let pending = files.collect::<Result<Vec<_>, _>>()?.concat().into_iter();
        Ok(Self { pending, current: None, name: String::new(), number: 0, line: Vec::new() })
    }

    /// Where the last line was.
    pub fn location(&self) -> String {
        format!("{}:{}", self.name, self.number)
    }

    pub fn line(&self) -> &[u8] {
        self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line).trim_ascii()
    }

    /// Whether there is another line. A gateway may still be writing, and deleting its oldest files.
    pub fn advance(&mut self) -> Result<bool, Error> {
        loop {
            let Some(reader) = &mut self.current else {
                let Some(path) = self.pending.next() else { return Ok(false) };
                (self.name, self.number) = (input::name(&path), 0);
                match input::open(&path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {
                        notice(&format!("{}: the file has gone", self.name))
                    }
                    opened => self.current = Some(opened.map_err(|error| Error::new(&self.name, error))?),
                }
                continue;
            };
            self.line.clear();
            self.number += 1;
            let length = reader.take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line);
            match length.map_err(|error| Error::new(&self.name, error))? as u64 {
                0 => self.current = None,
                MAX_LINE_BYTES => return Err(Error::new(self.location(), "the line is longer than 8 MiB")),
                _ if self.line().is_empty() => {}
                _ if !self.line.ends_with(b"\n") && is_cut_short(self.line()) => {
                    notice(&format!("{}: the last line is cut short, and is left out", self.location()));
                    self.current = None;
                }
                _ => return Ok(true),
            }
        }
    }
}

fn is_cut_short(line: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(line).is_err_and(|error| error.is_eof())
}

/// Writes the whole lines of recordings to standard output.
pub fn print(paths: &[PathBuf]) -> Result<(), crate::Error> {
    let (mut lines, mut out) = (Lines::new(paths)?, io::BufWriter::new(io::stdout()));
    while lines.advance()? {
        out.write_all(lines.line()).and_then(|()| out.write_all(b"\n"))?;
    }
    Ok(out.flush()?)
}
