//! CertificateApproval.

use tollgate_value::Quoted;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::objects::Fields;
use crate::objects::certificates::may_act_for;

pub(super) struct CertificateApproval;

impl Plugin for CertificateApproval {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        let signer = call.old.get("spec").text("signerName");
        if may_act_for(call, "approve", signer)? {
            return Ok(());
        }
        call.forbid(format_args!("user not permitted to approve requests with signerName {}", Quoted(signer)))
    }
}
