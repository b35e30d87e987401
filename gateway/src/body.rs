//! Reads request bodies, within a bound on the bytes held over all connections.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};
use tollgate_proto::MAX_REVIEW_BYTES;

use crate::Envelope;
use crate::front::Refusal;

/// Small and large bodies have separate allowances, so that a few huge ones cannot keep out the ordinary ones.
const SMALL_BODY: usize = 256 << 10;
/// So much of each body is free, and bounded by the number of requests. Stalled bodies then cannot keep out most reviews.
const FREE: usize = 16 << 10;
const SMALL_TOTAL: usize = 64 << 20;
const LARGE_TOTAL: usize = 3 * MAX_REVIEW_BYTES;

pub(crate) struct Allowance {
    small: Semaphore,
    large: Semaphore,
    /// The bytes that users, and namespaces, hold of the two allowances. Tenants share a slot by their hashes.
    tenants: Box<[[[AtomicUsize; 2]; 2]; 256]>,
}

/// A body's bytes, counted against its tenant until it is dropped.
pub(crate) struct Share<'a> {
    counters: Option<([&'a AtomicUsize; 2], usize)>,
    /// The tenant holds over two thirds of an allowance, so this request is not to wait for a worker.
    pub is_excessive: bool,
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        if let Some((counters, bytes)) = self.counters {
            for counter in counters {
                counter.fetch_sub(bytes, Ordering::Relaxed);
            }
        }
    }
}

/// A body, which counts against the allowance until it is dropped.
pub(crate) struct Held<'a> {
    pub bytes: Bytes,
    _permits: [Option<SemaphorePermit<'a>>; 2],
}

fn busy() -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too many bytes of requests are in flight")
}

fn too_large() -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 32 MiB")
}

impl Allowance {
    pub fn new() -> Self {
        Self {
            small: Semaphore::new(SMALL_TOTAL),
            large: Semaphore::new(LARGE_TOTAL),
            tenants: Box::new(std::array::from_fn(|_| Default::default())),
        }
    }

    pub fn share(&self, envelope: &Envelope<'_>, bytes: usize) -> Share<'_> {
        if bytes <= FREE {
            return Share { counters: None, is_excessive: false };
        }
        let (tenant, class) = (envelope.tenant(), usize::from(bytes > SMALL_BODY));
        let counters = [0, 1].map(|i| &self.tenants[tenant[i] as u8 as usize][i][class]);
        let held = counters.map(|counter| counter.fetch_add(bytes, Ordering::Relaxed) + bytes);
        Share {
            counters: Some((counters, bytes)),
            is_excessive: held.iter().any(|held| *held > [SMALL_TOTAL, LARGE_TOTAL][class] / 3 * 2),
        }
    }

    /// A small body pays as it arrives, so a stalled one holds little. A large one waits until all of it has room.
    pub async fn read(&self, body: &mut Incoming, deadline: Instant) -> Result<Held<'_>, Refusal> {
        let declared = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        if declared.is_some_and(|length| length > MAX_REVIEW_BYTES) {
            return Err(too_large());
        }
        let (mut small, mut large): (Option<SemaphorePermit<'_>>, _) = (None, None);
        let mut buffer = BytesMut::new();
        loop {
            if large.is_none() && declared.unwrap_or(buffer.len()) > SMALL_BODY {
                let room = self.large.acquire_many(declared.unwrap_or(MAX_REVIEW_BYTES) as u32);
                large = Some(timeout_at(deadline, room).await.ok().and_then(Result::ok).ok_or_else(busy)?);
                buffer.reserve(declared.unwrap_or(MAX_REVIEW_BYTES) - buffer.len());
            }
            let chunk = match timeout_at(deadline, body.frame()).await {
                Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                Ok(None) => return Ok(Held { bytes: buffer.freeze(), _permits: [small, large] }),
                Ok(Some(Err(error))) => return Err(Refusal::new(StatusCode::BAD_REQUEST, error.to_string())),
                Err(_) => return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time")),
            };
            if buffer.len() + chunk.len() > MAX_REVIEW_BYTES {
                return Err(too_large());
            }
            let owed = (buffer.len() + chunk.len()).saturating_sub(FREE).min(chunk.len());
            if large.is_none() && owed > 0 {
                let permit = self.small.try_acquire_many(owed as u32).map_err(|_| busy())?;
                match &mut small {
                    Some(held) => held.merge(permit),
                    None => small = Some(permit),
                }
            }
            if declared == Some(chunk.len()) {
                return Ok(Held { bytes: chunk, _permits: [small, large] });
            }
            buffer.extend_from_slice(&chunk);
        }
    }
}

/// Reads on and throws away, for a moment. Closing on a client that is still sending would reset the connection, and
/// lose the answer that says why it was refused.
pub(crate) fn discard(mut body: Incoming) {
    if !body.is_end_stream() {
        let read_all = async move { while let Some(Ok(_)) = body.frame().await {} };
        tokio::spawn(tokio::time::timeout(Duration::from_secs(2), read_all));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_tenant_cannot_hold_a_whole_allowance() {
        let review = |user: &str| {
            format!(
                r#"{{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {{"uid": "1",
            "operation": "CREATE", "resource": {{"version": "v1", "resource": "nodes"}}, "userInfo": {{"username": "{user}"}}}}}}"#
            )
        };
        let (allowance, reviews) = (Allowance::new(), ["flooder", "quiet"].map(review));
        let [flooder, quiet] = reviews.each_ref().map(|review| Envelope::parse(review.as_bytes()).unwrap());
        let held: Vec<_> = (0..200).map(|_| allowance.share(&flooder, SMALL_BODY)).collect();
        assert_eq!(held.iter().filter(|share| !share.is_excessive).count(), 170);
        assert!(!allowance.share(&quiet, SMALL_BODY).is_excessive && !allowance.share(&flooder, FREE).is_excessive);
        drop(held);
        assert!(!allowance.share(&flooder, SMALL_BODY).is_excessive);
        assert!(Envelope::parse(reviews[0].replace("\"1\"", &format!("\"{:2000}\"", 1)).as_bytes()).is_err());
    }
}
