//! The `PolicyException` of the group `policies.kyverno.io`, as a condition of the policies that it names.

mod allowed_values;

use std::cmp::Reverse;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;
use tollgate_foreign::cel::{all, any, not, quote};
use tollgate_policy::load::Draft;
use tollgate_policy::{Document, Error, NamedExpression, Phase, decode};

use super::controllers::on_template;
use super::selections::with_absent_objects_as_empty;
use super::{holds, ignores_failures};

pub(super) struct Exception<'a> {
    document: &'a Document,
    spec: ExceptionSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ExceptionSpec {
    policy_refs: Vec<Reference>,
    match_conditions: Vec<NamedExpression>,
    images: Vec<String>,
    allowed_values: Vec<String>,
    report_result: ReportResult,
    expires_at: Option<String>,
    evaluation_mode: Option<String>,
    #[serde(rename = "properties")]
    _properties: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ReportResult {
    #[default]
    Skip,
    Pass,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reference {
    name: String,
    kind: String,
}

impl<'a> Exception<'a> {
    pub fn new(document: &'a Document) -> Result<Self, Error> {
        let spec = decode::<ExceptionSpec>(document)?.spec;
        if spec.evaluation_mode.as_ref().is_some_and(|mode| mode != "Kubernetes") {
            return Err(document.unsupported("spec.evaluationMode", "payloads that are no Kubernetes objects"));
        }
        Ok(Self { document, spec })
    }

    pub fn names(&self, policy: &Document) -> bool {
        self.spec.policy_refs.iter().any(|it| (&*it.kind, &*it.name) == (policy.kind(), policy.name()))
    }

    /// Such an exception does not exempt an object. It only hands its values to the policy.
    pub fn has_values(&self) -> bool {
        !(self.spec.images.is_empty() && self.spec.allowed_values.is_empty())
    }

    fn priority(&self) -> i64 {
        let label = self.document.json["metadata"]["labels"]["polex.kyverno.io/priority"].as_str();
        label.and_then(|text| text.parse().ok()).unwrap_or(0).max(0)
    }

    /// `template` is where the pod template is, if the policy was generated for controllers.
    fn condition(&self, template: Option<&str>, ignores_errors: bool) -> String {
        let ExceptionSpec { match_conditions, expires_at, .. } = &self.spec;
        let lasts = expires_at.iter().map(|end| format!("time.now() < timestamp({})", quote(end)));
        let conditions =
            match_conditions.iter().map(|it| format!("({}\n)", with_absent_objects_as_empty(&it.expression)));
        let written = all(lasts.chain(conditions));
        match template.map(|template| on_template(&written, template)) {
            // It may be written for the workload or for its pods, and then errs on the other.
            Some(for_pods) if for_pods != written => any([holds(&written), holds(&for_pods)]),
            Some(_) => holds(&written),
            None if ignores_errors => holds(&written),
            None => written,
        }
    }

    fn require(&self, draft: &mut Draft, condition: String) {
        draft.require(&format!("exception.{}.{}", self.document.namespace(), self.document.name()), condition);
    }
}

/// Applies the exceptions that name a policy to one of its drafts.
pub(super) fn apply(
    exceptions: &[&Exception<'_>],
    policy: &Document,
    phase: Phase,
    template: Option<&str>,
    draft: &mut Draft,
) -> Result<(), Error> {
    if phase == Phase::Mutate {
        // A MutatingPolicy cannot read an exception's values, and Kyverno exempts the whole object from it.
        exceptions.iter().for_each(|it| it.require(draft, not(&it.condition(template, false))));
        return Ok(());
    }
    // Under `Ignore`, the error of a match condition would switch the whole policy off.
    let ignores_errors = ignores_failures(draft);
    let (with_values, mut whole): (Vec<_>, Vec<_>) =
        exceptions.iter().map(|it| (*it, it.condition(template, ignores_errors))).partition(|(it, _)| it.has_values());
    let offers =
        with_values.iter().map(|(it, condition)| (condition.as_str(), [&it.spec.images[..], &it.spec.allowed_values]));
    // Where an exception with values applies, the policy runs whatever the other exceptions say.
    let has_no_values = allowed_values::declare(policy, draft, &Vec::from_iter(offers))?;

    // Of the exceptions that apply, the first with the highest priority decides whether the policy passes or is skipped.
    whole.sort_by_key(|(it, _)| Reverse(it.priority()));
    let (mut passes, mut skips) = (Vec::new(), Vec::new());
    for (exception, condition) in whole {
        match exception.spec.report_result {
            ReportResult::Pass => passes.push(condition),
            ReportResult::Skip => {
                let is_outranked = any(passes.iter().map(|it| holds(it)));
                skips.push((exception, all([condition, has_no_values.clone(), not(&is_outranked)])));
            }
        }
    }
    if !passes.is_empty() {
        pass_if(draft, &all([any(passes), has_no_values]));
    }
    skips.into_iter().for_each(|(exception, condition)| exception.require(draft, not(&condition)));
    Ok(())
}

/// Where the condition holds, the policy matches and has nothing to object to.
fn pass_if(draft: &mut Draft, condition: &str) {
    for list in ["matchConditions", "validations"] {
        for item in draft.spec[list].as_array_mut().into_iter().flatten() {
            if let Some(Json::String(expression)) = item.get_mut("expression") {
                *expression = format!("{condition} ? true : ({expression}\n)");
            }
        }
    }
}
