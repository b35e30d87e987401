//! AlwaysDeny.

use super::{Call, Plugin, Ruling};

pub(super) struct AlwaysDeny;

impl Plugin for AlwaysDeny {
    fn mutate(&self, call: &mut Call<'_>) -> Ruling {
        self.validate(call)
    }

    fn validate(&self, call: &mut Call<'_>) -> Ruling {
        call.forbid("admission control is denying all modifications")
    }
}
