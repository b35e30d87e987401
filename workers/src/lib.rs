//! The policy worker: a gRPC service around an engine snapshot that is swapped whole.
//!
//! [`Worker`] answers reviews and streams the routing table. [`serve`] puts it on a socket; `tollgate serve` calls it
//! directly instead.

mod account;
mod intake;
mod placement;
mod response;
mod routes;
mod saturation;
mod server;
mod slow;
mod snapshot;
mod worker;

pub use server::serve;
pub use worker::Worker;
