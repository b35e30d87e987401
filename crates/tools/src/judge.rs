//! Takes manifests through admission one after another, as if each that passes were stored.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Json;
use tollgate_engine::{Compiled, Engine, Inspected, Inspection, Outcome, Remark, Verdict, Want, bare_namespace};
use tollgate_policy::{Document, Error, Phase, built_in};
use tollgate_sources::DIALECTS;
use twox_hash::XxHash3_128;

use crate::effects::{Generated, Trial};
use crate::kinds::Kinds;
use crate::report::{Explanation, Note};
use crate::tally::{Share, Tally};
use crate::{Grade, notice};
use tollgate_manifest::{Intent, UnknownField, Write, child};

const MAX_REVIEW_BYTES: usize = 32 << 20;
const MAX_ASSUMED: usize = 10_000;
const IN_EVERY_CLUSTER: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub budget: Duration,
    pub explains: bool,
    /// Otherwise rate limits refuse nothing.
    pub takes_tokens: bool,
    /// The labels of any namespace that is not known. Without them, a policy that needs one cannot judge.
    pub namespace_labels: Option<Vec<(String, String)>>,
}

pub(crate) struct Judge {
    engine: Engine,
    settings: Settings,
    /// The ids of the policies of each phase.
    mutating: Vec<u64>,
    validating: Vec<u64>,
    kinds: Kinds,
    /// Those among the manifests, which outrank the cluster's, and those that were assumed.
    namespaces: HashMap<String, Arc<tollgate_value::Document>>,
    tally: Tally,
    /// How many objects have had their names generated.
    generated: u64,
}

/// What became of one request.
pub(crate) struct Judgement {
    /// With the object as validation saw it.
    pub write: Write,
    pub grade: Grade,
    pub notes: Vec<Note>,
    /// With the object that it was applied to.
    pub patch: Option<(json_patch::Patch, Json)>,
    pub explanations: Vec<Explanation>,
    pub generated: Vec<Generated>,
}

impl Judge {
    /// `objects` are the documents that the engine has as its state.
    pub async fn new(engine: Engine, objects: Vec<Document>, settings: Settings) -> Result<Self, Error> {
        let ids = |phase| engine.policies().iter().filter(|it| it.policy.spec.acts_in(phase)).map(|it| it.id).collect();
        let (mutating, validating) = (ids(Phase::Mutate), ids(Phase::Validate));
        let (kinds, namespaces, tally) = Default::default();
        let mut judge = Self { engine, settings, mutating, validating, kinds, namespaces, tally, generated: 0 };
        objects.iter().filter(|it| it.kind() == "CustomResourceDefinition").for_each(|it| judge.kinds.define(&it.json));
        if judge.engine.has_quotas() {
            for object in objects {
                let write = judge.write(object, None, &Intent::default()).await?;
                judge.count_existing(write).await?;
            }
        }
        Ok(judge)
    }

    pub async fn write(&mut self, document: Document, old: Option<Document>, intent: &Intent) -> Result<Write, Error> {
        if (document.group(), document.kind()) == ("admission.k8s.io", "AdmissionReview") {
            return Write::from_review(document);
        }
        if (document.group(), document.kind()) == ("autoscaling", "Scale") {
            return Err(document.error("kind", "give the workload itself, with the subresource `scale`"));
        }
        let kind = self.kinds.resolve(&document, &self.engine).await?;
        Write::new(document, old, kind, intent)
    }

    /// Takes an object to be in the cluster already, whatever the policies say of it.
    pub async fn assume(&mut self, document: Document, intent: &Intent) -> Result<(), Error> {
        let intent = Intent { namespace: intent.namespace.clone(), ..Intent::default() };
        let mut write = self.write(document, None, &intent).await?;
        write.prepare();
        self.store(&write);
        self.count_existing(write).await
    }

    async fn count_existing(&mut self, mut write: Write) -> Result<(), Error> {
        let counting = self.engine.policies().iter().filter(|it| it.policy.counts());
        let policies: Vec<_> = counting.map(|compiled| compiled.id).collect();
        let mut share = Share { owner: self.owner(&write), copies: 1, exists: true };
        while self.engine.has_quotas() {
            write.prepare();
            let outcome = self.inspect(&write, &write.review(), Phase::Validate, Some(&policies)).await?.outcome;
            self.tally.reserve(&self.engine, &outcome, share);
            let Some(next) = child(&write).transpose()? else { break };
            (write, share) = (next.0, Share { owner: share.owner.wrapping_add(1), copies: next.1, ..share });
        }
        Ok(())
    }

    /// Gives a judgement on the request, and then on each that would follow from it.
    pub async fn submit(&mut self, write: Write) -> Result<Vec<Judgement>, Error> {
        let share = Share { owner: self.owner(&write), copies: 1, exists: false };
        let (mut judgements, mut next) = (Vec::new(), Some((write, share)));
        while let Some((write, share)) = next {
            let judgement = self.rule(write, share).await?;
            let owner = share.owner.wrapping_add(1);
            // The pods of a workload that is refused use no quota, and are still judged.
            let is_created = judgement.grade == Grade::Pass && share.copies > 0;
            next = child(&judgement.write)
                .transpose()?
                .map(|(write, copies)| (write, Share { owner, copies: copies * u64::from(is_created), ..share }));
            next.iter_mut().for_each(|(child, _)| child.has_copied_secret = judgement.write.has_copied_secret);
            judgements.push(judgement);
        }
        if let Some(Judgement { write, .. }) =
            judgements.first().filter(|it| it.grade == Grade::Pass || defines(&it.write))
        {
            self.store(write);
        }
        Ok(judgements)
    }

    fn owner(&mut self, write: &Write) -> u128 {
        self.generated += u64::from(write.field("name").is_empty());
        let generated = if write.field("name").is_empty() { self.generated } else { 0 };
        let key = format!(
            "{}/{}/{}/{}/{generated}",
            write.kind.group,
            write.kind.kind,
            write.field("namespace"),
            write.field("name")
        );
        XxHash3_128::oneshot(key.as_bytes())
    }

    /// Only what a policy can read is kept.
    fn store(&mut self, write: &Write) {
        let Write { kind, object, .. } = write;
        let is_read = |compiled: &Compiled| {
            compiled.policy.spec.kinds().any(|it| kind.is(it.group_version().0, &it.kind))
                || compiled.units().iter().any(|unit| unit.uses().all_objects && unit.policy.spec.reads.is_empty())
        };
        let mut of_tasks = self.engine.tasks().iter().flat_map(|it| &it.task.reads);
        let is_a_source = of_tasks.any(|name| name.covers(&kind.group, &kind.kind, &built_in::plural(&kind.kind)));
        if !write.stores() || !(defines(write) || is_a_source || self.engine.policies().iter().any(is_read)) {
            return;
        }
        match &*kind.kind {
            "Namespace" => drop(
                self.namespaces.insert(write.field("name").into(), tollgate_value::Document::from_json(object).into()),
            ),
            "CustomResourceDefinition" => self.kinds.define(object),
            _ => {}
        }
        self.engine.store(object.clone());
    }

    async fn rule(&mut self, write: Write, share: Share) -> Result<Judgement, Error> {
        let unknown = write.unknown_fields.iter().map(|UnknownField { error, .. }| {
            Note::new("warning", "manifest", format!("{}: {error}", write.origin.locate(&error.field)))
        });
        let notes = unknown.collect();
        let mut judgement = Judgement {
            write,
            grade: Grade::Pass,
            notes,
            patch: None,
            explanations: Vec::new(),
            generated: Vec::new(),
        };
        if !self.mutating.is_empty() {
            let outcome = self.phase(&mut judgement, Phase::Mutate).await?;
            judgement.write.has_copied_secret |= self.engine.may_have_copied_secret(&outcome);
            if let Some(patch) = outcome.patch.and_then(|patch| serde_json::from_slice(&patch).ok()) {
                let before = judgement.write.object.clone();
                if let Err(problem) = judgement.write.patch(&patch) {
                    judgement.write.object = before.clone();
                    judgement.refuse(Note::new("deny", "manifest", problem.to_string()));
                }
                judgement.patch = Some((patch, before));
            }
        }
        judgement.write.prepare();
        if judgement.grade != Grade::Pass {
            return Ok(judgement);
        }
        let outcome = self.phase(&mut judgement, Phase::Validate).await?;
        if judgement.write.kind.group == "tollgate.dev"
            && let Err(problem) = Engine::written_object(&judgement.write.review())
                .and_then(|it| it.map(|json| Engine::of_own_object(DIALECTS, json)).transpose())
        {
            judgement.refuse(Note::new("deny", "manifest", problem.to_string()));
        }
        let mut refusals =
            if self.settings.takes_tokens { self.tally.take_tokens(&self.engine, &outcome) } else { Vec::new() };
        if judgement.grade == Grade::Pass && refusals.is_empty() {
            refusals = self.tally.reserve(&self.engine, &outcome, share);
        }
        for remark in refusals {
            match remark.verdict {
                Verdict::Deny => judgement.refuse(Note::of(remark, &self.engine)),
                _ => judgement.notes.push(Note::of(remark, &self.engine)),
            }
        }
        if judgement.grade == Grade::Pass && judgement.write.stores() {
            let namespace = self.namespaces.get(judgement.write.field("namespace"));
            let trial = Trial { engine: &self.engine, namespace, budget: self.settings.budget };
            judgement.generated = trial.follow_up(&judgement.write, &mut judgement.notes).await;
        }
        Ok(judgement)
    }

    fn inspection<'a>(
        &'a self,
        write: &Write,
        review: &'a [u8],
        phase: Phase,
        only: Option<&'a [u64]>,
    ) -> Inspection<'a> {
        Inspection {
            phase,
            review,
            policies: only.unwrap_or(if phase == Phase::Mutate { &self.mutating } else { &self.validating }),
            namespace: self.namespaces.get(write.field("namespace")),
            budget: self.settings.budget,
            explains: self.settings.explains,
        }
    }

    async fn inspect(
        &mut self,
        write: &Write,
        review: &[u8],
        phase: Phase,
        only: Option<&[u64]>,
    ) -> Result<Inspected, Error> {
        if review.len() > MAX_REVIEW_BYTES {
            return Err(Error::new(&write.origin, "the request is larger than 32 MiB"));
        }
        loop {
            let inspected = self.engine.inspect(self.inspection(write, review, phase, only)).await;
            let inspected = inspected.map_err(|error| Error::new(&write.origin, error))?;
            let name = write.field("namespace");
            if !lacks_namespace(&inspected.outcome) || self.namespaces.contains_key(name) {
                return Ok(inspected);
            }
            let labels = match &self.settings.namespace_labels {
                Some(_) if self.namespaces.len() >= MAX_ASSUMED => return Ok(inspected),
                Some(labels) => labels.clone(),
                None if IN_EVERY_CLUSTER.contains(&name) => {
                    notice(&format!("no file has the Namespace {name}, so it is taken to have no labels but its name"));
                    Vec::new()
                }
                None => return Ok(inspected),
            };
            self.namespaces.insert(name.to_owned(), bare_namespace(name, labels).into());
        }
    }

    async fn phase(&mut self, judgement: &mut Judgement, phase: Phase) -> Result<Outcome, Error> {
        let (write, review) = (&judgement.write, judgement.write.review());
        let mut inspected = self.inspect(write, &review, phase, None).await?;
        if self.settings.explains
            && (write.has_private_parts() || self.engine.may_have_copied_secret(&inspected.outcome))
        {
            inspected.withhold_causes();
        }
        let Inspected { outcome, passes } = inspected;
        let inspection = self.inspection(write, &review, phase, None);
        let remarks =
            self.engine.remarks_after_mutation(inspection, &outcome, write.is_secret(), write.has_copied_secret).await;
        let remarks: Vec<Remark> = remarks.map_err(|error| Error::new(&write.origin, error))?;
        judgement.grade = grade(&outcome, &self.engine);
        judgement.notes.extend(remarks.into_iter().map(|remark| Note::of(remark, &self.engine)));
        if judgement.grade == Grade::Error && lacks_namespace(&outcome) {
            let name = write.field("namespace");
            let advice = format!(
                "a policy needs the Namespace {name:?}; add it to the files, or pass --namespace-labels or --kubeconfig"
            );
            judgement.notes.push(Note::new("error", "manifest", advice));
        }
        if self.settings.explains {
            judgement.explanations.extend(Explanation::all(&self.engine, phase, &outcome, passes));
        }
        Ok(outcome)
    }
}

impl Judgement {
    fn refuse(&mut self, note: Note) {
        self.grade = self.grade.max(Grade::Fail);
        self.notes.push(note);
    }
}

/// Other objects depend on these.
fn defines(Write { kind, .. }: &Write) -> bool {
    kind.is("", "Namespace") || kind.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

fn lacks_namespace(outcome: &Outcome) -> bool {
    outcome.wanted.iter().any(|(want, _)| matches!(want, Want::Namespace(_)))
}

/// A policy that lacked time, or state that a cluster would have, leaves the verdict open unless another denies.
pub(crate) fn grade(outcome: &Outcome, engine: &Engine) -> Grade {
    let lacks_state = !outcome.wanted.is_empty();
    let is_open = |report: &tollgate_engine::Report| match report.verdict {
        Verdict::Timeout => true,
        Verdict::Error => lacks_state || report.has_outage(),
        Verdict::Deny => lacks_state && engine.policies()[report.policy].conventions().denies_without_state,
        _ => false,
    };
    if outcome.reports.iter().any(|report| !report.allows() && !is_open(report)) {
        Grade::Fail
    } else if outcome.reports.iter().any(is_open) {
        Grade::Error
    } else {
        Grade::Pass
    }
}
