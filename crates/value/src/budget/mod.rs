//! Stopping an evaluation that takes too many steps, too much memory or too much time, in any language.

mod halt;
pub mod memory;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

pub use self::halt::Halt;

/// kube-apiserver allows one expression or variable this cost.
const EXPRESSION_COST_LIMIT: u64 = 1_000_000;
/// The clock is read after this many units of cost or work, which take some tens of microseconds.
const CHECK_INTERVAL: u64 = 4096;

/// The limits say when an evaluation must end, however little it has cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits<'a> {
    pub deadline: Option<Instant>,
    /// The caller sets this once nobody waits for the result.
    pub cancelled: Option<&'a AtomicBool>,
}

impl Limits<'_> {
    /// Fails if the evaluation has been cancelled, or if `now` is past the deadline.
    #[inline]
    pub fn check(&self, now: Instant) -> Result<(), Halt> {
        if self.cancelled.is_some_and(|cancelled| cancelled.load(Ordering::Relaxed)) {
            Err(Halt::Cancelled)
        } else if self.deadline.is_some_and(|deadline| now >= deadline) {
            Err(Halt::Deadline)
        } else {
            Ok(())
        }
    }
}

/// A budget counts what one evaluation has used.
///
/// *Cost* never exceeds what kube-apiserver would count, so nothing that it accepts is refused here. *Work* is time
/// that kube-apiserver does not count, and only brings the next check forward.
#[derive(Clone, Copy)]
pub struct Budget<'a> {
    limits: Limits<'a>,
    /// The bytes that were allocated before the evaluation began.
    memory_floor: usize,
    memory_limit: usize,
    /// The evaluation ends after this many more checks, whether cost or work has led to them.
    checks_left: u64,
    /// The three marks below are values of `spent`.
    spent: u64,
    next_check: u64,
    expression_end: u64,
    group_end: u64,
}

impl<'a> Budget<'a> {
    /// `allocated` is the size of the evaluation's arena at its start.
    #[inline]
    pub fn new(limits: Limits<'a>, allocated: usize) -> Self {
        Self {
            limits,
            memory_floor: allocated,
            memory_limit: memory::EVALUATION_LIMIT,
            checks_left: u64::MAX,
            spent: 0,
            next_check: CHECK_INTERVAL,
            expression_end: EXPRESSION_COST_LIMIT,
            group_end: u64::MAX,
        }
    }

    /// Makes a budget for a language that has one limit on the cost of a whole evaluation.
    #[inline]
    pub fn with_cost_limit(limits: Limits<'a>, allocated: usize, cost: u64) -> Self {
        Self { expression_end: cost, ..Self::new(limits, allocated) }
    }

    /// Lowers the limits to about this many units of cost and work together, and to this many bytes.
    pub fn confined(self, units: u64, bytes: usize) -> Self {
        Self { checks_left: units / CHECK_INTERVAL, memory_limit: bytes, ..self }
    }

    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// Takes on what a copy of this budget has spent.
    pub fn catch_up(&mut self, copy: &Budget<'_>) {
        (self.spent, self.next_check) = (copy.spent, copy.next_check);
    }

    /// Gives the expressions that run from now on this cost to share.
    #[inline]
    pub fn begin_group(&mut self, cost: u64) {
        self.group_end = self.spent.saturating_add(cost);
    }

    /// Starts counting the cost of an expression, and gives what the one before it had left.
    #[inline]
    pub fn begin_expression(&mut self) -> u64 {
        let left = self.expression_end.saturating_sub(self.spent);
        self.expression_end = self.spent + EXPRESSION_COST_LIMIT;
        left
    }

    /// Goes back to an expression that another one interrupted. `left` is what [`Budget::begin_expression`] gave.
    #[inline]
    pub fn resume_expression(&mut self, left: u64) {
        self.expression_end = self.spent + left;
    }

    #[inline]
    pub fn add_cost(&mut self, cost: u64) {
        self.spent = self.spent.saturating_add(cost);
    }

    /// Counts work, and tells whether it is time to call [`Budget::check`].
    #[inline]
    pub fn add_work(&mut self, work: u64) -> bool {
        self.next_check = self.next_check.saturating_sub(work);
        self.spent >= self.next_check
    }

    /// Makes sure that the evaluation's arena may grow to `allocated` bytes.
    #[cold]
    pub fn make_room(&self, allocated: usize) -> Result<(), Halt> {
        if allocated - self.memory_floor > self.memory_limit { Err(Halt::Memory) } else { memory::reserve(allocated) }
    }

    /// Fails if any limit has been passed. `allocated` is the size of the evaluation's arena now.
    #[cold]
    pub fn check(&mut self, allocated: usize) -> Result<(), Halt> {
        if self.spent > self.expression_end {
            return Err(Halt::Cost);
        }
        if self.spent > self.group_end || self.checks_left == 0 {
            return Err(Halt::Budget);
        }
        self.checks_left -= 1;
        self.make_room(allocated)?;
        self.limits.check(Instant::now())?;
        self.next_check = self.spent + CHECK_INTERVAL;
        Ok(())
    }
}
