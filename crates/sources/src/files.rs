//! Policies from files, reloaded when they change.

use std::path::PathBuf;
use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, gauge};
use tokio::sync::watch;
use tollgate_policy::{Beside, Document, Error, Policy, Set, files};

/// Polling sees through symlink swaps, bind mounts and network filesystems alike.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Documents that make a valid set.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub documents: Vec<Document>,
    pub warnings: Vec<String>,
    /// How many good sets came before this one.
    pub reloads: u64,
}

pub(crate) struct Files {
    paths: Vec<PathBuf>,
    plugins: Vec<Policy>,
    /// Of what was last read, well or not.
    fingerprint: u64,
}

impl Files {
    pub fn load(paths: Vec<PathBuf>, plugins: Vec<Policy>) -> Result<(Self, Loaded), Error> {
        let files = Self { fingerprint: files::fingerprint(&paths), paths, plugins };
        files.read().map(|loaded| (files, loaded))
    }

    fn read(&self) -> Result<Loaded, Error> {
        let mut warnings = Vec::new();
        let documents = files::read_noting(&self.paths, &mut warnings)?;
        Set::merge(documents.clone(), &Beside { plugins: &self.plugins, ..Beside::default() }).map(|_| Loaded {
            documents,
            warnings,
            reloads: 0,
        })
    }

    /// Keeps `latest` current, on a thread of its own, for the life of the process.
    pub fn watch(mut self, latest: watch::Sender<Loaded>) -> std::io::Result<()> {
        describe_counter!(
            "tollgate_policy_file_reloads_total",
            "Times that the policy files were read again, by result."
        );
        describe_gauge!(
            "tollgate_policy_files_stale",
            "1 while the policy files cannot be loaded and the last good set is in force."
        );
        // A success is counted once it is in force.
        let [_, failed] =
            ["success", "failure"].map(|result| counter!("tollgate_policy_file_reloads_total", "result" => result));
        let stale = gauge!("tollgate_policy_files_stale");
        let mut seen = self.fingerprint;
        let poll = move || {
            loop {
                std::thread::sleep(POLL_INTERVAL);
                // A file that is being rewritten may be empty or cut short, which would leave policies unenforced. So
                // files must stand still for one interval before they are read, and while they are.
                let before = std::mem::replace(&mut seen, files::fingerprint(&self.paths));
                if seen != before || seen == self.fingerprint {
                    continue;
                }
                let result = self.read();
                if files::fingerprint(&self.paths) != seen {
                    continue;
                }
                self.fingerprint = seen;
                stale.set(u8::from(result.is_err()));
                match result {
                    Ok(loaded) => {
                        latest.send_modify(|last| *last = Loaded { reloads: last.reloads + 1, ..loaded });
                    }
                    Err(error) => {
                        tracing::error!(%error, "cannot reload the policy files; the last good set stays in force");
                        failed.increment(1);
                    }
                }
            }
        };
        std::thread::Builder::new().name("reload".into()).stack_size(16 << 20).spawn(poll).map(drop)
    }
}
