//! SecurityContextDeny, as it was until Kubernetes removed it.

use super::Plugin;
use crate::call::{Admission, Call};
use crate::objects::Fields;
use crate::objects::pods::containers;

pub(super) struct SecurityContextDeny;

impl Plugin for SecurityContextDeny {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        const FIELDS: [(&str, &str); 4] = [
            ("supplementalGroups", "SupplementalGroups"),
            ("seLinuxOptions", "SELinuxOptions"),
            ("runAsUser", "RunAsUser"),
            ("fsGroup", "FSGroup"),
        ];
        let owners =
            [("pod.Spec.", call.spec())].into_iter().chain(containers(call.spec()).map(|container| ("", container)));
        for (place, owner) in owners {
            if let Some((_, shown)) = FIELDS.iter().find(|(field, _)| owner.get("securityContext").has(field)) {
                return call.forbid_as_named(format_args!("{place}SecurityContext.{shown} is forbidden"));
            }
        }
        Ok(())
    }
}
