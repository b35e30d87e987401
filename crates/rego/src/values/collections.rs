//! Making sets and objects, and looking into any collection.

use tollgate_value::{Entry, Map, Value};

use super::heap::{Conflict, Heap, Outcome, Stop};
use super::number::as_int;
use crate::syntax::Collection;

/// These are an object's entries in the order of their keys.
pub(crate) struct Entries<'a> {
    entries: &'a [Entry<'a>],
    /// A small map keeps its entries as they were written, and these are their positions in order.
    order: Option<[u8; Map::UNSORTED_LIMIT]>,
    next: usize,
}

impl<'a> Iterator for Entries<'a> {
    type Item = &'a Entry<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        let direct = self.entries.get(self.next)?;
        self.next += 1;
        Some(self.order.as_ref().map_or(direct, |order| &self.entries[usize::from(order[self.next - 1])]))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.entries.len() - self.next, Some(self.entries.len() - self.next))
    }
}

impl ExactSizeIterator for Entries<'_> {}

pub(crate) fn entries<'a>(object: &Value<'a>) -> Outcome<Entries<'a>> {
    let (entries, is_sorted) = match *object {
        Value::Map(map) => (map.entries(), map.entries().len() > Map::UNSORTED_LIMIT),
        Value::Dictionary(entries) => (entries, true),
        _ => return Err(Stop::Undefined),
    };
    let order = (!is_sorted && !entries.is_sorted_by_key(|(key, _)| key.as_str())).then(|| {
        let mut order = std::array::from_fn(|position| position as u8);
        order[..entries.len()].sort_by_key(|position| entries[usize::from(*position)].0.as_str());
        order
    });
    Ok(Entries { entries, order, next: 0 })
}

/// Gives the items of an array or a set.
pub(crate) fn members<'a>(collection: &Value<'a>) -> Outcome<&'a [Value<'a>]> {
    if let Value::List(items) | Value::Set(items) = *collection { Ok(items) } else { Err(Stop::Undefined) }
}

impl<'a> Heap<'a> {
    pub fn set(&mut self, items: &'a mut [Value<'a>]) -> Outcome<Value<'a>> {
        self.sort(items, |item| item)?;
        let mut kept = items.len().min(1);
        for next in 1..items.len() {
            if !self.equal(&items[kept - 1], &items[next])? {
                (items[kept], kept) = (items[next], kept + 1);
            }
        }
        Ok(Value::Set(&items[..kept]))
    }

    pub fn set_of(&mut self, items: impl IntoIterator<Item = Value<'a>>) -> Outcome<Value<'a>> {
        let items = self.collect(items)?;
        self.set(items)
    }

    /// Of two entries with one key, the later counts. If keys `are_unique`, their values must be equal.
    pub fn object(&mut self, entries: &'a mut [Entry<'a>], are_unique: bool) -> Outcome<Value<'a>> {
        self.sort(entries, |(key, _)| key)?;
        let mut kept = entries.len().min(1);
        for next in 1..entries.len() {
            if !self.equal(&entries[kept - 1].0, &entries[next].0)? {
                kept += 1;
            } else if are_unique && !self.equal(&entries[kept - 1].1, &entries[next].1)? {
                return Err(Stop::Conflict(Conflict::Key));
            }
            entries[kept - 1] = entries[next];
        }
        let entries = &mut entries[..kept];
        let has_names = entries.iter().all(|(key, _)| matches!(key, Value::String(_)));
        Ok(if has_names { Value::Map(Map::new(entries)) } else { Value::Dictionary(entries) })
    }

    pub fn object_of(&mut self, entries: impl IntoIterator<Item = Entry<'a>>) -> Outcome<Value<'a>> {
        let entries = self.collect(entries)?;
        self.object(entries, false)
    }

    /// Makes an object whose keys are known names.
    pub fn record(&mut self, fields: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Outcome<Value<'a>> {
        self.object_of(fields.into_iter().map(|(name, value)| (Value::String(name), value)))
    }

    /// Gives `collection[key]`.
    #[inline]
    pub fn get(&mut self, collection: &Value<'a>, key: &Value<'a>) -> Outcome<Option<Value<'a>>> {
        Ok(match (*collection, key) {
            (Value::Map(map), Value::String(name)) => {
                self.work(name.len() / 64)?;
                map.field(name).copied()
            }
            (Value::List(items), _) => as_int(key).ok().and_then(|at| items.get(usize::try_from(at).ok()?)).copied(),
            (Value::Set(items), _) => self.search(items, |item| item, key)?.copied(),
            (Value::Dictionary(entries), _) => self.search(entries, |(key, _)| key, key)?.map(|(_, value)| *value),
            _ => None,
        })
    }

    /// Gives a copy of `object` that has `value` at the end of a path. What is not an object on the way is replaced.
    pub fn put(&mut self, object: Option<Value<'a>>, path: &[Value<'a>], value: Value<'a>) -> Outcome<Value<'a>> {
        let [key, rest @ ..] = path else { return Ok(value) };
        let object = object.filter(super::is_object).unwrap_or(Value::Map(Map::default()));
        let inner = self.get(&object, key)?;
        let inner = self.nested(0, |heap| heap.put(inner, rest, value))?;
        self.object_of(entries(&object)?.copied().chain([(*key, inner)]))
    }

    /// Gives the keys and values of any collection, in order.
    pub fn pairs(&mut self, collection: &Value<'a>) -> Outcome<&'a [Entry<'a>]> {
        Ok(match *collection {
            Value::List(items) => {
                self.collect(items.iter().enumerate().map(|(at, it)| (Value::Int(at as i64), *it)))?
            }
            Value::Set(items) => self.collect(items.iter().map(|item| (*item, *item)))?,
            _ => self.collect(entries(collection)?.copied())?,
        })
    }

    /// Makes a collection. An object's items are its keys and values in turn.
    pub fn make(&mut self, collection: Collection, items: &'a mut [Value<'a>], are_unique: bool) -> Outcome<Value<'a>> {
        match collection {
            Collection::Array => Ok(Value::List(items)),
            Collection::Set => self.set(items),
            Collection::Object => {
                let entries = self.collect(items.chunks_exact(2).map(|pair| (pair[0], pair[1])))?;
                self.object(entries, are_unique)
            }
        }
    }
}
