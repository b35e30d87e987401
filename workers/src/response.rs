//! An engine's outcome as a gRPC response.

use tollgate_engine::{Engine, Finding, Outcome};
use tollgate_proto::{Annotation, Denial, FailedOpen, ReviewResponse, ValidationFailure, Verdict};

pub(crate) fn response(engine: &Engine, outcome: Outcome) -> ReviewResponse {
    let mut response = ReviewResponse {
        verdict: if outcome.allowed() { Verdict::Allow } else { Verdict::Deny }.into(),
        patch: outcome.patch.unwrap_or_default().into(),
        reinvocable: outcome.reinvocable,
        ..ReviewResponse::default()
    };
    for report in outcome.reports {
        let compiled = &engine.policies()[report.policy];
        let (policy, name) = (|| compiled.key.clone(), &compiled.policy.name);
        for finding in report.findings {
            match finding {
                Finding::Denial { message, reason, code } => {
                    response.denials.push(Denial {
                        policy: policy(),
                        message,
                        code: code.into(),
                        reason: reason.as_str().into(),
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
                Finding::FailedOpen(cause) => {
                    let cause = tollgate_engine::Verdict::from(cause).as_str().to_owned();
                    response.failed_open.push(FailedOpen { policy: policy(), cause });
                }
            }
        }
    }
    response
}
