//! This crate is the gRPC interface between the gateway and the policy workers.
//! `tollgate/worker/v1/worker.proto` documents it.

#[allow(clippy::all, clippy::unimplemented)]
mod generated {
    tonic::include_proto!("tollgate.worker.v1");
}

pub use generated::policy_worker_client::PolicyWorkerClient;
pub use generated::policy_worker_server::{PolicyWorker, PolicyWorkerServer, SERVICE_NAME};
pub use generated::*;
pub use prost::Message;

/// The largest AdmissionReview. An update of a legal ConfigMap can take 27 MiB once it is escaped.
pub const MAX_REVIEW_BYTES: usize = 32 << 20;
/// The largest gRPC message, in either direction.
pub const MAX_MESSAGE_BYTES: usize = MAX_REVIEW_BYTES + (1 << 20);
/// These are the largest messages of `ReviewMany`, where each holds up those behind it.
pub const MAX_STREAMED_REQUEST_BYTES: usize = 64 << 10;
pub const MAX_STREAMED_ANSWER_BYTES: usize = 256 << 10;

/// Leaves out the review, which may hold a Secret.
impl std::fmt::Debug for ReviewRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ReviewRequest").field("phase", &self.phase()).field("pool", &self.pool).finish_non_exhaustive()
    }
}
