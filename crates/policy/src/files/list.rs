//! Finding the files in folders.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Error;

/// A search decides which of a folder's hidden entries count.
#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    /// None count. They include editors' swap files, and the `..data` folder behind a ConfigMap mount's links.
    Policies,
    /// Only the folders where Kyverno's suites are kept count.
    Suites,
    /// All count, as they do for `kubectl apply --recursive`.
    Manifests,
}

/// A file that a search has found.
pub struct Listed {
    pub path: PathBuf,
    /// Whether the search went through a hidden entry to reach the file.
    pub is_hidden: bool,
    pub(super) metadata: Metadata,
}

/// Lists each file under `paths` once. Folders are searched at any depth for `.yaml`, `.yml` and `.json`.
pub fn list(paths: &[PathBuf], search: Search) -> Result<Vec<Listed>, Error> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    let mut pending: Vec<_> = paths.iter().rev().map(|path| (path.clone(), false)).collect();
    while let Some((path, is_hidden)) = pending.pop() {
        let metadata = fs::metadata(&path).map_err(|error| match path.is_symlink() {
            true => Error::new(path.display(), format!("the link cannot be followed: {error}")),
            false => Error::new(path.display(), error),
        })?;
        if !seen.insert((metadata.dev(), metadata.ino())) {
            continue;
        }
        if !metadata.is_dir() {
            files.push(Listed { path, is_hidden, metadata });
            continue;
        }
        let entries = fs::read_dir(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut wanted = Vec::new();
        for entry in entries.map_err(|error| Error::new(path.display(), error))? {
            let (name, path) = (entry.file_name(), entry.path());
            let has_dot = name.as_encoded_bytes().starts_with(b".");
            if has_dot && search != Search::Manifests && !(search == Search::Suites && name == ".kyverno-test") {
                continue;
            }
            // A link that leads nowhere may have led to a folder, so it is an error whatever its name. Hidden ones are
            // mostly editors' locks.
            let is_dangling = entry.file_type().is_ok_and(|it| it.is_symlink()) && !path.exists();
            let is_wanted = if is_dangling { !is_hidden && !has_dot } else { is_manifest(&path) || path.is_dir() };
            if is_wanted {
                wanted.push((path, is_hidden || has_dot));
            }
        }
        // A file that can be reached in two ways gets its visible name.
        wanted.sort_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0)));
        pending.extend(wanted.into_iter().rev());
    }
    Ok(files)
}

fn is_manifest(path: &Path) -> bool {
    // To `Path`, the name `.yaml` has no extension.
    let name = path.file_name().unwrap_or_default().as_encoded_bytes().to_ascii_lowercase();
    [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending.as_bytes()))
}
