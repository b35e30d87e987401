//! PersistentVolumeClaimResize.

use tollgate_engine::usage::amount;

use super::Plugin;
use super::default_storage_class::class_of;
use crate::call::{Admission, Call};
use crate::catalogue::STORAGE_CLASSES;
use crate::objects::Fields;

pub(super) struct ClaimResize;

impl Plugin for ClaimResize {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        let [new, old] = [call.object, call.old].map(|claim| amount(claim.at("spec.resources.requests.storage")));
        if new <= old {
            return Ok(());
        }
        if call.old.get("status").text("phase") != "Bound" {
            return call.forbid("Only bound persistent volume claims can be expanded");
        }
        let name = class_of(call.object).filter(|name| !name.is_empty() && Some(*name) == class_of(call.old));
        let class = name.map(|name| call.find(STORAGE_CLASSES, "", name)).transpose()?.flatten();
        if class.is_some_and(|class| class.is_true("allowVolumeExpansion")) {
            return Ok(());
        }
        call.forbid("only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize")
    }
}
