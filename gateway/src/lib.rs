//! This crate is the HTTPS server that kube-apiserver calls. It knows no policy and has no Kubernetes credentials.
//!
//! A request passes `front` (HTTP) and `envelope` (what it is about). `routes` names the pools that want it, `admit`
//! calls them through `pool` within one deadline, `charge` takes their charges to the ledger, and `answer` merges what
//! they say into one AdmissionReview. `observe` counts, logs and traces it. `workloads` takes the pod of a workload the
//! same way ahead of time.

mod admit;
mod answer;
mod body;
mod charge;
mod draft;
mod envelope;
mod front;
mod observe;
mod pool;
mod probe;
mod routes;
mod workloads;

pub use envelope::{Envelope, InvalidEnvelope};
pub use front::{Gateway, Settings};
pub use observe::{DecisionLog, Recorder};
pub use pool::{Fleet, InvalidTarget, Target, WorkerError};
