//! `tollgate replay`: recorded reviews under other policies. Quotas and rate limits depend on the moment, and take no part.

mod lines;
mod summary;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write as _};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use json_patch::Patch;
use serde::Deserialize;
use serde_json::Value as Json;
use tollgate_engine::{Compiled, Engine, Inspection, Outcome, Verdict, Want, bare_namespace};
use tollgate_policy::Phase;
use tollgate_recording::{Entry, UNKNOWN};
use tollgate_sources::Sources;
use tollgate_value::secrets;
use tollgate_value::text::truncate;

use self::lines::Lines;
use self::summary::{Change, Example, Summary};
use crate::judge::grade;
use crate::{Error, Format, Grade, load, notice};

pub use self::lines::print;

/// This is a run of `tollgate replay`.
pub struct Replay {
    pub sources: Sources,
    pub paths: Vec<PathBuf>,
    /// The labels of any namespace that is not known.
    pub namespace_labels: Option<Vec<(String, String)>>,
    pub budget: Duration,
    /// Text or JSON.
    pub format: Format,
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    operation: String,
    resource: Json,
    sub_resource: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    user_info: Json,
}

struct Player<'a> {
    engine: &'a Engine,
    namespace_labels: Option<Vec<(String, String)>>,
    budget: Duration,
    summary: Summary,
    /// The positions of the policies that have met a request.
    reached: HashSet<usize>,
    /// How many reviews were recorded without a part of their objects.
    redacted: u64,
}

/// What the policies make of a review now.
#[derive(Default)]
struct Now {
    /// By policy: its result, and its first message.
    results: BTreeMap<String, (&'static str, String)>,
    patch: Option<Vec<u8>>,
    is_undecided: bool,
    /// A mutation that reads Secrets has changed the object.
    has_copied_secret: bool,
}

impl Replay {
    pub async fn run(self) -> Result<Grade, Error> {
        let (mut lines, loaded) = (Lines::new(&self.paths)?, load(self.sources).await?);
        let (engine, namespace_labels, budget) = (&loaded.engine, self.namespace_labels, self.budget);
        let mut player = Player {
            engine,
            namespace_labels,
            budget,
            summary: Summary::default(),
            reached: HashSet::new(),
            redacted: 0,
        };
        while lines.advance()? {
            let played = async { player.play(&Entry::parse(lines.line())?).await };
            played.await.map_err(|problem| tollgate_policy::Error::new(lines.location(), problem))?;
        }
        if player.summary.totals.reviews == 0 {
            return Err(Error::Usage("there is no recorded review in these files".into()));
        }
        let policies = engine.policies().iter().enumerate().filter(|(_, it)| !it.policy.counts());
        let idle: Vec<_> = policies.filter(|(i, _)| !player.reached.contains(i)).map(|(_, it)| &*it.key).collect();
        if !idle.is_empty() {
            notice(&format!(
                "no recorded review matches {}; a gateway records only what the policies of the time asked for",
                idle.join(", ")
            ));
        }
        if player.redacted > 0 {
            notice(&format!(
                "{} of the reviews were recorded without a Secret's contents, a command or a credential; a policy that \
                 reads those may decide otherwise than is shown",
                player.redacted
            ));
        }
        let mut out = io::BufWriter::new(io::stdout());
        if self.format == Format::Json {
            player.summary.write_json(&mut out)
        } else {
            player.summary.write_text(&mut out)
        }?;
        out.flush()?;
        Ok(player.summary.grade())
    }
}

/// This error says why a line of a recording cannot be replayed.
#[derive(Debug, thiserror::Error)]
enum Unplayable {
    #[error(transparent)]
    Line(#[from] tollgate_recording::Error),
    #[error("the recorded review is malformed")]
    Malformed,
    #[error("the phase must be mutate or validate")]
    Phase,
}

fn patched(review: &str, patch: Option<&[u8]>) -> Result<Json, Unplayable> {
    let mut review: Json = serde_json::from_str(review).or(Err(Unplayable::Malformed))?;
    let patch: Patch = patch.map_or(Ok(Patch::default()), serde_json::from_slice).or(Err(Unplayable::Malformed))?;
    json_patch::patch(review.pointer_mut("/request/object").ok_or(Unplayable::Malformed)?, &patch)
        .or(Err(Unplayable::Malformed))?;
    Ok(review)
}

/// Tells whether a policy's code has the name of a field as a word, and so may read that field.
fn mentions(compiled: &Compiled, field: &str) -> bool {
    compiled.uses().words.iter().any(|text| text.split(|c: char| !c.is_alphanumeric()).any(|word| word == field))
}

impl Player<'_> {
    async fn play(&mut self, entry: &Entry<'_>) -> Result<(), Unplayable> {
        let review = entry.review.get();
        let Review { request } = serde_json::from_str(review).or(Err(Unplayable::Malformed))?;
        let mut now = Now::default();
        match &*entry.phase {
            "mutate" => self.evaluate(Phase::Mutate, review, &request, entry, &mut now).await?,
            "validate" => {
                // The object has been through the mutations of the time. Those that are new come on top.
                self.evaluate(Phase::Mutate, review, &request, entry, &mut now).await?;
                let mutated =
                    now.patch.take().map(|patch| patched(review, Some(&patch))).transpose()?.map(|it| it.to_string());
                self.evaluate(Phase::Validate, mutated.as_deref().unwrap_or(review), &request, entry, &mut now).await?;
            }
            _ => return Err(Unplayable::Phase),
        }
        let recorded = entry.patch.map(|patch| patch.get().as_bytes());
        let was_denied = entry.policies.iter().any(|judgement| judgement.result == "deny");
        let is_denied = now.results.values().any(|(result, _)| *result == "deny");
        let has_outage = entry.policies.iter().any(|judgement| judgement.result == UNKNOWN);
        let is_comparable = !(entry.redacted || was_denied || is_denied || has_outage || now.is_undecided);
        let patch_differs = is_comparable
            && recorded != now.patch.as_deref()
            && patched(review, recorded)? != patched(review, now.patch.as_deref())?;

        let before: BTreeMap<_, _> =
            entry.policies.iter().map(|judgement| (&*judgement.name, &*judgement.result)).collect();
        let mut changes = Vec::new();
        let names =
            before.keys().copied().chain(now.results.keys().map(String::as_str).filter(|it| !before.contains_key(it)));
        for name in names {
            let (after, message) = now.results.get(name).map_or(("allow", ""), |(result, message)| (result, message));
            changes.push((name, before.get(name).copied().unwrap_or("allow"), after, message));
        }
        // If the same policies made another patch, it cannot be told which of them has changed.
        let is_unexplained = patch_differs && changes.iter().all(|(_, before, after, _)| before == after);
        changes.iter_mut().filter(|it| is_unexplained && it.2 == "mutate").for_each(|it| it.2 = "another patch");
        changes.retain(|(_, before, after, _)| before != after && (*before != UNKNOWN || *after == "undecided"));
        // A request that a new mutation will see has a mutating review of its own, if any policy asked for one.
        changes.retain(|(_, _, after, _)| {
            !(entry.phase == "validate" && *after == "mutate" && !entry.mutators.is_empty())
        });

        self.redacted += u64::from(entry.redacted);
        let totals = &mut self.summary.totals;
        totals.reviews += 1;
        totals.undecided += u64::from(now.is_undecided);
        totals.changed += u64::from(changes.iter().any(|it| it.2 != "undecided"));
        totals.newly_denied += u64::from(!was_denied && changes.iter().any(|it| it.2 == "deny"));
        totals.newly_allowed += u64::from(was_denied && !is_denied && !now.is_undecided);
        let short = |text: &str| truncate(text, 300).to_owned();
        for (policy, before, after, message) in changes {
            let [policy, namespace, before, after] =
                [policy, request.namespace.as_deref().unwrap_or_default(), before, after].map(short);
            self.summary.add(Change { policy, namespace, before, after, uncertain: entry.redacted }, || Example {
                request: short(&request.describe()),
                user: short(request.user_info["username"].as_str().unwrap_or_default()),
                time: short(&entry.time),
                message: short(message),
            });
        }
        Ok(())
    }

    async fn evaluate(
        &mut self,
        phase: Phase,
        review: &str,
        request: &Request,
        entry: &Entry<'_>,
        now: &mut Now,
    ) -> Result<(), Unplayable> {
        let is_done = |key: &str| phase == Phase::Mutate && entry.mutators.iter().any(|known| known == key);
        let wanted = self
            .engine
            .policies()
            .iter()
            .filter(|it| it.policy.spec.acts_in(phase) && !it.policy.counts() && !is_done(&it.key));
        let policies: Vec<_> = wanted.map(|compiled| compiled.id).collect();
        if policies.is_empty() {
            return Ok(());
        }
        let mut inspection = Inspection {
            phase,
            review: review.as_bytes(),
            policies: &policies,
            namespace: None,
            budget: self.budget,
            explains: false,
        };
        let mut outcome: Outcome = self.engine.inspect(inspection).await.or(Err(Unplayable::Malformed))?.outcome;
        let assumed;
        if let (Some(labels), Some(name)) = (&self.namespace_labels, &request.namespace)
            && outcome.wanted.iter().any(|(want, _)| matches!(want, Want::Namespace(_)))
        {
            assumed = Arc::new(bare_namespace(name, labels.clone()));
            inspection.namespace = Some(&assumed);
            outcome = self.engine.inspect(inspection).await.or(Err(Unplayable::Malformed))?.outcome;
        }
        let is_secret = request.resource["resource"].as_str().is_some_and(secrets::is_kind);
        let remarks = self.engine.remarks_after_mutation(inspection, &outcome, is_secret, now.has_copied_secret).await;
        let remarks = remarks.or(Err(Unplayable::Malformed))?;
        now.has_copied_secret |= self.engine.may_have_copied_secret(&outcome);
        now.is_undecided |= grade(&outcome, self.engine) == Grade::Error;
        for report in &outcome.reports {
            self.reached.insert(report.policy);
            let compiled = &self.engine.policies()[report.policy];
            if let Some(field) = entry.withheld.iter().find(|field| mentions(compiled, field)) {
                now.is_undecided = true;
                now.results.insert(compiled.key.clone(), ("undecided", format!("its {field} was not recorded")));
                continue;
            }
            let result = match report.verdict {
                Verdict::Allow => continue,
                Verdict::Timeout => "undecided",
                Verdict::Error if !outcome.wanted.is_empty() => "undecided",
                _ if !report.allows() => "deny",
                verdict => verdict.as_str(),
            };
            let message = remarks.iter().find(|it| it.policy == report.policy).map(|it| it.message.clone());
            now.results.insert(compiled.key.clone(), (result, message.unwrap_or_default()));
        }
        now.patch = outcome.patch;
        Ok(())
    }
}

impl Request {
    fn describe(&self) -> String {
        let subresource = self.sub_resource.as_deref().filter(|it| !it.is_empty()).map(|it| format!("/{it}"));
        let (resource, name) =
            (self.resource["resource"].as_str().unwrap_or_default(), self.name.as_deref().unwrap_or_default());
        format!("{} {resource}{} {name}", self.operation, subresource.unwrap_or_default()).trim_end().to_owned()
    }
}
