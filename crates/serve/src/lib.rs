//! This crate has the parts that every tollgate server needs: TLS, the webhook token, listening, draining, fair queueing,
//! the operations endpoints, metrics, logs and traces.

mod drain;
pub mod gate;
pub mod listener;
pub mod logging;
pub mod metrics;
pub mod notice;
pub mod ops;
pub mod probe;
pub mod stream;
pub mod tls;
pub mod token;
pub mod trace;

pub use drain::Drain;
