//! All that tollgate says to kube-apiserver. No other crate has credentials.
//!
//! [`Api::watch`] follows one resource as a stream of [`Event`]s. The [`Controller`] holds a Lease and, while it does,
//! runs [`quota`] to keep the ledger true to the cluster.

mod api;
mod controller;
mod discovery;
mod lease;
pub mod quota;
mod status;
mod watch;

pub use api::{Api, Error};
pub use controller::{Controller, Counters};
pub use discovery::Wanted;
pub use watch::Event;
