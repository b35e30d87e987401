//! Reading documents from files and folders, as kubectl reads them.

mod scalar;
mod yaml;

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::document::Lines;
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
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(&path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::new(&name, error))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::new(name, "the file is larger than 64 MiB"));
        }
        let found = parse(&name, &bytes)?;
        if found.is_empty() {
            warnings.push(format!("{name}: the file has no documents"));
        }
        documents.extend(found);
    }
    Ok(documents)
}

/// A number that changes when [`read`] may give another result. It reads no file.
pub fn fingerprint(paths: &[PathBuf]) -> u64 {
    let mut hasher = DefaultHasher::new();
    match list(paths) {
        Ok(files) => files.iter().for_each(|(path, meta)| {
            (path, meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec(), meta.mtime(), meta.mtime_nsec())
                .hash(&mut hasher);
        }),
        Err(error) => error.to_string().hash(&mut hasher),
    }
    hasher.finish()
}

fn list(paths: &[PathBuf]) -> Result<Vec<(PathBuf, Metadata)>, Error> {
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
        let visible = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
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
    let text = decode(bytes).map_err(|line| Error::new(format!("{name}:{line}"), "the text is not UTF-8 or UTF-16"))?;
    let at = |error: yaml::Error| Error::new(format!("{name}:{}", error.line), error.message);
    let nodes = match yaml::parse(&text) {
        Err(error) if error.syntax && text.trim_start().starts_with('{') => json_stream(&text).ok_or(at(error))?,
        result => result.map_err(at)?,
    };
    let origin = Origin::new(name);
    let mut documents = Vec::new();
    for (json, lines) in nodes {
        unpack(json, lines, &origin, &mut documents)?;
    }
    Ok(documents)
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

/// JSON objects one after another, which kubectl accepts and YAML does not.
fn json_stream(text: &str) -> Option<Vec<(Value, Lines)>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut nodes, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        match stream.next() {
            Some(json) => nodes.push((json.ok()?, Lines { line, children: Vec::new() })),
            None => return Some(nodes),
        }
    }
}

fn unpack(mut json: Value, lines: Lines, origin: &Origin, documents: &mut Vec<Document>) -> Result<(), Error> {
    if json.is_null() {
        return Ok(());
    }
    if !json.is_object() {
        return Err(Error::new(origin.with_lines(lines), "expected a Kubernetes object, with apiVersion and kind"));
    }
    let item_kind = json["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    // A custom kind may end in `List` too, but then it has a name.
    let is_custom = json["kind"] != "List" && json["metadata"]["name"].as_str().is_some_and(|name| !name.is_empty());
    let (Some(item_kind), Some(Value::Array(_) | Value::Null), false) = (item_kind, json.get("items"), is_custom)
    else {
        documents.push(Document { json, origin: origin.with_lines(lines) });
        return Ok(());
    };
    let Value::Array(items) = json["items"].take() else { return Ok(()) };
    for (i, mut item) in items.into_iter().enumerate() {
        if let (Some(fields), false) = (item.as_object_mut(), item_kind.is_empty()) {
            fields.entry("kind").or_insert_with(|| item_kind.as_str().into());
            fields.entry("apiVersion").or_insert_with(|| json["apiVersion"].clone());
        }
        let found = lines.child("items").and_then(|items| items.children.get(i));
        let item_lines = found.map_or(Lines { line: lines.line, children: Vec::new() }, |(_, lines)| lines.clone());
        unpack(item, item_lines, origin, documents)?;
    }
    Ok(())
}
