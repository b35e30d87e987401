//! `POST /mutate` and `POST /validate`; `POST /workloads`, for the pods of workloads; `POST /check`, for policy objects;
//! and `POST /probe`, for the controller. Each path may end in the webhook token.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, EXPECT, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use tokio::net::TcpListener;
use tokio::time::Instant;
use tollgate_ledger::Ledger;
use tollgate_policy::Phase;
use tollgate_proto::Sending;
use tollgate_serve::listener::{self, Options};
use tollgate_serve::token::{self, Callers};
use tollgate_serve::trace::Span;
use tollgate_serve::{Drain, ops, tls};
use tollgate_value::duration;

use crate::admit::{Admission, Webhook, off_the_reactor};
use crate::body::{self, Allowance};
use crate::charge::Counting;
use crate::observe::Observer;
use crate::workloads::Previews;
use crate::{DecisionLog, Envelope, Fleet, Recorder};

/// These settings say who may call a gateway, how long it may take, and what it records.
#[derive(Clone)]
pub struct Settings {
    pub callers: Callers,
    /// The longest that a request may take.
    pub budget: Duration,
    pub max_connection_age: Duration,
    /// Requests that take longer are counted.
    pub latency_objective: Duration,
    pub decision_log: Option<DecisionLog>,
    pub recorder: Option<Recorder>,
    /// Denials and Audit findings are left in the ledger, for the controller to write as Events.
    pub has_events: bool,
}

/// A gateway answers kube-apiserver's webhook calls.
pub struct Gateway {
    settings: Settings,
    fleet: Fleet,
    counting: Counting,
    allowance: Allowance,
    observer: Observer,
    previews: Previews,
}

/// A request that gets an HTTP error and no AdmissionReview. kube-apiserver then applies the webhook's `failurePolicy`.
pub(crate) struct Refusal {
    status: StatusCode,
    message: Cow<'static, str>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<Cow<'static, str>>) -> Self {
        Self { status, message: message.into() }
    }
}

impl Gateway {
    /// Without a ledger, quotas and rate limits fall to their `failurePolicy`.
    pub fn new(settings: Settings, fleet: Fleet, ledger: Option<Arc<dyn Ledger>>) -> Self {
        let observer = Observer::new(&settings, ledger.clone());
        Self {
            settings,
            fleet,
            counting: Counting::new(ledger),
            allowance: Allowance::new(),
            observer,
            previews: Previews::new(),
        }
    }

    /// Serves in the background until `drain` closes.
    pub fn serve(self, socket: TcpListener, tls: tls::Acceptor, drain: Drain) {
        let max_age = Some(self.settings.max_connection_age);
        let options = Options {
            name: "https",
            tls: Some(tls),
            max_connections: 4096,
            max_http2_connections: 256,
            max_age,
            max_streams: 32,
            window: 256 << 10,
        };
        let gateway = Arc::new(self);
        listener::serve(socket, options, drain, move |request| gateway.clone().handle(request));
    }

    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (head, mut body) = request.into_parts();
        let (start, in_flight) = (Instant::now(), self.observer.arrived());
        // A caller that is turned away has no phase, so it can fill neither the decision log nor the traces.
        let endpoint = self.endpoint(head.uri.path());
        let phase = endpoint.as_ref().ok().filter(|it| **it != Endpoint::Probe).map(|endpoint| endpoint.phase());
        let span = phase.map_or_else(Span::default, |phase| Span::serve(phase.as_str(), &head.headers));
        let result = match endpoint {
            Ok(endpoint) => self.admit(&head, &mut body, endpoint, start, &span).await,
            Err(refusal) => Err(refusal),
        };
        in_flight.finish();
        match result {
            Ok(review) => {
                let mut response = Response::new(Full::from(review));
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                response
            }
            Err(Refusal { status, message }) => {
                self.observer.refused(phase, status, start.elapsed(), &span);
                if !head.headers.contains_key(EXPECT) && status != StatusCode::REQUEST_TIMEOUT {
                    body::discard(body);
                }
                let mut response = ops::text(status, format!("{message}\n"));
                if status == StatusCode::METHOD_NOT_ALLOWED {
                    response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
                }
                response
            }
        }
    }

    /// Finds what a path asks for, if its caller may ask.
    fn endpoint(&self, path: &str) -> Result<Endpoint, Refusal> {
        let (endpoint, token) =
            path.rsplit_once('/').filter(|(_, last)| token::serial(last).is_some()).unwrap_or((path, ""));
        let (endpoint, webhook) = match endpoint.rsplit_once('/') {
            Some((rest, last)) if let Some(hash) = last.strip_prefix("open-") => {
                (rest, u64::from_str_radix(hash, 16).map_or(Webhook::Unknown, Webhook::Open))
            }
            Some((rest, "closed")) => (rest, Webhook::Closed),
            _ => (endpoint, Webhook::Unknown),
        };
        let endpoint = match endpoint {
            "/mutate" => Endpoint::Judge(Phase::Mutate, Sending::Unspecified, webhook),
            "/mutate/original" => Endpoint::Judge(Phase::Mutate, Sending::Original, webhook),
            "/mutate/converted" => Endpoint::Judge(Phase::Mutate, Sending::Converted, webhook),
            "/validate" => Endpoint::Judge(Phase::Validate, Sending::Unspecified, webhook),
            "/validate/original" => Endpoint::Judge(Phase::Validate, Sending::Original, webhook),
            "/validate/converted" => Endpoint::Judge(Phase::Validate, Sending::Converted, webhook),
            "/probe" => Endpoint::Probe,
            "/check" => Endpoint::Check(webhook),
            "/workloads" => Endpoint::Workloads,
            _ => return Err(Refusal::new(StatusCode::NOT_FOUND, "the paths are /mutate and /validate")),
        };
        if self.settings.callers.accept(token) {
            Ok(endpoint)
        } else {
            Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "only kube-apiserver may call: the path lacks a valid webhook token",
            ))
        }
    }

    async fn admit(
        &self,
        head: &Parts,
        body: &mut Incoming,
        endpoint: Endpoint,
        start: Instant,
        span: &Span,
    ) -> Result<Vec<u8>, Refusal> {
        check_form(head)?;
        let phase = endpoint.phase();
        let deadline =
            start + allowed_time(head.uri.query()).map_or(self.settings.budget, |time| time.min(self.settings.budget));
        let body = self.allowance.read(body, deadline).await?;
        let envelope = off_the_reactor(body.bytes.len(), || Envelope::parse(&body.bytes))
            .map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, cause.to_string()))?;
        if endpoint == Endpoint::Probe {
            return Ok(crate::probe::answer(&self.fleet, &envelope, &body.bytes));
        }
        let share = self.allowance.share(&envelope, body.bytes.len());
        let view = self.fleet.view().map_err(|cause| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause.0))?;
        let (sending, webhook) = match endpoint {
            Endpoint::Judge(_, sending, webhook) => (sending, webhook),
            _ => (Sending::Unspecified, Webhook::Unknown),
        };
        let admission = Admission {
            view: &view,
            counting: &self.counting,
            phase,
            sending,
            webhook,
            envelope: &envelope,
            body: &body.bytes,
            deadline,
            is_shed: share.is_excessive,
            previews_for: None,
            span,
        };
        let mut answer = match endpoint {
            Endpoint::Check(webhook) => admission.check(webhook).await,
            Endpoint::Workloads => self.previews.answer(&admission).await,
            _ => admission.run().await?,
        };
        if let Some(recorder) = self.settings.recorder.as_ref().filter(|_| matches!(endpoint, Endpoint::Judge(..))) {
            recorder.record(&admission, &answer);
        }
        let review = answer.encode(phase, &envelope);
        self.observer.answered(phase, &envelope, &answer, start.elapsed(), span);
        if !matches!(endpoint, Endpoint::Check(_)) {
            self.observer.announce(&envelope, &answer);
        }
        Ok(review)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Endpoint {
    Judge(Phase, Sending, Webhook),
    Workloads,
    Check(Webhook),
    Probe,
}

impl Endpoint {
    fn phase(self) -> Phase {
        if let Self::Judge(phase, ..) = self { phase } else { Phase::Validate }
    }
}

fn check_form(head: &Parts) -> Result<(), Refusal> {
    if head.method != Method::POST {
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "the method must be POST"));
    }
    let media_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if !media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json")) {
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json"));
    }
    Ok(())
}

/// The apiserver's `?timeout=`, less a margin for the way there and back.
fn allowed_time(query: Option<&str>) -> Option<Duration> {
    let timeout = duration::parse_positive(query?.split('&').find_map(|pair| pair.strip_prefix("timeout="))?).ok()?;
    Some(timeout - (timeout / 10).min(Duration::from_millis(500)))
}
