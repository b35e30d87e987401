//! What the controller writes about tollgate's own objects.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

/// This is the state of the object, as the controller last saw it.
#[derive(Default, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The metadata.generation that this is about.
    pub observed_generation: i64,
    /// `Ready` is true while the object is in force as written. `Warning` is there while something else needs attention.
    pub conditions: Vec<Condition>,
    /// The settings that `kubectl get` shows, with their defaults filled in.
    pub shown: BTreeMap<String, String>,
}

/// The state of the policy, as the controller last saw it.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "its two parts are written apart")]
pub(super) struct PolicyStatus {
    #[serde(flatten)]
    status: Status,
    audit: Option<AuditStatus>,
}

/// This is what the last scheduled audit found among the stored objects.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AuditStatus {
    /// The metadata.generation that this is about.
    pub observed_generation: i64,
    /// When the audit ended.
    pub time: String,
    /// The objects that the policy applied to.
    pub objects: u64,
    /// Those that it denies, or would under Deny. Absent if none was found and something could not be listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub violations: Option<u64>,
    /// The messages that those objects got together.
    #[serde(skip)]
    pub messages: u64,
    /// Those that it could not judge.
    pub errors: u64,
    /// Those that an exception lets past.
    pub excepted: u64,
    /// The first 20 violations and errors.
    pub sample: Vec<AuditSample>,
    /// What could not be listed, and so is missing from the counts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unlisted: Vec<String>,
}

/// This is one stored object that breaks the policy.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct AuditSample {
    #[serde(skip)]
    pub api_version: String,
    /// These are the messages one by one.
    #[serde(skip)]
    pub messages: Vec<String>,
    /// The object's kind.
    pub kind: String,
    /// The object's namespace; empty if it has none.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// What the policy says of it.
    pub message: String,
}

/// This is what the stored objects use, as the controller last saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaStatus {
    /// The metadata.generation that this is about.
    pub observed_generation: i64,
    /// The limits in force; with overrides, each is that of the partition which is nearest to it.
    pub hard: BTreeMap<String, String>,
    /// Usage; with partitions, that of the one which is nearest to each limit. Absent while it is unknown.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub used: BTreeMap<String, String>,
    /// Used against hard, in one line.
    pub summary: String,
    /// The 100 fullest partitions, fullest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<PartitionStatus>,
    /// How many partitions use anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_count: Option<usize>,
    /// `Ready` is true while the quota is counted and enforced as written.
    pub conditions: Vec<Condition>,
}

/// This is what one namespace may know of a ClusterQuota that binds it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaUsageStatus {
    /// The limits in force.
    pub hard: BTreeMap<String, String>,
    /// What counts against those limits, in all namespaces that share them. With several partitions, that of the fullest.
    pub used: BTreeMap<String, String>,
    /// What the objects in this namespace use.
    pub used_here: BTreeMap<String, String>,
    /// Used against hard, in one line.
    pub summary: String,
    /// The partitions in which this namespace counts, up to 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<PartitionStatus>,
}

/// This is what the stored objects of one partition use.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct PartitionStatus {
    /// A value of partitionBy.
    pub key: String,
    /// Usage under this key.
    pub used: BTreeMap<String, String>,
    /// The limits of this partition, if the quota has overrides.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hard: BTreeMap<String, String>,
}

/// This is what the stored objects claim, as the controller last saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UniquenessStatus {
    /// The metadata.generation that this is about.
    pub observed_generation: i64,
    /// How many keys have an owner. Absent while it is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<usize>,
    /// How many keys have several owners. Absent while it is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conflict_count: Option<usize>,
    /// The first 20 of those keys.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
    /// `Ready` is true while the keys are known and the policy is enforced as written.
    pub conditions: Vec<Condition>,
}

/// This is a key that stored objects of several owners claim.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Conflict {
    /// The key.
    pub key: String,
    /// Up to five of its owners.
    pub owners: Vec<String>,
}

/// A condition is one aspect of the object's state.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// `Ready` or `Warning`.
    pub r#type: String,
    /// `True` or `False`.
    pub status: String,
    /// One word for the state.
    pub reason: String,
    /// The state in a sentence.
    pub message: String,
    /// The metadata.generation that this is about.
    pub observed_generation: i64,
    /// When the status last changed.
    pub last_transition_time: String,
}

impl Condition {
    /// Whoever writes it sets the time.
    pub fn ready(is_ready: bool, reason: &str, message: String, observed_generation: i64) -> Self {
        let status = if is_ready { "True" } else { "False" }.into();
        Self {
            r#type: "Ready".into(),
            status,
            reason: reason.into(),
            message,
            observed_generation,
            last_transition_time: String::new(),
        }
    }
}
