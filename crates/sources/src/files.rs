//! Policies from files, reloaded when they change.
//!
//! A file that is being written looks like a file with fewer policies, and loading it would switch the others off. So
//! this module decides when a file is ready to be read, `writers` tells whether a program still has it open, and
//! `revision` decides which of the changes that were read may take effect.

mod links;
mod revision;
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};
use tokio::sync::watch;
use tollgate_policy::files::{self, Stamp};
use tollgate_policy::{Document, Error, Policy};

use self::revision::{Change, Content, Revision};
use self::writers::Writers;

/// Polling sees through symlink swaps, bind mounts and network filesystems alike.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long the files must stand still before something is removed. An editor may delete a file and create it again, and
/// a script may write one in several steps.
const REMOVAL_DELAY: Duration = Duration::from_secs(2);
/// After this long, a file that keeps changing is reported, and the other files stop waiting for it.
const CHANGE_PATIENCE: Duration = Duration::from_secs(5);
/// The longest that a reload is put off while one file after another changes.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// How long a process that is starting waits for a file that is being written.
const START_PATIENCE: Duration = Duration::from_secs(30);
/// How often the log repeats a problem that lasts.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
const IS_OPEN: &str = "a program has the file open for writing";

/// Documents that make a valid set.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub documents: Vec<Document>,
    pub warnings: Vec<String>,
    /// How many good sets came before this one.
    pub reloads: u64,
}

/// A file as it was last seen on disk.
struct Seen {
    stamp: Stamp,
    changed_at: Instant,
    /// When it began to change, if no version since then has been loaded or refused.
    changing_since: Option<Instant>,
    /// What was read under this stamp, so that a file which is held back is not parsed again and again.
    content: Option<Result<Content, Error>>,
}

impl Seen {
    fn keeps_changing(&self) -> bool {
        self.changing_since.is_some_and(|since| self.changed_at - since > CHANGE_PATIENCE)
            && self.changed_at.elapsed() < REMOVAL_DELAY
    }
}

/// The policy files of a server, and the revision of them that is in force.
pub(crate) struct Files {
    paths: Vec<PathBuf>,
    plugins: Vec<Policy>,
    in_force: Revision,
    seen: BTreeMap<PathBuf, Seen>,
    /// Why the files could not be listed at the last poll.
    unlisted: Option<Error>,
    writers: Writers,
    last_change: Instant,
    /// Whether there is a change that is neither in force nor refused for good.
    is_pending: bool,
    /// Since when a reload has been put off because files were changing.
    waiting_since: Option<Instant>,
}

/// What came of an attempt to reload.
struct Attempt {
    loaded: Option<Loaded>,
    /// What keeps files from loading. The stamp tells one bad version of a file from the next.
    problems: Vec<(Error, Option<Stamp>)>,
}

impl Files {
    /// Reads the files for a server that is starting. It has no earlier version to fall back on, so it waits for a file
    /// that is being written, and refuses one that has been emptied. If it is `strict`, it refuses any empty file.
    pub async fn load(paths: Vec<PathBuf>, plugins: Vec<Policy>, strict: bool) -> Result<(Self, Loaded), Error> {
        let (mut writers, started, mut has_warned) = (Writers::new(), Instant::now(), false);
        let (stamps, contents) = loop {
            let stamps = files::stamps(&paths)?;
            writers.follow(paths.iter().chain(stamps.keys()));
            let problem = match writers.open_among(stamps.keys()).first() {
                Some(path) => Error::new(path.display(), IS_OPEN),
                None => {
                    let read = |(path, stamp): (&PathBuf, &Stamp)| Ok((path.clone(), Content::read(path, *stamp)?));
                    let contents: Result<BTreeMap<_, _>, Error> = stamps.iter().map(read).collect();
                    if files::stamps(&paths)? == stamps {
                        break (stamps, contents?);
                    }
                    Error::new("--policies", "the files keep changing")
                }
            };
            if started.elapsed() > START_PATIENCE {
                return Err(problem);
            }
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(%problem, "waiting for the policy files");
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        let is_lost = |content: &Content| (strict && content.warning.is_some()) || content.stamp.was_emptied();
        if let Some((path, _)) = contents.iter().find(|(_, content)| is_lost(content)) {
            let problem = "the file has no documents, so its policies may be lost; write it again, or delete it";
            return Err(Error::new(path.display(), problem));
        }
        let in_force = Revision::new(contents, &plugins)?;
        let unchanged = |stamp| Seen { stamp, changed_at: started, changing_since: None, content: None };
        let seen = stamps.into_iter().map(|(path, stamp)| (path, unchanged(stamp))).collect();
        let loaded = in_force.loaded();
        let files = Self {
            paths,
            plugins,
            in_force,
            seen,
            unlisted: None,
            writers,
            last_change: started,
            is_pending: false,
            waiting_since: None,
        };
        Ok((files, loaded))
    }

    /// Keeps `latest` current, on a thread of its own, for the life of the process.
    pub fn watch(mut self, latest: watch::Sender<Loaded>) -> std::io::Result<()> {
        let mut status = Status::new();
        let poll = move || {
            loop {
                std::thread::sleep(POLL_INTERVAL);
                if let Some(Attempt { loaded, problems }) = self.poll() {
                    if let Some(loaded) = loaded {
                        latest.send_modify(|last| *last = Loaded { reloads: last.reloads + 1, ..loaded });
                    }
                    status.set(problems);
                }
                status.remind();
            }
        };
        std::thread::Builder::new().name("reload".into()).stack_size(16 << 20).spawn(poll).map(drop)
    }

    /// Gives `None` if there is nothing new, or it is too early to tell.
    fn poll(&mut self) -> Option<Attempt> {
        let has_changed = self.look();
        if !self.is_pending {
            return None;
        }
        let may_wait = self.waiting_since.get_or_insert_with(Instant::now).elapsed() < MAX_WAIT;
        if has_changed && may_wait {
            return None;
        }
        if let Some(error) = &self.unlisted {
            (self.is_pending, self.waiting_since) = (false, None);
            return Some(Attempt { loaded: None, problems: vec![(error.clone(), None)] });
        }
        let (changes, unfinished) = self.read_changes();
        // What was read counts only if no file changed meanwhile, but for those that are known to be unfinished.
        let is_as_seen = |(path, stamp): (&PathBuf, &Stamp)| {
            unfinished.contains(path) || self.seen.get(path).is_some_and(|seen| seen.stamp == *stamp)
        };
        if !files::stamps(&self.paths).is_ok_and(|now| now.iter().all(is_as_seen)) {
            self.seen.values_mut().for_each(|seen| seen.content = None);
            return None;
        }
        let (next, refused) = self.in_force.revise(changes, &self.plugins);
        let must_wait = next.as_ref().is_some_and(|next| next.has_less_than(&self.in_force))
            && may_wait
            && self.last_change.elapsed() < REMOVAL_DELAY;
        if !must_wait {
            (self.is_pending, self.waiting_since) = (!unfinished.is_empty(), None);
            let decided = self.seen.iter_mut().filter(|(path, _)| !unfinished.contains(*path));
            decided.for_each(|(_, seen)| seen.changing_since = None);
        }
        let loaded = next.filter(|_| !must_wait).map(|next| {
            self.in_force = next;
            self.in_force.loaded()
        });
        let stamp = |path: &PathBuf| self.seen.get(path).filter(|_| !unfinished.contains(path)).map(|seen| seen.stamp);
        Some(Attempt { loaded, problems: refused.into_iter().map(|(path, error)| (error, stamp(&path))).collect() })
    }

    /// Lists the files, and tells whether any has changed since the last poll, apart from those that keep changing.
    fn look(&mut self) -> bool {
        let (now, listed) = (Instant::now(), files::stamps(&self.paths));
        let mut has_changed = listed.as_ref().err() != self.unlisted.as_ref();
        self.unlisted = listed.as_ref().err().cloned();
        if let Ok(stamps) = listed {
            has_changed |= self.seen.extract_if(.., |path, _| !stamps.contains_key(path)).count() > 0;
            for (path, stamp) in stamps {
                let before = self.seen.get(&path);
                if before.is_none_or(|seen| seen.stamp != stamp) {
                    let changing_since = before.and_then(|seen| seen.changing_since).or(Some(now));
                    let seen = Seen { stamp, changed_at: now, changing_since, content: None };
                    has_changed |= !seen.keeps_changing();
                    self.is_pending = true;
                    self.seen.insert(path, seen);
                }
            }
        }
        if has_changed {
            self.writers.follow(self.paths.iter().chain(self.seen.keys()));
            (self.last_change, self.is_pending) = (now, true);
        }
        self.writers.catch_up();
        has_changed
    }

    /// How the files differ from the revision in force, and which of them are still being written.
    fn read_changes(&mut self) -> (BTreeMap<PathBuf, Change>, BTreeSet<PathBuf>) {
        let gone = self.in_force.paths().filter(|path| !self.seen.contains_key(*path));
        let mut changes: BTreeMap<_, _> = gone.map(|path| (path.clone(), Change::Deleted)).collect();
        let differs = |path: &PathBuf, seen: &Seen| self.in_force.stamp(path) != Some(seen.stamp);
        let changed = self.seen.iter().filter(|(path, seen)| differs(path, seen)).map(|(path, _)| path);
        let mut unfinished = self.writers.open_among(changed);
        for (path, seen) in self.seen.iter_mut().filter(|(path, seen)| differs(path, seen)) {
            let content = if unfinished.contains(path) {
                Err(Error::new(path.display(), IS_OPEN))
            } else if seen.keeps_changing() {
                unfinished.insert(path.clone());
                Err(Error::new(path.display(), "the file keeps changing"))
            } else {
                seen.content.get_or_insert_with(|| Content::read(path, seen.stamp)).clone()
            };
            changes.insert(path.clone(), content.map_or_else(Change::Unreadable, Change::Written));
        }
        (changes, unfinished)
    }
}

/// Tells the log and the metrics what keeps files from loading.
struct Status {
    problems: Vec<(Error, Option<Stamp>)>,
    logged_at: Instant,
    failures: Counter,
    stale: Gauge,
}

impl Status {
    fn new() -> Self {
        describe_counter!(
            "tollgate_policy_file_reloads_total",
            "Times that the policy files were read again, by result."
        );
        describe_gauge!(
            "tollgate_policy_files_stale",
            "1 while a policy file cannot be loaded and its last good version is in force."
        );
        // A success is counted once it is in force.
        let [_, failures] =
            ["success", "failure"].map(|result| counter!("tollgate_policy_file_reloads_total", "result" => result));
        Self { problems: Vec::new(), logged_at: Instant::now(), failures, stale: gauge!("tollgate_policy_files_stale") }
    }

    fn set(&mut self, problems: Vec<(Error, Option<Stamp>)>) {
        let is_new = problems.iter().any(|problem| !self.problems.contains(problem));
        self.problems = problems;
        if is_new {
            self.log();
            self.failures.increment(1);
        }
        self.stale.set(u8::from(!self.problems.is_empty()));
    }

    fn remind(&mut self) {
        if self.logged_at.elapsed() > REMINDER_INTERVAL {
            self.log();
        }
    }

    fn log(&mut self) {
        self.logged_at = Instant::now();
        for (error, _) in &self.problems {
            tracing::error!(%error, "cannot reload the policy files; the last good set stays in force");
        }
    }
}
