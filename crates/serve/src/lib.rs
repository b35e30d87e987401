//! What every tollgate server needs and none is about: TLS, the webhook token, listening, draining, fair queueing,
//! ops endpoints, metrics, logs and traces.

mod drain;
pub mod gate;
pub mod listener;
pub mod logging;
pub mod metrics;
pub mod ops;
pub mod stream;
pub mod tls;
pub mod token;
pub mod trace;

pub use drain::Drain;
