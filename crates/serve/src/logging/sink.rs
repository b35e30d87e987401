//! A bounded buffer of lines in front of a stream that may block. Writers never wait: what does not fit is dropped.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use metrics::{counter, describe_counter};
use parking_lot::{Condvar, Mutex};

const MAX_BYTES: usize = 2 << 20;
/// Lines gather for this long after a write, so that a busy log costs few wake-ups and system calls.
const GATHER: Duration = Duration::from_millis(10);
/// How long a process that is ending waits for its last lines.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

/// A sink buffers lines for a stream that may block, and drops those that do not fit.
#[derive(Clone)]
pub struct Sink(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    filled: Condvar,
    written: Condvar,
    dropped: AtomicU64,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    is_writing: bool,
}

impl Sink {
    /// `log` names it in metrics.
    pub fn start(log: &'static str, stream: impl Write + Send + 'static) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        describe_counter!("tollgate_log_dropped_lines_total", "Lines lost because their stream was blocked or closed.");
        let dropped = counter!("tollgate_log_dropped_lines_total", "log" => log);
        crate::metrics::on_scrape(&shared, move |shared| dropped.absolute(shared.dropped.load(Ordering::Relaxed)));
        let writer = shared.clone();
        std::thread::Builder::new().name(format!("log-{log}")).spawn(move || writer.write_for_ever(stream))?;
        Ok(Self(shared))
    }

    /// Takes one line, with its newline.
    pub fn push(&self, line: &[u8]) {
        let mut state = self.0.state.lock();
        if state.lines.len() + line.len() > MAX_BYTES {
            self.count_dropped();
        } else {
            state.lines.extend_from_slice(line);
            self.0.filled.notify_one();
        }
    }

    pub fn count_dropped(&self) {
        self.0.dropped.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn wait_until_written(&self) {
        let is_pending = |state: &mut State| state.is_writing || !state.lines.is_empty();
        self.0.written.wait_while_for(&mut self.0.state.lock(), is_pending, FLUSH_PATIENCE);
    }
}

impl Shared {
    fn write_for_ever(&self, mut stream: impl Write) {
        let mut batch = Vec::new();
        loop {
            let mut state = self.state.lock();
            self.filled.wait_while(&mut state, |state| state.lines.is_empty());
            std::mem::swap(&mut state.lines, &mut batch);
            state.is_writing = true;
            drop(state);
            if stream.write_all(&batch).and_then(|()| stream.flush()).is_err() {
                self.dropped.fetch_add(batch.iter().filter(|byte| **byte == b'\n').count() as u64, Ordering::Relaxed);
            }
            batch.clear();
            self.state.lock().is_writing = false;
            self.written.notify_all();
            std::thread::sleep(GATHER);
        }
    }
}

/// Each write must be one whole line, as a tracing subscriber's is.
impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn every_line_is_written_whole_and_in_order_or_is_counted() {
        let (reader, writer) = io::pipe().unwrap();
        let (sink, lines) = (Sink::start("test", writer).unwrap(), 3 * MAX_BYTES / 100);
        (0..lines).for_each(|i| sink.push(format!("{i:099}\n").as_bytes()));
        let dropped = || sink.0.dropped.load(Ordering::Relaxed) as usize;
        assert!(dropped() > lines / 4);
        let written: Vec<_> = BufReader::new(reader).lines().take(lines - dropped()).map(Result::unwrap).collect();
        assert!(written.is_sorted() && written.iter().all(|line| line.len() == 99));

        // The reader is gone.
        let before = dropped();
        sink.push(b"lost\n");
        while dropped() == before {
            sink.wait_until_written();
        }
        assert_eq!(dropped(), before + 1);
    }
}
