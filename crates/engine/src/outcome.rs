//! What evaluating a review gives.

use std::mem::discriminant;
use std::time::Duration;

use tollgate_policy::{Action, Reason};

use crate::Want;

/// Findings of one sort that one policy may report. A selector over many params could otherwise give any number.
pub const MAX_FINDINGS: usize = 50;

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

#[derive(Debug)]
pub struct Report {
    /// A position in [`Engine::policies`](crate::Engine::policies).
    pub policy: usize,
    pub verdict: Verdict,
    pub elapsed: Duration,
    pub findings: Vec<Finding>,
}

/// Of several, a policy reports the last in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

/// Why a policy could not judge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Error,
    Timeout,
    /// It needed a thread of its own, and got none.
    Overloaded,
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        ["error", "timeout", "overloaded"][self as usize]
    }
}

impl From<Cause> for Verdict {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Error => Self::Error,
            Cause::Timeout | Cause::Overloaded => Self::Timeout,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Denial {
        message: String,
        reason: Reason,
        code: u16,
        /// `message` is all that kube-apiserver would say, with the resource and the name.
        is_whole: bool,
        /// The reason, message and field of a cause that clients look for.
        cause: Option<Box<[String; 3]>>,
    },
    Warning(String),
    /// A failed validation under the `Audit` action.
    Audit {
        message: String,
        binding: Option<String>,
        expression_index: usize,
        actions: Vec<Action>,
    },
    /// One of the policy's `auditAnnotations`.
    Annotation {
        key: String,
        value: String,
    },
    /// The name of the exception that let the request past.
    Exception(String),
    /// The policy could not judge, and its `failurePolicy` is `Ignore`.
    FailedOpen(Cause),
    /// A rate limit wants a token from the bucket with this key.
    Token {
        key: Vec<u8>,
    },
    /// A plugin wants a token.
    Bucket(Box<Bucket>),
    Reservation(Box<Reservation>),
}

impl Finding {
    pub(crate) fn denial(message: String, reason: Reason, code: u16) -> Self {
        Self::Denial { message, reason, code, is_whole: false, cause: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bucket {
    pub key: Vec<u8>,
    /// The time in which one token comes back.
    pub interval: Duration,
    pub burst: u32,
    /// What the client is told if it is empty.
    pub refusal: String,
}

/// What an object will use of a quota once the request is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    /// A position in [`Engine::native_quotas`](crate::Engine::native_quotas), unless the policy is itself the quota.
    pub native: Option<usize>,
    /// Its name in the ledger.
    pub object: String,
    pub uid: String,
    /// The resource version that the request replaces; 0 for a create.
    pub base_version: u64,
    pub partition: String,
    pub amounts: Vec<Wanted>,
    /// A status update reports what has already happened, so it is counted and never refused.
    pub refusable: bool,
}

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
        Self { policy, verdict: Verdict::Allow, elapsed: Duration::ZERO, findings: Vec::new() }
    }

    /// The name of the exception that let the request past, if one did.
    pub fn exception(&self) -> Option<&str> {
        if let [Finding::Exception(name)] = &self.findings[..] { Some(name) } else { None }
    }

    pub(crate) fn except(&mut self, exception: &str) {
        (self.verdict, self.findings) = (Verdict::Excepted, vec![Finding::Exception(exception.to_owned())]);
    }

    pub fn allows(&self) -> bool {
        !self.findings.iter().any(|finding| matches!(finding, Finding::Denial { .. }))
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
        if !self.findings.contains(&finding) {
            self.add_again(finding);
        }
    }

    /// Even if it has an equal one.
    pub(crate) fn add_again(&mut self, finding: Finding) {
        let alike = self.findings.iter().filter(|other| discriminant(*other) == discriminant(&finding)).count();
        if alike < MAX_FINDINGS || matches!(finding, Finding::Bucket(_) | Finding::Reservation(_)) {
            self.findings.push(finding);
        }
    }
}
