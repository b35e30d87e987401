//! DefaultStorageClass.

use tollgate_value::Value;

use super::Plugin;
use crate::call::{Admission, Call};
use crate::catalogue::STORAGE_CLASSES;
use crate::objects::{Fields, default_class};

pub(super) struct DefaultStorageClass;

impl Plugin for DefaultStorageClass {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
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
