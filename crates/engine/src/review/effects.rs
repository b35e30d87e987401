//! What a task's policy wants done in the cluster. Evaluating it only collects that.

use std::cell::{Cell, RefCell};

use serde_json::Value as Json;
use tollgate_policy::KindName;
use tollgate_policy::selector::Selector;
use tollgate_value::{Value, json};

use super::Review;
use crate::failure::Failure;

/// One trigger may lead to this many effects, and to objects of this size in all.
const MAX_EFFECTS: usize = 10_000;
const MAX_BYTES: usize = 32 << 20;

/// An effect is one thing that a task wants for a trigger.
#[derive(Clone)]
pub enum Effect {
    /// This object should exist in this namespace and under this name. A copy still has the metadata of its source.
    Object {
        object: Json,
        namespace: String,
        name: String,
        is_copy: bool,
    },
    /// No copies of this kind should be in the namespace, or none of this name, but those that other effects have.
    NoCopies {
        kind: String,
        namespace: String,
        name: Option<String>,
        missing_source: Option<String>,
    },
    Targets(Box<TargetQuery>),
    /// This is an RFC 6902 patch for the target.
    Patch(Vec<u8>),
}

/// A query selects the objects for one of a task's mutations.
#[derive(Clone)]
pub struct TargetQuery {
    /// This is a position in the policy's members.
    pub mutation: usize,
    pub kind: KindName,
    /// These two may have `*` and `?`. If they are empty, they stand for any.
    pub namespace: String,
    pub name: String,
    pub selector: Selector,
}

/// This is what a review has in addition when it is made up for a task.
pub(crate) struct Background {
    pub effects: RefCell<Vec<Effect>>,
    bytes_left: Cell<usize>,
    /// If the task does not act, that may be for a filter, an exception or a lookup, and not for the trigger itself.
    pub is_spared: Cell<bool>,
    /// A lookup has failed. An expression can pass over an error, and must not lead to a write by that.
    pub has_failed: Cell<bool>,
    /// The review's object is a target, and its request is about the trigger.
    pub has_target: bool,
}

impl<'a> Review<'a> {
    /// Makes this a review for a task. With the request about a `trigger`, its own is about a target.
    pub(crate) fn enter_background(&mut self, trigger: Option<Value<'a>>) {
        let (effects, is_spared, has_failed) = Default::default();
        self.background = Some(Background {
            effects,
            bytes_left: MAX_BYTES.into(),
            is_spared,
            has_failed,
            has_target: trigger.is_some(),
        });
        if let Some(request) = trigger {
            self.is_secret |= request.get("resource").get("resource").as_str() == Some("secrets");
            self.request = request;
        }
    }

    pub(crate) fn note_spared(&self) {
        self.background.iter().for_each(|it| it.is_spared.set(true));
    }

    pub(super) fn note_failed_lookup(&self) {
        self.background.iter().for_each(|it| it.has_failed.set(true));
    }

    fn background(&self) -> Result<&Background, Failure> {
        self.background.as_ref().ok_or_else(|| Failure::error("admission cannot write objects"))
    }

    /// Copies a value for an effect.
    pub fn copy_out(&self, value: Value<'_>) -> Result<Json, Failure> {
        let left = &self.background()?.bytes_left;
        let mut bytes = left.get();
        let copy =
            json::write(value, &mut bytes).map_err(|error| Failure::error(format!("an object is unusable: {error}")));
        left.set(bytes);
        copy
    }

    pub fn add_effect(&self, effect: Effect) -> Result<(), Failure> {
        let effects = &mut *self.background()?.effects.borrow_mut();
        if effects.len() == MAX_EFFECTS {
            return Err(Failure::error(format!("one trigger may lead to {MAX_EFFECTS} objects at most")));
        }
        effects.push(effect);
        Ok(())
    }
}
