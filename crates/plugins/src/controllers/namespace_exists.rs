//! NamespaceExists.

use super::Plugin;
use crate::call::{Admission, Call};

pub(super) struct NamespaceExists;

impl Plugin for NamespaceExists {
    fn validate(&self, call: &mut Call<'_>) -> Admission {
        call.existing_namespace().map(drop)
    }
}
