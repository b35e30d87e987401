//! Which files a program is still writing. A file's contents cannot tell that, since a writer may pause after any line.
//!
//! Linux offers two partial views, and both are used. `/proc` shows the open files of the processes that we may inspect,
//! however long ago they were opened. inotify shows the writes of every user and container on the machine, but only from
//! when a file or its folder is first followed. Neither sees a writer on another machine.

#[cfg(target_os = "linux")]
pub(super) use self::linux::Writers;
#[cfg(not(target_os = "linux"))]
pub(super) use self::other::Writers;

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::{BTreeSet, HashMap, HashSet};
    use std::ffi::{OsStr, OsString};
    use std::fs;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::MetadataExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    /// A write, and every event after which a name no longer stands for a file that is being written.
    const EVENTS: WatchFlags = WatchFlags::MODIFY
        .union(WatchFlags::CLOSE_WRITE)
        .union(WatchFlags::DELETE)
        .union(WatchFlags::MOVE)
        .union(WatchFlags::EXCL_UNLINK);

    /// This keeps track of the programs that write to the policy files.
    pub struct Writers {
        inotify: Option<OwnedFd>,
        /// The files that were written and not closed since: a watch, and the file's name if that watch is on a folder.
        unclosed: HashSet<(i32, Option<OsString>)>,
    }

    impl Writers {
        pub fn new() -> Self {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).inspect_err(|error| {
                tracing::warn!(%error, "cannot use inotify, so a policy file that another user is writing may load early");
            });
            Self { inotify: inotify.ok(), unclosed: HashSet::new() }
        }

        /// Starts to follow the writes to these files or folders, and to new files beside the files.
        pub fn follow<'a>(&self, paths: impl Iterator<Item = &'a PathBuf>) {
            for path in paths.filter_map(|path| path.canonicalize().ok()) {
                self.watch(&path);
                path.parent().filter(|_| path.is_file()).and_then(|folder| self.watch(folder));
            }
        }

        /// A file that is watched already keeps its number.
        fn watch(&self, path: &Path) -> Option<i32> {
            inotify::add_watch(self.inotify.as_ref()?, path, EVENTS).ok()
        }

        /// Takes in the events that have arrived.
        pub fn catch_up(&mut self) {
            let Some(inotify) = &self.inotify else { return };
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(inotify, &mut buffer);
            while let Ok(event) = reader.next() {
                let file = (event.wd(), event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned()));
                match event.events() {
                    flags if flags.contains(ReadFlags::QUEUE_OVERFLOW) => self.unclosed.clear(),
                    flags if flags.contains(ReadFlags::MODIFY) => _ = self.unclosed.insert(file),
                    _ => _ = self.unclosed.remove(&file),
                }
            }
        }

        /// Those of `paths` that a program has open for writing.
        pub fn open_among<'a>(&mut self, paths: impl Iterator<Item = &'a PathBuf>) -> BTreeSet<PathBuf> {
            self.catch_up();
            let files = paths.filter(|path| path.is_file()).filter_map(|path| Some((path.canonicalize().ok()?, path)));
            let files: HashMap<_, _> = files.collect();
            if files.is_empty() {
                return BTreeSet::new();
            }
            let is_unclosed = |real: &Path| {
                let places = [(Some(real), None), (real.parent(), real.file_name().map(OsStr::to_owned))];
                let mut watches = places.into_iter().filter_map(|(path, name)| Some((self.watch(path?)?, name)));
                watches.any(|file| self.unclosed.contains(&file))
            };
            let unclosed = files.iter().filter(|(real, _)| is_unclosed(real)).map(|(_, path)| *path);
            let open = open_for_writing(|real| files.contains_key(real)).map(|real| files[&real]);
            unclosed.chain(open).cloned().collect()
        }
    }

    /// The `wanted` files that a process has open for writing. A descriptor's link has the owner's write bit if it writes.
    fn open_for_writing(wanted: impl Fn(&Path) -> bool) -> impl Iterator<Item = PathBuf> {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let processes = entries("/proc".into()).filter(|it| it.file_name().as_bytes().iter().all(u8::is_ascii_digit));
        processes.flat_map(move |process| entries(process.path().join("fd"))).filter_map(move |descriptor| {
            let file = fs::read_link(descriptor.path()).ok().filter(|file| wanted(file))?;
            (descriptor.metadata().ok()?.mode() & 0o200 != 0).then_some(file)
        })
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    use std::collections::BTreeSet;
    use std::path::PathBuf;

    /// This finds no writers, because other systems do not show them. Only the contents of the files, and the delay before
    /// a removal, protect the policies there.
    pub struct Writers;

    impl Writers {
        pub fn new() -> Self {
            Self
        }

        pub fn follow<'a>(&self, _: impl Iterator<Item = &'a PathBuf>) {}

        pub fn catch_up(&mut self) {}

        pub fn open_among<'a>(&mut self, _: impl Iterator<Item = &'a PathBuf>) -> BTreeSet<PathBuf> {
            BTreeSet::new()
        }
    }
}
