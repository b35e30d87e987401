//! One version of each policy file, and the rules for which changes may replace them.
//!
//! A change that is refused leaves its file's last good version in force, and the changes to other files still load.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tollgate_policy::files::{self, Stamp};
use tollgate_policy::load::Additions;
use tollgate_policy::{Document, Error, Policy};

use super::Loaded;
use super::links::Links;
use crate::DIALECTS;

/// The documents of one version of a file.
#[derive(Clone)]
pub(super) struct Content {
    pub stamp: Stamp,
    pub documents: Arc<[Document]>,
    /// Why it has no documents, if that is worth a warning.
    pub warning: Option<String>,
}

/// How a file differs from its version in force.
pub(super) enum Change {
    Deleted,
    Written(Content),
    /// It does not parse, or is still being written.
    Unreadable(Error),
}

/// A revision is a version of each file, such that together they make a valid set.
pub(super) struct Revision {
    files: BTreeMap<PathBuf, Content>,
    links: Links,
}

impl Content {
    pub fn read(path: &Path, stamp: Stamp) -> Result<Self, Error> {
        let files::Contents { documents, warning } = files::read_file(path)?;
        Ok(Self { stamp, documents: documents.into(), warning })
    }

    /// Whether it has anything but documents for other tools.
    fn has_objects(&self) -> bool {
        self.documents.iter().any(|document| !document.is_for_a_tool())
    }

    /// Whether an object of `earlier` is missing here.
    fn lacks_object_of(&self, earlier: &Self) -> bool {
        fn identity(document: &Document) -> [&str; 4] {
            [document.group(), document.kind(), document.namespace(), document.name()]
        }
        let objects: HashSet<_> = self.documents.iter().map(identity).collect();
        earlier.documents.iter().any(|document| !objects.contains(&identity(document)))
    }
}

fn documents(files: &BTreeMap<PathBuf, Content>) -> impl Iterator<Item = &Document> + Clone {
    files.values().flat_map(|content| content.documents.iter())
}

impl Revision {
    pub fn new(files: BTreeMap<PathBuf, Content>, plugins: &[Policy]) -> Result<Self, Error> {
        let set = DIALECTS
            .loader()
            .merge(documents(&files).cloned().collect(), &Additions { built: plugins, ..Additions::default() })?;
        Ok(Self { links: Links::new(documents(&files), &set), files })
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.keys()
    }

    pub fn stamp(&self, path: &Path) -> Option<Stamp> {
        self.files.get(path).map(|content| content.stamp)
    }

    pub fn loaded(&self) -> Loaded {
        Loaded {
            documents: documents(&self.files).cloned().collect(),
            warnings: self.files.values().filter_map(|content| content.warning.clone()).collect(),
            reloads: 0,
        }
    }

    /// Whether a file of `earlier` has lost an object, or has been cut shorter in place.
    pub fn has_less_than(&self, earlier: &Self) -> bool {
        earlier.files.iter().any(|(path, old)| match self.files.get(path) {
            Some(new) => new.stamp != old.stamp && (new.stamp.is_cut_from(&old.stamp) || new.lacks_object_of(old)),
            None => !old.documents.is_empty(),
        })
    }

    /// Gives the revision with the changes that are safe, if there are any, and why each of the others is not.
    pub fn revise(
        &self,
        changes: BTreeMap<PathBuf, Change>,
        plugins: &[Policy],
    ) -> (Option<Self>, BTreeMap<PathBuf, Error>) {
        // In `accepted`, a deleted file has no content.
        let (mut accepted, mut refused, mut unreadable) = (BTreeMap::new(), BTreeMap::new(), None);
        for (path, change) in changes {
            let had_objects = self.files.get(&path).is_some_and(Content::has_objects);
            match change {
                Change::Deleted => drop(accepted.insert(path, None)),
                Change::Written(new) if had_objects && !new.has_objects() => {
                    let problem =
                        "the file has no documents any more, or only other tools'; to remove its policies, delete it";
                    refused.insert(path.clone(), Error::new(path.display(), problem));
                }
                Change::Written(new) => drop(accepted.insert(path, Some(new))),
                Change::Unreadable(error) => {
                    unreadable.get_or_insert(path.clone());
                    refused.insert(path, error);
                }
            }
        }
        loop {
            // What is missing from one file may have been moved to the file that does not load.
            if let Some(other) = &unreadable {
                let problem = format!("what is removed here stays in force until {} loads", other.display());
                for (path, _) in accepted.extract_if(.., |path, new| self.loses_object(path, new.as_ref())) {
                    refused.insert(path.clone(), Error::new(path.display(), &problem));
                }
            }
            if accepted.is_empty() {
                return (None, refused);
            }
            let (path, error) = match Self::new(self.with(&accepted), plugins) {
                Ok(next) => match self.cut_link(&next, &accepted) {
                    Some(blamed) => blamed,
                    None => return (Some(next), refused),
                },
                Err(error) => {
                    let Some(path) = self.blame(&error, &accepted) else { return (None, refused) };
                    (path, error)
                }
            };
            accepted.remove(&path);
            unreadable.get_or_insert(path.clone());
            refused.insert(path, error);
        }
    }

    fn with(&self, changes: &BTreeMap<PathBuf, Option<Content>>) -> BTreeMap<PathBuf, Content> {
        let kept = self.files.iter().filter(|(path, _)| !changes.contains_key(*path));
        let written = changes.iter().filter_map(|(path, new)| Some((path, new.as_ref()?)));
        kept.chain(written).map(|(path, content)| (path.clone(), content.clone())).collect()
    }

    fn loses_object(&self, path: &Path, new: Option<&Content>) -> bool {
        self.files.get(path).is_some_and(|old| new.map_or(!old.documents.is_empty(), |new| new.lacks_object_of(old)))
    }

    /// The changed file that most likely made the set invalid: one that the error names, or else one that lost an object.
    fn blame(&self, error: &Error, changes: &BTreeMap<PathBuf, Option<Content>>) -> Option<PathBuf> {
        let named = |text: &str| changes.keys().find(|path| text.contains(&format!("{}:", path.display())));
        let losing = || changes.iter().find(|(path, new)| self.loses_object(path, new.as_ref())).map(|(path, _)| path);
        named(&error.location).or_else(|| named(&error.message)).or_else(losing).or(changes.keys().next()).cloned()
    }

    /// A file that was written, not deleted, and so left a policy without something that it needs to act.
    fn cut_link(&self, next: &Self, changes: &BTreeMap<PathBuf, Option<Content>>) -> Option<(PathBuf, Error)> {
        let cuts = next.links.cuts(&self.links);
        changes.iter().filter(|(_, new)| new.is_some()).find_map(|(path, new)| {
            let file = path.display().to_string();
            let problem = cuts.in_file(&file, self.loses_object(path, new.as_ref()))?;
            Some((path.clone(), Error::new(file, problem)))
        })
    }
}
