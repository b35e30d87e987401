//! DenyServiceExternalIPs. A Service may keep those that it has.

use std::collections::HashSet;

use super::common::Fields;
use super::{Call, Plugin, Ruling};

pub(super) struct DenyExternalIps;

impl Plugin for DenyExternalIps {
    fn validate(&self, call: &mut Call<'_>) -> Ruling {
        let old: HashSet<_> = call.old.at("spec.externalIPs").texts().collect();
        if call.spec().get("externalIPs").texts().all(|address| old.contains(address)) {
            return Ok(());
        }
        call.forbid("Use of external IPs is denied by admission control")
    }
}
