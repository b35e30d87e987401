//! Kubernetes' quantity library.

use std::cmp::Ordering;

use tollgate_value::Value::{self, *};
use tollgate_value::{Opaque as Kind, quantity};

use super::{Function, Native, global, method, overloads};
use crate::Frame;
use crate::error::{Eval, NO_OVERLOAD, fixed};

const SIGN: Native = overloads! { _ => [Quantity(q, _)] => Ok(Int(q.signum())) };

const RELATION: &str = "Quantity, Quantity -> bool; Semver, Semver -> bool";

pub(super) const FUNCTIONS: &[Function] = &[
    global(
        "quantity",
        "string -> Quantity",
        overloads! { frame =>
            [String(text)] => frame.scan(text.len()).and_then(|()| wrap(frame, text.parse(), false)),
        },
    ),
    global(
        "isQuantity",
        "string -> bool",
        overloads! { frame =>
            [String(text)] => frame.scan(text.len()).map(|()| Bool(text.parse::<quantity::Quantity>().is_ok())),
        },
    ),
    global("sign", "Quantity -> int", SIGN),
    method("sign", "Quantity -> int", SIGN),
    method("isInteger", "Quantity -> bool", overloads! { _ => [Quantity(q, _)] => Ok(Bool(q.as_integer().is_some())) }),
    method(
        "asInteger",
        "Quantity -> int",
        overloads! { _ =>
            [Quantity(q, _)] => q.as_integer().map(Int).ok_or(fixed!("cannot convert value to integer")),
        },
    ),
    method(
        "asApproximateFloat",
        "Quantity -> double",
        overloads! { _ => [Quantity(q, _)] => Ok(Double(q.as_approximate_float())) },
    ),
    method("compareTo", "Quantity, Quantity -> int; Semver, Semver -> int", |_, operands| {
        compare(operands).map(|it| Int(it as i64))
    }),
    method("isLessThan", RELATION, |_, operands| compare(operands).map(|it| Bool(it.is_lt()))),
    method("isGreaterThan", RELATION, |_, operands| compare(operands).map(|it| Bool(it.is_gt()))),
    method(
        "add",
        "Quantity, Quantity -> Quantity; Quantity, int -> Quantity",
        overloads! { frame =>
            [Quantity(a, _), Quantity(b, _)] => wrap(frame, a.checked_add(b), true),
            [Quantity(a, _), Int(b)] => wrap(frame, a.checked_add(&b.into()), true),
        },
    ),
    method(
        "sub",
        "Quantity, Quantity -> Quantity; Quantity, int -> Quantity",
        overloads! { frame =>
            [Quantity(a, _), Quantity(b, _)] => wrap(frame, a.checked_sub(b), true),
            [Quantity(a, _), Int(b)] => wrap(frame, a.checked_sub(&b.into()), true),
        },
    ),
];

/// Semantic versions share these functions' names.
fn compare<'a>(operands: &[Value<'a>]) -> Eval<'a, Ordering> {
    match operands {
        [Quantity(a, _), Quantity(b, _)] => Ok(a.cmp(b)),
        [Opaque(Kind::Semver, a), Opaque(Kind::Semver, b)] => Ok(super::semver::compare(a, b)),
        _ => Err(NO_OVERLOAD),
    }
}

fn wrap<'a>(frame: &Frame<'a>, result: Result<quantity::Quantity, quantity::Error>, is_computed: bool) -> Eval<'a> {
    result.map(|q| Quantity(frame.arena.alloc(q), is_computed)).map_err(|error| frame.error(format_args!("{error}")))
}
