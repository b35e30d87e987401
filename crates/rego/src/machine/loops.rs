//! Going through collections.
//!
//! An arena frees nothing, so a long loop could fill it with values that are no longer needed. Once a loop has taken much
//! memory, each of its rounds gets an arena of its own, and only what the round hands on is copied out of that.

use bumpalo::collections::Vec as ArenaVec;
use tollgate_value::{Arena, Entry, Value};

use super::{Machine, Memo, holds};
use crate::code::Step;
use crate::values::{Outcome, Stop, entries};

/// A loop may take this much before its rounds get arenas of their own.
const CARELESS_BYTES: usize = 8 << 20;

impl<'p, 'a> Machine<'p, 'a> {
    /// Runs `rest` for each entry, until it has found what it needs.
    pub(super) fn each(&mut self, collection: Value<'a>, is_ordered: bool, slot: usize, rest: &'p [Step<'a>]) -> Stop {
        match self.rounds(collection, is_ordered, slot, rest, true) {
            Ok(true) => Stop::Found,
            Ok(false) => Stop::Undefined,
            Err(stop) => stop,
        }
    }

    pub(super) fn every(&mut self, domain: Value<'a>, slot: usize, body: &'p [Step<'a>]) -> Outcome<()> {
        holds(!self.rounds(domain, false, slot, body, false)?)
    }

    /// Tells whether there is an entry for which it is as `wanted` that the steps have a solution.
    fn rounds(
        &mut self,
        collection: Value<'a>,
        is_ordered: bool,
        slot: usize,
        steps: &'p [Step<'a>],
        wanted: bool,
    ) -> Outcome<bool> {
        let mark = &mut self.heap.bytes();
        let mut round = |machine: &mut Self, entry| machine.round(entry, slot, steps, mark).map(|it| it == wanted);
        match collection {
            Value::List(items) => {
                for (position, item) in items.iter().enumerate() {
                    if self.round((Value::Int(position as i64), *item), slot, steps, mark)? == wanted {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            Value::Set(items) => self.any(items.iter().map(|item| (*item, *item)), round),
            Value::Map(map) if !is_ordered => self.any(map.entries().iter().copied(), round),
            Value::Opaque(_, place) => self.any_data_child(place, slot + 2, &mut round),
            _ => self.any(entries(&collection)?.copied(), round),
        }
    }

    #[inline(always)]
    fn round(
        &mut self,
        (key, value): Entry<'a>,
        slot: usize,
        steps: &'p [Step<'a>],
        mark: &mut usize,
    ) -> Outcome<bool> {
        (self.slots[self.base + slot], self.slots[self.base + slot + 1]) = (value, key);
        self.heap.work(1)?;
        if self.heap.bytes() - *mark < CARELESS_BYTES {
            self.has_solution(steps)
        } else {
            self.frugal_round(steps, mark)
        }
    }

    #[inline(always)]
    fn any(
        &mut self,
        entries: impl Iterator<Item = Entry<'a>>,
        mut round: impl FnMut(&mut Self, Entry<'a>) -> Outcome<bool>,
    ) -> Outcome<bool> {
        for entry in entries {
            if round(self, entry)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// If the round hands on much of what it made, the loop's `mark` is moved, so that the next rounds are ordinary ones.
    #[cold]
    fn frugal_round(&mut self, steps: &'p [Step<'a>], mark: &mut usize) -> Outcome<bool> {
        let (arena, before) = (Arena::new(), self.heap.bytes());
        self.heap.work((self.slots.len() + self.scene.documents.len()) / 16)?;
        let mut inner = Machine {
            heap: self.heap.inner(&arena),
            scene: self.scene.clone(),
            slots: ArenaVec::from_iter_in(self.slots.iter().copied(), &arena),
            items: Vec::new(),
            calls: Vec::new(),
            ..*self
        };
        let has_solution = inner.has_solution(steps);
        self.heap.resume(&inner.heap);
        let has_solution = has_solution?;
        self.has_returned = inner.has_returned;
        if let (None, Some(result)) = (self.result, inner.result) {
            self.result = Some(self.heap.copy(&result)?);
        }
        self.room_for_items(inner.items.len())?;
        for item in &inner.items {
            self.items.push(self.heap.copy(item)?);
        }
        self.scene.documents.resize(inner.scene.documents.len(), Memo::Unknown);
        for (own, new) in self.scene.documents.iter_mut().zip(&inner.scene.documents) {
            *own = match (*own, new) {
                (Memo::Unknown, Memo::Value(value)) => Memo::Value(self.heap.copy(value)?),
                (Memo::Unknown, Memo::Undefined) => Memo::Undefined,
                (own, _) => own,
            };
        }
        if 2 * (self.heap.bytes() - before) > arena.allocated_bytes() {
            *mark = self.heap.bytes();
        }
        Ok(has_solution)
    }
}
