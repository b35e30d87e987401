//! Evaluating for a tool: all pools at once, with time to read what is missing, and without side effects.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tollgate_cel::Document;
use tollgate_policy::Phase;

use crate::matching::RULES_MISS;
use crate::remarks::{CAUSE_WITHHELD, FAILED_OPEN};
use crate::{Engine, Fact, Facts, InvalidReview, Outcome, Request, Want};

/// Each answer may lead to another question.
const MAX_ROUNDS: usize = 16;

#[derive(Clone, Copy)]
pub struct Inspection<'a> {
    pub phase: Phase,
    /// An AdmissionReview as JSON.
    pub review: &'a [u8],
    /// The ids of the policies to run.
    pub policies: &'a [u64],
    /// Stands in for the request's Namespace.
    pub namespace: Option<&'a Arc<Document>>,
    /// For each evaluation, apart from reading.
    pub budget: Duration,
    pub explains: bool,
}

pub struct Inspected {
    /// What it still wants could not be had.
    pub outcome: Outcome,
    /// Why each policy or binding that passed the request over did so, by the policy's position.
    pub passes: Vec<(usize, String)>,
}

impl Inspected {
    /// Takes out why policies failed open, for a request whose errors may quote a Secret.
    pub fn withhold_causes(&mut self) {
        let failures = self.passes.iter_mut().filter(|(_, note)| note.starts_with(FAILED_OPEN));
        failures.for_each(|(_, note)| *note = format!("{FAILED_OPEN}: {CAUSE_WITHHELD}"));
    }
}

impl Engine {
    pub async fn inspect(&self, inspection: Inspection<'_>) -> Result<Inspected, InvalidReview> {
        let Inspection { phase, review, policies, namespace, budget, explains } = inspection;
        let (mut facts, mut asked) = (Facts::default(), HashSet::new());
        facts.namespace = namespace.cloned();
        let mut rounds = 0..MAX_ROUNDS;
        loop {
            let request = Request {
                phase,
                review,
                pool: "",
                also: policies,
                skip: &[],
                reinvocation: false,
                deadline: Instant::now() + budget,
                cancelled: None,
                facts: Some(&facts),
            };
            let (outcome, notes) =
                if explains { self.evaluate_noting(&request)? } else { (self.evaluate(&request)?, Default::default()) };
            let mut has_learnt = false;
            for (want, _) in outcome.wanted.iter().filter(|(want, _)| asked.insert(want.clone())) {
                if let Some(fact) = self.read_only(want).await {
                    facts.add(want.clone(), fact);
                    has_learnt = true;
                }
            }
            if has_learnt && rounds.next().is_some() {
                continue;
            }
            let mut passes = Vec::new();
            for (position, compiled) in self.policies().iter().enumerate().filter(|_| explains) {
                let known = passes.len();
                let own = notes.iter().filter(|(id, _)| *id == compiled.id);
                passes.extend(own.map(|(_, reason)| (position, reason.clone())));
                let is_silent = known == passes.len() && outcome.reports.iter().all(|it| it.policy != position);
                if is_silent && compiled.policy.spec.acts_in(phase) && policies.contains(&compiled.id) {
                    let reason = match compiled.policy.bindings.is_empty() {
                        true => "it has no binding".into(),
                        false if compiled.policy.plugin().is_some() && !outcome.allowed() => {
                            format!("its {RULES_MISS}, or an earlier plugin denied it")
                        }
                        false => format!("its {RULES_MISS}"),
                    };
                    passes.push((position, reason));
                }
            }
            return Ok(Inspected { outcome, passes });
        }
    }

    /// A Namespace that a plugin would create is only imagined.
    async fn read_only(&self, want: &Want) -> Option<Fact> {
        match want {
            Want::Provision(name) => Some(Fact::Namespace(Arc::new(crate::bare_namespace(name, [])))),
            want => self.reader()?(want.clone()).await,
        }
    }
}

/// A Namespace with no more than its name and these labels.
pub fn bare_namespace(name: &str, labels: impl IntoIterator<Item = (String, String)>) -> Document {
    let own = (tollgate_policy::selector::NAMESPACE_NAME_LABEL.to_owned(), name.to_owned());
    let labels: serde_json::Value = labels.into_iter().chain([own]).collect();
    Document::from_json(&serde_json::json!({"apiVersion": "v1", "kind": "Namespace",
        "metadata": {"name": name, "labels": labels}, "spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}}))
}
