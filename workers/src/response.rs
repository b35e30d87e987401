//! An engine's outcome as a gRPC response.

use tollgate_engine::{Cause, Compiled, Engine, Finding, Outcome, Reservation, Violation, Wanted, WantedKey, Wording};
use tollgate_policy::{Action, FailurePolicy, Workloads};
use tollgate_proto::{
    self as proto, Annotation, Denial, FailedOpen, OnFailure, QuotaAmount, QuotaCharge, RateCharge, ReviewResponse,
    StatusCause, ValidationFailure, Verdict,
};

/// These are the things about a request that decide how its violations are told.
#[derive(Clone, Copy)]
pub(crate) struct Occasion {
    pub is_preview: bool,
    pub may_have_secret: bool,
}

/// `rest` has the fields that do not come from the findings.
pub(crate) fn response(engine: &Engine, outcome: Outcome, occasion: Occasion, rest: ReviewResponse) -> ReviewResponse {
    let mut response = ReviewResponse {
        verdict: if outcome.allowed() { Verdict::Allow } else { Verdict::Deny }.into(),
        patch_is_diff: outcome.patch.is_some(),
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
                Finding::Violation(violation) => add_violation(&mut response, compiled, violation, occasion),
                Finding::Warning(text) => response.warnings.push(text),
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
                Finding::Reservation(reservation) => response.quotas.extend(quota(compiled, *reservation)),
                Finding::FailedOpen(failure) => {
                    response.failed_open.push(FailedOpen { policy: policy(), cause: failure.cause.as_str().into() });
                }
            }
        }
    }
    response
}

fn with_link(text: String, compiled: &Compiled) -> String {
    match &compiled.policy.about.link {
        Some(link) => format!("{} (see {link})", text.trim_end()),
        None => text,
    }
}

fn add_violation(response: &mut ReviewResponse, compiled: &Compiled, violation: Violation, occasion: Occasion) {
    let private = compiled.may_quote_secret(&violation, occasion.may_have_secret);
    match violation.action {
        Action::Deny if occasion.is_preview => {
            response.denials.push(Denial { private, ..foreseen(compiled, violation) })
        }
        Action::Deny => {
            let Wording { text, reason, code, is_whole } = compiled.word(&violation);
            response.denials.push(Denial {
                policy: compiled.key.clone(),
                rule: compiled.rule_of(&violation).unwrap_or_default().into(),
                message: with_link(text, compiled),
                code: code.into(),
                reason: reason.as_str().into(),
                whole: is_whole,
                private,
                workloads: 0,
                cause: violation.status_cause.map(|cause| StatusCause {
                    reason: cause.reason,
                    message: cause.message,
                    field: cause.field,
                }),
            });
        }
        Action::Warn => response.warnings.push(with_link(compiled.word(&violation).text, compiled)),
        Action::Audit => {
            let (name, binding) = (&compiled.policy.name, violation.binding.map(|it| &compiled.policy.bindings[it]));
            let actions = binding.iter().flat_map(|binding| &binding.actions);
            response.validation_failures.push(ValidationFailure {
                message: violation.message,
                policy: name.clone(),
                binding: binding.and_then(|binding| binding.name.as_ref()).unwrap_or(name).clone(),
                expression_index: violation.rule as u32,
                key: compiled.key.clone(),
                private,
                validation_actions: actions.map(|action| action.as_str().to_owned()).collect(),
            });
        }
    }
}

/// A failure that says nothing about the pod gets the code of an outage.
fn foreseen(compiled: &Compiled, violation: Violation) -> Denial {
    let workloads = match compiled.policy.spec.workloads {
        Workloads::Warn => proto::Workloads::Unspecified,
        Workloads::Deny => proto::Workloads::Deny,
        Workloads::Ignore => proto::Workloads::Ignore,
    };
    Denial {
        policy: compiled.key.clone(),
        rule: compiled.rule_of(&violation).unwrap_or_default().into(),
        code: if violation.cause.is_some_and(|cause| cause != Cause::Error) { 503 } else { 403 },
        message: with_link(violation.message, compiled),
        workloads: workloads.into(),
        ..Denial::default()
    }
}

fn on_failure(compiled: &Compiled) -> i32 {
    if compiled.policy.spec.failure_policy == FailurePolicy::Fail { OnFailure::Deny } else { OnFailure::Allow }.into()
}

fn rate(compiled: &Compiled, key: Vec<u8>) -> Option<RateCharge> {
    let rate = compiled.policy.spec.rate()?;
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

fn quota(compiled: &Compiled, reservation: Reservation) -> Option<QuotaCharge> {
    let counted = reservation.member.map_or(compiled, |position| &compiled.members[position]);
    let quota = counted.policy.spec.quota()?;
    let Reservation { object, uid, base_version, partition, amounts, keys, refusable, .. } = reservation;
    let amount = |Wanted { limit, amount, grows }| QuotaAmount {
        name: quota.limits[limit].name.clone(),
        amount,
        limit: quota.hard(&partition, limit),
        no_growth: !grows,
    };
    let key = |WantedKey { key, is_new }| QuotaAmount { name: key, amount: 1, limit: 0, no_growth: !is_new };
    let amounts = amounts.into_iter().map(amount).chain(keys.into_iter().map(key)).collect();
    let actions = || compiled.policy.bindings.iter().flat_map(|binding| &binding.actions);
    let uniqueness = quota.keys.as_ref().map(|keys| proto::Uniqueness {
        definition: counted.definition().to_owned(),
        message: keys.message.clone(),
        actions: actions().map(|action| action.as_str().to_owned()).collect(),
        link: compiled.policy.about.link.iter().map(ToString::to_string).collect(),
    });
    Some(QuotaCharge {
        policy: compiled.key.clone(),
        quota: counted.ledger_name().into(),
        definition: if uniqueness.is_some() { "keys" } else { counted.definition() }.to_owned(),
        basis: counted.basis().to_owned(),
        uniqueness,
        object,
        uid,
        base_version,
        partition,
        amounts,
        hold_only: !refusable,
        on_failure: if quota.keys.is_none() || actions().any(|it| *it == Action::Deny) {
            on_failure(compiled)
        } else {
            OnFailure::Allow.into()
        },
    })
}
