//! ClusterTrustBundleAttest.

use tollgate_value::Quoted;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::objects::certificates::may_act_for;
use crate::objects::{Fields, same_but_for};

pub(super) struct Attest;

impl Plugin for Attest {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        let signer = call.spec().text("signerName");
        let of_the_collector =
            ["metadata.ownerReferences", "metadata.finalizers", "metadata.selfLink", "metadata.managedFields"];
        if signer.is_empty()
            || same_but_for(call.old, call.object, &of_the_collector)
            || may_act_for(call, "attest", signer)?
        {
            return Ok(());
        }
        call.forbid(format_args!("user not permitted to attest for signerName {}", Quoted(signer)))
    }
}
