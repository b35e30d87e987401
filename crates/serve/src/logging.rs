//! Structured logs on standard error. A pipe that nobody reads drops lines and never blocks a request.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::Level;
use tracing_appender::non_blocking::NonBlockingBuilder;
pub use tracing_appender::non_blocking::WorkerGuard as Guard;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const BUFFERED_LINES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Text,
}

/// Lines are flushed when the guard is dropped.
pub fn start(level: Level, format: Format) -> Guard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).finish(std::io::stderr());
    // Below warnings, other crates log the data that passes through them.
    let filter = Targets::new().with_default(level.min(Level::WARN)).with_target("tollgate", level);
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let lines = match format {
        Format::Json => lines.json().flatten_event(true).boxed(),
        Format::Text => lines.boxed(),
    };
    tracing_subscriber::registry().with(filter).with(lines).init();
    guard
}

/// Lets a line that could be logged for every request through once in five seconds.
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
