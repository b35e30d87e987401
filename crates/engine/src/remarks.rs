//! What each policy had to say, for people to read.

use tollgate_policy::{Action, Spec, secrets};

use crate::validate::prefix;
use crate::{Compiled, Engine, Finding, Inspection, InvalidReview, Outcome, Verdict};

const WITHHELD: &str = "the message is withheld, since it may quote a Secret";
/// How the note on a policy that failed open begins.
pub(crate) const FAILED_OPEN: &str = "it failed, and its failurePolicy is Ignore";

#[derive(Clone, Debug, PartialEq)]
pub struct Remark {
    /// A position in [`Engine::policies`].
    pub policy: usize,
    /// `Error` stands for any failure that was passed over. Other failures are denials, warnings or audit findings.
    pub verdict: Verdict,
    /// Without the policy's name in front. For `Excepted` it is the exception's name, and for `Mutate` empty.
    pub message: String,
}

/// kube-apiserver's wording names the policy and its binding first.
fn bare(text: &str, compiled: &Compiled) -> String {
    if let Some(rest) = prefix(&compiled.policy).and_then(|prefix| text.strip_prefix(&prefix)) {
        return rest.to_owned();
    }
    let subject = text.strip_prefix("Validation failed for ").unwrap_or(text);
    let names_it = subject.starts_with("policy ") || subject.starts_with(&format!("{} '", compiled.policy.kind));
    let start = ["': ", "' denied request: ", "\" denied request: "]
        .iter()
        .filter_map(|end| Some(subject.find(end)? + end.len()));
    start.min().filter(|_| names_it).map_or(text, |start| &subject[start..]).to_owned()
}

impl Engine {
    /// `outcome` is what `inspection` gave. No remark quotes a Secret.
    pub async fn remarks(
        &self,
        inspection: Inspection<'_>,
        outcome: &Outcome,
        is_secret: bool,
    ) -> Result<Vec<Remark>, InvalidReview> {
        let mut remarks = self.list_remarks(outcome);
        if remarks.iter().any(|remark| remark.verdict == Verdict::Error) {
            let passes = self.inspect(Inspection { explains: true, ..inspection }).await?.passes;
            for remark in remarks.iter_mut().filter(|remark| remark.verdict == Verdict::Error) {
                let cause =
                    passes.iter().find(|(policy, note)| *policy == remark.policy && note.starts_with(FAILED_OPEN));
                remark.message = cause.map_or(FAILED_OPEN, |(_, note)| note).to_owned();
            }
        }
        let is_computed = |remark: &Remark| {
            let Spec { validations, rego, .. } = &self.policies()[remark.policy].policy.spec;
            matches!(remark.verdict, Verdict::Deny | Verdict::Warn | Verdict::Audit)
                && (rego.is_some() || validations.iter().any(|it| !it.message_expression.is_empty()))
                && validations.iter().all(|it| it.message.trim() != remark.message)
        };
        // A message that comes out the same without the contents does not quote them.
        let mut harmless = Vec::new();
        if is_secret
            && remarks.iter().any(is_computed)
            && let Some(review) = secrets::blank_review(inspection.review)
        {
            let blanked = self.inspect(Inspection { review: review.as_bytes(), ..inspection }).await?;
            harmless = self.list_remarks(&blanked.outcome);
        }
        for remark in &mut remarks {
            let may_quote = self.policies()[remark.policy].sees_secrets() || (is_secret && !harmless.contains(remark));
            if may_quote && is_computed(remark) {
                remark.message = WITHHELD.into();
            }
        }
        remarks.dedup();
        Ok(remarks)
    }

    fn list_remarks(&self, outcome: &Outcome) -> Vec<Remark> {
        let mut remarks = Vec::new();
        for report in &outcome.reports {
            let compiled = &self.policies()[report.policy];
            let findings = report.findings.iter().filter_map(|finding| match finding {
                Finding::Denial { message, .. } => Some((Verdict::Deny, bare(message, compiled))),
                Finding::Warning(text) => Some((Verdict::Warn, bare(text, compiled))),
                Finding::Audit { message, actions, .. } if actions.iter().all(|it| *it == Action::Audit) => {
                    Some((Verdict::Audit, message.clone()))
                }
                Finding::Exception(name) => Some((Verdict::Excepted, name.clone())),
                Finding::FailedOpen(_) => Some((Verdict::Error, String::new())),
                _ => None,
            });
            let change = (report.verdict == Verdict::Mutate).then(|| (Verdict::Mutate, String::new()));
            remarks.extend(findings.chain(change).map(|(verdict, message)| Remark {
                policy: report.policy,
                verdict,
                message,
            }));
        }
        remarks
    }
}
