//! Reading which version of Kubernetes the cluster is.

use serde_json::Value as Json;

use crate::{Api, Error};

impl Api {
    /// Gives the `x` of the Kubernetes 1.x that kube-apiserver behaves as.
    pub async fn minor_version(&self) -> Result<u64, Error> {
        self.get("/version").await?.as_ref().and_then(minor).ok_or(Error::Malformed)
    }
}

/// A server can emulate an earlier version than its own, and managed clusters add a `+` to the number.
fn minor(version: &Json) -> Option<u64> {
    ["emulationMinor", "minor"].iter().find_map(|field| version[field].as_str()?.trim_end_matches('+').parse().ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_emulated_version_counts_and_a_plus_is_passed_over() {
        let versions = [json!({"minor": "35+"}), json!({"minor": "36", "emulationMinor": "34"}), json!({"minor": ""})];
        assert_eq!(versions.each_ref().map(super::minor), [Some(35), Some(34), None]);
    }
}
