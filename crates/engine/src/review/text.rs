//! The text of an AdmissionReview, which is parsed once however many evaluations it goes through.
//!
//! A review that waits for a thread or a lookup keeps its parsed form meanwhile. All waiting reviews share a bounded
//! allowance for that, and one that does not fit is parsed again when it goes on.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use self_cell::{MutBorrow, self_cell};
use tollgate_value::weight::{TooManyParts, Weight};
use tollgate_value::{Arena, Halt, Value, json, memory};

/// A review up to this size is parsed without being weighed or waiting for memory.
pub const LIGHT_REVIEW_BYTES: usize = 512 << 10;
/// An arena that grew past this is freed after the review, and a smaller one is used again.
pub(crate) const KEPT_ARENA_BYTES: usize = 256 << 10;
/// The parsed forms of all waiting reviews take at most this much.
const MAX_WAITING_BYTES: usize = 32 << 20;

static WAITING_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local!(static SPARE_ARENA: Cell<Option<Arena>> = const { Cell::new(None) });

/// This error says why a review was not read. It gives a position at most, and never the review's text.
#[derive(Debug, thiserror::Error)]
pub enum InvalidReview {
    #[error("not an AdmissionReview: {0}")]
    Malformed(String),
    #[error("the review has too many keys and values to fit in memory")]
    TooLarge,
    #[error("other reviews held the memory that this one needs")]
    NoRoom,
}

impl From<TooManyParts> for InvalidReview {
    fn from(_: TooManyParts) -> Self {
        Self::TooLarge
    }
}

/// An admission review is the JSON that kube-apiserver sent. Use the same one for every evaluation of a request.
pub struct AdmissionReview {
    text: Bytes,
    waiting: Mutex<Option<Waiting>>,
}

struct Memory {
    text: Bytes,
    arena: MutBorrow<Arena>,
}

self_cell! {
    struct Tree {
        owner: Memory,
        #[covariant]
        dependent: Value,
    }
}

/// This is a review in its parsed form.
pub(crate) struct Parsed {
    tree: Tree,
    bytes: usize,
}

struct Waiting {
    parsed: Parsed,
    _allowance: Allowance,
}

/// An allowance is a part of [`MAX_WAITING_BYTES`], which is given back when it is dropped.
struct Allowance(usize);

impl Allowance {
    fn take(bytes: usize) -> Option<Self> {
        let (before, allowance) = (WAITING_BYTES.fetch_add(bytes, Ordering::Relaxed), Self(bytes));
        (before + bytes <= MAX_WAITING_BYTES).then_some(allowance)
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        WAITING_BYTES.fetch_sub(self.0, Ordering::Relaxed);
    }
}

fn malformed(error: impl ToString) -> InvalidReview {
    InvalidReview::Malformed(error.to_string())
}

fn make_room(bytes: usize) -> Result<(), InvalidReview> {
    memory::reserve(bytes)
        .map_err(|halt| if halt == Halt::Memory { InvalidReview::TooLarge } else { InvalidReview::NoRoom })
}

impl AdmissionReview {
    pub fn new(text: impl Into<Bytes>) -> Self {
        Self { text: text.into(), waiting: Mutex::new(None) }
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Gives the parsed review, and counts its memory towards this thread's.
    pub(crate) fn open(&self) -> Result<Parsed, InvalidReview> {
        let waiting = self.waiting.lock().take();
        let parsed = match waiting {
            Some(Waiting { parsed, _allowance }) if self.text.len() > LIGHT_REVIEW_BYTES => {
                make_room(parsed.bytes).map(|()| parsed)?
            }
            Some(Waiting { parsed, .. }) => parsed,
            None => self.parse()?,
        };
        memory::keep(parsed.bytes);
        Ok(parsed)
    }

    fn parse(&self) -> Result<Parsed, InvalidReview> {
        let arena = MutBorrow::new(SPARE_ARENA.take().unwrap_or_default());
        let mut bytes = 0;
        let tree = Tree::try_new(Memory { text: self.text.clone(), arena }, |Memory { text, arena }| {
            let (text, arena) = (str::from_utf8(text).map_err(malformed)?, &*arena.borrow_mut());
            let weight = (text.len() > LIGHT_REVIEW_BYTES).then(|| Weight::of(text)).transpose()?;
            weight.iter().try_for_each(|weight| make_room(weight.parsing()))?;
            let value = json::parse(arena, text).map_err(malformed)?;
            bytes = weight.map_or(arena.allocated_bytes(), |weight| weight.parsed());
            Ok::<_, InvalidReview>(value)
        })?;
        Ok(Parsed { tree, bytes })
    }

    /// Keeps the parsed review for its next evaluation, if there is room.
    pub(crate) fn keep(&self, parsed: Parsed) {
        *self.waiting.lock() = Allowance::take(parsed.bytes).map(|allowance| Waiting { parsed, _allowance: allowance });
    }

    /// Tells where the parsed review lies in memory, if it is being kept.
    #[cfg(test)]
    pub(crate) fn kept_at(&self) -> Option<usize> {
        self.waiting.lock().as_ref().map(|waiting| std::ptr::from_ref(waiting.parsed.tree.borrow_owner()).addr())
    }
}

impl Parsed {
    pub fn value(&self) -> Value<'_> {
        *self.tree.borrow_dependent()
    }

    /// Ends the review, and leaves its arena for this thread's next one.
    pub fn recycle(self) {
        let mut arena = self.tree.into_owner().arena.into_inner();
        if arena.allocated_bytes() <= KEPT_ARENA_BYTES {
            arena.reset();
            SPARE_ARENA.set(Some(arena));
        }
    }
}

/// Runs a `job` that reads `review` into `serde_json` trees and copies them, once there is room for that.
pub fn with_room_for_trees<T>(review: &[u8], deadline: Instant, job: impl FnOnce() -> T) -> Result<T, InvalidReview> {
    let weight = Weight::of(str::from_utf8(review).map_err(malformed)?)?;
    let _scope = memory::Scope::enter(deadline);
    make_room(3 * (review.len() + weight.as_tree()))?;
    Ok(job())
}
