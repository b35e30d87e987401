//! Threads for the reviews that take long, so that they hold up neither quick ones nor health checks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tollgate_serve::gate::{Gate, Limits, Ticket};
use tonic::Status;

/// One policy's work for one user or namespace may use every core. There are threads beside it for others.
const THREADS_PER_CORE: usize = 4;
const MAX_WAITING: usize = 256;

#[derive(Clone)]
pub(crate) struct SlowLane(Arc<Gate>);

/// Tells the thread to stop when the call is dropped.
struct Cancel(Arc<AtomicBool>);

impl Drop for Cancel {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl SlowLane {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self(Gate::new(Limits { running: THREADS_PER_CORE * cores, running_per_key: cores, waiting: MAX_WAITING }))
    }

    pub fn waiting(&self) -> usize {
        self.0.load().1
    }

    /// Waits for half the time that is left at most, so that work which starts can also end.
    pub async fn enter(&self, keys: [u64; 2], deadline: Instant) -> Option<Ticket> {
        self.0.enter(keys, deadline.saturating_duration_since(Instant::now()) / 2).await
    }
}

pub(crate) async fn run<T: Send + 'static>(
    ticket: Ticket,
    job: impl FnOnce(&AtomicBool) -> T + Send + 'static,
) -> Result<T, Status> {
    let cancel = Cancel(Arc::default());
    let cancelled = cancel.0.clone();
    let work = tokio::task::spawn_blocking(move || {
        let _held_until_the_work_ends = ticket;
        job(&cancelled)
    });
    work.await.map_err(|_| Status::internal("the evaluation panicked"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_thread_is_held_until_its_work_stops_and_is_freed_by_a_panic() {
        let (lane, deadline) = (SlowLane::new(), Instant::now() + Duration::from_secs(60));
        let enter = async || lane.enter([1, 1], deadline).await.unwrap();
        assert!(run(enter().await, |_| panic!("a bug")).await.is_err());
        assert_eq!(lane.0.load(), (0, 0));

        let (stopped, has_stopped) = tokio::sync::oneshot::channel();
        let (resume, resumed) = std::sync::mpsc::channel::<()>();
        let endless = run(enter().await, move |cancelled| {
            while !cancelled.load(Ordering::Relaxed) {
                std::thread::yield_now();
            }
            stopped.send(()).unwrap();
            resumed.recv()
        });
        assert!(tokio::time::timeout(Duration::from_millis(1), endless).await.is_err());
        has_stopped.await.unwrap();
        assert_eq!(lane.0.load(), (1, 0));
        drop(resume);
    }
}
