//! The files that a tool is given, standard input among them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use tempfile::SpooledTempFile;
use tollgate_policy::files::{self, Found, Purpose, Reader, Search, Tolerance, Visitor};
use tollgate_policy::{Document, Error};
use tollgate_sources::DIALECTS;

use crate::notice;

const STDIN: &str = "<stdin>";
const MAX_BYTES: u64 = 1 << 30;
/// What comes from a pipe is kept to be read again: this much in memory, and the rest in a file without a name.
const SPOOLED_BYTES: usize = 32 << 20;

pub(crate) struct Input {
    name: String,
    path: PathBuf,
    reader: Reader,
    spool: Option<SpooledTempFile>,
}

/// Copies what is read, so that a pipe with a document that is too large is refused without being read to its end.
struct Tee<'a, R>(R, &'a mut SpooledTempFile);

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        if self.1.stream_position()? + length as u64 > MAX_BYTES {
            return Err(too_large());
        }
        io::Write::write_all(self.1, &buffer[..length]).map(|()| length)
    }
}

fn too_large() -> io::Error {
    io::Error::other("the input is larger than 1 GiB")
}

pub(crate) fn name(path: &Path) -> String {
    if path == "-" { STDIN.into() } else { path.display().to_string() }
}

pub(crate) fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    Ok(if path == "-" { Box::new(io::stdin().lock()) } else { Box::new(BufReader::new(File::open(path)?)) })
}

/// The files in folders, each once; and last `-`, if it is among them.
pub(crate) fn find(paths: &[PathBuf], search: Search) -> Result<Vec<Input>, Error> {
    let (stdin, others): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(|path| path == "-");
    let listed = files::list(&others, search)?.into_iter().map(|file| (file.path, file.is_hidden));
    let input = |(path, is_hidden): (PathBuf, bool)| {
        let reader = match search {
            Search::Manifests => Reader::for_manifests(&path, is_hidden),
            Search::Policies => {
                Reader { purpose: Purpose::Policies, tolerance: Tolerance::of(&path, Tolerance::Unfamiliar) }
            }
            // Kyverno's older suites have no type.
            Search::Suites => Reader { purpose: Purpose::Policies, tolerance: Tolerance::None },
        };
        Input { name: name(&path), path, reader, spool: None }
    };
    Ok(listed.chain(stdin.into_iter().take(1).map(|path| (path, false))).map(input).collect())
}

/// This is what was found in the policy files.
pub(crate) struct PolicyFiles {
    pub documents: Vec<Document>,
    /// These say why a file or a document cannot be read.
    pub unreadable: Vec<Error>,
    /// These are the names of the files that have nothing but comments and space.
    pub empty: Vec<String>,
}

pub(crate) fn read_policies(paths: &[PathBuf]) -> Result<PolicyFiles, Error> {
    let (mut documents, mut unreadable, mut empty) = (Vec::new(), Vec::new(), Vec::new());
    for mut input in find(paths, Search::Policies)? {
        let before = documents.len() + unreadable.len();
        let is_passed_over = input.collect(|_| true, &mut documents, &mut unreadable);
        let is_ours = !is_passed_over && input.reader.tolerance != Tolerance::Familiar && input.path != *"-";
        empty.extend((is_ours && documents.len() + unreadable.len() == before).then_some(input.name));
    }
    Ok(PolicyFiles { documents: DIALECTS.loader().without_samples(documents), unreadable, empty })
}

impl Input {
    /// Adds the documents whose text is `wanted`, and the errors, to the two lists. Tells whether the file is another tool's.
    pub fn collect(
        &mut self,
        wanted: impl Fn(&str) -> bool,
        documents: &mut Vec<Document>,
        errors: &mut Vec<Error>,
    ) -> bool {
        let result = self.read(wanted, &mut |found| {
            match found {
                Found::Document(document) => documents.push(document),
                Found::Warning(warning) => notice(&warning.to_string()),
                Found::Unreadable(error) => errors.push(error),
            }
            ControlFlow::Continue(())
        });
        let is_passed_over = result.map_err(|error| errors.push(error)) == Ok(true);
        if is_passed_over && self.reader.tolerance == Tolerance::Unfamiliar {
            notice(&files::passed_over(&self.name));
        }
        is_passed_over
    }

    /// Visits the documents whose text is `wanted`, and tells whether the file is another tool's. A second call finds the
    /// same, as far as the first could read.
    pub fn read(&mut self, wanted: impl Fn(&str) -> bool, visitor: Visitor<'_>) -> Result<bool, Error> {
        let (name, reader) = (&self.name, self.reader);
        let failed = |error| Error::new(name, error);
        let size = std::fs::metadata(&self.path).ok().filter(|it| it.is_file() && self.path != *"-").map(|it| it.len());
        match (&mut self.spool, size) {
            (Some(spool), _) => {
                spool.rewind().map_err(failed)?;
                reader.stream(name, BufReader::new(spool), wanted, visitor)
            }
            (None, Some(size)) if size > MAX_BYTES => Err(failed(too_large())),
            (None, Some(_)) => reader.stream(name, open(&self.path).map_err(failed)?, wanted, visitor),
            (none, None) => {
                let tee = Tee(open(&self.path).map_err(failed)?, none.insert(SpooledTempFile::new(SPOOLED_BYTES)));
                reader.stream(name, BufReader::with_capacity(64 << 10, tee), wanted, visitor)
            }
        }
    }
}
