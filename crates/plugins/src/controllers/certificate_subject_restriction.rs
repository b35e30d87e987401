//! CertificateSubjectRestriction: no client certificate for the group that RBAC cannot restrain.

use super::Plugin;
use crate::call::{Admission, Call};
use crate::objects::Fields;
use crate::objects::certificates::subjects;

pub(super) struct SubjectRestriction;

impl Plugin for SubjectRestriction {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        const SIGNER: &str = "kubernetes.io/kube-apiserver-client";
        if call.spec().text("signerName") != SIGNER {
            return Ok(());
        }
        let subjects =
            subjects(call.object).or_else(|cause| call.forbid(format_args!("failed to parse CSR: {cause}")))?;
        if subjects.iter().flat_map(|subject| &subject.organizations).any(|group| group == "system:masters") {
            return call.forbid(format_args!("use of {SIGNER} signer with system:masters group is not allowed"));
        }
        Ok(())
    }
}
