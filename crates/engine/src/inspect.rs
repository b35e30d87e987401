//! Evaluating for a tool: all pools at once, with time to read what is missing, and without side effects.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tollgate_policy::{DEFAULT_POOL, Phase};
use tollgate_value::Document;

use crate::matching::RULES_MISS;
use crate::remarks::{CAUSE_WITHHELD, FAILED_OPEN};
use crate::review::Notes;
use crate::{Compiled, Engine, Fact, Facts, InvalidReview, Outcome, Request, Want};

/// Each answer may lead to another question.
const MAX_ROUNDS: usize = 16;
/// A list of this many ids is searched in no time.
const FEW_POLICIES: usize = 128;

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
        let (pool, also, skip) = self.select(phase, policies);
        let mut rounds = 0..MAX_ROUNDS;
        loop {
            let request = Request {
                phase,
                review,
                pool,
                also: &also,
                skip: &skip,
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
            let passes = if explains { self.passes(&inspection, &outcome, &notes) } else { Vec::new() };
            return Ok(Inspected { outcome, passes });
        }
    }

    /// A request's `pool`, `also` and `skip` for running just these policies. Each candidate is looked for in the two
    /// lists, so most of a large set is asked for by its pool.
    fn select(&self, phase: Phase, ids: &[u64]) -> (&'static str, Vec<u64>, Vec<u64>) {
        if ids.len() <= FEW_POLICIES {
            return ("", ids.to_vec(), Vec::new());
        }
        let ids: foldhash::HashSet<_> = ids.iter().collect();
        let (mut also, mut skip) = (Vec::new(), Vec::new());
        for Compiled { id, policy, .. } in self.policies().iter().filter(|it| it.policy.spec.acts_in(phase)) {
            match (ids.contains(id), policy.spec.pool == DEFAULT_POOL) {
                (true, false) => also.push(*id),
                (false, true) => skip.push(*id),
                _ => {}
            }
        }
        (DEFAULT_POOL, also, skip)
    }

    /// Why each policy or binding that passed the request over did so.
    fn passes(&self, inspection: &Inspection<'_>, outcome: &Outcome, notes: &Notes) -> Vec<(usize, String)> {
        let mut reasons = HashMap::<_, Vec<_>>::new();
        notes.iter().for_each(|(id, reason)| reasons.entry(*id).or_default().push(reason.clone()));
        let asked: HashSet<_> = inspection.policies.iter().collect();
        let reported: HashSet<_> = outcome.reports.iter().map(|report| report.policy).collect();
        let mut passes = Vec::new();
        for (position, Compiled { id, policy, .. }) in self.policies().iter().enumerate() {
            if let Some(own) = reasons.remove(id) {
                passes.extend(own.into_iter().map(|reason| (position, reason)));
            } else if !reported.contains(&position) && policy.spec.acts_in(inspection.phase) && asked.contains(id) {
                let reason = match policy.bindings.is_empty() {
                    true => "it has no binding".into(),
                    false if policy.plugin().is_some() && !outcome.allowed() => {
                        format!("its {RULES_MISS}, or an earlier plugin denied it")
                    }
                    false => format!("its {RULES_MISS}"),
                };
                passes.push((position, reason));
            }
        }
        passes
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
