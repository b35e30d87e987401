//! DenyServiceExternalIPs. A Service may keep those that it has.

use std::collections::HashSet;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::objects::Fields;

pub(super) struct DenyExternalIps;

impl Plugin for DenyExternalIps {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        let old: HashSet<_> = call.old.at("spec.externalIPs").texts().collect();
        if call.spec().get("externalIPs").texts().all(|address| old.contains(address)) {
            return Ok(());
        }
        call.forbid("Use of external IPs is denied by admission control")
    }
}
