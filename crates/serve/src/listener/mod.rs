//! Accepts connections and serves HTTP on them, within bounds on their number, their age and their idle time.

mod seats;

use std::convert::Infallible;
use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use metrics::{counter, describe_counter};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::seats::{Activity, Seats};
use crate::logging::Throttle;
use crate::stream::Batched;
use crate::{Drain, tls};

/// Longer than kube-apiserver's 10 s, so that a handshake which it is still busy with is not cut, and its write lost.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// Longer than kube-apiserver's 90 s, so that it is the one to close: it does not repeat a POST that meets a close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// These options set a listener's TLS, and its bounds on connections and streams.
pub struct Options {
    /// Names the listener in logs and metrics.
    pub name: &'static str,
    pub tls: Option<tls::Acceptor>,
    pub max_connections: usize,
    /// Of those, how many may be HTTP/2, which can hold far more.
    pub max_http2_connections: usize,
    /// After about this long, a client is asked to reconnect.
    pub max_age: Option<Duration>,
    /// Concurrent requests on one HTTP/2 connection.
    pub max_streams: u32,
    /// Bytes that one HTTP/2 connection may send ahead of their being read.
    pub window: u32,
}

struct Server<H> {
    options: Options,
    drain: Drain,
    handler: H,
    http2_seats: Arc<Seats>,
}

/// Serves in the background until `drain` closes.
pub fn serve<H, F, B>(socket: TcpListener, options: Options, drain: Drain, handler: H)
where
    H: Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    describe_counter!("tollgate_connections_total", "TLS connections accepted, by protocol.");
    describe_counter!("tollgate_dropped_connections_total", "Connections that were refused or cut, by cause.");
    for cause in ["evicted", "full", "handshake", "error"] {
        counter!("tollgate_dropped_connections_total", "listener" => options.name, "cause" => cause).increment(0);
    }
    let (seats, http2_seats) = (Seats::new(options.max_connections), Seats::new(options.max_http2_connections));
    let server = Arc::new(Server { options, drain, handler, http2_seats });
    tokio::spawn(async move {
        loop {
            let accepted = tokio::select! {
                accepted = socket.accept() => accepted,
                () = server.drain.closing() => return,
            };
            let activity = Arc::default();
            match accepted.map(|(stream, _)| (stream, seats.take(&activity))) {
                Ok((stream, Some(seat))) => {
                    let own = server.clone();
                    server.drain.spawn(async move {
                        let _seat = seat;
                        tokio::select! {
                            biased;
                            () = own.clone().connection(stream, &activity) => {}
                            () = activity.evicted.notified() => own.complain("evicted", "it was idle, and its place was needed"),
                        }
                    });
                }
                Ok(_) => server.complain("full", "too many connections are busy"),
                Err(error) => {
                    server.complain("error", error);
                    sleep(Duration::from_millis(20)).await;
                }
            }
        }
    });
}

/// Takes all the file descriptors that the process may have. The usual 1,024 are fewer than a listener's connections.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

impl<H, F, B> Server<H>
where
    H: Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    fn complain(&self, cause: &'static str, error: impl std::fmt::Display) {
        static THROTTLE: Throttle = Throttle::new();
        counter!("tollgate_dropped_connections_total", "listener" => self.options.name, "cause" => cause).increment(1);
        if THROTTLE.allows() {
            tracing::warn!(listener = self.options.name, %error, "dropped a connection");
        }
    }

    fn count(&self, protocol: &'static str) {
        if self.options.tls.is_some() {
            counter!("tollgate_connections_total", "listener" => self.options.name, "protocol" => protocol)
                .increment(1);
        }
    }

    /// Each stage is boxed, so that a connection holds the memory of one.
    async fn connection(self: Arc<Self>, stream: TcpStream, activity: &Arc<Activity>) {
        let _ = stream.set_nodelay(true);
        let Some(acceptor) = &self.options.tls else { return Box::pin(self.http1(stream, activity.clone())).await };
        match Box::pin(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream))).await {
            Ok(Ok(stream)) if stream.get_ref().1.alpn_protocol() == Some(b"h2") => {
                match self.http2_seats.take(activity) {
                    Some(_seat) => Box::pin(self.http2(Batched::new(stream), activity.clone())).await,
                    None => self.complain("full", "too many HTTP/2 connections are busy"),
                }
            }
            Ok(Ok(stream)) => Box::pin(self.http1(stream, activity.clone())).await,
            // A TCP probe connects and leaves.
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => {}
            Ok(Err(error)) => self.complain("handshake", error),
            Err(_) => self.complain("handshake", "the TLS handshake timed out"),
        }
    }

    /// Closing an idle HTTP/1.1 connection races with the next request, so the client is told in a response instead.
    async fn http1(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        activity: Arc<Activity>,
    ) {
        self.count("http/1.1");
        let (retirement, server) = (self.retirement(), self.clone());
        let service = service_fn(move |request| {
            let (busy, response, server) = (activity.busy(), (server.handler)(request), server.clone());
            async move {
                let _busy = busy;
                let mut response = response.await;
                if server.drain.is_draining() || retirement.is_some_and(|at| Instant::now() >= at) {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(32 << 10);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = self.drain.closing() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }

    async fn http2(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        activity: Arc<Activity>,
    ) {
        self.count("h2");
        let (retirement, server) = (self.retirement(), self.clone());
        let service = service_fn(move |request| {
            let (busy, response) = (activity.busy(), (server.handler)(request));
            async move {
                let _busy = busy;
                Ok::<_, Infallible>(response.await)
            }
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_secs(30))
            .max_concurrent_streams(self.options.max_streams)
            // A process that thaws finds every call cancelled.
            .max_pending_accept_reset_streams(4 * self.options.max_streams as usize)
            .initial_connection_window_size(self.options.window)
            .initial_stream_window_size(self.options.window / 8);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        // Connections that never retire carry their own notice of draining, and serve until the end.
        let retired = async {
            match retirement {
                Some(at) => tokio::select! { () = sleep_until(at) => {}, () = self.drain.draining() => {} },
                None => self.drain.closing().await,
            }
        };
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = retired => connection.as_mut().graceful_shutdown(),
        }
        let _ = timeout(IDLE_TIMEOUT, connection).await;
    }

    /// Spread by a tenth either way, so that connections opened together do not all retire together.
    fn retirement(&self) -> Option<Instant> {
        let spread = 0.9 + fastrand::f64() / 5.0;
        Instant::now().checked_add(self.options.max_age?.mul_f64(spread))
    }
}
