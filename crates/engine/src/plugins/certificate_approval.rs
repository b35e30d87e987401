//! CertificateApproval.

use tollgate_value::Quoted;

use super::common::Fields;
use super::common::certificates::may_act_for;
use super::{Call, Plugin, Ruling};

pub(super) struct CertificateApproval;

impl Plugin for CertificateApproval {
    fn validate(&self, call: &mut Call<'_>) -> Ruling {
        let signer = call.old.get("spec").text("signerName");
        if may_act_for(call, "approve", signer)? {
            return Ok(());
        }
        call.forbid(format_args!("user not permitted to approve requests with signerName {}", Quoted(signer)))
    }
}
