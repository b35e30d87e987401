//! DefaultStorageClass.

use tollgate_policy::plugins::STORAGE_CLASSES;
use tollgate_value::Value;

use super::common::{Fields, default_class};
use super::{Call, Plugin, Ruling};

pub(super) struct DefaultStorageClass;

impl Plugin for DefaultStorageClass {
    fn mutate(&self, call: &mut Call<'_>) -> Ruling {
        let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
        if class_of(call.object).is_none()
            && let Some(class) = default_class(call.list(STORAGE_CLASSES)?, &marks)
        {
            call.set(&["spec", "storageClassName"], class)?;
        }
        Ok(())
    }
}

/// The empty name is a choice: no class.
pub(super) fn class_of(claim: Value<'_>) -> Option<&str> {
    claim.annotation("volume.beta.kubernetes.io/storage-class").or(claim.at("spec.storageClassName").as_str())
}
