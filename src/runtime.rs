//! What every server runs in: threads, metrics, logs and traces, and the signals that end it.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use tokio::runtime::{Builder, Handle};
use tollgate_serve::logging::{self, Format, Logs};
use tollgate_serve::{Drain, metrics, trace};

use crate::cli::{LogFormat, Process};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Room for the deepest review and the deepest expression that are accepted.
pub const STACK_BYTES: usize = 16 << 20;

/// Runs the servers that `start` starts, until a signal has drained them. They keep answering for `delay`.
///
/// `start` is given the reactor, a runtime for reviews, and for the probes that tell whether it is stuck. Everything else
/// runs on one with a thread for each core.
pub fn run(
    role: &'static str,
    process: &Process,
    delay: Duration,
    start: impl AsyncFnOnce(&Handle, &Drain, &mut Logs) -> Result<()>,
) -> Result<()> {
    let format = match process.log_format {
        Some(LogFormat::Text) => Format::Text,
        None if std::io::stderr().is_terminal() => Format::Text,
        _ => Format::Json,
    };
    let collector = process.otlp_endpoint.as_deref().filter(|text| !text.is_empty()).map(trace::endpoint);
    let collector = collector.transpose().map_err(Error::msg).context("--otlp-endpoint")?;
    tollgate_serve::listener::raise_descriptor_limit();
    let build = |builder: &mut Builder| builder.enable_all().thread_stack_size(STACK_BYTES).build();
    let reactor = build(Builder::new_multi_thread().thread_name("reactor").worker_threads(process.io_threads.into()))?;
    let runtime = build(&mut Builder::new_multi_thread())?;
    let result = runtime.block_on(async {
        if !process.disable_metrics {
            metrics::start(VERSION, role, process.latency_objective);
        }
        let mut logs = logging::start(process.log_level, format)?;
        let traces = collector.map(|collector| trace::export(&collector, process.trace_sample, role, VERSION));
        let _traces = traces.transpose()?;
        let drain = Drain::default();
        let stopped = drain.on_signal(delay, process.budget + Duration::from_secs(1))?;
        start(reactor.handle(), &drain, &mut logs).await?;
        stopped.await;
        Ok(())
    });
    reactor.shutdown_background();
    runtime.shutdown_background();
    result
}
