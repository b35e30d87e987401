//! Applying a JSON Patch, with the liberties that kube-apiserver takes with RFC 6902.
//!
//! There, a negative index counts from the end, `replace` also adds a missing key, `copy` takes a missing key for null,
//! and a failed `test` drops the whole patch without an error.

use json_patch::jsonptr::Pointer;

use crate::edit::{Fields, Node};
use crate::{Arena, Halt, MAX_DEPTH, Value, memory};

/// The patches to one object may add this many bytes together.
pub const MAX_PATCH_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Add,
    Remove,
    Replace,
    Move,
    Copy,
    Test,
}

const VERBS: [(&str, Verb); 6] = [
    ("add", Verb::Add),
    ("remove", Verb::Remove),
    ("replace", Verb::Replace),
    ("move", Verb::Move),
    ("copy", Verb::Copy),
    ("test", Verb::Test),
];

/// This error says why a patch cannot be applied. It may quote a path.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Unexpected kind: {0}")]
    UnknownOperation(String),
    #[error("{0} operation failed to decode from")]
    NoSource(&'static str),
    #[error("{0:?} is not a JSON pointer")]
    Pointer(String),
    #[error("{operation} operation does not apply: doc is missing path: {path:?}")]
    Missing { operation: &'static str, path: String },
    #[error("the patches add more than 32 MiB")]
    TooLarge,
    #[error("the result is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("the result is not an object")]
    NotAnObject,
    #[error(transparent)]
    Halted(#[from] Halt),
}

/// An operation is one entry of a patch.
pub struct Operation<'n> {
    name: &'static str,
    verb: Verb,
    path: Path<'n>,
    from: Path<'n>,
    value: Value<'n>,
}

#[derive(Clone, Copy)]
struct Path<'n> {
    text: &'n str,
    steps: &'n [&'n str],
}

impl<'n> Path<'n> {
    fn parse(arena: &'n Arena, text: &'n str) -> Result<Self, Error> {
        Pointer::parse(text).map_err(|_| Error::Pointer(text.to_owned()))?;
        let unescape = |step: &'n str| -> &'n str {
            match step.contains('~') {
                true => arena.alloc_str(&step.replace("~1", "/").replace("~0", "~")),
                false => step,
            }
        };
        // A longer path leads to nothing.
        let steps = text.split('/').skip(1).take(MAX_DEPTH + 1).map(unescape);
        Ok(Self { text, steps: bumpalo::collections::Vec::from_iter_in(steps, arena).into_bump_slice() })
    }
}

impl<'n> Operation<'n> {
    /// `value` must have only JSON's types. `from` is empty unless the operation moves or copies.
    pub fn new(arena: &'n Arena, op: &str, path: &'n str, from: &'n str, value: Value<'n>) -> Result<Self, Error> {
        let known = VERBS.into_iter().find(|(name, _)| *name == op);
        let (name, verb) = known.ok_or_else(|| Error::UnknownOperation(op.to_owned()))?;
        if from.is_empty() && matches!(verb, Verb::Move | Verb::Copy) {
            return Err(Error::NoSource(name));
        }
        Ok(Self { name, verb, path: Path::parse(arena, path)?, from: Path::parse(arena, from)?, value })
    }

    fn missing(&self, path: Path<'_>) -> Error {
        Error::Missing { operation: self.name, path: path.text.to_owned() }
    }
}

/// Gives the edited object, or `None` if a `test` failed. What the patch adds is taken out of `budget`. With
/// `creates_maps`, adding a label or an annotation creates its map.
pub fn apply<'k: 'n, 'n>(
    mut object: Node<'k, 'n>,
    operations: &[Operation<'n>],
    creates_maps: bool,
    budget: &mut usize,
) -> Result<Option<Node<'k, 'n>>, Error> {
    let whole_budget = *budget;
    for operation @ Operation { verb, path, from, .. } in operations {
        let source = || operation.missing(*from);
        let value = match verb {
            Verb::Move => Slot::find(&mut object, *from, false).and_then(Slot::remove).ok_or_else(source)?,
            Verb::Copy => {
                let mut slot = Slot::find(&mut object, *from, false).ok_or_else(source)?;
                let value = slot.value();
                // Each copy may double the object.
                memory::reserve(whole_budget - *budget + value.as_ref().map_or(0, |it| it.size().bytes.min(*budget)))?;
                value.map_or(Node::NULL, |value| value.clone())
            }
            _ => Node::New(operation.value),
        };
        if *verb == Verb::Add {
            prepare_metadata(&mut object, *path, creates_maps);
        }
        let (missing, inserts) = (|| operation.missing(*path), matches!(verb, Verb::Add | Verb::Move | Verb::Copy));
        let (mut slot, size) = (Slot::find(&mut object, *path, inserts).ok_or_else(missing)?, value.size());
        *budget = budget.checked_sub(size.bytes).ok_or(Error::TooLarge)?;
        if path.steps.len() + size.depth + 2 > MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        let is_in_list = matches!(slot, Slot::Item(..));
        match verb {
            Verb::Test => match slot.value() {
                None if is_in_list => return Err(missing()),
                Some(found) if found.equals(operation.value) => {}
                _ => return Ok(None),
            },
            Verb::Remove => drop(slot.remove().ok_or_else(missing)?),
            Verb::Replace if is_in_list => *slot.value().ok_or_else(missing)? = value,
            _ => slot.insert(value).ok_or_else(missing)?,
        }
    }
    if object.fields_mut().is_some() { Ok(Some(object)) } else { Err(Error::NotAnObject) }
}

/// A slot is the place that a path names. Its parent exists, and it may be empty itself.
enum Slot<'x, 'k, 'n> {
    Root(&'x mut Node<'k, 'n>),
    Field(&'x mut Fields<'k, 'n>, &'n str),
    Item(&'x mut Vec<Node<'k, 'n>>, usize),
}

impl<'x, 'k: 'n, 'n> Slot<'x, 'k, 'n> {
    /// If the caller `inserts`, the index -1 is the place after the last item.
    fn find(object: &'x mut Node<'k, 'n>, path: Path<'n>, inserts: bool) -> Option<Self> {
        let mut slot = Self::Root(object);
        for (depth, step) in path.steps.iter().enumerate() {
            let parent = slot.into_value()?;
            slot = if parent.items_mut().is_some() {
                let items = parent.items_mut()?;
                let end = items.len() + usize::from(inserts && depth + 1 == path.steps.len());
                let index = match step.parse::<isize>() {
                    _ if *step == "-" => items.len(),
                    Ok(from_the_end @ ..0) => end.checked_add_signed(from_the_end)?,
                    index => index.ok()?.unsigned_abs(),
                };
                Self::Item(items, index)
            } else {
                Self::Field(parent.fields_mut()?, step)
            };
        }
        Some(slot)
    }

    fn into_value(self) -> Option<&'x mut Node<'k, 'n>> {
        match self {
            Self::Root(node) => Some(node),
            Self::Field(fields, name) => fields.get_mut(name),
            Self::Item(items, index) => items.get_mut(index),
        }
    }

    fn value(&mut self) -> Option<&mut Node<'k, 'n>> {
        match self {
            Self::Root(node) => Some(node),
            Self::Field(fields, name) => fields.get_mut(name),
            Self::Item(items, index) => items.get_mut(*index),
        }
    }

    fn remove(self) -> Option<Node<'k, 'n>> {
        match self {
            Self::Root(_) => None,
            Self::Field(fields, name) => fields.remove(name),
            Self::Item(items, index) => (index < items.len()).then(|| items.remove(index)),
        }
    }

    fn insert(self, value: Node<'k, 'n>) -> Option<()> {
        match self {
            Self::Root(node) => *node = value,
            Self::Field(fields, name) => fields.insert(name, value),
            Self::Item(items, index) if index <= items.len() => items.insert(index, value),
            Self::Item(..) => return None,
        }
        Some(())
    }
}

/// Makes the `labels` or `annotations` map that `path` adds to. A null one always counts as empty, since a policy's
/// `has()` takes it for present.
fn prepare_metadata<'k: 'n, 'n>(object: &mut Node<'k, 'n>, path: Path<'n>, creates_maps: bool) {
    if let [.., "metadata", "labels" | "annotations", _] = path.steps
        && let parent = (Path { steps: &path.steps[..path.steps.len() - 1], ..path })
        && let Some(mut map @ Slot::Field(..)) = Slot::find(object, parent, false)
        && map.value().map_or(creates_maps, |map| map.is_null())
    {
        map.insert(Node::empty_map());
    }
}
