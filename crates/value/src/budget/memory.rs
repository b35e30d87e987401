//! Shares the process's memory between the threads that evaluate reviews.
//!
//! A thread may always use a few MiB. To use more it takes one of a few places of a larger size, and waits while they are
//! all taken. A thread only ever waits for a larger place than the one it has, so no two threads wait for each other.
//!
//! The count is of two parts: what a thread *keeps* until its review ends, such as the parsed review, and what it
//! *reserves* on top of that for the policy that is running. Outside a [`Scope`] nothing is counted.

use std::cell::Cell;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Halt;

/// The most that one evaluation of a policy may allocate, in any language.
pub const EVALUATION_LIMIT: usize = 128 << 20;
/// The most that a review and the policy that is running may take together.
pub const REVIEW_LIMIT: usize = 320 << 20;
/// What a thread may use without a place.
const UNCOUNTED: usize = 4 << 20;

/// The places of one size.
struct Places {
    bytes: usize,
    /// A thread with less time than this could not fill a place, and would overrun its turn in trying.
    least_time: Duration,
    free: Mutex<usize>,
    freed: Condvar,
}

static MEDIUM: Places = Places::new(3, 32 << 20, Duration::ZERO);
static LARGE: Places = Places::new(1, REVIEW_LIMIT, Duration::from_millis(10));

impl Places {
    const fn new(count: usize, bytes: usize, least_time: Duration) -> Self {
        Self { bytes, least_time, free: Mutex::new(count), freed: Condvar::new() }
    }

    fn take(&self, deadline: Instant) -> Result<(), Halt> {
        if deadline < Instant::now() + self.least_time {
            return Err(Halt::Deadline);
        }
        let mut free = self.free.lock();
        self.freed.wait_while_until(&mut free, |free| *free == 0, deadline);
        *free = free.checked_sub(1).ok_or(Halt::Deadline)?;
        Ok(())
    }

    fn give_back(&self) {
        *self.free.lock() += 1;
        self.freed.notify_one();
    }
}

thread_local! {
    /// How long this thread may wait for a place. It is `None` outside a scope.
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
    static KEPT: Cell<usize> = const { Cell::new(0) };
    static PLACE: Cell<Option<&'static Places>> = const { Cell::new(None) };
}

/// A scope is the time that this thread spends on one review. Drop it after the review's memory has been freed.
pub struct Scope(PhantomData<*const ()>);

impl Scope {
    /// Starts counting. The thread waits for memory until `deadline` at most.
    pub fn enter(deadline: Instant) -> Self {
        DEADLINE.set(Some(deadline));
        Self(PhantomData)
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        DEADLINE.set(None);
        KEPT.set(0);
        PLACE.take().into_iter().for_each(Places::give_back);
    }
}

/// Starts a policy's turn, in which the thread waits for memory until `deadline` at most. If the last policy took a place
/// that the review itself does not need, `free` is called to free what that policy left, and the place is given back.
pub fn begin_turn(deadline: Instant, free: impl FnOnce()) {
    DEADLINE.set(DEADLINE.get().and(Some(deadline)));
    if PLACE.get().is_some() && KEPT.get() <= UNCOUNTED {
        free();
        PLACE.take().into_iter().for_each(Places::give_back);
    }
}

/// Makes room for `bytes` beside what is kept. It fails with [`Halt::Memory`] if there can never be room, and with
/// [`Halt::Deadline`] if there is none in time.
pub fn reserve(bytes: usize) -> Result<(), Halt> {
    let total = KEPT.get().saturating_add(bytes);
    if total <= PLACE.get().map_or(UNCOUNTED, |place| place.bytes) {
        return Ok(());
    }
    let Some(deadline) = DEADLINE.get() else { return Ok(()) };
    let places = [&MEDIUM, &LARGE].into_iter().find(|places| total <= places.bytes).ok_or(Halt::Memory)?;
    places.take(deadline)?;
    PLACE.replace(Some(places)).into_iter().for_each(Places::give_back);
    Ok(())
}

/// Counts `bytes` until the review ends. Call [`reserve`] before allocating them.
pub fn keep(bytes: usize) {
    if DEADLINE.get().is_some() {
        KEPT.set(KEPT.get().saturating_add(bytes));
    }
}

/// Runs a job that frees all that it [`keep`]s before it returns.
pub fn kept_during<T>(job: impl FnOnce() -> T) -> T {
    let (before, result) = (KEPT.get(), job());
    KEPT.set(before);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_another_thread(bytes: usize) -> Result<(), Halt> {
        let reserve_there = move || {
            let _scope = Scope::enter(Instant::now() + Duration::from_millis(50));
            reserve(bytes)
        };
        std::thread::spawn(reserve_there).join().unwrap()
    }

    #[test]
    fn one_thread_at_a_time_has_the_large_place_and_others_go_on_with_less() {
        let later = Instant::now() + Duration::from_secs(60);
        let scope = Scope::enter(later);
        assert_eq!([reserve(REVIEW_LIMIT + 1), reserve(100 << 20)], [Err(Halt::Memory), Ok(())]);
        assert_eq!([100 << 20, 20 << 20].map(on_another_thread), [Err(Halt::Deadline), Ok(())]);

        begin_turn(later, || ());
        assert_eq!(*LARGE.free.lock(), 1, "the policy has ended");

        reserve(REVIEW_LIMIT).unwrap();
        keep(REVIEW_LIMIT);
        begin_turn(later, || ());
        assert_eq!((*LARGE.free.lock(), reserve(1)), (0, Err(Halt::Memory)), "the review is still there");
        drop(scope);
        assert_eq!((*LARGE.free.lock(), *MEDIUM.free.lock()), (1, 3));
    }
}
