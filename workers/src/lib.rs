//! This crate is the policy worker, a gRPC service that evaluates reviews with the engine in force. A reload replaces
//! that engine as a whole.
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
mod stream;
mod worker;

pub use server::serve;
pub use worker::Worker;
