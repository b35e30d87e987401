//! How much memory a review takes once it is parsed. Two bytes of JSON can become 60, so a large review is weighed first.

use tollgate_value::{Halt, memory};

use crate::evaluation::Failure;
use crate::outcome::Cause;
use crate::review::InvalidReview;

pub(crate) use tollgate_value::weight::{TREE_MAP, TREE_NODE, Weight, as_tree};

/// A review up to this size is parsed without being weighed or waiting for memory.
pub const LIGHT_REVIEW_BYTES: usize = 512 << 10;
/// Makes room for a review, or says why it cannot be parsed.
pub(crate) fn make_room(bytes: usize) -> Result<(), InvalidReview> {
    memory::reserve(bytes)
        .map_err(|halt| if halt == Halt::Memory { InvalidReview::TooLarge } else { InvalidReview::NoRoom })
}

/// Runs a `job` that reads `review` into JSON trees and copies them, once there is room for that.
pub fn with_room_for_trees<T>(
    review: &[u8],
    deadline: std::time::Instant,
    job: impl FnOnce() -> T,
) -> Result<T, InvalidReview> {
    let weight = Weight::of(str::from_utf8(review).map_err(|error| InvalidReview::Malformed(error.to_string()))?)?;
    let _scope = memory::Scope::enter(deadline);
    make_room(3 * (review.len() + weight.as_tree()))?;
    Ok(job())
}

/// Makes room for a copy that a policy needs, or gives that policy's failure.
pub(crate) fn reserve(bytes: usize) -> Result<(), Failure> {
    memory::reserve(bytes).map_err(|halt| match halt {
        Halt::Memory => {
            format!("the review and its copies would take more than {} MiB of memory", memory::REVIEW_LIMIT >> 20)
                .into()
        }
        _ => Failure { message: "evaluation timed out while it waited for memory".into(), cause: Cause::Timeout },
    })
}

impl From<tollgate_value::weight::TooManyParts> for InvalidReview {
    fn from(_: tollgate_value::weight::TooManyParts) -> Self {
        Self::TooLarge
    }
}
