//! Why the gateway cannot use a worker.

/// This error says why a worker did not join the fleet, or why it left.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum WorkerError {
    /// This is the message of a failure in TCP, TLS, HTTP/2 or gRPC.
    #[error("{0}")]
    Connection(String),
    #[error("connecting timed out")]
    Timeout,
    #[error("the address is not a valid URL host")]
    Address,
    #[error("it sent no routing table")]
    NoTable,
    #[error("it serves the pool {0:?}")]
    OtherPool(String),
    #[error("its connection takes no more calls")]
    Closed,
    #[error("it stopped")]
    Stopped,
}

impl From<tonic::Status> for WorkerError {
    fn from(status: tonic::Status) -> Self {
        let root = std::iter::successors(std::error::Error::source(&status), |error| error.source()).last();
        Self::Connection(root.map_or_else(|| format!("{:?}: {}", status.code(), status.message()), ToString::to_string))
    }
}
