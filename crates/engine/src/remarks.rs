//! What each policy had to say, for people to read.

use std::collections::{HashMap, HashSet};

use tollgate_policy::{Action, Spec};
use tollgate_value::secrets;

use crate::validate::{error_prefix, prefix};
use crate::{Compiled, Engine, Finding, Inspection, InvalidReview, Outcome, Verdict};

const WITHHELD: &str = "the message is withheld, since it may quote a Secret";
pub(crate) const CAUSE_WITHHELD: &str = "the cause is withheld, since it may quote a Secret";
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
    let prefixes = [prefix(&compiled.policy), error_prefix(&compiled.policy)];
    if let Some(rest) = prefixes.iter().flatten().find_map(|prefix| text.strip_prefix(prefix)) {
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
    /// Whether a policy that reads Secrets may have changed the object.
    pub fn may_have_copied_secret(&self, outcome: &Outcome) -> bool {
        let acting = outcome.reports.iter().filter(|it| it.verdict >= Verdict::Mutate);
        acting.map(|it| &self.policies()[it.policy]).any(|it| it.sees_secrets() && !it.policy.spec.mutations.is_empty())
    }

    /// `outcome` is what `inspection` gave. No remark quotes a Secret that is a param or is inside the objects. With
    /// `is_secret`, the objects are taken for Secrets as a whole.
    pub async fn remarks(
        &self,
        inspection: Inspection<'_>,
        outcome: &Outcome,
        is_secret: bool,
    ) -> Result<Vec<Remark>, InvalidReview> {
        self.remarks_after_mutation(inspection, outcome, is_secret, false).await
    }

    /// Like [`remarks`](Self::remarks). With `has_copy`, an earlier mutation may have copied a Secret to any field of the
    /// object, so every message that could quote the object is withheld.
    pub async fn remarks_after_mutation(
        &self,
        inspection: Inspection<'_>,
        outcome: &Outcome,
        is_secret: bool,
        has_copy: bool,
    ) -> Result<Vec<Remark>, InvalidReview> {
        let has_copy = has_copy || self.may_have_copied_secret(outcome);
        let mut remarks = self.list_remarks(outcome);
        if remarks.iter().any(|remark| remark.verdict == Verdict::Error) {
            let passes = self.inspect(Inspection { explains: true, ..inspection }).await?.passes;
            let causes: HashMap<_, _> =
                passes.into_iter().rev().filter(|(_, note)| note.starts_with(FAILED_OPEN)).collect();
            for remark in remarks.iter_mut().filter(|remark| remark.verdict == Verdict::Error) {
                remark.message = causes.get(&remark.policy).map_or(FAILED_OPEN, String::as_str).to_owned();
            }
        }
        let is_computed = |remark: &Remark| {
            let Spec { validations, rego, .. } = &self.policies()[remark.policy].policy.spec;
            matches!(remark.verdict, Verdict::Deny | Verdict::Warn | Verdict::Audit)
                && (rego.is_some() || validations.iter().any(|it| !it.message_expression.is_empty()))
                && validations.iter().all(|it| it.message.trim() != remark.message)
        };
        let failed: HashSet<_> =
            outcome.reports.iter().filter(|it| it.verdict == Verdict::Error).map(|it| it.policy).collect();
        // An evaluation withholds its own errors only where the resource or a param says that there is a Secret.
        let has_cause = |remark: &Remark| failed.contains(&remark.policy) && !remark.message.contains(CAUSE_WITHHELD);
        let may_quote = |remark: &Remark| is_computed(remark) || has_cause(remark);
        // A message that comes out the same without the contents does not quote them.
        let (mut has_secret, mut harmless) = (is_secret || has_copy, Vec::new());
        if !has_copy
            && remarks.iter().any(may_quote)
            && let Ok(mut review) = serde_json::from_slice(inspection.review)
            && secrets::blank_review(&mut review, is_secret)
        {
            let review = review.to_string();
            let blanked = self.inspect(Inspection { review: review.as_bytes(), ..inspection }).await?;
            (has_secret, harmless) = (true, self.list_remarks(&blanked.outcome));
        }
        for remark in &mut remarks {
            let quotes_param = self.policies()[remark.policy].sees_secrets() && is_computed(remark);
            if quotes_param || (has_secret && may_quote(remark) && !harmless.contains(remark)) {
                remark.message = match remark.verdict {
                    Verdict::Error => format!("{FAILED_OPEN}: {CAUSE_WITHHELD}"),
                    _ => WITHHELD.into(),
                };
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
