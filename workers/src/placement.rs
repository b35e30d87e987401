//! Where a review is evaluated. The thread that received it is quickest, but it also moves every other review's bytes, so
//! it gives half of its time at most. The rest goes to the other cores, if there are any.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

/// How far the receiving thread may be ahead of its share.
const BURST: Duration = Duration::from_micros(250);
/// How long a review may run there, and on another thread, before the slow lane takes the rest.
const OWN_TURN: Duration = Duration::from_millis(2);
const TURN_ELSEWHERE: Duration = Duration::from_millis(8);
/// The other threads take reviews in their order, and only the slow lane is fair. So turns shrink while more than this would wait.
const BACKLOG: Duration = Duration::from_millis(128);
const SHORTEST_TURN: Duration = Duration::from_millis(1);

fn turn_elsewhere(reviews_per_core: usize) -> Duration {
    (BACKLOG / reviews_per_core.max(1) as u32).clamp(SHORTEST_TURN, TURN_ELSEWHERE)
}

pub(crate) struct Placement {
    /// `None` with one core.
    runtime: Option<Handle>,
    /// When the evaluations so far will have been half of the receiving thread's time.
    even_at: Mutex<Instant>,
    cores: usize,
    /// This counts the reviews that other threads are evaluating, or are about to.
    elsewhere: Arc<AtomicUsize>,
}

/// This adds one to a count until it is dropped.
struct Counted(Arc<AtomicUsize>);

impl Counted {
    fn new(count: Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }

    fn total(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Placement {
    /// The other threads are those of the current runtime.
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            runtime: (cores > 1).then(Handle::current),
            even_at: Instant::now().into(),
            cores,
            elsewhere: Arc::default(),
        }
    }

    /// `job` is given the time at which it should end.
    pub async fn run<T: Send + 'static>(
        &self,
        queued: &mut Duration,
        job: impl FnOnce(Instant) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let arrival = Instant::now();
        let Some(runtime) = self.runtime.as_ref().filter(|_| *self.even_at.lock() > arrival + BURST) else {
            let (result, mut even_at) = (job(arrival + OWN_TURN), self.even_at.lock());
            *even_at = even_at.max(arrival) + 2 * arrival.elapsed();
            return Ok(result);
        };
        let (cores, counted) = (self.cores, Counted::new(self.elsewhere.clone()));
        let task = AbortOnDropHandle::new(runtime.spawn(async move {
            let start = Instant::now();
            (start, job(start + turn_elsewhere(counted.total() / cores)))
        }));
        let (start, result) = task.await.map_err(|_| Status::internal("the evaluation panicked"))?;
        *queued += start - arrival;
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn work_moves_to_another_thread_only_while_the_receiving_one_has_had_too_much() {
        let placement = Placement { runtime: Some(Handle::current()), ..Placement::new() };
        let is_here = async || {
            let thread = placement.run(&mut Duration::default(), |_| std::thread::current().id()).await;
            thread.unwrap() == std::thread::current().id()
        };
        assert!(is_here().await);
        *placement.even_at.lock() = Instant::now() + Duration::from_secs(3600);
        assert!(!is_here().await);
        *placement.even_at.lock() = Instant::now();
        assert!(is_here().await);
    }

    #[test]
    fn turns_shrink_as_reviews_pile_up() {
        assert_eq!([0, 16, 64, 256].map(|reviews| turn_elsewhere(reviews).as_millis()), [8, 8, 2, 1]);
    }
}
