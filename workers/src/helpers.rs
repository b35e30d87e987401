//! Where a review is evaluated. The thread that received it is quickest, but it also moves every other review's bytes, so
//! it gives half of its time at most. The rest goes to the other cores, if there are any.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

/// How far the receiving thread may be ahead of its share.
const BURST: Duration = Duration::from_micros(250);
/// How long a review may run there, and on a helper, before the slow lane takes the rest.
const OWN_TURN: Duration = Duration::from_millis(2);
const HELPERS_TURN: Duration = Duration::from_millis(8);
/// Helpers take reviews in their order, and only the slow lane is fair. So turns shrink while more than this would wait.
const BACKLOG: Duration = Duration::from_millis(128);
const SHORTEST_TURN: Duration = Duration::from_millis(1);

fn helpers_turn(reviews_per_core: usize) -> Duration {
    (BACKLOG / reviews_per_core.max(1) as u32).clamp(SHORTEST_TURN, HELPERS_TURN)
}

pub(crate) struct Helpers {
    /// `None` with one core.
    runtime: Option<Handle>,
    /// When the evaluations so far will have been half of the receiving thread's time.
    even_at: Mutex<Instant>,
    /// Each review that is with the helpers holds a clone.
    cores: Arc<usize>,
}

impl Helpers {
    /// They are the threads of the current runtime.
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { runtime: (cores > 1).then(Handle::current), even_at: Instant::now().into(), cores: cores.into() }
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
        let cores = self.cores.clone();
        let task = AbortOnDropHandle::new(runtime.spawn(async move {
            let start = Instant::now();
            (start, job(start + helpers_turn(Arc::strong_count(&cores) / *cores)))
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
        let helpers = Helpers { runtime: Some(Handle::current()), ..Helpers::new() };
        let is_here = async || {
            let thread = helpers.run(&mut Duration::default(), |_| std::thread::current().id()).await;
            thread.unwrap() == std::thread::current().id()
        };
        assert!(is_here().await);
        *helpers.even_at.lock() = Instant::now() + Duration::from_secs(3600);
        assert!(!is_here().await);
        *helpers.even_at.lock() = Instant::now();
        assert!(is_here().await);
    }

    #[test]
    fn turns_shrink_as_reviews_pile_up() {
        assert_eq!([0, 16, 64, 256].map(|reviews| helpers_turn(reviews).as_millis()), [8, 8, 2, 1]);
    }
}
