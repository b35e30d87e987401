//! Where a review is evaluated. The thread that received it is quickest, but it also moves every other review's bytes, so
//! it gives half of its time at most. The rest goes to the other cores.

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

pub(crate) struct Helpers {
    /// `None` with one core.
    runtime: Option<Handle>,
    /// When the evaluations so far will have been half of the receiving thread's time.
    even_at: Mutex<Instant>,
}

impl Helpers {
    /// They are the threads of the current runtime.
    pub fn new() -> Self {
        let has_cores = std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        Self { runtime: has_cores.then(Handle::current), even_at: Instant::now().into() }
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
        let task = AbortOnDropHandle::new(runtime.spawn(async move {
            let start = Instant::now();
            (start, job(start + HELPERS_TURN))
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
        let helpers = Helpers { runtime: Some(Handle::current()), even_at: Instant::now().into() };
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
}
