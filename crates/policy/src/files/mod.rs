//! Reading documents from files and folders, as kubectl reads them.

mod list;
mod other_tools;
mod part;
mod scalar;
mod spelling;
mod stamp;
mod stream;
mod yaml;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

pub use self::list::{Listed, Search, list};
pub use self::other_tools::Tolerance;
pub(crate) use self::other_tools::without_samples;
pub use self::stamp::Stamp;
pub use self::stream::{Found, Purpose, Reader, Visitor};
use crate::{Document, Error};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// This is what one policy file holds.
pub struct Contents {
    pub documents: Vec<Document>,
    /// Why it has no documents, unless its name shows that it is another tool's.
    pub warning: Option<String>,
}

/// Reads every document of the policy files under `paths`.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Document>, Error> {
    read_noting(paths, &mut Vec::new())
}

/// Like [`read`], with a warning for each file that has no documents, as one that was cut short has none.
pub fn read_noting(paths: &[PathBuf], warnings: &mut Vec<String>) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    for file in list(paths, Search::Policies)? {
        let contents = read_file(&file.path)?;
        warnings.extend(contents.warning);
        documents.extend(contents.documents);
    }
    Ok(documents)
}

/// Reads one policy file. Another tool's file has no documents.
pub fn read_file(path: &Path) -> Result<Contents, Error> {
    let (name, tolerance) = (path.display().to_string(), Tolerance::of(path, Tolerance::Unfamiliar));
    let (documents, is_passed_over) = collect(Reader { purpose: Purpose::Policies, tolerance }, &name, &bytes(path)?)?;
    let warning = if is_passed_over { passed_over(&name) } else { format!("{name}: the file has no documents") };
    Ok(Contents { warning: (documents.is_empty() && tolerance != Tolerance::Familiar).then_some(warning), documents })
}

/// The warning for a file that is taken for another tool's by its contents alone.
pub fn passed_over(name: &str) -> String {
    format!("{name}: the file has no Kubernetes object, so it is passed over")
}

/// Reads the objects that kubectl would send for `paths`. The first that cannot be read is an error.
pub fn read_manifests(paths: &[PathBuf]) -> Result<Vec<Document>, Error> {
    read_each(paths, Search::Manifests, |file| Reader::for_manifests(&file.path, file.is_hidden))
}

fn read_each(paths: &[PathBuf], search: Search, reader: impl Fn(&Listed) -> Reader) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    for file in list(paths, search)? {
        documents.extend(collect(reader(&file), &file.path.display().to_string(), &bytes(&file.path)?)?.0);
    }
    Ok(documents)
}

impl Reader {
    /// Reads every document under `paths`. The first that cannot be read is an error.
    pub fn read_all(self, paths: &[PathBuf], search: Search) -> Result<Vec<Document>, Error> {
        read_each(paths, search, |_| self)
    }

    /// Hidden files and folders are mostly other tools', such as `.github`.
    pub fn for_manifests(path: &Path, is_hidden: bool) -> Self {
        let tolerance = Tolerance::of(path, if is_hidden { Tolerance::Familiar } else { Tolerance::None });
        Self { purpose: Purpose::Manifests, tolerance }
    }
}

fn bytes(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::new(path.display(), error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Error::new(path.display(), "the file is larger than 64 MiB"));
    }
    Ok(bytes)
}

/// The files that [`read`] reads, each with its [`Stamp`]. It reads none of them.
pub fn stamps(paths: &[PathBuf]) -> Result<BTreeMap<PathBuf, Stamp>, Error> {
    Ok(list(paths, Search::Policies)?.into_iter().map(|file| (file.path, Stamp::new(&file.metadata))).collect())
}

/// The files in which suites are looked for.
pub fn find_with_suites(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    Ok(list(paths, Search::Suites)?.into_iter().map(|file| file.path).collect())
}

/// Parses YAML or JSON text into its documents, with `List`s unpacked and empty documents left out.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Document>, Error> {
    let reader = Reader { purpose: Purpose::Policies, tolerance: Tolerance::None };
    collect(reader, name, bytes).map(|(documents, _)| documents)
}

/// Gives the documents and whether the file was passed over, or the first error.
fn collect(reader: Reader, name: &str, bytes: &[u8]) -> Result<(Vec<Document>, bool), Error> {
    let (mut documents, mut failure) = (Vec::new(), None);
    let is_passed_over = reader.stream(name, bytes, |_| true, &mut |found| {
        match found {
            Found::Document(document) => documents.push(document),
            Found::Warning(_) => {}
            Found::Unreadable(error) => failure = Some(error),
        }
        if failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    failure.map_or(Ok((documents, is_passed_over)), Err)
}

/// This error says why a file's documents were not read.
#[derive(Debug)]
pub enum Unread {
    NotYaml,
    /// It is ambiguous, or beyond a limit.
    Refused,
}

/// The first document of a YAML text, whatever its shape; null if there is none.
pub fn first_value(text: &str) -> Result<serde_json::Value, Unread> {
    match yaml::documents(text, 0, &mut 0, None).next().transpose() {
        Ok(Some(found)) if found.ambiguity.is_some() => Err(Unread::Refused),
        Ok(found) => Ok(found.map(|found| found.json).unwrap_or_default()),
        Err(error) => Err(if error.syntax { Unread::NotYaml } else { Unread::Refused }),
    }
}

fn undecodable(name: &str, line: usize) -> Error {
    Error::new(format!("{name}:{line}"), "the text is not UTF-8 or UTF-16")
}

/// The text, or the line on which decoding failed.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = units.as_chunks();
        let mut text = String::new();
        for c in char::decode_utf16(pairs.iter().copied().map(unit)) {
            text.push(c.map_err(|_| text.lines().count().max(1))?);
        }
        if odd.is_empty() { Ok(text) } else { Err(text.lines().count().max(1)) }
    };
    let text = match bytes {
        [0xFF, 0xFE, units @ ..] => utf16(units, u16::from_le_bytes)?,
        [0xFE, 0xFF, units @ ..] => utf16(units, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec())
            .map_err(|error| bytes[..error.utf8_error().valid_up_to()].split(|b| *b == b'\n').count())?,
    };
    // The YAML parser would take a NUL for the end of the text, and drop what follows.
    match text.find('\0') {
        Some(at) => Err(text[..at].split('\n').count()),
        None => Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text)),
    }
}
