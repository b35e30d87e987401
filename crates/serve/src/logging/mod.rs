//! Structured logs on standard error. A pipe that nobody reads drops lines and never blocks a request.

mod ring;
mod sink;

use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use self::ring::Ring;
pub use self::sink::Sink;

/// This is the form in which log lines are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Text,
}

/// This keeps the logs of a process running. Their last lines are written when it is dropped.
pub struct Logs(Vec<Sink>);

impl Logs {
    /// Another log, with a buffer of its own, so that neither crowds out the other.
    pub fn open(&mut self, log: &'static str, stream: impl io::Write + Send + 'static) -> io::Result<Sink> {
        Sink::start(log, stream).inspect(|sink| self.0.push(sink.clone()))
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        self.0.iter().for_each(Sink::wait_until_written);
    }
}

pub fn start(level: Level, format: Format) -> io::Result<Logs> {
    let mut logs = Logs(Vec::new());
    let sink = logs.open("process", io::stderr())?;
    // Below warnings, other crates log the data that passes through them.
    let filter = Targets::new().with_default(level.min(Level::WARN)).with_target("tollgate", level);
    let lines = tracing_subscriber::fmt::layer().with_writer(move || sink.clone()).with_target(false);
    let lines = match format {
        Format::Json => lines.json().flatten_event(true).boxed(),
        Format::Text => lines.boxed(),
    };
    tracing_subscriber::registry().with(filter).with(lines).init();
    Ok(logs)
}

/// A throttle lets a line that could be logged for every request through once in five seconds.
#[derive(Debug, Default)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn allows(&self) -> bool {
        let mut last = self.0.lock();
        let due = last.is_none_or(|last| last.elapsed() >= Duration::from_secs(5));
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}
