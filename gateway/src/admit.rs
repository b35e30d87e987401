//! Calls the pools that want a request: all at once to validate, one after another to mutate.

use std::ops::Range;

use bytes::Bytes;
use futures_util::future::join_all;
use hyper::StatusCode;
use tokio::time::Instant;
use tollgate_policy::matching::Operation;
use tollgate_policy::{Phase, finalizers};
use tollgate_proto::{ReviewRequest, ReviewResponse, Verdict};
use tollgate_serve::trace::Span;

use crate::answer::{Answer, Source};
use crate::charge::{Charger, Counting};
use crate::draft::Draft;
use crate::envelope::Envelope;
use crate::front::Refusal;
use crate::observe::Stages;
use crate::pool::{Failure, View};
use crate::routes::{PoolCall, Route};

use tollgate_proto as proto;

/// This says which of tollgate's webhooks has sent a request. kube-apiserver has then applied the policies' selectors, which
/// the gateway cannot do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Webhook {
    /// It was registered by hand.
    Unknown,
    /// No policy that fails closed selects the request, among the policies with this hash of their selection.
    Open(u64),
    Closed,
}

#[derive(Clone, Copy)]
pub(crate) struct Admission<'a> {
    pub view: &'a View,
    pub counting: &'a Counting,
    pub phase: Phase,
    pub sending: proto::Sending,
    pub webhook: Webhook,
    pub envelope: &'a Envelope<'a>,
    pub body: &'a Bytes,
    pub deadline: Instant,
    /// Its tenant holds too many bytes.
    pub is_shed: bool,
    /// This is a preview, which takes its turns as the tenant with these keys and charges nothing.
    pub previews_for: Option<[u64; 2]>,
    pub span: &'a Span,
}

/// Runs work that is linear in `bytes`, and lets the thread's other tasks move elsewhere if that is long.
pub(crate) fn off_the_reactor<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > 512 << 10 { tokio::task::block_in_place(work) } else { work() }
}

impl Admission<'_> {
    pub async fn run(&self) -> Result<Answer, Refusal> {
        let pool_calls = self.view.routes.pool_calls(self.phase, &self.envelope.attributes());
        let mut answer = Answer::default();
        match (self.phase, self.envelope.object_range()) {
            (Phase::Validate, _) => {
                // A pool that hangs must leave time for the ledger.
                let counts = pool_calls.iter().any(PoolCall::counts);
                let left = self.deadline.saturating_duration_since(Instant::now());
                let deadline = if counts { self.deadline - left / 8 } else { self.deadline };
                let results = join_all(pool_calls.iter().map(|pool_call| {
                    self.call(
                        pool_call,
                        ReviewRequest { review: self.body.clone(), ..ReviewRequest::default() },
                        deadline,
                    )
                }))
                .await;
                // The request waited for its slowest pool alone.
                answer.stages = results.iter().map(|(_, stages)| *stages).max_by_key(Stages::total).unwrap_or_default();
                for (pool_call, (result, _)) in pool_calls.iter().zip(results) {
                    self.settle(&mut answer, pool_call, result)?;
                }
                let dry_run = self.envelope.request.dry_run == Some(true);
                let charger =
                    Charger { counting: self.counting, view: self.view, span: self.span, deadline: self.deadline };
                if self.previews_for.is_none() {
                    charger.charge(&mut answer, dry_run).await;
                }
            }
            (Phase::Mutate, Some(object)) => self.mutate(&mut answer, &pool_calls, object).await?,
            (Phase::Mutate, None) => return Ok(answer),
        }
        // Without any worker, the routes lack the policies that were applied since the last one left.
        let was_not_judged = pool_calls.is_empty() || !answer.fallbacks.is_empty();
        if self.webhook == Webhook::Closed && answer.is_allowed() && was_not_judged && !self.view.has_workers() {
            let cause = "no worker is running, and a policy that fails closed selects the request";
            answer.fail("Webhook/closed", proto::OnFailure::Deny, (Source::Pool, "no_workers"), cause);
        }
        Ok(answer)
    }

    /// Asks whether a policy object would load. No policy has a say, so none can keep itself from being mended.
    pub async fn check(&self, webhook: Webhook) -> Answer {
        let mut answer = Answer::default();
        for pool in self.view.pool_names() {
            let request = ReviewRequest {
                review: self.body.clone(),
                phase: proto::Phase::Check.into(),
                namespace_key: self.envelope.tenant()[1],
                pool: pool.to_owned(),
                ..ReviewRequest::default()
            };
            let (result, stages) = self.view.call(request, None, self.deadline, self.span).await;
            answer.stages += stages;
            if let Ok(mut response @ ReviewResponse { verdict: 1.., .. }) = result {
                if let Some(name) = response.pools.iter().find(|name| !self.view.has_pool(name)) {
                    response.warnings.push(format!("spec.pool: there is no pool {name:?}, so failurePolicy applies"));
                }
                answer.merge(pool, response);
                return answer;
            }
        }
        let (on_failure, cause) = match webhook {
            Webhook::Closed => (proto::OnFailure::Deny, "no worker could check your rights for this policy"),
            _ => (proto::OnFailure::Warn, "no worker could check this object; see its status"),
        };
        answer.fail("Check/definition", on_failure, (Source::Pool, "no_workers"), cause);
        answer
    }

    async fn mutate(
        &self,
        answer: &mut Answer,
        pool_calls: &[PoolCall<'_>],
        object: Range<usize>,
    ) -> Result<(), Refusal> {
        let mut draft = Draft::new(self.body, object);
        // A pool that asks to be called again is queued with the number of changes that it has seen.
        let mut queue: Vec<_> = pool_calls.iter().map(|pool_call| (pool_call, None)).collect();
        let (mut next, mut ran) = (0, Vec::<(&str, u64)>::new());
        while let Some(&(pool_call, seen)) = queue.get(next).filter(|_| answer.is_allowed()) {
            next += 1;
            if seen == Some(draft.changes) {
                continue;
            }
            // A pool that hangs must leave time for those after it.
            let now = Instant::now();
            let deadline =
                if next < queue.len() { now + self.deadline.saturating_duration_since(now) / 2 } else { self.deadline };
            let (result, stages) = match off_the_reactor(self.body.len(), || draft.review()) {
                Ok(review) => {
                    let moved = ran.iter().filter(|(pool, _)| *pool != pool_call.pool).map(|(_, id)| *id);
                    let other_calls = pool_calls
                        .iter()
                        .filter(|other| other.pool == pool_call.pool && !std::ptr::eq(*other, pool_call))
                        .flat_map(PoolCall::routes);
                    let is_due = |id: &u64| pool_call.routes().any(|route| route.policy_id == *id);
                    let skip_policy_ids =
                        moved.chain(other_calls.map(|route| route.policy_id).filter(|id| !is_due(id))).collect();
                    self.call(
                        pool_call,
                        ReviewRequest {
                            review,
                            reinvocation: seen.is_some(),
                            skip_policy_ids,
                            ..ReviewRequest::default()
                        },
                        deadline,
                    )
                    .await
                }
                Err(failure) => (Err(failure), Stages::default()),
            };
            answer.stages += stages;
            let result = result.and_then(|response| {
                off_the_reactor(self.body.len() + response.patch.len(), || {
                    draft.apply(&response.patch, response.patch_is_diff)
                })
                .map(|()| response)
            });
            ran.extend(result.iter().flat_map(|response| &response.policy_ids).map(|id| (pool_call.pool, *id)));
            if seen.is_none() && result.as_ref().is_ok_and(|response| response.reinvocable) {
                queue.push((pool_call, Some(draft.changes)));
            }
            self.settle(answer, pool_call, result)?;
        }
        if let Some((patch, paths)) = off_the_reactor(self.body.len(), || draft.into_patch(answer.has_private_keys)) {
            (answer.patch, answer.patched_paths) = (Some(patch), paths);
        }
        Ok(())
    }

    async fn call(
        &self,
        pool_call: &PoolCall<'_>,
        request: ReviewRequest,
        deadline: Instant,
    ) -> (Result<ReviewResponse, Failure>, Stages) {
        let phase = if self.phase == Phase::Mutate { proto::Phase::Mutate } else { proto::Phase::Validate };
        if self.is_shed {
            return (Err(self.view.shed(pool_call.pool)), Stages::default());
        }
        let [user_key, namespace_key] = self.previews_for.unwrap_or_else(|| self.envelope.tenant());
        let preview = self.previews_for.is_some();
        let (phase, sending, pool) = (phase.into(), self.sending.into(), pool_call.pool.to_owned());
        let request = ReviewRequest { user_key, namespace_key, phase, sending, pool, preview, ..request };
        match self.view.call(request, Some(pool_call), deadline, self.span).await {
            (Ok(response), stages) if response.verdict() == Verdict::Unspecified => {
                (Err(Failure::BadAnswer("it has no verdict")), stages)
            }
            called => called,
        }
    }

    fn only_removes_finalizers(&self) -> bool {
        self.envelope.attributes().operation == Operation::Update
            && memchr::memmem::find(self.body, b"\"finalizers\"").is_some()
            && off_the_reactor(self.body.len(), || finalizers::are_only_removed(self.body))
    }

    fn settle(
        &self,
        answer: &mut Answer,
        pool_call: &PoolCall<'_>,
        result: Result<ReviewResponse, Failure>,
    ) -> Result<(), Refusal> {
        let may_fail = result.is_err() || pool_call.has_unheld();
        let mut at_risk = Vec::new();
        if may_fail {
            let (is_removal, is_status) =
                (self.only_removes_finalizers(), self.envelope.attributes().subresource == "status");
            let is_kubernetes =
                finalizers::KUBERNETES_USERS.iter().any(|start| self.envelope.user().starts_with(start));
            let is_spared = |route: &&Route| {
                (is_removal && (route.spares_finalizer_removal || (route.spares_kubernetes && is_kubernetes)))
                    || (is_status && route.spares_status)
                    || (self.webhook == Webhook::Open(route.closed_selection)
                        && route.closed_selection != 0
                        && route.on_failure == proto::OnFailure::Deny)
            };
            at_risk.extend(pool_call.routes().filter(|route| !is_spared(route)));
            at_risk.sort_by_key(|route| &route.policy);
        }
        match result {
            Ok(response) => {
                answer.merge(pool_call.pool, response);
                answer.note_unheld(pool_call.pool, &at_risk);
            }
            Err(Failure::InvalidReview(cause)) => return Err(Refusal::new(StatusCode::BAD_REQUEST, cause)),
            Err(failure) => {
                self.view.record(pool_call.pool, &failure);
                answer.fall_back(pool_call.pool, &at_risk, &failure);
            }
        }
        Ok(())
    }
}
