//! Loading documents as a [`Set`] of policies.
//!
//! The [`Loader`] knows tollgate's own kinds and the native ones. Each [`DialectLoader`] adds further kinds, which it
//! either rewrites as AdmissionPolicies or builds policies from directly.

pub mod adoption;
mod dialect;
mod draft;
mod metadata;
mod misspelling;
mod native;
mod scope;
mod set;
pub mod targets;
mod tasks;
mod tenancy;
mod translation;

pub use self::dialect::{ApiGroup, DialectLoader};
pub use self::draft::{Draft, mutates, part_name};
pub use self::misspelling::is_near;
pub use self::scope::refuse_namespace;
pub use self::set::{Additions, Other, Set};
pub use self::tasks::TaskDraft;
pub use self::tenancy::NOT_APPROVED;
pub use self::translation::{Output, Translation, Warning};
use crate::kinds::{NATIVE_GROUP, OWN_GROUP};
use crate::{Document, Error, files};

const BUILT_IN_GROUPS: [ApiGroup; 2] = [
    ApiGroup {
        name: NATIVE_GROUP,
        version: "v1",
        distinctive_kinds: &[
            "MutatingAdmissionPolicy",
            "MutatingAdmissionPolicyBinding",
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
        ],
    },
    ApiGroup { name: OWN_GROUP, version: "v1", distinctive_kinds: &["AdmissionPolicy"] },
];

/// A loader turns documents into policies, with the help of some dialects.
#[derive(Clone, Default)]
pub struct Loader {
    dialects: Vec<&'static dyn DialectLoader>,
}

impl Loader {
    pub fn new(dialects: impl IntoIterator<Item = &'static dyn DialectLoader>) -> Self {
        Self { dialects: dialects.into_iter().collect() }
    }

    /// Loads the documents of policy files. The first that is invalid is an error.
    pub fn load(&self, files: Vec<Document>) -> Result<Set, Error> {
        self.merge(files, &Additions::default())
    }

    /// Drops the objects that a test suite among the documents names as its samples.
    pub fn without_samples(&self, documents: Vec<Document>) -> Vec<Document> {
        files::without_samples(documents, |document| self.is_in_a_policy_group(document))
    }

    fn api_groups(&self) -> impl Iterator<Item = &'static ApiGroup> {
        BUILT_IN_GROUPS.iter().chain(self.dialects.iter().flat_map(|dialect| dialect.api_groups()))
    }

    fn is_in_a_policy_group(&self, document: &Document) -> bool {
        let own = document.group();
        self.api_groups().any(|group| group.name == own)
    }

    /// Gives the position of the dialect that a document belongs to.
    fn owner(&self, document: &Document) -> Option<usize> {
        self.dialects.iter().position(|dialect| dialect.owns(document)).filter(|_| !document.is_for_a_tool())
    }
}
