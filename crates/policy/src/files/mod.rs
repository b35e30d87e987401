//! Reading documents from files and folders, as kubectl reads them.

mod part;
mod scalar;
mod stamp;
mod stream;
mod yaml;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use self::part::Part;
pub use self::stamp::Stamp;
pub use self::stream::stream;
use crate::{Document, Error, Origin};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// Reads every document under `paths`. Folders are searched at any depth for `.yaml`, `.yml` and `.json`.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Document>, Error> {
    read_noting(paths, &mut Vec::new())
}

/// Like [`read`], with a warning for each file that has no documents, as one that was cut short has none.
pub fn read_noting(paths: &[PathBuf], warnings: &mut Vec<String>) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    for (path, _) in list(paths)? {
        let found = read_file(&path)?;
        if found.is_empty() {
            warnings.push(no_documents(&path));
        }
        documents.extend(found);
    }
    Ok(documents)
}

/// The warning for a file that has no documents.
pub fn no_documents(path: &Path) -> String {
    format!("{}: the file has no documents", path.display())
}

/// Reads the documents of one file.
pub fn read_file(path: &Path) -> Result<Vec<Document>, Error> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::new(&name, error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Error::new(name, "the file is larger than 64 MiB"));
    }
    parse(&name, &bytes)
}

/// The files that [`read`] reads, each with its [`Stamp`]. It reads none of them.
pub fn stamps(paths: &[PathBuf]) -> Result<BTreeMap<PathBuf, Stamp>, Error> {
    Ok(list(paths)?.into_iter().map(|(path, metadata)| (path, Stamp::new(&metadata))).collect())
}

/// The files that [`read`] reads, in its order.
pub fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    Ok(list(paths)?.into_iter().map(|(path, _)| path).collect())
}

/// Like [`find`], and also in the hidden folders where Kyverno's suites are kept.
pub fn find_with_suites(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    Ok(list_with(paths, Some(".kyverno-test"))?.into_iter().map(|(path, _)| path).collect())
}

fn list(paths: &[PathBuf]) -> Result<Vec<(PathBuf, Metadata)>, Error> {
    list_with(paths, None)
}

fn list_with(paths: &[PathBuf], unhidden: Option<&str>) -> Result<Vec<(PathBuf, Metadata)>, Error> {
    let mut files = Vec::new();
    let mut seen = HashSet::new();
    let mut pending: Vec<_> = paths.iter().rev().cloned().collect();
    while let Some(path) = pending.pop() {
        let failed = |error| Error::new(path.display(), error);
        let metadata = fs::metadata(&path).map_err(failed)?;
        if !seen.insert((metadata.dev(), metadata.ino())) {
            continue;
        }
        if !metadata.is_dir() {
            files.push((path, metadata));
            continue;
        }
        let entries = fs::read_dir(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(failed)?;
        // Hidden entries include editors' swap files, and the `..data` folders behind a ConfigMap mount's links.
        let is_visible = |name: OsString| !name.as_encoded_bytes().starts_with(b".") || name.to_str() == unhidden;
        let visible = entries.iter().filter(|entry| is_visible(entry.file_name()));
        let mut wanted: Vec<_> = visible.map(|entry| entry.path()).filter(|p| is_manifest(p) || p.is_dir()).collect();
        wanted.sort();
        pending.extend(wanted.into_iter().rev());
    }
    Ok(files)
}

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// Parses YAML or JSON text into its documents, with `List`s unpacked and empty documents left out.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Document>, Error> {
    let text = decode(bytes).map_err(|line| undecodable(name, line))?;
    let mut documents = Vec::new();
    Part { origin: &Origin::new(name), text: &text, lines_before: 0 }.visit(&mut 0, &mut |document| {
        documents.push(document);
        Ok(())
    })?;
    Ok(documents)
}

#[derive(Debug)]
pub enum Unread {
    NotYaml,
    /// It is ambiguous, or beyond a limit.
    Refused,
}

/// The first document of a YAML text, whatever its shape; null if there is none.
pub fn first_value(text: &str) -> Result<serde_json::Value, Unread> {
    match yaml::documents(text, 0, &mut 0, None).next().transpose() {
        Ok(found) => Ok(found.map(|(json, _)| json).unwrap_or_default()),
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
