//! Sends spans to a collector by OTLP over gRPC, from a thread of its own and through a bounded queue.

use std::time::Duration;

use hyper::Uri;
use metrics::{Counter, counter, describe_counter};
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::tonic_types::transport::ClientTlsConfig;
use opentelemetry_otlp::{WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider, Span, SpanData, SpanExporter, SpanProcessor};

use crate::logging::Throttle;

/// How long a process that is ending waits for its last spans to be sent.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

/// The last spans are sent when it is dropped, for which the runtime must still be running.
pub struct Exporting(SdkTracerProvider);

impl Drop for Exporting {
    fn drop(&mut self) {
        let _ = self.0.shutdown_with_timeout(FLUSH_PATIENCE);
    }
}

/// This error says why traces cannot be exported. It never quotes the collector's address, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("credentials belong in OTEL_EXPORTER_OTLP_HEADERS")]
    Credentials,
    #[error("expected http://HOST:PORT or https://HOST:PORT, where a collector takes OTLP over gRPC")]
    Address,
    #[error("cannot export traces: {0}")]
    Exporter(opentelemetry_otlp::ExporterBuildError),
}

/// Reads a collector's address.
pub fn endpoint(text: &str) -> Result<Uri, Error> {
    let uri = text.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    match uri {
        _ if text.contains('@') => Err(Error::Credentials),
        Some(uri) if uri.path() == "/" && uri.query().is_none() => Ok(uri),
        _ => Err(Error::Address),
    }
}

/// A request that comes without a trace begins one with the chance `sample`. It must be called in the runtime.
pub fn export(collector: &Uri, sample: f64, role: &str, version: &'static str) -> Result<Exporting, Error> {
    let mut builder = opentelemetry_otlp::SpanExporter::builder().with_tonic().with_endpoint(collector.to_string());
    if collector.scheme_str() == Some("https") {
        builder = builder.with_tls_config(ClientTlsConfig::new().with_native_roots());
    }
    let exporter = builder.build().map_err(Error::Exporter)?;
    describe_counter!("tollgate_trace_spans_total", "Spans that ended. Those that are not also exported were lost.");
    describe_counter!("tollgate_trace_exported_spans_total", "Spans that the collector took.");
    let name = std::env::var("OTEL_SERVICE_NAME").ok().filter(|name| !name.is_empty());
    let resource = Resource::builder()
        .with_service_name(name.unwrap_or_else(|| format!("tollgate-{role}")))
        .with_attribute(KeyValue::new("service.version", version));
    let provider = SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(sample))))
        .with_span_processor(Ended(counter!("tollgate_trace_spans_total")))
        .with_batch_exporter(Counted(exporter, counter!("tollgate_trace_exported_spans_total")))
        .build();
    super::TRACER.get_or_init(|| provider.tracer("tollgate"));
    Ok(Exporting(provider))
}

#[derive(Debug)]
struct Ended(Counter);

impl SpanProcessor for Ended {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, _: SpanData) {
        self.0.increment(1);
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

#[derive(Debug)]
struct Counted(opentelemetry_otlp::SpanExporter, Counter);

impl SpanExporter for Counted {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        static THROTTLE: Throttle = Throttle::new();
        let spans = batch.len() as u64;
        let result = self.0.export(batch).await;
        match &result {
            Ok(()) => self.1.increment(spans),
            Err(error) if THROTTLE.allows() => tracing::warn!(%error, "cannot export traces; spans are dropped"),
            Err(_) => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}
