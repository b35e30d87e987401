//! The `PolicyWorker` service.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use futures_util::StreamExt;
use metrics::{Counter, counter, describe_counter};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tollgate_cel::Document;
use tollgate_engine::{Engines, InvalidReview, NamespaceReader, Outcome, Paused, Progress};
use tollgate_policy::Phase;
use tollgate_proto::{self as proto, PolicyWorker, ReviewRequest, ReviewResponse, RoutingTable, WatchRoutesRequest};
use tollgate_serve::Drain;
use tollgate_serve::metrics::Family;
use tollgate_serve::trace::Span;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};

use crate::account::Account;
use crate::response::response;
use crate::routes::routes;
use crate::saturation::Saturation;
use crate::slow::{self, SlowLane};
use crate::snapshot::{PolicyMetrics, Snapshot};

/// A review is evaluated on the thread that received it, which saves two hand-offs, for this long.
const INLINE_TIME: Duration = Duration::from_millis(1);
/// Parsing more than this would alone take longer.
const INLINE_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub struct Worker(Arc<Inner>);

struct Inner {
    pool: Option<String>,
    snapshot: ArcSwapOption<Snapshot>,
    metrics: Family<PolicyMetrics>,
    namespaces: Option<NamespaceReader>,
    table: watch::Sender<RoutingTable>,
    slow: SlowLane,
    shed: Counter,
    saturation: Saturation,
    budget: Duration,
    drain: Drain,
}

impl Worker {
    /// Without a `pool`, it serves them all. No review runs longer than `budget`, whatever the gateway allows.
    /// Saturation is measured against `cores`, or else all that the process may use.
    pub fn new(
        pool: Option<String>,
        mut engines: Engines,
        namespaces: Option<NamespaceReader>,
        budget: Duration,
        cores: Option<f64>,
        drain: Drain,
    ) -> Self {
        describe_counter!(
            "tollgate_worker_shed_total",
            "Reviews whose slow policies were not evaluated, for lack of capacity."
        );
        let name = pool.clone().unwrap_or_default();
        let table = watch::Sender::new(RoutingTable { pool: name.clone(), ..RoutingTable::default() });
        let slow = SlowLane::new();
        let worker = Self(Arc::new(Inner {
            pool,
            snapshot: ArcSwapOption::empty(),
            metrics: Family::default(),
            namespaces,
            table,
            saturation: Saturation::export(name.clone(), slow.clone(), cores),
            slow,
            shed: counter!("tollgate_worker_shed_total", "pool" => name),
            budget,
            drain,
        }));
        worker.replace(&mut engines);
        let follower = worker.clone();
        tokio::spawn(async move {
            while engines.changed().await.is_ok() {
                follower.replace(&mut engines);
            }
        });
        worker
    }

    /// Reviews under way finish on the snapshot that they started with.
    fn replace(&self, engines: &mut Engines) {
        let Some(engine) = engines.borrow_and_update().clone() else { return };
        self.0.snapshot.store(Some(Arc::new(Snapshot::new(engine.clone(), &self.0.metrics))));
        self.0.table.send_if_modified(|table| {
            let changed = table.version != engine.version();
            (table.version, table.routes) = (engine.version().to_owned(), routes(&engine));
            changed
        });
    }

    /// Ends when the worker has policies to judge by.
    pub async fn loaded(&self) {
        let _ = self.0.table.subscribe().wait_for(|table| !table.version.is_empty()).await;
    }

    pub(crate) fn announce_draining(&self) {
        self.0.table.send_modify(|table| table.draining = true);
    }

    async fn check(&self, request: ReviewRequest, deadline: Instant) -> Result<ReviewResponse, Status> {
        // Compiling cannot be cancelled, so all checks share the threads of one key.
        let ticket = self
            .0
            .slow
            .enter([0, 0], deadline)
            .await
            .ok_or_else(|| Status::resource_exhausted("the worker is overloaded"))?;
        let problem = slow::run(ticket, move |_| tollgate_engine::check_definition(&request.review)).await?.err();
        let verdict = if problem.is_some() { proto::Verdict::Deny } else { proto::Verdict::Allow }.into();
        let denials = problem.map(|message| proto::Denial {
            message,
            code: 422,
            reason: "Invalid".into(),
            policy: String::new(),
        });
        Ok(ReviewResponse { verdict, denials: denials.into_iter().collect(), ..ReviewResponse::default() })
    }

    /// Evaluates once more if a Namespace was missing, and can be read in half the time that is left.
    async fn judge(&self, snapshot: &Arc<Snapshot>, call: Call, queued: &mut Duration) -> Result<Outcome, Status> {
        let Some(read) = &self.0.namespaces else { return self.evaluate(snapshot, call, queued).await };
        let mut outcome = self.evaluate(snapshot, call.clone(), queued).await?;
        let Some(name) = outcome.missing_namespace.take() else { return Ok(outcome) };
        match tokio::time::timeout(call.deadline.saturating_duration_since(Instant::now()) / 2, read(name)).await {
            Ok(namespace @ Some(_)) => self.evaluate(snapshot, Call { namespace, ..call }, queued).await,
            _ => Ok(outcome),
        }
    }

    async fn evaluate(&self, snapshot: &Arc<Snapshot>, call: Call, queued: &mut Duration) -> Result<Outcome, Status> {
        let invalid = |error: InvalidReview| Status::invalid_argument(error.to_string());
        let mut paused = Paused::default();
        if call.request.review.len() <= INLINE_BYTES {
            match snapshot.engine.begin(&call.for_engine(), Instant::now() + INLINE_TIME).map_err(invalid)? {
                Progress::Done(outcome) => return Ok(outcome),
                Progress::Paused(so_far) => paused = so_far,
            }
        }
        let policy = paused.culprit().map_or(0, |position| snapshot.engine.policies()[position].id);
        let keys = [call.request.user_key, call.request.namespace_key].map(|key| key ^ policy);
        let arrival = Instant::now();
        let ticket = self.0.slow.enter(keys, call.deadline).await;
        *queued += arrival.elapsed();
        if let Some(ticket) = ticket {
            let snapshot = snapshot.clone();
            let finish = move |cancelled: &_| {
                snapshot
                    .engine
                    .finish(&tollgate_engine::Request { cancelled: Some(cancelled), ..call.for_engine() }, paused)
            };
            return slow::run(ticket, finish).await?.map_err(invalid);
        }
        self.0.shed.increment(1);
        let outcome = match paused.shed() {
            Some(outcome) => outcome,
            None if call.request.review.len() > INLINE_BYTES => {
                return Err(Status::resource_exhausted("the worker is overloaded"));
            }
            None => snapshot.engine.mutate_briefly(&call.for_engine()).map_err(invalid)?,
        };
        Ok(Outcome { overloaded: true, ..outcome })
    }
}

#[derive(Clone)]
struct Call {
    request: Arc<ReviewRequest>,
    namespace: Option<Arc<Document>>,
    phase: Phase,
    deadline: Instant,
}

impl Call {
    fn for_engine(&self) -> tollgate_engine::Request<'_> {
        let ReviewRequest { review, pool, policy_ids, skip_policy_ids, reinvocation, .. } = &*self.request;
        let (phase, deadline, reinvocation) = (self.phase, self.deadline, *reinvocation);
        tollgate_engine::Request {
            phase,
            review,
            pool,
            also: policy_ids,
            skip: skip_policy_ids,
            reinvocation,
            deadline,
            cancelled: None,
            namespace: self.namespace.as_ref(),
        }
    }
}

#[tonic::async_trait]
impl PolicyWorker for Worker {
    async fn watch_routes(&self, _: Request<WatchRoutesRequest>) -> Result<Response<BoxStream<RoutingTable>>, Status> {
        let drain = self.0.drain.clone();
        self.loaded().await;
        let tables = WatchStream::new(self.0.table.subscribe()).take_until(async move { drain.closing().await });
        Ok(Response::new(Box::pin(tables.map(Ok))))
    }

    async fn review(&self, request: Request<ReviewRequest>) -> Result<Response<ReviewResponse>, Status> {
        let (start, span) = (Instant::now(), Span::follow("evaluate", request.metadata().as_ref()));
        let request = request.into_inner();
        if let Some(pool) = self.0.pool.as_ref().filter(|pool| **pool != request.pool) {
            return Err(Status::failed_precondition(format!("this worker serves the pool {pool:?}")));
        }
        let deadline = start + Duration::from_micros(request.timeout_micros).min(self.0.budget);
        let phase = match request.phase() {
            proto::Phase::Check => return self.check(request, deadline).await.map(Response::new),
            proto::Phase::Mutate => Phase::Mutate,
            proto::Phase::Validate => Phase::Validate,
            proto::Phase::Unspecified => return Err(Status::invalid_argument("the phase is missing")),
        };
        let snapshot = self
            .0
            .snapshot
            .load_full()
            .ok_or_else(|| Status::unavailable("the worker has not read its policies yet"))?;
        let (call, mut queued) = (Call { request: request.into(), namespace: None, phase, deadline }, Duration::ZERO);
        let outcome = self.judge(&snapshot, call, &mut queued).await?;
        let account = Account { engine: &snapshot.engine, outcome: &outcome, queued, elapsed: start.elapsed() };
        account.trace(&span);
        snapshot.record(&outcome);
        self.0.saturation.add(outcome.reports.iter().map(|report| report.elapsed).sum());
        let mutations = outcome.reports.iter().filter(|_| phase == Phase::Mutate);
        let policy_ids = mutations.map(|report| snapshot.engine.policies()[report.policy].id).collect();
        let rest = ReviewResponse { policy_ids, ..account.response() };
        Ok(Response::new(response(&snapshot.engine, outcome, rest)))
    }
}
