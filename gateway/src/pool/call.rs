//! One call to a pool: through its queue, to a worker, and to another if the first fails, sheds or freezes.
//!
//! A call that is merely slow is never repeated. An expensive policy is as expensive on every worker.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};
use tollgate_proto::{MAX_STREAMED_REQUEST_BYTES, ReviewRequest, ReviewResponse};
use tollgate_serve::trace::Span;

use super::Failure;
use super::balance::Pool;
use super::link::Link;
use crate::routes::PoolCall;

const MAX_ATTEMPTS: usize = 3;
/// How often a call that is waiting looks whether its worker has frozen.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// A worker that had less time than this is not to blame for missing the deadline.
const FAIR_TIME: Duration = Duration::from_millis(400);
/// For a review to reach a worker, whose clock starts only then: 100 MB a second.
const TIME_PER_BYTE: Duration = Duration::from_nanos(10);

/// The share of the time left that a worker is given, so that its own word on a slow policy arrives in time.
fn worker_time(deadline: Instant, bytes: usize) -> Duration {
    let left = deadline.saturating_duration_since(Instant::now());
    left - (left / 8).min(Duration::from_millis(100)) - (TIME_PER_BYTE * bytes as u32).min(left / 2)
}

/// A call names its policies only if its version cannot stand for them, since there may be thousands.
async fn ask(
    link: &Link,
    request: &ReviewRequest,
    pool_call: Option<&PoolCall<'_>>,
    deadline: Instant,
    span: &Span,
) -> Result<ReviewResponse, Failure> {
    let mut names_policies = request.version.is_empty() || !link.checks_version;
    let mut may_share = request.review.len() < MAX_STREAMED_REQUEST_BYTES;
    loop {
        let timeout_micros = worker_time(deadline, request.review.len()).as_micros() as u64;
        let mut request = ReviewRequest { timeout_micros, ..request.clone() };
        if names_policies {
            request.version.clear();
            request.policy_ids.extend(pool_call.into_iter().flat_map(PoolCall::routes).map(|route| route.policy_id));
        }
        match link.review(request, may_share, span).await {
            Ok(ReviewResponse { other_version: true, .. }) if !names_policies => names_policies = true,
            Err(Failure::TooLarge) if may_share => may_share = false,
            result => return result,
        }
    }
}

impl Pool {
    /// Sets `queued` to the time that it waited for its turn.
    pub async fn call(
        &self,
        request: ReviewRequest,
        pool_call: Option<&PoolCall<'_>>,
        deadline: Instant,
        span: &Span,
        queued: &mut Duration,
    ) -> Result<ReviewResponse, Failure> {
        let arrival = Instant::now();
        let patience = deadline.saturating_duration_since(arrival) / 2;
        if patience.is_zero() {
            return Err(Failure::Timeout);
        }
        let ticket = self.gate.enter([request.user_key, request.namespace_key], patience).await;
        *queued = arrival.elapsed();
        let Some(_ticket) = ticket else {
            self.meters.shed.count("queue");
            return Err(Failure::Overloaded);
        };
        self.earn_credit();
        let attempt = async |link: Arc<Link>| {
            let result = ask(&link, &request, pool_call, deadline, span).await;
            (link, result)
        };
        let first = self.pick(&[], true).ok_or(Failure::NoWorkers)?;
        let (mut tried, mut awaited, mut attempts) =
            (vec![first.clone()], vec![first.clone()], FuturesUnordered::from_iter([attempt(first)]));
        // The best that there is so far.
        let mut fallback = Err(Failure::Timeout);
        let (mut sent, mut refused) = (Instant::now(), 0);
        loop {
            let mut is_free = false;
            let cause = match timeout_at(deadline.min(Instant::now() + CHECK_INTERVAL), attempts.next()).await {
                Ok(None) => return fallback,
                Ok(Some((link, result))) => {
                    awaited.retain(|other| !Arc::ptr_eq(other, &link));
                    let cause = match &result {
                        Ok(ReviewResponse { overloaded: true, .. }) | Err(Failure::Overloaded) => "overloaded",
                        Err(Failure::Broken(_) | Failure::Refused) => "error",
                        _ => return result,
                    };
                    // No worker saw it, so it counts neither as an attempt nor against the retries.
                    is_free = matches!(result, Err(Failure::Refused));
                    refused += usize::from(is_free);
                    if !is_free || tried.len() == 1 {
                        fallback = fallback.or(result);
                    }
                    cause
                }
                Err(_) if Instant::now() >= deadline => {
                    awaited.iter().filter(|_| sent.elapsed() > FAIR_TIME).for_each(|link| link.missed_deadline());
                    return fallback.or(Err(Failure::Timeout));
                }
                Err(_) => "frozen",
            };
            if tried.len() - refused < MAX_ATTEMPTS
                && awaited.iter().all(|link| link.health.lock().is_silent)
                && let Some(link) = self.pick(&tried, cause != "overloaded")
                && (cause == "error" || !link.health.lock().is_silent)
                && (is_free || self.pay_for_retry(cause == "overloaded"))
            {
                self.meters.retries.count(cause);
                sent = Instant::now();
                tried.push(link.clone());
                awaited.push(link.clone());
                attempts.push(attempt(link));
            }
        }
    }
}
