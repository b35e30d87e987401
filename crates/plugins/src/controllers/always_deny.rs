//! AlwaysDeny.

use super::Plugin;
use crate::call::{Admission, Call};

pub(super) struct AlwaysDeny;

impl Plugin for AlwaysDeny {
    fn mutate(&self, call: &mut Call<'_>) -> Admission {
        self.validate(call)
    }

    fn validate(&self, call: &mut Call<'_>) -> Admission {
        call.forbid("admission control is denying all modifications")
    }
}
