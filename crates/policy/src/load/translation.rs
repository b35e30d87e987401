//! Handing each dialect its documents. Loading and `tollgate convert` share this, so a converted policy is the very one
//! that its original runs as.

use std::collections::HashMap;
use std::fmt;

use super::{Draft, Loader, TaskDraft};
use crate::{Document, Error, Policy};

/// A warning is about input that is legal, and does nothing or less than it seems to.
#[derive(Clone, Debug)]
pub struct Warning {
    /// `tollgate lint` reports it under this name.
    pub check: &'static str,
    pub location: String,
    pub message: String,
}

impl Warning {
    /// Warns of something that has no effect.
    pub fn unused(Error { location, message, .. }: Error) -> Self {
        Self { check: "unbound", location, message }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.message)
    }
}

/// The output collects what the dialects make of their documents.
#[derive(Default)]
pub struct Output {
    /// These become AdmissionPolicies, which `tollgate convert` can print.
    pub drafts: Vec<Draft>,
    /// These are further objects of tollgate's own kinds, such as exceptions.
    pub documents: Vec<Document>,
    /// These have steps that an AdmissionPolicy cannot express.
    pub policies: Vec<Policy>,
    pub tasks: Vec<TaskDraft>,
    pub warnings: Vec<Warning>,
    pub refusals: Vec<Error>,
}

impl Output {
    /// Gives the value of a result, or records its error as a refusal.
    pub fn keep<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|refusal| self.refusals.push(refusal)).ok()
    }
}

/// A translation is a list of documents in which no dialect's own kinds are left.
#[derive(Default)]
pub struct Translation {
    /// The documents that belong to no dialect come first, and then the AdmissionPolicies that were made.
    pub documents: Vec<Document>,
    /// These have no document of tollgate's own kinds.
    pub policies: Vec<Policy>,
    pub warnings: Vec<Warning>,
    pub refusals: Vec<Error>,
}

impl Loader {
    /// Translates the documents of every dialect. A policy whose type is misspelt is refused here too.
    pub fn translate(&self, documents: Vec<Document>) -> Translation {
        let (documents, refusals) = self.split_off_misspelt(documents);
        let (owned, mut documents): (Vec<_>, Vec<_>) = documents.into_iter().partition(|it| self.owner(it).is_some());
        let mut output = Output { refusals, ..Output::default() };
        let owned = output.keep(self.distinct(owned)).unwrap_or_default();
        output.warnings.extend(owned.iter().filter_map(|document| self.namespace_warning(document)));
        for (position, dialect) in self.dialects.iter().enumerate() {
            let own: Vec<_> = owned.iter().filter(|document| self.owner(document) == Some(position)).collect();
            if !own.is_empty() {
                dialect.translate(&own, &documents, &mut output);
            }
        }
        for task in std::mem::take(&mut output.tasks) {
            let policy = output.keep(self.lower_task(task));
            output.policies.extend(policy);
        }
        // Objects of different kinds may share a name.
        let mut uses = HashMap::<String, usize>::new();
        let own = documents.iter().filter(|it| it.kind() == "AdmissionPolicy").map(Document::name);
        for name in own.chain(output.drafts.iter().map(|it| &*it.name)) {
            *uses.entry(name.to_owned()).or_default() += 1;
        }
        let Output { drafts, documents: made, policies, warnings, refusals, .. } = output;
        documents.extend(drafts.into_iter().map(|draft| {
            let is_ambiguous = uses[&draft.name] > 1;
            draft.finish(is_ambiguous)
        }));
        documents.extend(made);
        Translation { documents, policies, warnings, refusals }
    }
}
