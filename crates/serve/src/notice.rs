//! A notice tells the controller of a denial or an Audit finding, so that it can write an Event. A gateway has no
//! credentials for that, so it leaves the notice in the ledger as JSON.

use serde::{Deserialize, Serialize};

/// A notice is a denial or a finding on its way to becoming an Event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Notice {
    pub object: Subject,
    /// Otherwise the request was admitted, and broke policies that only audit.
    pub is_denial: bool,
    /// This is a hash of the policies' names. Notices that differ only in their message count as repeats.
    pub policies: u64,
    pub message: String,
}

/// This has the form of Kubernetes' ObjectReference.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subject {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// It is empty for an object that was never stored.
    pub uid: String,
}
