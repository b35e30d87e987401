//! What the pools said, merged into one AdmissionReview.

mod limits;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use serde::Serialize;
use serde_json::json;
use tollgate_policy::Phase;
use tollgate_policy::text::truncate;
use tollgate_proto::{
    Annotation, Denial, FailedOpen, OnFailure, QuotaCharge, RateCharge, ReviewResponse, ValidationFailure, Verdict,
};

use crate::Envelope;
use crate::pool::Failure;
use crate::routes::Stop;

/// How long a new or deleted policy may take to reach every pool. Kubelets update a ConfigMap mount about once a minute.
const SPREADING: Duration = Duration::from_secs(120);
const MAX_DENIALS: usize = 100;
const MAX_VALIDATION_FAILURES: usize = 50;
const MAX_MESSAGE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Answer {
    pub denials: Vec<Denial>,
    pub failed_open: Vec<FailedOpen>,
    pub patch: Option<Vec<u8>>,
    /// A denial stands for a pool that did not answer.
    pub failed_closed: bool,
    pub rates: Vec<RateCharge>,
    pub quotas: Vec<QuotaCharge>,
    /// When to try again, if a rate limit or the ledger is what refuses.
    pub retry_after: Duration,
    warnings: Vec<String>,
    annotations: Vec<Annotation>,
    validation_failures: Vec<ValidationFailure>,
}

/// `Kind/name` as messages write it.
pub(crate) fn subject(policy: &str) -> String {
    policy.split_once('/').map_or_else(|| format!("policy '{policy}'"), |(kind, name)| format!("{kind} '{name}'"))
}

impl Answer {
    pub fn is_allowed(&self) -> bool {
        self.denials.is_empty()
    }

    pub fn merge(&mut self, pool: &str, mut response: ReviewResponse) {
        if response.verdict() == Verdict::Deny && response.denials.is_empty() {
            let message = format!("pool '{pool}' denied the request without explanation");
            self.denials.push(Denial { message, ..Denial::default() });
        }
        self.failed_closed |= response.overloaded && response.denials.iter().any(|denial| denial.code == 503);
        self.denials.append(&mut response.denials);
        self.warnings.append(&mut response.warnings);
        self.annotations.append(&mut response.audit_annotations);
        self.validation_failures.append(&mut response.validation_failures);
        self.failed_open.append(&mut response.failed_open);
        self.rates.append(&mut response.rates);
        self.quotas.append(&mut response.quotas);
    }

    /// Decides each policy of a pool that did not answer by its own failure mode.
    pub fn fall_back(&mut self, stop: &Stop<'_>, failure: &Failure) {
        let cause = format!("pool '{}' {failure}", stop.pool);
        stop.routes.iter().for_each(|route| self.fail(&route.policy, route.on_failure, failure.cause(), &cause));
    }

    /// Accounts for the policies that the pool which answered does not have.
    pub fn note_unheld(&mut self, stop: &Stop<'_>) {
        for (route, since) in stop.routes.iter().filter_map(|route| Some((route, route.unheld_since?))) {
            let on_failure = if since.elapsed() < SPREADING { OnFailure::Allow } else { route.on_failure };
            let cause = format!("the workers of pool '{}' do not have this policy", stop.pool);
            self.fail(&route.policy, on_failure, "not_loaded", &cause);
        }
    }

    /// Applies a policy's failure mode. `word` is for annotations, `cause` for the client.
    pub fn fail(&mut self, policy: &str, on_failure: OnFailure, word: &str, cause: &str) {
        if on_failure == OnFailure::Warn {
            self.warnings.push(format!("Validation failed for {}: {cause}", subject(policy)));
        }
        if matches!(on_failure, OnFailure::Warn | OnFailure::Allow) {
            self.failed_open.push(FailedOpen { policy: policy.to_owned(), cause: word.to_owned() });
        } else {
            let message = format!("{} denied request: {cause}", subject(policy));
            self.denials.push(Denial {
                policy: policy.to_owned(),
                message,
                code: 503,
                reason: "ServiceUnavailable".into(),
            });
            self.failed_closed = true;
        }
    }

    pub fn encode(mut self, phase: Phase, envelope: &Envelope<'_>) -> Vec<u8> {
        let patch = self.patch.take().filter(|_| self.is_allowed());
        // A verdict comes before an outage or a 429: trying again would not help, so the code must not suggest it.
        let rank =
            |denial: &Denial| (denial.code == 429, denial.code >= 500, denial.policy.starts_with("ClusterQuota/"));
        self.denials.sort_by(|a, b| (rank(a), &a.policy).cmp(&(rank(b), &b.policy)));
        self.denials.dedup();
        let response = Response {
            uid: &envelope.request.uid,
            allowed: self.is_allowed(),
            status: status(&self.denials, self.retry_after, phase, envelope),
            patch_type: patch.is_some().then_some("JSONPatch"),
            patch: patch.map(|patch| base64::engine::general_purpose::STANDARD.encode(patch)),
            audit_annotations: self.audit_annotations(),
            warnings: limits::warnings(&self.warnings),
        };
        let review = Review { api_version: envelope.api_version, kind: "AdmissionReview", response };
        // Serializing strings cannot fail, and an empty body would admit nothing.
        serde_json::to_vec(&review).unwrap_or_default()
    }

    fn audit_annotations(&self) -> BTreeMap<String, String> {
        let own = |key: &str, value| Annotation { key: key.to_owned(), value };
        let failures = self.validation_failures.iter().take(MAX_VALIDATION_FAILURES).map(|failure| {
            json!({
                "message": truncate(&failure.message, MAX_MESSAGE_BYTES),
                "policy": failure.policy,
                "binding": failure.binding,
                "expressionIndex": failure.expression_index,
                "validationActions": failure.validation_actions,
            })
        });
        let failed_open = self.failed_open.iter().map(|it| own("failed-open", format!("{} ({})", it.policy, it.cause)));
        let failed_open: Vec<_> = failed_open.collect();
        let mut annotations = limits::annotations(failed_open.iter().chain(&self.annotations));
        if !self.validation_failures.is_empty() {
            annotations.insert("validation_failure".into(), failures.collect::<serde_json::Value>().to_string());
        }
        annotations
    }
}

fn status<'a>(
    denials: &'a [Denial],
    retry_after: Duration,
    phase: Phase,
    envelope: &'a Envelope<'_>,
) -> Option<Status<'a>> {
    let first = denials.first()?;
    let (name, resource) = (envelope.display_name(), envelope.attributes().requested);
    let mut message = match (phase, resource.group) {
        (Phase::Mutate, _) => String::new(),
        (Phase::Validate, "") => format!("{} {name:?} is forbidden: ", resource.resource),
        (Phase::Validate, group) => format!("{}.{group} {name:?} is forbidden: ", resource.resource),
    };
    let causes =
        denials.iter().take(MAX_DENIALS).map(|denial| Cause { message: truncate(&denial.message, MAX_MESSAGE_BYTES) });
    let causes: Vec<_> = causes.collect();
    for (i, cause) in causes.iter().enumerate() {
        message.extend([if i == 0 { "" } else { "; " }, cause.message]);
    }
    if denials.len() > MAX_DENIALS {
        message += &format!("; and {} more", denials.len() - MAX_DENIALS);
    }
    let seconds = retry_after.as_secs() + u64::from(retry_after.subsec_nanos() > 0);
    let retry_after_seconds =
        Some(seconds.min(i32::MAX as u64)).filter(|seconds| *seconds > 0 && matches!(first.code, 429 | 503));
    Some(Status {
        status: "Failure",
        message,
        reason: if first.reason.is_empty() { "Forbidden" } else { &first.reason },
        code: if (400..600).contains(&first.code) { first.code } else { 403 },
        details: Details { name, group: resource.group, kind: resource.resource, causes, retry_after_seconds },
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    api_version: &'a str,
    kind: &'a str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    audit_annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Status<'a> {
    status: &'a str,
    message: String,
    reason: &'a str,
    code: u32,
    details: Details<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Details<'a> {
    name: Cow<'a, str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    group: &'a str,
    kind: &'a str,
    causes: Vec<Cause<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_seconds: Option<u64>,
}

#[derive(Serialize)]
struct Cause<'a> {
    message: &'a str,
}
