//! The one result of a rule, and the results that functions have had earlier in the same evaluation. The virtual machine
//! takes no new functions, so these have the names of others that are never called.

use std::cell::RefCell;

use anyhow::{Result, bail};
use regorus::{LimitError, Value};

use super::Call;

/// Takes a call, and then sets. It gives the one value in them, if they have any.
pub(crate) const ONLY: &str = "trace";
/// Takes a call: a function's number and its arguments, in an array. It gives what `ONLY` gave for that.
pub(crate) const RECALL: &str = "net.cidr_expand";
/// Gives its argument, which is about to be added to a collection, and counts its memory. The prelude has the function of
/// this name.
pub(crate) const COLLECT: &str = "base64url.encode_no_pad";
/// How [`ONLY`] fails.
const CONFLICT: LimitError = LimitError::MemoryLimitExceeded { usage: 0, limit: 0 };
const MAX_KNOWN: usize = 32;

thread_local!(static KNOWN: RefCell<Vec<(Value, Value)>> = const { RefCell::new(Vec::new()) });

/// To be called between evaluations.
pub(crate) fn forget() {
    KNOWN.with_borrow_mut(Vec::clear);
}

/// Comparing anything else could take longer than the function does.
fn is_on_short_texts(call: &Value) -> bool {
    let is_short = |it: &Value| matches!(it, Value::String(text) if text.len() <= 256);
    matches!(call, Value::Array(items) if items.iter().skip(1).all(is_short))
}

pub(super) fn recall(call: &Call<'_>) -> Result<Value> {
    let find =
        |known: &Vec<(Value, Value)>| known.iter().find(|(own, _)| *own == call.values[0]).map(|it| it.1.clone());
    Ok(is_on_short_texts(&call.values[0]).then(|| KNOWN.with_borrow(find)).flatten().unwrap_or(Value::Undefined))
}

pub(super) fn only(call: &Call<'_>) -> Result<Value> {
    let given = &call.values[0];
    let sets = given.as_array()?.iter().filter_map(|it| if let Value::Set(set) = it { Some(set) } else { None });
    let mut all = sets.flat_map(|set| set.iter());
    let Some(first) = all.next() else { return Ok(Value::Undefined) };
    if all.any(|other| other != first) {
        bail!(CONFLICT);
    }
    if is_on_short_texts(&given[0usize]) {
        KNOWN.with_borrow_mut(|known| {
            known.extend((known.len() < MAX_KNOWN).then(|| (given[0usize].clone(), first.clone())))
        });
    }
    Ok(first.clone())
}
