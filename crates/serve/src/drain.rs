//! Stopping in two steps: first *draining*, when a server is unready but answers, then *closing*.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// A drain tells a process's servers when to become unready and when to close, and waits for their tasks.
#[derive(Clone, Debug, Default)]
pub struct Drain {
    draining: CancellationToken,
    closing: CancellationToken,
    tasks: TaskTracker,
    closed: CancellationToken,
    farewells: TaskTracker,
}

impl Drain {
    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    pub async fn draining(&self) {
        self.draining.cancelled().await;
    }

    pub async fn closing(&self) {
        self.closing.cancelled().await;
    }

    /// Starts a task that stopping waits for.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Has a task run last of all, when no request is being answered any more. It must bound its own time.
    pub fn finally(&self, task: impl Future<Output = ()> + Send + 'static) {
        let closed = self.closed.clone();
        self.farewells.spawn(async move {
            closed.cancelled().await;
            task.await;
        });
    }

    /// Takes over SIGTERM and SIGINT now, and gives a future that ends when the process should.
    ///
    /// After SIGTERM it drains for `delay`, while the news travels to clients. SIGINT, or a second signal, skips that.
    /// Open connections then have `grace` to finish.
    pub fn on_signal(&self, delay: Duration, grace: Duration) -> io::Result<impl Future<Output = ()> + use<>> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let drain = self.clone();
        Ok(async move {
            let delay = tokio::select! {
                _ = terminate.recv() => delay,
                _ = interrupt.recv() => Duration::ZERO,
            };
            tracing::info!(?delay, "draining");
            drain.draining.cancel();
            tokio::select! {
                () = tokio::time::sleep(delay) => {}
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            drain.closing.cancel();
            drain.tasks.close();
            if tokio::time::timeout(grace, drain.tasks.wait()).await.is_err() {
                tracing::warn!(open = drain.tasks.len(), "stopping with connections still open");
            }
            drain.closed.cancel();
            drain.farewells.close();
            drain.farewells.wait().await;
        })
    }
}
