//! What the pools said, merged into one AdmissionReview.

mod fallback;
mod limits;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use bytes::Bytes;
use serde::Serialize;
use serde_json::json;
use tollgate_policy::Phase;
use tollgate_proto::{
    Annotation, Denial, FailedOpen, OnFailure, PolicyResult, QuotaCharge, RateCharge, ReviewResponse,
    ValidationFailure, Verdict,
};
use tollgate_value::text::truncate;

use crate::Envelope;
use crate::observe::Stages;
use crate::pool::Failure;
use crate::routes::Route;

pub(crate) use self::fallback::{CAUSES, Fallback, Source};

/// How long a new or deleted policy may take to reach every pool. Kubelets update a ConfigMap mount about once a minute.
const SPREADING: Duration = Duration::from_secs(120);
const MAX_DENIALS: usize = 100;
const MAX_VALIDATION_FAILURES: usize = 50;
const MAX_MESSAGE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Answer {
    pub denials: Vec<Denial>,
    pub fallbacks: Vec<Fallback>,
    pub patch: Option<Bytes>,
    pub patched_paths: Vec<String>,
    /// The keys that the patch adds must not be told.
    pub has_private_keys: bool,
    pub results: Vec<PolicyResult>,
    pub slowest: Option<(String, Duration)>,
    pub stages: Stages,
    /// Something was stopped by the deadline.
    pub was_cut: bool,
    pub rates: Vec<RateCharge>,
    pub quotas: Vec<QuotaCharge>,
    /// When to try again, if a rate limit or the ledger is what refuses.
    pub retry_after: Duration,
    pub warnings: Vec<String>,
    annotations: Vec<Annotation>,
    pub validation_failures: Vec<ValidationFailure>,
}

/// `Kind/name` as messages write it.
pub(crate) fn subject(policy: &str) -> String {
    policy.split_once('/').map_or_else(|| format!("policy '{policy}'"), |(kind, name)| format!("{kind} '{name}'"))
}

impl Answer {
    pub fn is_allowed(&self) -> bool {
        self.denials.is_empty()
    }

    /// Whether a policy could not judge, whatever came of that.
    pub fn has_errors(&self) -> bool {
        !self.fallbacks.is_empty() || self.results.iter().any(is_failure)
    }

    /// That of the denial which comes first once the answer is encoded.
    pub fn code(&self) -> Option<u32> {
        self.denials.first().map(code)
    }

    pub fn merge(&mut self, pool: &str, mut response: ReviewResponse) {
        if response.verdict() == Verdict::Deny && response.denials.is_empty() {
            let message = format!("pool '{pool}' denied the request without explanation");
            self.denials.push(Denial { message, ..Denial::default() });
        }
        self.account_for(&mut response);
        self.denials.append(&mut response.denials);
        self.warnings.append(&mut response.warnings);
        self.annotations.append(&mut response.audit_annotations);
        self.validation_failures.append(&mut response.validation_failures);
        self.rates.append(&mut response.rates);
        self.quotas.append(&mut response.quotas);
    }

    fn account_for(&mut self, response: &mut ReviewResponse) {
        let fallback = |policy, cause, is_open| Fallback { policy, source: Source::Policy, cause, is_open };
        let has_denied = |result: &&PolicyResult| response.denials.iter().any(|denial| denial.policy == result.policy);
        let closed = response.results.iter().filter(|result| is_failure(result)).filter(has_denied);
        // Under `Ignore`, one binding or validation may fail while another denies.
        let closed = closed.filter(|result| response.failed_open.iter().all(|open| open.policy != result.policy));
        self.fallbacks.extend(closed.map(|result| fallback(result.policy.clone(), result.result.clone(), false)));
        self.fallbacks
            .extend(response.failed_open.drain(..).map(|FailedOpen { policy, cause }| fallback(policy, cause, true)));
        self.results.append(&mut response.results);
        self.was_cut |= response.cut_short;
        self.has_private_keys |= response.private_keys;
        if let Some(timing) = response.timing.take().filter(|timing| !timing.slowest_policy.is_empty()) {
            let time = Duration::from_nanos(timing.slowest_policy_nanos);
            self.slowest =
                self.slowest.take().filter(|(_, known)| *known >= time).or(Some((timing.slowest_policy, time)));
        }
    }

    /// Decides each policy of a pool that did not answer by its own failure mode.
    pub fn fall_back(&mut self, pool: &str, routes: &[&Route], failure: &Failure) {
        let cause = format!("pool '{pool}' {failure}");
        for route in routes {
            self.fail(&route.policy, route.on_failure, (Source::Pool, failure.cause()), &cause);
        }
    }

    /// Accounts for the policies that the pool which answered does not have.
    pub fn note_unheld(&mut self, pool: &str, routes: &[&Route]) {
        for (route, since) in routes.iter().filter_map(|route| Some((route, route.unheld_since?))) {
            let on_failure = if since.elapsed() < SPREADING { OnFailure::Allow } else { route.on_failure };
            let cause = format!("the workers of pool '{pool}' do not have this policy");
            self.fail(&route.policy, on_failure, (Source::Pool, "not_loaded"), &cause);
        }
    }

    /// Applies a policy's failure mode. `source` and `word` are one of [`CAUSES`], and `cause` is for the client.
    pub fn fail(&mut self, policy: &str, on_failure: OnFailure, (source, word): (Source, &str), cause: &str) {
        debug_assert!(CAUSES.contains(&(source, word)));
        let is_open = matches!(on_failure, OnFailure::Warn | OnFailure::Allow);
        self.fallbacks.push(Fallback { policy: policy.to_owned(), source, cause: word.to_owned(), is_open });
        self.was_cut |= word == "timeout";
        if on_failure == OnFailure::Warn {
            self.warnings.push(format!("Validation failed for {}: {cause}", subject(policy)));
        }
        if !is_open {
            let message = format!("{} denied request: {cause}", subject(policy));
            self.denials.push(Denial {
                policy: policy.to_owned(),
                message,
                code: 503,
                reason: "ServiceUnavailable".into(),
                ..Denial::default()
            });
        }
    }

    pub fn encode(&mut self, phase: Phase, envelope: &Envelope<'_>) -> Vec<u8> {
        let patch = self.patch.take().filter(|_| self.is_allowed());
        if patch.is_none() {
            self.patched_paths.clear();
        }
        // A verdict comes before an outage or a 429: trying again would not help, so the code must not suggest it.
        let rank = |denial: &Denial| {
            (denial.code == 429, denial.code >= 500, denial.policy.starts_with("ClusterQuota/"), !denial.whole)
        };
        // Gatekeeper orders violations by their messages.
        let mut keyed = Vec::from_iter(self.denials.drain(..).map(|it| (rank(&it), violation_start(&it), it)));
        keyed.sort_by(|a, b| {
            let [a, b] =
                [a, b].map(|(rank, start, it)| (rank, start.is_none(), start.map(|at| &it.message[at..]), &it.policy));
            a.cmp(&b)
        });
        self.denials.extend(keyed.into_iter().map(|(.., denial)| denial));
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
        let length = review.response.status.as_ref().map_or(0, |status| status.message.len());
        let mut body = Vec::with_capacity(256 + 3 * length + review.response.patch.as_ref().map_or(0, String::len));
        serde_json::to_writer(&mut body, &review).map(|()| body).unwrap_or_default()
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
        let failed_open = self
            .fallbacks
            .iter()
            .filter(|it| it.is_open)
            .map(|it| own("failed-open", format!("{} ({})", it.policy, it.cause)));
        let failed_open: Vec<_> = failed_open.collect();
        let mut annotations = limits::annotations(failed_open.iter().chain(&self.annotations));
        if !self.validation_failures.is_empty() {
            annotations.insert("validation_failure".into(), failures.collect::<serde_json::Value>().to_string());
        }
        annotations
    }
}

fn is_failure(result: &PolicyResult) -> bool {
    matches!(&*result.result, "error" | "timeout" | "overloaded")
}

/// Finds where the message starts in a denial that is worded as Gatekeeper's are, `[constraint] message`.
fn violation_start(denial: &Denial) -> Option<usize> {
    let (name, message) = denial.message.strip_prefix('[').filter(|_| denial.whole)?.split_once(']')?;
    message.starts_with(' ').then_some(name.len() + 3)
}

/// What goes before the denial at a position. Each of Gatekeeper's violations has a line to itself.
fn separator(denials: &[Denial], position: usize) -> &'static str {
    match position.checked_sub(1) {
        None => "",
        Some(previous) if denials[previous..=position].iter().any(|it| violation_start(it).is_some()) => "\n",
        Some(_) => "; ",
    }
}

fn code(denial: &Denial) -> u32 {
    if (400..600).contains(&denial.code) { denial.code } else { 403 }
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
        _ if first.whole => String::new(),
        (Phase::Mutate, _) => String::new(),
        (Phase::Validate, "") => format!("{} {name:?} is forbidden: ", resource.resource),
        (Phase::Validate, group) => format!("{}.{group} {name:?} is forbidden: ", resource.resource),
    };
    let shown = &denials[..denials.len().min(MAX_DENIALS)];
    message.reserve(shown.iter().map(|denial| denial.message.len().min(MAX_MESSAGE_BYTES) + 2).sum());
    let mut causes = Vec::with_capacity(shown.len());
    for (i, denial) in shown.iter().enumerate() {
        let cut = |text| truncate(text, MAX_MESSAGE_BYTES);
        message.extend([separator(denials, i), cut(&denial.message)]);
        causes.push(match &denial.cause {
            Some(own) => Cause { reason: cut(&own.reason), message: cut(&own.message), field: cut(&own.field) },
            None => Cause { reason: "", message: cut(&denial.message), field: "" },
        });
    }
    if denials.len() > MAX_DENIALS {
        message += &format!("{}and {} more", separator(denials, MAX_DENIALS), denials.len() - MAX_DENIALS);
    }
    let seconds = retry_after.as_secs() + u64::from(retry_after.subsec_nanos() > 0);
    let retry_after_seconds =
        Some(seconds.min(i32::MAX as u64)).filter(|seconds| *seconds > 0 && matches!(first.code, 429 | 503));
    Some(Status {
        status: "Failure",
        message,
        reason: if first.reason.is_empty() { "Forbidden" } else { &first.reason },
        code: code(first),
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
    #[serde(skip_serializing_if = "str::is_empty")]
    reason: &'a str,
    message: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    field: &'a str,
}
