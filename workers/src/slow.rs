//! Threads for the reviews that take long, so that they hold up neither quick ones nor health checks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tokio::sync::Semaphore;
use tonic::Status;

const MAX_WAITING: usize = 256;

pub(crate) struct SlowLane {
    threads: Arc<Semaphore>,
    places: Semaphore,
}

/// Tells the thread to stop when the call is dropped.
struct Cancel(Arc<AtomicBool>);

impl Drop for Cancel {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl SlowLane {
    pub fn new() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self { threads: Arc::new(Semaphore::new(threads)), places: Semaphore::new(threads + MAX_WAITING) }
    }

    /// Runs `job` when a thread is free. `None` if the queue is full, or none was free by `deadline`.
    pub async fn run<T: Send + 'static>(
        &self,
        deadline: Instant,
        job: impl FnOnce(&AtomicBool) -> T + Send + 'static,
    ) -> Result<Option<T>, Status> {
        let Ok(_place) = self.places.try_acquire() else { return Ok(None) };
        let Ok(Ok(thread)) = tokio::time::timeout_at(deadline.into(), self.threads.clone().acquire_owned()).await
        else {
            return Ok(None);
        };
        let cancel = Cancel(Arc::default());
        let cancelled = cancel.0.clone();
        let work = tokio::task::spawn_blocking(move || {
            let _held_until_the_work_ends = thread;
            job(&cancelled)
        });
        work.await.map(Some).map_err(|_| Status::internal("the evaluation panicked"))
    }
}
