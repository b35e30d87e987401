//! Finding what is under `data`: a replacement by `with`, or else a value from outside the program, or else a rule.
//!
//! A place in `data` that has no single value yet is an `Opaque`. Its first part says what the outside has there, and the
//! rest is its path. Following keys from it builds nothing, so a lookup in a large inventory costs only what it visits.

use std::borrow::Cow;

use tollgate_value::{Entry, Opaque, Value};

use super::Machine;
use crate::values::{Heap, Outcome, Stop, entries, number_text};

/// This many parts of `data` are remembered once they have been loaded whole.
const MAX_LOADED: usize = 8;
/// The outside has a [`Found::Branch`] at a place.
const BRANCH: Value<'static> = Value::Opaque(Opaque::Data, &[]);
const NOTHING: Value<'static> = Value::Optional(None);

/// This is what a [`Data`] has at a path.
#[derive(Clone, Copy)]
pub enum Found<'a> {
    /// This is an object whose entries have to be asked for.
    Branch,
    Value(Value<'a>),
}

/// This trait gives a program the part of `data` that no rule defines. Its root is a branch.
pub trait Data {
    /// All of the path but its last part leads to a branch.
    fn get(&self, path: &[&str]) -> Option<Found<'_>>;

    /// Lists the entries of a branch, in the order of their names.
    fn entries(&self, path: &[&str]) -> Box<dyn Iterator<Item = (&str, Found<'_>)> + '_>;
}

fn part_for(found: Option<Found<'_>>) -> Value<'_> {
    found.map_or(NOTHING, |found| if let Found::Value(value) = found { value } else { BRANCH })
}

fn starts_with(path: &[Value<'_>], start: &[Value<'_>]) -> bool {
    path.len() >= start.len() && path.iter().zip(start).all(|(a, b)| a.same_json(b))
}

/// Adds a replacement, so that still no path starts with another.
pub(super) fn replace<'a>(
    heap: &mut Heap<'a>,
    all: &mut Vec<(&'a [Value<'a>], Value<'a>)>,
    path: &'a [Value<'a>],
    value: Value<'a>,
) -> Outcome<()> {
    all.retain(|(own, _)| !starts_with(own, path));
    match all.iter_mut().find(|(own, _)| starts_with(path, own)) {
        Some((own, whole)) => *whole = heap.put(Some(*whole), &path[own.len()..], value)?,
        None => all.push((path, value)),
    }
    Ok(())
}

/// Runs a job on a path as the outside names it, where a number stands for its text.
fn with_names<T>(path: &[Value<'_>], job: impl FnOnce(&[&str]) -> T) -> Option<T> {
    let names = path.iter().map(|key| key.as_str().map(Cow::from).or_else(|| number_text(key).ok()));
    let names = names.collect::<Option<Vec<_>>>()?;
    Some(job(&Vec::from_iter(names.iter().map(|name| &**name))))
}

impl<'a> Machine<'_, 'a> {
    pub(super) fn data_root(&mut self) -> Outcome<Value<'a>> {
        Ok(match self.scene.data[..] {
            [([], whole)] => whole,
            _ => Value::Opaque(Opaque::Data, if self.outside.is_some() { &[BRANCH] } else { &[NOTHING] }),
        })
    }

    /// If the caller knows what the outside has under the key, it need not be asked again.
    pub(super) fn data_child(
        &mut self,
        place: &[Value<'a>],
        key: Value<'a>,
        known: Option<Value<'a>>,
        free: usize,
    ) -> Outcome<Value<'a>> {
        self.heap.work(8)?;
        let child = self.heap.arena.alloc_slice_fill_with(place.len() + 1, |at| place.get(at).copied().unwrap_or(key));
        let (outside, path) = child.split_at_mut(1);
        let replaced = self.scene.data.iter().find(|(own, _)| starts_with(own, path));
        if let Some((_, value)) = replaced.filter(|(own, _)| own.len() == path.len()) {
            return Ok(*value);
        }
        let node = self.code.tree.find(path);
        outside[0] = match (known, place[0], self.outside) {
            (Some(known), ..) => known,
            (_, Value::Opaque(..), Some(data)) => part_for(with_names(path, |names| data.get(names)).flatten()),
            (_, value, _) => self.heap.get(&value, &key)?.unwrap_or(NOTHING),
        };
        if let Some(node) = node.filter(|node| !self.code.tree.nodes[*node].rules.is_empty()) {
            return match outside[0] {
                Value::Optional(_) | Value::Opaque(..) => {
                    self.document(self.code.unit_of[node].ok_or(Stop::Unreadable)?, &[], free)
                }
                value => Ok(value),
            };
        }
        match outside[0] {
            Value::Optional(_) if node.is_none() && replaced.is_none() => Err(Stop::Undefined),
            value if node.is_none() && replaced.is_none() && !matches!(value, Value::Opaque(..)) => Ok(value),
            _ => Ok(Value::Opaque(Opaque::Data, child)),
        }
    }

    /// Tells whether a job gives true for some entry of a place. It is given the entries in order.
    pub(super) fn any_data_child(
        &mut self,
        place: &'a [Value<'a>],
        free: usize,
        job: &mut dyn FnMut(&mut Self, Entry<'a>) -> Outcome<bool>,
    ) -> Outcome<bool> {
        let (tree, path) = (&self.code.tree, &place[1..]);
        let of_rules =
            tree.find(path).into_iter().flat_map(|node| tree.children(node)).map(|it| tree.nodes[it].path[path.len()]);
        let replaced = self.scene.data.iter().filter(|(own, _)| starts_with(own, path)).map(|(own, _)| own[path.len()]);
        let own =
            Vec::from_iter(of_rules.chain(replaced).chain(entries(&place[0]).into_iter().flatten().map(|it| it.0)));
        let data = self.outside.filter(|_| matches!(place[0], Value::Opaque(..)));
        let outside = data.and_then(|data| with_names(path, |names| data.entries(names))).into_iter().flatten();
        let outside = outside.map(|(name, found)| (Value::String(name), Some(part_for(Some(found)))));
        let keys: Box<dyn Iterator<Item = _>> = if own.is_empty() {
            Box::new(outside)
        } else {
            Box::new(
                crate::values::members(&self.heap.set_of(own.into_iter().chain(outside.map(|it| it.0)))?)?
                    .iter()
                    .map(|key| (*key, None)),
            )
        };
        let is_only_outside = self.scene.data.is_empty() && tree.find(path).is_none();
        for (key, known) in keys {
            let child = match known {
                Some(value) if is_only_outside && !matches!(value, Value::Opaque(..)) => Ok(value),
                _ => self.data_child(place, key, known, free),
            };
            match child {
                Ok(child) if job(self, (key, child))? => return Ok(true),
                Ok(_) | Err(Stop::Undefined) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    pub(super) fn load(&mut self, value: Value<'a>, free: usize) -> Outcome<Value<'a>> {
        let Value::Opaque(_, place) = value else { return Ok(value) };
        let path = Value::List(&place[1..]);
        if let Some([_, whole]) = self.scene.loaded.iter().find(|[own, _]| own.same_json(&path)) {
            return Ok(*whole);
        }
        let whole = self.whole(value, free)?;
        self.scene.loaded.truncate(MAX_LOADED - 1);
        self.scene.loaded.insert(0, [path, whole]);
        Ok(whole)
    }

    fn whole(&mut self, value: Value<'a>, free: usize) -> Outcome<Value<'a>> {
        let (Value::Opaque(_, place), mut entries) = (value, self.heap.list()) else { return Ok(value) };
        self.heap.enter()?;
        self.any_data_child(place, free, &mut |machine, (key, child)| {
            let child = machine.whole(child, free)?;
            machine.heap.work(1)?;
            machine.heap.push(&mut entries, (key, child)).map(|()| false)
        })?;
        self.heap.leave();
        self.heap.object(entries.into_bump_slice_mut(), false)
    }
}
