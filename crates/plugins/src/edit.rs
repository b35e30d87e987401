//! The changes that a plugin makes to an object.

use serde_json::Value as Json;
use tollgate_value::edit::{Node, Size};
use tollgate_value::{Arena, Value};

/// A change sets a value, or appends one to a list. What is missing on the way is made.
pub(crate) struct Change<'a> {
    path: Vec<&'a str>,
    value: Value<'a>,
    appends: bool,
}

impl<'a> Change<'a> {
    pub fn new(arena: &'a Arena, path: &[&str], value: &Json, appends: bool) -> Self {
        let path = path.iter().map(|step| &*arena.alloc_str(step)).collect();
        Self { path, value: tollgate_value::json::copy(arena, value), appends }
    }

    /// Gives about the memory that the change takes.
    pub fn footprint(&self) -> usize {
        self.path.iter().map(|step| 32 + step.len()).sum::<usize>() + Size::of(self.value).bytes
    }

    /// Gives `None` if the object has another shape than the path.
    pub fn apply<'k: 'a>(&self, mut at: &mut Node<'k, 'a>) -> Option<()> {
        for step in &self.path {
            if at.is_null() {
                *at = Node::empty_map();
            }
            at = match at.items_mut().is_some() {
                true => at.items_mut()?.get_mut(step.parse::<usize>().ok()?)?,
                false => at.fields_mut()?.get_or_null(step),
            };
        }
        let value = Node::New(self.value);
        match self.appends {
            true if at.is_null() => *at = Node::List(vec![value]),
            true => at.items_mut()?.push(value),
            false => *at = value,
        }
        Some(())
    }
}
