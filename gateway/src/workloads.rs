//! Telling whoever writes a workload that its pods would be refused.
//!
//! The gateway makes the pod as its controller would, and takes it through the pools like any request, as a *preview*.
//! Whatever keeps it from a verdict lets the workload pass in silence. The pod itself is still judged when it is created.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use metrics::{Counter, counter, describe_counter};
use tokio::time::Instant;
use tollgate_manifest::{Write, child};
use tollgate_policy::{Document, Origin, Phase};
use tollgate_proto::{Denial, Workloads};
use tollgate_serve::gate::{Gate, Limits};

use crate::Envelope;
use crate::admit::{Admission, off_the_reactor};
use crate::answer::{Answer, Source, subject};

/// A larger review gets no preview, since the gateway has to parse it whole.
const MAX_BYTES: usize = 1 << 20;
/// Parsing a review whole takes about this many times as long as scanning it.
const PARSING_COST: usize = 16;
const LIMITS: Limits = Limits { running: 8, running_per_key: 4, waiting: 256 };

#[derive(Clone, Copy)]
enum Outcome {
    Passed,
    Warned,
    Denied,
    Skipped,
}

const OUTCOMES: [&str; 4] = ["passed", "warned", "denied", "skipped"];

pub(crate) struct Previews {
    gate: Arc<Gate>,
    outcomes: [Counter; OUTCOMES.len()],
}

impl Previews {
    pub fn new() -> Self {
        describe_counter!("tollgate_workload_previews_total", "Workloads whose pods were judged ahead, by outcome.");
        let series = |outcome| counter!("tollgate_workload_previews_total", "outcome" => outcome);
        Self { gate: Gate::new(LIMITS), outcomes: OUTCOMES.map(series) }
    }

    pub async fn answer(&self, workload: &Admission<'_>) -> Answer {
        let answer = self.preview(workload).await;
        let outcome = match &answer {
            None => Outcome::Skipped,
            Some(answer) if !answer.is_allowed() => Outcome::Denied,
            Some(answer) if !answer.warnings.is_empty() => Outcome::Warned,
            Some(_) => Outcome::Passed,
        };
        self.outcomes[outcome as usize].increment(1);
        answer.unwrap_or_default()
    }

    async fn preview(&self, workload: &Admission<'_>) -> Option<Answer> {
        if workload.is_shed || workload.body.len() > MAX_BYTES {
            return None;
        }
        let patience = workload.deadline.saturating_duration_since(Instant::now()) / 4;
        let _ticket = self.gate.enter(workload.envelope.tenant(), patience).await?;
        let parent = parsing(workload, || {
            let document = Document { json: serde_json::from_slice(workload.body).ok()?, origin: Origin::new("") };
            Some(Write { is_verbatim: false, ..Write::from_review(document).ok()? })
        })?;
        let mut answer = Answer::default();
        let (resource, mut refusals) = refusals(workload, &parent, &mut answer).await?;
        refusals.retain(|denial| denial.workloads() != Workloads::Ignore);
        if refusals.is_empty() {
            return Some(answer);
        }

        // A policy that objects to the workload itself, as Kyverno's rules for controllers do, has told the client already.
        let own = ask(workload, Phase::Validate, workload.body.clone(), &mut answer).await?;
        let warning = own.results.iter().filter(|it| it.result == "warn").map(|it| &it.policy);
        let told = HashSet::<_>::from_iter(own.denials.iter().map(|it| &it.policy).chain(warning));
        // An update that leaves the template alone, such as one that scales down, must go through.
        let is_new =
            ["template", "jobTemplate"].iter().any(|it| parent.object["spec"][it] != parent.old_object["spec"][it]);
        for denial in refusals {
            let denies = is_new && denial.workloads() == Workloads::Deny;
            let rule = if denial.rule.is_empty() { String::new() } else { format!(" (rule {})", denial.rule) };
            let message = format!(
                "the {resource} of {} {:?} would be refused by {}{rule}: {}",
                parent.kind.kind,
                workload.envelope.display_name(),
                subject(&denial.policy),
                denial.message
            );
            if denies && own.denials.iter().all(|it| it.policy != denial.policy) {
                answer.denials.push(Denial { message, code: 403, reason: "Forbidden".into(), whole: true, ..denial });
            } else if !told.contains(&denial.policy) {
                answer.warnings.push(message);
            }
        }
        Some(answer)
    }
}

fn parsing<T>(workload: &Admission<'_>, work: impl FnOnce() -> T) -> T {
    off_the_reactor(PARSING_COST * workload.body.len(), work)
}

/// Follows the workload down to its pod, and gives the first resource on the way that would be refused, with why.
async fn refusals(workload: &Admission<'_>, parent: &Write, total: &mut Answer) -> Option<(String, Vec<Denial>)> {
    let mut next = parsing(workload, || child(parent));
    while let Some(made) = next {
        let (mut write, _) = made.ok()?;
        let mut answer = ask(workload, Phase::Mutate, write.review().into(), total).await?;
        // Without one of its mutations, the pod is not the one that validation would see.
        let is_unsure = answer.fallbacks.iter().any(|it| (it.source, &*it.cause) != (Source::Policy, "error"));
        if is_unsure || answer.denials.iter().any(is_outage) {
            return None;
        }
        if answer.is_allowed() {
            parsing(workload, || {
                if let Some(patch) = &answer.patch {
                    write.patch(&serde_json::from_slice(patch).ok()?).ok()?;
                }
                write.prepare();
                Some(())
            })?;
            answer = ask(workload, Phase::Validate, write.review().into(), total).await?;
        }
        if !answer.is_allowed() {
            answer.denials.retain(|denial| !is_outage(denial));
            return Some((write.kind.resource, answer.denials)).filter(|(_, denials)| !denials.is_empty());
        }
        next = parsing(workload, || child(&write));
    }
    Some(Default::default())
}

fn is_outage(denial: &Denial) -> bool {
    denial.code == 503
}

/// Puts a review to the pools as a preview, and adds the time that it took to `total`.
async fn ask(workload: &Admission<'_>, phase: Phase, body: Bytes, total: &mut Answer) -> Option<Answer> {
    let (envelope, previews_for) = (&Envelope::parse(&body).ok()?, Some(workload.envelope.tenant()));
    let answer = Admission { phase, envelope, body: &body, previews_for, ..*workload }.run().await.ok()?;
    total.stages += answer.stages;
    Some(answer)
}
