//! Spans that continue a caller's W3C trace. Until [`export`] is called, and outside a sampled trace, they cost nothing.

mod export;

use std::sync::OnceLock;

use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
pub use opentelemetry::trace::SpanKind;
use opentelemetry::trace::{Status, TraceContextExt, Tracer};
pub use opentelemetry::{KeyValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;

pub use self::export::{Error, Exporting, endpoint, export};

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// A span is one timed part of a trace, and ends when it is dropped. The default records nothing.
#[derive(Default)]
pub struct Span(Option<Context>);

impl Span {
    /// The span of a request that was received. Without a caller's trace it may begin one.
    pub fn serve(name: &'static str, headers: &HeaderMap) -> Self {
        let Some(tracer) = TRACER.get() else { return Self(None) };
        let caller = TraceContextPropagator::new().extract_with_context(&Context::new(), &Received(headers));
        Self::begin(tracer, name, SpanKind::Server, &caller)
    }

    /// Likewise, for a server whose caller decides what is traced.
    pub fn follow(name: &'static str, headers: &HeaderMap) -> Self {
        if headers.contains_key("traceparent") { Self::serve(name, headers) } else { Self(None) }
    }

    pub fn child(&self, name: &'static str, kind: SpanKind) -> Self {
        self.0.as_ref().zip(TRACER.get()).map_or(Self(None), |(parent, tracer)| Self::begin(tracer, name, kind, parent))
    }

    fn begin(tracer: &SdkTracer, name: &'static str, kind: SpanKind, parent: &Context) -> Self {
        let span = tracer.span_builder(name).with_kind(kind).start_with_context(tracer, parent);
        Self(opentelemetry::trace::Span::is_recording(&span).then(|| Context::new().with_span(span)))
    }

    pub fn is_recording(&self) -> bool {
        self.0.is_some()
    }

    pub fn trace_id(&self) -> Option<String> {
        Some(self.0.as_ref()?.span().span_context().trace_id().to_string())
    }

    /// Makes this the parent of whoever gets the headers.
    pub fn pass_on(&self, headers: &mut HeaderMap) {
        if let Some(context) = &self.0 {
            TraceContextPropagator::new().inject_context(context, &mut Sent(headers));
        }
    }

    pub fn set<V: Into<Value>>(&self, key: &'static str, value: impl FnOnce() -> V) {
        if let Some(context) = &self.0 {
            context.span().set_attribute(KeyValue::new(key, value()));
        }
    }

    pub fn event(&self, name: &'static str, attributes: Vec<KeyValue>) {
        if let Some(context) = &self.0 {
            context.span().add_event(name, attributes);
        }
    }

    /// The cause is a fixed word, so that it cannot quote an object.
    pub fn fail(&self, cause: &'static str) {
        if let Some(context) = &self.0 {
            context.span().set_status(Status::error(cause));
        }
    }
}

struct Received<'a>(&'a HeaderMap);

impl Extractor for Received<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        // The longest `tracestate` that W3C asks to be kept.
        self.0.get(key).filter(|value| value.len() <= 512)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(HeaderName::as_str).collect()
    }
}

struct Sent<'a>(&'a mut HeaderMap);

impl Injector for Sent<'_> {
    fn set(&mut self, key: &str, value: String) {
        if let (Ok(key), Ok(value)) = (HeaderName::try_from(key), HeaderValue::try_from(value)) {
            self.0.insert(key, value);
        }
    }
}
