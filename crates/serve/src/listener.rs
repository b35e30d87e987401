//! Accepts connections and serves HTTP on them, within bounds on their number, their age and their idle time.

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
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::logging::Throttle;
use crate::{Drain, tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than kube-apiserver's 90 s, so that it is the one to close: it does not repeat a POST that meets a close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Options {
    /// Names the listener in logs and metrics.
    pub name: &'static str,
    pub tls: Option<tls::Acceptor>,
    pub max_connections: usize,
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
}

/// Serves in the background until `drain` closes.
pub fn serve<H, F, B>(socket: TcpListener, options: Options, drain: Drain, handler: H)
where
    H: Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    describe_counter!("tollgate_connections_total", "TLS connections accepted, by protocol.");
    let places = Arc::new(Semaphore::new(options.max_connections));
    let server = Arc::new(Server { options, drain, handler });
    tokio::spawn(async move {
        loop {
            let accepted = tokio::select! {
                accepted = socket.accept() => accepted,
                () = server.drain.closing() => return,
            };
            match (accepted, places.clone().try_acquire_owned()) {
                (Ok((stream, _)), Ok(place)) => {
                    let connection = server.clone().connection(stream);
                    server.drain.spawn(async move {
                        connection.await;
                        drop(place);
                    });
                }
                (Ok(_), Err(_)) => server.complain("too many connections"),
                (Err(error), _) => {
                    server.complain(error);
                    sleep(Duration::from_millis(20)).await;
                }
            }
        }
    });
}

impl<H, F, B> Server<H>
where
    H: Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    fn complain(&self, error: impl std::fmt::Display) {
        static THROTTLE: Throttle = Throttle::new();
        if THROTTLE.allows() {
            tracing::warn!(listener = self.options.name, %error, "refused a connection");
        }
    }

    fn count(&self, protocol: &'static str) {
        if self.options.tls.is_some() {
            counter!("tollgate_connections_total", "listener" => self.options.name, "protocol" => protocol)
                .increment(1);
        }
    }

    async fn connection(self: Arc<Self>, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let Some(acceptor) = &self.options.tls else { return self.http1(stream).await };
        match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
            Ok(Ok(stream)) if stream.get_ref().1.alpn_protocol() == Some(b"h2") => self.http2(stream).await,
            Ok(Ok(stream)) => self.http1(stream).await,
            // A TCP probe connects and leaves.
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::UnexpectedEof => {}
            Ok(Err(error)) => self.complain(error),
            Err(_) => self.complain("the TLS handshake timed out"),
        }
    }

    /// Closing an idle HTTP/1.1 connection races with the next request, so the client is told in a response instead.
    async fn http1(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        self.count("http/1.1");
        let (retirement, server) = (self.retirement(), self.clone());
        let service = service_fn(move |request| {
            let (response, server) = ((server.handler)(request), server.clone());
            async move {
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

    async fn http2(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        self.count("h2");
        let (retirement, server) = (self.retirement(), self.clone());
        let service = service_fn(move |request| {
            let response = (server.handler)(request);
            async move { Ok::<_, Infallible>(response.await) }
        });
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_secs(30))
            .max_concurrent_streams(self.options.max_streams)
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
        use std::hash::{BuildHasher, RandomState};
        let spread = 0.9 + (RandomState::new().hash_one(()) % 1000) as f64 / 5000.0;
        Instant::now().checked_add(self.options.max_age?.mul_f64(spread))
    }
}
