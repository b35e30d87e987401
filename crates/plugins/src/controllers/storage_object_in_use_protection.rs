//! StorageObjectInUseProtection. kube-controller-manager removes the finalizers.

use super::Plugin;
use crate::call::{Admission, Call};
use crate::objects::Fields;

pub(super) struct InUseProtection;

impl Plugin for InUseProtection {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        let finalizer = match call.request.resource.resource {
            "persistentvolumes" => "kubernetes.io/pv-protection",
            "persistentvolumeclaims" => "kubernetes.io/pvc-protection",
            _ => "kubernetes.io/vac-protection",
        };
        if call.object.at("metadata.finalizers").texts().all(|own| own != finalizer) {
            call.append(&["metadata", "finalizers"], finalizer)?;
        }
        Ok(())
    }
}
