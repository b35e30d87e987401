//! An engine's outcome as a gRPC response.

use tollgate_engine::{Compiled, Engine, Finding, Outcome, Reservation, Wanted};
use tollgate_policy::{Counter, FailurePolicy};
use tollgate_proto::{
    Annotation, Denial, FailedOpen, OnFailure, QuotaAmount, QuotaCharge, RateCharge, ReviewResponse, StatusCause,
    ValidationFailure, Verdict,
};

/// `rest` has the fields that do not come from the findings.
pub(crate) fn response(engine: &Engine, outcome: Outcome, rest: ReviewResponse) -> ReviewResponse {
    let mut response = ReviewResponse {
        verdict: if outcome.allowed() { Verdict::Allow } else { Verdict::Deny }.into(),
        patch: outcome.patch.unwrap_or_default().into(),
        reinvocable: outcome.reinvocable,
        overloaded: outcome.overloaded,
        ..rest
    };
    for report in outcome.reports {
        let compiled = &engine.policies()[report.policy];
        let (policy, name) = (|| compiled.key.clone(), &compiled.policy.name);
        for finding in report.findings {
            match finding {
                Finding::Denial { message, reason, code, is_whole, cause } => {
                    response.denials.push(Denial {
                        policy: policy(),
                        message,
                        code: code.into(),
                        reason: reason.as_str().into(),
                        whole: is_whole,
                        cause: cause.map(|cause| {
                            let [reason, message, field] = *cause;
                            StatusCause { reason, message, field }
                        }),
                    });
                }
                Finding::Warning(text) => response.warnings.push(text),
                Finding::Audit { message, binding, expression_index, actions } => {
                    response.validation_failures.push(ValidationFailure {
                        message,
                        policy: name.clone(),
                        binding: binding.unwrap_or_else(|| name.clone()),
                        expression_index: expression_index as u32,
                        validation_actions: actions.iter().map(|action| action.as_str().to_owned()).collect(),
                    });
                }
                // A webhook's key cannot have the slash of the native `<policy>/<key>`, and no name has an underscore.
                Finding::Annotation { key, value } => {
                    response.audit_annotations.push(Annotation { key: format!("{name}_{key}"), value });
                }
                Finding::Exception(exception) => {
                    let value = format!("{} ({exception})", compiled.key);
                    response.audit_annotations.push(Annotation { key: "excepted".into(), value });
                }
                Finding::Token { key } => response.rates.extend(rate(compiled, key)),
                Finding::Bucket(bucket) => response.rates.push(RateCharge {
                    policy: policy(),
                    key: bucket.key.into(),
                    interval_micros: bucket.interval.as_micros() as u64,
                    burst: bucket.burst,
                    description: String::new(),
                    on_failure: on_failure(compiled),
                    refusal: bucket.refusal,
                }),
                Finding::Reservation(reservation) => response.quotas.extend(quota(engine, compiled, *reservation)),
                Finding::FailedOpen(cause) => {
                    response.failed_open.push(FailedOpen { policy: policy(), cause: cause.as_str().into() });
                }
            }
        }
    }
    response
}

fn on_failure(compiled: &Compiled) -> i32 {
    if compiled.policy.spec.failure_policy == FailurePolicy::Fail { OnFailure::Deny } else { OnFailure::Allow }.into()
}

fn rate(compiled: &Compiled, key: Vec<u8>) -> Option<RateCharge> {
    let Some(Counter::Rate(rate)) = &compiled.policy.spec.counter else { return None };
    Some(RateCharge {
        policy: compiled.key.clone(),
        key: key.into(),
        interval_micros: rate.interval.as_micros() as u64,
        burst: rate.burst,
        description: rate.description.clone(),
        refusal: String::new(),
        on_failure: on_failure(compiled),
    })
}

fn quota(engine: &Engine, compiled: &Compiled, reservation: Reservation) -> Option<QuotaCharge> {
    let counted = reservation.native.map_or(compiled, |position| &engine.native_quotas()[position]);
    let Some(Counter::Quota(quota)) = &counted.policy.spec.counter else { return None };
    let Reservation { object, uid, base_version, partition, amounts, refusable, .. } = reservation;
    let amount = |Wanted { limit, amount, grows }| QuotaAmount {
        name: quota.limits[limit].name.clone(),
        amount,
        limit: quota.limits[limit].amount,
        no_growth: !grows,
    };
    Some(QuotaCharge {
        policy: compiled.key.clone(),
        quota: counted.policy.name.clone(),
        definition: counted.definition().to_owned(),
        object,
        uid,
        base_version,
        partition,
        amounts: amounts.into_iter().map(amount).collect(),
        hold_only: !refusable,
        on_failure: on_failure(compiled),
    })
}
