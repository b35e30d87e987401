//! The rounds in which one review's evaluations name what they lack, and get it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tollgate_value::Document;

use super::{Fact, Facts, Want};

/// Each answer may lead to another question, so a review is evaluated again at most this often.
const MAX_ROUNDS: usize = 16;

/// The lookups are what has been asked and learnt for one review. Evaluate with [`Lookups::facts`], and again for as long
/// as [`Lookups::fetch`] learns something.
#[derive(Default)]
pub struct Lookups {
    facts: Option<Arc<Facts>>,
    asked: HashSet<Want>,
    rounds: usize,
}

impl Lookups {
    /// Starts with a Namespace that stands in for the request's.
    pub(crate) fn with_namespace(namespace: Option<Arc<Document>>) -> Self {
        let mut facts = Facts::default();
        facts.namespace = namespace;
        Self { facts: Some(facts.into()), ..Self::default() }
    }

    pub fn facts(&self) -> Option<&Arc<Facts>> {
        self.facts.as_ref()
    }

    /// Reads, all at once, what is `wanted` and has not been asked for yet. It tells whether anything was learnt. `read`
    /// is also given how long the policy would wait.
    pub async fn fetch<F>(&mut self, wanted: &[(Want, Duration)], read: impl Fn(Want, Duration) -> F) -> bool
    where
        F: Future<Output = Option<Fact>>,
    {
        if wanted.is_empty() || self.rounds == MAX_ROUNDS {
            return false;
        }
        self.rounds += 1;
        let mut new = wanted.to_vec();
        new.retain(|(want, _)| self.asked.insert(want.clone()));
        let reads: Vec<_> = new.iter().map(|(want, patience)| read(want.clone(), *patience)).collect();
        let mut has_learnt = false;
        for (fact, (want, _)) in join_all(reads).await.into_iter().zip(new) {
            if let Some(fact) = fact {
                Arc::make_mut(self.facts.get_or_insert_default()).add(want, fact);
                has_learnt = true;
            }
        }
        has_learnt
    }
}
