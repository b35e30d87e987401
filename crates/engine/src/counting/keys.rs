//! The keys that an object claims under a UniquenessPolicy.

use std::collections::BTreeSet;

use tollgate_cel::{Expect, Program};
use tollgate_policy::matching::Operation;
use tollgate_policy::quota::Quota;
use tollgate_policy::{FieldError, Reason};
use tollgate_value::Value;

use super::charge::{entry, evaluate, is_refusable, object_expression};
use super::{partition_name, visible};
use crate::evaluator::{Call, Compiler, Evaluator, OBJECT};
use crate::failure::Failure;
use crate::findings::{Finding, Reservation, Source, Violation, WantedKey};

/// Redis serves nobody else while it works on one request.
const MAX_KEYS: usize = 1000;
pub(super) const MAX_KEY_BYTES: usize = 1024;

/// This evaluator works out the keys that an object claims, and their owner.
pub(crate) struct KeyCharger {
    quota: Quota,
    pub(super) keys: Program,
    pub(super) owner: Option<Program>,
}

/// Gives the keys in the result of `spec.keys`, however many they are.
pub(super) fn keys_in(result: Value<'_>) -> Result<BTreeSet<&str>, Failure> {
    let wrong =
        |found: Value<'_>| Failure::error(format!("keys must give a list of strings, and gave {}", found.type_name()));
    if !matches!(result, Value::List(_)) {
        return Err(wrong(result));
    }
    result.items().iter().map(|item| item.as_str().ok_or_else(|| wrong(*item))).collect()
}

impl KeyCharger {
    pub fn new(quota: &Quota, keys: &str, compiler: &mut Compiler<'_>) -> Result<Self, FieldError> {
        let owner = quota.partition_by.as_ref().map(|it| object_expression(compiler, "spec.owner", it, Expect::Any));
        let keys = object_expression(compiler, "spec.keys", keys, Expect::Any)?;
        Ok(Self { quota: quota.clone(), keys, owner: owner.transpose()? })
    }

    /// The owner is `None` if the object is its own, or claims nothing.
    fn claims<'f>(
        &'f self,
        call: &mut Call<'f>,
        object: Value<'f>,
    ) -> Result<(BTreeSet<&'f str>, Option<String>), Failure> {
        let resource = call.turn.review.attributes.resource.to_string();
        call.frame.set_input(OBJECT, visible(call.arena, &resource, object));
        let keys = keys_in(evaluate(call, &self.keys, self.quota.keys.as_ref().map(|it| &*it.expression))?)?;
        let Some(owner) = self.owner.as_ref().filter(|_| !keys.is_empty()) else { return Ok((keys, None)) };
        Ok((keys, Some(partition_name("owner", evaluate(call, owner, self.quota.partition_by.as_deref())?)?)))
    }
}

impl Evaluator for KeyCharger {
    fn validate<'f>(&'f self, call: &mut Call<'f>) -> Result<(), Failure> {
        let review = call.turn.review;
        let (keys, owner) = self.claims(call, review.object)?;
        // If the old object's keys are unknown, all are checked.
        let old = (review.attributes.operation == Operation::Update).then(|| self.claims(call, review.old_object));
        let had = old.and_then(Result::ok).filter(|(_, old_owner)| *old_owner == owner).unwrap_or_default().0;
        if keys.is_subset(&had) {
            return Ok(());
        }
        // These are violations and not failures, so that `failurePolicy: Ignore` lets nothing pass unchecked.
        let entry = match entry(review)? {
            _ if keys.len() > MAX_KEYS => {
                Err(format!("the object claims {} keys, and may claim {MAX_KEYS}", keys.len()))
            }
            _ if keys.iter().any(|key| key.len() > MAX_KEY_BYTES) => {
                Err(format!("the object claims a key of more than {MAX_KEY_BYTES} bytes"))
            }
            entry => entry.map_err(|problem| problem.to_string()),
        };
        match entry {
            Ok(entry) => call.add(Finding::Reservation(Box::new(Reservation {
                partition: owner.unwrap_or_else(|| entry.object.clone()),
                keys: keys.iter().map(|key| WantedKey { key: (*key).to_owned(), is_new: !had.contains(key) }).collect(),
                refusable: is_refusable(review, true),
                ..entry
            }))),
            Err(problem) => {
                call.violate(Violation { source: Source::Quota, ..Violation::new(Reason::Forbidden, problem) })
            }
        }
        Ok(())
    }

    fn may_quote_values(&self) -> bool {
        false
    }
}
