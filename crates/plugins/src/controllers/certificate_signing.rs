//! CertificateSigning.

use tollgate_value::Quoted;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::objects::certificates::may_act_for;
use crate::objects::{Fields, same};

pub(super) struct CertificateSigning;

impl Plugin for CertificateSigning {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        let signer = call.old.get("spec").text("signerName");
        let is_untouched = ["status.certificate", "status.conditions"]
            .iter()
            .all(|path| same(call.old.at(path), call.object.at(path)));
        if is_untouched || may_act_for(call, "sign", signer)? {
            return Ok(());
        }
        call.forbid(format_args!("user not permitted to sign requests with signerName {}", Quoted(signer)))
    }
}
