//! Adoption: enforcing another engine's objects as they are stored in the cluster.
//!
//! An [`Adopter`] knows one engine's kinds. The [`Context`] turns each of those objects into policies by itself, so one that
//! is broken harms no other, and a [`Translator`] keeps the results, so a change costs only what it touches.

mod context;
mod kinds;
mod translator;

use std::fmt;
use std::sync::Arc;

use serde_json::Value as Json;

pub use self::context::{Context, Definition};
pub use self::kinds::{ForeignKind, definition};
pub use self::translator::Translator;
use super::{Loader, Output};
use crate::kinds::definitions::{AuditStatus, Condition};
use crate::{Document, Exception, FieldError, Policy, Stored};

/// An adopter knows how one engine keeps its policies in a cluster. Its `Debug` form must show all of its settings.
pub trait Adopter: fmt::Debug + Send + Sync {
    /// Lists the kinds that the engine's own installation defines.
    fn kinds(&self) -> &'static [ForeignKind];

    /// Names the API group in which the engine's objects define further kinds.
    fn defined_group(&self) -> Option<&'static str> {
        None
    }

    /// Gives the namespace and the name of a ConfigMap that has settings of the engine.
    fn config_map(&self) -> Option<(&str, &str)> {
        None
    }

    /// Gives CEL for kube-apiserver that holds for each write which could add or change a [`Task`](crate::Task).
    fn task_condition(&self) -> Option<&'static str> {
        None
    }

    fn role(&self, object: &Stored) -> Role;

    /// Translates `own` as [`DialectLoader::translate`](super::DialectLoader::translate) does.
    fn translate(&self, own: &[&Document], others: &[Document], output: &mut Output);

    /// Gives valid documents that match the same requests as a policy which does not load, so that its `failurePolicy` can
    /// decide them. The first list that loads is used. There is none for a policy that would never refuse a request.
    fn stand_ins(&self, policy: &Document) -> Vec<Vec<Document>>;

    /// Gives documents that use a setting, so that its code is compiled before a policy has to use it.
    fn trial(&self, _setting: &Document) -> Vec<Document> {
        Vec::new()
    }

    /// Gives the CustomResourceDefinition that an object needs.
    fn definition(&self, _object: &Stored) -> Option<Json> {
        None
    }

    /// Tells what is wrong with a definition that exists already, for the object that needs it.
    fn misfit(&self, _object: &Stored, _definition: &Json) -> Option<String> {
        None
    }

    /// Gives the fields of the status that the engine would write, or `None` if the kind has no status. The first of the
    /// conditions is `Ready`.
    fn status(&self, adopted: &Adopted, conditions: &[Condition]) -> Option<Json>;

    /// Gives the fields of the status that have an audit's results. A null removes a field.
    fn audit_status(&self, _object: &Stored, _audit: &AuditStatus) -> Option<Json> {
        None
    }
}

/// A role says what one of an engine's objects is for.
pub enum Role {
    /// The object is translated by itself, with the settings that are for it.
    Policy,
    /// The object is no policy unless a setting is for its kind. This says what is missing otherwise.
    Dependent(&'static str),
    /// Policies are translated with the object. It is for those of some kinds and names, in which an empty name stands
    /// for any, or without a list for all.
    Setting(Option<Vec<[String; 2]>>),
    /// The object does nothing, for this reason.
    Ignored(String),
}

/// This says which engines' objects are enforced, and how.
#[derive(Clone, Debug, Default)]
pub struct Adoption {
    pub adopters: Vec<Arc<dyn Adopter>>,
    /// Their policies only audit, and their objects are left alone.
    pub is_shadow: bool,
}

impl Adoption {
    /// Finds whose objects those of a kind are. The core group stands for the adopter that has a ConfigMap.
    pub fn adopter(&self, group: &str, kind: &str) -> Option<&Arc<dyn Adopter>> {
        self.adopters.iter().find(|adopter| {
            adopter.defined_group() == Some(group)
                || (group.is_empty() && adopter.config_map().is_some())
                || adopter.kinds().iter().any(|own| (own.group, own.kind) == (group, kind))
        })
    }

    /// Gives the API group and the resource of each kind, with `*` for the kinds that objects define.
    pub fn resources(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.adopters.iter().flat_map(|adopter| {
            let own = adopter.kinds().iter().map(|kind| (kind.group, kind.plural));
            own.chain(adopter.defined_group().map(|group| (group, "*")))
        })
    }

    pub fn translator(&self, loader: Loader) -> Translator {
        Translator::new(loader, self.clone())
    }
}

/// This is one of an engine's objects, with what was made of it.
#[derive(Debug)]
pub struct Adopted {
    pub object: Arc<Stored>,
    pub adopter: Arc<dyn Adopter>,
    /// This is a hash of all that went into it. See [`mark_of`](crate::mark_of).
    pub mark: u64,
    /// This says why it is not in force as it is written.
    pub problem: Option<Flaw>,
    pub warnings: Vec<String>,
    /// The cluster lacks the definition that it needs.
    pub lacks_definition: bool,
    pub(super) policies: Vec<Policy>,
    /// Each comes with the names of the policies that it is for.
    pub(super) exceptions: Vec<(Vec<String>, Exception)>,
}

/// A flaw keeps an adopted object from being in force.
#[derive(Clone, Debug)]
pub enum Flaw {
    /// It does not load.
    Invalid(FieldError),
    /// It is valid for its engine, does nothing in tollgate, and lets no request past by that.
    Idle(String),
}
