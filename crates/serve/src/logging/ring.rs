//! A folder that keeps the latest lines, in files of which the oldest is deleted to make room.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use super::Throttle;

const FILES: u64 = 8;

/// A ring is a folder of files that keeps the latest lines within a size.
pub struct Ring {
    dir: PathBuf,
    prefix: &'static str,
    max_bytes: u64,
    current: Option<Current>,
}

/// The file that lines are added to.
struct Current {
    file: File,
    path: PathBuf,
    /// The length of its whole lines.
    used: u64,
}

impl Ring {
    /// Only files named `<prefix>-*.jsonl` are counted and deleted. No line may be longer than an eighth of `max_bytes`.
    /// A folder that cannot be written to is an error, but a full disk is not, since that may pass.
    pub fn open(dir: PathBuf, prefix: &'static str, max_bytes: u64) -> io::Result<Self> {
        let ring = Self { dir, prefix, max_bytes, current: None };
        match ring.create_file().and_then(|probe| fs::remove_file(probe.path)) {
            Err(error) if !matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Err(error),
            _ => Ok(ring),
        }
    }

    fn create_file(&self) -> io::Result<Current> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        let path = self.dir.join(format!("{}-{now:016}-{:08x}.jsonl", self.prefix, fastrand::u32(..)));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        Ok(Current { file, path, used: 0 })
    }

    /// Deletes the oldest files until one more fits. Only lines count, so writes that fail never lead to a deletion.
    fn make_room(&self) -> io::Result<()> {
        let is_own = |name: &str| {
            let middle = name.strip_prefix(self.prefix).and_then(|rest| rest.strip_suffix(".jsonl"));
            middle.is_some_and(|it| it.starts_with('-') && it.bytes().all(|b| b.is_ascii_hexdigit() || b == b'-'))
        };
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let own = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_own));
        let mut files: Vec<_> = own.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?.len()))).collect();
        files.retain(|(_, bytes)| *bytes > 0);
        files.sort();
        let mut total = self.max_bytes / FILES;
        // The count is bounded too, against the small files of a process that keeps restarting.
        for (age, (path, bytes)) in files.iter().rev().enumerate() {
            total += bytes;
            if total > self.max_bytes || age >= 1000 {
                fs::remove_file(path).or_else(|it| if it.kind() == ErrorKind::NotFound { Ok(()) } else { Err(it) })?;
            }
        }
        Ok(())
    }

    fn append(&mut self, lines: &[u8]) -> io::Result<usize> {
        let limit = self.max_bytes / FILES;
        let first = lines.iter().position(|byte| *byte == b'\n').map_or(lines.len(), |end| end + 1);
        // Someone may have deleted the file to free the disk, which takes effect only once it is closed.
        let mut current = match self.current.take().filter(|it| it.used + first as u64 <= limit && it.path.exists()) {
            Some(current) => current,
            None => self.make_room().and_then(|()| self.create_file())?,
        };
        let fitting = &lines[..lines.len().min((limit - current.used) as usize)];
        let length = fitting.iter().rposition(|byte| *byte == b'\n').map_or(first, |end| end + 1);
        if let Err(error) = current.file.write_all_at(&lines[..length], current.used) {
            self.current = current.undo_write();
            return Err(error);
        }
        current.used += length as u64;
        self.current = Some(current);
        Ok(length)
    }
}

impl Current {
    /// Removes what a failed write has left, and the file itself if it has nothing else. If that fails too, the file is
    /// given up, so that a line which was cut short is the last in it.
    fn undo_write(self) -> Option<Self> {
        if self.used == 0 {
            let _ = fs::remove_file(&self.path);
            return None;
        }
        self.file.set_len(self.used).is_ok().then_some(self)
    }
}

/// Each write must be of whole lines.
impl Write for Ring {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        static THROTTLE: Throttle = Throttle::new();
        self.append(lines).inspect_err(|error| {
            if THROTTLE.allows() {
                tracing::warn!(dir = ?self.dir, %error, "cannot write; lines are dropped");
            }
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_whole_lines_stay_within_the_bound_and_other_files_are_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("log-mine.jsonl"), [b'x'; 5000]).unwrap();
        for run in 0..2 {
            let mut ring = Ring::open(dir.path().into(), "log", 800).unwrap();
            for batch in 0..10 {
                let lines: String = (0..25).map(|i| format!("{:08}\n", run * 250 + batch * 25 + i)).collect();
                ring.write_all(lines.as_bytes()).unwrap();
            }
        }
        let mut paths: Vec<_> = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        assert_eq!(fs::read(paths.pop().unwrap()).unwrap().len(), 5000);
        let files: Vec<_> = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        assert!(files.iter().all(|text| text.ends_with('\n')));
        let text = files.concat();
        assert!((600..=800).contains(&text.len()), "{}", text.len());
        assert!(
            text.lines().rev().map(|line| line.parse::<i32>().unwrap()).eq((500 - text.len() as i32 / 9..500).rev())
        );
    }
}
