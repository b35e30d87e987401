//! `ReviewMany`: the reviews of one gateway arrive on one stream, and each is answered as soon as it has been judged.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::{FutureExt, Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{AbortHandle, JoinSet};
use tollgate_proto::{MAX_STREAMED_ANSWER_BYTES, Message, NumberedRequest, NumberedResponse, ReviewResponse};
use tollgate_serve::trace::Span;
use tonic::{Status, Streaming};

use crate::Worker;

/// The reviews that all streams have running, or answered and not yet sent, may have this many bytes together.
pub(crate) const ROOM: usize = 96 << 20;
/// Each counts as this many at least, for the task that runs it.
const LEAST_BYTES: usize = 4 << 10;

/// This is the stream of answers. Reviews are read only while it is, so a gateway that takes no answers gets no more work done.
pub(crate) struct Answers {
    worker: Worker,
    room: Arc<Semaphore>,
    /// `None` once the gateway has sent its last.
    requests: Option<Streaming<NumberedRequest>>,
    tasks: JoinSet<(NumberedResponse, OwnedSemaphorePermit)>,
    running: HashMap<u64, AbortHandle>,
}

impl Answers {
    pub fn new(worker: Worker, room: Arc<Semaphore>, requests: Streaming<NumberedRequest>) -> Self {
        Self { worker, room, requests: Some(requests), tasks: JoinSet::new(), running: HashMap::new() }
    }

    /// Gives the answer if it is known at once. Only a review that has to wait gets a task.
    fn begin(&mut self, NumberedRequest { number, request }: NumberedRequest) -> Option<NumberedResponse> {
        if let Some(task) = self.running.remove(&number) {
            task.abort();
        }
        let (worker, request) = (self.worker.clone(), request?);
        let Ok(permit) = self.room.clone().try_acquire_many_owned(request.encoded_len().max(LEAST_BYTES) as u32) else {
            return Some(numbered(
                number,
                Err(Status::resource_exhausted("the worker holds too many bytes of reviews")),
            ));
        };
        let judging = Box::pin(async move { worker.answer(request, Span::default()).await });
        let mut judging = AssertUnwindSafe(judging).catch_unwind().map(move |result| {
            numbered(number, result.unwrap_or_else(|_| Err(Status::internal("the evaluation panicked"))))
        });
        let answer = (&mut judging).now_or_never();
        if answer.is_none() {
            self.running.insert(number, self.tasks.spawn(async move { (judging.await, permit) }));
        }
        answer
    }
}

fn numbered(number: u64, result: Result<ReviewResponse, Status>) -> NumberedResponse {
    let failed = |status: Status| NumberedResponse {
        number,
        response: None,
        code: status.code().into(),
        message: status.message().to_owned(),
    };
    let answer = result.map_or_else(failed, |response| NumberedResponse {
        number,
        response: Some(response),
        ..NumberedResponse::default()
    });
    match answer.encoded_len() {
        ..=MAX_STREAMED_ANSWER_BYTES => answer,
        _ => failed(Status::out_of_range("the answer is too large for the stream")),
    }
}

impl Stream for Answers {
    type Item = Result<NumberedResponse, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            match self.tasks.poll_join_next(context) {
                Poll::Ready(Some(Ok((answer, _permit)))) => {
                    self.running.remove(&answer.number);
                    return Poll::Ready(Some(Ok(answer)));
                }
                Poll::Ready(Some(Err(_cancelled))) => continue,
                Poll::Ready(None) if self.requests.is_none() => return Poll::Ready(None),
                Poll::Ready(None) | Poll::Pending => {}
            }
            let Some(requests) = &mut self.requests else { return Poll::Pending };
            // A long run of reviews must not keep the thread from the connection, or from health checks.
            let turn = ready!(tokio::task::coop::poll_proceed(context));
            let request = ready!(requests.poll_next_unpin(context));
            turn.made_progress();
            match request.transpose()? {
                Some(request) => {
                    if let Some(answer) = self.begin(request) {
                        return Poll::Ready(Some(Ok(answer)));
                    }
                }
                None => self.requests = None,
            }
        }
    }
}
