//! One worker, over gRPC or in this process.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tollgate_proto::{
    MAX_MESSAGE_BYTES, PolicyWorker, PolicyWorkerClient, ReviewRequest, ReviewResponse, RoutingTable,
    WatchRoutesRequest,
};
use tollgate_serve::tls::Connector;
use tonic::body::Body;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};

pub(super) enum Transport {
    Local(Arc<dyn PolicyWorker>),
    Grpc(Box<PolicyWorkerClient<Connection>>),
}

/// One HTTP/2 connection. tonic's own channel would add a queue and a task to every call, and reconnect unseen.
#[derive(Clone)]
pub(super) struct Connection(SendRequest<Body>);

impl tower_service::Service<hyper::Request<Body>> for Connection {
    type Response = hyper::Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: hyper::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}

impl Transport {
    pub async fn connect(tls: &Connector, address: SocketAddr) -> Result<Self, String> {
        let stream = tls.connect(address).await.map_err(|error| error.to_string())?;
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_secs(1))
            .keep_alive_timeout(Duration::from_secs(3))
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|error| error.to_string())?;
        tokio::spawn(connection);
        let origin = format!("https://{address}").parse().map_err(|_| "the address is not a valid URL host")?;
        let client = PolicyWorkerClient::with_origin(Connection(sender), origin);
        Ok(Self::Grpc(Box::new(client.max_decoding_message_size(MAX_MESSAGE_BYTES))))
    }

    pub async fn watch_routes(&self) -> Result<BoxStream<RoutingTable>, Status> {
        let request = Request::new(WatchRoutesRequest {});
        match self {
            Self::Local(worker) => worker.watch_routes(request).await.map(Response::into_inner),
            Self::Grpc(client) => Ok(Box::pin((**client).clone().watch_routes(request).await?.into_inner())),
        }
    }
}

pub(super) struct Link {
    transport: Transport,
    in_flight: AtomicUsize,
}

impl Link {
    pub fn new(transport: Transport) -> Self {
        Self { transport, in_flight: AtomicUsize::new(0) }
    }

    pub fn load(&self) -> usize {
        self.in_flight.load(Ordering::Relaxed)
    }

    pub async fn review(&self, request: ReviewRequest) -> Result<ReviewResponse, Status> {
        struct InFlight<'a>(&'a AtomicUsize);
        impl Drop for InFlight<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        self.in_flight.fetch_add(1, Ordering::Relaxed);
        let _counted = InFlight(&self.in_flight);
        let response = match &self.transport {
            Transport::Local(worker) => worker.review(Request::new(request)).await,
            Transport::Grpc(client) => (**client).clone().review(request).await,
        };
        response.map(Response::into_inner)
    }
}
