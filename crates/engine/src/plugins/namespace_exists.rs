//! NamespaceExists.

use super::{Call, Plugin, Ruling};

pub(super) struct NamespaceExists;

impl Plugin for NamespaceExists {
    fn validate(&self, call: &mut Call<'_>) -> Ruling {
        call.existing_namespace().map(drop)
    }
}
