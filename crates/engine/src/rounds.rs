//! Mutating policies that run again and again, until a round of them changes nothing.

use tollgate_value::Value;

use crate::draft::Draft;
use crate::failure::Failure;

pub(crate) struct Rounds<'k> {
    /// These are the positions of the policies, in their order.
    pub members: Vec<usize>,
    /// This is the object as the last round left it.
    last: Value<'k>,
    count: usize,
}

impl<'k> Rounds<'k> {
    pub fn new(members: Vec<usize>) -> Self {
        Self { members, last: Value::Null, count: 0 }
    }

    /// Call this after each policy. It tells whether another round is due, or fails if the rounds would never end.
    pub fn is_due(&mut self, position: usize, draft: &Draft<'k>) -> Result<bool, Failure> {
        if self.members.last() != Some(&position) || !draft.is_changed() || self.last.same_json(&draft.current()) {
            return Ok(false);
        }
        (self.last, self.count) = (draft.current(), self.count + 1);
        if self.count > self.members.len() + 1 { Err(Failure::error("the mutators do not converge")) } else { Ok(true) }
    }
}
