//! Bounds the bytes of the reviews that a worker has received and not yet answered, however many gateways call it.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

/// A message up to this size is not counted. The number of calls bounds those.
const FREE: usize = 16 << 10;
/// Small and large messages have separate allowances. Each is more than one gateway can send at once.
const SMALL_MESSAGE: usize = 256 << 10;
const SMALL_TOTAL: usize = 96 << 20;
const LARGE_TOTAL: usize = 100 << 20;
/// A gRPC message starts with a flag and its length in four bytes.
const PREFIX: usize = 5;

/// The intake is the room that a worker has for messages.
pub(crate) struct Intake {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

/// A claim is one call's part of the intake. It is given back when the call and its body have both been dropped.
pub(crate) struct Claim {
    intake: Arc<Intake>,
    permit: OnceLock<OwnedSemaphorePermit>,
}

/// A counted body fails with `RESOURCE_EXHAUSTED`, before its message is read, if there is no room for that message.
pub(crate) struct Counted {
    body: Incoming,
    claim: Arc<Claim>,
    prefix: [u8; PREFIX],
    prefix_length: usize,
}

impl Intake {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { small: Semaphore::new(SMALL_TOTAL).into(), large: Semaphore::new(LARGE_TOTAL).into() })
    }

    /// The caller holds the claim until it has answered.
    pub fn count(self: &Arc<Self>, call: hyper::Request<Incoming>) -> (hyper::Request<Counted>, Arc<Claim>) {
        let claim = Arc::new(Claim { intake: self.clone(), permit: OnceLock::new() });
        (call.map(|body| Counted { body, claim: claim.clone(), prefix: [0; PREFIX], prefix_length: 0 }), claim)
    }
}

impl Counted {
    fn admit(&mut self, data: &[u8]) -> Result<(), Status> {
        let wanted = (PREFIX - self.prefix_length).min(data.len());
        self.prefix[self.prefix_length..][..wanted].copy_from_slice(&data[..wanted]);
        self.prefix_length += wanted;
        let [_, length @ ..] = self.prefix;
        let (length, Intake { small, large }) = (u32::from_be_bytes(length), &*self.claim.intake);
        if wanted > 0 && self.prefix_length == PREFIX && length as usize > FREE {
            let allowance = if length as usize > SMALL_MESSAGE { large } else { small };
            let permit = allowance.clone().try_acquire_many_owned(length);
            let permit =
                permit.map_err(|_| Status::resource_exhausted("the worker holds too many bytes of reviews"))?;
            self.claim.permit.get_or_init(|| permit);
        }
        Ok(())
    }
}

impl Body for Counted {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        Poll::Ready(frame.map(|frame| {
            let frame = frame.map_err(|error| Status::from_error(error.into()))?;
            frame.data_ref().map_or(Ok(()), |data| self.admit(data)).map(|()| frame)
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
