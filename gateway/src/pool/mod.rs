//! Worker pools: finding workers, holding a connection to each, choosing one for a call, and another if it fails.

mod balance;
mod call;
mod discovery;
mod error;
mod fleet;
mod health;
mod holdings;
mod link;
mod meters;
mod stream;
mod tables;
mod view;

use std::error::Error;
use std::fmt;

pub use discovery::{InvalidTarget, Target};
pub use error::WorkerError;
pub use fleet::Fleet;
pub(crate) use view::View;

/// Why a pool gave no answer.
#[derive(Clone, Debug)]
pub(crate) enum Failure {
    NoWorkers,
    /// The connection was closing, and the worker never saw the call.
    Refused,
    Timeout,
    Overloaded,
    Broken(tonic::Code),
    BadAnswer(&'static str),
    /// The fault is the caller's.
    InvalidReview(String),
    /// No worker could hold the review in memory, so no other is asked.
    TooLarge,
}

impl Failure {
    /// One word, for metrics and annotations.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::NoWorkers | Self::Refused => "no_workers",
            Self::Timeout => "timeout",
            Self::Overloaded => "overloaded",
            Self::Broken(_) | Self::BadAnswer(_) | Self::InvalidReview(_) | Self::TooLarge => "error",
        }
    }
}

/// It follows the name of the pool.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoWorkers | Self::Refused => f.write_str("has no workers"),
            Self::Timeout => f.write_str("did not answer before the deadline"),
            Self::Overloaded => f.write_str("is overloaded"),
            Self::Broken(code) => write!(f, "failed with gRPC status {code:?}"),
            Self::BadAnswer(problem) => write!(f, "gave an unusable answer: {problem}"),
            Self::InvalidReview(_) => f.write_str("could not read the review"),
            Self::TooLarge => f.write_str("refused the review, which has too many keys and values to fit in memory"),
        }
    }
}

impl From<tonic::Status> for Failure {
    fn from(status: tonic::Status) -> Self {
        match status.code() {
            tonic::Code::InvalidArgument => Self::InvalidReview(status.message().to_owned()),
            tonic::Code::OutOfRange => Self::TooLarge,
            tonic::Code::ResourceExhausted => Self::Overloaded,
            _ if std::iter::successors(status.source(), |&error| error.source()).any(is_refusal) => Self::Refused,
            code => Self::Broken(code),
        }
    }
}

/// hyper cancels a request that it has not sent, and a GOAWAY fails only the streams that its sender has not taken.
fn is_refusal(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref().is_some_and(hyper::Error::is_canceled)
        || error.downcast_ref::<h2::Error>().is_some_and(|error| {
            error.is_go_away() && error.is_remote() && error.reason() == Some(h2::Reason::NO_ERROR)
        })
}
