//! The reasons for which an evaluation is stopped.

use std::fmt;

/// A halt says why an evaluation was stopped. Unlike other errors, `||`, `&&`, `all` and `exists` never absorb these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// One expression passed its cost limit.
    Cost,
    /// A group of expressions passed their shared cost budget.
    Budget,
    Memory,
    Deadline,
    Cancelled,
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cost => "operation cancelled: actual cost limit exceeded",
            Self::Budget => {
                "validation failed due to running out of cost budget, no further validation rules will be run"
            }
            Self::Memory => "operation cancelled: memory limit exceeded",
            Self::Deadline => "operation cancelled: deadline exceeded",
            Self::Cancelled => "operation cancelled",
        })
    }
}

impl std::error::Error for Halt {}
