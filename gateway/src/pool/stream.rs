//! The gateway's end of `ReviewMany`. Small reviews share one stream to a worker, which spares each the headers, the
//! buffers and the tasks of a call.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tollgate_proto::{
    MAX_STREAMED_ANSWER_BYTES, MAX_STREAMED_REQUEST_BYTES, Message, NumberedRequest, NumberedResponse,
    PolicyWorkerClient, ReviewRequest, ReviewResponse,
};
use tonic::{Code, Status};

use super::Failure;
use super::link::Connection;

/// While this many messages wait to be written, reviews get calls of their own.
const QUEUE: usize = 64;

/// When this is dropped, the stream ends as soon as the worker has answered what it has.
pub(super) struct ReviewStream(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The worker has taken the call.
    is_open: bool,
    /// `None` once either end has finished.
    queue: Option<mpsc::Sender<NumberedRequest>>,
    last_number: u64,
    /// Each entry has a caller, and the pool bounds those.
    waiting: HashMap<u64, oneshot::Sender<NumberedResponse>, foldhash::fast::FixedState>,
}

/// This is a review that is on the stream. Dropping it before its answer has come cancels it.
pub(super) struct Sent<'a> {
    state: &'a Mutex<State>,
    number: u64,
    answer: oneshot::Receiver<NumberedResponse>,
}

impl ReviewStream {
    /// Opens it in the background. If the worker does not offer it, or ends it, no review is taken.
    pub fn open(client: PolicyWorkerClient<Connection>) -> Self {
        let (queue, requests) = mpsc::channel(QUEUE);
        let state = Arc::new(Mutex::new(State { queue: Some(queue), ..State::default() }));
        let stream = Self(state.clone());
        tokio::spawn(async move {
            let mut client = client.max_decoding_message_size(MAX_STREAMED_ANSWER_BYTES);
            if let Ok(mut answers) = client.review_many(ReceiverStream::new(requests)).await {
                state.lock().is_open = true;
                while let Ok(Some(answer)) = answers.get_mut().message().await {
                    if let Some(caller) = state.lock().waiting.remove(&answer.number) {
                        let _ = caller.send(answer);
                    }
                }
            }
            *state.lock() = State::default();
        });
        stream
    }

    /// Gives the request back if it needs a call of its own.
    #[expect(clippy::result_large_err, reason = "the request is moved either way")]
    pub fn send(&self, request: ReviewRequest) -> Result<Sent<'_>, ReviewRequest> {
        // The number and the framing take up to 16 bytes.
        if request.encoded_len() + 16 > MAX_STREAMED_REQUEST_BYTES {
            return Err(request);
        }
        let State { is_open, queue, last_number, waiting } = &mut *self.0.lock();
        let Some(Ok(place)) = queue.as_ref().filter(|_| *is_open).map(mpsc::Sender::try_reserve) else {
            return Err(request);
        };
        *last_number += 1;
        let (number, (caller, answer)) = (*last_number, oneshot::channel());
        waiting.insert(number, caller);
        place.send(NumberedRequest { number, request: Some(request) });
        Ok(Sent { state: &self.0, number, answer })
    }
}

impl Drop for ReviewStream {
    fn drop(&mut self) {
        self.0.lock().queue = None;
    }
}

impl Sent<'_> {
    pub async fn answer(mut self) -> Result<ReviewResponse, Failure> {
        match (&mut self.answer).await {
            Ok(NumberedResponse { code: 0, response, .. }) => Ok(response.unwrap_or_default()),
            Ok(NumberedResponse { code, message, .. }) => Err(Status::new(code.into(), message).into()),
            Err(_) => Err(Failure::Broken(Code::Unavailable)),
        }
    }
}

impl Drop for Sent<'_> {
    /// If the queue is full, the review runs until its own timeout.
    fn drop(&mut self) {
        let state = &mut *self.state.lock();
        if let (Some(_), Some(queue)) = (state.waiting.remove(&self.number), &state.queue) {
            let _ = queue.try_send(NumberedRequest { number: self.number, request: None });
        }
    }
}
