//! Gatekeeper's mutators run again and again, until a round of them changes nothing.

use serde_json::Value as Json;

use super::Draft;
use crate::evaluation::Failure;

pub(crate) struct Rounds {
    /// The positions of the mutators, in their order.
    pub members: Vec<usize>,
    /// The object as the last round left it.
    last: Option<Json>,
    count: usize,
}

impl Rounds {
    pub fn new(members: Vec<usize>) -> Self {
        Self { members, last: None, count: 0 }
    }

    /// To be called after each policy. It tells whether another round is due, or fails if they would never end.
    pub fn is_due(&mut self, position: usize, draft: &mut Draft<'_>) -> Result<bool, Failure> {
        if self.members.last() != Some(&position) || !draft.is_changed() {
            return Ok(false);
        }
        let current = draft.current()?;
        if self.last.as_ref() == Some(current) {
            return Ok(false);
        }
        (self.last, self.count) = (Some(current.clone()), self.count + 1);
        if self.count > self.members.len() + 1 {
            Err("the mutators do not converge".to_owned().into())
        } else {
            Ok(true)
        }
    }
}
