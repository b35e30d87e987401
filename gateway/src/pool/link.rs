//! One worker, over gRPC or in this process.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tollgate_proto::{
    MAX_MESSAGE_BYTES, PolicyWorker, PolicyWorkerClient, ReviewRequest, ReviewResponse, RoutingTable,
    WatchRoutesRequest,
};
use tollgate_serve::stream::Batched;
use tollgate_serve::tls::Connector;
use tollgate_serve::trace::{Span, SpanKind};
use tonic::body::Body;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::error::WorkerError;
use super::health::{Conduct, Health};
use super::stream::ReviewStream;
use super::{Failure, meters};

/// A worker that has been silent for this long is probed, and has frozen if it stays so for the second.
const QUIET: Duration = Duration::from_millis(150);
const PROBE_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) enum Transport {
    Local(Arc<dyn PolicyWorker>),
    Grpc(Box<Remote>),
}

pub(super) struct Remote {
    address: SocketAddr,
    reviews: PolicyWorkerClient<Connection>,
    stream: ReviewStream,
    health: HealthClient<Connection>,
}

/// One HTTP/2 connection. tonic's own channel would add a queue and a task to every call, and reconnect unseen.
#[derive(Clone)]
pub(super) struct Connection(SendRequest<Body>);

impl tower_service::Service<hyper::Request<Body>> for Connection {
    type Response = hyper::Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    /// A closed connection fails the call itself, since tonic would keep only the text of an error here.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: hyper::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}

impl Transport {
    pub async fn connect(tls: &Connector, address: SocketAddr) -> Result<Self, WorkerError> {
        let stream = tls.connect(address).await.map_err(|error| WorkerError::Connection(error.to_string()))?;
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_secs(1))
            .keep_alive_timeout(Duration::from_secs(3))
            .handshake(TokioIo::new(Batched::new(stream)))
            .await
            .map_err(|error| WorkerError::Connection(error.to_string()))?;
        tokio::spawn(connection);
        let origin: hyper::Uri = format!("https://{address}").parse().map_err(|_| WorkerError::Address)?;
        let health = HealthClient::with_origin(Connection(sender.clone()), origin.clone());
        let reviews =
            PolicyWorkerClient::with_origin(Connection(sender), origin).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self::Grpc(Box::new(Remote { address, stream: ReviewStream::open(reviews.clone()), reviews, health })))
    }

    pub async fn watch_routes(&self) -> Result<BoxStream<RoutingTable>, Status> {
        let request = Request::new(WatchRoutesRequest {});
        match self {
            Self::Local(worker) => worker.watch_routes(request).await.map(Response::into_inner),
            Self::Grpc(remote) => Ok(Box::pin(remote.reviews.clone().watch_routes(request).await?.into_inner())),
        }
    }
}

pub(super) struct Link {
    transport: Transport,
    pool: String,
    pub checks_version: bool,
    pub health: Mutex<Health>,
}

impl Link {
    pub fn new(transport: Transport, pool: &str, checks_version: bool) -> Self {
        Self { transport, pool: pool.to_owned(), checks_version, health: Health::new().into() }
    }

    /// Unless it `may_share` the worker's stream, the review gets a call of its own.
    pub async fn review(
        &self,
        request: ReviewRequest,
        may_share: bool,
        parent: &Span,
    ) -> Result<ReviewResponse, Failure> {
        let span = parent.child("tollgate.worker.v1.PolicyWorker/Review", SpanKind::Client);
        span.set("tollgate.pool", || request.pool.clone());
        if let Transport::Grpc(remote) = &self.transport {
            span.set("network.peer.address", || remote.address.ip().to_string());
        }
        self.send(request, may_share, &span).await.inspect_err(|failure| span.fail(failure.cause()))
    }

    async fn send(&self, request: ReviewRequest, may_share: bool, span: &Span) -> Result<ReviewResponse, Failure> {
        struct InFlight<'a>(&'a Mutex<Health>);
        impl Drop for InFlight<'_> {
            fn drop(&mut self) {
                self.0.lock().in_flight -= 1;
            }
        }
        let traced = |request| {
            let mut request = Request::new(request);
            span.pass_on(request.metadata_mut().as_mut());
            request
        };
        let remote = match &self.transport {
            Transport::Local(worker) => return Ok(worker.review(traced(request)).await?.into_inner()),
            Transport::Grpc(remote) => remote,
        };
        self.health.lock().in_flight += 1;
        let (_counted, start) = (InFlight(&self.health), Instant::now());
        let result = match if may_share && !span.is_recording() { remote.stream.send(request) } else { Err(request) } {
            Ok(sent) => sent.answer().await,
            // Boxed, since a call's state is several times that of the rest.
            Err(request) => {
                Box::pin(async { Ok(remote.reviews.clone().review(traced(request)).await?.into_inner()) }).await
            }
        };
        let conduct = match &result {
            Ok(ReviewResponse { overloaded: true, .. }) | Err(Failure::Overloaded) => Conduct::Shed,
            Err(Failure::Refused) => Conduct::Refused,
            Err(Failure::Broken(_)) => Conduct::Failed,
            _ => Conduct::Answered,
        };
        self.record(conduct, start.elapsed());
        result
    }

    /// A worker is told to answer before the deadline, however slow its policies.
    pub fn missed_deadline(&self) {
        self.record(Conduct::Failed, Duration::ZERO);
    }

    fn record(&self, conduct: Conduct, elapsed: Duration) {
        if self.health.lock().record(conduct, elapsed, Instant::now()) {
            self.announce_ejection("failing");
        }
    }

    fn announce_ejection(&self, cause: &'static str) {
        let Transport::Grpc(remote) = &self.transport else { return };
        meters::ejections(&self.pool).count(cause);
        tracing::warn!(pool = self.pool, address = %remote.address, cause, "ejected a worker");
    }

    /// Any answer is a sign of life, so a busy worker is never probed. After a GOAWAY the stream of tables may
    /// stay open, so this is what notices one.
    pub async fn probe_until_closed(&self) {
        let Transport::Grpc(remote) = &self.transport else { return std::future::pending().await };
        loop {
            let heard = self.health.lock().heard;
            sleep_until(heard + QUIET).await;
            let is_quiet = || self.health.lock().heard == heard;
            if !is_quiet() {
                continue;
            }
            let mut client = remote.health.clone();
            let mut probe = std::pin::pin!(client.check(HealthCheckRequest::default()));
            let result = timeout(PROBE_TIMEOUT, &mut probe).await.map(|answer| answer.map_err(Failure::from));
            if matches!(result, Ok(Err(Failure::Refused))) {
                return;
            }
            if result.is_err() {
                if !is_quiet() {
                    continue;
                }
                self.health.lock().is_silent = true;
                self.announce_ejection("frozen");
                let _ = probe.await;
                tracing::info!(pool = self.pool, address = %remote.address, "a frozen worker answers again");
            }
            let health = &mut *self.health.lock();
            (health.heard, health.is_silent) = (Instant::now(), false);
        }
    }
}
