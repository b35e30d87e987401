//! A request, and what makes an answer to it right.

use std::cell::RefCell;
use std::collections::BTreeSet;

use bytes::Bytes;
use serde_json::Value;
use tollgate_rig::Reply;
use tollgate_rig::fixtures::{create, patched, sent_by};

use crate::pods;
use crate::policies::Policies;

/// An answer lists no more.
const MAX_DENIALS: usize = 100;
/// What an answer has if a failure policy decided.
const FALLBACKS: [&str; 6] =
    ["timed out", "(timeout)", ": pool '", "(no_workers)", "overloaded", "failed calling webhook"];

pub struct Case {
    pub body: Bytes,
    /// It goes here, and not to its subject's path.
    pub path: Option<&'static str>,
    expected: Expected,
    /// An answer that was found right. The load shares its cores with the servers, so it parses no second one.
    known: RefCell<Option<Bytes>>,
}

pub enum Expected {
    /// An AdmissionReview with these messages of denial.
    Denials(BTreeSet<String>),
    /// An AdmissionReview with this verdict.
    Allowed(bool),
    /// OPA's list, with violations of these constraints.
    Violations(BTreeSet<String>),
    /// kube-apiserver's status, by whether the pod is admitted.
    Created(bool),
    /// An AdmissionReview whose patch turns the first object into the second.
    Patched(Box<[Value; 2]>),
}

pub fn review(i: usize, pod: &Value) -> Bytes {
    sent_by(&format!("deployer-{i}"), create(pod)).to_string().into()
}

impl Case {
    pub fn new(body: Bytes, expected: Expected) -> Self {
        Self { body, path: None, expected, known: RefCell::default() }
    }

    pub fn sent_to(self, path: &'static str) -> Self {
        Self { path: Some(path), ..self }
    }

    pub fn reviews(policies: &Policies, pod: fn(usize) -> Value) -> Vec<Self> {
        let case = |body: Bytes| {
            let denials = policies.engine.denials(&policies.validate(&body)).map(|denial| denial.text).collect();
            Self::new(body, Expected::Denials(denials))
        };
        (0..pods::COUNT).map(|i| case(review(i, &pod(i)))).collect()
    }

    pub fn is_denied(&self) -> bool {
        match &self.expected {
            Expected::Denials(all) | Expected::Violations(all) => !all.is_empty(),
            Expected::Created(is_admitted) | Expected::Allowed(is_admitted) => !is_admitted,
            Expected::Patched(_) => false,
        }
    }

    pub fn is_answered_by(&self, reply: &Reply) -> bool {
        if self.known.borrow().as_ref() == Some(&reply.body) {
            return true;
        }
        let texts = |list: &Value, field: &str| -> BTreeSet<String> {
            list.as_array().into_iter().flatten().filter_map(|it| it[field].as_str().map(str::to_owned)).collect()
        };
        let fell_back = || FALLBACKS.iter().any(|mark| reply.text().contains(mark));
        let is_right = match &self.expected {
            Expected::Created(true) => reply.status == 201,
            Expected::Created(false) => matches!(reply.status, 401 | 403 | 413 | 422) && !fell_back(),
            _ if reply.status != 200 || fell_back() => false,
            Expected::Allowed(is_allowed) => reply.json()["response"]["allowed"] == *is_allowed,
            Expected::Patched(objects) => patched(&objects[0], &reply.json()["response"]) == objects[1],
            Expected::Violations(names) => texts(&reply.json(), "constraint") == *names,
            Expected::Denials(messages) => {
                let response = &reply.json()["response"];
                let causes = &response["status"]["details"]["causes"];
                let (given, is_cut) = (texts(causes, "message"), !causes[MAX_DENIALS - 1].is_null());
                response["allowed"] == messages.is_empty()
                    && (given == *messages || is_cut && given.is_subset(messages))
            }
        };
        if is_right {
            self.known.replace(Some(reply.body.to_vec().into()));
        }
        is_right
    }
}
