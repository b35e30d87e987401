//! Takes the pools' charges to the ledger, in one call, and words what it refuses.

use std::sync::Arc;
use std::time::Duration;

use metrics::{Counter, Histogram, counter, describe_counter, describe_histogram, histogram};
use tokio::time::{Instant, timeout_at};
use tollgate_ledger::{Amount, Bucket, Charge, Claim, Excess, Ledger, Receipt, Standing};
use tollgate_policy::{Action, quota};
use tollgate_proto::{Denial, OnFailure, PolicyResult, QuotaCharge, RateCharge, Uniqueness, ValidationFailure};
use tollgate_serve::logging::Throttle;
use tollgate_serve::trace::{Span, SpanKind};

use crate::answer::{Answer, Source, subject};
use crate::observe::Stage;
use crate::pool::View;

const NO_LEDGER: &str = "this gateway was started without --redis, so it cannot count";
const CLOSED: &str = "its usage is not known yet: the controller has not counted it, or is rebuilding the ledger";
const KEYS_CLOSED: &str =
    "the keys in use are not known yet: the controller has not listed them, or is rebuilding the ledger";
const FULL: (&str, &str) = ("ledger_full", "the ledger is full");
/// The quotas that one request may be charged to. Tenants can create ResourceQuotas, and Redis serves nobody else while
/// it works on one request.
const MAX_QUOTAS: usize = 1000;
/// What a client is told to wait when the ledger cannot count.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// client-go sleeps for as long as it is told, ten times, before it gives the error. A longer wait than this would hang
/// kubectl and hold up a controller's work for others, so the client is told `RETRY_AFTER` and soon learns of the limit.
const LONGEST_RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Outcome {
    Granted,
    Refused,
    Closed,
    Unavailable,
}

const OUTCOMES: [&str; 4] = ["granted", "refused", "closed", "unavailable"];

/// The charges of one quota or rate limit, by outcome.
pub(crate) struct ChargeMeters {
    outcomes: [Counter; OUTCOMES.len()],
}

impl ChargeMeters {
    pub fn new(policy: &str) -> Self {
        describe_counter!("tollgate_policy_charges_total", "Charges for one quota or rate limit, by outcome.");
        let series =
            |outcome| counter!("tollgate_policy_charges_total", "policy" => policy.to_owned(), "outcome" => outcome);
        Self { outcomes: OUTCOMES.map(series) }
    }
}

/// The ledger, and the metrics of its use.
pub(crate) struct Counting {
    ledger: Option<Arc<dyn Ledger>>,
    outcomes: [Counter; OUTCOMES.len()],
    duration: Histogram,
}

impl Counting {
    pub fn new(ledger: Option<Arc<dyn Ledger>>) -> Self {
        describe_counter!("tollgate_ledger_charges_total", "Charges for quotas and rate limits, by outcome.");
        describe_histogram!("tollgate_ledger_duration_seconds", "Time that the ledger took for one review.");
        let outcomes = OUTCOMES.map(|outcome| counter!("tollgate_ledger_charges_total", "outcome" => outcome));
        Self { ledger, outcomes, duration: histogram!("tollgate_ledger_duration_seconds") }
    }
}

/// One request's visit to the ledger.
pub(crate) struct Charger<'a> {
    pub counting: &'a Counting,
    pub view: &'a View,
    pub span: &'a Span,
    pub deadline: Instant,
}

impl Charger<'_> {
    pub async fn charge(&self, answer: &mut Answer, dry_run: bool) {
        let (mut rates, mut quotas) = (std::mem::take(&mut answer.rates), std::mem::take(&mut answer.quotas));
        if !answer.is_allowed() {
            quotas.clear();
        }
        if rates.is_empty() && quotas.is_empty() {
            return;
        }
        // While a policy moves between pools, both charge for it.
        rates.sort_by(|a, b| (&a.policy, &a.key).cmp(&(&b.policy, &b.key)));
        rates.dedup_by(|a, b| (&a.policy, &a.key) == (&b.policy, &b.key));
        quotas.sort_by(|a, b| a.quota.cmp(&b.quota));
        quotas.dedup_by(|a, b| a.quota == b.quota);
        if quotas.len() > MAX_QUOTAS {
            let cause = format!("{} quotas apply to this request, and at most {MAX_QUOTAS} may", quotas.len());
            // This is a refusal and not a failure, so that adding quotas is no way around one that fails open. A write
            // that no quota may refuse goes without holds, and the controller counts it once it is stored.
            if let Some(QuotaCharge { policy, .. }) = quotas.drain(..).find(|quota| !quota.hold_only) {
                let denial =
                    Denial { policy, message: cause, code: 403, reason: "Forbidden".into(), ..Denial::default() };
                return self.refuse(answer, denial);
            }
        }
        let mut charge = Charge {
            buckets: rates.iter().map(bucket).collect(),
            claims: quotas.iter().map(|it| claim(it, !it.hold_only && !only_advises(it))).collect(),
            dry_run,
        };
        let mut result = self.call(answer, &charge).await;
        // A rate limit with too many keys must not take the quotas down with it.
        if result == Err(FULL) && !rates.is_empty() && !quotas.is_empty() {
            rates.drain(..).for_each(|rate| {
                self.fail(answer, Outcome::Unavailable, &rate.policy, rate.on_failure(), FULL.0, FULL.1)
            });
            if !answer.is_allowed() {
                return;
            }
            charge.buckets.clear();
            result = self.call(answer, &charge).await;
        }
        match result {
            Ok(Receipt { waits, mut standings }) => {
                self.ask_for_advice(answer, &quotas, &mut standings).await;
                rates.iter().zip(waits).for_each(|(rate, wait)| self.settle_rate(answer, rate, wait));
                quotas.iter().zip(standings).for_each(|(quota, standing)| self.settle_quota(answer, quota, standing));
            }
            Err((word, cause)) => {
                let rates = rates.iter().map(|rate| (&rate.policy, rate.on_failure()));
                for (policy, on_failure) in
                    rates.chain(quotas.iter().map(|quota| (&quota.policy, quota_failure(quota))))
                {
                    self.fail(answer, Outcome::Unavailable, policy, on_failure, word, cause);
                }
            }
        }
    }

    /// Keys that only warn or audit are held without a check, so whether they are taken needs a dry run of its own.
    async fn ask_for_advice(&self, answer: &mut Answer, quotas: &[QuotaCharge], standings: &mut [Standing]) {
        let advised = quotas.iter().zip(standings).filter(|(quota, _)| only_advises(quota) && !quota.hold_only);
        let (claims, standings): (Vec<_>, Vec<_>) =
            advised.map(|(quota, standing)| (claim(quota, true), standing)).unzip();
        if !claims.is_empty()
            && let Ok(receipt) = self.call(answer, &Charge { claims, dry_run: true, ..Charge::default() }).await
        {
            standings.into_iter().zip(receipt.standings).for_each(|(standing, found)| *standing = found);
        }
    }

    /// The error is a word and a sentence. Redis's own text is logged, and kept from clients.
    async fn call(&self, answer: &mut Answer, charge: &Charge) -> Result<Receipt, (&'static str, &'static str)> {
        static THROTTLE: Throttle = Throttle::new();
        let (error, failure) = match &self.counting.ledger {
            None => (NO_LEDGER.to_owned(), ("no_ledger", NO_LEDGER)),
            Some(ledger) => {
                let (start, span) = (Instant::now(), self.span.child("charge", SpanKind::Client));
                span.set("db.system.name", || ledger.system());
                span.set("tollgate.rate_limits", || charge.buckets.len() as i64);
                span.set("tollgate.quotas", || charge.claims.len() as i64);
                let (result, elapsed) = (timeout_at(self.deadline, ledger.charge(charge)).await, start.elapsed());
                self.counting.duration.record(elapsed);
                answer.stages[Stage::Ledger] += elapsed;
                let (error, failure) = match result {
                    Ok(Ok(receipt)) => return Ok(receipt),
                    Ok(Err(error @ tollgate_ledger::Error::Full)) => (error.to_string(), FULL),
                    Ok(Err(error)) => (error.to_string(), ("ledger_unavailable", "Redis is unavailable")),
                    Err(error) => (error.to_string(), ("timeout", "Redis did not answer before the deadline")),
                };
                span.fail(failure.0);
                (error, failure)
            }
        };
        if THROTTLE.allows() {
            tracing::error!(error, "cannot count; quotas and rate limits fall to their failurePolicy");
        }
        Err(failure)
    }

    fn count(&self, policy: &str, outcome: Outcome) {
        self.counting.outcomes[outcome as usize].increment(1);
        if let Some(meters) = self.view.charges.get(policy) {
            meters.outcomes[outcome as usize].increment(1);
        }
    }

    fn fail(
        &self,
        answer: &mut Answer,
        outcome: Outcome,
        policy: &str,
        on_failure: OnFailure,
        word: &str,
        cause: &str,
    ) {
        self.count(policy, outcome);
        answer.fail(policy, on_failure, (Source::Ledger, word), cause);
        answer.retry_after = answer.retry_after.max(RETRY_AFTER);
    }

    /// A plugin has several buckets or quotas, and tells of the first that refuses.
    fn refuse(&self, answer: &mut Answer, denial: Denial) {
        self.count(&denial.policy, Outcome::Refused);
        if answer.denials.iter().all(|earlier| earlier.policy != denial.policy) {
            answer.denials.push(denial);
        }
    }

    fn settle_rate(&self, answer: &mut Answer, rate: &RateCharge, wait: Duration) {
        if wait.is_zero() {
            return self.count(&rate.policy, Outcome::Granted);
        }
        let (policy, whole) = (rate.policy.clone(), !rate.refusal.is_empty());
        let message = match whole {
            true => rate.refusal.clone(),
            false => format!("{} denied request: rate limit exceeded ({})", subject(&policy), rate.description),
        };
        self.refuse(
            answer,
            Denial { policy, message, code: 429, reason: "TooManyRequests".into(), whole, ..Denial::default() },
        );
        answer.retry_after = answer.retry_after.max(if wait > LONGEST_RETRY { RETRY_AFTER } else { wait });
    }

    fn settle_keys(&self, answer: &mut Answer, quota: &QuotaCharge, uniqueness: &Uniqueness, taken: &[Excess]) {
        let (policy, Uniqueness { message, actions, link, .. }) = (&quota.policy, uniqueness);
        let problem = quota::taken(message, taken.iter().map(|excess| &*quota.amounts[excess.position].name));
        let link = if link.is_empty() { String::new() } else { format!(" (see {link})") };
        let has = |action: Action| actions.iter().any(|it| it == action.as_str());
        if has(Action::Audit) {
            let name = policy.split_once('/').map_or(&**policy, |(_, name)| name);
            answer.validation_failures.push(ValidationFailure {
                message: problem.clone(),
                policy: name.into(),
                binding: name.into(),
                key: policy.clone(),
                validation_actions: actions.clone(),
                ..ValidationFailure::default()
            });
        }
        if has(Action::Deny) {
            let (policy, message) = (policy.clone(), format!("{} denied request: {problem}{link}", subject(policy)));
            return self.refuse(
                answer,
                Denial { policy, message, code: 403, reason: "Forbidden".into(), ..Denial::default() },
            );
        }
        self.count(policy, Outcome::Granted);
        answer
            .warnings
            .extend(has(Action::Warn).then(|| format!("Validation failed for {}: {problem}{link}", subject(policy))));
        let result = if has(Action::Warn) { "warn" } else { "audit" }.into();
        answer.results.push(PolicyResult { policy: policy.clone(), result, ..PolicyResult::default() });
    }

    fn settle_quota(&self, answer: &mut Answer, quota: &QuotaCharge, standing: Standing) {
        match standing {
            Standing::Fits => self.count(&quota.policy, Outcome::Granted),
            Standing::Closed => {
                let cause = if quota.uniqueness.is_some() { KEYS_CLOSED } else { CLOSED };
                self.fail(answer, Outcome::Closed, &quota.policy, quota_failure(quota), "not_counted", cause)
            }
            Standing::Exceeds(excesses) => {
                if let Some(uniqueness) = &quota.uniqueness {
                    return self.settle_keys(answer, quota, uniqueness, &excesses);
                }
                let (policy, message) = (quota.policy.clone(), exceeded(quota, &excesses));
                self.refuse(
                    answer,
                    Denial { policy, message, code: 403, reason: "Forbidden".into(), ..Denial::default() },
                )
            }
        }
    }
}

fn quota_failure(quota: &QuotaCharge) -> OnFailure {
    if quota.hold_only { OnFailure::Allow } else { quota.on_failure() }
}

/// A changed limit starts with full buckets.
fn bucket(rate: &RateCharge) -> Bucket {
    let key = [format!("{} {} {} ", rate.policy, rate.interval_micros, rate.burst).as_bytes(), &rate.key].concat();
    Bucket { key, interval: Duration::from_micros(rate.interval_micros), burst: rate.burst }
}

fn only_advises(quota: &QuotaCharge) -> bool {
    quota.uniqueness.as_ref().is_some_and(|it| it.actions.iter().all(|action| action != Action::Deny.as_str()))
}

fn claim(quota: &QuotaCharge, is_checked: bool) -> Claim {
    let amounts = quota.amounts.iter().map(|it| Amount {
        name: it.name.clone(),
        amount: it.amount,
        limit: (is_checked && !it.no_growth).then_some(it.limit),
    });
    Claim {
        quota: quota.quota.clone(),
        definition: quota.uniqueness.as_ref().map_or(&quota.definition, |it| &it.definition).clone(),
        basis: quota.basis.clone(),
        is_exclusive: quota.uniqueness.is_some(),
        object: quota.object.clone(),
        uid: quota.uid.clone(),
        base_version: quota.base_version,
        partition: quota.partition.clone(),
        amounts: amounts.collect(),
        optional: matches!(quota_failure(quota), OnFailure::Allow | OnFailure::Warn),
    }
}

fn exceeded(charge: &QuotaCharge, excesses: &[Excess]) -> String {
    let excesses = excesses.iter().map(|excess| {
        let wanted = &charge.amounts[excess.position];
        let requested = if excess.requested > 0 { excess.requested } else { wanted.amount };
        quota::Excess { name: &wanted.name, requested: requested.into(), used: excess.used, limit: wanted.limit.into() }
    });
    quota::exceeded(&charge.quota, &charge.partition, &excesses.collect::<Vec<_>>())
}
