//! Changing a JSON value without copying it.
//!
//! A [`Node`] starts as the whole value, and is opened only along the paths that are edited. [`Node::finish`] then builds
//! a new value that shares every other part with the old one. An edit that fails is dropped, and leaves nothing behind.
//!
//! The old value lives for `'k` (kept). The values that are put into it live only for `'n` (new), which is usually one
//! evaluation, and `finish` copies them.

use std::collections::BTreeMap;

use crate::text::is_same;
use crate::value::copy;
use crate::weight::{TREE_MAP, TREE_NODE};
use crate::{Arena, Entry, Map, Value, footprint};

/// A node is a value that is being edited, or a part of one. It has only JSON's types.
#[derive(Clone)]
pub enum Node<'k, 'n> {
    /// This part of the old value is unchanged.
    Kept(Value<'k>),
    New(Value<'n>),
    Map(Fields<'k, 'n>),
    List(Vec<Node<'k, 'n>>),
}

/// These are the fields of a map that has been opened for editing.
#[derive(Clone, Default)]
pub struct Fields<'k, 'n> {
    kept: Map<'k>,
    /// These hide the kept fields of the same name. `None` stands for a field that was removed.
    changes: BTreeMap<&'n str, Option<Node<'k, 'n>>>,
}

impl<'k: 'n, 'n> Fields<'k, 'n> {
    /// Opens a map of the old value.
    pub fn of(kept: Map<'k>) -> Self {
        Self { kept, changes: BTreeMap::new() }
    }

    pub fn get_mut(&mut self, name: &'n str) -> Option<&mut Node<'k, 'n>> {
        let kept = self.kept;
        self.changes.entry(name).or_insert_with(|| kept.field(name).copied().map(Node::Kept)).as_mut()
    }

    pub fn insert(&mut self, name: &'n str, value: Node<'k, 'n>) {
        self.changes.insert(name, Some(value));
    }

    /// Gives the field, after adding it as null if it was missing.
    pub fn get_or_null(&mut self, name: &'n str) -> &mut Node<'k, 'n> {
        let kept = self.kept;
        let field = self.changes.entry(name).or_insert_with(|| kept.field(name).copied().map(Node::Kept));
        field.get_or_insert(Node::NULL)
    }

    pub fn remove(&mut self, name: &'n str) -> Option<Node<'k, 'n>> {
        let kept = self.kept;
        self.changes.insert(name, None).unwrap_or_else(|| kept.field(name).copied().map(Node::Kept))
    }

    fn contains(&self, name: &str) -> bool {
        self.changes.get(name).map_or_else(|| self.kept.field(name).is_some(), Option::is_some)
    }

    fn unchanged(&self) -> impl Iterator<Item = &'k Entry<'k>> {
        // Most edits change one field of each map on their path, and comparing with its name is quicker than a search.
        let only = self.changes.keys().next().filter(|_| self.changes.len() == 1).copied();
        let is_changed = move |name| only.map_or_else(|| self.changes.contains_key(name), |only| is_same(only, name));
        self.kept.entries().iter().filter(move |(key, _)| !key.as_str().is_some_and(is_changed))
    }

    fn changed(&self) -> impl Iterator<Item = (&'n str, &Node<'k, 'n>)> {
        self.changes.iter().filter_map(|(name, value)| Some((*name, value.as_ref()?)))
    }

    fn equals(&self, other: Map<'_>) -> bool {
        let has_changes = self.changes.iter().all(|(name, own)| match (own, other.field(name)) {
            (Some(own), Some(other)) => own.equals(*other),
            (own, other) => own.is_none() && other.is_none(),
        });
        let has_the_rest = || {
            let mut unchanged = self.kept.fields().filter(|(name, _)| !self.changes.contains_key(name));
            unchanged.all(|(name, value)| other.field(name).is_some_and(|other| other.same_json(&value)))
                && other.fields().all(|(name, _)| self.contains(name))
        };
        has_changes && (Value::Map(self.kept).shares_memory(&Value::Map(other)) || has_the_rest())
    }

    fn build<'a>(&self, arena: &'a Arena, change: impl Fn(&'n str, &Node<'k, 'n>) -> Entry<'a>) -> Value<'a>
    where
        'k: 'a,
    {
        let capacity = self.kept.entries().len() + self.changes.len();
        let mut entries = bumpalo::collections::Vec::with_capacity_in(capacity, arena);
        entries.extend(self.unchanged().map(|(key, value)| -> Entry<'a> { (*key, *value) }));
        entries.extend(self.changed().map(|(name, value)| change(name, value)));
        Value::Map(Map::new(entries.into_bump_slice_mut()))
    }
}

impl<'k: 'n, 'n> Node<'k, 'n> {
    pub const NULL: Self = Self::New(Value::Null);

    pub fn empty_map() -> Self {
        Self::Map(Fields::default())
    }

    /// Gives the value of a node that has not been opened. Every scalar is such a node.
    pub fn unopened(&self) -> Option<Value<'n>> {
        match self {
            Self::Kept(value) => Some(*value),
            Self::New(value) => Some(*value),
            Self::Map(_) | Self::List(_) => None,
        }
    }

    pub fn is_null(&self) -> bool {
        self.unopened().is_some_and(|value| value.is_null())
    }

    /// Opens the node for editing, if it is a map.
    pub fn fields_mut(&mut self) -> Option<&mut Fields<'k, 'n>> {
        match self {
            Self::Kept(Value::Map(kept)) => *self = Self::Map(Fields::of(*kept)),
            Self::New(new @ Value::Map(_)) => {
                let changes = new.fields().map(|(name, value)| (name, Some(Self::New(value)))).collect();
                *self = Self::Map(Fields { kept: Map::default(), changes });
            }
            _ => {}
        }
        if let Self::Map(fields) = self { Some(fields) } else { None }
    }

    /// Opens the node for editing, if it is a list.
    pub fn items_mut(&mut self) -> Option<&mut Vec<Self>> {
        match self {
            Self::Kept(Value::List(items)) => *self = Self::List(items.iter().copied().map(Self::Kept).collect()),
            Self::New(Value::List(items)) => *self = Self::List(items.iter().copied().map(Self::New).collect()),
            _ => {}
        }
        if let Self::List(items) = self { Some(items) } else { None }
    }

    /// Tells whether the node has a field of this name and value, without opening it.
    pub fn has_field(&self, name: &str, value: Value<'_>) -> bool {
        let has = |map: Map<'_>| map.field(name).is_some_and(|own| own.same_json(&value));
        match self {
            Self::Map(Fields { kept, changes }) => match changes.get(name) {
                Some(own) => own.as_ref().is_some_and(|own| own.equals(value)),
                None => has(*kept),
            },
            other => matches!(other.unopened(), Some(Value::Map(map)) if has(map)),
        }
    }

    /// Tells whether the node is equal to a JSON value. Against the value that it was made from, only edits are visited.
    pub fn equals(&self, other: Value<'_>) -> bool {
        match (self, other) {
            (Self::Map(fields), Value::Map(other)) => fields.equals(other),
            (Self::List(items), Value::List(other)) => {
                items.len() == other.len() && items.iter().zip(other).all(|(own, other)| own.equals(*other))
            }
            _ => self.unopened().is_some_and(|own| own.same_json(&other)),
        }
    }

    /// Measures the whole node, with the parts that it shares.
    pub fn size(&self) -> Size {
        match self {
            Self::Kept(value) => Size::of(*value),
            Self::New(value) => Size::of(*value),
            Self::List(items) => Size::of_list(items.iter().map(Self::size)),
            Self::Map(fields) => {
                let kept = fields.unchanged().map(|(key, value)| (key.as_str().unwrap_or_default(), Size::of(*value)));
                Size::of_map(kept.chain(fields.changed().map(|(name, value)| (name, value.size()))))
            }
        }
    }

    /// Gives the bytes that [`Node::finish`] allocates.
    pub fn footprint(&self) -> usize {
        match self {
            Self::Kept(_) => 0,
            Self::New(value) => footprint(value, usize::MAX),
            Self::List(items) => items.iter().map(|item| size_of::<Value<'_>>() + item.footprint()).sum(),
            Self::Map(fields) => {
                let changed: usize = fields.changed().map(|(name, value)| name.len() + value.footprint()).sum();
                changed + size_of::<Entry<'_>>() * (fields.kept.entries().len() + fields.changes.len())
            }
        }
    }

    /// Gives the value as it is now, for as long as the new values live.
    pub fn view(&self, arena: &'n Arena) -> Value<'n> {
        match self {
            Self::Kept(value) => *value,
            Self::New(value) => *value,
            Self::List(items) => Value::List(arena.alloc_slice_fill_iter(items.iter().map(|item| item.view(arena)))),
            Self::Map(fields) => fields.build(arena, |name, value| (Value::String(name), value.view(arena))),
        }
    }

    /// Gives the edited value, which lives as long as the old one.
    pub fn finish(&self, arena: &'k Arena) -> Value<'k> {
        match self {
            Self::Kept(value) => *value,
            Self::New(value) => copy(arena, value),
            Self::List(items) => Value::List(arena.alloc_slice_fill_iter(items.iter().map(|item| item.finish(arena)))),
            Self::Map(fields) => {
                fields.build(arena, |name, value| (Value::String(arena.alloc_str(name)), value.finish(arena)))
            }
        }
    }
}

/// A size says how large a value is for whoever reads it into a `serde_json` tree, as the gateway does with a patch.
#[derive(Clone, Copy)]
pub struct Size {
    pub bytes: usize,
    /// This is how deep its lists and maps nest.
    pub depth: usize,
}

impl Size {
    pub fn of(value: Value<'_>) -> Self {
        match value {
            Value::List(items) => Self::of_list(items.iter().copied().map(Self::of)),
            Value::Map(_) => Self::of_map(value.fields().map(|(name, value)| (name, Self::of(value)))),
            other => Self { bytes: TREE_NODE + other.as_str().map_or(0, str::len), depth: 0 },
        }
    }

    fn of_list(items: impl Iterator<Item = Self>) -> Self {
        let add =
            |whole: Self, item: Self| Self { bytes: whole.bytes + item.bytes, depth: whole.depth.max(item.depth + 1) };
        items.fold(Self { bytes: TREE_NODE, depth: 1 }, add)
    }

    fn of_map<'a>(fields: impl Iterator<Item = (&'a str, Self)>) -> Self {
        let size =
            Self::of_list(fields.map(|(name, value)| Self { bytes: TREE_NODE + name.len() + value.bytes, ..value }));
        Self { bytes: size.bytes + if size.bytes > TREE_NODE { TREE_MAP } else { 0 }, ..size }
    }
}
