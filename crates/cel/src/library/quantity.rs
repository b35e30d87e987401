//! Kubernetes' quantity library.

use tollgate_policy::quantity;

use super::{Function, Native, global, method, overloads};
use crate::Frame;
use crate::error::{Eval, fixed};
use crate::value::Value::*;

const SIGN: Native = overloads! { _ => [Quantity(q)] => Ok(Int(q.signum())) };

pub(super) const FUNCTIONS: &[Function] = &[
    global(
        "quantity",
        1..=1,
        overloads! { frame =>
            [String(text)] => frame.scan(text.len()).and_then(|()| wrap(frame, text.parse())),
        },
    ),
    global(
        "isQuantity",
        1..=1,
        overloads! { frame =>
            [String(text)] => frame.scan(text.len()).map(|()| Bool(text.parse::<quantity::Quantity>().is_ok())),
        },
    ),
    global("sign", 1..=1, SIGN),
    method("sign", 1..=1, SIGN),
    method("isInteger", 1..=1, overloads! { _ => [Quantity(q)] => Ok(Bool(q.as_integer().is_some())) }),
    method(
        "asInteger",
        1..=1,
        overloads! { _ =>
            [Quantity(q)] => q.as_integer().map(Int).ok_or(fixed!("cannot convert value to integer")),
        },
    ),
    method("asApproximateFloat", 1..=1, overloads! { _ => [Quantity(q)] => Ok(Double(q.as_approximate_float())) }),
    method("compareTo", 2..=2, overloads! { _ => [Quantity(a), Quantity(b)] => Ok(Int(a.cmp(b) as i64)) }),
    method("isLessThan", 2..=2, overloads! { _ => [Quantity(a), Quantity(b)] => Ok(Bool(a < b)) }),
    method("isGreaterThan", 2..=2, overloads! { _ => [Quantity(a), Quantity(b)] => Ok(Bool(a > b)) }),
    method(
        "add",
        2..=2,
        overloads! { frame =>
            [Quantity(a), Quantity(b)] => wrap(frame, a.checked_add(b)),
            [Quantity(a), Int(b)] => wrap(frame, a.checked_add(&b.into())),
        },
    ),
    method(
        "sub",
        2..=2,
        overloads! { frame =>
            [Quantity(a), Quantity(b)] => wrap(frame, a.checked_sub(b)),
            [Quantity(a), Int(b)] => wrap(frame, a.checked_sub(&b.into())),
        },
    ),
];

fn wrap<'a>(frame: &Frame<'a>, result: Result<quantity::Quantity, quantity::Error>) -> Eval<'a> {
    result.map(|q| Quantity(frame.arena.alloc(q))).map_err(|error| frame.error(format_args!("{error}")))
}
