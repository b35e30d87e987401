//! The files that a tool is given, standard input among them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use tempfile::SpooledTempFile;
use tollgate_policy::{Document, Error, files};

const STDIN: &str = "<stdin>";
const MAX_BYTES: u64 = 1 << 30;
/// What comes from a pipe is kept to be read again: this much in memory, and the rest in a file without a name.
const SPOOLED_BYTES: usize = 32 << 20;

pub(crate) struct Input {
    name: String,
    path: PathBuf,
    spool: Option<SpooledTempFile>,
}

/// Copies what is read, so that a pipe with a mistake in it is refused without being read to its end.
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
pub(crate) fn find(paths: &[PathBuf]) -> Result<Vec<Input>, Error> {
    find_by(files::find, paths)
}

pub(crate) fn find_by(
    list: fn(&[PathBuf]) -> Result<Vec<PathBuf>, Error>,
    paths: &[PathBuf],
) -> Result<Vec<Input>, Error> {
    let (stdin, others): (Vec<_>, Vec<_>) = paths.iter().cloned().partition(|path| path == "-");
    let all = list(&others)?.into_iter().chain(stdin.into_iter().take(1));
    Ok(all.map(|path| Input { name: name(&path), path, spool: None }).collect())
}

impl Input {
    /// Visits the documents whose text is `wanted`. It can be called again, unless it has failed.
    pub fn read(
        &mut self,
        wanted: impl Fn(&str) -> bool,
        visitor: &mut dyn FnMut(Document) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let failed = |error| Error::new(&self.name, error);
        let size = std::fs::metadata(&self.path).ok().filter(|it| it.is_file() && self.path != *"-").map(|it| it.len());
        match (&mut self.spool, size) {
            (Some(spool), _) => {
                spool.rewind().map_err(failed)?;
                files::stream(&self.name, BufReader::new(spool), wanted, visitor)
            }
            (None, Some(size)) if size > MAX_BYTES => Err(failed(too_large())),
            (None, Some(_)) => files::stream(&self.name, open(&self.path).map_err(failed)?, wanted, visitor),
            (none, None) => {
                let tee = Tee(open(&self.path).map_err(failed)?, none.insert(SpooledTempFile::new(SPOOLED_BYTES)));
                files::stream(&self.name, BufReader::with_capacity(64 << 10, tee), wanted, visitor)
            }
        }
    }
}
