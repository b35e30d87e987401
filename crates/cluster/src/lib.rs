//! All that tollgate says to kube-apiserver. No other crate has credentials.
//!
//! [`Api::watch`] follows one resource as a stream of [`Event`]s. The [`Controller`] holds a Lease and, while it does,
//! runs [`quota`] to keep the ledger true to the cluster, and `publish`, which has the `certificates` issued, the
//! [`webhooks`] registered with a `token`, and each object's status written.
//! An [`audit`] judges the objects that are stored.

mod api;
pub mod audit;
mod authorization;
mod certificates;
mod controller;
mod discovery;
mod images;
mod lease;
mod objects;
mod publish;
pub mod quota;
mod registration;
mod secret;
mod status;
mod token;
mod version;
mod watch;
pub mod webhooks;

pub use api::{Api, Error};
pub use certificates::Issuing;
pub use controller::{Controller, Counters};
pub use discovery::Wanted;
pub use images::ImageBackend;
pub use publish::{Publishing, Trust};
pub use token::{Handover, TokenSettings, TokenStore};
pub use watch::Event;
