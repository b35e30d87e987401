//! EventRateLimit, with its buckets in the ledger.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;
use sha2::{Digest, Sha256};
use tollgate_engine::{Bucket, Finding};
use tollgate_policy::FieldError;
use tollgate_value::Value;
use tollgate_value::text::truncate;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::config::Config;
use crate::objects::Fields;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventRateLimit {
    #[serde(default)]
    limits: Vec<Limit>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Limit {
    r#type: Sort,
    qps: NonZeroU32,
    burst: NonZeroU32,
    /// The ledger has a bound of its own, and forgets no bucket that is in use.
    #[serde(default, rename = "cacheSize")]
    _cache_size: u32,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum Sort {
    Server,
    Namespace,
    User,
    SourceAndObject,
}

pub(super) fn new(config: &Config<'_>) -> Result<Box<dyn Plugin>, FieldError> {
    let plugin: EventRateLimit = config.decode("eventratelimit.admission.k8s.io", &["Configuration"])?;
    if (1..=16).contains(&plugin.limits.len()) {
        Ok(Box::new(plugin))
    } else {
        Err(config.error("limits", "must have 1 to 16 limits"))
    }
}

/// The two APIs have the same facts under different names. What the newer one writes has no source but its reporter.
fn source_and_object(event: Value<'_>) -> String {
    let either = |old, new| if event.has(old) { event.get(old) } else { event.get(new) };
    let (source, object) = (either("source", "deprecatedSource"), either("involvedObject", "regarding"));
    let source = match [source.text("component"), source.text("host")] {
        ["", ""] => [
            either("reportingComponent", "reportingController").as_str().unwrap_or_default(),
            event.text("reportingInstance"),
        ],
        source => source,
    };
    source
        .into_iter()
        .chain(["kind", "namespace", "name", "uid", "apiVersion"].map(|field| object.text(field)))
        .collect()
}

impl Plugin for EventRateLimit {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        if call.is_dry_run() {
            return Ok(());
        }
        for (i, Limit { r#type: sort, qps, burst, .. }) in self.limits.iter().enumerate() {
            let key = match sort {
                Sort::Server => String::new(),
                Sort::Namespace => call.request.namespace.to_owned(),
                Sort::User => call.user().text("username").to_owned(),
                Sort::SourceAndObject => source_and_object(call.object),
            };
            call.findings.push(Finding::Bucket(Box::new(Bucket {
                key: [&[i as u8, *sort as u8][..], &Sha256::digest(&key)].concat(),
                interval: Duration::from_micros(1_000_000u64.div_ceil(qps.get().into())),
                burst: burst.get(),
                refusal: format!("Too many requests: limit reached on type {sort:?} for key {}", truncate(&key, 1024)),
            })));
        }
        Ok(())
    }
}
