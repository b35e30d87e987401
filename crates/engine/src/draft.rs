//! The object as the mutations so far have left it.

use std::cell::Cell;

use tollgate_value::diff::diff;
use tollgate_value::edit::Node;
use tollgate_value::patch::MAX_PATCH_BYTES;
use tollgate_value::{Arena, Value, memory, weight};

use crate::failure::Failure;

/// The gateway reads a patched object into a `serde_json` tree, where many small maps take a hundred times the bytes of
/// their text. So an object whose tree would be larger than this is not patched.
const MAX_TREE_BYTES: usize = 56 << 20;

/// A draft is the object under mutation. Each version of it shares all that did not change with the one before.
pub struct Draft<'k> {
    arena: &'k Arena,
    sent: Value<'k>,
    current: Value<'k>,
    /// Patches may still add this many bytes.
    budget: usize,
    /// The object is known to be small enough to be patched.
    has_room: Cell<bool>,
    /// This version of the object was found to have no two items with one key in a list.
    pub(crate) without_duplicates: Cell<Value<'k>>,
}

/// An edit is one step's change to a [`Draft`]. It has no effect unless the step returns it.
pub struct Edit<'k, 'n> {
    pub object: Node<'k, 'n>,
    /// Take the size of what the edit adds out of this.
    pub budget: usize,
}

/// A checkpoint is a version of a draft that it can go back to.
pub(crate) struct Checkpoint<'k>(Value<'k>, usize);

impl<'k> Draft<'k> {
    /// If the review `is_tiny`, its object is not weighed.
    pub(crate) fn new(arena: &'k Arena, sent: Value<'k>, is_tiny: bool) -> Self {
        let (has_room, without_duplicates) = (is_tiny.into(), Value::Null.into());
        Self { arena, sent, current: sent, budget: MAX_PATCH_BYTES, has_room, without_duplicates }
    }

    pub fn current(&self) -> Value<'k> {
        self.current
    }

    pub(crate) fn sent(&self) -> Value<'k> {
        self.sent
    }

    pub(crate) fn budget(&self) -> usize {
        self.budget
    }

    /// Starts a change to the current object.
    pub fn edit<'n>(&self) -> Result<Edit<'k, 'n>, Failure> {
        if !self.has_room.get() {
            let bytes = weight::as_tree(self.sent, MAX_TREE_BYTES);
            if bytes > MAX_TREE_BYTES {
                return Err(Failure::error("the object has too many parts to be patched"));
            }
            // An edit may open every part of the object, and the patch may have every part.
            memory::reserve(2 * bytes).map_err(Failure::of_memory)?;
            memory::keep(2 * bytes);
            self.has_room.set(true);
        }
        Ok(Edit { object: Node::Kept(self.current), budget: self.budget })
    }

    /// Takes on an edit whose new values are in `scratch`, and tells whether it changed anything.
    pub(crate) fn commit<'n>(&mut self, Edit { object, budget }: Edit<'k, 'n>, scratch: &Arena) -> Result<bool, Failure>
    where
        'k: 'n,
    {
        if object.equals(self.current) {
            return Ok(false);
        }
        // What was added is copied again for the patch, as a tree and as text.
        let bytes = object.footprint() + 2 * self.budget.saturating_sub(budget);
        memory::reserve(scratch.allocated_bytes() + bytes).map_err(Failure::of_memory)?;
        memory::keep(bytes);
        (self.current, self.budget) = (object.finish(self.arena), budget);
        Ok(true)
    }

    pub(crate) fn checkpoint(&self) -> Checkpoint<'k> {
        Checkpoint(self.current, self.budget)
    }

    pub(crate) fn restore(&mut self, Checkpoint(object, budget): Checkpoint<'k>) {
        (self.current, self.budget) = (object, budget);
    }

    pub(crate) fn is_changed(&self) -> bool {
        !self.sent.same_json(&self.current)
    }

    pub(crate) fn into_patch(self) -> Option<Vec<u8>> {
        Some(diff(self.sent, self.current))
            .filter(|patch| !patch.is_empty())
            .map(|patch| serde_json::to_vec(&patch).expect("a patch has only JSON values"))
    }
}
