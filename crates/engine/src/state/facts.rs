//! What is read from the cluster only when a review needs it.
//!
//! Evaluation never waits. It fails as if the fact could not be had, and names what it [`Want`]s. The caller may then read
//! that, and evaluate again.

use std::collections::HashMap;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tollgate_cel::Decision;
use tollgate_policy::plugins::Stored;
use tollgate_value::Document;

/// How long an authorization decision is used, whether it allows or not.
const DECISION_LIFETIME: Duration = Duration::from_secs(5);
const MAX_CACHED_BYTES: usize = 16 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Want {
    /// One that is too new for the watch.
    Namespace(String),
    /// The spec of a SubjectAccessReview, as JSON.
    Access(String),
    /// Those of an `apiVersion`.
    Schemas(String),
    /// The versions in which `resource.group` is served.
    Versions(String),
    /// One that no watch has delivered.
    Object { kind: &'static Stored, namespace: String, name: String },
    /// Those of a namespace.
    Pods(String),
    /// For an `apiVersion` and a kind, an object with its `resource` and whether that is `namespaced`.
    Mapping([String; 2]),
    /// A Namespace that is to be created.
    Provision(String),
    /// The status with which a backend answers an ImageReview.
    Images { kubeconfig: PathBuf, backoff: Duration, review: String },
}

/// Leaves out what is asked, which may be made from an object or a user's extras.
impl std::fmt::Debug for Want {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Want").field(&std::mem::discriminant(self)).finish()
    }
}

pub enum Fact {
    Namespace(Arc<Document>),
    Decision(Result<Decision, String>),
    /// It is in the [`Live`](super::Live) state now.
    Stored,
    Objects(Result<Found, String>),
}

#[derive(Clone)]
pub struct Found {
    pub objects: Vec<Arc<Document>>,
    /// How many were left out.
    pub more: usize,
}

/// `None` means that nothing was learnt.
pub type Reader = Arc<dyn Fn(Want) -> Pin<Box<dyn Future<Output = Option<Fact>> + Send>> + Send + Sync>;

/// What has been read for one review.
#[derive(Clone, Default)]
pub struct Facts {
    pub(crate) namespace: Option<Arc<Document>>,
    decisions: HashMap<String, Result<Decision, String>>,
    pub(crate) objects: HashMap<Want, Result<Found, String>>,
}

impl Facts {
    pub fn add(&mut self, want: Want, fact: Fact) {
        match (want, fact) {
            (_, Fact::Namespace(namespace)) => self.namespace = Some(namespace),
            (Want::Access(question), Fact::Decision(decision)) => drop(self.decisions.insert(question, decision)),
            (want, Fact::Objects(found)) => drop(self.objects.insert(want, found)),
            _ => {}
        }
    }

    pub(crate) fn decision(&self, question: &str) -> Option<Result<Decision, String>> {
        self.decisions.get(question).cloned()
    }
}

/// Recent authorization decisions.
#[derive(Default)]
pub struct Decisions {
    entries: HashMap<String, (Decision, Instant)>,
    bytes: usize,
}

impl Decisions {
    /// `asked` is when the question was sent.
    pub fn insert(&mut self, question: String, decision: Decision, asked: Instant) {
        let bytes = 200 + question.len() + decision.reason.len() + decision.error.len();
        if self.bytes + bytes > MAX_CACHED_BYTES {
            *self = Self::default();
        }
        self.bytes += bytes;
        self.entries.insert(question, (decision, asked));
    }

    pub(crate) fn get(&self, question: &str) -> Option<Decision> {
        self.entries.get(question).filter(|(_, asked)| asked.elapsed() < DECISION_LIFETIME).map(|(it, _)| it.clone())
    }
}
