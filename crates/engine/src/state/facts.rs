//! What is read from the cluster only when a review needs it.
//!
//! Evaluation never waits. It fails as if the fact could not be had, and names what it [`Want`]s. The caller may then read
//! that, and evaluate again.

use std::collections::HashMap;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use tollgate_cel::Decision;
use tollgate_policy::ParamKind;
use tollgate_policy::built_in::BuiltInKind;
use tollgate_value::{Document, Listing};

use crate::failure::Failure;
use crate::outside::{Answer, Question};

/// How long an authorization decision is used, whether it allows or not.
const DECISION_LIFETIME: Duration = Duration::from_secs(5);
const MAX_CACHED_BYTES: usize = 16 << 20;

/// A want names something that an evaluation needed and did not have.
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
    Object {
        kind: &'static BuiltInKind,
        namespace: String,
        name: String,
    },
    /// A task looks these up. `None` stands for any namespace or name.
    Objects {
        kind: ParamKind,
        namespace: Option<String>,
        name: Option<String>,
    },
    /// Those of a namespace.
    Pods(String),
    /// For an `apiVersion` and a kind, an object with its `resource` and whether that is `namespaced`.
    Mapping([String; 2]),
    /// A Namespace that is to be created.
    Provision(String),
    /// The status with which a backend answers an ImageReview.
    Images {
        kubeconfig: PathBuf,
        backoff: Duration,
        /// An answer that allows, and one that denies, may be kept this long.
        lifetimes: [Duration; 2],
        review: String,
    },
    Outside(Question),
}

/// Leaves out what is asked, which may be made from an object or a user's extras.
impl std::fmt::Debug for Want {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Want").field(&std::mem::discriminant(self)).finish()
    }
}

/// A fact is what was read for a [`Want`].
pub enum Fact {
    Namespace(Arc<Document>),
    Decision(Result<Decision, Failure>),
    /// It is in the [`Live`](super::Live) state now.
    Stored,
    Objects(Result<Found, Failure>),
    Answer(Answer),
}

/// These are the objects that one read returned.
#[derive(Clone)]
pub struct Found {
    pub objects: Arc<Listing>,
    /// How many were left out.
    pub more: usize,
}

impl Found {
    /// Makes the result of a read that left nothing out.
    pub fn all(objects: impl IntoIterator<Item = Arc<Document>>) -> Self {
        Self { objects: Arc::new(Listing::from_iter(objects)), more: 0 }
    }
}

/// A reader fetches what a [`Want`] names. It gives `None` if it learnt nothing.
pub type Reader = Arc<dyn Fn(Want) -> Pin<Box<dyn Future<Output = Option<Fact>> + Send>> + Send + Sync>;

/// The facts are all that has been read for one review.
#[derive(Clone, Default)]
pub struct Facts {
    pub(crate) namespace: Option<Arc<Document>>,
    decisions: HashMap<String, Result<Decision, Failure>>,
    objects: HashMap<Want, Result<Found, Failure>>,
    pub(crate) answers: HashMap<Question, Answer>,
}

impl Facts {
    pub fn add(&mut self, want: Want, fact: Fact) {
        match (want, fact) {
            (_, Fact::Namespace(namespace)) => self.namespace = Some(namespace),
            (Want::Access(question), Fact::Decision(decision)) => drop(self.decisions.insert(question, decision)),
            (Want::Outside(question), Fact::Answer(answer)) => drop(self.answers.insert(question, answer)),
            (want, Fact::Objects(found)) => drop(self.objects.insert(want, found)),
            _ => {}
        }
    }

    /// Gives the objects that were read for a want, or why they could not be. It is `None` until they have been asked for.
    pub fn objects(&self, want: &Want) -> Option<&Result<Found, Failure>> {
        self.objects.get(want)
    }

    pub(crate) fn decision(&self, question: &str) -> Option<Result<Decision, Failure>> {
        self.decisions.get(question).cloned()
    }
}

/// This is a cache of recent authorization decisions. When it is full, those that were used least recently go.
pub struct Decisions {
    /// Each has the time at which its question was sent.
    entries: LruCache<String, (Decision, Instant)>,
    bytes: usize,
}

fn entry_bytes(question: &str, decision: &Decision) -> usize {
    200 + question.len() + decision.reason.len() + decision.error.len()
}

impl Default for Decisions {
    fn default() -> Self {
        Self { entries: LruCache::unbounded(), bytes: 0 }
    }
}

impl Decisions {
    /// `asked` is when the question was sent.
    pub fn insert(&mut self, question: String, decision: Decision, asked: Instant) {
        self.bytes += entry_bytes(&question, &decision);
        if let Some((question, (replaced, _))) = self.entries.push(question, (decision, asked)) {
            self.bytes -= entry_bytes(&question, &replaced);
        }
        while self.bytes > MAX_CACHED_BYTES
            && let Some((question, (decision, _))) = self.entries.pop_lru()
        {
            self.bytes -= entry_bytes(&question, &decision);
        }
    }

    pub(crate) fn get(&mut self, question: &str) -> Option<Decision> {
        self.entries.get(question).filter(|(_, asked)| asked.elapsed() < DECISION_LIFETIME).map(|(it, _)| it.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_keeps_the_decisions_that_are_in_use() {
        let (mut cache, later) = (Decisions::default(), Instant::now() + Duration::from_secs(3600));
        let question = |number: usize| number.to_string() + &" ".repeat(1 << 20);
        for number in 0..40 {
            cache.insert(
                question(number),
                Decision { allowed: true, reason: String::new(), error: String::new() },
                later,
            );
            assert!(cache.get(&question(0)).is_some() && cache.bytes <= MAX_CACHED_BYTES, "after {number}");
        }
        assert_eq!([1, 39].map(|number| cache.get(&question(number)).is_some()), [false, true]);
    }
}
