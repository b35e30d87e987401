//! What evaluating a review gives. Findings are data, and [`Compiled::word`](crate::Compiled::word) makes text of them.

use std::mem::discriminant;
use std::time::Duration;

use tollgate_policy::{Action, Reason};

use crate::failure::{Cause, Failure};
use crate::state::Want;

/// Findings of one sort that one policy may report. A selector over many params could otherwise give any number.
pub const MAX_FINDINGS: usize = 50;

/// An outcome is everything that the policies made of one review.
#[derive(Debug, Default)]
pub struct Outcome {
    /// In the order of the policies.
    pub reports: Vec<Report>,
    /// An RFC 6902 patch, if the object changed and nothing denied.
    pub patch: Option<Vec<u8>>,
    /// A policy with `reinvocationPolicy: IfNeeded` ran, and wants to see later changes.
    pub reinvocable: bool,
    /// What policies needed and the cluster's state does not have, each with how long they would wait for it.
    pub wanted: Vec<(Want, Duration)>,
    /// Set by a caller that had no capacity to finish the evaluation.
    pub overloaded: bool,
}

impl Outcome {
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.reports.iter().flat_map(|report| &report.findings)
    }

    pub fn allowed(&self) -> bool {
        self.reports.iter().all(Report::allows)
    }
}

/// A report is what one policy made of a review.
#[derive(Debug)]
pub struct Report {
    /// A position in [`Engine::policies`](crate::Engine::policies).
    pub policy: usize,
    pub verdict: Verdict,
    pub elapsed: Duration,
    pub findings: Vec<Finding>,
    /// The policy's steps came to a verdict, and did not pass the request over.
    pub(crate) has_judged: bool,
}

/// A verdict sums up a report. A policy that reaches several reports the last in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verdict {
    /// An exception let the request past, and the policy did not run.
    Excepted,
    Allow,
    Mutate,
    Audit,
    Warn,
    Deny,
    Error,
    Timeout,
}

impl Verdict {
    pub const ALL: [Self; 8] =
        [Self::Excepted, Self::Allow, Self::Mutate, Self::Audit, Self::Warn, Self::Deny, Self::Error, Self::Timeout];

    pub fn as_str(self) -> &'static str {
        ["excepted", "allow", "mutate", "audit", "warn", "deny", "error", "timeout"][self as usize]
    }
}

impl From<Cause> for Verdict {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Error | Cause::Outage => Self::Error,
            Cause::Timeout | Cause::Overloaded => Self::Timeout,
        }
    }
}

/// A finding is one thing that a policy reports about a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Violation(Violation),
    /// This warning is shown as it is, whatever the policy's actions.
    Warning(String),
    /// One of the policy's `auditAnnotations`.
    Annotation {
        key: String,
        value: String,
    },
    /// The name of the exception that let the request past.
    Exception(String),
    /// The policy could not judge, and its `failurePolicy` is `Ignore`.
    FailedOpen(Failure),
    /// A rate limit wants a token from the bucket with this key.
    Token {
        key: Vec<u8>,
    },
    /// A custom step wants a token from a bucket that it describes itself.
    Bucket(Box<Bucket>),
    Reservation(Box<Reservation>),
}

/// A violation is one rule's objection to a request, under one of its binding's actions.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub action: Action,
    /// This is a position in the policy's bindings. It is `None` if the policy failed before it came to them.
    pub binding: Option<usize>,
    /// This is the position of the rule in the policy.
    pub rule: usize,
    /// This does not name the policy.
    pub message: String,
    pub origin: MessageOrigin,
    pub reason: Reason,
    /// With a cause, the rule gave no verdict, and its failure counts as a violation.
    pub cause: Option<Cause>,
    pub source: Source,
    pub status_cause: Option<Box<StatusCause>>,
}

/// The origin of a message tells whether it could quote the object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageOrigin {
    /// The policy's author wrote this very text.
    Literal,
    /// It is a failure's message, from which anything that could quote a Secret was left out.
    Withheld,
    Evaluated,
}

/// A source is the part of a policy that a violation comes from. kube-apiserver words each differently.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Rule,
    /// A mutation failed.
    Mutation,
    /// A mutation added a field that the object's kind does not have.
    Decoding,
    Quota,
}

/// A status cause is an entry of `details.causes` in a denial, which some clients look for.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusCause {
    pub reason: String,
    pub message: String,
    pub field: String,
}

impl Violation {
    /// Makes a denial by the first rule, with a message that may quote the object.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            action: Action::Deny,
            binding: None,
            rule: 0,
            message: message.into(),
            origin: MessageOrigin::Evaluated,
            reason,
            cause: None,
            source: Source::Rule,
            status_cause: None,
        }
    }

    pub(crate) fn of_failure(reason: Reason, Failure { message, cause, is_withheld }: Failure) -> Self {
        let reason = if cause == Cause::Overloaded { Reason::ServiceUnavailable } else { reason };
        let origin = if is_withheld { MessageOrigin::Withheld } else { MessageOrigin::Evaluated };
        Self { cause: Some(cause), origin, ..Self::new(reason, message) }
    }

    /// Tells whether the two say the same. Only an audit finding shows which rule it is from.
    pub fn repeats(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.action, it.binding, it.reason, it.cause, it.source);
        key(self) == key(other)
            && self.message == other.message
            && (self.action != Action::Audit || self.rule == other.rule)
    }
}

impl Finding {
    pub fn as_violation(&self) -> Option<&Violation> {
        if let Self::Violation(violation) = self { Some(violation) } else { None }
    }

    fn repeats(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Violation(own), Self::Violation(other)) => own.repeats(other),
            (Self::FailedOpen(own), Self::FailedOpen(other)) => own.cause == other.cause,
            _ => self == other,
        }
    }
}

/// A bucket describes a token bucket from which a request wants one token.
#[derive(Clone, Debug, PartialEq)]
pub struct Bucket {
    pub key: Vec<u8>,
    /// The time in which one token comes back.
    pub interval: Duration,
    pub burst: u32,
    /// What the client is told if it is empty.
    pub refusal: String,
}

/// A reservation is what an object will use of a quota once the request is stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reservation {
    /// This is a position in the policy's members, unless the policy is itself the quota.
    pub member: Option<usize>,
    /// Its name in the ledger.
    pub object: String,
    pub uid: String,
    /// The resource version that the request replaces; 0 for a create.
    pub base_version: u64,
    /// With keys, this is their owner.
    pub partition: String,
    pub amounts: Vec<Wanted>,
    pub keys: Vec<WantedKey>,
    /// A status update that reports what has already happened is counted and never refused.
    pub refusable: bool,
}

/// This is a key that a [`Reservation`] claims.
#[derive(Clone, Debug, PartialEq)]
pub struct WantedKey {
    pub key: String,
    /// The old object does not claim it for this owner.
    pub is_new: bool,
}

/// This is the amount that a [`Reservation`] wants under one of the quota's limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wanted {
    /// A position in the quota's limits.
    pub limit: usize,
    pub amount: u64,
    /// It is more than the old object uses in this partition.
    pub grows: bool,
}

impl Report {
    pub(crate) fn new(policy: usize) -> Self {
        Self { policy, verdict: Verdict::Allow, elapsed: Duration::ZERO, findings: Vec::new(), has_judged: false }
    }

    /// The name of the exception that let the request past, if one did.
    pub fn exception(&self) -> Option<&str> {
        if let [Finding::Exception(name)] = &self.findings[..] { Some(name) } else { None }
    }

    pub(crate) fn except(&mut self, exception: &str) {
        (self.verdict, self.findings) = (Verdict::Excepted, vec![Finding::Exception(exception.to_owned())]);
    }

    /// Tells whether the policy lacked an answer from outside.
    pub fn has_outage(&self) -> bool {
        self.findings.iter().any(|finding| match finding {
            Finding::Violation(violation) => violation.cause == Some(Cause::Outage),
            Finding::FailedOpen(failure) => failure.cause == Cause::Outage,
            _ => false,
        })
    }

    pub fn denials(&self) -> impl Iterator<Item = &Violation> {
        self.findings.iter().filter_map(Finding::as_violation).filter(|violation| violation.action == Action::Deny)
    }

    pub fn allows(&self) -> bool {
        self.denials().next().is_none()
    }

    pub(crate) fn raise(&mut self, verdict: Verdict) {
        self.verdict = self.verdict.max(verdict);
    }

    /// Takes in a later run of the same policy.
    pub(crate) fn absorb(&mut self, later: Self) {
        (self.verdict, self.elapsed) = (self.verdict.max(later.verdict), self.elapsed + later.elapsed);
        later.findings.into_iter().for_each(|finding| self.add(finding));
    }

    pub(crate) fn add(&mut self, finding: Finding) {
        if !self.findings.iter().any(|known| known.repeats(&finding)) {
            self.add_again(finding);
        }
    }

    /// Adds a finding even if the report has an equal one.
    pub(crate) fn add_again(&mut self, finding: Finding) {
        let sort = |finding: &Finding| (discriminant(finding), finding.as_violation().map(|it| it.action));
        let alike = self.findings.iter().filter(|other| sort(other) == sort(&finding)).count();
        if alike < MAX_FINDINGS || matches!(finding, Finding::Bucket(_) | Finding::Reservation(_)) {
            self.findings.push(finding);
        }
    }
}
