//! The `PolicyWorker` service.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use futures_util::StreamExt;
use metrics::{Counter, counter, describe_counter};
use tokio::sync::{Semaphore, watch};
use tokio_stream::wrappers::WatchStream;
use tollgate_engine::{
    AdmissionReview, Checker, Engines, Facts, InvalidReview, LIGHT_REVIEW_BYTES, Lookups, Outcome, Paused, Progress,
    Sending, Want,
};
use tollgate_policy::Phase;
use tollgate_proto::{
    NumberedRequest, NumberedResponse, PolicyWorker, ReviewRequest, ReviewResponse, RoutingTable, WatchRoutesRequest,
};
use tollgate_serve::Drain;
use tollgate_serve::trace::Span;
use tollgate_value::secrets;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use crate::account::Account;
use crate::placement::Placement;
use crate::response::{Occasion, response};
use crate::routes::{holdings, routes, unread_kinds};
use crate::saturation::Saturation;
use crate::slow::{self, SlowLane};
use crate::snapshot::{Families, Snapshot};
use crate::stream::{self, Answers};

use tollgate_proto as proto;

/// A larger review goes straight to the slow lane, since parsing it takes long and may wait for memory.
const INLINE_BYTES: usize = LIGHT_REVIEW_BYTES;

/// A kind can become unreadable, or readable again, while the policies stay the same.
const UNREAD_KINDS_INTERVAL: Duration = Duration::from_millis(500);

/// A worker answers the reviews of one pool with the engine in force.
#[derive(Clone)]
pub struct Worker(Arc<Inner>);

struct Inner {
    pool: Option<String>,
    checker: Arc<dyn Checker>,
    snapshot: ArcSwapOption<Snapshot>,
    metrics: Families,
    table: watch::Sender<RoutingTable>,
    placement: Placement,
    slow: SlowLane,
    /// This is the room for reviews that come on streams, in bytes.
    room: Arc<Semaphore>,
    shed: Counter,
    saturation: Saturation,
    budget: Duration,
    drain: Drain,
}

impl Worker {
    /// Without a `pool`, it serves them all. No review runs longer than `budget`, whatever the gateway allows.
    /// The current runtime evaluates what the thread that calls it has no time for.
    /// Saturation is measured against `cores`, or else all that the process may use.
    pub fn new(
        pool: Option<String>,
        checker: Arc<dyn Checker>,
        mut engines: Engines,
        budget: Duration,
        cores: Option<f64>,
        drain: Drain,
    ) -> Self {
        describe_counter!(
            "tollgate_worker_shed_total",
            "Reviews whose slow policies were not evaluated, for lack of capacity."
        );
        let name = pool.clone().unwrap_or_default();
        let table =
            watch::Sender::new(RoutingTable { pool: name.clone(), checks_version: true, ..RoutingTable::default() });
        let slow = SlowLane::new();
        let worker = Self(Arc::new(Inner {
            pool,
            checker,
            snapshot: ArcSwapOption::empty(),
            metrics: Families::default(),
            table,
            saturation: Saturation::export(name.clone(), slow.clone(), cores),
            placement: Placement::new(),
            slow,
            room: Semaphore::new(stream::ROOM).into(),
            shed: counter!("tollgate_worker_shed_total", "pool" => name),
            budget,
            drain,
        }));
        worker.replace(&mut engines);
        let follower = worker.clone();
        tokio::spawn(async move {
            loop {
                match tokio::time::timeout(UNREAD_KINDS_INTERVAL, engines.changed()).await {
                    Ok(Ok(())) => follower.replace(&mut engines),
                    Ok(Err(_)) => return,
                    Err(_) => follower.tell_unread_kinds(),
                }
            }
        });
        worker
    }

    /// Reviews under way finish on the snapshot that they started with.
    fn replace(&self, engines: &mut Engines) {
        let Some(engine) = engines.borrow_and_update().clone() else { return };
        self.0.snapshot.store(Some(Arc::new(Snapshot::new(engine.clone(), &self.0.metrics))));
        let (routes, holdings) = (routes(&engine), Some(holdings(&engine)));
        self.0.table.send_if_modified(|table| {
            let changed = table.version != engine.version() || table.holdings != holdings;
            (table.version, table.routes, table.holdings) = (engine.version().to_owned(), routes, holdings);
            changed
        });
    }

    fn tell_unread_kinds(&self) {
        let Some(unread) = self.0.snapshot.load().as_ref().map(|snapshot| unread_kinds(&snapshot.engine)) else {
            return;
        };
        self.0.table.send_if_modified(|table| {
            let told = table.holdings.as_mut().map(|holdings| &mut holdings.unread_kinds);
            told.is_some_and(|told| std::mem::replace(told, unread.clone()) != unread)
        });
    }

    /// Ends when the worker has policies to judge by.
    pub async fn loaded(&self) {
        let _ = self.0.table.subscribe().wait_for(|table| !table.version.is_empty()).await;
    }

    pub(crate) fn announce_draining(&self) {
        self.0.table.send_modify(|table| table.draining = true);
    }

    pub(crate) async fn answer(&self, request: ReviewRequest, span: Span) -> Result<ReviewResponse, Status> {
        let start = Instant::now();
        if let Some(pool) = self.0.pool.as_ref().filter(|pool| **pool != request.pool) {
            return Err(Status::failed_precondition(format!("this worker serves the pool {pool:?}")));
        }
        let deadline = start + Duration::from_micros(request.timeout_micros).min(self.0.budget);
        let phase = match request.phase() {
            proto::Phase::Check => return Box::pin(self.check(request, deadline)).await,
            proto::Phase::Mutate => Phase::Mutate,
            proto::Phase::Validate => Phase::Validate,
            proto::Phase::Unspecified => return Err(Status::invalid_argument("the phase is missing")),
        };
        let snapshot = self
            .0
            .snapshot
            .load_full()
            .ok_or_else(|| Status::unavailable("the worker has not read its policies yet"))?;
        if !request.version.is_empty() && request.version != snapshot.engine.version() {
            return Ok(ReviewResponse { other_version: true, ..ReviewResponse::default() });
        }
        let (is_preview, text) = (request.preview, request.review.clone());
        let received = Received { review: AdmissionReview::new(text.clone()), request }.into();
        let (call, mut queued) = (Call { received, facts: None, phase, deadline }, Duration::ZERO);
        let outcome = self.judge(&snapshot, call, &mut queued).await?;
        let account = Account { engine: &snapshot.engine, outcome: &outcome, queued, elapsed: start.elapsed() };
        account.trace(&span);
        if !is_preview {
            snapshot.record(&outcome);
        }
        self.0.saturation.add(outcome.reports.iter().map(|report| report.elapsed).sum());
        let mutations = outcome.reports.iter().filter(|_| phase == Phase::Mutate);
        let policy_ids = mutations.map(|report| snapshot.engine.policies()[report.policy].id).collect();
        let rest = ReviewResponse { policy_ids, ..account.response() };
        let may_have_secret = outcome.findings().next().is_some()
            && (snapshot.may_copy_secrets || str::from_utf8(&text).map_or(true, secrets::may_be_in));
        Ok(response(&snapshot.engine, outcome, Occasion { is_preview, may_have_secret }, rest))
    }

    async fn check(&self, request: ReviewRequest, deadline: Instant) -> Result<ReviewResponse, Status> {
        // Compiling cannot be cancelled, so all checks share the threads of one key. The other key gives each namespace a turn.
        let ticket = self
            .0
            .slow
            .enter([0, request.namespace_key], deadline)
            .await
            .ok_or_else(|| Status::resource_exhausted("the worker is overloaded"))?;
        let (checker, review) = (self.0.checker.clone(), request.review.clone());
        let check = move |_: &_| {
            let review = &request.review;
            tollgate_engine::with_room_for_trees(review, deadline, || checker.load(review))
        };
        let problem = match slow::run(ticket, check).await? {
            Ok(Ok(Some(engine))) if let Err(error) = self.0.checker.authorize(&engine, &review).await => {
                let denial = proto::Denial {
                    message: error.to_string(),
                    code: 403,
                    reason: "Forbidden".into(),
                    ..proto::Denial::default()
                };
                return Ok(ReviewResponse {
                    verdict: proto::Verdict::Deny.into(),
                    denials: vec![denial],
                    ..ReviewResponse::default()
                });
            }
            Ok(Ok(Some(engine))) => {
                let pools = engine.policies().iter().map(|compiled| compiled.policy.spec.pool.clone()).collect();
                let patience = deadline.saturating_duration_since(Instant::now()) / 2;
                let warnings = self.0.checker.advise(engine, Instant::now() + patience).await;
                return Ok(ReviewResponse {
                    verdict: proto::Verdict::Allow.into(),
                    pools,
                    warnings,
                    ..ReviewResponse::default()
                });
            }
            Ok(result) => result.err().map(|error| error.to_string()),
            Err(error @ InvalidReview::NoRoom) => return Err(invalid(error)),
            Err(error) => Some(error.to_string()),
        };
        let verdict = if problem.is_some() { proto::Verdict::Deny } else { proto::Verdict::Allow }.into();
        let denials = problem.map(|message| proto::Denial {
            message,
            code: 422,
            reason: "Invalid".into(),
            ..proto::Denial::default()
        });
        Ok(ReviewResponse { verdict, denials: denials.into_iter().collect(), ..ReviewResponse::default() })
    }

    /// Evaluates again as long as something was missing that can be read in time. The cluster gets half the time that is
    /// left. A registry or a service is slower, and gets all but what the next evaluation needs.
    async fn judge(&self, snapshot: &Arc<Snapshot>, mut call: Call, queued: &mut Duration) -> Result<Outcome, Status> {
        let mut lookups = Lookups::default();
        loop {
            let outcome = self.evaluate(snapshot, call.clone(), queued).await?;
            let deadline = call.deadline;
            let read = |want, patience: Duration| {
                let left = deadline.saturating_duration_since(Instant::now());
                let spent: Duration = outcome.reports.iter().map(|report| report.elapsed).sum();
                let kept = if matches!(want, Want::Outside(_)) { (left / 8).max(4 * spent) } else { left };
                snapshot.engine.read(want, patience.min(left - kept.min(left / 2)))
            };
            if !lookups.fetch(&outcome.wanted, read).await {
                return Ok(outcome);
            }
            call.facts = lookups.facts().cloned();
        }
    }

    async fn evaluate(&self, snapshot: &Arc<Snapshot>, call: Call, queued: &mut Duration) -> Result<Outcome, Status> {
        let mut paused = Paused::default();
        if call.received.request.review.len() <= INLINE_BYTES {
            let (engine, call) = (snapshot.engine.clone(), call.clone());
            let begin = move |pause_at| engine.begin(&call.for_engine(), pause_at);
            match self.0.placement.run(queued, begin).await?.map_err(invalid)? {
                Progress::Done(outcome) => return Ok(outcome),
                Progress::Paused(so_far) => paused = so_far,
            }
        }
        // A tenant gets no further share by adding policies.
        let culprit = paused.culprit().map(|position| &snapshot.engine.policies()[position]);
        let policy = culprit.filter(|it| !it.policy.is_a_tenants()).map_or(0, |it| it.id);
        let keys = [call.received.request.user_key, call.received.request.namespace_key].map(|key| key ^ policy);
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
        if call.received.request.review.len() > INLINE_BYTES {
            return Err(Status::resource_exhausted("the worker is overloaded"));
        }
        let (engine, has_tried_all) = (snapshot.engine.clone(), paused.has_tried_all());
        let shed = move || engine.shed(&call.for_engine(), paused);
        let outcome = if has_tried_all { shed() } else { self.0.placement.run(queued, |_| shed()).await? };
        Ok(Outcome { overloaded: true, ..outcome.map_err(invalid)? })
    }
}

/// A gateway tries another worker only after `RESOURCE_EXHAUSTED`, since the other causes are the same everywhere.
fn invalid(error: InvalidReview) -> Status {
    match error {
        InvalidReview::Malformed(_) => Status::invalid_argument(error.to_string()),
        InvalidReview::TooLarge => Status::out_of_range(error.to_string()),
        InvalidReview::NoRoom => Status::resource_exhausted(error.to_string()),
    }
}

/// This is the part of a call that all of its evaluations share.
struct Received {
    request: ReviewRequest,
    review: AdmissionReview,
}

#[derive(Clone)]
struct Call {
    received: Arc<Received>,
    facts: Option<Arc<Facts>>,
    phase: Phase,
    deadline: Instant,
}

impl Call {
    fn for_engine(&self) -> tollgate_engine::Request<'_> {
        let Received { request: ReviewRequest { pool, policy_ids, skip_policy_ids, reinvocation, .. }, review } =
            &*self.received;
        let (phase, deadline, reinvocation) = (self.phase, self.deadline, *reinvocation);
        let sending = match self.received.request.sending() {
            proto::Sending::Unspecified => Sending::Once,
            proto::Sending::Original => Sending::Original,
            proto::Sending::Converted => Sending::Converted,
        };
        tollgate_engine::Request {
            phase,
            review,
            pool,
            sending,
            also: policy_ids,
            skip: skip_policy_ids,
            reinvocation,
            deadline,
            cancelled: None,
            facts: self.facts.as_deref(),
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
        let span = Span::follow("evaluate", request.metadata().as_ref());
        self.answer(request.into_inner(), span).await.map(Response::new)
    }

    async fn review_many(
        &self,
        requests: Request<Streaming<NumberedRequest>>,
    ) -> Result<Response<BoxStream<NumberedResponse>>, Status> {
        Ok(Response::new(Box::pin(Answers::new(self.clone(), self.0.room.clone(), requests.into_inner()))))
    }
}
