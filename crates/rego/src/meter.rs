//! Counts the memory of the evaluation that runs on this thread, and stops it before it passes the limit.
//!
//! Memory grows in two ways. A built-in function says ahead how much it may take, and its result is then tracked. A loop
//! adds members to a collection, and passes each to [`collect`]. Values are reference counted, so one to which only the
//! meter refers is garbage and stops counting. A policy may thus make and drop any number of large values.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use regorus::{LimitError, Value};
use tollgate_value::{Halt, memory};

use crate::Error;
use crate::size::{SLOT, shallow};

/// A function that takes less is not counted, and its result is counted only if a loop collects it.
pub(crate) const NEGLIGIBLE: usize = 4 << 10;
/// Garbage is looked for after this many bytes, or as many as were in use at the last look if that is more.
const SWEEP_BYTES: usize = 1 << 20;
/// Collected members are measured in batches of this many.
const BATCH: usize = 256;
/// The bytes that tracking one value takes.
const ENTRY: usize = 2 * size_of::<(usize, Value, usize)>();

#[derive(Default)]
struct Meter {
    /// Values that were in use at the last sweep or have been made since, with their sizes, by their addresses.
    tracked: HashMap<usize, (Value, usize)>,
    /// Members that have been collected and not yet measured.
    collected: Vec<Value>,
    /// The places in collections, which count until the evaluation ends.
    slot_bytes: usize,
    tracked_bytes: usize,
    collected_bytes: usize,
    in_use_at_sweep: usize,
    failure: Option<Error>,
}

thread_local!(static METER: RefCell<Meter> = RefCell::default());

fn references(value: &Value) -> usize {
    match value {
        Value::String(text) => Arc::strong_count(text),
        Value::Array(items) => Arc::strong_count(items),
        Value::Set(items) => Arc::strong_count(items),
        Value::Object(fields) => Arc::strong_count(fields),
        _ => 0,
    }
}

/// The bytes of a value and of the parts that nothing else refers to. Other parts are the input's, or are tracked.
fn owned_size(value: &Value) -> usize {
    let part = |part: &Value| if references(part) == 1 { owned_size(part) } else { 0 };
    shallow(value)
        + match value {
            Value::Array(items) => items.iter().map(part).sum(),
            Value::Set(items) => items.iter().map(part).sum(),
            Value::Object(fields) => fields.iter().map(|(key, value)| part(key) + part(value)).sum(),
            _ => 0,
        }
}

fn address(value: &Value) -> usize {
    match value {
        Value::String(text) => text.as_ptr().addr(),
        Value::Array(items) => Arc::as_ptr(items).addr(),
        Value::Set(items) => Arc::as_ptr(items).addr(),
        Value::Object(fields) => Arc::as_ptr(fields).addr(),
        _ => 0,
    }
}

/// The size of a value that only the meter and one holder refer to. With more holders, it may be a part of the input.
fn size_if_owned(value: &Value) -> usize {
    if references(value) == 2 { owned_size(value) } else { 0 }
}

impl Meter {
    fn total(&self) -> usize {
        self.slot_bytes + self.tracked_bytes + self.collected_bytes + ENTRY * self.tracked.len()
    }

    fn track(&mut self, value: Value) {
        if let Entry::Vacant(entry) = self.tracked.entry(address(&value)) {
            let size = size_if_owned(&value);
            self.tracked_bytes += size;
            entry.insert((value, size));
        }
    }

    fn track_collected(&mut self) {
        while let Some(member) = self.collected.pop() {
            self.track(member);
        }
        self.collected_bytes = 0;
    }

    /// Drops the garbage. What is left may have lost a holder, or be the last holder of a part, so it is measured again.
    fn sweep(&mut self) {
        self.track_collected();
        self.tracked.retain(|_, (value, _)| references(value) > 1);
        self.tracked_bytes = 0;
        for (value, size) in self.tracked.values_mut() {
            *size = size_if_owned(value).max(*size);
            self.tracked_bytes += *size;
        }
        self.in_use_at_sweep = self.total();
    }

    fn make_room(&mut self, more: usize) -> Result<(), Error> {
        let wanted = self.total().saturating_add(more);
        if wanted > memory::EVALUATION_LIMIT || wanted > self.in_use_at_sweep + self.in_use_at_sweep.max(SWEEP_BYTES) {
            self.sweep();
        }
        let wanted = self.total().saturating_add(more);
        if wanted > memory::EVALUATION_LIMIT {
            return Err(Error::Memory);
        }
        memory::reserve(wanted).map_err(|halt| if halt == Halt::Memory { Error::Memory } else { Error::Deadline })
    }
}

/// Ends the evaluation with `failure`. Any other error of a built-in function would only make its call undefined.
pub(crate) fn fail(failure: Error) -> anyhow::Error {
    METER.with_borrow_mut(|meter| _ = meter.failure.get_or_insert(failure));
    LimitError::MemoryLimitExceeded { usage: 1, limit: 1 }.into()
}

/// To be called before allocating up to `bytes`.
pub(crate) fn reserve(bytes: usize) -> Result<()> {
    if bytes <= NEGLIGIBLE { Ok(()) } else { METER.with_borrow_mut(|meter| meter.make_room(bytes)).map_err(fail) }
}

/// Runs a function that allocates up to `bytes`, and tracks its result.
#[inline]
pub(crate) fn call(bytes: usize, function: impl FnOnce() -> Result<Value>) -> Result<Value> {
    reserve(bytes)?;
    let result = function()?;
    if references(&result) == 1 && (bytes > NEGLIGIBLE || shallow(&result) > NEGLIGIBLE) {
        METER.with_borrow_mut(|meter| meter.track(result.clone()));
    }
    Ok(result)
}

/// Counts a value that is about to be added to a collection.
pub(crate) fn collect(member: &Value) -> Result<Value> {
    let room = METER.with_borrow_mut(|meter| {
        meter.slot_bytes += 2 * SLOT;
        let is_due = meter.slot_bytes % (2 * SLOT * BATCH) == 0 || meter.collected_bytes > SWEEP_BYTES;
        let room = if is_due {
            meter.track_collected();
            meter.make_room(0)
        } else {
            Ok(())
        };
        if references(member) > 0 {
            meter.collected_bytes += shallow(member);
            meter.collected.push(member.clone());
        }
        room
    });
    room.map(|()| member.clone()).map_err(fail)
}

/// A reading is what the meter says of an evaluation that has ended.
pub(crate) struct Reading {
    pub failure: Option<Error>,
    /// The evaluation made values that are too large to be left in an idle machine.
    pub is_heavy: bool,
}

/// Clears the meter.
pub(crate) fn take() -> Reading {
    METER.with_borrow_mut(|meter| {
        let reading = Reading { is_heavy: meter.total() > 64 << 10, failure: meter.failure.take() };
        meter.collected.clear();
        if meter.total() > 0 {
            *meter = Meter { collected: std::mem::take(&mut meter.collected), ..Meter::default() };
        }
        reading
    })
}
