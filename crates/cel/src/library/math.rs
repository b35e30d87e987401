//! CEL's math extension, which Kubernetes does not enable.

use std::cmp::Ordering;

use tollgate_value::Value::{self, *};

use super::{Body, Function, Style, global, overloads};
use crate::error::{Eval, NO_OVERLOAD, fixed};
use crate::operators::{self, OVERFLOW};
use crate::{Error, Frame};

const AMONG: &str = "int -> int; uint -> uint; double -> double; list -> dyn";
const NUMBER: &str = "int -> int; uint -> uint; double -> double";
const BITS: &str = "int, int -> int; uint, uint -> uint";
const SHIFT: &str = "int, int -> int; uint, int -> uint";
const NEGATIVE_SHIFT: Error<'static> = fixed!("negative offset");

macro_rules! bitwise {
    ($operator:tt) => {
        overloads! { _ => [Int(a), Int(b)] => Ok(Int(a $operator b)), [Uint(a), Uint(b)] => Ok(Uint(a $operator b)) }
    };
}

pub(super) const FUNCTIONS: &[Function] = &[
    Function {
        name: "math.greatest",
        style: Style::Global,
        signatures: AMONG,
        body: Body::Variadic(|frame, operands| extreme(frame, operands, Ordering::Less)),
    },
    Function {
        name: "math.least",
        style: Style::Global,
        signatures: AMONG,
        body: Body::Variadic(|frame, operands| extreme(frame, operands, Ordering::Greater)),
    },
    global("math.ceil", "double -> double", overloads! { _ => [Double(n)] => Ok(Double(n.ceil())) }),
    global("math.floor", "double -> double", overloads! { _ => [Double(n)] => Ok(Double(n.floor())) }),
    global("math.round", "double -> double", overloads! { _ => [Double(n)] => Ok(Double(n.round())) }),
    global("math.trunc", "double -> double", overloads! { _ => [Double(n)] => Ok(Double(n.trunc())) }),
    global("math.isInf", "double -> bool", overloads! { _ => [Double(n)] => Ok(Bool(n.is_infinite())) }),
    global("math.isNaN", "double -> bool", overloads! { _ => [Double(n)] => Ok(Bool(n.is_nan())) }),
    global("math.isFinite", "double -> bool", overloads! { _ => [Double(n)] => Ok(Bool(n.is_finite())) }),
    global(
        "math.sqrt",
        "int -> double; uint -> double; double -> double",
        overloads! { _ =>
            [Int(n)] => Ok(Double((n as f64).sqrt())),
            [Uint(n)] => Ok(Double((n as f64).sqrt())),
            [Double(n)] => Ok(Double(n.sqrt())),
        },
    ),
    global(
        "math.abs",
        NUMBER,
        overloads! { _ =>
            [Int(n)] => n.checked_abs().map(Int).ok_or(OVERFLOW),
            [Uint(n)] => Ok(Uint(n)),
            [Double(n)] => Ok(Double(n.abs())),
        },
    ),
    global(
        "math.sign",
        NUMBER,
        overloads! { _ =>
            [Int(n)] => Ok(Int(n.signum())),
            [Uint(n)] => Ok(Uint(n.min(1))),
            [Double(n)] => Ok(Double(if n == 0.0 { 0.0 } else { n.signum() })),
        },
    ),
    global("math.bitAnd", BITS, bitwise!(&)),
    global("math.bitOr", BITS, bitwise!(|)),
    global("math.bitXor", BITS, bitwise!(^)),
    global(
        "math.bitNot",
        "int -> int; uint -> uint",
        overloads! { _ => [Int(n)] => Ok(Int(!n)), [Uint(n)] => Ok(Uint(!n)) },
    ),
    global("math.bitShiftLeft", SHIFT, |_, operands| shift(operands, u64::checked_shl)),
    global("math.bitShiftRight", SHIFT, |_, operands| shift(operands, u64::checked_shr)),
];

/// A signed number is shifted as its bits, without keeping its sign.
fn shift<'a>(operands: &[Value<'a>], apply: fn(u64, u32) -> Option<u64>) -> Eval<'a> {
    let shifted = |bits, by: i64| apply(bits, by.min(64) as u32).unwrap_or(0);
    match *operands {
        [Int(_) | Uint(_), Int(..0)] => Err(NEGATIVE_SHIFT),
        [Int(n), Int(by)] => Ok(Int(shifted(n as u64, by) as i64)),
        [Uint(n), Int(by)] => Ok(Uint(shifted(n, by))),
        _ => Err(NO_OVERLOAD),
    }
}

/// Of the operands, or of the items of the only one. The first of equals wins.
fn extreme<'a>(frame: &mut Frame<'a>, operands: &[Value<'a>], beaten: Ordering) -> Eval<'a> {
    let numbers = if let [List(items)] = operands { items } else { operands };
    frame.work(numbers.len())?;
    if !numbers.iter().all(operators::is_number) {
        return Err(NO_OVERLOAD);
    }
    let (first, rest) = numbers.split_first().ok_or(fixed!("the list must not be empty"))?;
    rest.iter().try_fold(*first, |best, next| {
        Ok(if operators::compare(frame, "", &best, next)? == beaten { *next } else { best })
    })
}
