//! Telling the versions of a file apart without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

/// Creating an empty file may take several steps, but not longer than this.
const CREATION: Duration = Duration::from_millis(50);

/// A stamp changes whenever its file is written or replaced. That of a pipe never does, since it can be read only once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stamp {
    inode: u64,
    length: u64,
    changed: (i64, i64),
    created: Option<SystemTime>,
    modified: Option<SystemTime>,
}

impl Stamp {
    pub(super) fn new(file: &Metadata) -> Self {
        if !file.is_file() {
            return Self::default();
        }
        Self {
            inode: file.ino(),
            length: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
            created: file.created().ok(),
            modified: file.modified().ok(),
        }
    }

    /// Whether this is the same file as `earlier`, made shorter.
    pub fn is_cut_from(&self, earlier: &Self) -> bool {
        self.inode == earlier.inode && self.length < earlier.length
    }

    /// Whether the file was truncated to nothing some time after it was created, as `command > file` does first.
    pub fn was_emptied(&self) -> bool {
        self.length == 0
            && self.created.zip(self.modified).is_some_and(|(created, modified)| modified > created + CREATION)
    }
}
