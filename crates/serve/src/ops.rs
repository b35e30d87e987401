//! `/livez`, `/readyz` and `/metrics`, over plain HTTP.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Method, Response, StatusCode};
use tokio::net::TcpListener;

use crate::listener::{self, Options};
use crate::{Drain, metrics};

/// This says why a process cannot answer correctly yet. `/readyz` shows the text.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotReady(pub Cow<'static, str>);

impl NotReady {
    pub const fn because(reason: &'static str) -> Self {
        Self(Cow::Borrowed(reason))
    }
}

/// Serves the probes and the metrics until the process ends.
pub fn serve(socket: TcpListener, drain: Drain, ready: impl Fn() -> Result<(), NotReady> + Send + Sync + 'static) {
    let ready = Arc::new(move || if drain.is_draining() { Err(NotReady::because("draining")) } else { ready() });
    let options = Options {
        name: "ops",
        tls: None,
        max_connections: 128,
        max_http2_connections: 0,
        max_age: None,
        max_streams: 1,
        window: 0,
    };
    // Probes are answered until the process ends, so this listener never drains.
    listener::serve(socket, options, Drain::default(), move |request| {
        let ready = ready.clone();
        async move {
            let (status, body) = match (request.method(), request.uri().path()) {
                (&Method::GET | &Method::HEAD, "/livez") => (StatusCode::OK, "ok\n".into()),
                (&Method::GET | &Method::HEAD, "/readyz") => match ready() {
                    Ok(()) => (StatusCode::OK, "ok\n".into()),
                    Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
                },
                (_, "/metrics") if !metrics::is_on() => (StatusCode::NOT_FOUND, "metrics are disabled\n".into()),
                (&Method::GET | &Method::HEAD, "/metrics") => {
                    match tokio::task::spawn_blocking(metrics::render).await {
                        Ok(metrics) => {
                            return typed(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", metrics);
                        }
                        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
                    }
                }
                (_, "/livez" | "/readyz" | "/metrics") => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
                _ => (StatusCode::NOT_FOUND, "try /livez, /readyz or /metrics\n".into()),
            };
            text(status, body)
        }
    });
}

pub fn text(status: StatusCode, body: String) -> Response<Full<Bytes>> {
    typed(status, "text/plain; charset=utf-8", body)
}

fn typed(status: StatusCode, media_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
