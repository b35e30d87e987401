//! `RateLimit`: token buckets for writes.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Lowered, check, decode};
use crate::matching::MatchResources;
use crate::{Binding, Document, Error, FailurePolicy, Kind, NamedExpression, Policy, Rate, Spec, Step};

/// How long an empty bucket may take to fill, which is how long its key lives.
const MAX_REFILL: Duration = Duration::from_secs(366 * 24 * 3600);

/// Limits how often requests are admitted, over all gateways.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct RateLimitSpec {
    /// The requests that take a token. It needs a resource rule.
    match_constraints: MatchResources,
    /// CEL conditions that must all hold for a request to take a token.
    #[serde(default)]
    match_conditions: Vec<NamedExpression>,
    /// CEL. Each value has a bucket of its own; without a key there is one bucket.
    key: Option<String>,
    /// The size of a bucket, and how fast it fills.
    limit: Limit,
    /// What happens when tokens cannot be counted. Fail by default.
    #[serde(default)]
    failure_policy: FailurePolicy,
    /// The workers that work out the key. `default` by default.
    pool: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Limit {
    /// The tokens that come back, evenly, in the time `per`.
    #[schemars(range(min = 1))]
    requests: u32,
    /// A duration such as `1s` or `10m`.
    per: String,
    /// The tokens that a full bucket has. `requests` by default.
    #[schemars(range(min = 1))]
    burst: Option<u32>,
}

pub(super) fn lower(document: &Document) -> Result<Lowered, Error> {
    let written = decode::<RateLimitSpec>(document)?.spec;
    let Limit { requests, per, burst } = written.limit;
    let (period, burst) = (check::duration(document, "spec.limit.per", &per)?, burst.unwrap_or(requests));
    if let Some((field, _)) = [("requests", requests), ("burst", burst)].into_iter().find(|(_, number)| *number == 0) {
        return Err(document.error(&format!("spec.limit.{field}"), "must be at least 1"));
    }
    let interval = Duration::from_micros(period.as_nanos().div_ceil(1000 * u128::from(requests)) as u64);
    if interval.saturating_mul(burst) > MAX_REFILL {
        return Err(document.error("spec.limit", "an empty bucket would take more than a year to fill"));
    }
    let description = format!("{requests} per {per}, in bursts of {burst}");
    let spec = Spec {
        constraints: written.match_constraints,
        conditions: written.match_conditions,
        failure_policy: written.failure_policy,
        pool: check::pool(document, written.pool)?,
        steps: vec![Step::Rate(Rate { key: written.key, interval, burst, description })],
        ..Spec::default()
    };
    check::spec(document, Kind::RateLimit, &spec)?;
    Ok(Lowered::Policy(Box::new(Policy::new(Kind::RateLimit, document, spec, vec![Binding::built_in()]))))
}
