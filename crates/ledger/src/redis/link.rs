//! One connection behind a breaker. Calls never wait for a connection: without one they fail at once, while a task of
//! its own looks for the primary.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use metrics::{Counter, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use redis::{ErrorKind, RedisError, Script, ScriptInvocation, ServerErrorKind, Value};
use tokio::sync::{Notify, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use super::address::{Address, Host};
use super::connect::{CONNECT_TIMEOUT, Connection};
use super::error::Outage;
use super::sentinels::Sentinels;
use crate::{Error, MAX_AMOUNT};

/// Timeouts in a row that open the breaker.
const MAX_TIMEOUTS: u32 = 3;
const MAX_IN_FLIGHT: usize = 8192;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

static PROBE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("probe.lua")));

pub(super) struct Link {
    shared: Arc<Shared>,
    id: String,
    supervisor: AbortHandle,
}

struct Shared {
    address: Arc<Address>,
    /// The probe's scratch key.
    key: String,
    /// This many numbered calls have been made.
    calls: AtomicU64,
    timeout: Duration,
    /// The error is why the breaker is open.
    connected: ArcSwap<Result<Connected, Outage>>,
    broken: Notify,
    in_flight: Semaphore,
    duration: Histogram,
    timeouts: Counter,
    errors: Counter,
    trips: Counter,
}

struct Connected {
    connection: Connection,
    elected: Option<Host>,
    timeouts: AtomicU32,
    /// This is the number of the latest call that this connection has answered, or 0.
    answered: AtomicU64,
}

impl Link {
    /// Returns after the first attempt to connect, whatever came of it.
    pub async fn start(address: Address, key: String, timeout: Duration) -> Self {
        describe_gauge!(
            "tollgate_redis_up",
            "1 while Redis can take charges, 0 while it is full or the breaker is open."
        );
        describe_histogram!("tollgate_redis_call_duration_seconds", "Time of each call to Redis, probes included.");
        describe_counter!("tollgate_redis_failures_total", "Calls to Redis that failed, by cause.");
        describe_counter!("tollgate_redis_breaker_trips_total", "Times that a connection to Redis was given up.");
        let connected = ArcSwap::from_pointee(Err(Outage::NotTried));
        let shared = Arc::new(Shared {
            address: Arc::new(address),
            key,
            calls: AtomicU64::new(0),
            timeout,
            connected,
            broken: Notify::new(),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
            duration: histogram!("tollgate_redis_call_duration_seconds"),
            timeouts: counter!("tollgate_redis_failures_total", "cause" => "timeout"),
            errors: counter!("tollgate_redis_failures_total", "cause" => "error"),
            trips: counter!("tollgate_redis_breaker_trips_total"),
        });
        let mut sentinels = Sentinels::new(shared.address.clone());
        shared.reconnect(&mut sentinels).await;
        let supervisor = tokio::spawn(shared.clone().supervise(sentinels)).abort_handle();
        Self { supervisor, shared, id: format!("{:016x}", fastrand::u64(..)) }
    }

    /// Gives the name by which the ledger knows this process.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub async fn run(&self, script: &ScriptInvocation<'_>) -> Result<Value, Error> {
        self.run_on(&self.shared.connected.load_full(), script).await
    }

    /// Runs a script that checks for a loss of data, with the arguments that `is_intact` in `entry.lua` needs for that.
    pub async fn run_numbered(&self, script: &mut ScriptInvocation<'_>, epoch: &str) -> Result<Value, Error> {
        let current = self.shared.connected.load_full();
        let connected = current.as_ref().as_ref().map_err(|outage| Error::Unavailable(outage.to_string()))?;
        let number = self.shared.calls.fetch_add(1, Ordering::Relaxed) + 1;
        let answered = Some(connected.answered.load(Ordering::Relaxed)).filter(|it| *it > 0).unwrap_or(MAX_AMOUNT);
        let reply = self.run_on(&current, script.arg(&self.id).arg(epoch).arg(number).arg(answered)).await?;
        connected.answered.fetch_max(number, Ordering::Relaxed);
        Ok(reply)
    }

    async fn run_on(
        &self,
        current: &Arc<Result<Connected, Outage>>,
        script: &ScriptInvocation<'_>,
    ) -> Result<Value, Error> {
        let _place =
            self.shared.in_flight.try_acquire().map_err(|_| Error::Unavailable("too many calls are waiting".into()))?;
        self.shared.run(current, script).await.map_err(|outage| Error::Unavailable(outage.to_string()))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.supervisor.abort();
    }
}

/// Whether the error is about the connection or the server's role, and not about one call.
fn ends_the_connection(error: &RedisError) -> bool {
    !matches!(
        error.kind(),
        ErrorKind::Extension | ErrorKind::Server(ServerErrorKind::ResponseError | ServerErrorKind::NoScript)
    )
}

impl Shared {
    async fn run(
        &self,
        current: &Arc<Result<Connected, Outage>>,
        script: &ScriptInvocation<'_>,
    ) -> Result<Value, Outage> {
        let connected = current.as_ref().as_ref().map_err(Outage::clone)?;
        let start = Instant::now();
        let result = timeout(self.timeout, connected.connection.clone().run(script)).await;
        self.duration.record(start.elapsed());
        let (ends, cause, failures) = match result {
            Ok(Ok(reply)) => {
                connected.timeouts.store(0, Ordering::Relaxed);
                return Ok(reply);
            }
            Ok(Err(error)) => (ends_the_connection(&error), error.into(), &self.errors),
            Err(_) => (
                connected.timeouts.fetch_add(1, Ordering::Relaxed) + 1 >= MAX_TIMEOUTS,
                Outage::NoAnswer(self.timeout),
                &self.timeouts,
            ),
        };
        failures.increment(1);
        if ends {
            self.trip(current, &cause);
        }
        Err(cause)
    }

    /// Opens the breaker, unless `connected` has been replaced already.
    fn trip(&self, connected: &Arc<Result<Connected, Outage>>, cause: &Outage) {
        if Arc::ptr_eq(&self.connected.compare_and_swap(connected, Arc::new(Err(cause.clone()))), connected) {
            gauge!("tollgate_redis_up").set(0);
            self.trips.increment(connected.is_ok().into());
            tracing::error!(
                cause = cause.to_string(),
                "cannot use Redis; quotas and rate limits fall to their failurePolicy"
            );
            self.broken.notify_one();
        }
    }

    /// A server that is full keeps its connection, since the leader needs that to free memory.
    async fn probe(&self, current: &Arc<Result<Connected, Outage>>) -> Result<(), Outage> {
        let has_room = match self.run(current, &PROBE.key(&self.key)).await {
            Err(Outage::Full(_)) => false,
            result => result.map(|_| true)?,
        };
        gauge!("tollgate_redis_up").set(u8::from(has_room));
        Ok(())
    }

    async fn reconnect(&self, sentinels: &mut Sentinels) {
        let attempt = async {
            let elected = sentinels.elected().await?;
            let connection = timeout(CONNECT_TIMEOUT, self.address.connect(elected.as_ref()))
                .await
                .or(Err(Outage::ConnectTimeout))??;
            let (timeouts, answered) = Default::default();
            let connected = Arc::new(Ok(Connected { connection, elected, timeouts, answered }));
            self.probe(&connected).await.map(|()| connected)
        };
        let last = self.connected.load_full();
        match attempt.await {
            Ok(connected) => {
                self.connected.store(connected);
                tracing::info!("connected to Redis");
            }
            Err(cause) if last.as_ref().as_ref().err() != Some(&cause) => self.trip(&last, &cause),
            Err(_) => {}
        }
    }

    async fn supervise(self: Arc<Self>, mut sentinels: Sentinels) {
        loop {
            let current = self.connected.load_full();
            let Ok(connected) = &*current else {
                self.reconnect(&mut sentinels).await;
                if self.connected.load().is_err() {
                    sleep(RETRY_INTERVAL).await;
                }
                continue;
            };
            let check = async {
                sleep(CHECK_INTERVAL).await;
                if let Err(cause) = self.probe(&current).await
                    && connected.timeouts.load(Ordering::Relaxed) == 0
                {
                    self.trip(&current, &cause);
                }
                // A primary that is cut off from the sentinels does not know that it was replaced.
                if sentinels.elected().await.is_ok_and(|elected| elected != connected.elected) {
                    self.trip(&current, &Outage::OtherPrimary);
                }
            };
            tokio::select! { () = check => {}, () = self.broken.notified() => {} }
        }
    }
}
